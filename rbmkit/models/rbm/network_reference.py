"""`kernels/models/mean_field.h` as its equations: the oracle of that kernel's tests.

With p₀ the base rates and α the damping, step t of the network is

    xₜ = v where it is observed, and α pₜ₋₁ where it is free
    hₜ = σ(c + xₜ W)
    pₜ = the visible means in the fields b + W hₜ

The loss is −Σ weight · log p(a cell's value) of the last step. A delta is its derivative by the
fields of a layer.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer


@dataclass(frozen=True, eq=False)
class ReferenceSteps:
    """`MeanFieldSteps` in NumPy."""

    params: Params
    layer: Layer
    rates: Floats
    n_steps: int
    damping: float

    def _is_free(self, rows: Floats, weights: Floats) -> Floats:
        return np.asarray(np.isnan(rows) | (weights > 0).repeat(self.layer.sizes, axis=1))

    def _forward(self, rows: Floats, weights: Floats) -> list[tuple[Floats, Floats, Floats]]:
        """The x, h and p of each step."""
        W, b, c = self.params.arrays
        p = self.rates
        tape = []
        for _ in range(self.n_steps):
            x = np.where(self._is_free(rows, weights), self.damping * p, rows)
            h = expit(c + x @ W)
            p = self.layer.means(b + h @ W.T)
            tape.append((x, h, p))
        return tape

    def means(self, rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
        _, h, p = self._forward(rows, weights)[-1]
        return np.where(self._is_free(rows, weights), p, rows), h

    def gradient(self, rows: Floats, weights: Floats) -> Params:
        W = self.params.weights
        dW, db, dc = (np.zeros(array.shape) for array in self.params.arrays)
        tape = self._forward(rows, weights)
        errors = np.nan_to_num(tape[-1][2] - rows)
        visible_deltas: Floats = weights.repeat(self.layer.sizes, axis=1) * errors
        for step in reversed(range(self.n_steps)):
            x, h, _ = tape[step]
            hidden_deltas = (visible_deltas @ W) * h * (1 - h)
            dW += visible_deltas.T @ h + x.T @ hidden_deltas
            db += visible_deltas.sum(axis=0)
            dc += hidden_deltas.sum(axis=0)
            if step:
                by_means = self.damping * self._is_free(rows, weights) * (hidden_deltas @ W.T)
                visible_deltas = self._by_fields(tape[step - 1][2], by_means)
        return Params(dW, db, dc)

    def _by_fields(self, p: Floats, by_means: Floats) -> Floats:
        """The chain rule through a softmax. A bit is one too, whose other state adds nothing."""
        totals = np.add.reduceat(p * by_means, self.layer.starts, axis=1)
        return np.asarray(p * (by_means - totals.repeat(self.layer.sizes, axis=1)))
