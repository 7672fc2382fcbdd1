"""rbmkit's back end. Unlike the peers' times, those of chains include the copies both ways."""

import numpy as np

from benchmarks.gpu import Work
from rbmkit.backends import cuda
from rbmkit.backends.gpu.chains import RbmChains
from rbmkit.backends.gpu.kernels.steps import Step
from rbmkit.backends.gpu.potts import PottsChains
from rbmkit.backends.gpu.training import Progress, Trainer
from rbmkit.backends.protocols import Base, ChainRun
from rbmkit.core import bits
from rbmkit.core.keys import row_keys
from rbmkit.core.params import Params
from rbmkit.units import Layer


def _chains(params):
    return RbmChains(cuda.find_gpu(), Params(*params), Layer.binary(len(params[1])))


def gibbs(params, rows, n_steps):
    chains = _chains(params)
    run = ChainRun(bits.pack(rows), n_steps, 0)
    return Work(lambda: chains.run(run)[0], lambda ends: bits.unpack(ends, rows.shape[1]).mean())


def anneal(params, rows, n_steps):
    _, b, c = params
    chains = _chains(params)
    base = Base(np.zeros_like(b), Layer.binary(len(b)), np.zeros_like(c))
    run = ChainRun(bits.pack(rows), n_steps, 0, base=base, betas=np.linspace(0, 1, n_steps + 1))
    return Work(lambda: chains.run(run)[1], np.mean)


def epoch(params, rows, batch_size, rate):
    gpu = cuda.find_gpu()
    _, b, c = params
    start = Progress([Params(*params)], None, bits.zeros(batch_size, len(c)))
    trainer = Trainer(gpu, start, Layer.binary(len(b)), rows.mean(axis=0), batch_size, 1)
    trainer.reserve_rows(len(rows))
    trainer.put_rows(bits.pack(rows))
    order = np.random.default_rng(0).permutation(len(rows))
    edges = np.arange(0, len(rows) + 1, batch_size)
    n_updates = len(edges) - 1
    marker = gpu.zeros(1)

    def run():
        list(trainer.update(order, edges, row_keys(0, n_updates), [Step(rate, 0)] * n_updates))
        gpu.fetch(marker)

    return Work(run, lambda _: abs(trainer.fetch().planes[0].weights).mean())


def potts(J, b, states, n_steps):
    n_chains, n_columns, n_letters = states.shape
    layer = Layer(["categorical"] * n_columns, [n_letters] * n_columns)
    chains = PottsChains(cuda.find_gpu(), Params(J, b, np.zeros_like(b)), layer)
    run = ChainRun(bits.pack(states.reshape(n_chains, -1)), n_steps, 0)
    return Work(lambda: chains.run(run, None)[0], lambda ends: np.mean(layer.unpack(ends) @ b))
