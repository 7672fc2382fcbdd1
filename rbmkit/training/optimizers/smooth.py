"""Adam for models with ordinal columns, whose neighbouring levels share strength.

The weights move by B·θ, where B holds the smooth functions of `units/ordinal.py`. Adam and the
weight decay act on the coefficients θ. As in `Adam`, the gradient is centred, the rate
falls to zero, and the result is an average.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core.params import Floats, Params
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update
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

    def init(self, model: Model) -> SmoothState:
        for_weights, for_biases, *_ = model.visible.ordinals.matrices(self.basis)
        n_hidden = model.params.n_hidden
        shapes = (for_weights.shape[1], n_hidden), for_biases.shape[1], n_hidden
        theta, first, second = ([np.zeros(shape, np.float32) for shape in shapes] for _ in range(3))
        offset = model.hidden.means(np.zeros(n_hidden, np.float32))
        return SmoothState(theta, first, second, model.adopt(model.params), offset)

    # A run that diverges is reported by the monitor, with its cure.
    @np.errstate(over="ignore", invalid="ignore")
    def step(self, model: Model, gradient: Gradient, state: SmoothState, update: Update) -> None:
        mu = update.base_rates.astype(np.float32)
        if state.n_steps % Adam.OFFSET_PERIOD == 0:
            rows = np.where(np.isnan(rows := model.visible.unpack(update.batch)), mu, rows)
            change = model.hidden_means(rows).mean(axis=0) - state.hidden_offset
            state.hidden_offset = state.hidden_offset + 0.5 * update.share * change
        t = state.n_steps = state.n_steps + 1
        lam = state.hidden_offset
        rate = self.learning_rate * update.schedule(t) * update.share * min(t / self.WARM_UP, 1)

        W, b, c = model.dense(gradient).arrays
        for_weights, for_biases, to_weights, to_biases = model.visible.ordinals.matrices(self.basis)
        by_theta = to_weights @ (W - mu[:, None] * c - b[:, None] * lam)
        theta = state.coefficients[0]
        norms = np.sqrt(np.einsum("fj,fj->f", theta, theta) + self.SMALL_NORM**2)
        by_theta += (self.weight_decay / norms)[:, None] * theta
        W, b, c = self._changes([by_theta, to_biases @ b, c], state, rate)

        W = for_weights @ W
        b = for_biases @ b - np.einsum("ij,j->i", W, lam)
        c = c - np.einsum("i,ij->j", mu, W)
        model.sgd_step(Params(W, b, c), -1, 0)
        model.scale_step(update.batch, rate)
        averaging = Adam.AVERAGING / (t + Adam.AVERAGING - 1)
        for average, value in zip(state.average.leaves, model.params.leaves, strict=True):
            average += averaging * (value - average)

    def _changes(self, gradients: list[Floats], state: SmoothState, rate: float) -> list[Floats]:
        """Adam's steps, which are also added to the coefficients."""
        changes = []
        t = state.n_steps
        rate *= sqrt(1 - self.BETA2**t) / (1 - self.momentum**t)
        for gradient, theta, first, second in zip(
            gradients, state.coefficients, state.first, state.second, strict=True
        ):
            first += (1 - self.momentum) * (gradient - first)
            second += (1 - self.BETA2) * (gradient * gradient - second)
            changes.append(-rate * first / np.sqrt(second + self.EPSILON**2))
            theta += changes[-1]
        return changes

    def result(self, model: Model, state: SmoothState) -> Params:
        return state.average
