"""Stochastic EM with a persistent chain for the missing values of each row.

A few sweeps whenever a row is used cost far less than a new draw by annealing.
"""

from math import ceil, log

import numpy as np

from rbmkit.backends.protocols import Clamp, Density
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key, row_keys
from rbmkit.core.params import Indices
from rbmkit.core.resumable import Resumable
from rbmkit.data.batches import Batches
from rbmkit.inference.sampling import draw_independent

# A sweep keeps about as much of a chain's lag behind the model as the share of its row that is
# missing. So little of it is left after each use of a row.
LAG = 0.15
MAX_SWEEPS = 32


class Completion(Resumable):
    """All ``rows`` of a data set, with the latest draws of their ``free`` units.

    A row gets its first draw when it is first used, so that a short fit pays only for its own rows.
    """

    STATE = ("rows", "is_drawn")

    def __init__(self, batches: Batches) -> None:
        self._dataset = dataset = batches.dataset
        self._base_rates = batches.base_rates
        planes = [bits.on_and_missing(dataset.values(chunk)) for chunk in dataset.chunks()]
        self.rows, self.free = map(np.concatenate, zip(*planes, strict=True))
        self.forget_draws()

    def forget_draws(self) -> None:
        self.is_drawn = np.asarray(~self.free.any(axis=1))

    def draw_at_base_rates(self, model: Density, key: Key) -> None:
        """All first draws at once, for a model that has learned nothing yet."""
        bias = model.visible.fields(self._base_rates)
        self.rows |= draw_independent(model, bias, len(self.rows), key) & self.free
        self.is_drawn[:] = True

    def prepare(self, model: Density, numbers: Indices, edges: Indices, key: Key) -> int:
        """Anneal any new rows of the first batch. Returns how many batches in a row are drawn."""
        first = numbers[edges[0] : edges[1]]
        if len(new := np.unique(first[~self.is_drawn[first]])):
            self.rows[new] = model.completed(self._dataset.values(new), self._base_rates, key)
            self.is_drawn[new] = True
        is_drawn = self.is_drawn[numbers[edges[0] : edges[-1]]]
        n_drawn = len(is_drawn) if is_drawn.all() else is_drawn.argmin()
        return int(np.searchsorted(edges[1:], edges[0] + n_drawn, side="right"))

    def usual_sweeps(self, n_units: int) -> int:
        """For each use of a row, by the mean share that is missing around a missing value."""
        n_missing = np.bitwise_count(self.free).sum(axis=1, dtype=float)
        share = np.sum(n_missing**2) / (max(n_missing.sum(), 1) * n_units)
        return min(ceil(log(LAG) / log(np.clip(share, LAG, 0.99))), MAX_SWEEPS)

    def advance(self, model: Density, numbers: Indices, n_sweeps: int, key: Key) -> Bits:
        """New draws for these rows, which are also kept."""
        clamp = Clamp(self.free[numbers], row_keys(key, len(numbers)))
        rows = self.rows[numbers] = model.gibbs(self.rows[numbers], n_sweeps, 0, clamp=clamp)
        return rows
