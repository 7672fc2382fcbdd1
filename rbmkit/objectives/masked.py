"""The log loss of cells that are masked at random, and predicted by a few steps of mean field.

It is a generalised pseudolikelihood (Huang & Ogata, 2002), taken through the very steps that will
fill in missing values, as in multi-prediction training (Goodfellow et al., 2013).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from rbmkit.backends.protocols import EnergyModel, Gradient
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.mean_field import DAMPING, MeanField

# A row's share of masked cells is MIN_SHARE + (1 − MIN_SHARE) · u^SHARE_POWER, for a uniform u.
# Most rows lose a few cells, and some nearly all.
MIN_SHARE, SHARE_POWER = 0.15, 5
# The loss of a label counts this many times that of an ordinal column, which has more to learn.
LABEL_WEIGHT = 2.0
MIN_PROBABILITY = 1e-7
SCORED_ROWS, MAX_MASKS = 800, 8


@dataclass(frozen=True, eq=False)
class Masking:
    """Some rows with cells masked, as units × rows.

    ``is_free`` is 1 where a unit is masked or missing. ``weights`` is columns × rows, and is 0 but
    for the masked cells; on average it is 1 for an observed cell.
    """

    values: Floats
    is_free: Floats
    weights: Floats

    @classmethod
    def of(cls, field: MeanField, rows: Rows, key: Key) -> "Masking":
        layer, rng = field.model.visible, np.random.default_rng(key)
        values = np.ascontiguousarray(layer.unpack(rows).T)
        is_missing = np.isnan(values[layer.starts])
        shares = MIN_SHARE + (1 - MIN_SHARE) * rng.random(len(rows), np.float32) ** SHARE_POWER
        is_masked = rng.random(is_missing.shape, np.float32) < shares
        is_free = field.per_unit((is_masked | is_missing).astype(np.float32))
        return cls(np.fmax(values, 0), is_free, (is_masked & ~is_missing) / shares)

    def log_probabilities(self, field: MeanField, means: Floats) -> Floats:
        """For each row, the weighted sum of the log-probabilities of its masked cells."""
        is_bit = field.model.visible.units_of("bernoulli")
        logs = self.values * np.log(np.maximum(means, MIN_PROBABILITY))
        logs[is_bit] += xlogy(
            1 - self.values[is_bit], np.maximum(1 - means[is_bit], MIN_PROBABILITY)
        )
        return np.asarray(np.sum(self.weights * field.column_sums(logs), axis=0, dtype=np.float64))


def masked_scores(model: EnergyModel, rows: Rows, rates: Floats, key: Key) -> tuple[Floats, Floats]:
    """Each row's generalised pseudo-log-likelihood, and the same for independent columns."""
    masking = Masking.of(field := MeanField(model, rates), rows, key)
    means = field.unroll(masking.values, masking.is_free)[-1].outputs
    independent = masking.log_probabilities(field, rates.astype(np.float32)[:, None])
    return masking.log_probabilities(field, means), independent


def held_out_scores(model: EnergyModel, rows: Rows, rates: Floats, key: Key) -> Floats:
    """The scores that decide early stopping. Few rows are masked several times, for less noise."""
    n_masks = min(SCORED_ROWS // len(rows) + 1, MAX_MASKS)
    scores = masked_scores(model, rows.repeat(n_masks, axis=0), rates, key)[0]
    return np.asarray(scores.reshape(len(rows), n_masks).mean(axis=1))


@dataclass(frozen=True)
class MaskedPrediction:
    """Minimise the log loss of masked cells. Missing ones are inferred beside them, at no loss.

    The state is the data's base rates, from which the steps start.
    """

    needs_binary_hidden = takes_missing = True

    def init(self, model: EnergyModel, data: Batches, key: Key) -> Floats:
        return data.base_rates

    def step(
        self, model: EnergyModel, batch: Rows, state: Floats, key: Key
    ) -> tuple[Gradient, Floats]:
        masking = Masking.of(field := MeanField(model, state), batch, key)
        is_ordinal = np.isin(np.arange(len(masking.weights)), list(model.visible.ordinals.smooth))
        emphasis = np.where(is_ordinal | ~is_ordinal.any(), 1, LABEL_WEIGHT).astype(np.float32)
        weights = masking.weights * emphasis[:, None] / len(batch)
        return backpropagate(field, masking, weights), state


def backpropagate(field: MeanField, masking: Masking, weights: Floats) -> Params:
    """The gradient of the log loss with these ``weights`` of the cells, back through the steps."""
    (W, transposed), product = field.weights, field.model.product
    steps = field.unroll(masking.values, masking.is_free)
    total = Params(W, *field.model.params.arrays[1:]).map(np.zeros_like)
    by_weights, by_visible, by_hidden = total.arrays
    # Each delta is the derivative of the loss by a layer's fields.
    visible_delta = field.per_unit(weights) * (steps[-1].outputs - masking.values)
    for step, before in zip(steps[::-1], [*steps[-2::-1], None], strict=True):
        hidden_delta = product(transposed, visible_delta) * step.hidden * (1 - step.hidden)
        by_weights += product(visible_delta, step.hidden.T)
        by_weights += product(step.inputs, hidden_delta.T)
        by_visible += np.einsum("ir->i", visible_delta)
        by_hidden += np.einsum("jr->j", hidden_delta)
        if before:
            pull = product(W, DAMPING * hidden_delta) * masking.is_free * before.outputs
            visible_delta = pull - before.outputs * field.per_unit(field.column_sums(pull))
    return total
