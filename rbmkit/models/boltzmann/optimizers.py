"""Adam for couplings that have a rate and a penalty of their own, or are smooth in the level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from rbmkit.backends.padded import padded_rows
from rbmkit.backends.protocols import ColumnSettings, Gradient, Trainable
from rbmkit.backends.training import CouplingRule, SmoothRule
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

    def _column_settings(self, model: Trainable, rates: Floats) -> ColumnSettings:
        deviations = self.couplings.deviations(rates * (1 - rates))
        settings = np.zeros((3, model.params.n_hidden), np.float32)
        gains, decays, l1s = settings
        gains[: len(rates)] = self.couplings.gain
        l1s[: len(rates)] = self.couplings.l1 * deviations
        gains[len(rates) :] = 1
        decays[len(rates) :] = self.weight_decay
        return ColumnSettings(padded_rows(settings), deviations, self.couplings.reach)


@dataclass(frozen=True, eq=False)
class CouplingBasis:
    """An A for `SmoothCouplings`: a few functions of each ordinal column, and all other units.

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


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothCouplings:
    """J = A Θ Aᵀ, for the sparse matrix A of ``functions``.

    Each entry θ of Θ moves at its own one of the ``gains``, which is 0 if it is not trained. Its
    penalty has the slope ``slopes`` / (1 + (θ · ``sharpness``)²), and ``decay_share`` of the weight
    decay. ``is_linear`` is 1 for the entries that stand for linear relations, and else 0.
    """

    functions: Any
    gains: Floats
    slopes: Floats
    sharpness: Floats
    is_linear: Floats
    decay_share: float = 0.0

    # A score varies a quarter as much as the levels of its column do together.
    GRADED_GAIN = 4.0

    @cached_property
    def transposed(self) -> Any:
        return self.functions.T.tocsr()

    @classmethod
    def graded(cls, grades: Grades, is_free: Pairs) -> Self:
        """For a fully visible machine, whose Θ is the θ of `Grades`."""
        gains = np.float32(cls.GRADED_GAIN) * is_free
        zeros = np.zeros_like(gains)
        return cls(
            functions=grades.functions(),
            gains=gains,
            slopes=zeros,
            sharpness=zeros,
            is_linear=np.ones_like(gains),
            decay_share=1,
        )

    @classmethod
    def penalised(cls, pairs: CouplingBasis, couplings: Couplings, n_rows: float) -> Self:
        """For a machine with hidden units."""
        deviations = couplings.deviations(pairs.variances)
        # A function that varies more than a bit can has its penalty on a bit's scale.
        sizes = np.maximum(2 * deviations, 1)
        is_linear = pairs.is_linear
        # Linear relations are spared as far as the rows outnumber them.
        share = min(float(np.sum(is_linear * pairs.is_free)) / 2 / n_rows, 1) ** 3
        slopes = couplings.l1 * np.outer(deviations, deviations) * (1 + (share - 1) * is_linear)
        return cls(
            functions=pairs.functions,
            gains=np.asarray(couplings.gain * pairs.is_free, np.float32, "C"),
            slopes=slopes.astype(np.float32),
            sharpness=(np.outer(sizes, sizes) / couplings.reach).astype(np.float32),
            is_linear=is_linear,
        )


@dataclass(frozen=True, kw_only=True)
class CoupledSmoothAdam(SmoothAdam):
    """The coefficients are those of any hidden units' weights, and then Θ.

    The first features are the visible units themselves, and have no bias. For the first
    ``linear_share`` of the run, only linear relations are learned. Where the observed values say
    little, the model then follows those, and not the first draws of the missing ones.
    """

    couplings: SmoothCouplings
    linear_share: float = 0.0

    def step(
        self, model: Trainable, gradient: Gradient, state: SmoothState, update: Update
    ) -> None:
        super().step(model, gradient, state, update)
        for params in model.params, state.average:
            params.hidden_bias[: model.visible.n_units] = 0

    def _offsets(self, state: SmoothState, rates: Floats) -> Floats:
        return np.append(rates, state.hidden_offset[len(rates) :])

    def _shapes(self, model: Trainable) -> list[tuple[int, int]]:
        [(n_functions, n_features)] = super()._shapes(model)
        return [(n_functions, n_features - model.visible.n_units), self.couplings.gains.shape]

    def _gradients(
        self, model: Trainable, by_weights: Floats, coefficients: list[Floats]
    ) -> list[Floats]:
        by_couplings, by_hidden = np.split(by_weights, [model.visible.n_units], axis=1)
        theta = coefficients[1]
        own = self.couplings
        by_theta = own.transposed @ (own.transposed @ by_couplings).T
        penalty = own.slopes / (1 + (theta * own.sharpness) ** 2) * np.sign(theta)
        penalty += own.decay_share * self.weight_decay * theta
        by_theta = (by_theta + by_theta.T) / 2 + penalty
        return [*super()._gradients(model, by_hidden, coefficients), by_theta]

    def _gains(self, done: float) -> list[Any]:
        own = self.couplings
        if done < self.linear_share:
            return [0, own.gains * own.is_linear, 1, 0]
        return [1, own.gains, 1, 1]

    def _weights(self, model: Trainable, coefficients: list[Floats]) -> Floats:
        functions = self.couplings.functions
        couplings = functions @ (functions @ coefficients[1]).T
        return np.hstack([couplings, super()._weights(model, coefficients)])

    def _smooth_rule(self, model: Trainable, state: SmoothState, done: float) -> SmoothRule:
        own = self.couplings
        hidden_gain, gains, *_ = self._gains(done)
        couplings = CouplingRule(
            theta=state.part(1, own.functions, own.transposed),
            gains=gains,
            slopes=own.slopes,
            sharpness=own.sharpness,
            decay=own.decay_share * self.weight_decay,
        )
        rule = super()._smooth_rule(model, state, done)
        return replace(rule, hidden_gain=hidden_gain, couplings=couplings)
