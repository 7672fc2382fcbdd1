"""Gibbs chains and annealing of an RBM."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmkit.backends.gpu import layout
from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.replay import Graphs, Script
from rbmkit.backends.gpu.runs import in_slices
from rbmkit.backends.gpu.sweeps import Annealing, Sweeps, column_table
from rbmkit.backends.protocols import ChainRun
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Keys, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

# One replay makes at most so many sweeps.
GRAPH_SWEEPS = 16
# The importance steps to rounded weights and back cost about as much as this many sweeps save.
MIN_WEIGHED_STEPS = 4
# A pass of annealing alternates between a few numbers of chains.
MAX_WORKSPACES = 6


class _Shape(NamedTuple):
    """Runs of the same shape can share memory and graphs. Plain chains have no bases or betas."""

    n_chains: int
    n_parts: int
    is_clamped: bool
    n_bases: int
    n_betas: int


class _Workspace(NamedTuple):
    sweeps: Sweeps
    script: Script
    graphs: Graphs


class RbmChains:
    """Holds a copy of ``params`` on the device. The hidden units are Bernoulli ones."""

    def __init__(self, gpu: Gpu, params: Params, visible: Layer) -> None:
        self._gpu = gpu
        self._n_visible = params.n_visible
        with gpu.explaining_memory("the weights of this model", "Use a smaller model"):
            self._weights = layout.HalfWeights(gpu, params.weights)
            self._biases = gpu.send(layout.side_by_side(params.visible_bias, params.hidden_bias))
            self._columns = column_table(gpu, visible)
        self._workspaces: dict[_Shape, _Workspace] = {}

    def run(self, run: ChainRun) -> tuple[Rows, Floats]:
        """`Density.run_chains`, for at least one chain."""
        return in_slices(self._gpu, run, layout.slice_rows(len(self._biases)), self._run_slice)

    def _rounds(self, run: ChainRun) -> bool:
        """As on the processor, single sweeps and parallel tempering follow the model itself."""
        is_weighed = run.base and run.weighs
        is_long = run.n_steps >= (MIN_WEIGHED_STEPS if is_weighed else 2)
        return self._weights.can_round and is_long and not run.to_hidden

    def _run_slice(self, run: ChainRun, chain_keys: Keys) -> tuple[Rows, Floats]:
        gpu = self._gpu
        n_chains = len(run.start)
        n_padded = layout.padded(n_chains)
        bases = betas = np.zeros((0, 0), np.float32)
        if run.base:
            both = layout.side_by_side(run.base.visible_bias, run.base.hidden_bias)
            bases = np.atleast_2d(both)
            betas = np.asarray(run.betas, np.float32).reshape(run.n_steps + 1, -1)
        n_parts = 1 if self._rounds(run) else 2
        shape = _Shape(n_padded, n_parts, bool(run.clamp), len(bases), betas.shape[1])
        workspace = self._workspace(shape)
        sweeps = workspace.sweeps

        first_unit = self._weights.parts.shape[1] if run.from_hidden else 0
        layout.unpack(gpu, gpu.send(run.start), sweeps.states[:, first_unit:])
        sweeps.chain_keys[:n_chains] = gpu.send(chain_keys)
        if run.clamp:
            layout.unpack(gpu, gpu.send(run.clamp.free), sweeps.free)
        if annealing := sweeps.annealing:
            annealing.bases.copy_(gpu.send(bases))
            log_weights = gpu.fetch(self._anneal(workspace, run, betas)[:n_chains])
        else:
            self._sweep(workspace, run, betas)
            log_weights = np.zeros(n_chains)
        return layout.fetch_packed(gpu, sweeps.states, n_chains, self._n_visible), log_weights

    def _anneal(self, workspace: _Workspace, run: ChainRun, betas: Floats) -> Tensor:
        """The log weights. Chains on rounded weights take an importance step at either end."""
        sweeps = workspace.sweeps
        assert sweeps.annealing
        is_corrected = run.weighs and len(sweeps.weights) == 1
        at_start = self._rounding_gaps(sweeps, betas[0]) if is_corrected else 0
        sweeps.annealing.log_weights.zero_()
        self._sweep(workspace, run, betas)
        at_end = self._rounding_gaps(sweeps, betas[-1]) if is_corrected else 0
        return sweeps.annealing.log_weights.sum(dim=0) + at_end - at_start

    def _rounding_gaps(self, sweeps: Sweeps, betas: Floats) -> Tensor:
        """log f(v; β) of the model, less that of the rounded one. They are the same at β = 0."""
        assert sweeps.annealing
        from_zero = self._gpu.send(np.stack([np.zeros_like(betas), betas]))
        totals = []
        for weights in self._weights.parts, self._weights.parts[:1]:
            terms = torch.zeros_like(sweeps.annealing.log_weights)
            annealing = Annealing(sweeps.annealing.bases, from_zero, terms)
            replace(sweeps, weights=weights, annealing=annealing).draw_hidden(0)
            totals.append(terms.sum(dim=0))
        return totals[0] - totals[1]

    def _sweep(self, workspace: _Workspace, run: ChainRun, betas: Floats) -> None:
        n_lines = -(-run.n_steps // GRAPH_SWEEPS)
        per_line = 2 * GRAPH_SWEEPS
        fields = {"keys": row_keys(run.key, n_lines * per_line).reshape(n_lines, per_line)}
        if run.base:
            steps = GRAPH_SWEEPS * np.arange(n_lines)[:, None] + np.arange(GRAPH_SWEEPS + 1)
            fields["betas"] = betas[np.minimum(steps, run.n_steps)]
        end = 2 * run.n_steps - run.to_hidden
        for line in workspace.script.play(n_lines, **fields):
            first = int(run.from_hidden and line == 0)
            numbers = range(first, min(end - line * per_line, per_line))
            workspace.graphs.run(numbers, partial(workspace.sweeps.run, numbers))

    def _workspace(self, shape: _Shape) -> _Workspace:
        if shape not in self._workspaces:
            if len(self._workspaces) == MAX_WORKSPACES:
                del self._workspaces[next(iter(self._workspaces))]
            self._workspaces[shape] = self._new_workspace(shape)
        return self._workspaces[shape]

    def _new_workspace(self, shape: _Shape) -> _Workspace:
        gpu = self._gpu
        width = len(self._biases)
        n_betas = (GRAPH_SWEEPS + 1) * max(shape.n_betas, 1)
        script = Script(gpu, keys=(np.uint64, 2 * GRAPH_SWEEPS), betas=(np.float32, n_betas))
        annealing = None
        if shape.n_bases:
            n_tiles = self._weights.parts.shape[2] // layout.GRAIN
            annealing = Annealing(
                bases=gpu.zeros(shape.n_bases, width),
                betas=script["betas"].view(-1, shape.n_betas),
                log_weights=gpu.zeros(n_tiles, shape.n_chains, dtype=torch.float64),
            )
        states = gpu.zeros(shape.n_chains, width, dtype=torch.float16)
        sweeps = Sweeps(
            gpu,
            self._weights.parts[: shape.n_parts],
            self._biases,
            self._columns,
            states,
            script["keys"],
            chain_keys=gpu.zeros(shape.n_chains, dtype=torch.int64),
            free=torch.zeros_like(states) if shape.is_clamped else None,
            annealing=annealing,
        )
        return _Workspace(sweeps, script, Graphs(gpu))
