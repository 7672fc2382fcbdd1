"""Compiles the kernels for a GPU that need not be there, and prints what each has become.

    python -m tests.gpu.compiling 90

The launches are those of the back end itself, so the compiler knows of each argument what it would
know on a device. This needs a process of its own, without the interpreter.
"""

import json
import sys

import numpy as np
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from rbmkit.backends.gpu import layout
from rbmkit.backends.gpu.chains import RbmChains
from rbmkit.backends.gpu.device import Gpu
from rbmkit.backends.gpu.kernels.steps import Step
from rbmkit.backends.gpu.potts import PottsChains
from rbmkit.backends.gpu.pseudolikelihood import PottsPseudolikelihood
from rbmkit.backends.gpu.training import Progress, Trainer
from rbmkit.backends.protocols import Base, ChainRun
from rbmkit.core import bits
from rbmkit.core.keys import row_keys
from rbmkit.core.params import Params
from tests.gpu.models import layer_of, random_clamp

N_ROWS = 128


class AbsentDriver:
    def __init__(self, capability):
        self._target = GPUTarget("cuda", capability, 32)

    def get_current_target(self):
        return self._target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


class Compiler(Gpu):
    def __init__(self):
        super().__init__("cpu")
        self.kernels = {}

    def launch(self, kernel, grid, *arguments, **named):
        compiled = kernel.warmup(*arguments, grid=grid, **named, enable_fp_fusion=True)
        ptx = compiled.asm["ptx"]
        self.kernels[compiled.hash] = {
            "name": kernel.fn.__name__,
            "options": named,
            "shared_bytes": compiled.metadata.shared,
            "instructions": [x for x in ("wgmma.mma_async", "mma.sync", "cp.async") if x in ptx],
        }

    def capture(self, launches):
        return launches

    def has_room_for_rows(self, n_bytes):
        return True


def _zeros(n_visible, n_hidden):
    return Params(np.zeros((n_visible, n_hidden)), np.zeros(n_visible), np.zeros(n_hidden))


def _runs(layer, n_hidden):
    """With none of the optional arguments, and with all."""
    rows = bits.zeros(N_ROWS, layer.n_units)
    base = Base(np.zeros(layer.n_units), layer, np.zeros(n_hidden))
    clamp = random_clamp(layer, N_ROWS)
    return ChainRun(rows, 2, 0), ChainRun(rows, 1, 0, clamp, base=base, betas=np.zeros(2))


def launch_rbm(gpu, sizes):
    layer = layer_of(sizes)
    chains = RbmChains(gpu, _zeros(layer.n_units, 128), layer)
    for run in _runs(layer, 128):
        chains.run(run)


def launch_update(gpu, is_adam):
    params = _zeros(128, 128)
    start = (
        Progress([params] * 4, np.zeros(128), None) if is_adam else Progress([params], None, None)
    )
    trainer = Trainer(gpu, start, layer_of([1] * 128), np.zeros(128), N_ROWS, 1)
    trainer.reserve_rows(N_ROWS)
    list(trainer.update(np.arange(N_ROWS), np.array([0, N_ROWS]), row_keys(0, 1), [Step(0, 0)]))


def launch_potts(gpu, sizes):
    layer = layer_of(sizes)
    params = _zeros(layer.n_units, layer.n_units)
    runs = _runs(layer, 0)
    for run in runs:
        PottsChains(gpu, params, layer).run(run, lambda states, base: np.zeros(len(states)))
    problem = PottsPseudolikelihood(gpu, layer, runs[0].start, np.ones(N_ROWS))
    problem.loss(params, np.zeros(layer.n_units))


def main(capability):
    torch.set_num_threads(1)
    driver.set_active(AbsentDriver(capability))
    gpu = Compiler()
    launch_rbm(gpu, [1] * 128)
    launch_rbm(gpu, [1, 21])
    launch_update(gpu, is_adam=False)
    launch_update(gpu, is_adam=True)
    launch_potts(gpu, [1, 21])
    layout.MIN_LARGE_TILES = 1
    launch_rbm(gpu, [1] * 128)
    launch_update(gpu, is_adam=True)
    launch_potts(gpu, [1, 127])
    print(json.dumps(list(gpu.kernels.values())))


if __name__ == "__main__":
    main(int(sys.argv[1]))
