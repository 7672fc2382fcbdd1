"""Gibbs chains and annealing of a Potts model."""

from collections.abc import Callable

import numpy as np
import torch

from rbmkit.backends.gpu import layout
from rbmkit.backends.gpu.blocks import block_table
from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.kernels import potts as kernels
from rbmkit.backends.gpu.runs import in_slices
from rbmkit.backends.protocols import Base, ChainRun
from rbmkit.core.bits import Bits, Rows, slices
from rbmkit.core.keys import Keys, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

# A program takes its chains through all columns in turn, so small tiles keep more of the device
# busy.
TILE_CHAINS = 32
N_WARPS = 8
# A launch visits about so many couplings, which lets Ctrl-C through between two. Fewer chains than
# these take no less time.
LAUNCH_WORK = 2**41
MIN_BUSY_CHAINS = 4096

# For each state, log f(v; 1) − log f(v; 0) on the path from a base.
Gaps = Callable[[Bits, Base], Floats]


class PottsChains:
    """Holds a copy of ``params`` on the device."""

    def __init__(self, gpu: Gpu, params: Params, visible: Layer) -> None:
        self._gpu = gpu
        self._n_units = params.n_visible
        with gpu.explaining_memory("the couplings of this model", "Use fewer columns or labels"):
            self._couplings = layout.HalfWeights(gpu, params.weights)
            self._biases = gpu.send(layout.padded_units(params.visible_bias))
            self._blocks = gpu.send(block_table(visible))

    def run(self, run: ChainRun, gaps: Gaps) -> tuple[Rows, Floats]:
        """`Density.run_chains`, for at least one chain. Weighed chains are never rounded."""

        def run_slice(own: ChainRun, chain_keys: Keys) -> tuple[Rows, Floats]:
            first_gaps = gaps(own.start, own.base) if own.base and own.weighs else None
            return self._run_slice(own, chain_keys, first_gaps)

        return in_slices(self._gpu, run, layout.slice_rows(len(self._biases)), run_slice)

    def _run_slice(
        self, run: ChainRun, chain_keys: Keys, first_gaps: Floats | None
    ) -> tuple[Rows, Floats]:
        gpu = self._gpu
        n_chains = len(run.start)
        n_padded = layout.padded(n_chains)
        width = len(self._biases)
        states = gpu.zeros(n_padded, width, dtype=torch.float16)
        layout.unpack(gpu, gpu.send(run.start), states)
        free = None
        if run.clamp:
            free = torch.zeros_like(states)
            layout.unpack(gpu, gpu.send(run.clamp.free), free)
        own_keys = gpu.send(np.resize(chain_keys, n_padded))
        bases = gpu.send(layout.padded_units(run.base.visible_bias)) if run.base else self._biases
        betas = np.ones(run.n_steps + 1) if run.betas is None else run.betas
        gaps, log_weights = gpu.zeros(2, n_padded, dtype=torch.float64)
        if first_gaps is not None:
            gaps[:n_chains] = gpu.send(first_gaps)
        rounds = self._couplings.can_round and run.n_steps > 1 and first_gaps is None

        keys = row_keys(run.key, run.n_steps)
        n_blocks, _, n_slots = self._blocks.shape
        at_once = LAUNCH_WORK // (max(n_padded, MIN_BUSY_CHAINS) * width * max(width, 1024)) + 1
        for steps in slices(run.n_steps, at_once):
            own_betas = gpu.send(betas[steps.start : steps.stop + 1].astype(np.float32))
            gpu.launch(
                kernels.sweep, (n_padded // TILE_CHAINS,), states, width, self._couplings.parts,
                self._biases, self._blocks, n_blocks, gpu.send(keys[steps]), own_keys,
                steps.stop - steps.start, free, bases, own_betas, gaps, log_weights,
                PARTS=1 if rounds else 2, ROWS=TILE_CHAINS, SLOTS=n_slots, num_warps=N_WARPS,
            )  # fmt: skip
        weights = np.zeros(n_chains) if first_gaps is None else gpu.fetch(log_weights[:n_chains])
        return layout.fetch_packed(gpu, states, n_chains, self._n_units), weights
