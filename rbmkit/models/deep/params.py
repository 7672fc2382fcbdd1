"""The parameters of a stack of layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rbmkit.core.params import Extras, Floats, Params


@dataclass(frozen=True, eq=False)
class DeepParams:
    """``weights[k]`` is layer k × layer k + 1, and ``biases`` begins with the visible layer.

    A deep belief net also has a ``recognition`` model for each directed layer, whose visible biases
    are zero. They are no part of the distribution, and draw the layers from the bottom up.
    """

    weights: Sequence[Floats]
    biases: Sequence[Floats]
    visible_extras: Extras = field(default_factory=dict)
    recognition: Sequence[Params] = ()

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(len, self.biases))

    def pair(self, number: int) -> Params:
        """The RBM of the layer ``number`` and the one above it."""
        extras = {} if number else self.visible_extras
        return Params(self.weights[number], self.biases[number], self.biases[number + 1], extras)

    def with_recognition(self, arrays: Sequence[Sequence[Floats]]) -> "DeepParams":
        """``arrays`` has the weights and the upper biases of each recognition model."""
        up = [
            Params(W, np.zeros(len(W), np.float32), c, self.pair(k).visible_extras)
            for k, (W, c) in enumerate(arrays)
        ]
        return replace(self, recognition=up)

    def downward(self, number: int) -> Params:
        """The layer ``number`` given the one above it, as the hidden layer of an RBM."""
        W, b, c = (pair := self.pair(number)).arrays
        return Params(W.T, np.zeros_like(c), b, {}, pair.visible_extras)

    @classmethod
    def of_directed(cls, down: Sequence[Params], up: Sequence[Params], top: Params) -> "DeepParams":
        """A deep belief net, from each directed layer's `downward` and recognition models."""
        weights = [*(own.weights.T for own in down), top.weights]
        biases = [*(own.hidden_bias for own in down), top.visible_bias, top.hidden_bias]
        return cls(weights, biases, [*up, top][0].visible_extras, up)

    @classmethod
    def of_stack(cls, stack: Sequence[Params]) -> "DeepParams":
        """The deep belief net of RBMs that were trained one on top of the other."""
        biases = [*(rbm.visible_bias for rbm in stack), stack[-1].hidden_bias]
        net = cls([rbm.weights for rbm in stack], biases, stack[0].visible_extras)
        return net.with_recognition([rbm.arrays[::2] for rbm in stack[:-1]])
