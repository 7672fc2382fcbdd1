"""Stochastic maximum likelihood, also called persistent contrastive divergence."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.interface import Gradient, Model, WeightedRows
from rbmkit.bits import Rows
from rbmkit.data import Data
from rbmkit.keys import Key, fold
from rbmkit.objectives.interface import contrast_weights, with_restarts
from rbmkit.sampling import draw_independent


@dataclass(frozen=True)
class StochasticMaximumLikelihood:
    """Contrast the data with chains that persist between updates (Younes, 1989; Tieleman, 2008).

    The state is the chains' hidden layer, so the pass that gives the gradient its hidden means
    also makes the first half of the next sweep.
    """

    n_steps: int
    n_chains: int
    has_holes: bool = False

    def init(self, model: Model, data: Data, key: Key) -> Rows:
        visible = draw_independent(
            model, model.units.fields(data.base_rates), self.n_chains, fold(key, 0)
        )
        return model.means_and_draws(visible, fold(key, 1))[1]

    def step(self, model: Model, batch: Rows, state: Rows, key: Key) -> tuple[Gradient, Rows]:
        negatives = model.gibbs(state, self.n_steps, fold(key, 0), from_hidden=True)
        rows = np.concatenate([batch, negatives])
        means, hidden = model.means_and_draws(rows, fold(key, 1))
        weights = contrast_weights(len(batch), len(negatives))
        state = hidden[len(batch) :]
        if self.has_holes:
            state = with_restarts(state, hidden[: len(batch)], key)
        return WeightedRows(rows, means, weights), state
