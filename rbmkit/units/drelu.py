"""Double rectified linear units (Tubiana, Cocco & Monasson, 2019), for hidden layers.

With h₊ = max(h, 0) and h₋ = min(h, 0), the energy is ½γ₊h₊² + ½γ₋h₋² + θ₊h₊ + θ₋h₋. In the field x,
a unit is thus a mix of two truncated Gaussians. On the side ±, |h|·√γ is the excess of a standard
normal variable over z = ±(θ − x) / √γ, and the side's mass is M(z) / √γ, where M is Mills's ratio.

Equal sides give a Gaussian unit. θ₊ above θ₋ gives a unit that stays near zero, and θ₊ below θ₋ one
with two modes, like a spin. The extras are the rows γ₊, γ₋, θ₊ and θ₋.
"""

from math import log, pi

import numpy as np
from scipy.special import erfcx, expit, log_ndtr, ndtri_exp

from rbmkit.core.keys import Keys, fold
from rbmkit.core.params import Floats, Params
from rbmkit.units.protocol import UnitType, exponential, uniform

PARAM_NAMES = ("gamma_plus", "gamma_minus", "theta_plus", "theta_minus")
MAX_PARAM = 1e6
# Training keeps each log γ, and each θ's distance from the mean of both, within these bounds.
MAX_LOG_GAMMA = 2.0
MAX_KINK = 4.0
BISECTIONS = 50
# The signs of the two sides, along an axis that comes before that of the units.
SIDES = np.array([[1.0], [-1.0]])


def log_mills_ratio(z: Floats) -> Floats:
    """log P(t > z) − log φ(z), for a standard normal t."""
    above = np.log(erfcx(np.maximum(z, 0) / 2**0.5)) + log(pi / 2) / 2
    return np.asarray(np.where(z > 0, above, log_ndtr(-z) + z**2 / 2 + log(2 * pi) / 2))


class DoubleRelu(UnitType):
    """The mean is a smooth function of the field that is nearly linear at both ends."""

    is_continuous = True

    @property
    def _scales(self) -> Floats:
        return np.asarray(self.extras[:2] ** -0.5)

    def _sides(self, fields: Floats) -> tuple[Floats, Floats]:
        """The threshold z and the log mass of each side."""
        z = SIDES * (self.extras[2:] - fields[..., None, :]) * self._scales
        return z, log_mills_ratio(z) + np.log(self._scales)

    def statistics(self, fields: Floats) -> Floats:
        """The means of h₊²/2, h₋²/2, h₊ and h₋, which the extras multiply in the energy."""
        z, logs = self._sides(fields)
        shares = expit(logs - logs[..., ::-1, :])
        excess = np.exp(-log_mills_ratio(z)) - z
        squares = shares * self._scales**2 * (1 - z * excess) / 2
        return np.concatenate([squares, SIDES * shares * self._scales * excess], axis=-2)

    def cumulants(self, fields: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._sides(fields)[1], axis=-2))

    def means(self, fields: Floats) -> Floats:
        return np.asarray(self.statistics(fields)[..., 2:, :].sum(axis=-2), fields.dtype)

    def sample(self, fields: Floats, keys: Keys) -> Floats:
        """Choose a side, and invert the distribution function of its truncated normal."""
        (z, logs) = self._sides(fields)
        positions = np.arange(len(self.units))
        side_keys, size_keys = fold(keys, np.arange(2, dtype=np.uint64)[:, None])
        is_plus = uniform(side_keys, positions) <= expit(logs[:, 0] - logs[:, 1])
        z = np.where(is_plus, z[:, 0], z[:, 1])
        excess = -ndtri_exp(log_ndtr(-z) - exponential(size_keys, positions)) - z
        values = np.maximum(excess, 0) * np.where(is_plus, *SIDES * self._scales)
        return np.asarray(values, fields.dtype)

    def fields(self, means: Floats) -> Floats:
        """By bisection. The mean rises with the field, and lies near one of the sides' lines."""
        gammas = self.extras[:2].max(axis=0)
        thetas = abs(self.extras[2:]).max(axis=0)
        step = gammas * (abs(means) + 2 * self._scales.max(axis=0)) + thetas
        fields: Floats = np.zeros_like(step)
        for _ in range(BISECTIONS):
            step = step / 2
            fields += step * np.sign(means - self.means(fields))
        return fields

    def variances(self, means: Floats) -> Floats:
        return self.variances_at(self.fields(means))

    def variances_at(self, fields: Floats) -> Floats:
        halves, means = (x.sum(axis=-2) for x in np.split(self.statistics(fields), 2, axis=-2))
        return np.asarray(2 * halves - means**2)

    def entropies(self, means: Floats) -> Floats:
        fields = self.fields(means)
        return np.asarray(self.cumulants(fields) - fields * means + self.energies(means))

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        raise ValueError("dReLU units have no levels, and can only be hidden.")

    def energies(self, values: Floats) -> Floats:
        gammas, thetas = (np.where(values > 0, *own) for own in np.split(self.extras, 2))
        return np.asarray(gammas * values**2 / 2 + thetas * values)

    def initial_extras(self) -> Floats:
        return np.repeat([[1.0], [1.0], [0.0], [0.0]], len(self.units), axis=1)

    def accepts(self, extras: Floats) -> bool:
        return bool((abs(extras) <= MAX_PARAM).all() and (extras[:2] >= 1 / MAX_PARAM).all())

    def step_shapes(self, statistics: Floats, weights: Floats, rate: float) -> Floats:
        """The extras after a step against Σ weights · statistics, which is the loss's gradient.

        The weights set a unit's scale and the bias its position, so only the sides' differences
        are learned. As in Adam, a step is the gradient over its own root mean square.
        """
        gammas, thetas = np.split(self.extras, 2)
        curvature = np.einsum("rkj,kj->rj", statistics[:, :2], np.float32(SIDES * gammas))
        steps = []
        for own in (curvature, statistics[:, 2] - statistics[:, 3]):
            terms = weights[:, None] * (own - own.mean(axis=0))
            gradient = terms.sum(axis=0)
            steps.append(-rate * gradient / np.sqrt((terms**2).sum(axis=0) + gradient**2 + 1e-12))
        ratio = np.log(gammas[0] / gammas[1]) / 2
        kink = (thetas[0] - thetas[1]) / 2
        for step, value, limit in zip(steps, (ratio, kink), (MAX_LOG_GAMMA, MAX_KINK), strict=True):
            step[(abs(value) > limit) & (step * value > 0)] = 0
        return np.vstack([gammas * np.exp(SIDES * steps[0]), thetas + SIDES * steps[1]])
