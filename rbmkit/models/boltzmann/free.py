"""The couplings that a graph leaves free, as one vector, and the pseudolikelihood's gradient by it.

A graph is a symmetric Boolean matrix of columns × columns. It is sparse if the model is.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams, padded_matrix
from rbmkit.core.bits import Bits, slices
from rbmkit.core.params import Floats, Params
from rbmkit.models.boltzmann.coupled import CoupledUnits, pairwise_params
from rbmkit.models.boltzmann.general import machine_of
from rbmkit.models.boltzmann.grades import Grades, expanded
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.sparse import SparseModel, dense

Graph = Any
# On a sparse graph, rows are taken in slices that have about so many terms of the gradient.
SLICE_TERMS = 2**20


class FreeCouplings(ABC):
    """Each free pair of features once. It changes ``model``, which is its own."""

    model: CoupledUnits
    grades: Grades

    @abstractmethod
    def get(self) -> Floats: ...

    @abstractmethod
    def set(self, values: Floats) -> None:
        """All other couplings become zero."""

    @abstractmethod
    def products(self, values: Floats) -> Floats:
        """For each pair, the product of the values of its two features."""

    @abstractmethod
    def weighted_sums(self, means: Floats) -> Floats:
        """J · means."""

    @abstractmethod
    def loss(self, rows: Bits, weights: Floats, centres: Floats) -> tuple[float, Floats, Floats]:
        """−Σ weights · pseudo-log-likelihood, and its gradients by the couplings and by β.

        The fields are β + J (v − ``centres``).
        """


class DenseCouplings(FreeCouplings):
    """Each unit is a feature."""

    model: PairwiseModel

    def __init__(self, model: PairwiseModel, grades: Grades, graph: Graph) -> None:
        self.model = model
        self.grades = grades
        self._pairs = np.triu(expanded(graph, grades.sizes))
        size = len(self._pairs)
        zeros = np.zeros(size)
        self._scratch = PaddedParams(padded_matrix(size, size), Params(zeros, zeros, zeros))

    def get(self) -> Floats:
        return np.asarray(self.grades.of_features(self.model.params.weights)[self._pairs])

    def set(self, values: Floats) -> None:
        upper = self._scratch
        params = self.model.params
        upper.matrix.fill(0)
        upper.weights[self._pairs] = values
        self.model.kernels.transpose(upper.up, params.up)
        params.weights[...] += upper.weights

    def products(self, values: Floats) -> Floats:
        return np.asarray(np.outer(values, values)[self._pairs])

    def weighted_sums(self, means: Floats) -> Floats:
        return np.asarray(self.model.weighted_sums(means[None])[0])

    def loss(self, rows: Bits, weights: Floats, centres: Floats) -> tuple[float, Floats, Floats]:
        loss, by_entry, by_bias = self.model.pseudolikelihood_loss(rows, weights, centres)
        return loss, self._folded(by_entry), by_bias

    def _folded(self, by_entry: PaddedParams) -> Floats:
        """A coupling's gradient is the sum of those of its two entries."""
        self.model.kernels.transpose(by_entry.up, self._scratch.up)
        self._scratch.matrix += by_entry.matrix
        return np.asarray(self._scratch.weights[self._pairs])


class GradedCouplings(DenseCouplings):
    """Some columns are ordinal, and have one feature for all their units."""

    def set(self, values: Floats) -> None:
        upper = self._scratch.weights
        upper[self._pairs] = values
        self.model.params.weights[...] = self.grades.of_units(upper + upper.T)

    def _folded(self, by_entry: PaddedParams) -> Floats:
        by_features = self.grades.summed(by_entry.weights)
        return np.asarray((by_features + by_features.T)[self._pairs])


class SparseCouplings(FreeCouplings):
    """Bits, for which time and memory grow with the edges of the graph."""

    model: SparseModel

    def __init__(self, params: Params, kernels: Kernels, grades: Grades, graph: Graph) -> None:
        self.grades = grades
        upper = sparse.triu(graph, format="coo")
        self._ends = upper.row, upper.col
        numbers = sparse.csr_array((np.arange(1, upper.nnz + 1), self._ends), upper.shape)
        numbers = (numbers + numbers.T).sorted_indices()
        # The edge of each stored entry of J.
        self._edges = numbers.data - 1
        self._J = numbers.astype(np.float32)
        own = pairwise_params(self._J, params.visible_bias.astype(np.float32))
        self.model = SparseModel(own, kernels, grades.layer)
        self.set(entries(params.weights, *self._ends))

    def get(self) -> Floats:
        return entries(self._J, *self._ends)

    def set(self, values: Floats) -> None:
        self._J.data[:] = values[self._edges]

    def products(self, values: Floats) -> Floats:
        return np.asarray(values[self._ends[0]] * values[self._ends[1]])

    def weighted_sums(self, means: Floats) -> Floats:
        return np.asarray(self._J @ means)

    def loss(self, rows: Bits, weights: Floats, centres: Floats) -> tuple[float, Floats, Floats]:
        i, j = self._ends
        loss = 0.0
        by_coupling = np.zeros(len(i))
        by_bias = np.zeros(len(centres))
        for part in slices(len(rows), SLICE_TERMS // (len(i) + len(centres)) + 16):
            # As units × rows, the two ends of an edge are contiguous.
            states = self.model.by_unit(rows[part])
            fields = self._J @ states + self.model.params.visible_bias[:, None]
            logs = log_expit((2 * states - 1) * fields).sum(axis=0, dtype=np.float64)
            loss -= float(np.einsum("r,r->", logs, weights[part]))
            residuals = (expit(fields) - states) * np.float32(weights[part])
            states -= centres[:, None]
            by_bias += residuals.sum(axis=1)
            by_coupling += np.einsum("er,er->e", residuals[i], states[j])
            by_coupling += np.einsum("er,er->e", residuals[j], states[i])
        return loss, by_coupling, by_bias


def entries(matrix: Any, i: Any, j: Any) -> Floats:
    """Of a dense or a sparse matrix. SciPy gives no array for no indices."""
    return np.asarray(matrix[i, j]).ravel() if len(i) else np.zeros(0, np.float32)


def free_couplings(params: Params, kernels: Kernels, grades: Grades, graph: Graph) -> FreeCouplings:
    """On a copy of ``params``, which have no hidden units."""
    if sparse.issparse(graph):
        return SparseCouplings(params, kernels, grades, graph)
    own = pairwise_params(dense(params.weights), params.visible_bias)
    kind = GradedCouplings if grades.is_graded.any() else DenseCouplings
    return kind(machine_of(own, kernels, grades.layer), grades, graph)


def graph_of(couplings: Any, grades: Grades) -> Graph:
    """The pairs of columns that have any coupling."""
    if sparse.issparse(couplings):
        return couplings != 0
    starts = grades.layer.starts
    return np.logical_or.reduceat(np.logical_or.reduceat(couplings != 0, starts, 1), starts, 0)
