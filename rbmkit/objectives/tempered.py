"""Stochastic maximum likelihood with parallel tempering."""

from dataclasses import dataclass

import numpy as np

from rbmkit import tempering
from rbmkit.backends.interface import Gradient, Model, WeightedRows
from rbmkit.bits import Rows
from rbmkit.data import Data
from rbmkit.keys import Key, split
from rbmkit.objectives.interface import contrast_weights
from rbmkit.tempering import Ladder


@dataclass(frozen=True)
class TemperedMaximumLikelihood:
    """Contrast the data with the coldest chains of a ladder (Desjardins and others, 2010).

    Hot chains cross between modes that plain Gibbs chains never leave.
    """

    n_steps: int
    n_chains: int
    n_temperatures: int

    def init(self, model: Model, data: Data, key: Key) -> Ladder:
        return tempering.init(model, data.base_rates, self.n_temperatures, self.n_chains, key)

    def step(self, model: Model, batch: Rows, state: Ladder, key: Key) -> tuple[Gradient, Ladder]:
        for round_key in split(key, self.n_steps):
            state = tempering.adapt(tempering.step(model, state, 1, round_key))
        rows = np.concatenate([batch, state.cold])
        weights = contrast_weights(len(batch), self.n_chains)
        return WeightedRows(rows, model.hidden_means(rows), weights), state
