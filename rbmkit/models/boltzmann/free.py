"""The couplings that a graph leaves free, as one vector, and the pseudolikelihood's gradient by it.

A graph is a symmetric Boolean matrix of columns × columns. It is sparse if the model is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from rbmkit.backends._kernels import Direction, Kernels
from rbmkit.backends.padded import padded_matrix, padded_vector
from rbmkit.core import bits
from rbmkit.core.bits import Bits, slices
from rbmkit.core.params import Floats
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.models.boltzmann.panels import Panel, panels_of, tiles_of
from rbmkit.models.boltzmann.sparse import dense

Graph = Any
# Complete rows, and weights that sum to 1.
WeightedStates = tuple[Bits, Floats]
# On a sparse graph, rows are taken in slices that have about so many terms of the gradient.
SLICE_TERMS = 2**20
# On a dense one, a slice has about so many fields of one panel.
SLICE_FIELDS = 2**21


class FreeCouplings(ABC):
    """The places in a vector of the ``n_pairs`` free pairs of features, each once."""

    kernels: Kernels
    grades: Grades
    n_pairs: int

    @abstractmethod
    def read(self, couplings: Any, values: Floats) -> None:
        """Set ``values`` to the free entries of a matrix of couplings."""

    @abstractmethod
    def couplings(self, values: Floats) -> Any:
        """A new matrix, in which all other couplings are zero."""

    @abstractmethod
    def products(self, factors: Floats) -> Iterator[tuple[slice, Floats]]:
        """For each pair, the product of the factors of its two features; part by part."""

    @abstractmethod
    def loss(
        self, values: Floats, biases: Floats, centres: Floats, rows: WeightedStates, total: Floats
    ) -> tuple[float, Floats]:
        """−Σ weights · pseudo-log-likelihood, and its gradient by the biases β.

        The fields are β + J (v − ``centres``). The gradient by ``values`` is added to ``total``.
        """


class DenseCouplings(FreeCouplings):
    """Any columns, a panel at a time."""

    def __init__(self, kernels: Kernels, grades: Grades, graph: Graph) -> None:
        self.kernels = kernels
        self.grades = grades
        self._n_units = grades.layer.n_units
        self._panels = panels_of(grades)
        self._tiles = tiles_of(self._panels, grades, graph)
        self.n_pairs = self._tiles[-1].place.stop

    @cached_property
    def _scratch(self) -> tuple[Floats, Floats]:
        """Room for any panel of the couplings, and for the gradient by it."""
        width = max(panel.width for panel in self._panels)
        return padded_matrix(self._n_units, width), padded_matrix(self._n_units, width)

    def read(self, couplings: Any, values: Floats) -> None:
        theta = self.grades.of_features(dense(couplings))
        for tile in self._tiles:
            values[tile.place] = tile.free_part(theta[tile.first.features, tile.second.features])

    def couplings(self, values: Floats) -> Floats:
        J = np.empty((self._n_units, self._n_units), np.float32)
        for panel in self._panels:
            self._fill(J[:, panel.units], panel, values)
        return J

    def products(self, factors: Floats) -> Iterator[tuple[slice, Floats]]:
        for tile in self._tiles:
            outer = factors[tile.first.features, None] * factors[tile.second.features]
            yield tile.place, tile.free_part(outer)

    def loss(
        self, values: Floats, biases: Floats, centres: Floats, rows: WeightedStates, total: Floats
    ) -> tuple[float, Floats]:
        J, by_entry = self._scratch
        loss = 0.0
        by_bias = np.empty(self._n_units, np.float32)
        for panel in self._panels:
            self._fill(J[:, : panel.width], panel, values)
            own_biases = padded_vector(biases[panel.units], 0)[None]
            self.kernels.add_product(own_biases, -centres[None], J, panel.width)
            own_loss, by_own_bias = self._panel_loss(panel, J, own_biases, rows, by_entry)
            self.kernels.add_product(by_entry, -centres[:, None], by_own_bias[None], panel.width)
            self._fold(total, panel, by_entry[:, : panel.width])
            loss += own_loss
            by_bias[panel.units] = by_own_bias[: panel.width]
        return loss, by_bias

    def _fill(self, target: Floats, panel: Panel, values: Floats) -> None:
        """Make ``target`` the couplings of all units with the panel's."""
        for tile in self._tiles:
            if tile.first is tile.second is panel:
                upper = tile.couplings(values)
                np.add(upper, upper.T, out=target[panel.units])
            elif tile.second is panel:
                target[tile.first.units] = tile.couplings(values)
            elif tile.first is panel:
                target[tile.second.units] = tile.couplings(values).T

    def _fold(self, total: Floats, panel: Panel, by_entry: Floats) -> None:
        """The reverse of `_fill`: a coupling's gradient is the sum of those of its two entries."""
        for tile in self._tiles:
            if tile.first is tile.second is panel:
                tile.add_gradient(total, by_entry[panel.units] + by_entry[panel.units].T)
            elif tile.second is panel:
                tile.add_gradient(total, by_entry[tile.first.units])
            elif tile.first is panel:
                tile.add_gradient(total, by_entry[tile.second.units].T)

    def _panel_loss(
        self, panel: Panel, J: Floats, biases: Floats, rows: WeightedStates, by_entry: Floats
    ) -> tuple[float, Floats]:
        """For the fields ``biases`` + v·J. It sets ``by_entry``, and all arrays are padded."""
        states, weights = rows
        width = panel.width
        by_bias = padded_vector(np.zeros(width), 0)
        gradient = Direction(by_entry, by_bias, padded_vector(np.zeros(self._n_units), 0), width)
        logs = np.empty(len(states))
        for part in slices(len(states), SLICE_FIELDS // width + 1):
            given = states[part]
            own = given if width == self._n_units else panel.states(given)
            fields = padded_matrix(len(given), width)
            fields[...] = biases
            self.kernels.add_product(fields, given, J, width)
            self.kernels.condition_pairwise(
                fields, width, panel.groups, panel.bernoulli, own, logs[part]
            )
            residuals = fields[:, :width].copy()
            shares = weights[part].astype(np.float32)
            self.kernels.add_outer_sum(gradient, given, residuals, shares, bool(part.start), 1)
        return -float(np.einsum("r,r->", logs, weights)), by_bias


class SparseCouplings(FreeCouplings):
    """Bits, for which time and memory grow with the edges of the graph."""

    def __init__(self, kernels: Kernels, grades: Grades, graph: Graph) -> None:
        self.kernels = kernels
        self.grades = grades
        upper = sparse.triu(graph, format="coo")
        self.n_pairs = upper.nnz
        self._ends = upper.row, upper.col
        numbers = sparse.csr_array((np.arange(1, upper.nnz + 1), self._ends), upper.shape)
        # Each stored entry of J has the number of its edge, from 1.
        self._numbers = (numbers + numbers.T).sorted_indices()

    def read(self, couplings: Any, values: Floats) -> None:
        values[...] = entries(couplings, *self._ends)

    def couplings(self, values: Floats) -> Any:
        J = self._numbers.astype(np.float32)
        J.data[:] = values[self._numbers.data - 1]
        return J

    def products(self, factors: Floats) -> Iterator[tuple[slice, Floats]]:
        yield slice(0, self.n_pairs), factors[self._ends[0]] * factors[self._ends[1]]

    def loss(
        self, values: Floats, biases: Floats, centres: Floats, rows: WeightedStates, total: Floats
    ) -> tuple[float, Floats]:
        packed, weights = rows
        i, j = self._ends
        J = self.couplings(values)
        loss = 0.0
        by_coupling = np.zeros(len(i))
        by_bias = np.zeros(len(centres))
        for part in slices(len(packed), SLICE_TERMS // (len(i) + len(centres)) + 16):
            # As units × rows, the two ends of an edge are contiguous.
            states = np.ascontiguousarray(bits.unpack(packed[part], len(centres)).T).astype("f4")
            centred = states - centres[:, None]
            fields = J @ centred + biases[:, None]
            logs = log_expit((2 * states - 1) * fields).sum(axis=0, dtype=np.float64)
            loss -= float(np.einsum("r,r->", logs, weights[part]))
            residuals = (expit(fields) - states) * np.float32(weights[part])
            by_bias += residuals.sum(axis=1)
            by_coupling += np.einsum("er,er->e", residuals[i], centred[j])
            by_coupling += np.einsum("er,er->e", residuals[j], centred[i])
        total += by_coupling
        return loss, by_bias


def entries(matrix: Any, i: Any, j: Any) -> Floats:
    """Of a dense or a sparse matrix. SciPy gives no array for no indices."""
    return np.asarray(matrix[i, j]).ravel() if len(i) else np.zeros(0, np.float32)


def free_couplings(kernels: Kernels, grades: Grades, graph: Graph) -> FreeCouplings:
    kind = SparseCouplings if sparse.issparse(graph) else DenseCouplings
    return kind(kernels, grades, graph)


def graph_of(couplings: Any, grades: Grades) -> Graph:
    """The pairs of columns that have any coupling."""
    if sparse.issparse(couplings):
        return couplings != 0
    starts = grades.layer.starts
    return np.logical_or.reduceat(np.logical_or.reduceat(couplings != 0, starts, 1), starts, 0)
