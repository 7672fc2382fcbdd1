"""The rules behind "auto". They see the data's size, base rates and `Dependence`, and no more.

Each rule is a method that is named after the field of `TrainConfig` that it chooses. The constants
were chosen on validation splits, and `docs/training.md` has the rules as a table.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import ceil, sqrt

import numpy as np

from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.data.dependence import Dependence, bit_rates, measure, unit_entropies
from rbmkit.training.config import AUTOMATIC, TrainConfig
from rbmkit.training.table_rules import needs_all_rows, table_rules

MEASURED_ROWS = 1000
BATCH_SIZE = 100

VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.1, 1000
# No rows are held out of fewer than these, and a run of fewer updates is not stopped early.
MIN_ROWS_TO_SPLIT, MIN_UPDATES_TO_STOP = 250, 500

SGD_RATE = 0.05
MIN_VARIANCE = 1e-9
# SML gives a large model of many rows faster biases, and with them a lower rate and less work.
RATE_SCALE, LARGE_RATE_SCALE, MANY_ROWS = 0.05, 0.036, 20_000
# The rate is at most this scale over the total variance, within these bounds.
CEILING_SCALE, CEILINGS = 0.16, (0.015, 0.05)
# Few rows overfit soon, so they get a low rate, which gives early stopping time to see it.
RATE_PER_ROW, MIN_RATED_ROWS = 2e-5, 200

DECAY_SCALE, DECAY_POWER = 0.2, 1.1
# Decay also keeps chains mixing, so it stops falling at this many rows. With less decay, modes grow
# that no chain visits.
MAX_DECAY_ROWS = 300_000
# A Chow-Liu tree overfits few rows, hence a floor on its entropy.
MIN_TREE_SHARE = 0.4
# These methods see only the data's neighbours. Decay is all that keeps mass from distant states.
LOCAL_METHODS = ("pseudolikelihood", "ratio_matching", "mpf")
LOCAL_DECAY = 0.004

# Up to this many weights, a sweep costs little beside the rest of an update.
SMALL_MODEL = 100_000
# Work is counted in passes of a row through a weight. A run gets this much, within the bounds.
WORK, LARGE_WORK, UPDATES = 4e12, 2.5e12, (2000, 30_000)
SMALL_MODEL_UPDATES = 10_000
MAX_EPOCHS = 1000
# A nominal speed, so that the settings for a given max_time are the same on every machine.
WORK_PER_SECOND = 3e11
# An update takes at least as long as it does with this many weights.
MIN_WEIGHTS = 30_000
# Time for more updates than these goes to longer chains and larger batches, up to these factors.
ENOUGH_UPDATES, MAX_STEP_FACTOR, MAX_BATCH_FACTOR = 35_000, 8, 5
MIN_BATCHES = 40
# About how many values of a continuous unit the pseudolikelihood sums over.
GRID_LEVELS = 100


def choose_method(config: TrainConfig, batches: Batches) -> TrainConfig:
    """The imputer's method: masked cells if it can, but the pseudolikelihood for bits."""
    config = replace(config, has_ordinals=bool(batches.layer.ordinals.smooth))
    if config.task != "imputation":
        return config
    if batches.layer.has_continuous:
        return replace(config, task="density", method="sml")
    if not batches.layer.is_binary and config.method != "pseudolikelihood":
        return replace(config, method="masked")
    automatic = config.automatic - {"early_stopping"}
    return replace(config, method="pseudolikelihood", automatic=automatic)


def choose_sampler(config: TrainConfig, is_fresh: bool, has_trajectory: bool) -> TrainConfig:
    """The sampler and the optimiser. A model that ``has_trajectory`` continues along it."""
    sampler = config.sampler if config.has_persistent_chains else "gibbs"
    optimizer = config.optimizer
    # A rate that the user chose was meant for Adam.
    is_free = optimizer == "auto" and "learning_rate" in config.automatic
    is_possible = config.n_temperatures == 1 and config.device == "cpu" and config.task == "density"
    # The natural gradient would not keep the weights of ordinal columns smooth.
    is_possible = is_possible and not config.has_ordinals and config.is_plain
    is_optional = sampler == "auto" and is_possible and (is_free or optimizer == "natural")
    if sampler == "auto":
        sampler = "trajectory" if is_optional and has_trajectory else "gibbs"
    if optimizer == "auto":
        optimizer = "natural" if sampler == "trajectory" and is_free else "adam"
    may_change = is_optional and is_fresh and not config.streaming
    config = replace(config, sampler=sampler, optimizer=optimizer, may_change_sampler=may_change)
    _check_sampler(config)
    return config


