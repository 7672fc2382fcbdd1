"""The fixed-point chains, stated in NumPy: integer weights, float64 fields and 52-bit numbers."""

import numpy as np
from scipy.special import expit, softmax

from rbmkit.core.keys import fold, row_keys
from rbmkit.core.params import Params

GROUP_STREAM = 2**32 - 1


def rounded(params, scale):
    """The model that the chains follow. The scale is 8192 over a whole number."""
    integers = np.rint(np.float32(params.weights) * np.float32(scale)).astype(np.int64)
    b, c = (np.float32(bias).astype(float) for bias in params.arrays[1:])
    return Params(integers * round(8192 / scale) / 8192, b, c)


def words(keys, n_words):
    low, salt = keys.astype(np.uint32)[:, None], (keys >> 32).astype(np.uint32)[:, None]
    x = low + np.arange(n_words, dtype=np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15) ^ salt) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


def uniforms(keys, halves):
    """Fifteen bits from each of ``halves``, and 37 more from the draw's own key."""
    suffixes = fold(keys[:, None], np.arange(halves.shape[1], dtype=np.uint64)) >> 27
    return ((halves >> 1) * 2.0**37 + suffixes + 0.5) / 2**52


def draw_units(fields, keys, is_free):
    """Only free units take numbers from a chain's stream. The others are left off."""
    n_units = fields.shape[1]
    u = uniforms(keys, words(keys, n_units // 2 + 1).view(np.uint16))
    places = np.maximum(np.cumsum(is_free, axis=1) - 1, 0)
    return is_free & (np.take_along_axis(u, places, axis=1) > expit(-fields))


def draw_visible(fields, keys, is_free, groups):
    is_bernoulli = np.ones(fields.shape[1], bool)
    for group in groups:
        is_bernoulli[group] = False
    states = draw_units(fields, keys, is_free & is_bernoulli)
    keys = fold(keys, np.array([GROUP_STREAM], np.uint64))
    u, places = uniforms(keys, words(keys, len(groups)) >> 16), np.zeros(len(keys), int)
    for group in groups:
        own = u[np.arange(len(u)), places][:, None]
        levels = (softmax(fields[:, group], axis=1).cumsum(axis=1) <= own).sum(axis=1)
        states[:, group] = levels[:, None] == np.arange(group.stop - group.start)
        places += is_free[:, group.start]
    return states


def chains(params, start, betas, key, groups=(), base=(0, 0), clamp=None, from_hidden=False):
    """The visible states before and after each sweep. ``clamp`` is a mask and the chains' keys."""
    (W, b, c), n_chains = params.arrays, len(start)
    b0, c0 = (np.float32(bias).astype(float) for bias in base)
    is_free, chain_keys = clamp or (np.ones((n_chains, len(b)), bool), None)

    def keys(half_sweep):
        own = fold(key, half_sweep)
        return row_keys(own, n_chains) if chain_keys is None else fold(own, chain_keys)

    path = [np.zeros(is_free.shape) if from_hidden else start]
    for step, beta in enumerate(np.float32(betas[1:]).astype(float)):
        fields = (1 - beta) * c0 + beta * (c + path[-1] @ W)
        h = draw_units(fields, keys(2 * step), np.ones(fields.shape, bool))
        h = start if from_hidden and step == 0 else h
        fields = (1 - beta) * b0 + beta * (b + h @ W.T)
        drawn = draw_visible(fields, keys(2 * step + 1), is_free, groups)
        path.append(np.where(is_free, drawn, path[-1]))
    return path


def log_score(params, base, beta, v):
    """log f(v; β) on the geometric path."""
    (W, b, c), (b0, c0), beta = params.arrays, base, float(np.float32(beta))
    fields = (1 - beta) * c0 + beta * (c + v @ W)
    return v @ ((1 - beta) * b0 + beta * b) + np.logaddexp(0, fields).sum(axis=1)


def log_weights(params, coarse, base, betas, path):
    """From the model to the ``coarse`` one, along that one's path, and back."""
    total = log_score(params, base, betas[-1], path[-1]) - log_score(
        params, base, betas[0], path[0]
    )
    for beta, before, after in zip(betas[1:], path[:-1], path[1:], strict=True):
        total += log_score(coarse, base, beta, before) - log_score(coarse, base, beta, after)
    return total
