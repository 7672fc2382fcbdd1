"""Exact sums over what a row leaves open: the states of its holes, or those of the hidden layer.

Rows are floats, with NaN in every unit of a missing column. A row of holes alone gives log Z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats

Numbers = NDArray[np.int64]
Side = Literal["visible", "hidden"]

# States are summed this many at a time whatever the rows, so that a row's result is its own.
BLOCK_STATES = 4096
BLOCK_CELLS = 2**22
STATE_OVERHEAD = 64


@dataclass(frozen=True, eq=False)
class Sums:
    """Each row's log Σ exp(−F), and if asked for, a layer's means and drawn states' numbers."""

    log_masses: Floats
    means: Floats
    drawn: Numbers


@dataclass(frozen=True)
class Query:
    means_of: Side | None = None
    n_draws: int = 0
    key: Key = 0

    def width(self, model: Model) -> int:
        sizes = {"visible": model.params.n_visible, "hidden": model.params.n_hidden, None: 0}
        return sizes[self.means_of]


MASS = Query()
# For some states' numbers: their log scores in each row, and how to weigh up the wanted means.
Block = Callable[[Numbers], tuple[Floats, Callable[[Floats], Floats]]]


def count_terms(model: Model) -> tuple[int, int]:
    """The work for log Z by `over_missing` and by `over_hidden`."""
    counts, params = model.visible.levels(model.params).counts, model.params
    n_states = prod(map(int, np.minimum(counts[:4096], 2**32)))
    return (
        n_states * (params.n_visible + params.n_hidden // 8 + STATE_OVERHEAD),
        (params.n_visible + STATE_OVERHEAD) << params.n_hidden,
    )


def _sum(block: Block, n_rows: int, n_states: int, width: int, query: Query) -> Sums:
    log_masses, means = np.full(n_rows, -np.inf), np.zeros((n_rows, width))
    drawn, rng = np.zeros((n_rows, query.n_draws), np.int64), np.random.default_rng(query.key)
    for first in range(0, n_states, BLOCK_STATES):
        scores, weigh = block(np.arange(first, min(first + BLOCK_STATES, n_states)))
        largest = scores.max(axis=1, keepdims=True)
        odds = np.exp(scores - largest, dtype=np.float32)
        totals = odds.sum(axis=1, keepdims=True, dtype=np.float64)
        own = (largest + np.log(totals))[:, 0]
        log_masses = np.logaddexp(log_masses, own)
        share = np.exp(own - log_masses)[:, None]
        if width:
            means += share * (weigh(odds) / totals - means)
        if query.n_draws:
            is_renewed = rng.random(drawn.shape) < share
            drawn = np.where(is_renewed, first + choose(odds, query.n_draws, rng), drawn)
    return Sums(log_masses, means, drawn)


def choose(odds: Floats, n_draws: int, rng: np.random.Generator) -> Numbers:
    """Independent draws of a place in each row."""
    edges = odds.cumsum(axis=1, dtype=np.float64)
    points = (1 - rng.random((len(odds), n_draws))) * edges[:, -1:]
    return np.array([row.searchsorted(own) for row, own in zip(edges, points, strict=True)])


def _in_parts(work: Callable[[slice, Query], Sums], n_rows: int, size: int, query: Query) -> Sums:
    parts = [
        work(
            slice(start, start + size), Query(query.means_of, query.n_draws, fold(query.key, start))
        )
        for start in range(0, n_rows, size)
    ]
    return Sums(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


def completions(model: Model, rows: Floats, numbers: Numbers) -> Floats:
    """rows × numbers × units. A number's digits are the levels of a row's holes, from the left."""
    units, levels = model.visible, model.visible.levels(model.params)
    is_missing = np.isnan(rows[:, units.starts])
    rest = np.broadcast_to(numbers, (len(rows), numbers.shape[-1])).copy()
    states = np.repeat(np.nan_to_num(units.inputs(rows))[:, None], rest.shape[1], axis=1)
    ranks, places = is_missing.cumsum(axis=1) * is_missing, np.arange(rest.shape[1])
    for rank in range(1, ranks.max() + 1):
        own, columns = np.nonzero(ranks == rank)
        columns = columns[:, None]
        rest[own], digits = np.divmod(rest[own], levels.counts[columns].astype(np.int64))
        is_group = units.sizes[columns] > 1
        values = levels.first_values[columns] + digits * ~is_group
        states[own[:, None], places, units.starts[columns] + digits * is_group] = values
    return units.outputs(states)


def count_completions(model: Model, rows: Floats) -> Floats:
    """Rounded, and at most 2^62."""
    logs = np.log2(model.visible.levels(model.params).counts)
    totals = np.einsum("rk,k->r", np.isnan(rows[:, model.visible.starts]), logs)
    return np.asarray(np.round(2 ** np.minimum(totals, 62)))


def over_missing(model: Model, rows: Floats, query: Query = MASS) -> Sums:
    """For rows that all have equally many `completions`."""
    n_states, units = int(count_completions(model, rows[:1])[0]), model.visible
    # The grid of a Gaussian unit sums its inputs, and F is that of the density of its values.
    log_steps = np.einsum("ri,i->r", np.isnan(rows), units.log_widths)[:, None]

    def work(part: slice, query: Query) -> Sums:
        def block(numbers: Numbers) -> tuple[Floats, Callable[[Floats], Floats]]:
            values = completions(model, rows[part], numbers)
            states = units.pack(values.reshape(-1, units.n_units))

            def weigh(odds: Floats) -> Floats:
                means = values if query.means_of == "visible" else model.hidden_means(states)
                return np.asarray(np.einsum("rs,rsi->ri", odds, means.reshape(*odds.shape, -1)))

            return log_steps[part] - model.free_energy(states).reshape(len(values), -1), weigh

        return _sum(block, len(rows[part]), n_states, query.width(model), query)

    cells = min(n_states, BLOCK_STATES) * max(units.n_units, query.width(model))
    return _in_parts(work, len(rows), BLOCK_CELLS // cells + 1, query)


def hidden_states(numbers: Numbers, n_hidden: int) -> Floats:
    return bits.unpack(numbers.astype(np.uint64).reshape(-1, 1), n_hidden).astype(np.float32)


def over_hidden(model: Model, rows: Floats, query: Query = MASS) -> Sums:
    """Given h, a seen column adds its field times its value, and a missing one its cumulant."""
    units, (W, b, c) = model.visible, model.params.arrays
    inputs, is_missing = np.nan_to_num(units.inputs(rows)), np.isnan(rows[:, units.starts])
    factors = np.hstack([c + model.product(inputs, W), is_missing])
    own = np.einsum("ri,i->r", inputs, b, dtype=np.float64) - units.energy(rows)

    def work(part: slice, query: Query) -> Sums:
        def block(numbers: Numbers) -> tuple[Floats, Callable[[Floats], Floats]]:
            hidden = hidden_states(numbers, len(c))
            fields = b + model.product(hidden, W.T)
            scores = model.product(factors[part], np.hstack([hidden, units.cumulants(fields)]).T)

            def weigh(odds: Floats) -> Floats:
                means = units.means(fields) if query.means_of == "visible" else hidden
                return model.product(odds, means)

            return scores, weigh

        return _sum(block, len(factors[part]), 2 ** len(c), query.width(model), query)

    found = _in_parts(work, len(rows), BLOCK_CELLS // BLOCK_STATES, query)
    return Sums(found.log_masses + own, found.means, found.drawn)
