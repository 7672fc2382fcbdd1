"""Exact sums over the missing values of a row, by enumerating them.

Rows are floats, with NaN in every unit of a missing column. A row that is all missing gives log Z.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats

Numbers = NDArray[np.int64]
Side = Literal["visible", "hidden"]

# States are summed in blocks of a fixed size, so that a row's result does not depend on other rows.
BLOCK_STATES = 4096
BLOCK_CELLS = 2**22
# The fixed cost of a state, in visible units.
STATE_OVERHEAD = 64
# A term of a sum with no kernel of its own costs as much as this many softplus terms.
TERM_COST = 16


@dataclass(frozen=True, eq=False)
class Sums:
    """Each row's log Σ exp(−F), and if asked for, a layer's means and the indices of draws."""

    log_masses: Floats
    means: Floats
    drawn: Numbers


@dataclass(frozen=True)
class Query:
    """What to compute beside each row's log mass: a layer's posterior means, and draws."""

    means_of: Side | None = None
    n_draws: int = 0
    key: Key = 0

    def width(self, model: Density) -> int:
        sizes = {"visible": model.params.n_visible, "hidden": model.params.n_hidden, None: 0}
        return sizes[self.means_of]


MASS = Query()
# Takes the indices of some states. Returns their log scores in each row, and a function from their
# weights to the weighted sum of the means that were asked for.
Block = Callable[[Numbers], tuple[Floats, Callable[[Floats], Floats]]]


def count_terms(model: Density) -> int:
    """The work for log Z by `over_missing`."""
    counts, _ = model.visible.levels(model.params)
    n_visible, n_features = model.params.weights.shape
    n_states = prod(map(int, np.minimum(counts[:4096], 2**32)))
    return int(n_states * (n_visible + n_features // 8 + STATE_OVERHEAD))


def log_z(model: Density) -> float:
    unknown = np.full((1, model.visible.n_units), np.nan, np.float32)
    return float(over_missing(model, unknown).log_masses[0])


def sum_in_blocks(block: Block, n_rows: int, n_states: int, width: int, query: Query) -> Sums:
    log_masses = np.full(n_rows, -np.inf)
    means = np.zeros((n_rows, width))
    drawn = np.zeros((n_rows, query.n_draws), np.int64)
    rng = np.random.default_rng(query.key)
    for first in range(0, n_states, BLOCK_STATES):
        scores, weigh = block(np.arange(first, min(first + BLOCK_STATES, n_states)))
        largest = scores.max(axis=1, keepdims=True)
        odds = np.exp(scores - largest, dtype=np.float32)
        totals = odds.sum(axis=1, keepdims=True, dtype=np.float64)
        own = (largest + np.log(totals))[:, 0]
        log_masses = np.logaddexp(log_masses, own)
        fraction = np.exp(own - log_masses)[:, None]
        if width:
            means += fraction * (weigh(odds) / totals - means)
        if query.n_draws:
            is_renewed = rng.random(drawn.shape) < fraction
            drawn = np.where(is_renewed, first + choose(odds, query.n_draws, rng), drawn)
    return Sums(log_masses, means, drawn)


def choose(odds: Floats, n_draws: int, rng: np.random.Generator) -> Numbers:
    """Independent draws of an index in each row, with probabilities proportional to ``odds``."""
    edges = odds.cumsum(axis=1, dtype=np.float64)
    points = (1 - rng.random((len(odds), n_draws))) * edges[:, -1:]
    return np.array([row.searchsorted(own) for row, own in zip(edges, points, strict=True)])


def in_chunks(work: Callable[[slice, Query], Sums], n_rows: int, size: int, query: Query) -> Sums:
    chunks = bits.slices(n_rows, size)
    parts = [work(chunk, replace(query, key=fold(query.key, chunk.start))) for chunk in chunks]
    return Sums(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


def completions(model: Density, rows: Floats, numbers: Numbers) -> Floats:
    """Each row with its missing columns filled in by each number, as rows × numbers × units.

    The digits of a number, in mixed radix, are the levels of the missing columns from the left.
    """
    layer = model.visible
    (counts, first_values) = model.visible.levels(model.params)
    is_missing = np.isnan(rows[:, layer.starts])
    rest = np.broadcast_to(numbers, (len(rows), numbers.shape[-1])).copy()
    states = np.repeat(np.nan_to_num(layer.inputs(rows))[:, None], rest.shape[1], axis=1)
    ranks = is_missing.cumsum(axis=1) * is_missing
    positions = np.arange(rest.shape[1])
    for rank in range(1, ranks.max() + 1):
        own, columns = np.nonzero(ranks == rank)
        columns = columns[:, None]
        rest[own], digits = np.divmod(rest[own], counts[columns].astype(np.int64))
        is_group = layer.sizes[columns] > 1
        values = first_values[columns] + digits * ~is_group
        states[own[:, None], positions, layer.starts[columns] + digits * is_group] = values
    return layer.values(states)


def count_completions(model: Density, rows: Floats) -> Floats:
    """The number of `completions` of each row, rounded, and capped at 2^62."""
    logs = np.log2(model.visible.levels(model.params)[0])
    totals = np.einsum("rk,k->r", np.isnan(rows[:, model.visible.starts]), logs)
    return np.asarray(np.round(2 ** np.minimum(totals, 62)))


def over_missing(model: Density, rows: Floats, query: Query = MASS) -> Sums:
    """Sum over the `completions` of rows that all have equally many."""
    n_states = int(count_completions(model, rows[:1])[0])
    layer = model.visible
    # F gives the density of a continuous unit's value, whose levels lie one width apart.
    log_steps = np.einsum("ri,i->r", np.isnan(rows), layer.log_widths)[:, None]

    def work(part: slice, query: Query) -> Sums:
        def block(numbers: Numbers) -> tuple[Floats, Callable[[Floats], Floats]]:
            values = completions(model, rows[part], numbers)
            states = layer.pack(values.reshape(-1, layer.n_units))

            def weigh(odds: Floats) -> Floats:
                means = values if query.means_of == "visible" else model.features(states)
                return np.asarray(np.einsum("rs,rsi->ri", odds, means.reshape(*odds.shape, -1)))

            return log_steps[part] - model.free_energy(states).reshape(len(values), -1), weigh

        return sum_in_blocks(block, len(rows[part]), n_states, query.width(model), query)

    cells = min(n_states, BLOCK_STATES) * max(layer.n_units, query.width(model))
    return in_chunks(work, len(rows), BLOCK_CELLS // cells + 1, query)
