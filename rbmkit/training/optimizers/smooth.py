"""Adam for models with ordinal columns, whose neighbouring levels share strength.

The weights move by B·θ, where B holds the smooth functions of `units/ordinal.py`. Adam and the
weight decay act on the coefficients θ. As in `Adam`, the gradient is centred, the rate
falls to zero, and the result is an average.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np

from rbmkit.backends.padded import padded_vector
from rbmkit.backends.protocols import Gradient, Trainable
from rbmkit.backends.training import AdamRule, Coefficients, SmoothRule
from rbmkit.core.params import Floats, Params
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import STREAM_UPDATES, Update
from rbmkit.units.ordinal import Basis


@dataclass
class SmoothState:
    """``coefficients`` is θ. It and the moments are lists, for the weights and the two biases."""

    coefficients: list[Floats]
    first: list[Floats]
    second: list[Floats]
    average: Params
    hidden_offset: Floats
    n_steps: int = 0
    # Unlike in `Adam`, a batch's share scales the rate alone.
    usual_share = 1.0

    def part(self, number: int, functions: Any = None, transposed: Any = None) -> Coefficients:
        arrays = self.coefficients[number], self.first[number], self.second[number]
        return Coefficients(*arrays, functions, transposed)


@dataclass(frozen=True)
class SmoothAdam:
    """The decay is a group lasso: the sum over basis functions of the norm of their coefficients.

    So it removes the functions that only fit noise, and spares those that tie columns closely.
    """

    learning_rate: float
    weight_decay: float
    momentum: float
    basis: Basis

    BETA2 = 0.99
    EPSILON = 1e-6
    # Below this norm the decay is in proportion to the coefficients, as the usual one is.
    SMALL_NORM = 0.1
    WARM_UP = 20

    def init(self, model: Trainable) -> SmoothState:
        for_biases = model.visible.ordinals.matrices(self.basis)[1]
        shapes = *self._shapes(model), for_biases.shape[1], model.params.n_hidden
        theta, first, second = ([np.zeros(shape, np.float32) for shape in shapes] for _ in range(3))
        offset = model.resting_features().astype(np.float32)
        return SmoothState(theta, first, second, model.adopt(model.params), offset)

    # A run that diverges is reported by the monitor, with its cure.
    @np.errstate(over="ignore", invalid="ignore")
    def step(
        self, model: Trainable, gradient: Gradient, state: SmoothState, update: Update
    ) -> None:
        mu = update.base_rates.astype(np.float32)
        if state.n_steps % Adam.OFFSET_PERIOD == 0:
            rows = np.where(np.isnan(rows := model.visible.unpack(update.batch)), mu, rows)
            change = model.features(rows).mean(axis=0) - state.hidden_offset
            state.hidden_offset = state.hidden_offset + 0.5 * update.share * change
        t = state.n_steps = state.n_steps + 1
        lam = self._offsets(state, mu).astype(np.float32)
        rate = self.learning_rate * update.schedule(t) * update.share * min(t / self.WARM_UP, 1)

        W, b, c = model.dense(gradient).arrays
        _, for_biases, _, to_biases = model.visible.ordinals.matrices(self.basis)
        centred = W - mu[:, None] * c - b[:, None] * lam
        by_coefficients = self._gradients(model, centred, state.coefficients)
        *changes, b, c = self._changes(
            [*by_coefficients, to_biases @ b, c],
            state,
            rate,
            self._gains(update.fraction_done or 0),
        )

        W = self._weights(model, changes)
        b = for_biases @ b - np.einsum("ij,j->i", W, lam)
        c = c - np.einsum("i,ij->j", mu, W)
        model.sgd_step(Params(W, b, c), -1, 0)
        model.scale_step(update.batch, rate)
        averaging = Adam.AVERAGING / (t + Adam.AVERAGING - 1)
        for average, value in zip(state.average.leaves, model.params.leaves, strict=True):
            average += averaging * (value - average)

    def _offsets(self, state: SmoothState, rates: Floats) -> Floats:
        """The centres of the features."""
        return state.hidden_offset

    def _shapes(self, model: Trainable) -> list[tuple[int, int]]:
        """Of the coefficients of the weights."""
        return [(model.visible.ordinals.matrices(self.basis)[0].shape[1], model.params.n_hidden)]

    def _gradients(
        self, model: Trainable, by_weights: Floats, coefficients: list[Floats]
    ) -> list[Floats]:
        """By those coefficients, with their penalty."""
        theta = coefficients[0]
        norms = np.sqrt(np.einsum("fj,fj->f", theta, theta) + self.SMALL_NORM**2)
        by_theta = model.visible.ordinals.matrices(self.basis)[2] @ by_weights
        return [by_theta + (self.weight_decay / norms)[:, None] * theta]

    def _weights(self, model: Trainable, coefficients: list[Floats]) -> Floats:
        return np.asarray(model.visible.ordinals.matrices(self.basis)[0] @ coefficients[0])

    def _gains(self, done: float) -> list[Any]:
        """The factor on the rate, for each array of coefficients."""
        return [1, 1, 1]

    def _changes(
        self, gradients: list[Floats], state: SmoothState, rate: float, gains: list[Any]
    ) -> list[Floats]:
        """Adam's steps, which are also added to the coefficients."""
        changes = []
        t = state.n_steps
        rate *= sqrt(1 - self.BETA2**t) / (1 - self.momentum**t)
        for gradient, gain, theta, first, second in zip(
            gradients, gains, state.coefficients, state.first, state.second, strict=True
        ):
            first += (1 - self.momentum) * (gradient - first)
            second += (1 - self.BETA2) * (gradient * gradient - second)
            changes.append(-gain * rate * first / np.sqrt(second + self.EPSILON**2))
            theta += changes[-1]
        return changes

    def native_rule(
        self, model: Trainable, state: SmoothState, rates: Floats, done: float
    ) -> AdamRule:
        state.hidden_offset = np.array(state.hidden_offset, float)
        return AdamRule(
            state=state,
            average=state.average,
            visible_offset=padded_vector(rates, 0),
            beta1=self.momentum,
            beta2=self.BETA2,
            epsilon=self.EPSILON,
            averaging=Adam.AVERAGING,
            offset_period=Adam.OFFSET_PERIOD,
            stream_updates=STREAM_UPDATES,
            smooth=self._smooth_rule(model, state, done),
        )

    def _smooth_rule(self, model: Trainable, state: SmoothState, done: float) -> SmoothRule:
        for_weights, for_biases, to_weights, to_biases = model.visible.ordinals.matrices(self.basis)
        return SmoothRule(
            weights=state.part(0, for_weights, to_weights),
            visible_bias=state.part(-2, for_biases, to_biases),
            hidden_bias=state.part(-1),
            small_norm=self.SMALL_NORM,
            warm_up=self.WARM_UP,
        )

    def result(self, model: Trainable, state: SmoothState) -> Params:
        return state.average
