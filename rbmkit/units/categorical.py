"""A softmax group: one unit for each category, of which just one is on."""

import numpy as np
from scipy.special import entr

from rbmkit.core.params import Floats, Indices


def cumulants(fields: Floats, sizes: Indices) -> Floats:
    starts = np.cumsum(sizes) - sizes
    largest = np.maximum.reduceat(fields, starts, axis=-1)
    odds = np.exp(fields - np.repeat(largest, sizes, axis=-1))
    return np.asarray(largest + np.log(np.add.reduceat(odds, starts, axis=-1)))


def means(fields: Floats, sizes: Indices) -> Floats:
    return np.exp(fields - np.repeat(cumulants(fields, sizes), sizes, axis=-1))


def fields(means: Floats) -> Floats:
    return np.log(means)


def entropies(means: Floats) -> Floats:
    return np.asarray(entr(means))


def levels(sizes: Indices, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
    return sizes.astype(float), np.ones(len(sizes))
