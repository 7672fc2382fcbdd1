"""One real unit, with a variance of 1 given the hidden layer.

A column's value is this unit times a learned scale. Z does not depend on the scale, so the
likelihood's gradient for it needs no samples, and every training method follows that.
"""

from math import log, pi

import numpy as np

from rbmkit.core.params import Floats, Indices

LOG_ROOT_TWO_PI = log(2 * pi) / 2
# A column with many equal values would let the scale fall without end. These shares of its spread
# are the least and the most.
LOG_SCALES = log(0.05), log(20)
TAIL_WIDTH = 6


def cumulants(fields: Floats, sizes: Indices) -> Floats:
    return fields**2 / 2


def means(fields: Floats, sizes: Indices) -> Floats:
    return fields


def fields(means: Floats) -> Floats:
    return means


def energies(values: Floats) -> Floats:
    return values**2 / 2 + LOG_ROOT_TWO_PI


def entropies(means: Floats) -> Floats:
    """Less the 1/2 by which the mean energy is above the energy at the mean."""
    return np.full_like(means, LOG_ROOT_TWO_PI)


def levels(sizes: Indices, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
    """The whole numbers around every mean that the unit can have.

    A normal density of variance 1 sums to 1 over them, within 2·exp(−2π²) = 5e-9. So does any
    mixture of such densities, which makes the sum as good as the integral.
    """
    low = np.floor(bias + np.minimum(weights, 0).sum(axis=1, dtype=float) - TAIL_WIDTH)
    high = np.ceil(bias + np.maximum(weights, 0).sum(axis=1, dtype=float) + TAIL_WIDTH)
    return high - low + 1, low


def scale_slopes(values: Floats, fields: Floats) -> Floats:
    """The slope of minus the mean log-likelihood for each log scale, over its rough curvature."""
    slopes = 1 - np.mean(values * (values - fields), axis=0)
    return np.asarray(slopes / (1 + np.mean(values**2, axis=0)))
