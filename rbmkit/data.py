"""Training rows: shuffled, weighted and cut into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.bits import Bits
from rbmkit.keys import Key, fold
from rbmkit.params import Floats

Indices = NDArray[np.intp]

# Rows are fetched this many cells at a time, so that small batches share the cost of a fetch.
FETCH_CELLS = 2**20
# With more rows counted, a base rate could round to 1 in float32.
MAX_COUNT = 4e6


class Source(Protocol):
    """Rows that can be read in any order."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def bits(self, index: Indices, key: Key) -> Bits:
        """These rows, with any probabilities drawn by ``key``."""


@dataclass(frozen=True, eq=False)
class Counts:
    """The weight of the rows in which each unit was on, and that of all rows.

    ``squares`` sums the squared weights, and ``heaviest`` is the largest mean weight of a piece.
    """

    on: Floats
    total: float
    squares: float
    heaviest: float
    are_whole: bool

    @classmethod
    def of(cls, on: Floats, weights: Floats | None, n_rows: int) -> Self:
        if weights is None:
            return cls(on, n_rows, n_rows, 1.0, True)
        total, squares = float(weights.sum()), float(np.sum(weights**2))
        return cls(on, total, squares, total / np.count_nonzero(weights), not (weights % 1).any())

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.on + other.on,
            self.total + other.total,
            self.squares + other.squares,
            max(self.heaviest, other.heaviest),
            self.are_whole and other.are_whole,
        )

    @property
    def n_rows(self) -> float:
        """Whole weights count repeats of a row. For others, this is Kish's effective size."""
        return min(self.total if self.are_whole else self.total**2 / self.squares, MAX_COUNT)

    @property
    def base_rates(self) -> Floats:
        """With half a row added each way, so that no unit is certain."""
        return (self.on * (self.n_rows / self.total) + 0.5) / (self.n_rows + 1)


@dataclass(frozen=True, eq=False)
class Data:
    """A source, with its rows' weights and its units' smoothed frequencies.

    Weights decide how often a row is drawn. That is less noisy than weighting the gradient when
    they are uneven, and no objective needs to know about them.
    """

    source: Source
    weights: Floats | None
    base_rates: Floats
    # The rows in use, if not all are.
    subset: Indices | None = None

    @classmethod
    def of(cls, source: Source, weights: Floats | None, base_rates: Floats) -> Self:
        """Without the rows of no weight."""
        if weights is None or weights.all():
            return cls(source, weights, base_rates)
        used = np.flatnonzero(weights)
        return cls(source, None if (weights[used] == 1).all() else weights, base_rates, used)

    @property
    def n_rows(self) -> int:
        return self.source.shape[0] if self.subset is None else len(self.subset)

    def split(self, n_rows: int, key: Key) -> tuple[Self, Self]:
        """All but so many random rows, and those."""
        is_taken = np.zeros(self.n_rows, bool)
        is_taken[np.random.default_rng(key).choice(len(is_taken), n_rows, replace=False)] = True
        rows = np.arange(self.n_rows) if self.subset is None else self.subset
        return replace(self, subset=rows[~is_taken]), replace(self, subset=rows[is_taken])

    def thinned(self, share: float, key: Key) -> Self:
        """Each row is kept with this chance."""
        n_kept = int(share * self.n_rows + np.random.default_rng(fold(key, 0)).random())
        return self if n_kept >= self.n_rows else self.split(n_kept, key)[1]

    def _order(self, n_rows: int, key: Key) -> Indices:
        rng = np.random.default_rng(key)
        if self.weights is None:
            order = rng.choice(self.n_rows, n_rows, replace=False)
        else:
            weights = self.weights if self.subset is None else self.weights[self.subset]
            order = resample(weights, n_rows, rng)
        return order if self.subset is None else self.subset[order]

    def pick(self, n_rows: int, key: Key) -> Bits:
        """Random rows; fewer than asked for if there are fewer."""
        order = self._order(min(n_rows, self.n_rows), key)
        return self.source.bits(order, fold(key, 0))

    def n_batches(self, batch_size: int) -> int:
        return -(-self.n_rows // batch_size)

    def epoch(self, batch_size: int, key: Key) -> Iterator[Bits]:
        """Shuffled batches of at most ``batch_size``, evened out so that none is short."""
        n_rows, n_units = self.n_rows, self.source.shape[1]
        if not n_rows:
            return
        order, n_batches = self._order(n_rows, key), self.n_batches(batch_size)
        per_fetch = FETCH_CELLS // (batch_size * n_units) + 1
        for first in range(0, n_batches, per_fetch):
            last = min(first + per_fetch, n_batches)
            edges = [batch * n_rows // n_batches for batch in range(first, last + 1)]
            rows = self.source.bits(order[edges[0] : edges[-1]], fold(key, first))
            for start, stop in pairwise(edges):
                yield rows[start - edges[0] : stop - edges[0]]


def resample(weights: Floats, n_draws: int, rng: np.random.Generator) -> Indices:
    """Shuffled indices, each within one of its expected count (systematic resampling)."""
    # In their own order, weights that repeat could keep step with the evenly spaced points.
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    points = (np.arange(n_draws) + 1 - rng.random()) / n_draws * edges[-1]
    return rng.permutation(order[np.searchsorted(edges, points)])
