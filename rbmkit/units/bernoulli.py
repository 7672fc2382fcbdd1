"""One unit, which is 0 or 1."""

import numpy as np
from scipy.special import entr, expit, logit

from rbmkit.core.params import Floats, Indices


def cumulants(fields: Floats, sizes: Indices) -> Floats:
    return np.asarray(np.maximum(fields, 0) + np.log1p(np.exp(-abs(fields))))


def means(fields: Floats, sizes: Indices) -> Floats:
    return np.asarray(expit(fields))


def fields(means: Floats) -> Floats:
    return np.asarray(logit(means))


def entropies(means: Floats) -> Floats:
    return np.asarray(entr(means) + entr(1 - means))


def levels(sizes: Indices, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
    return np.full(len(sizes), 2.0), np.zeros(len(sizes))
