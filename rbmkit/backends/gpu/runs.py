"""A `ChainRun` in slices of chains that the device has room for, whatever the model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.protocols import ChainRun, Clamp
from rbmkit.core.bits import Rows, slices
from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats

# Takes a run and its chains' keys, and gives what `Density.run_chains` does.
SliceRunner = Callable[[ChainRun, Keys], tuple[Rows, Floats]]


def in_slices(gpu: Gpu, run: ChainRun, size: int, runner: SliceRunner) -> tuple[Rows, Floats]:
    """Each chain keeps its random numbers, whichever slice it is in."""
    n_chains = len(run.start)
    keys = run.clamp.keys if run.clamp else np.arange(n_chains, dtype=np.uint64)
    with gpu.explaining_memory("the chains of this model", "Use a smaller model"):
        results = [runner(_part_of(run, part), keys[part]) for part in slices(n_chains, size)]
    states, log_weights = zip(*results, strict=True)
    return np.concatenate(states), np.concatenate(log_weights)


def _part_of(run: ChainRun, part: slice) -> ChainRun:
    own = replace(run, start=run.start[part])
    if clamp := run.clamp:
        own.clamp = Clamp(clamp.free[part], clamp.keys[part])
    if base := run.base:
        b, c = (x[part] if x.ndim > 1 else x for x in (base.visible_bias, base.hidden_bias))
        own.base = replace(base, visible_bias=b, hidden_bias=c)
    if run.betas is not None and run.betas.ndim > 1:
        own.betas = run.betas[:, part]
    return own
