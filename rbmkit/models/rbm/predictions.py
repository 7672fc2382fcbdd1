"""Missing values by a few steps of mean field, for models that were trained through those steps.

Such a model is a recurrent network with the weights of an RBM (Goodfellow et al., 2013; Raiko et
al., 2014). Its own steps give calibrated conditionals, and the RBM's exact ones need not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.backends.sums import Query
from rbmkit.core.bits import slices
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats
from rbmkit.inference.conditionals import Answer
from rbmkit.models.rbm.native import NativeModel
from rbmkit.models.rbm.network import MeanFieldSteps

# Inferred means count for only this share of an observed value. The hidden units can then tell that
# a value is missing, and be less sure of the others. Stored models depend on both numbers.
N_STEPS = 2
DAMPING = 0.5
# Draws are made in chunks of about this many units.
CHUNK_CELLS = 2**20
MIN_PROBABILITY = 1e-13
# In squared bins: the variance that comes of sharing a value between two levels (1/6) and of
# drawing it within a bin (1/12), and that below which it matters. A draw keeps at least MIN_SHARE.
BLUR = 1 / 4
NARROW = 2.0
MIN_SHARE = 0.1


def _sharpened(
    drawn: Floats, means: Floats, wide: Sequence[int], rng: np.random.Generator
) -> Floats:
    """Take the blur of the bins out of draws from narrow distributions, by moving them inwards.

    Such a draw is then shared between two levels, as an observed number is.
    """
    levels = np.arange(means.shape[1])
    center = np.sum(means * levels, axis=1)
    variance = np.sum(means * (levels - center[:, None]) ** 2, axis=1) + 1 / 12
    offsets = (level := drawn.argmax(axis=1)) + rng.uniform(-0.5, 0.5, len(drawn)) - center
    places = center + offsets * np.sqrt(np.maximum(1 - BLUR / variance, MIN_SHARE))
    is_free = np.isin([level, np.floor(places), np.ceil(places)], wide).all(axis=0)
    shared = np.maximum(1 - abs(places[:, None] - levels), 0)
    return np.where((is_free & (variance < NARROW))[:, None], shared, drawn)


@dataclass(frozen=True, eq=False)
class MeanField:
    """Answers queries as a `Posterior` does. Missing units start at their base ``rates``."""

    model: Density
    rates: Floats

    interpolates: ClassVar[bool] = True

    @cached_property
    def steps(self) -> MeanFieldSteps:
        assert isinstance(self.model, NativeModel)
        return MeanFieldSteps(self.model, self.rates.astype(np.float32), N_STEPS, DAMPING)

    def draw(self, rows: Floats, key: Key) -> Floats:
        """Draw the missing columns one at a time in a random order, each given those before it."""
        layer = self.model.visible
        rows = rows.copy()
        rng = np.random.default_rng(key)
        is_missing = np.isnan(rows[:, layer.starts])
        order = np.argsort(np.where(is_missing, rng.random(is_missing.shape), 2), axis=1)
        owners = np.arange(len(layer.sizes)).repeat(layer.sizes)
        n_missing = is_missing.sum(axis=1)
        for turn in range(n_missing.max(initial=0)):
            own = np.flatnonzero(n_missing > turn)
            means = self.steps.means(rows[own])[0].clip(MIN_PROBABILITY, 1 - 2**-24)
            drawn = layer.sample_inputs(layer.fields(means), row_keys(fold(key, turn), len(own)))
            for k, levels in layer.ordinals.smooth.items():
                at = np.flatnonzero(order[own, turn] == k)
                units = owners == k
                if levels.wide and len(at):
                    cells = np.ix_(at, units)
                    drawn[cells] = _sharpened(drawn[cells], means[cells], levels.wide, rng)
            rows[own] = np.where(owners == order[own, turn, None], drawn, rows[own])
        return rows

    def ask(self, rows: Floats, query: Query) -> Answer:
        """Means or draws. Mean field gives no log mass."""
        zeros = np.zeros(len(rows))
        means: Floats = np.zeros((len(rows), 0))
        if query.means_of:
            means = self.steps.means(rows)[query.means_of == "hidden"]
        draws = rows.repeat(query.n_draws, axis=0)
        for part in slices(len(draws), CHUNK_CELLS // rows.shape[1] + 1):
            draws[part] = self.draw(draws[part], fold(query.key, part.start))
        draws = draws.reshape(len(rows), query.n_draws, rows.shape[1])
        return Answer(zeros + np.nan, zeros, zeros, means, draws)
