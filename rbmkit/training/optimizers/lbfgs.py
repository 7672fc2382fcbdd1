"""Limited-memory BFGS for a convex loss, with an optional l1 penalty.

The penalty is handled orthant by orthant (Andrew & Gao, 2007), which gives exact zeros. SciPy's
L-BFGS-B has no such penalty, and its float64 workspace is several times as large.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.bits import slices
from rbmkit.core.params import Floats

# So many steps are remembered. Of a longer vector than this there are fewer, and in 16 bits, which
# takes a quarter of the memory.
MEMORY = 6
LONG_VECTOR = 2**24
LONG_MEMORY = 3
# Vectors are taken in parts whose temporary copies stay in the cache.
PART_SIZE = 2**16
# The point, its gradient and the direction; and a trial point with its gradient.
WORKING_VECTORS = 5
# A step must gain this share of what the slope promises. It is halved at most so often.
SUFFICIENT_DECREASE = 1e-4
MAX_HALVINGS = 12
# Sums of products are taken in float32 over so many terms, and then in float64.
DOT_BLOCK = 4096

# Either float32, or the upper halves of float32, which are called bfloat16.
Stored = NDArray[Any]
# A step s, its change of gradient y, and s·y.
Pair = tuple[Stored, Stored, float]


class Loss(Protocol):
    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """The value and the gradient."""

    def curvatures(self) -> Iterator[tuple[slice, Floats]]:
        """An estimate of the Hessian's diagonal, part by part."""


@dataclass(eq=False)
class LbfgsState:
    """``value`` includes the penalty. ``slope`` is that along ``direction``, the next step's.

    A step changes it in place, as two states would take twice the memory. ``x`` is whole at any
    moment, so it may be used after an interruption.
    """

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

    def end(self) -> None:
        """Free all that only a further step would need."""
        self.pairs.clear()
        self.gradient = self.direction = np.zeros(0, np.float32)


def dot(a: Floats, b: Floats) -> float:
    """It avoids BLAS, whose rounding depends on its threads."""
    end = len(a) - len(a) % DOT_BLOCK
    rest = float(np.einsum("i,i->", a[end:], b[end:]))
    if not end:
        return rest
    blocks = np.einsum("ki,ki->k", a[:end].reshape(-1, DOT_BLOCK), b[:end].reshape(-1, DOT_BLOCK))
    return float(blocks.sum(dtype=np.float64)) + rest


def count_bytes(size: int) -> int:
    """The most that a minimisation of so many variables holds, with no penalty."""
    return 4 * size * (WORKING_VECTORS + (LONG_MEMORY if size > LONG_VECTOR else 2 * MEMORY))


def _stored_difference(new: Floats, old: Floats) -> Stored:
    if len(new) <= LONG_VECTOR:
        return new - old
    stored = np.empty(len(new), np.uint16)
    for part in slices(len(new), PART_SIZE):
        words = (new[part] - old[part]).view(np.uint32)
        # Half of the last place that is kept makes the shift round to the nearest.
        words += 1 << 15
        stored[part] = words >> 16
    return stored


def _floats(stored: Stored) -> Floats:
    if stored.dtype != np.uint16:
        return stored
    words = stored.astype(np.uint32)
    words <<= 16
    return words.view(np.float32)


def _stored_dot(a: Stored, b: Stored) -> float:
    if a.dtype != np.uint16:
        return dot(a, b)
    return sum(dot(_floats(a[part]), _floats(b[part])) for part in slices(len(a), PART_SIZE))


def _add_multiple(total: Floats, factor: float, stored: Stored) -> None:
    for part in slices(len(total), PART_SIZE):
        total[part] += factor * _floats(stored[part])


def _steepest(x: Floats, gradient: Floats, l1: Floats) -> Floats:
    """The smallest subgradient of the penalised loss."""
    return gradient + np.where(x == 0, -gradient.clip(-l1, l1), np.copysign(l1, x))


def _direction(gradient: Floats, pairs: list[Pair], loss: Loss) -> Floats:
    """The two-loop recursion. It starts from the diagonal, scaled to fit the last step."""
    direction = -gradient
    shares = []
    for s, y, sy in reversed(pairs):
        shares.append(_stored_dot(s, direction) / sy)
        _add_multiple(direction, -shares[-1], y)
    expected_sy = 0.0
    for part, curvatures in loss.curvatures():
        direction[part] /= curvatures
        if pairs:
            last_y = _floats(pairs[-1][1][part])
            expected_sy += dot(last_y, last_y / curvatures)
    if pairs:
        direction *= pairs[-1][2] / expected_sy
    for s, y, sy in pairs:
        _add_multiple(direction, shares.pop() - _stored_dot(y, direction) / sy, s)
    return direction


@dataclass(frozen=True, eq=False)
class Lbfgs:
    """``l1`` has the penalty on the absolute value of each variable."""

    loss: Loss
    l1: Floats | None = None

    def init(self, x: Floats) -> LbfgsState:
        """The state takes ``x`` for its own."""
        value, gradient = self._evaluate(x)
        state = LbfgsState(x, value, gradient, [], gradient, 0.0)
        self._aim(state)
        return state

    def step(self, state: LbfgsState) -> bool:
        """Whether there was a step to take. If not, rounding allows no further progress."""
        if not self._search_line(state):
            if not state.pairs:
                return False
            state.pairs.clear()
        self._aim(state)
        return True

    def _evaluate(self, x: Floats) -> tuple[float, Floats]:
        value, gradient = self.loss(x)
        return value if self.l1 is None else value + dot(self.l1, abs(x)), gradient

    def _aim(self, state: LbfgsState) -> None:
        x = state.x
        steepest = state.gradient if self.l1 is None else _steepest(x, state.gradient, self.l1)
        state.direction = _direction(steepest, state.pairs, self.loss)
        if self.l1 is not None:
            state.direction[(x == 0) & (state.direction * steepest >= 0) & (self.l1 > 0)] = 0
        state.slope = dot(steepest, state.direction)

    def _search_line(self, state: LbfgsState) -> bool:
        """Move to the first point that is low enough, if there is one."""
        size = 1.0 if state.pairs else 1 / max(abs(state.slope) ** 0.5, 1)
        x = np.empty_like(state.x)
        for _ in range(MAX_HALVINGS):
            np.multiply(state.direction, size, out=x)
            x += state.x
            if self.l1 is not None:
                x[(x * state.x < 0) & (self.l1 > 0)] = 0
            value, gradient = self._evaluate(x)
            if value < state.value + SUFFICIENT_DECREASE * size * min(state.slope, 0):
                self._move(state, x, value, gradient)
                return True
            del gradient
            size /= 2
        return False

    def _move(self, state: LbfgsState, x: Floats, value: float, gradient: Floats) -> None:
        # The new pair takes the room of the direction.
        state.direction = np.zeros(0, np.float32)
        s = _stored_difference(x, state.x)
        y = _stored_difference(gradient, state.gradient)
        if self.l1 is not None:
            # The curvature that matters is that among the variables which are not held at zero.
            y[x == state.x] = 0
        if (sy := _stored_dot(s, y)) > 0:
            state.pairs.append((s, y, sy))
            del state.pairs[: -(LONG_MEMORY if len(x) > LONG_VECTOR else MEMORY)]
        state.x[...] = x
        state.value = value
        state.gradient = gradient
