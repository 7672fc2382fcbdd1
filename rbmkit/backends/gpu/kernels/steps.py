"""The gradient of an RBM by contrast, with the optimiser's step. That of W is never stored.

``states`` and ``means`` have a batch's rows, and from row ``first_chain`` on the chains. ``counts``
says how many there are of either. Parameters lie in planes: their values and, for Adam, their first
moments, second moments and averages. Adam is centred on ``offsets``, which are μ and then λ. SGD
has no offsets.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from rbmkit.backends.gpu.kernels.products import DEPTH, MAX_HALF, add_outer_sum, tile_indices


class Step(NamedTuple):
    """As in `AdamStep`. λ moves by the share ``offset_rate`` towards the batch's hidden means."""

    rate: float
    weight_decay: float
    gradient_scale: float = 1.0
    beta1: float = 0.0
    beta2: float = 0.0
    epsilon: float = 0.0
    averaging: float = 0.0
    hidden_bias_gain: float = 1.0
    offset_rate: float = 0.0


RATE, DECAY, SCALE, BETA1, BETA2, EPSILON, AVERAGING, HIDDEN_GAIN, OFFSET_RATE = map(
    tl.constexpr, range(len(Step._fields))
)
FIRST, SECOND, AVERAGE = map(tl.constexpr, range(1, 4))


@triton.jit
def _column_means(tops: tl.tensor, stride: tl.tensor, n_rows: tl.tensor) -> tl.tensor:
    rows = tl.arange(0, DEPTH)[:, None]
    places = tops[None, :] + rows * stride
    sums = tl.zeros((DEPTH, tops.shape[0]), tl.float32)
    for first in range(0, n_rows, DEPTH):
        sums += tl.load(places, rows < n_rows - first, other=0).to(tl.float32)
        places += stride * DEPTH
    return tl.sum(sums, axis=0) / n_rows


@triton.jit
def contrast_units(
    states: tl.tensor,
    means: tl.tensor,
    n_visible: tl.tensor,
    n_hidden: tl.tensor,
    first_chain: tl.tensor,
    counts: tl.tensor,
    step: tl.tensor,
    offsets: tl.tensor,
    bias_gradients: tl.tensor,
    UNITS: tl.constexpr,
) -> None:
    """The gradient by each bias is the unit's mean over the chains, less that over the batch."""
    units = tile_indices(0, UNITS)
    is_hidden = tl.program_id(0) * UNITS >= n_visible
    if is_hidden:
        tops = means + units - n_visible
        stride = n_hidden
    else:
        tops = states + units
        stride = n_visible + n_hidden
    of_batch = _column_means(tops, stride, tl.load(counts).to(tl.int32))
    tops += first_chain.to(tl.int64) * stride
    of_chains = _column_means(tops, stride, tl.load(counts + 1).to(tl.int32))
    tl.store(bias_gradients + units, of_chains - of_batch)
    if offsets is not None:
        old = tl.load(offsets + units)
        rate = tl.where(is_hidden, tl.load(step + OFFSET_RATE), 0)
        tl.store(offsets + units, old + rate * (of_batch - old))


@triton.jit
def _adam_change(
    values: tl.tensor, plane: tl.tensor, gradient: tl.tensor, step: tl.tensor
) -> tl.tensor:
    """Update the moments, and return the change of the centred parameters."""
    gradient *= tl.load(step + SCALE)
    first = tl.load(values + plane * FIRST)
    first += (1 - tl.load(step + BETA1)) * (gradient - first)
    tl.store(values + plane * FIRST, first)
    second = tl.load(values + plane * SECOND)
    second += (1 - tl.load(step + BETA2)) * (gradient * gradient - second)
    tl.store(values + plane * SECOND, second)
    epsilon = tl.load(step + EPSILON)
    return -tl.load(step + RATE) * first / tl.sqrt(second + epsilon * epsilon)


@triton.jit
def _update_average(values: tl.tensor, plane: tl.tensor, new: tl.tensor, step: tl.tensor) -> None:
    average = tl.load(values + plane * AVERAGE)
    tl.store(values + plane * AVERAGE, average + tl.load(step + AVERAGING) * (new - average))


@triton.jit
def step_weights(
    states: tl.tensor,
    means: tl.tensor,
    n_visible: tl.tensor,
    n_hidden: tl.tensor,
    first_chain: tl.tensor,
    counts: tl.tensor,
    step: tl.tensor,
    offsets: tl.tensor,
    bias_gradients: tl.tensor,
    weights: tl.tensor,
    rounded: tl.tensor,
    shifts: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Step a tile of W, and renew its ``rounded`` copy.

    A centred step ΔW also shifts b by −ΔW λ and c by −μ ΔW. Each tile leaves its terms of those
    sums in a row of ``shifts``.
    """
    i = tile_indices(0, ROWS)
    j = tile_indices(1, COLUMNS)
    width = n_visible + n_hidden
    n_rows = tl.load(counts).to(tl.int32)
    n_chains = tl.load(counts + 1).to(tl.int32)
    chain_states = states + first_chain.to(tl.int64) * width
    chain_means = means + first_chain.to(tl.int64) * n_hidden
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    sums = add_outer_sum(sums, states + i, width, means + j, n_hidden, n_rows)
    sums *= -n_chains / n_rows
    sums = add_outer_sum(sums, chain_states + i, width, chain_means + j, n_hidden, n_chains)

    places = i[:, None] * n_hidden + j[None, :]
    W = tl.load(weights + places)
    gradient = sums / n_chains + tl.load(step + DECAY) * W
    if offsets is None:
        W -= tl.load(step + RATE) * gradient
    else:
        plane = n_visible.to(tl.int64) * n_hidden
        mu = tl.load(offsets + i)[:, None]
        lam = tl.load(offsets + n_visible + j)[None, :]
        gradient -= mu * tl.load(bias_gradients + n_visible + j)[None, :]
        gradient -= tl.load(bias_gradients + i)[:, None] * lam
        change = _adam_change(weights + places, plane, gradient, step)
        tl.store(shifts + tl.program_id(1).to(tl.int64) * width + i, tl.sum(change * lam, axis=1))
        of_hidden = shifts + tl.program_id(0).to(tl.int64) * width + n_visible
        tl.store(of_hidden + j, tl.sum(mu * change, axis=0))
        W += change
        _update_average(weights + places, plane, W, step)
    tl.store(weights + places, W)
    # A run that diverges must stay finite until the monitor has seen it.
    tl.store(rounded + places, tl.minimum(tl.maximum(W, -MAX_HALF), MAX_HALF).to(tl.float16))


@triton.jit(do_not_specialize=["n_shifts"])
def step_biases(
    biases: tl.tensor,
    n_visible: tl.tensor,
    n_hidden: tl.tensor,
    step: tl.tensor,
    bias_gradients: tl.tensor,
    shifts: tl.tensor,
    n_shifts: tl.tensor,
    UNITS: tl.constexpr,
) -> None:
    units = tile_indices(0, UNITS)
    width = n_visible + n_hidden
    bias = tl.load(biases + units)
    gradient = tl.load(bias_gradients + units)
    if shifts is None:
        bias -= tl.load(step + RATE) * gradient
    else:
        change = _adam_change(biases + units, width, gradient, step)
        change *= tl.where(units < n_visible, 1, tl.load(step + HIDDEN_GAIN))
        terms = shifts + units
        for _ in range(n_shifts):
            change -= tl.load(terms)
            terms += width
        bias += change
        _update_average(biases + units, width, bias, step)
    tl.store(biases + units, bias)