def _check_sampler(config: TrainConfig) -> None:
    needs_plain = {"sampler": "trajectory", "optimizer": "natural", "device": "cuda"}
    for name, value in needs_plain.items():
        if getattr(config, name) == value and not config.is_plain:
            raise ValueError(
                f"{name}={value!r} needs hidden='bernoulli' and no l1 penalty. Leave either that "
                f"or {name} at its default."
            )
    if config.sampler == "trajectory" and config.n_temperatures > 1:
        raise ValueError(
            "sampler='trajectory' tempers over earlier models, and n_temperatures over "
            "temperatures. Leave one of them at its default."
        )
    if config.optimizer == "natural" and config.method not in ("sml", "cd", "nce"):
        raise ValueError(
            "optimizer='natural' needs the samples of method='sml', 'cd' or 'nce'. Use one of "
            "those, or optimizer='auto'."
        )
    for name, value in {"sampler": "trajectory", "optimizer": "natural"}.items():
        if getattr(config, name) == value and config.device != "cpu":
            raise ValueError(
                f"{name}={value!r} does not run on device={config.device!r}. Set device='cpu', or "
                f"{name}='auto'."
            )


def n_validation_rows(config: TrainConfig, batches: Batches) -> int:
    """How many rows to hold out for early stopping, if the user has passed none."""
    n_rows = min(int(VALIDATION_SHARE * batches.n_observations), MAX_VALIDATION_ROWS)
    if "early_stopping" in config.automatic:
        may_stop = "n_iter" in config.automatic and config.stops_by_default
        can_spare = min(batches.n_observations, batches.counts.n_rows) >= MIN_ROWS_TO_SPLIT
        can_spare &= not needs_all_rows(config, batches)
        return n_rows * (may_stop and can_spare and batches.can_split)
    if config.early_stopping and not batches.can_split:
        raise ValueError("On a cluster, early_stopping=True cannot hold rows out. Pass X_val.")
    if config.early_stopping and not n_rows:
        raise ValueError(
            "early_stopping=True holds out a tenth of the rows, and X has too few with any weight. "
            "Set early_stopping=False, or pass X_val to an RBM."
        )
    return n_rows * config.early_stopping


def resolve(
    config: TrainConfig, batches: Batches, has_validation: bool, n_unlabeled: int
) -> TrainConfig:
    """Give a value to every field that is "auto"."""
    uses_blocks = config.method == "pseudolikelihood" and config.blocks is not None
    blocks = Blocks.of(config.blocks, len(batches.base_rates)) if uses_blocks else None
    config = replace(config, blocks=blocks, has_validation=has_validation)
    kind = NaturalGradientRules if config.optimizer == "natural" else _RULES[config.task]
    kind = JointRules if config.layer_sizes else kind
    kind = _RULES_BY_UNITS.get(config.hidden, kind)
    rules = kind(config, batches, n_unlabeled)
    for_tables = table_rules(config, batches) if kind in _RULES.values() else None
    for name in filter((config.automatic - config.chosen).__contains__, AUTOMATIC):
        own = getattr(for_tables, name, None)
        value = own(rules.config) if own else getattr(rules, name)()
        rules.config = replace(rules.config, **{name: value})
    may_change = config.may_change_sampler and rules.is_long
    return replace(rules.config, batch_size=rules.rows_per_batch, may_change_sampler=may_change)


