"""The sweep and the pseudolikelihood of a Potts model, whose bits are columns of one unit.

Neighbouring columns form blocks of at most ``SLOTS`` units, so that one product on tensor cores
gives the fields of all their levels. For each block, ``blocks`` has three rows: each slot's unit,
its column within the block or −1 if it is empty, and whether it is a bit.
"""

import triton
import triton.language as tl

from rbmkit.backends.gpu.kernels.products import add_outer_sum, tile_indices, weighted_sums
from rbmkit.backends.gpu.kernels.random import fold, gumbel, logistic, uniform


@triton.jit
def _block(
    blocks: tl.tensor, number: tl.tensor, SLOTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    slots = blocks + number * 3 * SLOTS + tl.arange(0, SLOTS)
    return tl.load(slots).to(tl.int64), tl.load(slots + SLOTS), tl.load(slots + 2 * SLOTS) != 0


@triton.jit(do_not_specialize=["n_blocks", "n_steps"])
def sweep(
    states: tl.tensor,
    width: tl.tensor,
    couplings: tl.tensor,
    biases: tl.tensor,
    blocks: tl.tensor,
    n_blocks: tl.tensor,
    keys: tl.tensor,
    chain_keys: tl.tensor,
    n_steps: tl.tensor,
    free: tl.tensor,
    bases: tl.tensor,
    betas: tl.tensor,
    gaps: tl.tensor,
    log_weights: tl.tensor,
    PARTS: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """A program takes its chains through ``n_steps`` sweeps, one column at a time.

    log f(v; β) is ``bases``·v + β · gap, and ``gaps`` follow the changes of v. A sweep at which β
    falls takes the columns in the opposite order.
    """
    rows = tile_indices(0, ROWS)
    chains = states + rows * width
    part_size = width.to(tl.int64) * width
    own_keys = tl.load(chain_keys + rows)
    gap = tl.load(gaps + rows)
    log_weight = tl.load(log_weights + rows)
    for step in range(n_steps):
        beta = tl.load(betas + step + 1)
        rise = beta - tl.load(betas + step)
        log_weight += rise.to(tl.float64) * gap
        row_keys = fold(tl.load(keys + step), own_keys)
        for turn in range(n_blocks):
            number = tl.where(rise < 0, n_blocks - 1 - turn, turn)
            units, owners, is_bit = _block(blocks, number, SLOTS)
            own_couplings = couplings + units * width
            base = tl.load(bases + units)
            fields = weighted_sums(chains, own_couplings, width, 1, PARTS, part_size)
            fields += (tl.load(biases + units) - base)[None, :]
            points = uniform(row_keys, units)
            noise = base[None, :] + tl.where(is_bit[None, :], logistic(points), gumbel(points))

            places = rows[:, None] * width + units[None, :]
            movers = tl.broadcast_to(owners[None, :], (ROWS, SLOTS))
            if free is not None:
                movers = tl.where(tl.load(free + places) != 0, movers, -1)
            state = tl.load(states + places).to(tl.float32)
            within = own_couplings[:, None] + units[None, :]
            rounded = tl.load(within)
            if PARTS == 2:
                remainder = tl.load(within + part_size)
            gains = tl.zeros((ROWS, SLOTS), tl.float32)
            n_columns = tl.max(owners) + 1
            for place in range(n_columns):
                column = tl.where(rise < 0, n_columns - 1 - place, place)
                scores = tl.where(owners[None, :] == column, noise + beta * fields, float("-inf"))
                is_best = tl.arange(0, SLOTS)[None, :] == tl.argmax(scores, axis=1)[:, None]
                drawn = tl.where(is_bit[None, :], scores > 0, is_best).to(tl.float32)
                change = tl.where(movers == column, drawn - state, 0)
                state += change
                gains += change * fields
                fields = tl.dot(change.to(tl.float16), rounded, fields)
                if PARTS == 2:
                    fields = tl.dot(change.to(tl.float16), remainder, fields)
            gap += tl.sum(gains, axis=1).to(tl.float64)

            # The threads that read a state in a product are not those that write it.
            tl.debug_barrier()
            tl.store(states + places, state.to(tl.float16), owners[None, :] >= 0)
            tl.debug_barrier()
    tl.store(gaps + rows, gap)
    tl.store(log_weights + rows, log_weight)


@triton.jit
def condition(
    states: tl.tensor,
    n_rows: tl.tensor,
    width: tl.tensor,
    couplings: tl.tensor,
    biases: tl.tensor,
    blocks: tl.tensor,
    row_weights: tl.tensor,
    log_likelihoods: tl.tensor,
    residuals: tl.tensor,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """For each block and row, Σ log p(a column | all others) over the block's columns.

    A unit's residual is the row's weight times its probability less its state, in two parts of
    float16.
    """
    rows = tile_indices(0, ROWS)
    units, owners, is_bit = _block(blocks, tl.program_id(1), SLOTS)
    part_size = width.to(tl.int64) * width
    fields = weighted_sums(states + rows * width, couplings + units * width, width, 1, 2, part_size)
    fields += tl.load(biases + units)[None, :]

    # Each unit gets the log normaliser of its column, which for a bit is the softplus.
    normalisers = tl.maximum(fields, 0) + tl.log(1 + tl.exp(-tl.abs(fields)))
    for column in range(tl.max(tl.where(is_bit, -1, owners)) + 1):
        is_own = (owners == column)[None, :]
        own = tl.where(is_own, fields, float("-inf"))
        largest = tl.max(own, axis=1)[:, None]
        total = largest + tl.log(tl.sum(tl.exp(own - largest), axis=1))[:, None]
        normalisers = tl.where(is_own & ~is_bit[None, :], total, normalisers)

    places = rows[:, None] * width + units[None, :]
    is_unit = owners[None, :] >= 0
    state = tl.load(states + places, is_unit, other=0).to(tl.float32)
    logs = state * fields - tl.where(is_bit[None, :], 1, state) * normalisers
    totals = log_likelihoods + tl.program_id(1).to(tl.int64) * n_rows + rows
    tl.store(totals, tl.sum(logs.to(tl.float64), axis=1))

    residual = tl.load(row_weights + rows)[:, None] * (tl.exp(fields - normalisers) - state)
    rounded = residual.to(tl.float16)
    remainder = (residual - rounded.to(tl.float32)).to(tl.float16)
    tl.store(residuals + places, rounded, is_unit)
    tl.store(residuals + n_rows.to(tl.int64) * width + places, remainder, is_unit)


@triton.jit
def add_gradient(
    states: tl.tensor,
    n_rows: tl.tensor,
    width: tl.tensor,
    residuals: tl.tensor,
    gradient: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Add Σ v ⊗ residuals over the rows."""
    i = tile_indices(0, ROWS)
    j = tile_indices(1, COLUMNS)
    remainders = residuals + n_rows.to(tl.int64) * width
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    sums = add_outer_sum(sums, states + i, width, remainders + j, width, n_rows)
    sums = add_outer_sum(sums, states + i, width, residuals + j, width, n_rows)
    places = gradient + i[:, None] * width + j[None, :]
    tl.store(places, tl.load(places) + sums)
