"""A damped natural gradient, with the Fisher matrix estimated on the rows of each update.

The shares of well-separated clusters are a stiff direction: a small step of all weights together
moves one by many nats. The step (S + λ)⁻¹ g takes that stiffness out. S is the covariance of
∇(−F) among the data rows and among the chains. It has rank below N, the number of those rows, so by
Woodbury's identity only an N × N system has to be solved.

All of it is in the centred parameters of (v − μ)·W (h − η), where the inner product of the
gradients at two rows is K = (u·u′ + s)(h·h′) + u·u′, for centred states u and hidden means h. The
factor s lets a hidden bias move as far as the weights move its field. With s = 1, a cluster cannot
grow sharper without growing heavier, and so hardly changes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.params import Floats, Params
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update

# λ is this floor, plus this share of the root mean square of K's diagonal over N. N rows cannot
# resolve a curvature below the latter, so it makes one rate suit models of any size.
MIN_DAMPING = 0.03
DAMPING_SHARE = 0.3
# A step is shortened until the changes of the rows' free energies have this standard deviation.
MAX_CHANGE = 1.5
# s is 1 plus this share of the largest u·u.
BIAS_SHARE = 0.5
DAMPING_WINDOW = 20
MAX_ITERATIONS = 60
TOLERANCE = 0.1
# The cost grows with the square of N, so a larger update is made in parts. Each has at most this
# many data rows, and as many chains.
MAX_ROWS = 256
# Fewer data rows or chains than these say too little about S, and take a shorter step.
MIN_ROWS = 10
AVERAGING_PERIOD = 4
# Standard deviations are not preconditioned, and take this share of the rate.
SCALE_RATE = 0.1


@dataclass
class NaturalState:
    average: Params
    n_steps: int = 0
    # A running mean of the square of K's diagonal over N.
    mean_square: float = 0.0

    def damping_for(self, diagonal: Floats) -> float:
        """λ. It follows K slowly, or rows that are rare would always meet a shorter step."""
        square = float(np.mean(np.square(diagonal / len(diagonal), dtype=np.float64)))
        self.mean_square += (square - self.mean_square) / min(self.n_steps, DAMPING_WINDOW)
        return MIN_DAMPING + DAMPING_SHARE * sqrt(self.mean_square)


@dataclass(frozen=True)
class NaturalGradient:
    """The rate falls as Adam's does, and the result is likewise an average of recent weights."""

    learning_rate: float
    weight_decay: float

    def init(self, model: Model) -> NaturalState:
        return NaturalState(model.adopt(model.params))

    def step(self, model: Model, gradient: Gradient, state: NaturalState, update: Update) -> None:
        assert isinstance(gradient, WeightedRows)
        t = state.n_steps = state.n_steps + 1
        n_data = len(update.batch)
        n_fewer = min(n_data, len(gradient.rows) - n_data)
        rate = self.learning_rate * update.schedule(t) * min(update.share, n_fewer / MIN_ROWS, 1)
        parts = list(_parts(gradient, n_data))
        for part, n_own in parts:
            natural_step(
                model, part, n_own, rate / len(parts), self.weight_decay, state.damping_for
            )
        if model.params.visible_extras:
            model.scale_step(update.batch, SCALE_RATE * rate)
        if t % AVERAGING_PERIOD == 0 or t < Adam.AVERAGING * AVERAGING_PERIOD:
            period = 1 if t < Adam.AVERAGING * AVERAGING_PERIOD else AVERAGING_PERIOD
            share = period * Adam.AVERAGING / (t + period * Adam.AVERAGING - 1)
            for average, value in zip(state.average.leaves, model.params.leaves, strict=True):
                average += np.float32(share) * (value - average)

    def result(self, model: Model, state: NaturalState) -> Params:
        return state.average


