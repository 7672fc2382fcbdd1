"""Products of float16 tiles on tensor cores, which are summed in float32."""

import triton
import triton.language as tl

# The terms that one step of a product sums.
DEPTH = tl.constexpr(64)
MAX_HALF = tl.constexpr(65504.0)


@triton.jit
def tile_indices(axis: tl.constexpr, SIZE: tl.constexpr) -> tl.tensor:
    """This program's rows or units."""
    return tl.program_id(axis).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def weighted_sums(
    rows: tl.tensor,
    weights: tl.tensor,
    n_inputs: tl.tensor,
    input_stride: tl.tensor,
    n_parts: tl.tensor,
    part_size: tl.tensor,
) -> tl.tensor:
    """Σₖ rows[r][k] · weights[u][k · input_stride], from a pointer for each row r and unit u.

    It adds so many parts of `HalfWeights`. The smaller goes first, or the sum would swallow it.
    """
    inputs = tl.arange(0, DEPTH)
    sums = tl.zeros((rows.shape[0], weights.shape[0]), tl.float32)
    for n_done in range(n_parts):
        left = rows[:, None] + inputs[None, :]
        right = weights[None, :] + (n_parts - 1 - n_done) * part_size
        right += inputs[:, None] * input_stride
        for _ in range(0, n_inputs, DEPTH):
            sums = tl.dot(tl.load(left), tl.load(right), sums)
            left += DEPTH
            right += input_stride * DEPTH
    return sums


@triton.jit
def add_outer_sum(
    sums: tl.tensor,
    lefts: tl.tensor,
    left_stride: tl.tensor,
    rights: tl.tensor,
    right_stride: tl.tensor,
    n_rows: tl.tensor,
) -> tl.tensor:
    """Add Σᵣ left[r] ⊗ right[r], from a pointer to the top of each column of either."""
    rows = tl.arange(0, DEPTH)
    left = lefts[:, None] + rows[None, :] * left_stride
    right = rights[None, :] + rows[:, None] * right_stride
    for first in range(0, n_rows, DEPTH):
        is_row = rows < n_rows - first
        sums = tl.dot(tl.load(left), tl.load(right, is_row[:, None], other=0), sums)
        left += left_stride * DEPTH
        right += right_stride * DEPTH
    return sums
