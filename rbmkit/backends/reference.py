"""The array-API back end: each operation as its equation, for Bernoulli units.

On NumPy in float64 it is the oracle of the kernels' tests, and on CuPy or PyTorch the GPU path. It
draws the same random numbers as the native kernels, so chains can be compared bit for bit.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from rbmkit.backends.device import Device
from rbmkit.backends.protocols import (
    AdamStep,
    Base,
    ChainJob,
    Clamp,
    Gradient,
    Moments,
    WeightedRows,
)
from rbmkit.core.bits import Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

Array = Any

# The most numbers in a temporary array.
CELLS = 2**24
_LOW_BITS = 2**32 - 1
ON_NUMPY = Device()


class ReferenceModel:
    """`Model` on any array library."""

    def __init__(self, params: Params, place: Device = ON_NUMPY) -> None:
        self.place, self._xp = place, place.xp
        self.params = self.adopt(params)
        self._W, self._b, self._c = self._arrays(self.params)
        self._n_visible, self._n_hidden = params.n_visible, params.n_hidden

    @property
    def visible(self) -> Layer:
        return Layer.binary(self._n_visible)

    @property
    def hidden(self) -> Layer:
        return Layer.binary(self._n_hidden)

    def with_params(self, params: Params) -> Self:
        return type(self)(params, self.place)

    def viewing(self, params: Params) -> Self:
        return self.with_params(params)

    def adopt(self, params: Params) -> Params:
        return self._params(*(self._xp.asarray(a, copy=True) for a in self._arrays(params)))

    def _arrays(self, params: Params) -> list[Array]:
        return [self.place.send(array) for array in params.arrays]

    def _params(self, W: Array, b: Array, c: Array) -> Params:
        return Params(self.place.floats(W), self.place.floats(b), self.place.floats(c))

    def _v(self, visible: Rows) -> Array:
        return self.place.values(visible, self._n_visible)

    def _states(self, values: Array) -> Rows:
        states: Rows = self.place.states(values)
        return states

    def _floats(self, values: Array) -> Floats:
        floats: Floats = self.place.floats(values)
        return floats

    def _total(self, terms: Array) -> Array:
        return self._xp.sum(terms, axis=-1, dtype=self._xp.float64)

    def _softplus(self, x: Array) -> Array:
        return (x + abs(x)) / 2 + self._xp.log1p(self._xp.exp(-abs(x)))

    def _sigmoid(self, x: Array) -> Array:
        return self._xp.exp((x - abs(x)) / 2) / (1 + self._xp.exp(-abs(x)))

    def _draw(self, fields: Array, key: Key) -> Array:
        """`keys.uniform` in int64, as not every library multiplies unsigned integers."""
        xp, halves = self._xp, row_keys(key, fields.shape[0]).view(np.uint32).astype(np.int64)
        keys = xp.reshape(self.place.send(halves, xp.int64), (fields.shape[0], 2))
        x = (keys[:, :1] + self.place.count(fields.shape[1], xp.int64) * 0x9E3779B9) & _LOW_BITS
        x = ((x ^ (x >> 16)) * 0x7FEB352D) & _LOW_BITS
        x = ((x ^ (x >> 15) ^ keys[:, 1:]) * (0x846CA68B - 2**32)) & _LOW_BITS
        uniform, odds = xp.astype((x >> 1) | 1, xp.float32) * 2.0**-31, xp.exp(-abs(fields))
        takes_rarer_state = uniform * (1 + odds) < odds
        return xp.astype((fields >= 0) != takes_rarer_state, self.place.dtype)

    def _up(self, v: Array) -> Array:
        return self._c + v @ self._W

    def _down(self, h: Array) -> Array:
        return self._b + h @ self._W.T

    def _energy(self, v: Array, fields: Array) -> Array:
        return -self._total(v * self._b) - self._total(self._softplus(fields))

    def hidden_means(self, visible: Rows) -> Floats:
        return self._floats(self._sigmoid(self._up(self._v(visible))))

    def visible_means(self, hidden: Rows) -> Floats:
        return self._floats(self._sigmoid(self._down(self.place.values(hidden, self._n_hidden))))

    def product(self, left: Floats, right: Floats) -> Floats:
        return self.place.to_host(self.place.send(left) @ self.place.send(right))

    def free_energy(self, visible: Rows) -> Floats:
        v = self._v(visible)
        return self.place.to_host(self._energy(v, self._up(v)))

    def means_and_draws(self, visible: Rows, key: Key) -> tuple[Floats, Rows]:
        fields = self._up(self._v(visible))
        return self._floats(self._sigmoid(fields)), self._states(self._draw(fields, key))

    def means_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        fields = self._up(v := self._v(visible))
        return self._floats(self._sigmoid(fields)), self.place.to_host(self._energy(v, fields))

    def map_chains(self, job: ChainJob, start: Rows, n_steps: int) -> tuple[Rows, Floats]:
        return job(self, start)

    def gibbs(
        self,
        start: Rows,
        n_steps: int,
        key: Key,
        *,
        from_hidden: bool = False,
        clamp: Clamp | None = None,
    ) -> Rows:
        assert clamp is None, "Holes are for the native back end."
        x = self.place.values(start, self._n_hidden if from_hidden else self._n_visible)
        for step in range(n_steps):
            h = x if from_hidden and step == 0 else self._draw(self._up(x), fold(key, 2 * step))
            x = self._draw(self._down(h), fold(key, 2 * step + 1))
        return self._states(x)

    def _walk(
        self, start: Rows, base: Base, betas: Floats, key: Key, n_sweeps: int
    ) -> tuple[Rows, Floats]:
        """``betas`` is steps × chains or steps × 1. Steps beyond the sweeps are only weighed."""
        b0, c0 = self.place.send(base.visible_bias), self.place.send(base.hidden_bias)
        v, path = self._v(start), self.place.send(betas[:, :, None])
        log_weights = self._total(0 * v)
        for step, (before, after) in enumerate(pairwise(path[k, ...] for k in range(len(betas)))):
            slope = self._up(v) - c0
            gains = self._softplus(c0 + after * slope) - self._softplus(c0 + before * slope)
            log_weights += self._total(gains) + self._total((after - before) * (self._b - b0) * v)
            if step < n_sweeps:
                h = self._draw(c0 + after * slope, fold(key, 2 * step))
                v = self._draw(b0 + after * (self._down(h) - b0), fold(key, 2 * step + 1))
        return self._states(v), self.place.to_host(log_weights)

    def anneal(
        self, start: Rows, base: Base, betas: Floats, key: Key, clamp: Clamp | None = None
    ) -> tuple[Rows, Floats]:
        assert clamp is None, "Holes are for the native back end."
        return self._walk(start, base, betas[:, None], key, len(betas))

    def temper(
        self, start: Rows, base: Base, betas: Floats, partners: Floats, n_steps: int, key: Key
    ) -> tuple[Rows, Floats]:
        return self._walk(start, base, np.array([*[betas] * (n_steps + 1), partners]), key, n_steps)

    def _flips(self, visible: Rows) -> Iterator[tuple[Array, Array, Array]]:
        """Some rows at a time: v, and for each unit the hidden fields and log odds of its flip."""
        size = CELLS // (self._n_visible * self._n_hidden) + 1
        for start in range(0, len(visible), size):
            fields = self._up(v := self._v(visible[start : start + size]))[:, None, :]
            flipped = fields + (1 - 2 * v)[:, :, None] * self._W
            gains = self._xp.sum(self._softplus(flipped) - self._softplus(fields), axis=2)
            yield v, flipped, (1 - 2 * v) * self._b + gains

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        parts = [-self._total(self._softplus(log_odds)) for *_, log_odds in self._flips(visible)]
        return self.place.to_host(self._xp.concat(parts))

    def pseudolikelihood_gradient(self, visible: Rows) -> Params:
        """`kernels/pseudolikelihood.h` derives it."""
        xp, (dW, db, dc) = self._xp, (0 * array for array in (self._W, self._b, self._c))
        for v, flipped, log_odds in self._flips(visible):
            g, signs = self._sigmoid(log_odds) / len(visible), 1 - 2 * v
            terms = g[:, :, None] * self._sigmoid(flipped)
            A = xp.sum(terms, axis=1) - xp.sum(g, axis=1)[:, None] * self._sigmoid(self._up(v))
            dW += xp.sum(signs[:, :, None] * terms, axis=0) + v.T @ A
            db += xp.sum(signs * g, axis=0)
            dc += xp.sum(A, axis=0)
        return self._params(dW, db, dc)

    def _numbered_states(self, first: int, n_states: int, n_units: int) -> Array:
        xp, count = self._xp, self.place.count
        numbers = first + count(n_states, xp.int64)[:, None]
        return xp.astype((numbers >> count(n_units, xp.int64)) & 1, self.place.dtype)

    def block_pseudolikelihood(self, visible: Rows, blocks: Blocks) -> tuple[Floats, Params]:
        xp, v, values = self._xp, self._v(visible), []
        total = self._gradient(
            v, self._sigmoid(self._up(v)), 0 * v[:, 0] + len(blocks) / len(visible)
        )
        for block in blocks:
            places = self.place.send(np.equal.outer(block, range(self._n_visible)))
            states = self._numbered_states(0, 2 ** len(block), len(block)) @ places
            size = CELLS // (2 ** len(block) * (self._n_visible + self._n_hidden)) + 1
            for start in range(0, len(visible), size):
                own = v[start : min(start + size, len(visible)), :]
                rows = (own * (1 - xp.sum(places, axis=0)))[:, None, :] + states
                fields = self._up(rows)
                scores = self._energy(own, self._up(own))[:, None] - self._energy(rows, fields)
                largest = xp.max(scores, axis=1, keepdims=True)
                log_sums = largest + xp.log(xp.sum(xp.exp(scores - largest), axis=1, keepdims=True))
                weights = -xp.astype(xp.exp(scores - log_sums), self.place.dtype) / len(visible)
                flat = (xp.reshape(a, (-1, a.shape[-1])) for a in (rows, self._sigmoid(fields)))
                term = self._gradient(next(flat), next(flat), xp.reshape(weights, (-1,)))
                total = [a + b for a, b in zip(total, term, strict=True)]
                values.append(-log_sums[:, 0])
        sums = xp.sum(xp.reshape(xp.concat(values), (len(blocks), -1)), axis=0)
        return self.place.to_host(sums), self._params(*total)

    def label_log_probabilities(self, visible: Rows) -> Floats:
        raise NotImplementedError

    def label_gradient(self, visible: Rows, weight: float) -> Params:
        raise NotImplementedError

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        raise NotImplementedError

    def exact_log_z(self) -> float:
        if self._n_hidden < self._n_visible:
            return self.with_params(self._params(self._W.T, self._c, self._b)).exact_log_z()
        n_states, log_z = 2**self._n_visible, -np.inf
        for first in range(0, n_states, size := CELLS // self._n_hidden + 1):
            v = self._numbered_states(first, min(size, n_states - first), self._n_visible)
            log_z = np.logaddexp(log_z, logsumexp(-self.free_energy(self._floats(v))))
        return float(log_z)

    def _gradient(self, v: Array, hidden_means: Array, w: Array) -> list[Array]:
        """∇ Σᵣ wᵣ F(vᵣ)."""
        return [-v.T @ (w[:, None] * hidden_means), -w @ v, -w @ hidden_means]

    def dense(self, gradient: Gradient) -> Params:
        if isinstance(gradient, Params):
            return gradient
        means, weights = self.place.send(gradient.hidden_means), self.place.send(gradient.weights)
        return self._params(*self._gradient(self._v(gradient.rows), means, weights))

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        dW, db, dc = self._arrays(self.dense(gradient))
        self._W -= rate * (dW + weight_decay * self._W)
        self._b -= rate * db
        self._c -= rate * dc

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        # The step is taken in the parameters of (v − μ)·W (h − λ), where weights and biases are
        # nearly decoupled (Montavon & Müller, 2012), and then mapped back.
        mu, lam = self.place.send(step.visible_offset), self.place.send(step.hidden_offset)
        dW, db, dc = self._arrays(self.dense(gradient))
        dW = dW - mu[:, None] * dc - db[:, None] * lam + step.weight_decay * self._W
        changes, firsts, seconds = [], self._arrays(moments.first), self._arrays(moments.second)
        for g, m, s in zip((dW, db, dc), firsts, seconds, strict=True):
            m += (1 - step.beta1) * (step.gradient_scale * g - m)
            s += (1 - step.beta2) * ((step.gradient_scale * g) ** 2 - s)
            changes.append(-step.rate * m / self._xp.sqrt(s + step.epsilon**2))
        changes[1] -= changes[0] @ lam
        changes[2] -= mu @ changes[0]
        values, averages = self._arrays(self.params), self._arrays(moments.average)
        for value, change, average in zip(values, changes, averages, strict=True):
            value += change
            average += step.averaging * (value - average)

    def scale_step(self, batch: Rows, rate: float) -> None:
        pass