def _parts(gradient: WeightedRows, n_data: int) -> Iterator[tuple[WeightedRows, int]]:
    """Estimates of the whole gradient on few rows, each with its number of data rows.

    Of the data and the chains, whichever has the fewer rows uses them in several parts.
    """
    sides = np.split(np.arange(len(gradient.rows)), [n_data])
    data, chains = (np.array_split(side, ceil(len(side) / MAX_ROWS)) for side in sides)
    for k in range(max(len(data), len(chains))):
        n_own = len(own := data[k % len(data)])
        index = np.concatenate([own, chains[k % len(chains)]])
        weights = np.array(gradient.weights[index], np.float32)
        # The data and the chains of each part must weigh the same.
        weights[:n_own] *= n_data / n_own
        weights[n_own:] *= weights[:n_own].sum() / max(-weights[n_own:].sum(), 1e-20)
        yield WeightedRows(gradient.rows[index], gradient.features[index], weights), n_own


def _centred(values: Floats, n_data: int) -> Floats:
    """Take off the mean of the data rows, and that of the chains."""
    return np.concatenate([part - part.mean(axis=0) for part in (values[:n_data], values[n_data:])])


def _solve(matrix: Floats, ridge: float, target: Floats) -> Floats:
    """Solve (matrix + ridge) x = target by conjugate gradients. LAPACK's bits depend on threads."""
    x = np.zeros_like(target)
    residual = target.copy()
    direction = target.copy()
    size = residual.dot(residual)
    for _ in range(MAX_ITERATIONS):
        if not size > (TOLERANCE * ridge) ** 2 * x.dot(x) + 1e-20:
            break
        image = np.einsum("rs,s->r", matrix, direction) + ridge * direction
        length = size / direction.dot(image)
        x += length * direction
        residual -= length * image
        size, old_size = residual.dot(residual), size
        direction = residual + size / old_size * direction
    return x


def natural_step(
    model: Model,
    gradient: WeightedRows,
    n_data: int,
    rate: float,
    weight_decay: float,
    damping_for: Callable[[Floats], float],
) -> None:
    """One step on rows of which the first ``n_data`` are data. Their weights must sum to zero."""
    rows = gradient.rows
    w = gradient.weights
    n_rows = len(gradient.rows)
    inputs = model.visible.inputs(rows)
    W = model.params.weights
    states = model.visible.inputs(model.visible.unpack(rows))
    hidden = model.hidden.inputs(gradient.features)
    hidden = hidden - (eta := hidden.mean(axis=0))

    overlaps = model.product(inputs, states.T)
    along_mu = overlaps.mean(axis=0)
    overlaps = overlaps - along_mu - (along_mu[:, None] - along_mu.mean())
    hidden_overlaps = model.product(hidden, hidden.T)
    s = 1 + BIAS_SHARE * float(overlaps.diagonal().max())
    K = (overlaps + s) * hidden_overlaps + overlaps
    fields = model.weighted_sums(rows)
    mean_field = fields.mean(axis=0)
    # What the plain gradient, with its decay, would do to each row's −F.
    decay = weight_decay * np.einsum("rj,rj->r", fields - mean_field, hidden)
    changes = np.einsum("rs,s->r", K, w) - decay

    within = _centred(_centred(K, n_data).T, n_data)
    # The decay is a curvature too. With less damping, a step would shrink the weights past zero.
    damping = max(damping_for(within.diagonal()), weight_decay)
    a = w - _centred(_solve(within, n_rows * damping, _centred(changes, n_data)), n_data)
    spread = float(np.std(np.einsum("rs,s->r", K, a) - decay))
    length = rate / damping / max(rate / damping * spread / MAX_CHANGE, 1)

    # ΔW = Σ aₙ uₙ ⊗ hₙ − decay · W. Moving μ's part into the other factor leaves the rows as bits.
    terms = a[:, None] * hidden
    hidden_step = terms.sum(axis=0)
    terms -= hidden_step / n_rows
    hidden_step *= s
    ones = np.ones(n_rows, np.float32)
    # The biases undo the centring, and b also the Σ vₙ that `sgd_step` adds to it.
    row_factors = a - np.einsum("rj,j->r", terms, eta) - ones
    visible_step = np.einsum("r,ri->i", row_factors, states, dtype=np.float64)
    visible_step += weight_decay * np.einsum("ij,j->i", W, eta)
    hidden_step += weight_decay * mean_field - np.einsum("r,rj->j", along_mu, terms)
    model.sgd_step(WeightedRows(rows, terms, ones), length, weight_decay)
    model.shift_biases(length * visible_step, length * hidden_step)
