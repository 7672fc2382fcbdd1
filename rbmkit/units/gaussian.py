"""Gaussian units, whose variance given the other layer is 1.

A column's value is its unit times a standard deviation, whose log is the type's extra parameter.
Z does not depend on it, so its likelihood gradient needs no samples from the model, and every
training method follows that gradient.
"""

from math import log, pi

import numpy as np

from rbmkit.core.keys import Keys, fold
from rbmkit.core.params import Floats, Params
from rbmkit.units.protocol import UnitType, exponential, uniform

LOG_ROOT_TWO_PI = log(2 * pi) / 2
# In a column with many equal values the learned standard deviation would fall without end, so it is
# kept within these multiples of the data's own.
MIN_LOG_SCALE, MAX_LOG_SCALE = log(0.05), log(20)
# One update raises a log scale by at most this.
MAX_STEP = 1.0
# Sums over a unit's values reach this many standard deviations beyond its possible means.
TAIL_WIDTH = 6


class Gaussian(UnitType):
    """The energy and the cumulant function are both quadratic, and the mean is the field."""

    is_continuous = True

    def cumulants(self, fields: Floats) -> Floats:
        return fields**2 / 2

    def means(self, fields: Floats) -> Floats:
        return fields

    def sample(self, fields: Floats, keys: Keys) -> Floats:
        """The Box-Muller transform."""
        positions = np.arange(len(self.units))
        radius_keys, angle_keys = fold(keys, np.arange(2, dtype=np.uint64)[:, None])
        radii = np.sqrt(2 * exponential(radius_keys, positions))
        return np.asarray(fields + radii * np.sin(pi * (uniform(angle_keys, positions) - 0.5)))

    def fields(self, means: Floats) -> Floats:
        return means

    def entropies(self, means: Floats) -> Floats:
        return np.full_like(means, LOG_ROOT_TWO_PI)

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        """The integers around every mean that discrete hidden units can give the unit.

        A normal density of variance 1 sums to 1 over the integers, within 2·exp(−2π²) = 5e-9. So
        does any mixture of such densities, which makes the sum as good as the integral.
        """
        weights, bias = params.weights[self.units], params.visible_bias[self.units]
        low = np.floor(bias + np.minimum(weights, 0).sum(axis=1, dtype=float) - TAIL_WIDTH)
        high = np.ceil(bias + np.maximum(weights, 0).sum(axis=1, dtype=float) + TAIL_WIDTH)
        return high - low + 1, low

    def variances(self, means: Floats) -> Floats:
        return np.ones_like(means)

    def energies(self, values: Floats) -> Floats:
        return values**2 / 2 + LOG_ROOT_TWO_PI

    def log_scales(self) -> Floats:
        return self.extras

    def initial_extras(self) -> Floats:
        return np.zeros(len(self.units))

    def accepts(self, extras: Floats) -> bool:
        return bool((abs(extras) <= 2 * MAX_LOG_SCALE).all())

    def step_extras(self, values: Floats, fields: Floats, rate: float) -> Floats:
        """A step against the gradient of the loss, divided by an estimate of its curvature.

        That is the inputs' mean square in the standardised data. The batch's own would damp just
        the steps that meet a rare, large value, and the scale would fall far below its optimum.
        """
        gradient = 1 - np.mean(values * (values - fields), axis=0)
        step = np.maximum(rate * gradient / (1 + np.exp(-2 * self.extras)), -MAX_STEP)
        return np.asarray(np.clip(self.extras - step, MIN_LOG_SCALE, MAX_LOG_SCALE))
