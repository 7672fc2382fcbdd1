"""Where chains start, and what a model remembers of its data."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rbmkit.backends.native import UNIT_COST, draw_bits
from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import FETCH_CELLS, Batches
from rbmkit.inference.clamping import fill_missing

N_KEPT_CHAINS = 256
# Kept chains take this many sweeps away from their rows. They take the fewer, and then share
# starts, after a short run, when the model mixes at once; and for a large model, so that Ctrl-C is
# not kept waiting.
KEPT_CHAIN_SWEEPS = (2, 16)
KEPT_CHAIN_WORK = (1e8, 1e10)
TRAINED_ROWS_PER_SWEEP = 64
LEAST_STARTS = 16
# With no data to start from, chains need far longer to settle.
GUESS_SWEEPS = (128, 1024)
GUESS_WORK = 2e11


@dataclass(frozen=True, eq=False)
class ChainSeeds:
    """Base rates, and chains that began at data rows and have moved on. Never the rows."""

    base_rates: Floats
    chains: Rows


def sweep_work(params: Params) -> int:
    """The cost of one sweep of one chain, in weights visited."""
    return params.weights.size + UNIT_COST * (params.n_visible + params.n_hidden)


def _evolve(model: Model, data: Batches, n_chains: int, n_trained: float, key: Key) -> Rows:
    work = sweep_work(model.params)
    affordable = np.clip(work * n_trained / TRAINED_ROWS_PER_SWEEP, *KEPT_CHAIN_WORK) / work
    n_sweeps = int(np.clip(affordable / n_chains, *KEPT_CHAIN_SWEEPS))
    n_starts = min(max(int(affordable / n_sweeps), LEAST_STARTS), n_chains)
    rows = fill_missing(model, data.pick(n_starts, fold(key, 0)), data.base_rates, fold(key, 2))
    starts = bits.repeat_to(rows, n_starts)
    return bits.repeat_to(model.gibbs(starts, n_sweeps, fold(key, 1)), n_chains)


def find_chain_seeds(model: Model, data: Batches, n_trained: float, key: Key) -> ChainSeeds:
    """``n_trained`` counts the rows of all updates so far."""
    return ChainSeeds(data.base_rates, _evolve(model, data, N_KEPT_CHAINS, n_trained, key))


def renew_chain_seeds(
    old: ChainSeeds, model: Model, data: Batches, share: float, key: Key
) -> ChainSeeds:
    """Give new data, which is ``share`` of all seen so far, that share of the chains."""
    chains = old.chains.copy()
    renewed = np.random.default_rng(key).random(len(chains)) < share
    if n_renewed := int(renewed.sum()):
        chains[renewed] = _evolve(model, data, n_renewed, data.n_rows / share, key)
    return ChainSeeds(data.base_rates, chains)


def starting_chains(model: Model, seeds: ChainSeeds | None, n_chains: int, key: Key) -> Rows:
    """A first guess at samples of the model."""
    if seeds:
        return model.gibbs(bits.repeat_to(seeds.chains, n_chains), KEPT_CHAIN_SWEEPS[1], key)
    n_sweeps = int(np.clip(GUESS_WORK / (n_chains * sweep_work(model.params)), *GUESS_SWEEPS))
    return model.gibbs(varied_starts(model, n_chains, fold(key, 0)), n_sweeps, fold(key, 1))


def weightless(model: Model, visible_bias: Floats) -> Model:
    """Independent columns of the model's types and scales. Its one hidden unit doubles Z."""
    weights = np.zeros((len(visible_bias), 1))
    return model.with_params(
        Params(weights, visible_bias, np.zeros(1), model.params.visible_extras)
    )


def draw_independent(model: Model, visible_bias: Floats, n_rows: int, key: Key) -> Rows:
    """Rows of independent columns, in these fields."""
    if not model.visible.is_binary:
        return weightless(model, visible_bias).gibbs(
            bits.zeros(n_rows, 1), 1, key, from_hidden=True
        )
    rates = expit(visible_bias)
    keys, size = row_keys(key, n_rows), FETCH_CELLS // len(rates) + 1
    parts = (keys[start : start + size] for start in range(0, n_rows, size))
    return np.concatenate([draw_bits(np.tile(rates, (len(part), 1)), part) for part in parts])


def varied_starts(model: Model, n_chains: int, key: Key) -> Rows:
    """Visible states that stem from every density, empty to full, of either layer."""

    def every_density(n_rows: int, n_units: int, key: Key) -> Rows:
        densities = np.linspace(0, 1, n_rows)[:, None]
        return draw_bits(np.broadcast_to(densities, (n_rows, n_units)), row_keys(key, n_rows))

    n_rows, n_visible = n_chains - n_chains // 2, model.params.n_visible
    if model.visible.is_binary:
        visible = every_density(n_rows, n_visible, fold(key, 0))
    else:
        visible = draw_independent(model, np.zeros(n_visible), n_rows, fold(key, 0))
    hidden = every_density(n_chains // 2, model.params.n_hidden, fold(key, 1))
    return np.concatenate([visible, model.gibbs(hidden, 1, fold(key, 2), from_hidden=True)])
