"""Limited-memory BFGS for a convex loss, with an optional l1 penalty.

The penalty is handled orthant by orthant (Andrew & Gao, 2007), which gives exact zeros. SciPy's
L-BFGS-B has no such penalty, and its float64 workspace is several times as large.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rbmkit.core.params import Floats

MEMORY = 6
# A step must gain this share of what the slope promises. It is halved at most so often.
SUFFICIENT_DECREASE = 1e-4
MAX_HALVINGS = 12
# Sums of products are taken in float32 over so many terms, and then in float64.
DOT_BLOCK = 4096

Loss = Callable[[Floats], tuple[float, Floats]]
# A step s, its change of gradient y, and s·y.
Pair = tuple[Floats, Floats, float]


@dataclass(frozen=True, eq=False)
class LbfgsState:
    """``value`` includes the penalty. ``slope`` is that along ``direction``, the next step's."""

    x: Floats
    value: float
    gradient: Floats
    pairs: list[Pair]
    direction: Floats
    slope: float

    @property
    def gap(self) -> float:
        """An estimate of how far the value is from the minimum."""
        return abs(self.slope) / 2


def dot(a: Floats, b: Floats) -> float:
    """It avoids BLAS, whose rounding depends on its threads."""
    end = len(a) - len(a) % DOT_BLOCK
    blocks = np.einsum("ki,ki->k", a[:end].reshape(-1, DOT_BLOCK), b[:end].reshape(-1, DOT_BLOCK))
    return float(blocks.sum(dtype=np.float64) + np.einsum("i,i->", a[end:], b[end:]))


def _steepest(x: Floats, gradient: Floats, l1: Floats) -> Floats:
    """The smallest subgradient of the penalised loss."""
    return gradient + np.where(x == 0, -gradient.clip(-l1, l1), np.copysign(l1, x))


def _direction(gradient: Floats, pairs: list[Pair]) -> Floats:
    """The two-loop recursion."""
    direction = -gradient
    scratch = np.empty_like(gradient)
    shares = []
    for s, y, sy in reversed(pairs):
        shares.append(dot(s, direction) / sy)
        direction -= np.multiply(y, shares[-1], out=scratch)
    if pairs:
        _, y, sy = pairs[-1]
        direction *= sy / dot(y, y)
    for s, y, sy in pairs:
        direction += np.multiply(s, shares.pop() - dot(y, direction) / sy, out=scratch)
    return direction


@dataclass(frozen=True, eq=False)
class Lbfgs:
    """The variables should be scaled so that the Hessian's diagonal is near 1."""

    loss: Loss
    l1: Floats | None = None

    def init(self, x: Floats) -> LbfgsState:
        return self._state(x, *self._evaluate(x), [])

    def step(self, state: LbfgsState) -> LbfgsState | None:
        """The next state, or None if rounding allows no further progress."""
        if found := self._line_search(state):
            x, value, gradient = found
            s, y = x - state.x, gradient - state.gradient
            if self.l1 is not None:
                # The curvature that matters is that among the variables which are not held at zero.
                y[s == 0] = 0
            pairs = [*state.pairs, (s, y, sy)] if (sy := dot(s, y)) > 0 else state.pairs
            return self._state(x, value, gradient, pairs[-MEMORY:])
        return self._state(state.x, state.value, state.gradient, []) if state.pairs else None

    def _evaluate(self, x: Floats) -> tuple[float, Floats]:
        value, gradient = self.loss(x)
        return value if self.l1 is None else value + dot(self.l1, abs(x)), gradient

    def _state(self, x: Floats, value: float, gradient: Floats, pairs: list[Pair]) -> LbfgsState:
        steepest = gradient if self.l1 is None else _steepest(x, gradient, self.l1)
        direction = _direction(steepest, pairs)
        if self.l1 is not None:
            direction[(x == 0) & (direction * steepest >= 0) & (self.l1 > 0)] = 0
        return LbfgsState(x, value, gradient, pairs, direction, dot(steepest, direction))

    def _line_search(self, state: LbfgsState) -> tuple[Floats, float, Floats] | None:
        size = 1.0 if state.pairs else 1 / max(abs(state.slope) ** 0.5, 1)
        for _ in range(MAX_HALVINGS):
            x = state.x + np.float32(size) * state.direction
            if self.l1 is not None:
                x[(x * state.x < 0) & (self.l1 > 0)] = 0
            value, gradient = self._evaluate(x)
            if value < state.value + SUFFICIENT_DECREASE * size * min(state.slope, 0):
                return x, value, gradient
            size /= 2
        return None
