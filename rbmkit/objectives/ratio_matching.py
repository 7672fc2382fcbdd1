"""Ratio matching, the analogue of score matching for binary data."""

from dataclasses import dataclass

from scipy.special import expit

from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.objectives.custom import TrainingSet
from rbmkit.objectives.flips import flip_gradient


@dataclass(frozen=True)
class RatioMatching:
    """Minimise Σᵢ σ(ℓᵢ)², with ℓᵢ the log odds of flipping unit i (Hyvärinen, 2007)."""

    needs_binary_visible = True

    def init(self, model: Model, data: TrainingSet, key: Key) -> None:
        return None

    def step(self, model: Model, batch: Floats, state: None, key: Key) -> tuple[Gradient, None]:
        return flip_gradient(model, batch, lambda x: 2 * expit(x) ** 2 * expit(-x), key), state
