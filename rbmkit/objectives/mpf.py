"""Minimum probability flow, which needs neither samples nor log Z."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.objectives.custom import TrainingSet
from rbmkit.objectives.flips import flip_gradient

# Beyond these log odds the loss continues linearly, so that it cannot overflow.
MAX_LOG_ODDS = 20.0


@dataclass(frozen=True)
class MinimumProbabilityFlow:
    """Minimise Σᵢ exp(ℓᵢ / 2), with ℓᵢ the log odds of flipping unit i.

    This is the flow of probability from a row to its neighbours (Sohl-Dickstein, Battaglino &
    DeWeese, 2011). Neighbours that are data rows count too; the estimator stays consistent.
    """

    needs_binary_visible = True

    def init(self, model: Model, data: TrainingSet, key: Key) -> None:
        return None

    def step(self, model: Model, batch: Floats, state: None, key: Key) -> tuple[Gradient, None]:
        return flip_gradient(model, batch, _slope, key), state


def _slope(log_odds: Floats) -> Floats:
    return np.exp(np.minimum(log_odds, MAX_LOG_ODDS) / 2) / 2
