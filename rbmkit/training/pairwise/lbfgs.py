"""Limited-memory BFGS for a convex loss, with an optional l1 penalty.

The penalty is handled orthant by orthant (Andrew & Gao, 2007), which gives exact zeros. SciPy's
L-BFGS-B has no such penalty, and its float64 workspace is several times as large.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rbmkit.core.params import Floats

MEMORY = 6
# A step must gain this share of what the slope promises. It is halved at most so often.
SUFFICIENT_DECREASE, MAX_HALVINGS = 1e-4, 12
# Sums of products are taken in float32 over so many terms, and then in float64.
DOT_BLOCK = 4096

Loss = Callable[[Floats], tuple[float, Floats]]


@dataclass(frozen=True, eq=False)
class Iterate:
    """``value`` includes the penalty. ``gap`` is an estimate of how far it is from the minimum."""

    x: Floats
    value: float
    gap: float


def dot(a: Floats, b: Floats) -> float:
    """It avoids BLAS, whose rounding depends on its threads."""
    end = len(a) - len(a) % DOT_BLOCK
    blocks = np.einsum("ki,ki->k", a[:end].reshape(-1, DOT_BLOCK), b[:end].reshape(-1, DOT_BLOCK))
    return float(blocks.sum(dtype=np.float64) + np.einsum("i,i->", a[end:], b[end:]))


def _steepest(x: Floats, gradient: Floats, l1: Floats) -> Floats:
    """The smallest subgradient of the penalised loss."""
    return gradient + np.where(x == 0, -gradient.clip(-l1, l1), np.copysign(l1, x))


def _direction(gradient: Floats, pairs: deque[tuple[Floats, Floats, float]]) -> Floats:
    """The two-loop recursion, over pairs of a step s and its change of gradient y, with s·y."""
    direction, scratch, shares = -gradient, np.empty_like(gradient), []
    for s, y, sy in reversed(pairs):
        shares.append(dot(s, direction) / sy)
        direction -= np.multiply(y, shares[-1], out=scratch)
    if pairs:
        _, y, sy = pairs[-1]
        direction *= sy / dot(y, y)
    for s, y, sy in pairs:
        direction += np.multiply(s, shares.pop() - dot(y, direction) / sy, out=scratch)
    return direction


def minimize(loss: Loss, x: Floats, l1: Floats | None = None) -> Iterator[Iterate]:
    """Yield the start and each later iterate, until rounding allows no further progress.

    The variables should be scaled so that the Hessian's diagonal is near 1.
    """
    pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=MEMORY)

    def evaluate(x: Floats) -> tuple[float, Floats]:
        value, gradient = loss(x)
        return value if l1 is None else value + dot(l1, abs(x)), gradient

    value, gradient = evaluate(x)
    while True:
        steepest = gradient if l1 is None else _steepest(x, gradient, l1)
        direction = _direction(steepest, pairs)
        if l1 is not None:
            direction[(x == 0) & (direction * steepest >= 0) & (l1 > 0)] = 0
        slope = dot(steepest, direction)
        yield Iterate(x, value, abs(slope) / 2)
        size = 1.0 if pairs else 1 / max(abs(slope) ** 0.5, 1)
        for _ in range(MAX_HALVINGS):
            new = x + np.float32(size) * direction
            if l1 is not None:
                new[(new * x < 0) & (l1 > 0)] = 0
            new_value, new_gradient = evaluate(new)
            if new_value < value + SUFFICIENT_DECREASE * size * min(slope, 0):
                break
            size /= 2
        else:
            if not pairs:
                return
            pairs.clear()
            continue
        s, y = new - x, new_gradient - gradient
        if l1 is not None:
            # The curvature that matters is that among the variables which are not held at zero.
            y[s == 0] = 0
        if (sy := dot(s, y)) > 0:
            pairs.append((s, y, sy))
        x, value, gradient = new, new_value, new_gradient