@dataclass
class DensityRules:
    """The rules of `rbmkit.RBM`. ``config`` has the values that earlier rules have chosen."""

    config: TrainConfig
    batches: Batches
    n_unlabeled: int

    def batch_size(self) -> int:
        n_rows = self.batches.counts.n_rows
        max_factor = np.clip(n_rows / (MIN_BATCHES * BATCH_SIZE), 1, MAX_BATCH_FACTOR)
        return BATCH_SIZE * round(float(min(self._time_surplus ** (1 / 3), max_factor)))

    def n_chains(self) -> int:
        return self.config.batch_size

    def learning_rate(self) -> float:
        """Adam moves all weights about equally far, so fields move most where units correlate."""
        if self.config.optimizer == "sgd":
            return SGD_RATE
        variance = max(self._total_variance, MIN_VARIANCE)
        ceiling = np.clip(CEILING_SCALE / variance, *CEILINGS)
        # Most of a stream's rows are yet to come.
        n_rows = np.inf if self.config.streaming else self.batches.counts.n_rows
        scale = RATE_SCALE if self.hidden_bias_gain() == 1 else LARGE_RATE_SCALE
        rate = scale / (self._dependence.top_share * variance)
        return float(min(rate, RATE_PER_ROW * max(n_rows, MIN_RATED_ROWS), ceiling))

    def hidden_bias_gain(self) -> float:
        """Adam's steps in a unit's weights move its field by about the root of the total variance.

        A bias that keeps up with them saves a large model of many rows many updates. Other runs
        have updates to spare, and there it would only make the shares of modes swing.
        """
        is_sml = self.config.method == "sml" and self.config.task == "density"
        is_large = self._n_weights > SMALL_MODEL and self.batches.counts.n_rows > MANY_ROWS
        return sqrt(1 + self._total_variance) if is_sml and is_large else 1.0

    def latent_gain(self) -> float:
        return 1.0

    def weight_decay(self) -> float:
        if self.config.method not in LOCAL_METHODS:
            return self._prior_decay
        # The loss counts a unit once for each block that it is in.
        blocks = self.config.blocks
        coverage = len(blocks.units) / len(self._bit_rates) if blocks else 1
        local_decay = LOCAL_DECAY * sqrt(min(self._n_weights / SMALL_MODEL, 1))
        return coverage * (self._prior_decay + local_decay)

    def l1(self) -> float:
        return 0.0

    def gibbs_steps(self) -> int:
        return round(self._usual_steps * min(sqrt(self._time_surplus), MAX_STEP_FACTOR))

    def clamped_steps(self) -> int:
        return 0

    def n_iter(self) -> int | None:
        return None if self.config.max_time else self._n_epochs()

    def early_stopping(self) -> bool:
        return self.config.has_validation or (self.is_long and self.config.stops_by_default)

    @property
    def is_long(self) -> bool:
        n_iter = self.config.n_iter
        return n_iter is None or n_iter * self._n_batches >= MIN_UPDATES_TO_STOP

    def _n_epochs(self) -> int:
        row_work = self._n_weights * self._passes_per_row(self.config.gibbs_steps)
        work = WORK if self.hidden_bias_gain() == 1 else LARGE_WORK
        needed = SMALL_MODEL_UPDATES + self._n_weights / 2
        n_updates = np.clip(min(work / (self.rows_per_batch * row_work), needed), *UPDATES)
        return self._epochs_for(self.config.work * float(n_updates))

    def _epochs_for(self, n_updates: float) -> int:
        repeats = max(self.batches.counts.n_rows / max(self.batches.n_rows, BATCH_SIZE), 1)
        return ceil(min(n_updates / self._n_batches, MAX_EPOCHS * repeats))

    @property
    def rows_per_batch(self) -> int:
        # A stream's first chunk may be short, and must not set the size of later batches.
        size = self.config.batch_size
        return size if self.config.streaming else min(size, self.batches.n_rows)

    @property
    def _n_batches(self) -> int:
        return self.batches.n_batches(self.rows_per_batch)

    @property
    def _n_weights(self) -> int:
        return len(self.batches.base_rates) * self.config.n_components

    @property
    def _bit_rates(self) -> Floats:
        return bit_rates(self.batches.layer, self.batches.base_rates)

    @property
    def _total_variance(self) -> float:
        return float(self.batches.layer.variances(self.batches.base_rates).sum())

    @cached_property
    def _dependence(self) -> Dependence:
        # One chunk of a stream says too little about the whole.
        if self.config.streaming:
            return Dependence()
        return measure(self.batches.pick(MEASURED_ROWS, 0), self._bit_rates)

    @property
    def _prior_decay(self) -> float:
        """A prior's share of the mean loss falls with the rows, and noisy rows need more of it."""
        share = max(self._dependence.tree_share, MIN_TREE_SHARE)
        n_rows = min(self.batches.counts.n_rows, MAX_DECAY_ROWS)
        entropy = unit_entropies(self._bit_rates).sum()
        return float(DECAY_SCALE * share * entropy / n_rows**DECAY_POWER)

    @property
    def _usual_steps(self) -> int:
        if self.config.n_temperatures > 1:
            return 1
        persistent_steps = 15 if self._n_weights <= SMALL_MODEL else 3
        return {"cd": 20, "sml": persistent_steps, "nce": persistent_steps}.get(
            self.config.method, 0
        )

    @property
    def _time_surplus(self) -> float:
        """How many times over ``max_time`` would allow enough updates."""
        config = self.config
        if not config.max_time or "n_iter" not in config.automatic or config.optimizer == "sgd":
            return 1
        work = self._passes_per_row(self._usual_steps) * max(self._n_weights, MIN_WEIGHTS)
        return max(config.max_time * WORK_PER_SECOND / (BATCH_SIZE * work) / ENOUGH_UPDATES, 1)

    def _passes_per_row(self, gibbs_steps: int) -> float:
        """What an update costs for each row, in passes through the weights."""
        config, layer = self.config, self.batches.layer
        if config.blocks:
            return float(15 * config.blocks.n_states / layer.n_units)
        if config.method == "pseudolikelihood" and not layer.is_binary:
            return 60 * (1 + GRID_LEVELS * float(layer.is_continuous.mean()))
        passes = {"pseudolikelihood": 30, "ratio_matching": 150, "mpf": 150, "nce": 6}
        return passes.get(config.method, 3) + 2 * gibbs_steps * config.n_temperatures


