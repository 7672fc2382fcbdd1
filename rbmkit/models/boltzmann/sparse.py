"""Bits on a sparse graph, such as a lattice. Only the couplings of its edges are stored."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import SLICE_WORK
from rbmkit.backends.protocols import Base, ChainRun
from rbmkit.backends.weights import product
from rbmkit.core import bits
from rbmkit.core.bits import Rows, slices
from rbmkit.core.memory import require_memory
from rbmkit.core.params import Floats, Params
from rbmkit.inference.sampling import ChainSeeds, sweep_work
from rbmkit.models.boltzmann.coupled import CoupledUnits, pairwise_params
from rbmkit.models.boltzmann.exclusive import EXCLUSIVE_COUPLING
from rbmkit.units import Layer

# A graph is sparse if it has at most this share of all pairs.
MAX_DENSITY = 1 / 8
# The couplings of so many units take 256 MiB as a dense array.
MAX_DENSE_UNITS = 8192
# Rows are taken in slices of about so many cells, which stay in the processor's cache.
SLICE_CELLS = 2**17
MIN_SLICE_ROWS = 16


def dense(couplings: Any) -> Floats:
    if not sparse.issparse(couplings):
        return np.asarray(couplings)
    task = "A dense array of the couplings"
    require_memory(4 * couplings.shape[0] ** 2, task, "Use edges, or the pseudolikelihood")
    return np.asarray(couplings.toarray())


def in_best_storage(params: Params, layer: Layer) -> Params:
    """The couplings as a CSR array if the sparse kernel suits them, and else as a dense one."""
    J, b, c = params.arrays
    if layer.is_binary and J.shape[0] == J.shape[1] and _suits_sparse_kernel(J):
        stored = sparse.csr_array(J, dtype=np.float32, copy=True)
        stored.sum_duplicates()
        stored.eliminate_zeros()
        stored.indices, stored.indptr = (
            x.astype(np.int32) for x in (stored.indices, stored.indptr)
        )
        return pairwise_params(stored, b.astype(np.float32))
    return Params(dense(J), b, c)


def _suits_sparse_kernel(J: Any) -> bool:
    """Only the dense one draws a one-hot code as a whole, without which its chains would freeze."""
    n_couplings = J.count_nonzero() if sparse.issparse(J) else np.count_nonzero(J)
    if n_couplings > MAX_DENSITY * J.shape[0] ** 2:
        return False
    next_excluded, second_excluded = (J.diagonal(k) < EXCLUSIVE_COUPLING for k in (1, 2))
    has_code = (next_excluded[:-1] & next_excluded[1:] & second_excluded).any()
    return bool(J.shape[0] > MAX_DENSE_UNITS or not has_code)


class SparseModel(CoupledUnits):
    """Its ``params`` are as `in_best_storage` gives them. Only the pseudolikelihood trains it."""

    def __init__(self, params: Params, kernels: Kernels, visible: Layer) -> None:
        self.params = params
        self.kernels = kernels
        self.visible = visible

    def with_params(self, params: Params) -> Self:
        return self.viewing(params.map(lambda array: array.astype(np.float32)))

    def viewing(self, params: Params) -> Self:
        return type(self)(params, self.kernels, self.visible)

    def _slices(self, n_rows: int) -> Iterator[slice]:
        return slices(n_rows, max(SLICE_CELLS // self.visible.n_units, MIN_SLICE_ROWS))

    def product(self, left: Rows, right: Any) -> Floats:
        if sparse.issparse(right):
            return np.asarray(self.visible.unpack(left) @ right)
        return product(self.kernels, left, right)

    def by_unit(self, rows: Rows) -> Floats:
        """As units × rows, which is how SciPy multiplies. Bytes are quicker to transpose."""
        values = bits.unpack(rows, self.visible.n_units) if bits.are_packed(rows) else rows
        return np.ascontiguousarray(values.T).astype(np.float32, copy=False)

    def coupled_fields(self, visible: Rows) -> Floats:
        fields = np.empty((len(visible), self.visible.n_units), np.float32)
        J, b, _ = self.params.arrays
        for part in self._slices(len(visible)):
            np.add((J @ self.by_unit(visible[part])).T, b, out=fields[part])
        return fields

    def _coupled_energy(self, visible: Rows) -> Floats:
        energies = np.empty(len(visible))
        J, b, _ = self.params.arrays
        for part in self._slices(len(visible)):
            states = self.by_unit(visible[part])
            terms = J @ states
            terms += 2 * b[:, None]
            terms *= states
            energies[part] = -terms.sum(axis=0, dtype=np.float64) / 2
        return energies

    def mean_field_step(self, visible: Rows) -> Floats:
        fields = self.coupled_fields(visible)
        return np.asarray(expit(fields, out=fields))

    def effective_couplings(self, seeds: ChainSeeds | None) -> Floats:
        return self.params.weights

    def base_around(self, means: Floats) -> Base:
        return Base(self.coupled_fields(means[None])[0], self.visible)

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        values = np.empty(len(visible))
        for part in self._slices(len(visible)):
            signs = 2 * self.visible.unpack(visible[part]) - 1
            logs = log_expit(signs * self.coupled_fields(visible[part]))
            values[part] = logs.sum(axis=1, dtype=np.float64)
        return values

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        states = run.start.copy()
        log_weights = np.zeros(len(states))
        base = gaps = None
        if run.base:
            base = np.ascontiguousarray(run.base.visible_bias, np.float32)
            gaps = self._gaps(states, run.base) if run.weighs else np.zeros(len(states))
        J: Any = self.params.weights
        work = max(len(states), bits.WORD_BITS) * sweep_work(self.params)
        for steps in slices(run.n_steps if len(states) else 0, SLICE_WORK // work + 1):
            self.kernels.run_sparse_chains(
                J.indptr, J.indices, J.data, self.params.visible_bias, run, states,
                steps.start, steps.stop - steps.start, base, gaps, log_weights,
            )  # fmt: skip
        return states, log_weights
