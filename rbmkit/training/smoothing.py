"""The defaults of training on ordinal columns, whose weights are smooth in the level."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Length
from rbmkit.units.ordinal import Basis


@dataclass(frozen=True, kw_only=True)
class Smoothing:
    """For `SmoothAdam`. The decay is ``decay`` / N, and the updates are ``updates`` · √N.

    Past ``narrow`` columns the decay rises, or the model would grow too sharp for its chains. The
    constants were chosen on the first six tables of `benchmarks/tables`.
    """

    rate: float
    decay: float
    updates: float
    basis: Basis
    momentum: float = Adam.BETA1
    narrow: float = inf
    update_bounds: tuple[int, int] = (1000, 10_000)

    def applied_to(self, defaults: Defaults, facts: Facts) -> Defaults:
        n_updates = float(np.clip(self.updates * facts.n_rows**0.5, *self.update_bounds))
        width = len(facts.batches.layer.sizes) / self.narrow
        decay = self.decay * (1 + width**2) / facts.n_rows
        return replace(
            defaults, learning_rate=self.rate, weight_decay=decay, length=Length.of(n_updates)
        )


SMOOTH = Smoothing(
    rate=0.008,
    decay=5.0,
    narrow=22,
    updates=52.0,
    basis=Basis(trend=2.5, spread=0.5, wave=0.6, single=0.5),
)
