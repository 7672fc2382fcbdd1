"""What an RBM adds to `Inference`: exact sums over its hidden layer, and parallel tempering."""

from dataclasses import dataclass, replace

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference import samples, tempering
from rbmkit.inference.cache import LADDER, UNTEMPERED, Inference
from rbmkit.inference.log_z.paths import base_for
from rbmkit.inference.samples import Samples
from rbmkit.inference.sampling import N_KEPT_CHAINS
from rbmkit.inference.tempering import Ladder
from rbmkit.models.rbm.conditionals import RbmPosterior


@dataclass(frozen=True, eq=False)
class RbmInference(Inference):
    model: Model

    def _posterior(self, rates: Floats, key: Key, tolerance: float) -> RbmPosterior:
        return RbmPosterior(self.model, rates, key, tolerance)

    def _untempered(self) -> Rows:
        """The best samples that can be had without parallel tempering."""
        if not self.mixing().mixed:
            return np.asarray(self._anneal(None, None).particles)
        return self.sample(N_KEPT_CHAINS, fold(self.key, UNTEMPERED)).rows

    def ladder(self, n_temperatures: int) -> Ladder:
        """Parallel tempering chains after burn-in, at temperatures that have been adapted."""
        if n_temperatures not in self.cache.ladders:
            # The base is fitted to the model's samples. One at the data's means may lead to no mode
            # but the data's.
            starts = self._untempered()
            base = base_for(self.model, starts, None)
            key = fold(self.key, LADDER)
            ladder = tempering.settle(self.model, base, starts, n_temperatures, key)
            self.cache.ladders[n_temperatures] = ladder
        return self.cache.ladders[n_temperatures]

    def tempered_sample(self, n_temperatures: int, n_samples: int, key: Key) -> Samples:
        """Draw by parallel tempering, or by `sample` if only tempering fails its checks."""
        ladder = self.ladder(n_temperatures)
        tempered = samples.after_tempering(self.model, ladder, self._untempered(), n_samples, key)
        if tempered.warning and not (plain := self.sample(n_samples, key)).warning:
            return replace(plain, warning=ladder.warning)
        return tempered
