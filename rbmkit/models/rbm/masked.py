"""The log loss of cells that are masked at random, and predicted by a few steps of mean field.

It is a generalised pseudolikelihood (Huang & Ogata, 2002), taken through the very steps that will
fill in missing values, as in multi-prediction training (Goodfellow et al., 2013).
"""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Density, Gradient
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.predictions import MeanField
from rbmkit.units import Layer

# A row's share of masked cells is MIN_SHARE + (1 − MIN_SHARE) · u^SHARE_POWER, for a uniform u.
# Most rows lose a few cells, and some nearly all.
MIN_SHARE = 0.15
SHARE_POWER = 5
# The loss of a label counts this many times that of an ordinal column, which has more to learn.
LABEL_WEIGHT = 2.0
MIN_PROBABILITY = 1e-7
SCORED_ROWS = 800
MAX_MASKS = 8


def mask(layer: Layer, rows: Floats, key: Key) -> Floats:
    """Weights of rows × columns, positive for the masked cells. An observed cell's mean is 1."""
    rng = np.random.default_rng(key)
    is_observed = ~np.isnan(rows[:, layer.starts])
    shares = MIN_SHARE + (1 - MIN_SHARE) * rng.random((len(rows), 1), np.float32) ** SHARE_POWER
    is_masked = rng.random(is_observed.shape, np.float32) < shares
    return np.ascontiguousarray((is_masked & is_observed) / shares, np.float32)


def log_probabilities(layer: Layer, rows: Floats, means: Floats, weights: Floats) -> Floats:
    """For each row, the weighted sum of the log-probabilities of its cells."""
    logs = rows * np.log(np.maximum(means, MIN_PROBABILITY))
    if (is_bit := layer.units_of("bernoulli")).any():
        off = np.maximum(1 - means[:, is_bit], MIN_PROBABILITY)
        logs[:, is_bit] += (1 - rows[:, is_bit]) * np.log(off)
    cells = np.add.reduceat(logs, layer.starts, axis=1)
    return np.asarray(np.sum(weights * cells, axis=1, dtype=np.float64, where=weights > 0))


def masked_scores(model: Density, rows: Rows, rates: Floats, key: Key) -> tuple[Floats, Floats]:
    """Each row's generalised pseudo-log-likelihood, and the same for independent columns."""
    layer = model.visible
    rows = model.visible.unpack(rows)
    means = MeanField(model, rates).steps.means(rows, weights := mask(layer, rows, key))[0]
    independent = log_probabilities(layer, rows, rates[None], weights)
    return log_probabilities(layer, rows, means, weights), independent


def held_out_scores(model: Density, rows: Rows, rates: Floats, key: Key) -> Floats:
    """The scores that decide early stopping. Few rows are masked several times, for less noise."""
    n_masks = min(SCORED_ROWS // len(rows) + 1, MAX_MASKS)
    scores = masked_scores(model, rows.repeat(n_masks, axis=0), rates, key)[0]
    return np.asarray(scores.reshape(len(rows), n_masks).mean(axis=1))


@dataclass(frozen=True)
class MaskedPrediction:
    """Minimise the log loss of masked cells. Missing ones are inferred beside them, at no loss.

    The state is the data's base rates, from which the steps start.
    """

    takes_missing = True

    def init(self, model: Density, data: Batches, key: Key) -> Floats:
        return data.base_rates

    def step(self, model: Density, batch: Rows, state: Floats, key: Key) -> tuple[Gradient, Floats]:
        layer = model.visible
        rows = model.visible.unpack(batch)
        emphasis = np.full(len(layer.sizes), LABEL_WEIGHT if layer.ordinals.smooth else 1, "f4")
        emphasis[list(layer.ordinals.smooth)] = 1
        weights = mask(layer, rows, key) * (emphasis / len(rows))
        return MeanField(model, state).steps.gradient(rows, weights), state
