"""Stochastic maximum likelihood with parallel tempering."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, split
from rbmkit.data.batches import Batches
from rbmkit.inference import tempering
from rbmkit.inference.tempering import Ladder
from rbmkit.objectives.protocol import contrast_weights


@dataclass(frozen=True)
class TemperedMaximumLikelihood:
    """Contrast the data with the β = 1 chains of parallel tempering (Desjardins et al., 2010).

    Hot chains cross between modes that plain Gibbs chains never leave.
    """

    n_steps: int
    n_chains: int
    n_temperatures: int

    def init(self, model: Model, data: Batches, key: Key) -> Ladder:
        return tempering.init(model, data.base_rates, self.n_temperatures, self.n_chains, key)

    def step(self, model: Model, batch: Rows, state: Ladder, key: Key) -> tuple[Gradient, Ladder]:
        for round_key in split(key, self.n_steps):
            state = tempering.adapt(tempering.step(model, state, 1, round_key))
        rows = np.concatenate([batch, state.cold])
        weights = contrast_weights(len(batch), self.n_chains)
        return WeightedRows(rows, model.hidden_means(rows), weights), state
