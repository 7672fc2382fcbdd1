"""The sweep of `kernels/pairwise/chains.h` as its equations: the oracle of that kernel's tests.

It draws the same random numbers, so chains can be compared draw for draw.
"""

import numpy as np

from rbmkit.backends.protocols import ChainRun
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Keys, fold, row_keys, uniform
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer


def run_chains(params: Params, layer: Layer, run: ChainRun) -> tuple[Rows, Floats]:
    """`Density.run_chains`, at log f(v; β) = (1 − β) b₀·v + β (b·v + v·J v / 2)."""
    J, b, _ = params.arrays
    v = layer.unpack(run.start).astype(np.float64)
    is_free = layer.unpack(run.clamp.free) > 0 if run.clamp else np.ones(v.shape, bool)
    b0 = run.base.visible_bias if run.base else b
    betas = np.ones(run.n_steps + 1) if run.betas is None else run.betas
    columns = np.split(np.arange(layer.n_units), layer.starts[1:])
    log_weights = np.zeros(len(v))
    for step in range(run.n_steps):
        beta = betas[step + 1]
        change = beta - betas[step]
        log_weights += change * np.sum(v * (b - b0 + v @ J / 2), axis=1)
        key = fold(run.key, step)
        noise = _noise(layer, fold(key, run.clamp.keys) if run.clamp else row_keys(key, len(v)))
        # The reverse of a sweep takes the columns in the opposite order.
        for units in columns[::-1] if change < 0 else columns:
            fields = (1 - beta) * b0[units] + beta * (b[units] + v @ J[:, units])
            scores = fields + noise[:, units]
            is_bit = layer.units_of("bernoulli")[units[0]]
            drawn = scores > 0 if is_bit else np.eye(len(units))[scores.argmax(axis=1)]
            v[:, units] = np.where(is_free[:, units], drawn, v[:, units])
    return bits.pack(v), log_weights


def _noise(layer: Layer, keys: Keys) -> Floats:
    """A bit is on if its field plus logistic noise is positive, and a group adds Gumbel noise."""
    u = uniform(keys, layer.n_units).astype(np.float64)
    with np.errstate(divide="ignore"):
        return np.where(layer.units_of("bernoulli"), np.log(u / (1 - u)), -np.log(-np.log(u)))
