"""The columns of a Potts model in blocks, as `kernels.potts` takes them."""

import numpy as np
from numpy.typing import NDArray

from rbmkit.units import Layer

# A block has the first of these numbers of slots that holds the largest column.
SLOTS = (64, 128)


def block_table(layer: Layer) -> NDArray[np.int32]:
    """Blocks × 3 × slots. Each block takes the next columns, as many as fit."""
    n_slots = next(size for size in SLOTS if size >= layer.sizes.max())
    owners = np.repeat(np.arange(len(layer.sizes)), layer.sizes)
    is_bit = layer.units_of("bernoulli")
    edges = np.append(layer.starts, layer.n_units)
    blocks = []
    first = 0
    while first < layer.n_units:
        end = edges[np.searchsorted(edges, first + n_slots, side="right") - 1]
        units = np.arange(first, end)
        block = np.tile(np.array([[first], [-1], [0]], np.int32), n_slots)
        block[:, : len(units)] = units, owners[units] - owners[first], is_bit[units]
        blocks.append(block)
        first = end
    return np.array(blocks)
