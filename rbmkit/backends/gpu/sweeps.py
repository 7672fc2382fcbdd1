"""Launching the half sweeps of an RBM, for chains and for training alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.kernels import sweeps as kernels
from rbmkit.backends.gpu.layout import GRAIN, Tile, tile_for
from rbmkit.units import Layer

# The best score of each column and its level must stay in registers beside the sums.
LEVELS_TILE = Tile(GRAIN, 32, 4)


@dataclass(frozen=True)
class Annealing:
    """``bases`` has one row, and ``betas`` one column, unless each chain has its own.

    ``log_weights`` has a row for each `GRAIN` of hidden units, and those are to be summed.
    """

    bases: Tensor
    betas: Tensor
    log_weights: Tensor


def column_table(gpu: Gpu, layer: Layer) -> Tensor | None:
    """The columns as `draw_visible` takes them, by size: a tile costs as much as its largest."""
    if layer.is_binary:
        return None
    n_columns = len(layer.sizes)
    table = np.zeros((n_columns + -n_columns % LEVELS_TILE.n_columns, 3), np.int32)
    columns = np.column_stack([layer.starts, layer.sizes, layer.columns_of("bernoulli")])
    table[:n_columns] = columns[np.argsort(-layer.sizes, kind="stable")]
    return gpu.send(table)


@dataclass(frozen=True)
class Sweeps:
    """The half sweeps of the chains in ``states``, on all parts of ``weights``.

    `kernels.sweeps` says how the tensors are laid out.
    """

    gpu: Gpu
    weights: Tensor
    biases: Tensor
    columns: Tensor | None
    states: Tensor
    keys: Tensor
    chain_keys: Tensor
    free: Tensor | None = None
    annealing: Annealing | None = None

    def run(self, numbers: range) -> None:
        """Even half sweeps draw the hidden layer, and odd ones the visible layer."""
        for number in numbers:
            if number % 2:
                self.draw_visible(number)
            else:
                self.draw_hidden(number)

    def draw_hidden(self, number: int, means: Tensor | None = None) -> None:
        n_chains = len(self.states)
        n_hidden = self.weights.shape[2]
        log_weights = self.annealing.log_weights if self.annealing else None
        tile = tile_for(n_chains, n_hidden)
        self._launch(kernels.draw_hidden, tile, n_hidden, number, log_weights, n_chains, means)

    def draw_visible(self, number: int) -> None:
        if self.columns is None:
            n_columns = self.weights.shape[1]
            tile = tile_for(len(self.states), n_columns)
        else:
            n_columns = len(self.columns)
            tile = LEVELS_TILE
        self._launch(kernels.draw_visible, tile, n_columns, number, self.free, self.columns)

    def _launch(self, kernel: Any, tile: Tile, n_columns: int, number: int, *own: Any) -> None:
        n_parts, n_visible, n_hidden = self.weights.shape
        path: tuple[Any, ...] = None, 1, None, 1
        if annealing := self.annealing:
            path = annealing.bases, len(annealing.bases), annealing.betas, annealing.betas.shape[1]
        grid = tile.grid(len(self.states), n_columns)
        self.gpu.launch(
            kernel, grid, self.states, n_visible, n_hidden, self.weights, n_parts, self.biases,
            self.keys, number, self.chain_keys, *path, *own, **tile.options,
        )  # fmt: skip
