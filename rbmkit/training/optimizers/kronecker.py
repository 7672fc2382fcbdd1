"""A natural gradient for large batches, with the Fisher matrix as a Kronecker product.

In the centred parameters of (v − μ)·W (h − η), the Fisher matrix is about A ⊗ B, where A and B are
the covariances of the two layers (after Grosse & Salakhutdinov, 2015). So the step of W is
(A + λ)⁻¹ G (B + λ′)⁻¹. A large batch has little noise, and this lets it go as far as many small
ones do.

The product misses the curvature between clusters. A step is therefore shortened by what it does to
the free energies of the last update's rows, which had no part in it.
"""

from dataclasses import dataclass, replace

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.params import Floats, Params
from rbmkit.training.optimizers.protocol import Update

VISIBLE_DAMPING = 0.02
HIDDEN_DAMPING = 0.005
MOMENTUM = 0.5
WARM_UP = 10
AVERAGING = 10
# Each covariance is renewed when the count of updates has doubled, and the hidden one also at this
# period. New rows get these shares of that one, and of the hidden offset.
RENEWAL_PERIOD = 10
HIDDEN_SHARE = 0.5
OFFSET_SHARE = 0.3
# A step goes at most this share of the way to the maximum along its line, by the curvature that so
# many rows show.
MAX_NEWTON_SHARE = 0.8
CURVATURE_ROWS = 256
# LAPACK inverts a matrix of this size on one thread.
LAPACK_SIZE = 32


@dataclass
class Factor:
    """A running mean of the covariance of one layer, and its damped inverse."""

    covariance: Floats
    inverse: Floats

    @classmethod
    def of_size(cls, n_units: int) -> "Factor":
        return cls(*np.zeros((2, n_units, n_units), np.float32))

    def renew(self, model: Model, covariance: Floats, share: float, damping: float) -> None:
        self.covariance += np.float32(share) * (covariance - self.covariance)
        ridge = damping * np.eye(len(covariance), dtype=np.float32)
        self.inverse = inverse(model, self.covariance + ridge)


@dataclass
class KroneckerState:
    average: Params
    velocity: Params
    visible: Factor
    hidden: Factor
    hidden_offset: Floats
    last_rows: Rows | None = None
    n_steps: int = 0


@dataclass(frozen=True)
class KroneckerGradient:
    """The rate falls as Adam's does, and the result is likewise an average of recent weights."""

    learning_rate: float
    weight_decay: float

    def init(self, model: Model) -> KroneckerState:
        params = model.params
        return KroneckerState(
            average=model.adopt(params),
            velocity=model.adopt(params.map(np.zeros_like)),
            visible=Factor.of_size(params.n_visible),
            hidden=Factor.of_size(params.n_hidden),
            hidden_offset=np.zeros(params.n_hidden, np.float32),
        )

    # A run that diverges is reported by the monitor, with its cure.
    @np.errstate(over="ignore", invalid="ignore")
    def step(self, model: Model, gradient: Gradient, state: KroneckerState, update: Update) -> None:
        assert isinstance(gradient, WeightedRows)
        t = state.n_steps = state.n_steps + 1
        mu = update.base_rates.astype(np.float32)
        change = gradient.features[: len(update.batch)].mean(axis=0) - state.hidden_offset
        state.hidden_offset = eta = state.hidden_offset + max(OFFSET_SHARE, 1 / t) * change
        _renew_factors(model, gradient, state, mu)

        centred = self._centred(model, gradient, mu, eta)
        direction = _preconditioned(model, centred, state)
        rows = update.batch[:CURVATURE_ROWS] if state.last_rows is None else state.last_rows
        state.last_rows = update.batch[:CURVATURE_ROWS].copy()
        slope = sum(map(_dot, centred.arrays, direction.arrays))
        curvature = _variance_along(model, direction, rows, mu, eta)
        curvature += self.weight_decay * _dot(direction.weights, direction.weights)
        rate = self.learning_rate * update.schedule(t) * min(t / WARM_UP, 1) * update.share
        if rate * curvature > MAX_NEWTON_SHARE * slope > 0:
            rate = MAX_NEWTON_SHARE * slope / curvature

        for velocity, own in zip(state.velocity.arrays, direction.arrays, strict=True):
            velocity *= MOMENTUM
            own *= (1 - MOMENTUM) * rate
            velocity += own
        W, b, c = state.velocity.arrays
        b = b - np.einsum("ij,j->i", W, eta)
        c = c - np.einsum("i,ij->j", mu, W)
        model.sgd_step(Params(W, b, c), 1, 0)
        share = np.float32(AVERAGING / (t + AVERAGING - 1))
        for average, value in zip(state.average.arrays, model.params.arrays, strict=True):
            average += share * (value - average)

    def _centred(self, model: Model, gradient: WeightedRows, mu: Floats, eta: Floats) -> Params:
        """The gradient by the centred parameters, with the decay."""
        W, b, c = model.dense(replace(gradient, features=gradient.features - eta)).arrays
        W -= mu[:, None] * c
        W += np.float32(self.weight_decay) * model.params.weights
        return Params(W, b, c)

    def result(self, model: Model, state: KroneckerState) -> Params:
        return state.average


def inverse(model: Model, matrix: Floats) -> Floats:
    """Of a positive definite matrix, by Schur complements, as LAPACK's bits depend on threads."""
    if len(matrix) <= LAPACK_SIZE:
        return np.asarray(np.linalg.inv(matrix.astype(float)), np.float32)
    half = len(matrix) // 2
    upper = inverse(model, matrix[:half, :half])
    regression = model.product(matrix[half:, :half], upper)
    lower = inverse(model, matrix[half:, half:] - model.product(regression, matrix[:half, half:]))
    corner = -model.product(lower, regression)
    return np.block([[upper - model.product(regression.T, corner), corner.T], [corner, lower]])


def _dot(a: Floats, b: Floats) -> float:
    return float(np.einsum("ij,ij->", np.atleast_2d(a), np.atleast_2d(b)))


def _renew_factors(model: Model, gradient: WeightedRows, state: KroneckerState, mu: Floats) -> None:
    """From the data and the chains alike. A hidden unit also varies given the visible ones."""
    t = state.n_steps
    has_doubled = t.bit_count() == 1
    if has_doubled:
        u = model.visible.unpack(gradient.rows) - mu
        covariance = model.product(u.T, u) / len(u)
        state.visible.renew(model, covariance, 1 / t.bit_length(), VISIBLE_DAMPING)
    if has_doubled or t % RENEWAL_PERIOD == 0:
        means = gradient.features
        z = means - state.hidden_offset
        covariance = model.product(z.T, z) / len(z) + np.diag(np.mean(means * (1 - means), axis=0))
        state.hidden.renew(model, covariance, max(HIDDEN_SHARE, 1 / t), HIDDEN_DAMPING)


def _preconditioned(model: Model, centred: Params, state: KroneckerState) -> Params:
    W, b, c = centred.arrays
    left = state.visible.inverse
    right = state.hidden.inverse
    return Params(
        model.product(model.product(left, W), right),
        np.einsum("ik,k->i", left, b),
        np.einsum("jk,k->j", right, c),
    )


def _variance_along(model: Model, direction: Params, rows: Rows, mu: Floats, eta: Floats) -> float:
    """Of the change in the rows' free energies."""
    W, b, c = direction.arrays
    means = model.features(rows)
    fields = model.product(rows, W) - np.einsum("i,ij->j", mu, W) + c
    changes = np.einsum("rj,rj->r", fields, means - eta) + model.product(rows, b[:, None])[:, 0]
    return float(changes.var())
