"""The fully visible Boltzmann machine as a `Model`, on the native kernels.

Its energy is F(v) = −b·v − v·J v / 2, with J symmetric and zero within a column. The layers above
are written for RBMs, and it serves them as one whose hidden layer is a copy of the visible layer,
with W = J. The field of a visible unit is then b + J h, as in an RBM, and the gradient of F by a
coupling is −v ⊗ h. Only the free energy and the sweeps differ.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.chains import column_records
from rbmkit.backends.native import SLICE_WORK, NativeModel
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_vector
from rbmkit.backends.protocols import AdamStep, ChainRun, Gradient, Moments, WeightedRows
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows, slices
from rbmkit.core.keys import Key, Keys, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer
from rbmkit.units.layer import CopyLayer

# Rows are taken in slices whose fields have about this many units, and at least this many rows.
SLICE_CELLS, MIN_SLICE_ROWS = 2**22, 256


def pairwise_params(couplings: Floats, bias: Floats) -> Params:
    return Params(couplings, bias, np.zeros(len(bias), np.float32))


def between_columns(layer: Layer) -> Any:
    """For each pair of units, whether they belong to different columns."""
    owners = np.repeat(np.arange(len(layer.sizes)), layer.sizes)
    return owners[:, None] != owners


@lru_cache(maxsize=4)
def _tables(layer: Layer) -> tuple[CopyLayer, Any, Any, Bits]:
    """The copy, the records of all columns and of the groups, and a mask of the bits."""
    columns = column_records(layer)
    groups, is_bit = columns[layer.columns_of("categorical")], layer.units_of("bernoulli")
    return CopyLayer(layer), columns, groups, bits.pack(is_bit[None])


class PairwiseModel(NativeModel):
    """Its visible layer must be discrete. Training needs `connections` to keep J's zeros."""

    def __init__(
        self, params: PaddedParams, kernels: Kernels, visible: Layer | None, hidden: object = None
    ) -> None:
        visible = visible or Layer.binary(params.n_visible)
        copy, self._columns, self._groups, self._bits = _tables(visible)
        super().__init__(params, kernels, visible, copy)

    def _slices(self, n_rows: int) -> Any:
        return slices(n_rows, max(SLICE_CELLS // self._n_visible, MIN_SLICE_ROWS))

    def _fields(self, rows: Rows) -> Floats:
        """b + J v, padded."""
        fields = padded_matrix(len(rows), self._n_visible)
        fields[:, : self._n_visible] = self.params.visible_bias
        self._add_product(fields, rows, self.params.matrix, self._n_visible)
        return fields

    def _conditionals(self, given: Rows, states: Bits | None, values: Floats | None) -> Floats:
        """Each unit's probability given the other columns, less ``states``; padded."""
        fields, n_units = self._fields(given), self._n_visible
        self.kernels.condition_pairwise(fields, n_units, self._groups, self._bits, states, values)
        return fields

    def _infer(self, visible: Rows, *, means: bool, energy: bool) -> tuple[Any, Any]:
        F = np.empty(len(visible)) if energy else None
        for part in self._slices(len(visible)) if F is not None else ():
            sums = self._fields(visible[part])[:, : self._n_visible] + self.params.visible_bias
            sums *= self.visible.unpack(visible[part])
            F[part] = -sums.sum(axis=1, dtype=np.float64) / 2  # type: ignore[index]
        return self.visible.unpack(visible) if means else None, F

    def visible_means(self, hidden: Rows) -> Floats:
        return self._conditionals(hidden, None, None)[:, : self._n_visible]

    def means_and_draws(
        self, visible: Rows, key: Key, *, approximate: bool = False
    ) -> tuple[Floats, Rows]:
        return self.visible.unpack(visible), visible

    def draw_hidden(self, visible: Rows, means: Floats, keys: Keys) -> Rows:
        return visible

    def _valid(self, start: Bits, key: Key) -> Bits:
        """Probes start from any bits. Those that are no states are replaced by draws given them."""
        values = self.visible.unpack(start)
        n_on = np.add.reduceat(values, self.visible.starts, axis=1)
        if (n_on[:, self.visible.columns_of("categorical")] <= 1).all():
            return start.copy()
        fields = self._fields(start)[:, : self._n_visible]
        return bits.pack(self.visible.sample_inputs(fields, row_keys(key, len(start))))

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        is_probe = run.from_hidden and not (run.approximate or self.visible.is_binary)
        states = self._valid(run.start, run.key) if is_probe else run.start.copy()
        log_weights, base, gaps = np.zeros(len(states)), None, None
        if run.base:
            base = padded_vector(run.base.visible_bias, 0)
            linear = self.product(states, run.base.visible_bias[:, None])[:, 0]
            gaps = -self.free_energy(states) - linear
        work = len(states) * len(self._columns) * self._n_visible
        for steps in slices(run.n_steps if len(states) else 0, SLICE_WORK // max(work, 1) + 1):
            self.kernels.run_pairwise_chains(
                self.params.up, self._columns, self._bits, run, states, steps.start,
                steps.stop - steps.start, base, gaps, log_weights,
            )  # fmt: skip
        return states, log_weights

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        values = np.empty(len(visible))
        for part in self._slices(len(visible)):
            self._conditionals(visible[part], visible[part], values[part])
        return values

    def pseudolikelihood_loss(
        self, rows: Bits, weights: Floats, centres: Floats
    ) -> tuple[float, PaddedParams, Floats]:
        """−Σ weights · pseudo-log-likelihood, and its gradients by J and by β, in reused memory.

        The fields are β + J (v − ``centres``). A coupling's gradient is the sum of its two entries.
        """
        total = self._scratch_gradient = self._scratch_gradient or self._zero_gradient()
        total.hidden_bias.fill(0)
        values = np.empty(len(rows))
        for part in self._slices(len(rows)):
            residuals = self._conditionals(rows[part], rows[part], values[part])
            term = WeightedRows(rows[part], residuals[:, : self._n_visible].copy(), weights[part])
            self._add_rows(total, term, keep=bool(part.start), scale=1)
        by_bias = padded_vector(total.hidden_bias, 0)[None]
        self._add_product(total.matrix, -centres[:, None], by_bias, self._n_visible)
        return -float(np.einsum("r,r->", values, weights)), total, total.hidden_bias

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        """Both entries of a coupling take the same step, up to rounding. c has no part in F."""
        step = replace(step, hidden_offset=step.visible_offset, hidden_bias_gain=0)
        super().adam_step(gradient, moments, step)
        self.params.hidden_bias[...] = moments.average.hidden_bias[...] = 0

    def can_train(self, n_rows: int, n_steps: int) -> bool:
        return False


class Triangle:
    """Moves the couplings that ``pairs`` marks, above the diagonal, between matrix and vector."""

    def __init__(self, model: PairwiseModel, pairs: Any) -> None:
        self._model, zeros = model, np.zeros(len(pairs))
        self._scratch = PaddedParams(padded_matrix(*pairs.shape), Params(zeros, zeros, zeros))
        self._mask = np.zeros(self._scratch.matrix.shape, bool)
        self._mask[:, : len(pairs)] = pairs

    def upper(self) -> Floats:
        return self._model.params.matrix[self._mask]

    def folded(self, params: PaddedParams) -> Floats:
        """The sum of each marked entry and its mirror image."""
        self._model.kernels.transpose(params.up, self._scratch.up)
        self._scratch.matrix += params.matrix
        return self._scratch.matrix[self._mask]

    def set_couplings(self, values: Floats) -> None:
        """All other couplings become zero."""
        upper, params = self._scratch, self._model.params
        upper.matrix.fill(0)
        upper.matrix[self._mask] = values
        self._model.kernels.transpose(upper.up, params.up)
        params.weights[...] += upper.weights
