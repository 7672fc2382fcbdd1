"""Bernoulli units, which are 0 or 1."""

from typing import Any

import numpy as np
from scipy.special import entr, expit, logit

from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units.protocol import Array, UnitType, uniform


class Bernoulli(UnitType):
    """The cumulant function is the softplus, and the mean is the sigmoid."""

    def cumulants(self, fields: Array, xp: Any = np) -> Array:
        return xp.maximum(fields, xp.zeros_like(fields)) + xp.log1p(xp.exp(-abs(fields)))

    def means(self, fields: Array, xp: Any = np) -> Array:
        if xp is np:
            return expit(fields)
        return xp.exp((fields - abs(fields)) / 2) / (1 + xp.exp(-abs(fields)))

    def sample(self, fields: Array, keys: Keys, xp: Any = np) -> Array:
        odds = xp.exp(-abs(fields))
        takes_rarer_state = uniform(keys, self.units, fields.device, xp) * (1 + odds) < odds
        return xp.astype((fields >= 0) != takes_rarer_state, fields.dtype)

    def fields(self, means: Floats) -> Floats:
        return np.asarray(logit(means))

    def entropies(self, means: Floats) -> Floats:
        return np.asarray(entr(means) + entr(1 - means))

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        return np.full(len(self.sizes), 2.0), np.zeros(len(self.sizes))
