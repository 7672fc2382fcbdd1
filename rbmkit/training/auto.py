"""The rules behind "auto". They see the data's size, base rates and `Dependence`, and no more.

Their constants were chosen on validation splits; `docs/training.md` has the rules as a table.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, sqrt

import numpy as np

from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches, Counts
from rbmkit.data.dependence import Dependence, bit_rates, measure, unit_entropies

MEASURED_ROWS = 1000
BATCH_SIZE = 100
SGD_RATE = 0.05
LEAST_VARIANCE = 1e-9
RATE_SCALE = 0.05
# The rate is at most this scale over the total variance, within these bounds.
CEILING_SCALE, CEILINGS = 0.16, (0.015, 0.05)
# Few rows overfit soon, and early stopping must have time to see it.
RATE_PER_ROW, LEAST_RATED_ROWS = 2e-5, 200
DECAY_SCALE, DECAY_POWER = 0.2, 1.1
# Decay also keeps chains mixing. With less than so many rows get, modes grow that no chain visits.
MAX_DECAY_ROWS = 300_000
# A tree of pairs overfits few rows, hence a floor on its entropy.
LEAST_TREE_SHARE = 0.4
# These methods see only the data's surroundings. Decay is all that keeps mass from far states.
LOCAL_METHODS = ("pseudolikelihood", "ratio_matching", "mpf")
LOCAL_DECAY = 0.004
# Up to this many weights, a sweep costs little beside the rest of an update.
SMALL_MODEL = 100_000
# Work is counted in passes of a row through a weight. A run gets this much, within the bounds.
WORK = 4e12
UPDATES = (2000, 30_000)
SMALL_MODEL_UPDATES = 10_000
MAX_EPOCHS = 1000
# A nominal speed, so that the settings for a given max_time are the same on every machine.
WORK_PER_SECOND = 3e11
# An update takes at least as long as with this many weights.
LEAST_WEIGHTS = 30_000
# Time for more updates than these goes to longer chains and larger batches, up to these factors.
ENOUGH_UPDATES, MAX_STEP_FACTOR, MAX_BATCH_FACTOR = 35_000, 8, 5
LEAST_BATCHES = 40
# About how many values of a Gaussian unit the pseudolikelihood sums over.
GRID_LEVELS = 100


@dataclass(frozen=True)
class Problem:
    """A stream has no ``data``, as one piece says too little about the whole."""

    method: str
    optimizer: str
    n_hidden: int
    seen: Counts
    data: Batches | None
    blocks: Blocks | None
    n_temperatures: int
    max_time: float | None

    @property
    def _n_weights(self) -> int:
        return len(self.seen.on) * self.n_hidden

    @property
    def _rates(self) -> Floats:
        return bit_rates(self.seen.units, self.seen.base_rates)

    @cached_property
    def _dependence(self) -> Dependence:
        if self.data is None:
            return Dependence()
        return measure(self.data.pick(MEASURED_ROWS, 0), self._rates)

    def learning_rate(self) -> float:
        """Adam moves all weights about equally far, so fields move most where units vary as one."""
        if self.optimizer == "sgd":
            return SGD_RATE
        variances = np.where(self.seen.units.is_continuous, 1, self._rates * (1 - self._rates))
        variance = max(float(variances.sum()), LEAST_VARIANCE)
        ceiling = np.clip(CEILING_SCALE / variance, *CEILINGS)
        # A stream's rows are yet to come.
        n_rows = max(self.seen.n_rows, LEAST_RATED_ROWS) if self.data else np.inf
        top_variance = self._dependence.top_share * variance
        return float(min(RATE_SCALE / top_variance, RATE_PER_ROW * n_rows, ceiling))

    def weight_decay(self) -> float:
        """A prior's share of the mean loss falls with the rows, and noisy rows need more of it."""
        rates, share = self._rates, max(self._dependence.tree_share, LEAST_TREE_SHARE)
        n_rows = min(self.seen.n_rows, MAX_DECAY_ROWS)
        decay = float(DECAY_SCALE * share * unit_entropies(rates).sum() / n_rows**DECAY_POWER)
        if self.method not in LOCAL_METHODS:
            return decay
        # The loss counts a unit once for each block that it is in.
        coverage = len(self.blocks.units) / len(rates) if self.blocks else 1
        return coverage * (decay + LOCAL_DECAY * sqrt(min(self._n_weights / SMALL_MODEL, 1)))

    def _usual_steps(self) -> int:
        if self.n_temperatures > 1:
            return 1
        if self.method == "cd":
            return 20
        if self.method in ("sml", "nce"):
            return 15 if self._n_weights <= SMALL_MODEL else 3
        return 0

    @property
    def _surplus(self) -> float:
        """How many times over ``max_time`` would allow enough updates."""
        if not self.max_time or self.data is None or self.optimizer == "sgd":
            return 1
        n_passes = BATCH_SIZE * self._passes_per_row(self._usual_steps())
        n_updates = self.max_time * WORK_PER_SECOND / n_passes / max(self._n_weights, LEAST_WEIGHTS)
        return max(n_updates / ENOUGH_UPDATES, 1)

    def gibbs_steps(self) -> int:
        return round(self._usual_steps() * min(sqrt(self._surplus), MAX_STEP_FACTOR))

    def batch_size(self) -> int:
        most = np.clip(self.seen.n_rows / (LEAST_BATCHES * BATCH_SIZE), 1, MAX_BATCH_FACTOR)
        return BATCH_SIZE * round(float(min(self._surplus ** (1 / 3), most)))

    def _passes_per_row(self, gibbs_steps: int) -> float:
        if self.blocks:
            return 15 * self.blocks.n_states / len(self.seen.on)
        if self.method == "pseudolikelihood" and not self.seen.units.is_binary:
            return 60 * (1 + GRID_LEVELS * float(self.seen.units.is_continuous.mean()))
        passes = {"pseudolikelihood": 30, "ratio_matching": 150, "mpf": 150, "nce": 6}
        return passes.get(self.method, 3) + 2 * gibbs_steps * self.n_temperatures

    def n_epochs(self, n_rows: int, batch_size: int, gibbs_steps: int) -> int | None:
        """None fills ``max_time``."""
        if self.max_time:
            return None
        affordable = WORK / (batch_size * self._n_weights * self._passes_per_row(gibbs_steps))
        needed = SMALL_MODEL_UPDATES + self._n_weights / 2
        n_updates = float(np.clip(min(affordable, needed), *UPDATES))
        most = MAX_EPOCHS * max(self.seen.n_rows / max(n_rows, BATCH_SIZE), 1)
        return ceil(min(n_updates / ceil(n_rows / batch_size), most))
