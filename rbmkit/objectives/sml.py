"""Stochastic maximum likelihood, also called persistent contrastive divergence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.inference.sampling import draw_independent
from rbmkit.objectives.protocol import contrast_weights, with_restarts


@dataclass(frozen=True)
class StochasticMaximumLikelihood:
    """Contrast the data with chains that persist between updates (Younes, 1989; Tieleman, 2008).

    The state is the chains' hidden layer, so the pass that gives the gradient its hidden means
    also makes the first half of the next sweep.
    """

    n_steps: int
    n_chains: int
    has_missing: bool = False

    def init(self, model: Model, data: Batches, key: Key) -> Rows:
        bias = model.visible.fields(data.base_rates)
        visible = draw_independent(model, bias, self.n_chains, fold(key, 0))
        return model.means_and_draws(visible, fold(key, 1))[1]

    def step(self, model: Model, batch: Rows, state: Rows, key: Key) -> tuple[Gradient, Rows]:
        negatives = model.gibbs(
            state, self.n_steps, fold(key, 0), from_hidden=True, approximate=True
        )
        rows = np.concatenate([batch, negatives])
        means, hidden = model.means_and_draws(rows, fold(key, 1), approximate=True)
        weights = contrast_weights(len(batch), len(negatives))
        state = hidden[len(batch) :]
        if self.has_missing:
            state = with_restarts(state, hidden[: len(batch)], key)
        return self._finished(model, WeightedRows(rows, means, weights), hidden), state

    def _finished(self, model: Any, gradient: WeightedRows, hidden: Rows) -> Gradient:
        """A model may have a use for a draw of the hidden layer for each row of the gradient."""
        return gradient
