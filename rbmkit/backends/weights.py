"""A matrix of weights on the native kernels: products with it, its gradients, and steps of it."""

from abc import ABC, abstractmethod
from typing import Any, Self, cast

import numpy as np

from rbmkit.backends._kernels import Kernels, Trainer
from rbmkit.backends.native import SLICE_WORK
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_rows, padded_vector
from rbmkit.backends.protocols import AdamStep, Gradient, Moments, WeightedRows
from rbmkit.backends.training import ContrastiveRun
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows, slices
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer


def contiguous(rows: Rows) -> Rows:
    return rows if bits.are_packed(rows) else np.ascontiguousarray(rows, np.float32)


def _add_product(kernels: Kernels, sums: Floats, left: Rows, right: Floats, n_cols: int) -> None:
    for part in slices(len(left), SLICE_WORK // (4 * right.size) + 1):
        kernels.add_product(sums[part], contiguous(left[part]), right, n_cols)


def product(kernels: Kernels, left: Rows, right: Floats) -> Floats:
    """`Density.product`."""
    n_cols = right.shape[1]
    sums = padded_matrix(len(left), n_cols)
    _add_product(kernels, sums, left, padded_rows(right), n_cols)
    return sums[:, :n_cols]


class KernelWeights(ABC):
    """The part of a model that is the same for all whose weights multiply the ``visible`` units."""

    visible: Layer
    # Kernels under this key of a deep copy's memo go to every model in the copy.
    KERNELS_IN_MEMO = -1
    # A bit for each weight. If there are any, steps move only the weights whose bits are set.
    connections: Bits | None = None

    def __init__(self, params: PaddedParams, kernels: Kernels) -> None:
        self.params = params
        self.kernels = kernels
        self._n_visible, self._n_columns = params.weights.shape
        self._scratch_gradient: PaddedParams | None = None

    @abstractmethod
    def _alike(self, params: PaddedParams) -> Self:
        """A model of the same types of units, which shares these parameters."""

    def _forget_copies(self, of_weights: bool = True) -> None:  # noqa: B027
        """Called before the parameters change: the biases alone, or the weights too."""

    def _feature_inputs(self, features: Floats) -> Floats:
        """The features on the scale on which the weights multiply them."""
        return features

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        model = self.with_params(self.params)
        model.kernels = memo.get(self.KERNELS_IN_MEMO, self.kernels)
        return model

    def with_params(self, params: Params) -> Self:
        return self.viewing(PaddedParams.copy_of(params))

    def viewing(self, params: Params) -> Self:
        model = self._alike(PaddedParams.of(params))
        if params.weights.shape == self.params.weights.shape:
            model.connections = self.connections
        return model

    def adopt(self, params: Params) -> Params:
        return PaddedParams.copy_of(params, padding=0)

    def product(self, left: Rows, right: Floats) -> Floats:
        return product(self.kernels, left, right)

    def _add_product(self, sums: Floats, left: Rows, right: Floats, n_cols: int) -> None:
        _add_product(self.kernels, sums, left, right, n_cols)

    def weighted_sums(self, visible: Rows) -> Floats:
        sums = padded_matrix(len(visible), self._n_columns)
        self._add_product(sums, self.visible.inputs(visible), self.params.matrix, self._n_columns)
        return sums[:, : self._n_columns]

    def _zero_gradient(self) -> PaddedParams:
        W = padded_matrix(self._n_visible, self._n_columns)
        return PaddedParams(W, Params(W, np.zeros(self._n_visible), np.zeros(self._n_columns)), 0)

    def dense(self, gradient: Gradient) -> Params:
        if isinstance(gradient, Params):
            return gradient
        total = self._zero_gradient()
        self.add_gradient(total, gradient, 1)
        return total

    def _add_rows(self, total: PaddedParams, term: WeightedRows, keep: float, scale: float) -> None:
        """Multiply the total's weights by ``keep``, and subtract ``scale`` times the gradient."""
        weights = np.ascontiguousarray(term.weights, np.float32)
        means = self._feature_inputs(term.features)
        if bits.are_packed(term.rows):
            self.kernels.add_outer_sum(total.up, term.rows, means, weights, keep, scale)
            return
        inputs = self.visible.inputs(term.rows)
        weights = np.float32(scale) * weights
        if keep != 1:
            total.matrix[...] = keep * total.matrix if keep else 0
        terms = weights[:, None] * means
        self._add_product(total.matrix, inputs.T, padded_rows(terms), self._n_columns)
        total.visible_bias[...] += np.einsum("r,ri->i", weights, inputs)
        total.hidden_bias[...] += terms.sum(axis=0)

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        self._add_rows(cast("PaddedParams", total), gradient, keep=1, scale=-weight)

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        self._forget_copies()
        if isinstance(gradient, WeightedRows):
            self._add_rows(self.params, gradient, keep=1 - rate * weight_decay, scale=rate)
        else:
            self.params.weights[...] *= 1 - rate * weight_decay
            for value, derivative in zip(self.params.arrays, gradient.arrays, strict=True):
                value -= rate * derivative
        if self.connections is not None:
            self.params.weights[...] *= bits.unpack(self.connections, self._n_columns)

    def shift_biases(self, visible: Floats, hidden: Floats) -> None:
        self._forget_copies(of_weights=False)
        self.params.visible_bias[...] += visible
        self.params.hidden_bias[...] += hidden

    def reused_dense(self, gradient: Gradient) -> PaddedParams:
        """Like `dense`, but in memory that the next call overwrites."""
        if isinstance(gradient, Params):
            return PaddedParams.of(gradient, padding=0)
        total = self._scratch_gradient = self._scratch_gradient or self._zero_gradient()
        total.visible_bias.fill(0)
        total.hidden_bias.fill(0)
        self._add_rows(total, gradient, keep=0, scale=-1)
        return total

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        self._forget_copies()
        mu, lam = padded_vector(step.visible_offset, 0), padded_vector(step.hidden_offset, 0)
        dense = self.reused_dense(gradient).up
        self.kernels.adam_step(self.params.up, dense, moments, mu, lam, step, self.connections)

    def train(self, trainer: Trainer, run: ContrastiveRun) -> None:
        """Make many updates in one call of the kernels, by a trainer of this model."""
        self._forget_copies()
        trainer.train(run)
