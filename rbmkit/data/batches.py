"""The rows of a data set as training takes them: shuffled, weighted and cut into batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Indices
from rbmkit.data.counts import Counts
from rbmkit.data.dataset import Dataset
from rbmkit.units import Layer

# Rows are fetched this many cells at a time, so that small batches share the cost of a fetch.
FETCH_CELLS = 2**20
# Rows on disk are fetched this many blocks at a time, from all over their file. A class's share of
# such a window is then within about 1% of its share of all rows.
WINDOW_BLOCKS = 2048
# A row with this many times the mean weight may be most of a cluster, and is never held out whole.
HEAVY_WEIGHT = 10


@dataclass(frozen=True, eq=False)
class Batches:
    """A data set with the weights of its rows. ``subset`` has the rows in use, if not all are.

    Weights decide how often a row is drawn. That is less noisy than weighting the gradient when
    they are uneven, and no objective needs to know about them.
    """

    dataset: Dataset
    counts: Counts
    base_rates: Floats
    weights: Floats | None = None
    subset: Indices | None = None
    # Weights of only 0 and 1 choose the subset, and do no more.
    is_weighted: bool = False

    can_split = True

    @classmethod
    def of(cls, dataset: Dataset, weights: Floats | None = None) -> "Batches":
        counts = Counts.of(dataset, weights)
        if weights is None:
            return Batches(dataset, counts, counts.base_rates)
        subset = None if weights.all() else np.flatnonzero(weights)
        is_weighted = subset is None or bool((weights[subset] != 1).any())
        return Batches(dataset, counts, counts.base_rates, weights, subset, is_weighted)

    @property
    def layer(self) -> Layer:
        return self.dataset.layer

    @property
    def n_rows(self) -> int:
        return self.dataset.n_rows if self.subset is None else len(self.subset)

    def row_weights(self) -> Floats:
        """For each row of the data set, its weight: 1 if none were given."""
        return np.ones(self.dataset.n_rows) if self.weights is None else self.weights

    def numbered(self) -> Self:
        """The same batches, with each row's number in the place of its contents."""
        return replace(self, dataset=Dataset(self.dataset.n_rows, Layer.binary(1), np.asarray))

    def sorted(self) -> Self:
        """With the rows in the order of their contents, so that their first order has no effect."""
        contents = [row.tobytes() for row in self.dataset.fetch(slice(None))]
        return replace(self, subset=np.array(sorted(range(self.n_rows), key=contents.__getitem__)))

    def split(self, n_rows: int, key: Key) -> tuple[Self, Self]:
        """Take ``n_rows`` at random, and return the other rows and those."""
        is_taken = np.zeros(self.n_rows, bool)
        is_taken[np.random.default_rng(key).choice(len(is_taken), n_rows, replace=False)] = True
        rows = np.arange(self.n_rows) if self.subset is None else self.subset
        return replace(self, subset=rows[~is_taken]), replace(self, subset=rows[is_taken])

    def hold_out(self, n_rows: int, key: Key) -> tuple[Self, Rows]:
        """Take ``n_rows`` for validation. Of a row with a count, only some repeats are taken."""
        if self.weights is None or not self.is_weighted:
            rest, taken = self.split(n_rows, key)
            return rest, taken.pick(n_rows, key)
        if not self.counts.has_integer_weights:
            return self._hold_out_weighted(self.weights, n_rows, key)
        # Number all repeats in turn, and choose among the numbers.
        ends = np.cumsum(self.weights)
        rng = np.random.default_rng(key)
        numbers = rng.choice(int(min(ends[-1], 2**62)), n_rows, replace=False)
        index = np.searchsorted(ends, numbers * (ends[-1] / min(ends[-1], 2**62)), side="right")
        weights = np.maximum(self.weights - np.bincount(index, minlength=len(ends)), 0)
        return replace(self, weights=weights), self.dataset.states(index, fold(key, 0))

    def _hold_out_weighted(self, weights: Floats, n_rows: int, key: Key) -> tuple[Self, Rows]:
        """Take random rows, and from each heavy one the same share of its weight."""
        shares = np.zeros(len(weights))
        shares[self.split(n_rows, key)[1].subset] = 1
        shares[weights > HEAVY_WEIGHT * weights.sum() / self.n_rows] = n_rows / self.n_rows
        rest, taken = (
            replace(self, weights=own, subset=np.flatnonzero(own))
            for own in (weights * (1 - shares), weights * shares)
        )
        return rest, taken.draw(n_rows, key)

    @property
    def n_observations(self) -> float:
        """The rows, each as often as its count says."""
        return self.counts.total_weight if self.counts.has_integer_weights else self.n_rows

    def thinned(self, probability: float, key: Key) -> Self:
        """Keep each row with this probability."""
        n_kept = int(probability * self.n_rows + np.random.default_rng(fold(key, 0)).random())
        return self if n_kept >= self.n_rows else self.split(n_kept, key)[1]

    def _random_order(self, n_rows: int, key: Key) -> Indices:
        rng = np.random.default_rng(key)
        if self.weights is not None and self.is_weighted:
            weights = self.weights if self.subset is None else self.weights[self.subset]
            order = resample(weights, n_rows, rng)
        else:
            order = rng.choice(self.n_rows, n_rows, replace=False)
        return order if self.subset is None else self.subset[order]

    def pick(self, n_rows: int, key: Key) -> Rows:
        """Random rows: ``n_rows`` of them, or as many as there are."""
        return self.dataset.states(self._random_order(min(n_rows, self.n_rows), key), fold(key, 0))

    def draw(self, n_rows: int, key: Key) -> Rows:
        """Like `pick`, but weighted rows are repeated until there are ``n_rows``."""
        if not self.is_weighted:
            return self.pick(n_rows, key)
        return self.dataset.states(self._random_order(n_rows, key), fold(key, 0))

    def n_batches(self, batch_size: int) -> int:
        return -(-self.n_rows // batch_size)

    def _fetches(self, batch_size: int, key: Key) -> tuple[Indices, list[int]]:
        """The order of an epoch's rows, and the batches at which a new fetch begins."""
        order = self._random_order(self.n_rows, key)
        n_batches = self.n_batches(batch_size)
        if not (block_rows := self.dataset.block_rows):
            step = FETCH_CELLS // (batch_size * self.layer.n_units) + 1
            return order, [*range(0, n_batches, step), n_batches]
        n_blocks = -(-self.dataset.n_rows // block_rows)
        n_windows = -(-n_blocks // WINDOW_BLOCKS)
        dealt = np.random.default_rng(fold(key, 0)).permutation(n_blocks) % n_windows
        windows = dealt.astype(np.min_scalar_type(n_windows))[order // block_rows]
        ends = np.bincount(windows).cumsum() * n_batches // self.n_rows
        return order[windows.argsort(kind="stable")], sorted({0, *ends.tolist()})

    def epoch(self, batch_size: int, key: Key) -> Iterator[tuple[Rows, Indices]]:
        """Shuffled batches of at most ``batch_size``, evened out so that none is short.

        It yields some batches at a time: their rows, and the edges that part those into batches.
        """
        order, fetches = self._fetches(batch_size, key)
        for first, last in pairwise(fetches):
            edges = np.arange(first, last + 1) * self.n_rows // self.n_batches(batch_size)
            rows = self.dataset.states(order[edges[0] : edges[-1]], fold(key, first))
            yield rows, edges - edges[0]

    def digest(self) -> bytes:
        """Bytes that tell these rows and weights from any others."""
        return (b"" if self.weights is None else self.weights.tobytes()) + self._rows_digest()

    def _rows_digest(self) -> bytes:
        return self.dataset.digest()


def resample(weights: Floats, n_draws: int, rng: np.random.Generator) -> Indices:
    """Shuffled indices, each within one of its expected count (systematic resampling)."""
    # In their own order, periodic weights could keep step with the evenly spaced points.
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    points = (np.arange(n_draws) + 1 - rng.random()) / n_draws * edges[-1]
    return rng.permutation(order[np.searchsorted(edges, points)])
