"""The half sweeps of an RBM. Each is one kernel: the product, the bias and the draw.

A row of ``states`` has a chain's visible units and then its hidden ones, and so have ``biases`` and
``bases``. Half sweep number k has the key ``keys[k]``, which each chain folds with its own.

In annealing a field is base + β (bias + sum − base). The sweep of half sweep k goes from row k // 2
of ``betas`` to the next. ``n_betas`` and ``n_bases`` are 1 if all chains share those.
"""

import triton
import triton.language as tl

from rbmkit.backends.gpu.kernels.products import tile_indices, weighted_sums
from rbmkit.backends.gpu.kernels.random import draw_bits, fold, gumbel, uniform

_COUNTS = ["number", "n_parts", "n_bases", "n_betas"]


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """It adds back what 1 + x has rounded off, which in a short step of annealing is all of x."""
    total = 1 + x
    return tl.log(total) + (x - (total - 1))


@triton.jit
def _softplus_gain(old: tl.tensor, new: tl.tensor) -> tl.tensor:
    """softplus(new) − softplus(old), with one logarithm."""
    old_odds = tl.exp(-tl.abs(old))
    growth = (tl.exp(-tl.abs(new)) - old_odds) / (1 + old_odds)
    return tl.maximum(new, 0) - tl.maximum(old, 0) + _log1p(growth)


@triton.jit
def _visible_gaps(
    chains: tl.tensor, biases: tl.tensor, bases: tl.tensor, n_visible: tl.tensor
) -> tl.tensor:
    """This program's share of (b − b₀)·v. The programs of the same chains take units in turn."""
    size: tl.constexpr = 32
    gaps = tl.zeros((chains.shape[0],), tl.float32)
    for first in range(tl.program_id(1) * size, n_visible, tl.num_programs(1) * size):
        units = first + tl.arange(0, size)[None, :]
        differences = tl.load(biases + units) - tl.load(bases[:, None] + units)
        gaps += tl.sum(tl.load(chains[:, None] + units).to(tl.float32) * differences, axis=1)
    return gaps


