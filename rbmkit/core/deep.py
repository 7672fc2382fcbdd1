"""The parameters of a stack of layers, and the RBM that a deep Boltzmann machine amounts to.

Neighbouring layers alone are connected, so the even layers are independent given the odd ones, and
the other way round. With the even layers side by side as visible units, and the odd ones as hidden
units, the machine is an RBM. From three hidden layers on, some blocks of its weights are zero.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.params import Extras, Floats, Params


def units_of_layer(sizes: Sequence[int], number: int) -> slice:
    """Where a layer lies among the even layers, or among the odd ones. The visible layer is 0."""
    start = sum(sizes[number % 2 : number : 2])
    return slice(start, start + sizes[number])


def _blocks(sizes: Sequence[int], matrix: Floats) -> Iterator[Floats]:
    """Views of a matrix of even × odd units: lower × upper, for each two neighbouring layers."""
    for number in range(len(sizes) - 1):
        lower, upper = units_of_layer(sizes, number), units_of_layer(sizes, number + 1)
        yield matrix[upper, lower].T if number % 2 else matrix[lower, upper]


def connections(sizes: Sequence[int]) -> Bits | None:
    """Which even units are connected to which odd ones; or None, if all are."""
    is_connected = np.zeros((sum(sizes[::2]), sum(sizes[1::2])), np.float32)
    for block in _blocks(sizes, is_connected):
        block[...] = 1
    return None if is_connected.all() else bits.pack(is_connected)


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

    def bipartite(self) -> Params:
        """The RBM between the even and the odd layers."""
        even, odd = np.concatenate(self.biases[::2]), np.concatenate(self.biases[1::2])
        matrix = np.zeros((len(even), len(odd)), np.float32)
        for block, weights in zip(_blocks(self.sizes, matrix), self.weights, strict=True):
            block[...] = weights
        return Params(matrix, even, odd, self.visible_extras)

    @classmethod
    def of_bipartite(cls, params: Params, sizes: Sequence[int]) -> "DeepParams":
        sides = params.visible_bias, params.hidden_bias
        biases = [sides[k % 2][units_of_layer(sizes, k)] for k in range(len(sizes))]
        return cls(list(_blocks(sizes, params.weights)), biases, params.visible_extras)
