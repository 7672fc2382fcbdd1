"""Adam on centred parameters."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from rbmkit.backends.padded import padded_vector
from rbmkit.backends.protocols import AdamStep, ColumnSettings, Gradient, Moments, Trainable
from rbmkit.backends.training import AdamRule
from rbmkit.core.params import Floats, Params
from rbmkit.training.optimizers.protocol import STREAM_UPDATES, Update


@dataclass
class AdamState:
    moments: Moments
    hidden_offset: Floats
    n_steps: int = 0
    usual_share: float = 1.0


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma & Ba, 2015) with centring, a falling rate and Polyak averaging."""

    learning_rate: float
    weight_decay: float
    hidden_bias_gain: float = 1.0

    # Momentum is low, because persistent chains lag behind a model that keeps moving one way.
    BETA1 = 0.5
    BETA2 = 0.999
    EPSILON = 1e-5
    # The average spans about the last 1 / AVERAGING of the updates so far.
    AVERAGING = 20
    # The hidden offsets only precondition the step, so they need not be fresh.
    OFFSET_PERIOD = 16
    # The usual share is a running mean over about this many batches.
    SHARE_MEMORY = 100

    def init(self, model: Trainable) -> AdamState:
        zeros = Params(*model.params.arrays).map(lambda array: np.broadcast_to(0.0, array.shape))
        moments = Moments(model.adopt(zeros), model.adopt(zeros), model.adopt(model.params))
        return AdamState(moments, hidden_offset=model.resting_features())

    def step(self, model: Trainable, gradient: Gradient, state: AdamState, update: Update) -> None:
        if offset_rate := self.offset_rate(state, update):
            change = model.features(update.batch).mean(axis=0) - state.hidden_offset
            state.hidden_offset = state.hidden_offset + offset_rate * change
        schedule = self._centred_step(model, gradient, state, update)
        if model.params.visible_extras:
            model.scale_step(update.batch, self.learning_rate * schedule * update.share)
        for average, value in zip(state.moments.average.extras, model.params.extras, strict=True):
            average += self._averaging(state.n_steps) * (value - average)

    def regression_step(
        self, model: Trainable, gradient: Gradient, state: AdamState, update: Update
    ) -> None:
        """For a model of the hidden units given the visible ones, which centres only the latter."""
        state.hidden_offset = np.zeros_like(state.hidden_offset)
        self._centred_step(model, gradient, state, update)

    def _averaging(self, t: int) -> float:
        return self.AVERAGING / (t + self.AVERAGING - 1)

    def _centred_step(
        self, model: Trainable, gradient: Gradient, state: AdamState, update: Update
    ) -> float:
        """Step W, b and c. Returns the schedule's factor."""
        model.adam_step(gradient, state.moments, self.next_step(model, state, update))
        return update.schedule(state.n_steps)

    def offset_rate(self, state: AdamState, update: Update) -> float:
        """How far the hidden offsets move towards the batch's means, before the next step."""
        return 0.5 * update.share if state.n_steps % self.OFFSET_PERIOD == 0 else 0.0

    def next_step(self, model: Trainable, state: AdamState, update: Update) -> AdamStep:
        """Count a step, and return its settings."""
        t = state.n_steps = state.n_steps + 1
        schedule = update.schedule(t)
        correction = sqrt(1 - self.BETA2**t)
        # Each batch pulls in proportion to its rows. Splitting the usual share evenly between the
        # gradient and the rate keeps the gradient's variance, and so the second moment, steady.
        state.usual_share += (update.share - state.usual_share) / min(t, self.SHARE_MEMORY)
        scale = sqrt(state.usual_share)
        return AdamStep(
            visible_offset=update.base_rates,
            hidden_offset=state.hidden_offset,
            rate=self.learning_rate * schedule * scale * correction / (1 - self.BETA1**t),
            gradient_scale=update.share / scale,
            weight_decay=self.weight_decay,
            beta1=self.BETA1,
            beta2=self.BETA2,
            epsilon=self.EPSILON * correction,
            averaging=self._averaging(t),
            hidden_bias_gain=self.hidden_bias_gain,
            by_column=self._column_settings(model, update.base_rates),
        )

    def _column_settings(self, model: Trainable, rates: Floats) -> ColumnSettings | None:
        return None

    def native_rule(
        self, model: Trainable, state: AdamState, rates: Floats, done: float
    ) -> AdamRule:
        state.hidden_offset = np.array(state.hidden_offset, float)
        return AdamRule(
            state=state,
            average=state.moments.average,
            moments=state.moments,
            visible_offset=padded_vector(rates, 0),
            beta1=self.BETA1,
            beta2=self.BETA2,
            epsilon=self.EPSILON,
            averaging=self.AVERAGING,
            offset_period=self.OFFSET_PERIOD,
            stream_updates=STREAM_UPDATES,
            share_memory=self.SHARE_MEMORY,
            hidden_bias_gain=self.hidden_bias_gain,
            by_column=self._column_settings(model, rates),
        )

    def result(self, model: Trainable, state: AdamState) -> Params:
        return state.moments.average