@triton.jit(do_not_specialize=[*_COUNTS, "n_chains"])
def draw_hidden(
    states: tl.tensor,
    n_visible: tl.tensor,
    n_hidden: tl.tensor,
    weights: tl.tensor,
    n_parts: tl.tensor,
    biases: tl.tensor,
    keys: tl.tensor,
    number: tl.tensor,
    chain_keys: tl.tensor,
    bases: tl.tensor,
    n_bases: tl.tensor,
    betas: tl.tensor,
    n_betas: tl.tensor,
    log_weights: tl.tensor,
    n_chains: tl.tensor,
    means: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Draw h given v, and keep any ``means``.

    Annealing adds log f(v; new β) − log f(v; old β) to ``log_weights``, which has a row for each
    tile of units.
    """
    rows = tile_indices(0, ROWS)
    units = tile_indices(1, COLUMNS)
    width = n_visible + n_hidden
    chains = states + rows * width
    part_size = n_visible.to(tl.int64) * n_hidden
    fields = weighted_sums(chains, weights + units, n_visible, n_hidden, n_parts, part_size)
    fields += tl.load(biases + n_visible + units)[None, :]

    if bases is not None:
        own_bases = bases + rows % n_bases * width
        own_betas = betas + number // 2 * n_betas + rows % n_betas
        old_beta = tl.load(own_betas)
        beta = tl.load(own_betas + n_betas)
        base = tl.load(own_bases[:, None] + n_visible + units[None, :])
        old_fields = base + old_beta[:, None] * (fields - base)
        fields = base + beta[:, None] * (fields - base)
        gains = tl.sum(_softplus_gain(old_fields, fields), axis=1)
        gains += (beta - old_beta) * _visible_gaps(chains, biases, own_bases, n_visible)
        # Sum in float64: thousands of tiny increments vanish beside a float32 total.
        totals = log_weights + tl.program_id(1).to(tl.int64) * n_chains + rows
        tl.store(totals, tl.load(totals) + gains.to(tl.float64))

    if means is not None:
        odds = tl.exp(-tl.abs(fields))
        sigmoid = tl.where(fields >= 0, 1, odds) / (1 + odds)
        tl.store(means + rows[:, None] * n_hidden + units[None, :], sigmoid.to(tl.float16))

    row_keys = fold(tl.load(keys + number), tl.load(chain_keys + rows))
    drawn = draw_bits(fields, uniform(row_keys, units))
    tl.store(chains[:, None] + n_visible + units[None, :], drawn.to(tl.float16))


@triton.jit
def _visible_fields(
    chains: tl.tensor,
    units: tl.tensor,
    n_visible: tl.tensor,
    n_hidden: tl.tensor,
    weights: tl.tensor,
    n_parts: tl.tensor,
    biases: tl.tensor,
    bases: tl.tensor,
    beta: tl.tensor,
) -> tl.tensor:
    part_size = n_visible.to(tl.int64) * n_hidden
    own_weights = weights + units * n_hidden
    fields = weighted_sums(chains + n_visible, own_weights, n_hidden, 1, n_parts, part_size)
    fields += tl.load(biases + units)[None, :]
    if bases is not None:
        base = tl.load(bases[:, None] + units[None, :])
        fields = base + beta[:, None] * (fields - base)
    return fields


@triton.jit
def _store_free(
    states: tl.tensor, free: tl.tensor, places: tl.tensor, drawn: tl.tensor, is_unit: tl.tensor
) -> None:
    if free is not None:
        is_unit = is_unit & (tl.load(free + places) != 0)
    tl.store(states + places, drawn.to(tl.float16), is_unit)


@triton.jit(do_not_specialize=_COUNTS)
def draw_visible(
    states: tl.tensor,
    n_visible: tl.tensor,
    n_hidden: tl.tensor,
    weights: tl.tensor,
    n_parts: tl.tensor,
    biases: tl.tensor,
    keys: tl.tensor,
    number: tl.tensor,
    chain_keys: tl.tensor,
    bases: tl.tensor,
    n_bases: tl.tensor,
    betas: tl.tensor,
    n_betas: tl.tensor,
    free: tl.tensor,
    columns: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Draw v given h: all of it, or the units that ``free`` marks, which is laid out as ``states``.

    Unless all are bits, ``columns`` has each column's first unit, its number of units, and whether
    it is a bit. A program then takes a tile of columns through their levels in turn, and keeps the
    level whose field is highest after Gumbel noise. So a column may have any number of levels.
    """
    rows = tile_indices(0, ROWS)
    own = tile_indices(1, COLUMNS)
    width = n_visible + n_hidden
    chains = states + rows * width
    row_keys = fold(tl.load(keys + number), tl.load(chain_keys + rows))
    own_bases = None
    beta = None
    if bases is not None:
        own_bases = bases + rows % n_bases * width
        beta = tl.load(betas + (number // 2 + 1) * n_betas + rows % n_betas)

    if columns is None:
        fields = _visible_fields(
            chains, own, n_visible, n_hidden, weights, n_parts, biases, own_bases, beta
        )
        drawn = draw_bits(fields, uniform(row_keys, own))
        places = rows[:, None] * width + own[None, :]
        _store_free(states, free, places, drawn, tl.full((1, COLUMNS), True, tl.int1))
    else:
        firsts = tl.load(columns + 3 * own).to(tl.int64)
        sizes = tl.load(columns + 3 * own + 1)
        is_bit = tl.load(columns + 3 * own + 2) != 0
        n_levels = tl.max(sizes)
        best = tl.full((ROWS, COLUMNS), float("-inf"), tl.float32)
        chosen = tl.full((ROWS, COLUMNS), -1, tl.int32)
        for level in range(n_levels):
            units = tl.where(level < sizes, firsts + level, firsts)
            fields = _visible_fields(
                chains, units, n_visible, n_hidden, weights, n_parts, biases, own_bases, beta
            )
            points = uniform(row_keys, units)
            scores = fields + gumbel(points)
            wins = tl.where(is_bit[None, :], draw_bits(fields, points), scores > best)
            wins &= (level < sizes)[None, :]
            best = tl.where(wins, scores, best)
            chosen = tl.where(wins, level, chosen)
        for level in range(n_levels):
            units = tl.where(level < sizes, firsts + level, firsts)
            places = rows[:, None] * width + units[None, :]
            _store_free(states, free, places, chosen == level, (level < sizes)[None, :])
