"""Categorical columns: softmax groups with a unit for each category, of which exactly one is on."""

from typing import Any

import numpy as np
from scipy.special import entr

from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units.protocol import Array, UnitType, exponential, take


class Categorical(UnitType):
    """The cumulant function is the log-sum-exp, and the means are the softmax."""

    def _per_column(self, ufunc: np.ufunc, reduction: Any, values: Array, xp: Any) -> Array:
        """Reduce each column's units. The array API has no counterpart of NumPy's ``reduceat``."""
        ends = np.cumsum(self.sizes)
        if xp is np:
            return ufunc.reduceat(values, ends - self.sizes, axis=-1)
        groups = map(slice, (ends - self.sizes).tolist(), ends.tolist())
        return xp.stack([reduction(values[..., group], axis=-1) for group in groups], axis=-1)

    def _per_unit(self, values: Array, xp: Any) -> Array:
        return take(values, np.repeat(np.arange(len(self.sizes)), self.sizes), xp)

    def cumulants(self, fields: Array, xp: Any = np) -> Array:
        largest = self._per_column(np.maximum, xp.max, fields, xp)
        odds = xp.exp(fields - self._per_unit(largest, xp))
        return largest + xp.log(self._per_column(np.add, xp.sum, odds, xp))

    def means(self, fields: Array, xp: Any = np) -> Array:
        return xp.exp(fields - self._per_unit(self.cumulants(fields, xp), xp))

    def sample(self, fields: Array, keys: Keys, xp: Any = np) -> Array:
        """The Gumbel-max trick. A tie goes to the first unit."""
        scores = fields - xp.log(exponential(keys, self.units, fields.device, xp))
        is_best = scores == self._per_unit(self._per_column(np.maximum, xp.max, scores, xp), xp)
        priorities = xp.arange(len(self.units), 0, -1, device=fields.device)
        ranks = xp.astype(is_best, xp.int64) * priorities
        winners = self._per_unit(self._per_column(np.maximum, xp.max, ranks, xp), xp)
        return xp.astype(ranks == winners, fields.dtype)

    def fields(self, means: Floats) -> Floats:
        return np.log(means)

    def entropies(self, means: Floats) -> Floats:
        return np.asarray(entr(means))

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        return self.sizes.astype(float), np.ones(len(self.sizes))
