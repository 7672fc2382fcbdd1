"""Arrays as the kernels need them: padded to whole tiles, so that few loads need a mask.

States are 0 or 1 in float16, which tensor cores take. A unit that pads a layer has no weights, and
a bias that keeps it off.
"""

from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmkit.backends.cuda import refuse
from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.kernels import rows as row_kernels
from rbmkit.backends.gpu.kernels.products import MAX_HALF
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.params import Floats

PADDING_BIAS = -1e4
# Lengths are padded to a multiple of the first of these and, unless they are short, of the second.
GRAIN = 64
LARGE_GRAIN = 128
MAX_SHORT_LENGTH = 1024
# Chains and rows are taken in slices of about so many units in all, which bounds their memory.
SLICE_CELLS = 2**26
# Below this, float16 moves a weight by at most 1 / 256, which is what the processor's chains
# accept.
MAX_ROUNDED_WEIGHT = 16.0


class Tile(NamedTuple):
    """The results that one program computes, and the warps that share them."""

    n_rows: int
    n_columns: int
    n_warps: int

    def grid(self, n_rows: int, n_columns: int) -> tuple[int, int]:
        return n_rows // self.n_rows, n_columns // self.n_columns

    @property
    def options(self) -> dict[str, int]:
        return {"ROWS": self.n_rows, "COLUMNS": self.n_columns, "num_warps": self.n_warps}


SMALL = Tile(GRAIN, GRAIN, 4)
LARGE = Tile(LARGE_GRAIN, LARGE_GRAIN, 8)
# A large tile loads half as much for each product, but there must be enough to fill the device.
MIN_LARGE_TILES = 128


def padded(length: int) -> int:
    return length + -length % (GRAIN if length <= MAX_SHORT_LENGTH else LARGE_GRAIN)


def tile_for(n_rows: int, n_columns: int, large: Tile = LARGE) -> Tile:
    is_whole = n_rows % large.n_rows == 0 and n_columns % large.n_columns == 0
    return large if is_whole and prod(large.grid(n_rows, n_columns)) >= MIN_LARGE_TILES else SMALL


def slice_rows(width: int) -> int:
    return max(SLICE_CELLS // width // LARGE_GRAIN, 1) * LARGE_GRAIN


def padded_units(values: Floats, padding: float = PADDING_BIAS) -> Floats:
    """In float32. The units run along the last axis."""
    *others, n_units = values.shape
    result = np.full((*others, padded(n_units)), padding, np.float32)
    result[..., :n_units] = values
    return result


def side_by_side(visible: Floats, hidden: Floats, padding: float = PADDING_BIAS) -> Floats:
    """A number for each unit of both layers. If either has a row for each chain, the result has."""
    chains = np.broadcast_shapes(visible.shape[:-1], hidden.shape[:-1])
    layers = (padded_units(values, padding) for values in (visible, hidden))
    return np.concatenate([np.broadcast_to(x, (*chains, x.shape[-1])) for x in layers], axis=-1)


def put_matrix(gpu: Gpu, matrix: Floats, target: Tensor) -> None:
    """Into the corner of ``target``, whose padding stays as it is."""
    n_rows, n_columns = matrix.shape
    target[:n_rows, :n_columns] = gpu.send(np.asarray(matrix, np.float32))


class HalfWeights:
    """A matrix in two ``parts`` of float16: the rounded weights, and what rounding has left.

    A product with the first part is that of a rounded model. One with both has 22 bits of each
    weight, and stands for the float32 model.
    """

    def __init__(self, gpu: Gpu, weights: Floats) -> None:
        largest = max(float(weights.max()), -float(weights.min()))
        if largest > MAX_HALF.value:
            refuse(
                f"weights beyond ±{MAX_HALF.value:.0f}, and the model has one of {largest:.3g}",
                "If its training has diverged, lower learning_rate",
            )
        self.can_round = largest < MAX_ROUNDED_WEIGHT
        exact = gpu.zeros(*map(padded, weights.shape))
        put_matrix(gpu, weights, exact)
        self.parts = gpu.zeros(2, *exact.shape, dtype=torch.float16)
        self.parts[0] = exact
        self.parts[1] = exact.sub_(self.parts[0])


def unpack(gpu: Gpu, packed: Tensor, states: Tensor, order: Tensor | None = None) -> None:
    """Fill ``states`` with the rows of ``packed``, or with those that ``order`` lists."""
    n_rows, n_words = packed.shape
    grid = len(states) // GRAIN, n_words
    gpu.launch(
        row_kernels.unpack, grid, packed, n_rows, n_words, order, states, states.stride(0),
        ROWS=GRAIN,
    )  # fmt: skip


def fetch_packed(gpu: Gpu, states: Tensor, n_rows: int, n_units: int) -> Bits:
    n_words = -(-n_units // bits.WORD_BITS)
    packed = gpu.zeros(len(states), n_words, dtype=torch.int64)
    grid = len(states) // GRAIN, n_words
    gpu.launch(row_kernels.pack, grid, states, states.stride(0), packed, n_words, ROWS=GRAIN)
    return gpu.fetch(packed[:n_rows]).view(np.uint64)
