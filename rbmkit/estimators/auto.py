"""The rules behind "auto". They see the data's size and base rates, and nothing else of it.

Their constants were chosen on validation splits; `docs/training.md` has the rules as a table.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import entr

from rbmkit.blocks import Blocks
from rbmkit.data import Counts

BATCH_SIZE = 100
SGD_RATE = 0.05
MAX_RATE, RATE_SCALE = 0.02, 2.5
DECAY_SCALE = 1 / 15
# These methods see only the data's surroundings. Decay is all that keeps mass from far states.
LOCAL_METHODS = ("pseudolikelihood", "ratio_matching", "mpf")
LOCAL_DECAY = 0.004
# Up to this many weights, a sweep costs little beside the rest of an update.
SMALL_MODEL = 100_000
# Work is counted in passes of a row through a weight. A run gets this much, within the bounds.
WORK = 2.5e12
UPDATES = (2000, 30_000)
SMALL_MODEL_UPDATES = 5000
MAX_EPOCHS = 500


@dataclass(frozen=True)
class Problem:
    method: str
    optimizer: str
    n_hidden: int
    seen: Counts
    blocks: Blocks | None
    n_temperatures: int
    max_time: float | None

    @property
    def _n_weights(self) -> int:
        return len(self.seen.on) * self.n_hidden

    def learning_rate(self) -> float:
        """Adam moves all weights about equally far, so a field moves with the number of inputs
        that vary; and chains keep up with a smaller move when there are more of them to flip."""
        if self.optimizer == "sgd":
            return SGD_RATE
        rates = self.seen.base_rates
        return min(RATE_SCALE / float(rates @ (1 - rates)) ** 1.5, MAX_RATE)

    def weight_decay(self) -> float:
        """A prior's share of the mean loss falls with the number of rows."""
        rates = self.seen.base_rates
        decay = DECAY_SCALE * float((entr(rates) + entr(1 - rates)).sum()) / self.seen.n_rows
        if self.method not in LOCAL_METHODS:
            return decay
        # The loss counts a unit once for each block that it is in.
        coverage = len(self.blocks.units) / len(rates) if self.blocks else 1
        return coverage * (decay + LOCAL_DECAY * min(self._n_weights / SMALL_MODEL, 1) ** 0.5)

    def gibbs_steps(self) -> int:
        if self.n_temperatures > 1:
            return 1
        if self.method == "cd":
            return 20
        if self.method in ("sml", "nce"):
            return 10 if self._n_weights <= SMALL_MODEL else 3
        return 0

    def _passes_per_row(self, gibbs_steps: int) -> float:
        if self.blocks:
            return 15 * self.blocks.n_states / len(self.seen.on)
        passes = {"pseudolikelihood": 30, "ratio_matching": 150, "mpf": 150, "nce": 6}
        return passes.get(self.method, 3) + 2 * gibbs_steps * self.n_temperatures

    def n_epochs(self, n_rows: int, batch_size: int, gibbs_steps: int) -> int | None:
        """None fills ``max_time``."""
        if self.max_time:
            return None
        affordable = WORK / (batch_size * self._n_weights * self._passes_per_row(gibbs_steps))
        needed = SMALL_MODEL_UPDATES + self._n_weights / 2
        n_updates = float(np.clip(min(affordable, needed), *UPDATES))
        return min(ceil(n_updates / ceil(n_rows / batch_size)), MAX_EPOCHS)
