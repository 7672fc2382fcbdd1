"""The "auto" rules for runs that `SmoothAdam` trains: on ordinal columns, or on masked cells.

As in `auto.py`, each rule is named after the field that it chooses. A field with no rule here gets
the usual one. The constants were chosen on the first six tables of `benchmarks/tables`.
"""

from math import ceil

import numpy as np

from rbmkit.data.batches import Batches
from rbmkit.training.config import TrainConfig
from rbmkit.training.optimizers import Adam
from rbmkit.training.smooth import SmoothAdam
from rbmkit.units.ordinal import Basis

MIN_ROWS_TO_SPARE = 10_000


class SmoothRules:
    """For the likelihood and its relatives."""

    RATE, DECAY, MOMENTUM = 0.008, 6.0, Adam.BETA1
    BASIS = Basis(trend=2.5, spread=0.5, wave=0.6, single=0.5)
    # A run makes UPDATE_SCALE · rows^UPDATE_POWER updates, within these bounds.
    UPDATE_SCALE, UPDATE_POWER, UPDATES = 52.0, 0.5, (1000, 10_000)

    def __init__(self, batches: Batches) -> None:
        self.batches, self.n_rows = batches, batches.counts.n_rows

    def learning_rate(self, config: TrainConfig) -> float:
        return self.RATE

    def weight_decay(self, config: TrainConfig) -> float:
        return self.DECAY / self.n_rows

    def n_iter(self, config: TrainConfig) -> int | None:
        n_updates = np.clip(self.UPDATE_SCALE * self.n_rows**self.UPDATE_POWER, *self.UPDATES)
        n_batches = self.batches.n_batches(config.batch_size)
        return None if config.max_time else ceil(n_updates / n_batches)


class MaskedRules(SmoothRules):
    """There are no chains to lag behind the model, so it can take more momentum."""

    RATE, DECAY, MOMENTUM = 0.02, 0.7, 0.9
    BASIS = Basis(trend=1.2, spread=0.6, wave=0.45, single=0.3, constant=3.0)
    UPDATE_SCALE, UPDATE_POWER, UPDATES = 48.0, 0.5, (1000, 10_000)
    BATCH_SIZE, MAX_COLUMNS = 96, 30

    def batch_size(self, config: TrainConfig) -> int:
        return self.BATCH_SIZE

    def early_stopping(self, config: TrainConfig) -> bool:
        return config.has_validation

    def weight_decay(self, config: TrainConfig) -> float:
        """The more columns there are to predict from, the more noise there is to fit."""
        return self.DECAY * min(len(self.batches.layer.sizes), self.MAX_COLUMNS) / self.n_rows


class SmoothClassificationRules(SmoothRules):
    RATE, DECAY = 0.03, 1.0
    BASIS = Basis(trend=0.4, spread=0.1, wave=0.2, single=0.2)
    UPDATE_SCALE, UPDATE_POWER, UPDATES = 40.0, 0.5, (500, 30_000)
    MAX_DECAY = 0.005

    def weight_decay(self, config: TrainConfig) -> float:
        """With much more, the weights never leave zero, and every row gets the commonest class."""
        return min(super().weight_decay(config), self.MAX_DECAY)


def _rules_for(config: TrainConfig) -> type[SmoothRules]:
    if config.method == "masked":
        return MaskedRules
    return SmoothClassificationRules if config.task == "classification" else SmoothRules


def table_rules(config: TrainConfig, batches: Batches) -> SmoothRules | None:
    return _rules_for(config)(batches) if config.is_smooth else None


def needs_all_rows(config: TrainConfig, batches: Batches) -> bool:
    """A likelihood run of the usual length hardly overfits, and a small table misses each row."""
    is_usual = config.is_smooth and config.method != "masked" and not config.max_time
    return is_usual and batches.n_rows < MIN_ROWS_TO_SPARE


def smooth_adam(config: TrainConfig, rate: float) -> SmoothAdam:
    rules = _rules_for(config)
    return SmoothAdam(rate, config.weight_decay, rules.MOMENTUM, rules.BASIS)
