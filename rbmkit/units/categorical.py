"""Categorical columns: softmax groups with a unit for each category, of which exactly one is on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units.protocol import UnitType, exponential


class Categorical(UnitType):
    """The cumulant function is the log-sum-exp, and the means are the softmax."""

    def _per_column(self, ufunc: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        return ufunc.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=-1)

    def _per_unit(self, values: NDArray[Any]) -> NDArray[Any]:
        return values.repeat(self.sizes, axis=-1)

    def cumulants(self, fields: Floats) -> Floats:
        largest = self._per_column(np.maximum, fields)
        odds = np.exp(fields - self._per_unit(largest))
        return np.asarray(largest + np.log(self._per_column(np.add, odds)))

    def means(self, fields: Floats) -> Floats:
        return np.asarray(np.exp(fields - self._per_unit(self.cumulants(fields))))

    def sample(self, fields: Floats, keys: Keys) -> Floats:
        """The Gumbel-max trick. A tie goes to the first unit."""
        scores = fields - np.log(exponential(keys, self.units))
        is_best = scores == self._per_unit(self._per_column(np.maximum, scores))
        priorities = np.arange(len(self.units), 0, -1)
        ranks = is_best * priorities
        winners = self._per_unit(self._per_column(np.maximum, ranks))
        return np.asarray(ranks == winners, fields.dtype)

    def fields(self, means: Floats) -> Floats:
        return np.log(means)

    def entropies(self, means: Floats) -> Floats:
        return np.asarray(entr(means))

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        return self.sizes.astype(float), np.ones(len(self.sizes))
