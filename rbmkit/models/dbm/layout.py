"""Where the layers of a deep Boltzmann machine lie in the RBM between its even and odd ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.data.counts import Counts
from rbmkit.data.derived import derived_dataset
from rbmkit.models.dbm.model import with_latents
from rbmkit.models.deep.params import DeepParams
from rbmkit.units import Layer


def units_of_layer(sizes: Sequence[int], number: int) -> slice:
    """Where a layer lies among the even layers, or among the odd ones. The visible layer is 0."""
    start = sum(sizes[number % 2 : number : 2])
    return slice(start, start + sizes[number])


def _blocks(sizes: Sequence[int], matrix: Floats) -> Iterator[Floats]:
    """Views of a matrix of even × odd units: lower × upper, for each two neighbouring layers."""
    for number in range(len(sizes) - 1):
        lower = units_of_layer(sizes, number)
        upper = units_of_layer(sizes, number + 1)
        yield matrix[upper, lower].T if number % 2 else matrix[lower, upper]


def connections(sizes: Sequence[int]) -> Bits | None:
    """Which even units are connected to which odd ones; or None, if all are, as with 2 layers."""
    is_connected = np.zeros((sum(sizes[::2]), sum(sizes[1::2])), np.float32)
    for block in _blocks(sizes, is_connected):
        block[...] = 1
    return None if is_connected.all() else bits.pack(is_connected)


def bipartite(params: DeepParams) -> Params:
    even = np.concatenate(params.biases[::2])
    odd = np.concatenate(params.biases[1::2])
    matrix = np.zeros((len(even), len(odd)), np.float32)
    for block, weights in zip(_blocks(params.sizes, matrix), params.weights, strict=True):
        block[...] = weights
    return Params(matrix, even, odd, params.visible_extras)


def layered(params: Params, sizes: Sequence[int]) -> DeepParams:
    """The inverse of `bipartite`."""
    sides = params.visible_bias, params.hidden_bias
    biases = [sides[k % 2][units_of_layer(sizes, k)] for k in range(len(sizes))]
    return DeepParams(list(_blocks(sizes, params.weights)), biases, params.visible_extras)


def padded(rows: Rows, layer: Layer) -> Rows:
    """Rows of the observable units of ``layer``, with zeros for its latent ones."""
    width = bits.zeros(0, layer.n_units).shape[1] if bits.are_packed(rows) else layer.n_units
    return np.pad(rows, [(0, 0), (0, width - rows.shape[1])])


def padded_batches(batches: Batches, latent_rates: Floats) -> Batches:
    """With room in each row for latent units, whose means are about ``latent_rates``."""
    layer = with_latents(batches.layer, len(latent_rates))
    source = batches.dataset
    dataset = derived_dataset(
        source, layer, lambda rows, _: padded(rows, layer), source.has_missing
    )
    rates = np.concatenate([batches.base_rates, latent_rates])
    counts = Counts.of(dataset, batches.weights)
    return replace(batches, dataset=dataset, counts=counts, base_rates=rates)
