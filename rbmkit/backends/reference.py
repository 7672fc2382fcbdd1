"""The reference back end: each operation as its equation, in float64. Slow, and the test oracle.

It draws the same random numbers as the native kernels, so chains can be compared bit for bit.
"""

from itertools import pairwise
from typing import Self

import numpy as np
from scipy.special import expit, logsumexp, softmax

from rbmkit import bits
from rbmkit.backends.interface import AdamStep, Base, Gradient, Moments
from rbmkit.bits import Bits
from rbmkit.blocks import Blocks
from rbmkit.keys import Key, fold, row_keys, uniform
from rbmkit.params import Floats, Params


def _softplus(x: Floats) -> Floats:
    return np.logaddexp(0, x)


def _values(rows: Bits | Floats, n_units: int) -> Floats:
    if rows.dtype == np.uint64:
        return bits.unpack(rows.view(np.uint64), n_units).astype(np.float64)
    return rows.astype(np.float64)


def _all_states(n_units: int) -> Floats:
    return np.asarray((np.arange(2**n_units)[:, None] >> np.arange(n_units)) & 1, np.float64)


def _draw(fields: Floats, key: Key) -> Bits:
    takes_rarer_state = uniform(row_keys(key, len(fields)), fields.shape[1]) < expit(-abs(fields))
    return bits.pack((fields >= 0) ^ takes_rarer_state)


