"""The latent units' part of a deep Boltzmann machine's gradient, with its noise averaged out.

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
    """Working memory for the last ``n_latent`` visible units: their weights and their gradient.

    Both are transposed, so that the kernels can run from the hidden units to the latent ones.
    """

    def __init__(self, n_latent: int, n_hidden: int) -> None:
        biases = Params(np.zeros(0), np.zeros(n_hidden), np.zeros(n_latent))
        self._weights = PaddedParams(padded_matrix(n_hidden, n_latent), biases)
        self._gradient = PaddedParams(padded_matrix(n_hidden, n_latent), biases, 0)
        self._latent = slice(-n_latent, None)

    def _rows_of(self, params: PaddedParams) -> Direction:
        biases = padded_vector(params.hidden_bias), padded_vector(params.visible_bias[self._latent])
        return Direction(params.matrix[self._latent], *biases, params.n_hidden)

    def set_gradient(
        self,
        kernels: Kernels,
        params: PaddedParams,
        total: PaddedParams,
        odd: Bits,
        weights: Floats,
    ) -> None:
        """Set the latent units' part of ``total``, from weighted states of the odd layers."""
        own = self._weights
        gradient = self._gradient
        own.hidden_bias[...] = params.visible_bias[self._latent]
        kernels.transpose(self._rows_of(params), own.up)
        means = np.empty((len(odd), own.n_hidden), np.float32)
        kernels.infer(own.up, odd, means, None, None, 0)
        offsets = means.mean(axis=0)
        means -= offsets
        gradient.hidden_bias.fill(0)
        kernels.add_outer_sum(gradient.up, odd, means, weights, 0, -1)
        kernels.transpose(gradient.up, self._rows_of(total))
        total.visible_bias[self._latent] = gradient.hidden_bias
        # The offsets' share comes from the gradient of c, as centring will subtract just that.
        by_bias = padded_vector(total.hidden_bias, 0)[None]
        kernels.add_product(total.matrix[self._latent], offsets[:, None], by_bias, total.n_hidden)
