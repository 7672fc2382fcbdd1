"""Inference on a deep Boltzmann machine, as an RBM whose last visible units are latent.

log Z and the samples are that RBM's. A row's likelihood sums the latent units out, as it does
missing values.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from rbmkit.backends import sums
from rbmkit.backends.sums import Query, Side
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, keys_from_values, row_keys
from rbmkit.core.params import Floats
from rbmkit.inference.clamping import MIN_BASE_MEAN
from rbmkit.inference.conditionals import CHAIN_CELLS, Answer
from rbmkit.models.dbm.model import BASE_STEPS, LatentModel
from rbmkit.models.rbm.conditionals import RbmPosterior
from rbmkit.models.rbm.inference import RbmInference
from rbmkit.models.rbm.native import NativeModel

# From a row's mean-field posterior, annealing needs few steps if that is near the truth. If not, it
# stays in one mode however long it runs, and its even weights hide the mass that it has missed.
FEW_STEPS = 4
# So chains from random starts look for states that mean field makes this many nats too unlikely. A
# row that has any is annealed from the broad base of an RBM.
MORE_STEPS = 64
N_SCOUTS = 16
SCOUT_SWEEPS = 12
MAX_SURPRISE = 8.0
# A model of up to this many weights is cheap enough to give every row that base.
SMALL_MODEL = 5000


def _bounds(model: LatentModel, marked: Floats, means: Floats) -> Floats:
    """−F at the means of the even layers is the best that any independent odd units can add."""
    entropy = model.visible.entropy(means.astype(np.float64), np.isnan(marked))
    return entropy - model.free_energy(means)


@dataclass(frozen=True, eq=False)
class _NearMeanField(RbmPosterior):
    first_steps = FEW_STEPS


@dataclass(frozen=True, eq=False)
class _Broad(RbmPosterior):
    first_steps = MORE_STEPS


@dataclass(frozen=True, eq=False)
class LatentPosterior(RbmPosterior):
    """Takes and gives rows of the observable units alone."""

    model: LatentModel

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        answer = self._ask_of_all(rows, query)
        n_units = self.model.n_observable
        means = answer.means[:, :n_units] if query.means_of == "visible" else answer.means
        return replace(answer, means=means, draws=answer.draws[..., :n_units])

    def _ask_of_all(self, rows: Floats, query: Query) -> Answer:
        return super().ask(self.model.with_latents_missing(rows), query)

    def _with_many_completions(self, rows: Floats, query: Query) -> Answer:
        model = self.model
        plain = NativeModel(model.params, model.kernels, model.visible)
        near = _NearMeanField(model, self.rates, self.key, self.tolerance)
        broad = _Broad(plain, self.rates, self.key, self.tolerance)
        has_one_mode = self._has_one_mode(rows)
        answer = self._empty_answer(len(rows), query)
        for number, (posterior, is_own) in enumerate(
            [(near, has_one_mode), (broad, ~has_one_mode)]
        ):
            if len(index := np.flatnonzero(is_own)):
                own_query = replace(query, key=fold(query.key, number))
                answer.put(index, posterior._with_many_completions(rows[index], own_query))
        return answer

    def _has_one_mode(self, rows: Floats) -> NDArray[np.bool_]:
        """Scouts are sent out only for the complete rows of a large model."""
        is_complete = ~np.isnan(rows[:, : self.model.n_observable]).any(axis=1)
        has_one = np.asarray(is_complete & (self.model.params.weights.size > SMALL_MODEL))
        scouted = np.flatnonzero(has_one)
        for part in bits.slices(len(scouted), CHAIN_CELLS // (N_SCOUTS * rows.shape[1]) + 1):
            has_one[scouted[part]] = self._surprise(rows[scouted[part]]) <= MAX_SURPRISE
        return has_one

    def _surprise(self, rows: Floats) -> Floats:
        """For each row, the largest log p / q among its scouts, with q its mean-field posterior."""
        model = self.model
        layer = self.model.visible
        keys = fold(self.key, keys_from_values(rows)[:, None] + row_keys(0, N_SCOUTS)).ravel()
        starts = layer.pack(np.nan_to_num(rows)).repeat(N_SCOUTS, axis=0)
        states = model.draw_latents(starts, self.rates, SCOUT_SWEEPS, keys)
        means = model.mean_field(rows, self.rates, BASE_STEPS)
        q = means[:, model.n_observable :].clip(MIN_BASE_MEAN, 1 - MIN_BASE_MEAN)
        latents = layer.unpack(states)[:, model.n_observable :].reshape(len(rows), N_SCOUTS, -1)
        log_q = np.einsum("rcj,rj->rc", latents, logit(q)) + np.log1p(-q).sum(axis=1)[:, None]
        log_ratios = -model.free_energy(states).reshape(log_q.shape) - log_q
        return np.asarray(log_ratios.max(axis=1) - _bounds(model, rows, means))

    def layer_means(self, rows: Floats, side: Side) -> Floats:
        """The means of the even or the odd layers: exact if that is cheap, else by mean field."""
        marked = self.model.with_latents_missing(rows)
        means = self.model.mean_field(marked, self.rates)
        means = means if side == "visible" else self.model.hidden_means(means)
        if (is_exact := self.can_enumerate(marked)).any():
            means[is_exact] = self._ask_of_all(rows[is_exact], Query(side)).means
        return means


@dataclass(frozen=True, eq=False)
class LatentInference(RbmInference):
    model: LatentModel
    has_hidden_sums = True

    def _posterior(self, rates: Floats, key: Key, tolerance: float) -> LatentPosterior:
        return LatentPosterior(self.model, rates, key, tolerance)

    def observable(self, rows: Rows, key: Key) -> Floats:
        return super().observable(rows, key)[:, : self.model.n_observable]

    def log_mass_bounds(self, rows: Floats) -> Floats:
        """The mean-field bound of Salakhutdinov & Hinton (2009) on each row's log mass."""
        marked = self.model.with_latents_missing(rows)
        return _bounds(self.model, marked, self.model.mean_field(marked, self.posterior().rates))