class NaturalGradientRules(DensityRules):
    """A step is scaled by the curvature, so one rate suits all data, and fewer are needed."""

    RATE, N_UPDATES, N_STEPS = 0.5, 1500, 4

    def batch_size(self) -> int:
        return BATCH_SIZE

    def learning_rate(self) -> float:
        return self.RATE

    def _n_epochs(self) -> int:
        return self._epochs_for(self.N_UPDATES)

    @property
    def _usual_steps(self) -> int:
        return self.N_STEPS if self.config.sampler == "trajectory" else super()._usual_steps


class ContinuousRules(DensityRules):
    """For Gaussian and dReLU hidden units, each of which can hold more than a bit.

    Their penalties are strong where the weights far outnumber the rows, as on alignments.
    """

    RATE_SHARES, WORK_SHARE, MIN_UPDATES, MIN_STEPS = (0.4, 0.7), 0.4, 5000, 6
    WEIGHTS_PER_ROW, MAX_SCARCITY = 40, 4
    L1_SCALE, MORE_DECAY = 0.13, 4

    @property
    def _scarcity(self) -> float:
        weights_per_row = self._n_weights / self.batches.counts.n_rows
        return min(weights_per_row / self.WEIGHTS_PER_ROW, self.MAX_SCARCITY)

    def learning_rate(self) -> float:
        """The penalties keep the weights small, so that the chains follow longer steps."""
        return float(np.interp(self._scarcity, (0, 1), self.RATE_SHARES)) * super().learning_rate()

    def hidden_bias_gain(self) -> float:
        return 1.0

    def weight_decay(self) -> float:
        return super().weight_decay() * (1 + self.MORE_DECAY * sqrt(self._scarcity) ** 3)

    def l1(self) -> float:
        """The noise of a weight's gradient falls with the root of the rows.

        Very many units share the work in small weights, which the decay restrains with less harm.
        """
        share = self._scarcity if self._scarcity < 1 else 1 / sqrt(self._scarcity)
        return self.L1_SCALE * share / sqrt(self.batches.counts.n_rows)

    def _epochs_for(self, n_updates: float) -> int:
        return super()._epochs_for(max(self.WORK_SHARE * n_updates, self.MIN_UPDATES))

    @property
    def _usual_steps(self) -> int:
        steps = super()._usual_steps
        return steps if self.config.n_temperatures > 1 else max(steps, self.MIN_STEPS)


