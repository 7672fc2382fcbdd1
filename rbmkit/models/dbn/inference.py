"""Inference on a deep belief net: an RBM on top of directed layers.

log Z is that of the top RBM. A row's mass is a sum over the hidden layers below the top one, which
are enumerated if they are small, and otherwise drawn from the recognition model and weighed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit, logsumexp

from rbmkit.backends import sums
from rbmkit.backends.protocols import Density
from rbmkit.backends.sums import Query
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, keys_from_values
from rbmkit.core.params import Floats, Params
from rbmkit.inference.cache import Inference
from rbmkit.inference.conditionals import LOOSE_TOLERANCE, Answer
from rbmkit.inference.sampling import starting_chains
from rbmkit.models.dbn.directed import (
    CHUNK_CELLS,
    DirectedLayer,
    all_states,
    draw_hidden_layers,
    missed_log_mass,
)
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.rbm.native import NativeModel, native_model
from rbmkit.units import Layer

# A hidden layer is enumerated up to the first size, and two neighbours up to the second together.
MAX_EXACT_UNITS = 16
MAX_EXACT_PAIR = 26
# Each row is sampled in rounds, until the standard error of its log mass is at most ROW_TOLERANCES
# times the tolerance.
ROUND_DRAWS = 512
MAX_ROUNDS = 16
ROW_TOLERANCES = 1.5
# A row is reported as unreliable if its error is still above this many nats.
MAX_ROW_ERROR = 0.9
# A tied recognition model is fitted to so many samples of the net, by so many Newton steps.
SLEEP_SAMPLES = 1024
NEWTON_STEPS = 12


@dataclass(frozen=True, eq=False)
class BeliefPosterior:
    """Sums over the hidden layers, given complete rows. A row's result depends on it alone."""

    model: Density
    layers: Sequence[DirectedLayer]
    key: Key
    tolerance: float

    @property
    def is_exact(self) -> bool:
        sizes = [layer.n_upper for layer in self.layers]
        pairs_are_small = all(a + b <= MAX_EXACT_PAIR for a, b in pairwise(sizes))
        return max(sizes, default=0) <= MAX_EXACT_UNITS and pairs_are_small

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        """Each row's log mass. The net has no conditional means or draws."""
        errors: Floats
        if self.is_exact:
            masses = self._exact(rows)[0]
            errors = np.zeros(len(rows))
        else:
            masses, errors = np.hstack([self._sampled(rows[part]) for part in self._chunks(rows)])
        empty = np.zeros((len(rows), 0))
        return Answer(masses, errors, np.asarray(errors > MAX_ROW_ERROR, float), empty, empty)

    def log_mass_bounds(self, rows: Floats) -> Floats:
        """The variational bound of Hinton, Osindero & Teh (2006), with the recognition model."""
        if self.is_exact:
            return self._exact(rows)[1]
        return np.concatenate(
            [self._draw(rows[part], 0)[1].mean(axis=1) for part in self._chunks(rows)]
        )

    def _exact(self, rows: Floats) -> tuple[Floats, Floats]:
        states = [rows, *(all_states(layer.n_upper) for layer in self.layers)]
        masses = bounds = -self.model.free_energy(states.pop())
        for layer in reversed(self.layers):
            masses, bounds = layer.summed(states.pop(), masses, bounds)
        return masses, bounds

    def _sampled(self, rows: Floats) -> tuple[Floats, Floats]:
        """The log of the mean weight, and an error such that it is low by half that squared."""
        log_sums, log_squares = np.full((2, len(rows)), -np.inf)
        n_draws, pending = np.zeros(len(rows)), np.arange(len(rows))
        for number in range(MAX_ROUNDS):
            draws, log_weights = self._draw(rows[pending], number)
            if not number:
                heaviest = ROUND_DRAWS * pending + log_weights.argmax(axis=1)
                states = [rows, *(layer[heaviest] for layer in draws)]
            for total, power in [(log_sums, 1), (log_squares, 2)]:
                total[pending] = np.logaddexp(total[pending], logsumexp(power * log_weights, 1))
            n_draws[pending] += ROUND_DRAWS
            variances = np.maximum(np.exp(log_squares - 2 * log_sums) - 1 / n_draws, 0)
            pending = np.flatnonzero(variances > (ROW_TOLERANCES * self.tolerance) ** 2)
            if not len(pending):
                break
        missed = missed_log_mass(self.model, self.layers, states, n_draws)
        return log_sums - np.log(n_draws), np.sqrt(variances + 2 * missed)

    def _chunks(self, rows: Floats) -> list[slice]:
        width = max(layer.n_upper for layer in self.layers)
        return list(bits.slices(len(rows), CHUNK_CELLS // (max(ROUND_DRAWS, width) * width) + 1))

    def _draw(self, rows: Floats, number: int) -> tuple[list[bits.Bits], Floats]:
        """A round of draws for each row, and their log weights."""
        keys = fold(fold(self.key, number), keys_from_values(rows))
        return draw_hidden_layers(self.model, self.layers, rows, keys, ROUND_DRAWS)


@dataclass(frozen=True, eq=False)
class BeliefInference(Inference):
    """``model`` is the RBM on top. ``layers`` begin at the bottom."""

    layers: Sequence[DirectedLayer] = ()
    has_hidden_sums = True

    @property
    def observed_layer(self) -> Layer:
        return self.layers[0].recognition.visible if self.layers else self.model.visible

    def posterior(self, tolerance: float = LOOSE_TOLERANCE) -> BeliefPosterior:
        return BeliefPosterior(self.model, self.layers, self.key, tolerance)

    def observable(self, rows: Rows, key: Key) -> Floats:
        for number, layer in enumerate(reversed(self.layers)):
            rows = layer.draw_lower(rows, fold(fold(key, len(self.layers)), number))
        return self.observed_layer.unpack(rows)

    def log_mass_bounds(self, rows: Floats) -> Floats:
        return self.posterior().log_mass_bounds(rows)


def gains_and_biases(inputs: Floats, states: Floats) -> tuple[Floats, Floats]:
    """For each unit, the logistic regression of its states on its inputs.

    A standard normal prior, about a gain of 1 and the unit's log odds, keeps the result finite.
    """
    centres = inputs.mean(axis=0, dtype=float)
    features = np.stack([inputs - centres, np.ones(inputs.shape)], axis=2)
    log_odds = logit((states.sum(axis=0) + 0.5) / (len(states) + 1))
    prior = np.stack([np.ones_like(log_odds), log_odds], axis=1)
    found = prior * [0, 1]
    for _ in range(NEWTON_STEPS):
        p = expit(np.einsum("rjk,jk->rj", features, found))
        gradient = np.einsum("rjk,rj->jk", features, states - p) + prior - found
        curvature = np.einsum("rjk,rjl,rj->jkl", features, features, p * (1 - p)) + np.eye(2)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        found += step / np.maximum(abs(step).max(axis=1, keepdims=True), 1)
    return found[:, 0], found[:, 1] - found[:, 0] * centres


def tied_recognition(top: NativeModel, params: DeepParams) -> list[Params]:
    """For a net of bits that came with no recognition model: one with the generative weights.

    Each unit gets a bias, and a gain on its weights, that predict it in samples of the net. That is
    the sleep phase of Hinton, Dayan, Frey & Neal (1995). Without the gain, units that explain the
    same inputs would each be too sure.
    """
    upper = starting_chains(top, None, SLEEP_SAMPLES, 0)
    found = list[Params]()
    for number in reversed(range(len(params.weights) - 1)):
        rbm = native_model(pair := params.pair(number), top.kernels)
        lower = rbm.gibbs(upper, 1, number, from_hidden=True)
        gains, biases = gains_and_biases(rbm.weighted_sums(lower), rbm.hidden.unpack(upper))
        weights = np.float32(gains) * pair.weights
        zeros = np.zeros(pair.n_visible)
        found.insert(0, replace(pair, weights=weights, visible_bias=zeros, hidden_bias=biases))
        upper = lower
    return found