class ReferenceModel:
    """`Model` in plain NumPy."""

    def __init__(self, params: Params) -> None:
        self.params = self.adopt(params)

    def with_params(self, params: Params) -> Self:
        return type(self)(params)

    def viewing(self, params: Params) -> Self:
        return self.with_params(params)

    def adopt(self, params: Params) -> Params:
        return Params(*(array.astype(np.float64) for array in params.arrays))

    def _hidden_fields(self, visible: Bits | Floats) -> Floats:
        W, b, c = self.params.arrays
        return c + _values(visible, len(b)) @ W

    def _visible_fields(self, hidden: Bits | Floats) -> Floats:
        W, b, c = self.params.arrays
        return b + _values(hidden, len(c)) @ W.T

    def hidden_means(self, visible: Bits | Floats) -> Floats:
        return np.asarray(expit(self._hidden_fields(visible)))

    def visible_means(self, hidden: Bits | Floats) -> Floats:
        return np.asarray(expit(self._visible_fields(hidden)))

    def free_energy(self, visible: Bits | Floats) -> Floats:
        b = self.params.visible_bias
        hidden_term: Floats = _softplus(self._hidden_fields(visible)).sum(axis=1)
        return -_values(visible, len(b)) @ b - hidden_term

    def means_and_draws(self, visible: Bits, key: Key) -> tuple[Floats, Bits]:
        return self.hidden_means(visible), _draw(self._hidden_fields(visible), key)

    def means_and_free_energy(self, visible: Bits) -> tuple[Floats, Floats]:
        return self.hidden_means(visible), self.free_energy(visible)

    def _sweep(self, rows: Bits, step: int, key: Key, from_hidden: bool = False) -> Bits:
        hidden = rows if from_hidden else _draw(self._hidden_fields(rows), fold(key, 2 * step))
        return _draw(self._visible_fields(hidden), fold(key, 2 * step + 1))

    def gibbs(self, start: Bits, n_steps: int, key: Key, *, from_hidden: bool = False) -> Bits:
        for step in range(n_steps):
            start = self._sweep(start, step, key, from_hidden and step == 0)
        return start

    def _tempered(self, base: Base, beta: float) -> Self:
        W, b, c = self.params.arrays
        b0, c0 = base.visible_bias, base.hidden_bias
        return self.with_params(Params(beta * W, b0 + beta * (b - b0), c0 + beta * (c - c0)))

    def anneal(self, start: Bits, base: Base, betas: Floats, key: Key) -> tuple[Bits, Floats]:
        rows, log_weights = start, np.zeros(len(start))
        path = (self._tempered(base, beta) for beta in betas)
        for step, (before, after) in enumerate(pairwise(path)):
            log_weights += before.free_energy(rows) - after.free_energy(rows)
            rows = after._sweep(rows, step, key)
        return rows, log_weights

    def temper(
        self, start: Bits, base: Base, betas: Floats, partners: Floats, n_steps: int, key: Key
    ) -> tuple[Bits, Floats]:
        rows, log_ratios = start.copy(), np.empty(len(start))
        for beta, partner in set(zip(betas, partners, strict=True)):
            own, other = self._tempered(base, beta), self._tempered(base, partner)
            rung = (betas == beta) & (partners == partner)
            rows[rung] = own.gibbs(start, n_steps, key)[rung]
            log_ratios[rung] = own.free_energy(rows[rung]) - other.free_energy(rows[rung])
        return rows, log_ratios

    def _flips(self, visible: Bits) -> list[tuple[Floats, Floats]]:
        """For each unit, the rows with that unit flipped, and the log odds of the flip."""
        v = _values(visible, self.params.n_visible)
        energy = self.free_energy(v)
        flipped = (abs(v - unit) for unit in np.eye(v.shape[1]))
        return [(rows, energy - self.free_energy(rows)) for rows in flipped]

    def pseudo_log_likelihood(self, visible: Bits) -> Floats:
        return np.asarray(-sum(_softplus(log_odds) for _, log_odds in self._flips(visible)))

    def pseudolikelihood_gradient(self, visible: Bits) -> Params:
        v = _values(visible, self.params.n_visible)
        total = Params(*(np.zeros_like(array) for array in self.params.arrays))
        for flipped, log_odds in self._flips(visible):
            rows, weights = np.vstack([v, flipped]), expit(log_odds) / len(v)
            term = _gradient(rows, self.hidden_means(rows), np.concatenate([weights, -weights]))
            for array, part in zip(total.arrays, term.arrays, strict=True):
                array += part
        return total

    def block_pseudolikelihood(self, visible: Bits, blocks: Blocks) -> tuple[Floats, Params]:
        v = _values(visible, self.params.n_visible)
        values, rows, weights = np.zeros(len(v)), [v], [np.full(len(v), float(len(blocks)))]
        for block in blocks:
            variants = np.tile(v, (2 ** len(block), 1, 1))
            variants[:, :, block] = _all_states(len(block))[:, None]
            rows.append(np.concatenate(variants))
            scores = -self.free_energy(rows[-1]).reshape(-1, len(v))
            values -= self.free_energy(v) + logsumexp(scores, axis=0)
            weights.append(-softmax(scores, axis=0).ravel())
        every = np.concatenate(rows)
        return values, _gradient(every, self.hidden_means(every), np.concatenate(weights) / len(v))

    def exact_log_z(self) -> float:
        W, b, c = self.params.arrays
        if len(c) < len(b):
            return self.with_params(Params(W.T, c, b)).exact_log_z()
        return float(logsumexp(-self.free_energy(_all_states(len(b)))))

    def dense(self, gradient: Gradient) -> Params:
        if isinstance(gradient, Params):
            return gradient
        rows = _values(gradient.rows, self.params.n_visible)
        return _gradient(rows, gradient.hidden_means, gradient.weights)

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        W, b, c = self.params.arrays
        dW, db, dc = self.dense(gradient).arrays
        W -= rate * (dW + weight_decay * W)
        b -= rate * db
        c -= rate * dc

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        # The step is taken in the parameters of (v − μ)·W (h − λ), where weights and biases are
        # nearly decoupled (Montavon & Müller, 2012), and then mapped back.
        mu, lam = step.visible_offset, step.hidden_offset
        dW, db, dc = self.dense(gradient).arrays
        dW = dW - np.outer(mu, dc) - np.outer(db, lam) + step.weight_decay * self.params.weights
        changes = []
        for g, m, s in zip((dW, db, dc), moments.first.arrays, moments.second.arrays, strict=True):
            m += (1 - step.beta1) * (step.gradient_scale * g - m)
            s += (1 - step.beta2) * ((step.gradient_scale * g) ** 2 - s)
            changes.append(-step.rate * m / np.sqrt(s + step.epsilon**2))
        changes[1] -= changes[0] @ lam
        changes[2] -= mu @ changes[0]
        for value, change, average in zip(
            self.params.arrays, changes, moments.average.arrays, strict=True
        ):
            value += change
            average += step.averaging * (value - average)


def _gradient(v: Floats, hidden_means: Floats, w: Floats) -> Params:
    """∇ Σᵣ wᵣ F(vᵣ)."""
    return Params(-v.T @ (w[:, None] * hidden_means), -w @ v, -w @ hidden_means)
