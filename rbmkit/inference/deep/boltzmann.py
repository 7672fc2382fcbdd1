"""Inference on a deep Boltzmann machine, as an RBM whose last visible units are latent.

log Z and the samples are that RBM's. A row's likelihood sums the latent units out, as it does
missing values.
"""

from dataclasses import dataclass, replace

import numpy as np

from rbmkit.backends import sums
from rbmkit.backends.protocols import Sampler
from rbmkit.backends.sums import Query, Side
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Indices
from rbmkit.inference.cache import Inference
from rbmkit.inference.clamping import BASE_STEPS, mean_field, with_latents_missing
from rbmkit.inference.conditionals import LOOSE_TOLERANCE, Answer, Posterior

# Annealing starts from a row's mean-field posterior. If that is the only mode, few steps are enough.
# Otherwise a short run stays in it, and its even weights hide the mass that it has missed.
ONE_MODE_STEPS, MANY_MODES_STEPS = 4, 256
# Other modes are sought by mean field from so many random starts. One counts if it differs in so
# many latent units, and its bound is lower by less than so many nats.
N_STARTS, MIN_MODE_DISTANCE, MAX_MODE_NATS = 4, 1.5, 4.0
# A model of up to this many weights is cheap enough to give every row so many steps.
SMALL_MODEL, SMALL_MODEL_STEPS = 5000, 64


def _bounds(model: Sampler, marked: Floats, means: Floats) -> Floats:
    """−F at the means of the even layers is the best that any independent odd units can add."""
    entropy = model.visible.entropy(means.astype(np.float64), np.isnan(marked))
    return entropy - model.free_energy(means)


@dataclass(frozen=True, eq=False)
class LatentPosterior(Posterior):
    """Takes and gives rows of the observable units alone."""

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        answer, n_units = self._ask_of_all(rows, query), self.model.visible.n_observable
        means = answer.means[:, :n_units] if query.means_of == "visible" else answer.means
        return replace(answer, means=means, draws=answer.draws[..., :n_units])

    def _ask_of_all(self, rows: Floats, query: Query) -> Answer:
        return super().ask(with_latents_missing(self.model.visible, rows), query)

    def _first_steps(self, rows: Floats) -> Indices:
        model, first = self.model, self.model.visible.n_observable
        is_small = model.params.weights.size <= SMALL_MODEL
        steps = np.full(len(rows), SMALL_MODEL_STEPS if is_small else ONE_MODE_STEPS)
        mode = mean_field(model, rows, self.rates, BASE_STEPS)
        threshold = _bounds(model, rows, mode) - MAX_MODE_NATS
        for draws in np.random.default_rng(self.key).random((N_STARTS, model.visible.n_latent)):
            start = np.append(self.rates[:first], draws < self.rates[first:])
            other = mean_field(model, rows, start, BASE_STEPS)
            is_far = np.sum((other - mode)[:, first:] ** 2, axis=1) > MIN_MODE_DISTANCE
            steps[is_far & (_bounds(model, rows, other) > threshold)] = MANY_MODES_STEPS
        return steps

    def layer_means(self, rows: Floats, side: Side) -> Floats:
        """The means of the even or the odd layers: exact if that is cheap, else by mean field."""
        marked = with_latents_missing(self.model.visible, rows)
        means = mean_field(self.model, marked, self.rates)
        means = means if side == "visible" else self.model.hidden_means(means)
        if (is_exact := self.can_enumerate(marked)).any():
            means[is_exact] = self._ask_of_all(rows[is_exact], Query(side)).means
        return means


@dataclass(frozen=True, eq=False)
class BoltzmannInference(Inference):
    has_hidden_sums = True

    def posterior(self, tolerance: float = LOOSE_TOLERANCE) -> LatentPosterior:
        return LatentPosterior(**vars(super().posterior(tolerance)))

    def observable(self, rows: Rows, key: Key) -> Floats:
        return super().observable(rows, key)[:, : self.model.visible.n_observable]

    def log_mass_bounds(self, rows: Floats) -> Floats:
        """The mean-field bound of Salakhutdinov & Hinton (2009) on each row's log mass."""
        marked = with_latents_missing(self.model.visible, rows)
        return _bounds(self.model, marked, mean_field(self.model, marked, self.posterior().rates))
