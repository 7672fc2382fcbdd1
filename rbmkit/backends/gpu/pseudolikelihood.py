"""The pseudolikelihood of a Potts model over fixed rows, and its gradient."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from rbmkit.backends.gpu import layout
from rbmkit.backends.gpu.blocks import block_table
from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.kernels import potts as kernels
from rbmkit.core.bits import Bits, slices
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

# Tensor cores cut their sums off and do not round them, so no sum there runs over more rows.
MAX_SLICE_ROWS = 4096
SLOTS_PER_WARP = 16
# The heaviest row gets this weight. Its residuals then lie at the top of the range of float16,
# which leaves the most room for those of light rows.
TOP_WEIGHT = 2.0**15


class PottsPseudolikelihood:
    """The ``rows`` stay on the device if there is room, and are else sent for each evaluation."""

    def __init__(self, gpu: Gpu, visible: Layer, rows: Bits, weights: Floats) -> None:
        self._gpu = gpu
        self._n_units = visible.n_units
        self._rows = rows
        width = layout.padded(visible.n_units)
        n_rows = min(layout.padded(len(rows)), layout.slice_rows(width), MAX_SLICE_ROWS)
        self._scale = float(weights.max()) / TOP_WEIGHT
        padded_weights = np.zeros(len(rows) + -len(rows) % n_rows, np.float32)
        padded_weights[: len(rows)] = weights / self._scale
        with self._explaining_memory():
            self._weights = gpu.send(padded_weights)
            self._blocks = gpu.send(block_table(visible))
            self._states = gpu.zeros(n_rows, width, dtype=torch.float16)
            self._residuals = gpu.zeros(2, n_rows, width, dtype=torch.float16)
            self._logs = gpu.zeros(len(self._blocks), n_rows, dtype=torch.float64)
            self._gradient = gpu.zeros(width, width)
            self._resident = gpu.send(rows) if gpu.has_room_for_rows(rows.nbytes) else None

    def _explaining_memory(self) -> AbstractContextManager[None]:
        return self._gpu.explaining_memory("the pseudolikelihood", "Use fewer columns or labels")

    def loss(self, params: Params, centres: Floats) -> tuple[float, Floats, Floats]:
        """−Σ weights · pseudo-log-likelihood, and its gradients by each entry of J and by β.

        Those are for the fields β + J (v − ``centres``), where β is b + J ``centres``.
        """
        with self._explaining_memory():
            return self._loss(params, centres)

    def _loss(self, params: Params, centres: Floats) -> tuple[float, Floats, Floats]:
        gpu = self._gpu
        couplings = layout.HalfWeights(gpu, params.weights).parts
        biases = gpu.send(layout.padded_units(params.visible_bias))
        total = gpu.zeros(dtype=torch.float64)
        by_bias = torch.zeros_like(biases)
        self._gradient.zero_()
        for part in slices(len(self._rows), len(self._states)):
            packed = gpu.send(self._rows[part]) if self._resident is None else self._resident[part]
            weights = self._weights[part.start : part.start + len(self._states)]
            layout.unpack(gpu, packed, self._states)
            self._add_slice(couplings, biases, weights)
            total += (self._logs.sum(dim=0) * weights).sum()
            by_bias += self._residuals.sum(dim=1, dtype=torch.float32).sum(dim=0)
        self._gradient.addr_(gpu.send(layout.padded_units(centres, 0)), by_bias, alpha=-1)
        units = slice(self._n_units)
        return (
            -self._scale * float(gpu.fetch(total)),
            gpu.fetch(self._gradient.mul_(self._scale)[units, units]),
            gpu.fetch(self._scale * by_bias[units]),
        )

    def _add_slice(self, couplings: Tensor, biases: Tensor, weights: Tensor) -> None:
        n_rows, width = self._states.shape
        n_blocks, _, n_slots = self._blocks.shape
        self._gpu.launch(
            kernels.condition, (n_rows // layout.GRAIN, n_blocks), self._states, n_rows, width,
            couplings, biases, self._blocks, weights, self._logs, self._residuals,
            ROWS=layout.GRAIN, SLOTS=n_slots, num_warps=n_slots // SLOTS_PER_WARP,
        )  # fmt: skip
        tile = layout.tile_for(width, width)
        self._gpu.launch(
            kernels.add_gradient, tile.grid(width, width), self._states, n_rows, width,
            self._residuals, self._gradient, **tile.options,
        )  # fmt: skip
