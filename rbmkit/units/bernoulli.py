"""Bernoulli units, which are 0 or 1."""

import numpy as np
from scipy.special import entr, expit, logit

from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units.protocol import UnitType, uniform


class Bernoulli(UnitType):
    """The cumulant function is the softplus, and the mean is the sigmoid."""

    def cumulants(self, fields: Floats) -> Floats:
        return np.asarray(np.maximum(fields, 0) + np.log1p(np.exp(-abs(fields))))

    def means(self, fields: Floats) -> Floats:
        return np.asarray(expit(fields))

    def sample(self, fields: Floats, keys: Keys) -> Floats:
        odds = np.exp(-abs(fields))
        takes_rarer_state = uniform(keys, self.units) * (1 + odds) < odds
        return np.asarray((fields >= 0) != takes_rarer_state, fields.dtype)

    def fields(self, means: Floats) -> Floats:
        return np.asarray(logit(means))

    def entropies(self, means: Floats) -> Floats:
        return np.asarray(entr(means) + entr(1 - means))

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        return np.full(len(self.sizes), 2.0), np.zeros(len(self.sizes))
