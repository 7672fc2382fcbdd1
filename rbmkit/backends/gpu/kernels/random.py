"""The counter-based generator of `core.keys`, and draws from its numbers."""

import triton
import triton.language as tl

# A uniform number may be 1 itself, whose logarithm is 0.
MIN_EXPONENTIAL = tl.constexpr(3e-8)


@triton.jit
def fold(key: tl.tensor, indices: tl.tensor) -> tl.tensor:
    x = key.to(tl.uint64) + (indices.to(tl.uint64) + 1) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


@triton.jit
def uniform(keys: tl.tensor, units: tl.tensor) -> tl.tensor:
    """A number in (0, 1] for each key and unit."""
    x = keys.to(tl.uint32)[:, None] + (units.to(tl.uint32) * 0x9E3779B9)[None, :]
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15) ^ (keys >> 32).to(tl.uint32)[:, None]) * 0x846CA68B
    return ((x >> 1) | 1).to(tl.float32) * 2.0**-31


@triton.jit
def draw_bits(fields: tl.tensor, points: tl.tensor) -> tl.tensor:
    """The rarer state is decided by small uniform ``points``, which are the finer ones."""
    odds = tl.exp(-tl.abs(fields))
    return (fields >= 0) != (points * (1 + odds) < odds)


@triton.jit
def gumbel(points: tl.tensor) -> tl.tensor:
    return -tl.log(-tl.log(points) + MIN_EXPONENTIAL)


@triton.jit
def logistic(points: tl.tensor) -> tl.tensor:
    return tl.log(points / tl.maximum(1 - points, MIN_EXPONENTIAL))
