"""Missing values by a few steps of mean field, for models that were trained through those steps.

Such a model is a recurrent network with the weights of an RBM (Goodfellow et al., 2013; Raiko et
al., 2014). Its own steps give calibrated conditionals, and the RBM's exact ones need not. Arrays
here are units × rows, so that the sums over a column's units run along whole vectors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends import sums
from rbmkit.backends.protocols import EnergyModel
from rbmkit.backends.sums import Query
from rbmkit.core.bits import slices
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats
from rbmkit.inference.conditionals import Answer

# Inferred means count for only this share of an observed value. The hidden units can then tell that
# a value is missing, and be less sure of the others. Stored models depend on both numbers.
N_STEPS, DAMPING = 3, 0.5
# Rows are taken in chunks of about this many cells, which stay in the cache.
CHUNK_CELLS = 2**17
# Lower fields are raised to this, because subnormal probabilities are slow to multiply.
MIN_FIELD = -30.0


@dataclass(frozen=True, eq=False)
class Step:
    """The visible means that went in, the hidden means, and each column's means given those."""

    inputs: Floats
    hidden: Floats
    outputs: Floats


@dataclass(frozen=True, eq=False)
class MeanField:
    """Answers queries as a `Posterior` does. Missing units start at their base ``rates``."""

    model: EnergyModel
    rates: Floats

    @cached_property
    def weights(self) -> tuple[Floats, Floats]:
        """W and its transpose, each contiguous."""
        W = self.model.params.weights
        return np.ascontiguousarray(W), np.ascontiguousarray(W.T)

    def per_unit(self, values: NDArray[np.generic]) -> Floats:
        return values.repeat(self.model.visible.sizes, axis=0)  # type: ignore[return-value]

    def column_sums(self, values: Floats) -> Floats:
        return np.asarray(self.model.visible.column_indicators @ values)

    def _column_means(self, fields: Floats) -> Floats:
        """The softmax of each column. A Bernoulli unit competes with a field of zero."""
        layer = self.model.visible
        is_bit = layer.columns_of("bernoulli")
        largest = fields[layer.starts]
        largest[is_bit] = np.maximum(largest[is_bit], 0)
        for k in np.flatnonzero(layer.sizes > 1).tolist():
            fields[(start := layer.starts[k]) : start + layer.sizes[k]].max(axis=0, out=largest[k])
        odds = fields - self.per_unit(largest)
        totals = self.column_sums(np.exp(np.maximum(odds, MIN_FIELD, out=odds), out=odds))
        totals[is_bit] += np.exp(-largest[is_bit])
        odds *= self.per_unit(1 / totals)
        return np.asarray(odds)

    def unroll(self, values: Floats, is_free: Floats) -> list[Step]:
        """``is_free`` is 1 for the units to infer and otherwise 0. ``values`` holds no NaN."""
        (W, transposed), (_, b, c) = self.weights, self.model.params.arrays
        fixed, means = values * (1 - is_free), self.rates.astype(np.float32)[:, None]
        steps = []
        for _ in range(N_STEPS):
            inputs = fixed + is_free * (DAMPING * means)
            hidden = 0.5 + 0.5 * np.tanh(
                0.5 * (self.model.product(transposed, inputs) + c[:, None])
            )
            means = self._column_means(self.model.product(W, hidden) + b[:, None])
            steps.append(Step(inputs, hidden, means))
        return steps

    def means(self, rows: Floats, side: sums.Side = "visible") -> Floats:
        """For rows × units with NaN where missing: the means of one layer, as rows × units."""
        parts = []
        for part in slices(len(rows), CHUNK_CELLS // rows.shape[1] + 16):
            is_free = np.isnan(values := np.ascontiguousarray(rows[part].T))
            last = self.unroll(np.where(is_free, 0, values), is_free.astype(np.float32))[-1]
            parts.append(
                np.where(is_free, last.outputs, values) if side == "visible" else last.hidden
            )
        return np.concatenate([part.T for part in parts])

    def draw(self, rows: Floats, key: Key) -> Floats:
        """Draw the missing columns one at a time in a random order, each given those before it."""
        layer, rows, rng = self.model.visible, rows.copy(), np.random.default_rng(key)
        is_missing = np.isnan(rows[:, layer.starts])
        order = np.argsort(np.where(is_missing, rng.random(is_missing.shape), 2), axis=1)
        owners, n_missing = np.arange(len(layer.sizes)).repeat(layer.sizes), is_missing.sum(axis=1)
        for turn in range(n_missing.max(initial=0)):
            own = np.flatnonzero(n_missing > turn)
            means = self.means(rows[own]).clip(np.exp(MIN_FIELD), 1 - 2**-24)
            drawn = layer.sample_inputs(layer.fields(means), row_keys(fold(key, turn), len(own)))
            rows[own] = np.where(owners == order[own, turn, None], drawn, rows[own])
        return rows

    def ask(self, rows: Floats, query: Query) -> Answer:
        """Means or draws. Mean field gives no log mass."""
        zeros = np.zeros(len(rows))
        means = self.means(rows, query.means_of) if query.means_of else np.zeros((len(rows), 0))
        draws = rows.repeat(query.n_draws, axis=0)
        for part in slices(len(draws), 8 * CHUNK_CELLS // rows.shape[1] + 16):
            draws[part] = self.draw(draws[part], fold(query.key, part.start))
        draws = draws.reshape(len(rows), query.n_draws, rows.shape[1])
        return Answer(zeros + np.nan, zeros, zeros, means, draws)
