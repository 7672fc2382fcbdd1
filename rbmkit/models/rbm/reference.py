"""The RBM in NumPy and float64: each operation as its equation, for units of every type.

It is the oracle in the tests of the processor's kernels and of the GPU's. It draws the same random
numbers as they do, so chains can be compared draw for draw. Inside this module v and h are the
units' inputs (see `Layer`).
"""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from rbmkit.backends import sums
from rbmkit.backends.protocols import AdamStep, ChainRun, Clamp, Gradient, Moments, WeightedRows
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.models.rbm.model import BaseModel
from rbmkit.units import Layer

# The largest number of entries in a temporary array.
MAX_CELLS = 2**24


def _floats(rows: Rows, n_units: int) -> Floats:
    return np.array(bits.unpack(rows, n_units) if bits.are_packed(rows) else rows, np.float64)


class ReferenceModel(BaseModel):
    """`Model`, with a copy of ``params``."""

    def __init__(
        self, params: Params, visible: Layer | None = None, hidden: Layer | None = None
    ) -> None:
        super().__init__(self.adopt(params), visible, hidden)
        self._W, self._b, self._c = self.params.arrays

    def with_params(self, params: Params) -> Self:
        return self.with_layers(params, *self._layers(params))

    def with_layers(self, params: Params, visible: Layer | None, hidden: Layer | None) -> Self:
        return type(self)(params, visible, hidden)

    def viewing(self, params: Params) -> Self:
        return self.with_params(params)

    def adopt(self, params: Params) -> Params:
        W, b, c = (np.array(array, np.float64) for array in params.arrays)
        return Params(W, b, c, *deepcopy((params.visible_extras, params.hidden_extras)))

    def _inputs(self, layer: Layer, rows: Rows) -> Floats:
        return _floats(layer.inputs(rows), layer.n_units)

    def _rows(self, layer: Layer, inputs: Floats) -> Rows:
        return layer.pack(layer.values(inputs))

    def _up(self, v: Floats) -> Floats:
        return self._c + v @ self._W

    def _down(self, h: Floats) -> Floats:
        return self._b + h @ self._W.T

    def _infer(self, visible: Rows, *, means: bool, energy: bool) -> tuple[Any, Any]:
        fields = self._up(v := self._inputs(self.visible, visible))
        F = None
        if energy:
            score = v @ self._b + self.hidden.cumulants(fields).sum(axis=1)
            F = self.visible.energy(visible) - score
        return self.hidden.means(fields) if means else None, F

    def visible_means(self, hidden: Rows) -> Floats:
        return self.visible.means(self._down(self._inputs(self.hidden, hidden)))

    def product(self, left: Rows, right: Floats) -> Floats:
        return _floats(left, len(right)) @ right

    def weighted_sums(self, visible: Rows) -> Floats:
        return self._inputs(self.visible, visible) @ self._W

    def means_and_draws(
        self, visible: Rows, key: Key, *, approximate: bool = False
    ) -> tuple[Floats, Rows]:
        fields = self._up(self._inputs(self.visible, visible))
        h = self._draw(self.hidden, fields, key)
        return self.hidden.means(fields), self._rows(self.hidden, h)

    def _draw(self, layer: Layer, fields: Floats, key: Key, clamp: Clamp | None = None) -> Floats:
        keys = fold(key, clamp.keys) if clamp else row_keys(key, len(fields))
        return layer.sample_inputs(fields, keys)

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        base = run.base
        clamp = run.clamp
        v = h = self._inputs(self.hidden if run.from_hidden else self.visible, run.start)
        is_free = bits.unpack(clamp.free, self._n_visible) > 0 if clamp else True
        log_weights = np.zeros(len(v))
        if base:
            b0 = base.visible_bias
            c0 = base.hidden_bias
            betas = np.asarray(run.betas, np.float64)[..., None]
        for step in range(run.n_steps):
            if step or not run.from_hidden:
                fields = self._up(v)
                if base:
                    before = betas[step]
                    after = betas[step + 1]
                    old, fields = (c0 + beta * (fields - c0) for beta in (before, after))
                    gains = self.hidden.cumulants(fields) - self.hidden.cumulants(old)
                    linear = (after - before) * (self._b - b0) * v
                    log_weights += gains.sum(axis=1) + linear.sum(axis=1)
                h = self._draw(self.hidden, fields, fold(run.key, 2 * step), clamp)
            if step + 1 < run.n_steps or not run.to_hidden:
                fields = b0 + after * (self._down(h) - b0) if base else self._down(h)
                drawn = self._draw(self.visible, fields, fold(run.key, 2 * step + 1), clamp)
                v = np.where(is_free, drawn, v) if clamp else drawn
        return self._rows(self.visible, v), log_weights

    def _zero_gradient(self) -> Params:
        return Params(*self.params.arrays).map(np.zeros_like)

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        dW, db, dc = total.arrays
        w = -weight * gradient.weights.astype(np.float64)
        v = self._inputs(self.visible, gradient.rows)
        h = self._inputs(self.hidden, gradient.features)
        dW += v.T @ (w[:, None] * h)
        db += w @ v
        dc += w @ h

    def _flip_pseudolikelihood(self, visible: Rows, gradient: Params | None) -> Floats:
        """`kernels/models/pseudolikelihood.h` derives it."""
        values = []
        softplus = self.hidden.cumulants
        sigmoid = self.hidden.mean_inputs
        for part in bits.slices(len(visible), MAX_CELLS // (self._n_visible * self._n_hidden) + 1):
            fields = self._up(v := self._inputs(self.visible, visible[part]))
            flipped = fields[:, None, :] + (signs := 1 - 2 * v)[:, :, None] * self._W
            gains = softplus(flipped) - softplus(fields)[:, None, :]
            log_odds = signs * self._b + np.sum(gains, axis=2)
            values.append(-self.visible.cumulants(log_odds).sum(axis=1))
            if gradient:
                dW, db, dc = gradient.arrays
                g = self.visible.mean_inputs(log_odds) / len(visible)
                terms = g[:, :, None] * sigmoid(flipped)
                A = np.sum(terms, axis=1) - np.sum(g, axis=1)[:, None] * sigmoid(fields)
                dW += np.sum(signs[:, :, None] * terms, axis=0) + v.T @ A
                db += np.sum(signs * g, axis=0)
                dc += np.sum(A, axis=0)
        return np.concatenate(values)

    def _conditionals(
        self, visible: Rows, unit_sets: list[Any], gradient: Params | None, weight: float
    ) -> tuple[Floats, Floats]:
        """`_column_conditionals` for any sets of whole columns, by enumerating their states."""
        n_rows = len(visible)
        n_units = self._n_visible
        means, energy = self.features_and_free_energy(visible)
        values = _floats(visible, n_units)
        totals = -len(unit_sets) * energy
        for units in unit_sets:
            is_member = np.isin(np.arange(n_units), units)
            logs = []
            blank = np.where(is_member, np.float32(np.nan), 0)[None]
            numbers = np.arange(int(sums.count_completions(self, blank)[0]))
            states = sums.completions(self, blank, numbers)[0]
            size = MAX_CELLS // (len(numbers) * (n_units + self._n_hidden)) + 1
            for part in bits.slices(n_rows, size):
                filled = values[part, None, :] * ~is_member + states
                rows = filled.reshape(-1, n_units)
                row_means, row_energy = self.features_and_free_energy(rows)
                scores = -row_energy.reshape(-1, len(numbers))
                totals[part] -= logsumexp(scores, axis=1)
                logs.append(log_softmax(scores, axis=1))
                if gradient:
                    posterior = WeightedRows(rows, row_means, np.exp(logs[-1]).ravel())
                    self.add_gradient(gradient, posterior, -weight / n_rows)
        if gradient:
            data = WeightedRows(visible, means, np.full(n_rows, len(unit_sets)))
            self.add_gradient(gradient, data, weight / n_rows)
        return totals, np.concatenate(logs)

    def _block_pseudolikelihood(self, visible: Rows, blocks: Blocks, gradient: Params) -> Floats:
        return self._conditionals(visible, list(blocks), gradient, 1)[0]

    def _column_conditionals(
        self, visible: Rows, columns: slice, gradient: Params | None, weight: float
    ) -> tuple[Floats, Floats]:
        unit_sets = np.split(np.arange(self._n_visible), self.visible.starts[1:])[columns]
        return self._conditionals(visible, unit_sets, gradient, weight)

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        dW, db, dc = self.dense(gradient).arrays
        self._W -= rate * (dW + weight_decay * self._W)
        self._b -= rate * db
        self._c -= rate * dc

    def shift_biases(self, visible: Floats, hidden: Floats) -> None:
        self._b += visible
        self._c += hidden

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        # The step is taken in the parameters of (v − μ)·W (h − λ), where weights and biases are
        # nearly decoupled (Montavon & Müller, 2012), and then mapped back.
        mu = step.visible_offset
        lam = step.hidden_offset
        dW, db, dc = self.dense(gradient).arrays
        dW = dW - mu[:, None] * dc - db[:, None] * lam + step.weight_decay * self._W
        changes = []
        firsts = moments.first.arrays
        seconds = moments.second.arrays
        for g, m, s in zip((dW, db, dc), firsts, seconds, strict=True):
            m += (1 - step.beta1) * (step.gradient_scale * g - m)
            s += (1 - step.beta2) * ((step.gradient_scale * g) ** 2 - s)
            changes.append(-step.rate * m / np.sqrt(s + step.epsilon**2))
        changes[2] *= step.hidden_bias_gain
        changes[1] -= changes[0] @ lam
        changes[2] -= mu @ changes[0]
        values = self.params.arrays
        averages = moments.average.arrays
        for value, change, average in zip(values, changes, averages, strict=True):
            value += change
            average += step.averaging * (value - average)
