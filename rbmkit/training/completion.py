"""Stochastic EM with a persistent chain for the missing values of each row.

A few sweeps whenever a row is used cost far less than a new draw by annealing.
"""

from dataclasses import dataclass
from math import log
from typing import Self

import numpy as np

from rbmkit.backends.protocols import Clamp, Density
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Indices
from rbmkit.data.batches import Batches
from rbmkit.inference.sampling import draw_independent

# A sweep keeps about as much of a chain's lag as the share of its row that is missing. So little
# of it is to be left after this share of the epochs, or after one.
LAG = 0.01
SETTLING_SHARE = 0.1
MAX_SWEEPS = 32


@dataclass(eq=False)
class Completion:
    """All ``rows`` of a data set, with the latest draws of their ``free`` units."""

    rows: Bits
    free: Bits

    @classmethod
    def from_base_rates(cls, model: Density, batches: Batches, key: Key) -> Self:
        """For a model that has learned nothing yet."""
        dataset = batches.dataset
        chunks = map(dataset.values, dataset.chunks())
        planes = [(bits.pack(values == 1), bits.pack(np.isnan(values))) for values in chunks]
        observed, free = map(np.concatenate, zip(*planes, strict=True))
        bias = model.visible.fields(batches.base_rates)
        return cls(observed | (draw_independent(model, bias, len(free), key) & free), free)

    @classmethod
    def by_annealing(cls, model: Density, batches: Batches, key: Key) -> Self:
        dataset = batches.dataset
        rows = []
        free = []
        for chunk in dataset.chunks():
            values = dataset.values(chunk)
            rows.append(model.completed(values, batches.base_rates, fold(key, chunk.start)))
            free.append(bits.pack(np.isnan(values)))
        return cls(np.concatenate(rows), np.concatenate(free))

    def sweeps_for(self, n_epochs: int | None, n_units: int) -> int:
        """The sweeps for each use of a row. A run with no ``n_epochs`` may end after one."""
        n_missing = np.bitwise_count(self.free).sum(axis=1, dtype=float)
        share = np.sum(n_missing**2) / (max(n_missing.sum(), 1) * n_units)
        n_sweeps = log(LAG) / log(np.clip(share, LAG, 1 - LAG))
        return min(round(n_sweeps / max(SETTLING_SHARE * (n_epochs or 1), 1)), MAX_SWEEPS)

    def advance(self, model: Density, numbers: Indices, n_sweeps: int, key: Key) -> Bits:
        """New draws for these rows, which are also kept."""
        clamp = Clamp(self.free[numbers], row_keys(key, len(numbers)))
        rows = self.rows[numbers] = model.gibbs(self.rows[numbers], n_sweeps, 0, clamp=clamp)
        return rows
