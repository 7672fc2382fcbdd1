"""The sweep of `kernels/pairwise/chains.h` as its equations: the oracle of that kernel's tests.

It draws the same random numbers, so chains can be compared draw for draw. Along the path of
annealing, with b₀ and c₀ the biases of the base,

    log f(v; β) = b₀·v + β ((b − b₀)·v + v·J v / 2) + Σⱼ softplus(c₀ + β (c − c₀ + v W))ⱼ
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from rbmkit.backends.protocols import ChainRun
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Keys, fold, row_keys, uniform
from rbmkit.core.params import Floats, Params
from rbmkit.models.boltzmann.exclusive import runs_in_couplings
from rbmkit.models.boltzmann.general import parts_of
from rbmkit.units import Layer

HIDDEN_DRAWS, EXCLUSIVE_DRAWS = range(2)


def run_chains(params: Params, layer: Layer, run: ChainRun) -> tuple[Rows, Floats]:
    """`Density.run_chains`."""
    J, b, W, c = parts_of(params)
    b0, c0 = (run.base.visible_bias, run.base.hidden_bias) if run.base else (b, c)
    betas = np.ones(run.n_steps + 1) if run.betas is None else run.betas
    v = layer.unpack(run.start).astype(np.float64)
    is_free = layer.unpack(run.clamp.free) > 0 if run.clamp else np.ones(v.shape, bool)
    is_bit = layer.units_of("bernoulli")
    columns = map(slice, layer.starts, layer.starts + layer.sizes)
    moves = sorted([*runs_in_couplings(J, layer), *columns], key=lambda units: units.start)

    def hidden_fields(beta: float) -> Floats:
        return np.asarray(c0 + beta * (c - c0 + v @ W))

    def log_f(beta: float) -> Floats:
        visible = np.sum(v * (b0 + beta * (b - b0 + v @ J / 2)), axis=1)
        return np.asarray(visible + np.logaddexp(0, hidden_fields(beta)).sum(axis=1))

    log_weights = np.zeros(len(v))
    for step in range(run.n_steps):
        beta = betas[step + 1]
        log_weights += log_f(beta) - log_f(betas[step])
        key = fold(run.key, step)
        keys = fold(key, run.clamp.keys) if run.clamp else row_keys(key, len(v))
        h = _draw_hidden(hidden_fields(beta), keys)
        offsets = b0 + beta * (b - b0 + h @ W.T)
        noise = _noise(layer, keys)
        points = uniform(_for_use(keys, EXCLUSIVE_DRAWS), layer.n_units)
        # The reverse of a sweep makes its moves in the opposite order.
        for units in moves[::-1] if beta < betas[step] else moves:
            others = v.copy()
            others[:, units] = 0
            fields = offsets[:, units] + beta * others @ J[:, units]
            if not is_bit[units.start]:
                drawn = np.eye(fields.shape[1])[np.argmax(fields + noise[:, units], axis=1)]
            elif fields.shape[1] == 1:
                drawn = fields + noise[:, units] > 0
            else:
                drawn = _draw_run(v[:, units], fields, is_free[:, units], points[:, units.start])
            v[:, units] = np.where(is_free[:, units], drawn, v[:, units])
    return bits.pack(v), log_weights


def _for_use(keys: Keys, use: int) -> Keys:
    return fold(keys, np.full(len(keys), use, np.uint64))


def _draw_hidden(fields: Floats, keys: Keys) -> Floats:
    if not fields.size:
        return fields
    hidden = Layer.binary(fields.shape[1])
    return np.asarray(hidden.sample_inputs(fields, _for_use(keys, HIDDEN_DRAWS)))


def _noise(layer: Layer, keys: Keys) -> Floats:
    """A bit is on if its field plus logistic noise is positive, and a group adds Gumbel noise."""
    u = uniform(keys, layer.n_units).astype(np.float64)
    with np.errstate(divide="ignore"):
        return np.where(layer.units_of("bernoulli"), np.log(u / (1 - u)), -np.log(-np.log(u)))


def _draw_run(old: Floats, fields: Floats, is_free: NDArray[np.bool_], points: Floats) -> Floats:
    """One free bit or none, unless two bits are on, or a clamped one."""
    p = softmax(np.c_[np.where(is_free, fields, -np.inf), np.zeros(len(old))], axis=1)
    chosen = np.sum(p.cumsum(axis=1)[:, :-1] < points[:, None], axis=1)
    stays = (old.sum(axis=1) > 1) | np.any((old > 0) & ~is_free, axis=1)
    return np.where(stays[:, None], old, np.eye(p.shape[1])[chosen, :-1])
