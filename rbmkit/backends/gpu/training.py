"""Updates of an RBM by SML or CD, with all that they read and write on the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rbmkit.backends.gpu import layout
from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.kernels import steps
from rbmkit.backends.gpu.kernels.products import MAX_HALF
from rbmkit.backends.gpu.kernels.steps import Step
from rbmkit.backends.gpu.replay import Graphs, Script
from rbmkit.backends.gpu.sweeps import Sweeps, column_table
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Keys, fold
from rbmkit.core.params import Floats, Indices, Params
from rbmkit.units import Layer

# The kernel that steps the biases has a thread for each unit.
BIAS_WARPS = 2
# Adam's moments must stay in registers beside the sums, so this tile is half of a large one.
LARGE_STEP_TILE = layout.Tile(layout.LARGE_GRAIN, layout.GRAIN, 8)


@dataclass(frozen=True, eq=False)
class Progress:
    """What updates change, on the host.

    ``planes`` are the parameters and, for Adam, their first moments, second moments and averages.
    Only Adam has a ``hidden_offset``, and only SML has ``chains``, which are hidden states.
    """

    planes: Sequence[Params]
    hidden_offset: Floats | None
    chains: Bits | None


class Trainer:
    """It draws the random numbers of `objectives.sml` and `objectives.cd`, on rounded weights.

    Batches come from the rows that `reserve_rows` has made room for. ``start`` sets the sizes, the
    method and the optimiser.
    """

    def __init__(
        self,
        gpu: Gpu,
        start: Progress,
        visible: Layer,
        base_rates: Floats,
        batch_size: int,
        n_steps: int,
    ) -> None:
        self._gpu = gpu
        self._base_rates = base_rates
        self._n_steps = n_steps
        self._shape = start.planes[0].weights.shape
        self._n_chains = None if start.chains is None else len(start.chains)
        self._first_chain = layout.padded(batch_size)
        n_rows = self._first_chain + layout.padded(self._n_chains or batch_size)
        n_visible, n_hidden = map(layout.padded, self._shape)
        width = n_visible + n_hidden

        self._weights = gpu.zeros(len(start.planes), n_visible, n_hidden)
        self._rounded = gpu.zeros(1, n_visible, n_hidden, dtype=torch.float16)
        self._biases = gpu.zeros(len(start.planes), width)
        self._bias_gradients = gpu.zeros(width)
        self._tile = layout.tile_for(n_visible, n_hidden, LARGE_STEP_TILE)
        self._offsets = self._shifts = None
        if start.hidden_offset is not None:
            self._offsets = gpu.zeros(width)
            self._shifts = gpu.zeros(max(self._tile.grid(n_visible, n_hidden)), width)
        self._means = gpu.zeros(n_rows, n_hidden, dtype=torch.float16)
        self._script = Script(
            gpu,
            keys=(np.uint64, 2 * n_steps + 1),
            order=(np.int64, self._first_chain),
            numbers=(np.int64, n_rows),
            counts=(np.int64, 2),
            step=(np.float32, len(Step._fields)),
        )
        self._all_rows = Sweeps(
            gpu,
            self._rounded,
            self._biases[0],
            column_table(gpu, visible),
            states=gpu.zeros(n_rows, width, dtype=torch.float16),
            keys=self._script["keys"],
            chain_keys=self._script["numbers"],
        )
        self._batch = self._all_rows.states[: self._first_chain]
        self._chains = replace(
            self._all_rows,
            states=self._all_rows.states[self._first_chain :],
            chain_keys=gpu.send(np.arange(n_rows - self._first_chain, dtype=np.int64)),
        )
        self.reserve_rows(0)
        self.send(start)

    def reserve_rows(self, n_rows: int) -> None:
        n_words = -(-self._shape[0] // bits.WORD_BITS)
        self._rows = self._gpu.zeros(n_rows, n_words, dtype=torch.int64)
        # A graph would still read the old rows.
        self._graphs = Graphs(self._gpu)

    def put_rows(self, rows: Bits, first: int = 0) -> None:
        self._rows[first : first + len(rows)] = self._gpu.send(rows)

    @property
    def _hidden_chains(self) -> Tensor:
        return self._chains.states[:, self._weights.shape[1] :]

    def send(self, progress: Progress) -> None:
        gpu = self._gpu
        for number, params in enumerate(progress.planes):
            layout.put_matrix(gpu, params.weights, self._weights[number])
            padding = 0 if number else layout.PADDING_BIAS
            biases = layout.side_by_side(params.visible_bias, params.hidden_bias, padding)
            self._biases[number] = gpu.send(biases)
        self._rounded[0] = self._weights[0].clamp(-MAX_HALF.value, MAX_HALF.value)
        if self._offsets is not None and progress.hidden_offset is not None:
            offsets = layout.side_by_side(self._base_rates, progress.hidden_offset, 0)
            self._offsets.copy_(gpu.send(offsets))
        if progress.chains is not None:
            layout.unpack(gpu, gpu.send(progress.chains), self._hidden_chains)

    def fetch(self) -> Progress:
        gpu = self._gpu
        n_visible, n_hidden = self._shape
        hidden = slice(self._weights.shape[1], self._weights.shape[1] + n_hidden)
        planes = [
            Params(W[:n_visible, :n_hidden], biases[:n_visible], biases[hidden])
            for W, biases in zip(gpu.fetch(self._weights), gpu.fetch(self._biases), strict=True)
        ]
        offset = None if self._offsets is None else gpu.fetch(self._offsets[hidden])
        chains = None
        if self._n_chains:
            chains = layout.fetch_packed(gpu, self._hidden_chains, self._n_chains, n_hidden)
        return Progress(planes, offset, chains)

    def update(
        self, order: Indices, edges: Indices, keys: Keys, settings: Sequence[Step]
    ) -> Iterator[None]:
        """Queue updates, yielding after each. Number k takes ``order[edges[k] : edges[k + 1]]``."""
        sizes = np.diff(edges)
        n_chains = np.full_like(sizes, self._n_chains) if self._n_chains else sizes
        # Places beyond the end of a batch repeat its last row, and count for nothing.
        places = np.minimum(edges[:-1, None] + np.arange(self._first_chain), edges[1:, None] - 1)
        # In the last half sweep, the chains are numbered on from the rows of the batch.
        numbers = np.arange(len(self._means)) + (sizes[:, None] - self._first_chain)
        lines = self._script.play(
            len(keys),
            keys=self._half_sweep_keys(keys),
            order=order[places],
            numbers=numbers,
            counts=np.column_stack([sizes, n_chains]),
            step=np.array(settings),
        )
        for _ in lines:
            self._graphs.run("update", self._launch_update)
            yield

    def _half_sweep_keys(self, keys: Keys) -> Keys:
        """For each update: those of its sweeps, and that of the hidden draws which end it."""
        of_sweeps, of_draws = fold(keys, np.arange(2, dtype=np.uint64)[:, None])
        of_sweeps = of_sweeps if self._n_chains else keys
        numbers = np.arange(2 * self._n_steps, dtype=np.uint64)
        return np.column_stack([fold(of_sweeps[:, None], numbers), of_draws])

    def _launch_update(self) -> None:
        layout.unpack(self._gpu, self._rows, self._batch, self._script["order"])
        if not self._n_chains:
            layout.unpack(self._gpu, self._rows, self._chains.states, self._script["order"])
        self._chains.run(range(1 if self._n_chains else 0, 2 * self._n_steps))
        self._all_rows.draw_hidden(2 * self._n_steps, self._means)
        self._launch_step()

    def _launch_step(self) -> None:
        launch = self._gpu.launch
        _, n_visible, n_hidden = self._weights.shape
        step = self._script["step"]
        contrast = (
            *(self._all_rows.states, self._means, n_visible, n_hidden, self._first_chain),
            *(self._script["counts"], step, self._offsets, self._bias_gradients),
        )
        size = layout.GRAIN
        by_units = ((n_visible + n_hidden) // size,)
        launch(steps.contrast_units, by_units, *contrast, UNITS=size)
        tile = self._tile
        launch(
            steps.step_weights, tile.grid(n_visible, n_hidden), *contrast,
            self._weights, self._rounded, self._shifts, **tile.options,
        )  # fmt: skip
        n_shifts = 0 if self._shifts is None else len(self._shifts)
        launch(
            steps.step_biases, by_units, self._biases, n_visible, n_hidden, step,
            self._bias_gradients, self._shifts, n_shifts, UNITS=size, num_warps=BIAS_WARPS,
        )  # fmt: skip
