"""Maximum pseudolikelihood."""

from dataclasses import dataclass

from rbmkit.backends.interface import Gradient, Model
from rbmkit.bits import Bits
from rbmkit.data import Data
from rbmkit.keys import Key


@dataclass(frozen=True)
class Pseudolikelihood:
    """Maximise Σᵢ log p(vᵢ | the other units), exactly and over every unit (Besag, 1975).

    It says nothing about states far from the data: without weight decay, the model is free to put
    nearly all its mass there. `kernels/pseudolikelihood.h` derives the gradient.
    """

    def init(self, model: Model, data: Data, key: Key) -> None:
        return None

    def step(self, model: Model, batch: Bits, state: None, key: Key) -> tuple[Gradient, None]:
        return model.pseudolikelihood_gradient(batch), state