class JointRules(DensityRules):
    """For all layers of a deep Boltzmann machine together."""

    CLAMPED_STEPS, MIN_STEPS, MAX_GAIN, LATENT_RATE_SCALE = 4, 6, 2.0, 3.0

    def clamped_steps(self) -> int:
        return self.CLAMPED_STEPS

    def latent_gain(self) -> float:
        """Adam moves all weights between hidden layers equally far, so their noise adds up."""
        n_weights = sum(a * b for a, b in pairwise(self.config.layer_sizes[1:]))
        max_rate = self.LATENT_RATE_SCALE / sqrt(max(n_weights, 1))
        return min(self.MAX_GAIN, max_rate / self.config.learning_rate)

    @property
    def _usual_steps(self) -> int:
        return max(super()._usual_steps, self.MIN_STEPS)

    def _passes_per_row(self, gibbs_steps: int) -> float:
        return super()._passes_per_row(gibbs_steps) + gibbs_steps

    @property
    def _total_variance(self) -> float:
        layer = self.batches.layer
        return float(layer.variances(self.batches.base_rates)[: layer.n_observable].sum())


class PairwiseRules(DensityRules):
    """For SML, CD and NCE on a fully visible model, whose loss has one minimum."""

    RATE_SHARE, BATCHES, N_STEPS, N_UPDATES = 0.4, 2, 5, 2500

    def batch_size(self) -> int:
        return self.BATCHES * super().batch_size()

    def learning_rate(self) -> float:
        """A step of the couplings moves the field of every unit, and moves the chains with it."""
        return self.RATE_SHARE * super().learning_rate()

    def hidden_bias_gain(self) -> float:
        return 1.0

    def _n_epochs(self) -> int:
        return self._epochs_for(self.N_UPDATES)

    @property
    def _usual_steps(self) -> int:
        return self.N_STEPS

    @property
    def _n_weights(self) -> int:
        return len(self.batches.base_rates) ** 2


class ImputationRules(DensityRules):
    """Mass far from the data does no harm to conditionals, so there is less decay."""

    N_UPDATES, MAX_RATE, MIN_DECAY = 10_000, 0.04, 8e-4

    def learning_rate(self) -> float:
        return min(2 * super().learning_rate(), self.MAX_RATE)

    def weight_decay(self) -> float:
        return self._prior_decay / 2 + self.MIN_DECAY

    def _n_epochs(self) -> int:
        return min(ceil(self.N_UPDATES / self._n_batches), MAX_EPOCHS)


class ClassificationRules(DensityRules):
    N_EPOCHS, MAX_RATE = 50, 0.03
    DECAY_SCALE, DECAY_POWER, MAX_DECAY = 20, 1.5, 0.01

    def batch_size(self) -> int:
        return BATCH_SIZE

    def learning_rate(self) -> float:
        return 1 / max(self._total_variance, 1 / self.MAX_RATE)

    def weight_decay(self) -> float:
        return float(min(self.DECAY_SCALE / self.batches.n_rows**self.DECAY_POWER, self.MAX_DECAY))

    def gibbs_steps(self) -> int:
        return 1

    def early_stopping(self) -> bool:
        return self.config.has_validation

    def _n_epochs(self) -> int:
        n_rows = self.N_EPOCHS * (self.batches.n_rows + self.n_unlabeled)
        return ceil(float(np.clip(n_rows / self.rows_per_batch, *UPDATES)) / self._n_batches)


_RULES_BY_UNITS = {"gaussian": ContinuousRules, "drelu": ContinuousRules, "none": PairwiseRules}
_RULES = {
    "density": DensityRules,
    "imputation": ImputationRules,
    "classification": ClassificationRules,
}
