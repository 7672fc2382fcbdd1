"""Where chains start, and what a model remembers of its data."""

from dataclasses import dataclass

import numpy as np

from rbmkit import bits
from rbmkit.backends.interface import Model
from rbmkit.backends.native import draw_bits
from rbmkit.bits import Bits
from rbmkit.data import FETCH_CELLS, Data
from rbmkit.keys import Key, fold, row_keys
from rbmkit.params import Floats, Params

N_KEPT_CHAINS = 256
KEPT_CHAIN_SWEEPS = 16
GUESS_SWEEPS = 256


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Base rates, and chains that began at data rows and have moved on. Never the rows."""

    base_rates: Floats
    chains: Bits


def evolve_from_data(model: Model, data: Data, n_chains: int, key: Key) -> Bits:
    starts = bits.repeat_to(data.pick(n_chains, fold(key, 0)), n_chains)
    return model.gibbs(starts, KEPT_CHAIN_SWEEPS, fold(key, 1))


def find_landmarks(model: Model, data: Data, key: Key) -> Landmarks:
    return Landmarks(data.base_rates, evolve_from_data(model, data, N_KEPT_CHAINS, key))


def renew_landmarks(old: Landmarks, model: Model, data: Data, share: float, key: Key) -> Landmarks:
    """Give new data, which is ``share`` of all seen so far, that share of the chains."""
    chains = old.chains.copy()
    renewed = np.random.default_rng(key).random(len(chains)) < share
    if renewed.any():
        chains[renewed] = evolve_from_data(model, data, int(renewed.sum()), key)
    return Landmarks(data.base_rates, chains)


def draw_independent(rates: Floats, n_rows: int, key: Key) -> Bits:
    """Rows whose units are independent, and on at these rates."""
    parts = np.array_split(row_keys(key, n_rows), min(n_rows * len(rates) // FETCH_CELLS + 1, n_rows))
    return np.concatenate(
        [draw_bits(np.broadcast_to(rates, (len(keys), len(rates))), keys) for keys in parts]
    )


def varied_starts(model: Model, n_chains: int, key: Key) -> Bits:
    """Visible states that stem from every density, empty to full, of either layer."""

    def every_density(n_rows: int, n_units: int, key: Key) -> Bits:
        densities = np.linspace(0, 1, n_rows)[:, None]
        return draw_bits(np.broadcast_to(densities, (n_rows, n_units)), row_keys(key, n_rows))

    visible = every_density(n_chains - n_chains // 2, model.params.n_visible, fold(key, 0))
    hidden = every_density(n_chains // 2, model.params.n_hidden, fold(key, 1))
    return np.concatenate([visible, model.gibbs(hidden, 1, fold(key, 2), from_hidden=True)])


def sweep_work(params: Params) -> int:
    return params.weights.size + 64 * (params.n_visible + params.n_hidden)


def guess_landmarks(model: Model, key: Key) -> Landmarks:
    chains = model.gibbs(varied_starts(model, N_KEPT_CHAINS, fold(key, 0)), GUESS_SWEEPS, fold(key, 1))
    return Landmarks(None, chains)
