"""Training rows: shuffled, weighted and cut into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Indices
from rbmkit.units import Layer

# Rows are fetched this many cells at a time, so that small batches share the cost of a fetch.
FETCH_CELLS = 2**20
# With more rows counted, a base rate could round to 1 in float32.
MAX_COUNT = 4e6


class Source(Protocol):
    """Rows that can be read in any order."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def units(self) -> Layer: ...

    def states(self, index: Indices, key: Key) -> Rows:
        """These rows, with any probabilities drawn by ``key``. They may have holes."""


@dataclass(frozen=True, eq=False)
class Counts:
    """Each unit's weighted sum, the weight of the rows in which it was ``seen``, and that of all.

    ``squares`` sums the squared weights, and ``heaviest`` is the largest mean weight of a piece.
    """

    on: Floats
    seen: Floats
    units: Layer
    total: float
    squares: float
    heaviest: float
    are_whole: bool

    @classmethod
    def of(
        cls, on: Floats, unseen: Floats, units: Layer, weights: Floats | None, n_rows: int
    ) -> Self:
        if weights is None:
            return cls(on, n_rows - unseen, units, n_rows, n_rows, 1.0, True)
        total, squares = float(weights.sum()), float(np.sum(weights**2))
        heaviest, are_whole = total / np.count_nonzero(weights), not (weights % 1).any()
        seen = np.maximum(total - unseen, 0)
        return cls(on, seen, units, total, squares, heaviest, are_whole)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.on + other.on,
            self.seen + other.seen,
            self.units,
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
    def has_missing(self) -> bool:
        return bool((self.seen < self.total).any())

    @property
    def base_rates(self) -> Floats:
        """With one row added that is spread over all states, so that no unit is certain."""
        even, worth = self.units.means(np.zeros(len(self.on))), self.n_rows / self.total
        return (self.on * worth + even) / (self.seen * worth + 1)


@dataclass(frozen=True, eq=False)
class Batches:
    """A source, with its rows' weights and its units' smoothed frequencies.

    Weights decide how often a row is drawn. That is less noisy than weighting the gradient when
    they are uneven, and no objective needs to know about them.
    """

    source: Source
    weights: Floats | None
    base_rates: Floats
    # The rows in use, if not all are.
    subset: Indices | None = None

    can_hold_out = True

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

    def pick(self, n_rows: int, key: Key) -> Rows:
        """Random rows; fewer than asked for if there are fewer."""
        order = self._order(min(n_rows, self.n_rows), key)
        return self.source.states(order, fold(key, 0))

    def n_batches(self, batch_size: int) -> int:
        return -(-self.n_rows // batch_size)

    def _fetches(self, batch_size: int, key: Key) -> tuple[Indices, list[int]]:
        """An epoch's rows in order, and the batches between which they are fetched at once."""
        n_batches, size = self.n_batches(batch_size), batch_size * self.source.shape[1]
        return self._order(self.n_rows, key), [
            *range(0, n_batches, FETCH_CELLS // size + 1),
            n_batches,
        ]

    def epoch(self, batch_size: int, key: Key) -> Iterator[Rows]:
        """Shuffled batches of at most ``batch_size``, evened out so that none is short."""
        n_rows, n_batches = self.n_rows, self.n_batches(batch_size)
        if not n_rows:
            return
        order, fetches = self._fetches(batch_size, key)
        for first, last in pairwise(fetches):
            edges = [batch * n_rows // n_batches for batch in range(first, last + 1)]
            rows = self.source.states(order[edges[0] : edges[-1]], fold(key, first))
            for start, stop in pairwise(edges):
                yield rows[start - edges[0] : stop - edges[0]]


def resample(weights: Floats, n_draws: int, rng: np.random.Generator) -> Indices:
    """Shuffled indices, each within one of its expected count (systematic resampling)."""
    # In their own order, weights that repeat could keep step with the evenly spaced points.
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    points = (np.arange(n_draws) + 1 - rng.random()) / n_draws * edges[-1]
    return rng.permutation(order[np.searchsorted(edges, points)])
