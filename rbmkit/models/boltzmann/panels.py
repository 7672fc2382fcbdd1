"""The couplings cut into panels of whole columns, and into a tile for each two panels.

A column's conditional needs only its own panel of J, so the pseudolikelihood never holds the
whole matrix. Each tile above the diagonal is one stretch of the vector of free couplings.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.chains import column_records
from rbmkit.core import bits
from rbmkit.core.bits import WORD_BITS, Bits
from rbmkit.core.params import Floats
from rbmkit.models.boltzmann.grades import Grades

# A panel has about so many units, with which a tile is transposed within the cache.
PANEL_UNITS = 768


@dataclass(frozen=True, eq=False)
class Panel:
    """Adjacent columns. ``groups`` and ``bernoulli`` describe them to the kernels.

    Each feature has ``lengths`` units, which begin at ``offsets`` within the panel.
    """

    columns: slice
    units: slice
    features: slice
    groups: NDArray[Any]
    bernoulli: Bits
    offsets: NDArray[np.intp]
    lengths: NDArray[np.intp]

    @classmethod
    def of(cls, grades: Grades, columns: slice) -> Self:
        layer = grades.layer
        units = _span(layer.starts[columns], layer.sizes[columns])
        features = _span(grades.starts[columns], grades.sizes[columns])
        groups = column_records(layer)[columns][layer.columns_of("categorical")[columns]]
        groups["f1"] -= units.start
        bernoulli = bits.pack(layer.units_of("bernoulli")[None, units])
        offsets = grades.first_units[features] - units.start
        lengths = np.append(offsets[1:], units.stop - units.start) - offsets
        return cls(columns, units, features, groups, bernoulli, offsets, lengths)

    @property
    def width(self) -> int:
        return int(self.units.stop - self.units.start)

    def states(self, rows: Bits) -> Bits:
        """The panel's own units of these rows."""
        first_word, first_bit = divmod(self.units.start, WORD_BITS)
        words = np.ascontiguousarray(rows[:, first_word : -(-self.units.stop // WORD_BITS)])
        return bits.pack(bits.unpack(words, first_bit + self.width)[:, first_bit:])


def _span(starts: Any, sizes: Any) -> slice:
    return slice(int(starts[0]), int(starts[-1] + sizes[-1]))


class Tile:
    """The couplings of two panels. Those that are free lie at ``place`` in the vector."""

    def __init__(self, first: Panel, second: Panel, grades: Grades, graph: Any, start: int) -> None:
        self.first = first
        self.second = second
        self._shape = len(first.offsets), len(second.offsets)
        self._is_free = None
        if first is second or not graph[first.columns, second.columns].all():
            by_rows = graph[first.columns, second.columns].repeat(grades.sizes[first.columns], 0)
            is_free = by_rows.repeat(grades.sizes[second.columns], 1)
            self._is_free = np.triu(is_free) if first is second else is_free
        size = np.prod(self._shape) if self._is_free is None else np.count_nonzero(self._is_free)
        self.place = slice(start, start + int(size))
        self._scores = None
        if self._shape != (first.width, second.width):
            self._scores = np.outer(grades.scores[first.units], grades.scores[second.units])

    def free_part(self, by_features: Floats) -> Floats:
        """From a matrix over the two panels' features, to the tile's stretch of the vector."""
        return by_features.ravel() if self._is_free is None else by_features[self._is_free]

    def couplings(self, values: Floats) -> Floats:
        """Those of the units, from the whole vector. On the diagonal, only the upper triangle."""
        if self._is_free is None:
            theta = values[self.place].reshape(self._shape)
        else:
            theta = np.zeros(self._shape, np.float32)
            theta[self._is_free] = values[self.place]
        if self._scores is None:
            return theta
        by_units = theta.repeat(self.first.lengths, 0).repeat(self.second.lengths, 1)
        return np.asarray(by_units * self._scores)

    def add_gradient(self, total: Floats, by_units: Floats) -> None:
        """Add a gradient by `couplings` to the gradient by the whole vector."""
        if self._scores is not None:
            by_rows = np.add.reduceat(by_units * self._scores, self.second.offsets, axis=1)
            by_units = np.add.reduceat(by_rows, self.first.offsets, axis=0)
        if self._is_free is None:
            total[self.place].reshape(self._shape)[...] += by_units
        else:
            total[self.place] += by_units[self._is_free]


def panels_of(grades: Grades) -> list[Panel]:
    numbers = grades.layer.starts // PANEL_UNITS
    bounds = [0, *(1 + np.flatnonzero(np.diff(numbers))).tolist(), len(numbers)]
    return [Panel.of(grades, slice(*ends)) for ends in pairwise(bounds)]


def tiles_of(panels: list[Panel], grades: Grades, graph: Any) -> list[Tile]:
    tiles: list[Tile] = []
    for first, second in combinations_with_replacement(panels, 2):
        tiles.append(Tile(first, second, grades, graph, tiles[-1].place.stop if tiles else 0))
    return tiles
