"""The array-API back end: each operation as its equation, for units of every type.

On NumPy in float64 it is the oracle of the kernels' tests, and on CuPy or PyTorch the GPU path. It
draws the same random numbers as the float32 kernels, so chains can be compared draw for draw.
Inside this module v and h are on the device, and are the units' inputs (see `Layer`).
"""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from rbmkit.backends import sums
from rbmkit.backends.device import Device
from rbmkit.backends.protocols import AdamStep, ChainRun, Clamp, Gradient, Moments, WeightedRows
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.models.rbm.model import BaseModel
from rbmkit.units import Layer
from rbmkit.units.protocol import Array

# The largest number of entries in a temporary array.
MAX_CELLS = 2**24
ON_NUMPY = Device()


class ReferenceModel(BaseModel):
    """`Model` on any array library. The extras stay on the host."""

    def __init__(
        self,
        params: Params,
        device: Device = ON_NUMPY,
        visible: Layer | None = None,
        hidden: Layer | None = None,
    ) -> None:
        self.device = device
        self._xp = device.xp
        super().__init__(self.adopt(params), visible, hidden)
        self._W, self._b, self._c = self._arrays(self.params)

    def with_params(self, params: Params) -> Self:
        return self.with_layers(params, *self._layers(params))

    def with_layers(self, params: Params, visible: Layer | None, hidden: Layer | None) -> Self:
        return type(self)(params, self.device, visible, hidden)

    def viewing(self, params: Params) -> Self:
        return self.with_params(params)

    def adopt(self, params: Params) -> Params:
        W, b, c = (self.device.floats(self._xp.asarray(a, copy=True)) for a in self._arrays(params))
        return Params(W, b, c, *deepcopy((params.visible_extras, params.hidden_extras)))

    def _arrays(self, params: Params) -> list[Array]:
        return [self.device.send(array) for array in params.arrays]

    def _inputs(self, layer: Layer, rows: Rows) -> Array:
        return self.device.values(layer.inputs(rows), layer.n_units)

    def _rows(self, layer: Layer, inputs: Array) -> Rows:
        if layer.has_continuous:
            return layer.pack(layer.values(self.device.to_host(inputs)))
        return self.device.states(inputs)

    def _total(self, terms: Array) -> Array:
        return self._xp.sum(terms, axis=-1, dtype=self._xp.float64)

    def _up(self, v: Array) -> Array:
        return self._c + v @ self._W

    def _down(self, h: Array) -> Array:
        return self._b + h @ self._W.T

    def _means(self, layer: Layer, fields: Array) -> Floats:
        return layer.values(self.device.floats(layer.mean_inputs(fields, self._xp)))

    def _infer(self, visible: Rows, *, means: bool, energy: bool) -> tuple[Any, Any]:
        fields = self._up(v := self._inputs(self.visible, visible))
        F = None
        if energy:
            score = self._total(v * self._b) + self._total(self.hidden.cumulants(fields, self._xp))
            F = self.visible.energy(visible) - self.device.to_host(score)
        return self._means(self.hidden, fields) if means else None, F

    def visible_means(self, hidden: Rows) -> Floats:
        return self._means(self.visible, self._down(self._inputs(self.hidden, hidden)))

    def product(self, left: Rows, right: Floats) -> Floats:
        return self.device.to_host(self.device.values(left, len(right)) @ self.device.send(right))

    def weighted_sums(self, visible: Rows) -> Floats:
        return self.device.to_host(self._inputs(self.visible, visible) @ self._W)

    def means_and_draws(
        self, visible: Rows, key: Key, *, approximate: bool = False
    ) -> tuple[Floats, Rows]:
        fields = self._up(self._inputs(self.visible, visible))
        h = self._draw(self.hidden, fields, key)
        return self._means(self.hidden, fields), self._rows(self.hidden, h)

    def _draw(self, layer: Layer, fields: Array, key: Key, clamp: Clamp | None = None) -> Array:
        keys = fold(key, clamp.keys) if clamp else row_keys(key, fields.shape[0])
        return layer.sample_inputs(fields, keys, self._xp)

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        xp = self._xp
        send = self.device.send
        base = run.base
        clamp = run.clamp
        v = h = self._inputs(self.hidden if run.from_hidden else self.visible, run.start)
        is_free = self.device.values(clamp.free, self._n_visible) > 0 if clamp else None
        if base:
            b0, c0 = send(base.visible_bias), send(base.hidden_bias)
            betas = send(np.asarray(run.betas)[..., None])
            log_weights = self._total(0 * v)
        for step in range(run.n_steps):
            if step or not run.from_hidden:
                fields = self._up(v)
                if base:
                    before = betas[step, ...]
                    after = betas[step + 1, ...]
                    old, fields = (c0 + beta * (fields - c0) for beta in (before, after))
                    gains = self.hidden.cumulants(fields, xp) - self.hidden.cumulants(old, xp)
                    linear = (after - before) * (self._b - b0) * v
                    log_weights += self._total(gains) + self._total(linear)
                h = self._draw(self.hidden, fields, fold(run.key, 2 * step), clamp)
            if step + 1 < run.n_steps or not run.to_hidden:
                fields = b0 + after * (self._down(h) - b0) if base else self._down(h)
                drawn = self._draw(self.visible, fields, fold(run.key, 2 * step + 1), clamp)
                v = xp.where(is_free, drawn, v) if clamp else drawn
        on_host = self.device.to_host(log_weights) if base else np.zeros(len(run.start))
        return self._rows(self.visible, v), on_host

    def _zero_gradient(self) -> Params:
        W, b, c = (self.device.floats(self._xp.zeros_like(a)) for a in self._arrays(self.params))
        return Params(W, b, c)

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        (dW, db, dc) = self._arrays(total)
        w = -weight * self.device.send(gradient.weights)
        v = self._inputs(self.visible, gradient.rows)
        h = self._inputs(self.hidden, gradient.features)
        dW += v.T @ (w[:, None] * h)
        db += w @ v
        dc += w @ h

    def _flip_pseudolikelihood(self, visible: Rows, gradient: Params | None) -> Floats:
        """`kernels/models/pseudolikelihood.h` derives it."""
        xp = self._xp
        values = []
        softplus = self.hidden.cumulants
        sigmoid = self.hidden.mean_inputs
        for part in bits.slices(len(visible), MAX_CELLS // (self._n_visible * self._n_hidden) + 1):
            fields = self._up(v := self._inputs(self.visible, visible[part]))
            flipped = fields[:, None, :] + (signs := 1 - 2 * v)[:, :, None] * self._W
            gains = softplus(flipped, xp) - softplus(fields, xp)[:, None, :]
            log_odds = signs * self._b + xp.sum(gains, axis=2)
            values.append(-self._total(self.visible.cumulants(log_odds, xp)))
            if gradient:
                dW, db, dc = self._arrays(gradient)
                g = self.visible.mean_inputs(log_odds, xp) / len(visible)
                terms = g[:, :, None] * sigmoid(flipped, xp)
                A = xp.sum(terms, axis=1) - xp.sum(g, axis=1)[:, None] * sigmoid(fields, xp)
                dW += xp.sum(signs[:, :, None] * terms, axis=0) + v.T @ A
                db += xp.sum(signs * g, axis=0)
                dc += xp.sum(A, axis=0)
        return self.device.to_host(xp.concat(values))

    def _conditionals(
        self, visible: Rows, unit_sets: list[Any], gradient: Params | None, weight: float
    ) -> tuple[Floats, Floats]:
        """`_column_conditionals` for any sets of whole columns, by enumerating their states."""
        device = self.device
        n_rows = len(visible)
        n_units = self._n_visible
        means, energy = self.features_and_free_energy(visible)
        values = device.values(visible, n_units)
        totals = -len(unit_sets) * energy
        for units in unit_sets:
            is_member = np.isin(np.arange(n_units), units)
            logs = []
            blank = np.where(is_member, np.float32(np.nan), 0)[None]
            numbers = np.arange(int(sums.count_completions(self, blank)[0]))
            states = device.send(sums.completions(self, blank, numbers)[0])
            size = MAX_CELLS // (len(numbers) * (n_units + self._n_hidden)) + 1
            for part in bits.slices(n_rows, size):
                filled = values[part, None, :] * device.send(~is_member) + states
                rows = device.floats(self._xp.reshape(filled, (-1, n_units)))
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
        dW, db, dc = self._arrays(self.dense(gradient))
        self._W -= rate * (dW + weight_decay * self._W)
        self._b -= rate * db
        self._c -= rate * dc

    def shift_biases(self, visible: Floats, hidden: Floats) -> None:
        self._b += self.device.send(visible)
        self._c += self.device.send(hidden)

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        # The step is taken in the parameters of (v − μ)·W (h − λ), where weights and biases are
        # nearly decoupled (Montavon & Müller, 2012), and then mapped back.
        mu, lam = self.device.send(step.visible_offset), self.device.send(step.hidden_offset)
        dW, db, dc = self._arrays(self.dense(gradient))
        dW = dW - mu[:, None] * dc - db[:, None] * lam + step.weight_decay * self._W
        changes = []
        firsts = self._arrays(moments.first)
        seconds = self._arrays(moments.second)
        for g, m, s in zip((dW, db, dc), firsts, seconds, strict=True):
            m += (1 - step.beta1) * (step.gradient_scale * g - m)
            s += (1 - step.beta2) * ((step.gradient_scale * g) ** 2 - s)
            changes.append(-step.rate * m / self._xp.sqrt(s + step.epsilon**2))
        changes[2] *= step.hidden_bias_gain
        changes[1] -= changes[0] @ lam
        changes[2] -= mu @ changes[0]
        values = self._arrays(self.params)
        averages = self._arrays(moments.average)
        for value, change, average in zip(values, changes, averages, strict=True):
            value += change
            average += step.averaging * (value - average)
