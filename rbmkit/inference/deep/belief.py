"""Inference on a deep belief net: an RBM on top of directed layers.

Each directed layer p(s | h) has a recognition model q(h | s) with the same weights, which makes the
pair an RBM. With F and F′ the free energies of that RBM's lower and upper side,

    p(s | h) / q(h | s) = exp(F′(h) − F(s)).

So a draw of all hidden layers from q has an importance weight that is a sum of free energies. The
mean weight is unbiased for a row's mass, and the mean log weight is the variational bound of
Hinton, Osindero & Teh (2006). Small layers are enumerated instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from rbmkit.backends import sums
from rbmkit.backends.native import draw_bits
from rbmkit.backends.protocols import Model
from rbmkit.backends.sums import Query
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.deep import DeepParams
from rbmkit.core.keys import Key, Keys, fold, keys_from_values, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.inference.cache import Inference
from rbmkit.inference.conditionals import LOOSE_TOLERANCE, Answer
from rbmkit.inference.sampling import starting_chains
from rbmkit.units import Layer

# The lowest hidden layer is enumerated up to the first size, and two neighbours up to the second.
MAX_EXACT_UNITS, MAX_EXACT_PAIR = 16, 26
# A row's draws come in rounds of this many, until the standard error of its log mass is within so
# many tolerances. A row that is still not within the last of these is unreliable.
ROUND_DRAWS, MAX_ROUNDS, ROW_TOLERANCES, MAX_ROW_ERROR = 256, 32, 1.5, 0.7
CHUNK_CELLS = 2**22
# Recognition biases are fitted to so many samples of the net, by so many bisections.
SLEEP_SAMPLES, BISECTIONS, MAX_BIAS_CHANGE = 512, 16, 40.0


@dataclass(frozen=True, eq=False)
class DirectedLayer:
    """``rbm`` has the weights, the lower layer's biases, and the recognition biases of the upper."""

    rbm: Model

    @cached_property
    def _transposed(self) -> Model:
        (W, b, c), extras = self.rbm.params.arrays, self.rbm.params.visible_extras
        return self.rbm.with_layers(Params(W.T, c, b, {}, extras), None, self.rbm.visible)

    def upper_energy(self, upper: Rows) -> Floats:
        return self._transposed.free_energy(upper)

    def draw_lower(self, upper: Rows, key: Key) -> Rows:
        return self.rbm.gibbs(upper, 1, key, from_hidden=True)

    def summed(self, lower: Rows, masses: Floats, bounds: Floats) -> tuple[Floats, Floats]:
        """The log masses of some lower states and their bounds, from those of all upper states."""
        upper = _all_states(n_upper := self.rbm.params.n_hidden)
        states, energies = bits.unpack(upper, n_upper).T.astype(np.float32), self.upper_energy(upper)
        results = np.empty((2, len(lower)))
        for part in bits.slices(len(lower), CHUNK_CELLS // len(upper) + 1):
            fields = self.rbm.params.hidden_bias + self.rbm.weighted_sums(lower[part])
            log_q = self.rbm.product(fields, states) - np.logaddexp(0, fields, dtype=float).sum(1)[:, None]
            results[0, part] = logsumexp(log_q + energies + masses, axis=1)
            results[1, part] = np.einsum("rs,s->r", softmax(log_q, axis=1), energies + bounds)
        results -= self.rbm.free_energy(lower)
        return results[0], results[1]


def _all_states(n_units: int) -> Rows:
    return np.arange(2**n_units, dtype=np.uint64)[:, None]


@dataclass(frozen=True, eq=False)
class BeliefPosterior:
    """Sums over the hidden layers, given complete rows. A row's result depends on it alone."""

    model: Model
    layers: Sequence[DirectedLayer]
    key: Key
    tolerance: float

    @property
    def is_exact(self) -> bool:
        sizes = [layer.rbm.params.n_hidden for layer in self.layers]
        pairs_are_small = all(a + b <= MAX_EXACT_PAIR for a, b in pairwise(sizes))
        return max(sizes, default=0) <= MAX_EXACT_UNITS and pairs_are_small

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        """Each row's log mass. The net has no conditional means or draws."""
        masses, errors = (self._exact(rows)[0], np.zeros(len(rows))) if self.is_exact else self._sampled(rows)
        empty = np.zeros((len(rows), 0))
        return Answer(masses, errors, np.asarray(errors > MAX_ROW_ERROR, float), empty, empty)

    def log_mass_bounds(self, rows: Floats) -> Floats:
        if self.is_exact:
            return self._exact(rows)[1]
        return np.asarray(self._log_weights(rows, 0).mean(axis=1))

    def _exact(self, rows: Floats) -> tuple[Floats, Floats]:
        states = [rows, *(_all_states(layer.rbm.params.n_hidden) for layer in self.layers)]
        masses = bounds = -self.model.free_energy(states.pop())
        for layer in reversed(self.layers):
            masses, bounds = layer.summed(states.pop(), masses, bounds)
        return masses, bounds

    def _sampled(self, rows: Floats) -> tuple[Floats, Floats]:
        """The log of the mean weight, which tends to be low, and its standard error."""
        log_sums, log_squares = np.full((2, len(rows)), -np.inf)
        n_draws, errors, pending = np.zeros(len(rows)), np.empty(len(rows)), np.arange(len(rows))
        for number in range(MAX_ROUNDS):
            log_weights = self._log_weights(rows[pending], number)
            for total, power in [(log_sums, 1), (log_squares, 2)]:
                total[pending] = np.logaddexp(total[pending], logsumexp(power * log_weights, 1))
            n_draws[pending] += ROUND_DRAWS
            errors = np.sqrt(np.maximum(np.exp(log_squares - 2 * log_sums) - 1 / n_draws, 0))
            # A row goes on for at least as long as the rows at large have needed.
            if not len(pending := pending[errors[pending] > ROW_TOLERANCES * self.tolerance]):
                break
        return log_sums - np.log(n_draws), errors

    def _log_weights(self, rows: Floats, number: int) -> Floats:
        """A round of draws for each row."""
        keys, first = fold(fold(self.key, number), keys_from_values(rows)), self.layers[0].rbm
        result = np.empty((len(rows), ROUND_DRAWS))
        width = max(layer.rbm.params.n_hidden for layer in self.layers)
        for part in bits.slices(len(rows), CHUNK_CELLS // (ROUND_DRAWS * width) + 1):
            means, energies = first.means_and_free_energy(rows[part])
            own: Keys = fold(0, keys[part, None] + row_keys(0, ROUND_DRAWS)).ravel()
            states = draw_bits(means.repeat(ROUND_DRAWS, axis=0), own)
            logs = self.layers[0].upper_energy(states) - energies.repeat(ROUND_DRAWS)
            for depth, layer in enumerate(self.layers[1:]):
                means, energies = layer.rbm.means_and_free_energy(states)
                states = draw_bits(means, fold(depth + 1, own))
                logs += layer.upper_energy(states) - energies
            result[part] = (logs - self.model.free_energy(states)).reshape(-1, ROUND_DRAWS)
        return result


@dataclass(frozen=True, eq=False)
class BeliefInference(Inference):
    """``model`` is the RBM on top, whose log Z is that of the net. ``layers`` begin at the bottom."""

    layers: Sequence[DirectedLayer] = field(default=())
    has_hidden_sums = True

    @property
    def observed_layer(self) -> Layer:
        return self.layers[0].rbm.visible if self.layers else self.model.visible

    def posterior(self, tolerance: float = LOOSE_TOLERANCE) -> BeliefPosterior:
        return BeliefPosterior(self.model, self.layers, self.key, tolerance)

    def observable(self, rows: Rows, key: Key) -> Floats:
        for number, layer in enumerate(reversed(self.layers)):
            rows = layer.draw_lower(rows, fold(fold(key, len(self.layers)), number))
        return self.observed_layer.unpack(rows)

    def log_mass_bounds(self, rows: Floats) -> Floats:
        return self.posterior().log_mass_bounds(rows)


def recognition_biases(top: Model, params: DeepParams, visible: Layer) -> list[Floats]:
    """For a net that came without them: the biases that give each layer its mean in samples.

    This is the sleep phase of Hinton, Dayan, Frey & Neal (1995), for the biases alone.
    """
    upper, biases = starting_chains(top, None, SLEEP_SAMPLES, 0), []
    for number in reversed(range(len(params.weights) - 1)):
        rbm = top.with_layers(params.pair(number), None if number else visible, None)
        lower = DirectedLayer(rbm).draw_lower(upper, number)
        sums_ = rbm.weighted_sums(lower)
        means = (rbm.hidden.unpack(upper).sum(axis=0) + 0.5) / (SLEEP_SAMPLES + 1)
        bias, step = logit(means) - sums_.mean(axis=0), MAX_BIAS_CHANGE
        for _ in range(BISECTIONS):
            step /= 2
            bias += step * np.sign(means - expit(bias + sums_).mean(axis=0))
        biases.insert(0, bias.astype(np.float32))
        upper = lower
    return biases
