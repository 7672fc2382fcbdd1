"""Adam for couplings that have a rate and a penalty of their own, or are smooth in the level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.backends.padded import padded_rows
from rbmkit.backends.protocols import AdamStep, ColumnSettings, Gradient, Trainable
from rbmkit.core.params import Floats
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.models.boltzmann.model import Pairs
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.optimizers.smooth import SmoothAdam, SmoothState
from rbmkit.units import Layer
from rbmkit.units.ordinal import N_TRENDS


@dataclass(frozen=True, kw_only=True)
class Couplings:
    """How the couplings move: at ``gain`` times the rate, and against a penalty.

    Its slope is ``l1`` · σᵢ σⱼ / (1 + (J / ``reach``)²), with σ a unit's standard deviation. So
    it removes the couplings that noise could explain, and hardly shrinks the others.
    """

    gain: float
    l1: float
    reach: float
    min_variance: float

    def deviations(self, variances: Floats) -> Floats:
        """Without a floor, one row in which two rare units meet would couple them strongly."""
        return np.asarray(np.sqrt(variances + self.min_variance), np.float32)


@dataclass(frozen=True, kw_only=True)
class CoupledAdam(Adam):
    """The weight decay is that of the hidden units."""

    couplings: Couplings

    def _adjusted(self, step: AdamStep) -> AdamStep:
        rates = step.visible_offset
        deviations = self.couplings.deviations(rates * (1 - rates))
        settings = np.zeros((3, len(step.hidden_offset)), np.float32)
        gains, decays, l1s = settings
        gains[: len(rates)] = self.couplings.gain
        l1s[: len(rates)] = self.couplings.l1 * deviations
        gains[len(rates) :] = 1
        decays[len(rates) :] = self.weight_decay
        own = ColumnSettings(padded_rows(settings), deviations, self.couplings.reach)
        return replace(step, by_column=own)


@dataclass(frozen=True, eq=False)
class CouplingBasis:
    """J = A Θ Aᵀ, where A has a few smooth functions for each ordinal column, and all other units.

    The first function is the column's trend, so a linear relation takes one entry of Θ.
    """

    layer: Layer
    rates: Floats
    is_coupled: Pairs

    @cached_property
    def _blocks(self) -> list[Floats]:
        smooth = self.layer.ordinals.smooth
        sizes = enumerate(self.layer.sizes)
        return [smooth[k].coupled_functions() if k in smooth else np.eye(n) for k, n in sizes]

    @cached_property
    def functions(self) -> Any:
        """A, as a sparse matrix of units × functions."""
        return sparse.block_diag(list(map(sparse.coo_array, self._blocks)), "csr", np.float32)

    @cached_property
    def transposed(self) -> Any:
        return self.functions.T.tocsr()

    @cached_property
    def variances(self) -> Floats:
        squares = self.transposed.power(2) @ self.rates
        return np.asarray(squares - (self.transposed @ self.rates) ** 2)

    @cached_property
    def is_linear(self) -> Floats:
        """1 for the entries of Θ between two trends or plain units, and else 0."""
        smooth = self.layer.ordinals.smooth
        is_plain = np.concatenate(
            [
                (np.arange(block.shape[1]) < N_TRENDS) | (k not in smooth)
                for k, block in enumerate(self._blocks)
            ]
        )
        return np.outer(is_plain, is_plain).astype(np.float32)

    @cached_property
    def is_free(self) -> Pairs:
        """The entries of Θ between coupled units, or columns."""
        reach = abs(self.transposed)
        return np.asarray(reach @ (reach @ np.float32(self.is_coupled)).T > 0)


@dataclass(frozen=True)
class _SmoothCouplings(SmoothAdam):
    """The first features are the visible units themselves, and have no bias."""

    def step(
        self, model: Trainable, gradient: Gradient, state: SmoothState, update: Update
    ) -> None:
        super().step(model, gradient, state, update)
        for params in model.params, state.average:
            params.hidden_bias[: model.visible.n_units] = 0

    def _offsets(self, state: SmoothState, rates: Floats) -> Floats:
        return np.append(rates, state.hidden_offset[len(rates) :])


@dataclass(frozen=True, kw_only=True)
class GradedAdam(_SmoothCouplings):
    """For a fully visible machine with ordinal columns. The coefficients are the θ of `Grades`."""

    grades: Grades
    is_free: Pairs

    # A score varies a quarter as much as the levels of its column do together.
    GAIN = 4.0

    def _shapes(self, model: Trainable) -> list[tuple[int, int]]:
        return [self.is_free.shape]

    def _gradients(
        self, model: Trainable, by_weights: Floats, coefficients: list[Floats]
    ) -> list[Floats]:
        by_theta = self.grades.summed(by_weights)
        return [((by_theta + by_theta.T) / 2 + self.weight_decay * coefficients[0]) * self.is_free]

    def _gains(self, update: Update) -> list[Any]:
        return [self.GAIN, 1, 0]

    def _weights(self, model: Trainable, coefficients: list[Floats]) -> Floats:
        return self.grades.of_units(coefficients[0])


@dataclass(frozen=True, kw_only=True)
class CoupledSmoothAdam(_SmoothCouplings):
    """The coefficients are those of the hidden units' weights, and then Θ.

    For the first ``linear_share`` of the run, only linear relations are learned. Where the observed
    values say little, the model then follows those, and not the first draws of the missing ones.
    """

    couplings: Couplings
    pairs: CouplingBasis
    n_rows: float
    linear_share: float

    def _shapes(self, model: Trainable) -> list[tuple[int, int]]:
        [(n_functions, n_features)] = super()._shapes(model)
        return [(n_functions, n_features - model.visible.n_units), self.pairs.is_free.shape]

    @cached_property
    def _penalty(self) -> tuple[Floats, Floats]:
        """For each entry of Θ: the slope at 0, and the inverse of the size at which it halves."""
        own = self.couplings
        deviations = own.deviations(self.pairs.variances)
        # A function that varies more than a bit can has its penalty on a bit's scale.
        sizes = np.maximum(2 * deviations, 1)
        slopes = own.l1 * np.outer(deviations, deviations)
        is_linear = self.pairs.is_linear
        # Linear relations are spared as far as the rows outnumber them.
        share = min(float(np.sum(is_linear * self.pairs.is_free)) / 2 / self.n_rows, 1) ** 3
        return slopes * (1 + (share - 1) * is_linear), np.outer(sizes, sizes) / own.reach

    def _gradients(
        self, model: Trainable, by_weights: Floats, coefficients: list[Floats]
    ) -> list[Floats]:
        by_couplings, by_hidden = np.split(by_weights, [model.visible.n_units], axis=1)
        theta = coefficients[1]
        pairs = self.pairs
        by_theta = pairs.transposed @ (pairs.transposed @ by_couplings).T
        slopes, sharpness = self._penalty
        slopes = slopes / (1 + (theta * sharpness) ** 2)
        by_theta = ((by_theta + by_theta.T) / 2 + slopes * np.sign(theta)) * pairs.is_free
        return [*super()._gradients(model, by_hidden, coefficients), by_theta]

    def _gains(self, update: Update) -> list[Any]:
        if (update.fraction_done or 0) < self.linear_share:
            return [0, self.couplings.gain * self.pairs.is_linear, 1, 0]
        return [1, self.couplings.gain, 1, 1]

    def _weights(self, model: Trainable, coefficients: list[Floats]) -> Floats:
        functions = self.pairs.functions
        couplings = functions @ (functions @ coefficients[1]).T
        return np.hstack([couplings, super()._weights(model, coefficients)])
