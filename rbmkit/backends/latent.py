"""The gradient of a deep Boltzmann machine, with as much of its sampling noise as can be averaged.

An RBM's gradient takes draws of the visible units and means of the hidden ones. A latent unit's
mean varies far less than its draws, so its weights take the opposite: its own means, given draws
of the odd layers.
"""

import numpy as np

from rbmkit.backends._kernels import Direction, Kernels
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_vector
from rbmkit.core.bits import Bits
from rbmkit.core.params import Floats, Params


class LatentBlock:
    """The weights of the last ``n_latent`` visible units, transposed, and their gradient."""

    def __init__(self, n_latent: int, n_hidden: int) -> None:
        shape = Params(np.zeros(0), np.zeros(n_hidden), np.zeros(n_latent))
        self._weights = PaddedParams(padded_matrix(n_hidden, n_latent), shape)
        self._gradient = PaddedParams(padded_matrix(n_hidden, n_latent), shape, 0)

    def _rows_of(self, params: PaddedParams) -> Direction:
        n_latent = self._weights.n_hidden
        biases = padded_vector(params.hidden_bias), padded_vector(params.visible_bias[-n_latent:])
        return Direction(params.matrix[-n_latent:], *biases, params.n_hidden)

    def set_gradient(
        self, kernels: Kernels, params: PaddedParams, total: PaddedParams, hidden: Bits, weights: Floats
    ) -> None:
        """Replace the latent units' part of ``total`` by that of Σ weights · F(hidden states)."""
        own, gradient, n_latent = self._weights, self._gradient, self._weights.n_hidden
        own.hidden_bias[...] = params.visible_bias[-n_latent:]
        kernels.transpose(self._rows_of(params), own.up)
        means = np.empty((len(hidden), n_latent), np.float32)
        kernels.infer(own.up, hidden, means, None, None, 0)
        # Centring subtracts the offsets times the gradient of c, which is taken from means. Taking
        # the offsets' share of the weights' gradient from it too lets their noise cancel.
        offsets = means.mean(axis=0)
        means -= offsets
        gradient.hidden_bias.fill(0)
        kernels.add_outer_sum(gradient.up, hidden, means, weights, 0, -1)
        kernels.transpose(gradient.up, self._rows_of(total))
        total.visible_bias[-n_latent:] = gradient.hidden_bias
        rest = Direction(total.matrix[-n_latent:], padded_vector(total.hidden_bias), padded_vector(offsets), total.n_hidden)
        total.weights[-n_latent:] += offsets[:, None] * total.hidden_bias
