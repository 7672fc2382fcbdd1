"""Stochastic gradient descent."""

from dataclasses import dataclass

from rbmkit.backends.protocols import Gradient, Trainable
from rbmkit.core.params import Floats, Params
from rbmkit.training.optimizers.protocol import Update


@dataclass(frozen=True)
class Sgd:
    """The textbook rule: a constant rate, with no centring and no averaging."""

    learning_rate: float
    weight_decay: float

    def init(self, model: Trainable) -> None:
        return None

    def step(self, model: Trainable, gradient: Gradient, state: None, update: Update) -> None:
        model.sgd_step(gradient, self.learning_rate * update.share, self.weight_decay)
        model.scale_step(update.batch, self.learning_rate * update.share)

    def native_rule(self, model: Trainable, state: None, rates: Floats, done: float) -> None:
        """The native loop needs no more than the rate and the decay."""

    def result(self, model: Trainable, state: None) -> Params:
        return model.params
