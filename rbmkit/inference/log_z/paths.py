"""Annealing paths to a model, and mixtures of them.

A route is the geometric path from one base. Several routes form one proposal by the balance
heuristic (Veach & Guibas, 1995): a chain that arrives by one route is taken back along each of
the others, and its weight is the harmonic mean of the weights that the routes give it. A state
thus counts once, however many routes lead to it, and the weights stay unbiased for Z.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from scipy.special import log_expit, logit, logsumexp, softmax

from rbmkit.backends.protocols import Base, Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.data.batches import resample
from rbmkit.inference.sampling import draw_independent

N_STAGES = 16
# This share of the steps stays where it was when the stages are moved.
INERTIA = 0.3
RATE_SMOOTHING = 1e-3


def base_for(model: Model, chains: Rows, base_rates: Floats | None) -> Base:
    """Independent units at the data's rates or, with no data, at those of the chains."""

    def rates(means: Floats) -> Floats:
        return np.asarray(RATE_SMOOTHING + (1 - 2 * RATE_SMOOTHING) * means.mean(0, np.float64))

    hidden = model.hidden_means(chains)
    if base_rates is None:
        base_rates = rates(model.visible_means(hidden))
    return Base(model.visible.fields(base_rates), logit(rates(hidden)), model.visible)


def _anneal_in_stages(
    base: Base, stages: list[Floats], key: Key, model: Model, rows: Rows
) -> tuple[Rows, Floats]:
    terms = np.empty((N_STAGES, len(rows)))
    for k, betas in enumerate(stages):
        rows, terms[k] = model.anneal(rows, base, betas, fold(key, k))
    return rows, terms


@dataclass(frozen=True, eq=False)
class AnnealingPath:
    """A base, and the inverse temperatures that part the path into stages of equally many steps."""

    base: Base
    # Fitted models tend to order late, so the first guess slows down towards the end.
    knots: Floats = field(default_factory=lambda: 1 - np.linspace(1, 0, N_STAGES + 1) ** 1.5)

    def _stages(self, n_steps: int) -> list[Floats]:
        places = np.linspace(0, N_STAGES, n_steps + 1)
        betas = np.interp(places, np.arange(N_STAGES + 1), self.knots)
        edges = np.arange(N_STAGES + 1) * n_steps // N_STAGES
        return [betas[edges[k] : edges[k + 1] + 1] for k in range(N_STAGES)]

    def _walk(
        self, model: Model, rows: Rows, stages: list[Floats], key: Key
    ) -> tuple[Rows, Floats]:
        n_steps = sum(len(betas) - 1 for betas in stages)
        return model.map_chains(partial(_anneal_in_stages, self.base, stages, key), rows, n_steps)

    def forward(self, model: Model, n_chains: int, n_steps: int, key: Key) -> tuple[Rows, Floats]:
        """The chains' last states, and what each stage adds to their log weights."""
        starts = draw_independent(model, self.base.visible_bias, n_chains, fold(key, 0))
        return self._walk(model, starts, self._stages(n_steps), fold(key, 1))

    def reverse(self, model: Model, starts: Rows, n_steps: int, key: Key) -> Floats:
        """The terms that `forward` would give to paths that end at ``starts``."""
        # A forward path ends with a sweep of the model itself, so its mirror begins with one.
        starts = model.gibbs(starts, 1, fold(key, 0))
        stages = [betas[::-1] for betas in reversed(self._stages(n_steps))]
        return -self._walk(model, starts, stages, fold(key, 1))[1][::-1]

    def log_weights(self, terms: Floats) -> Floats:
        return np.asarray(self.base.log_z + terms.sum(axis=0))

    def adapted(self, variances: Floats) -> Self:
        """Move the stages to where the weights vary most.

        A stage adds a variance of about ζ / steps, and the sum is least when steps ∝ √ζ.
        """
        spread = np.sqrt(variances) + 1e-12
        shares = INERTIA / N_STAGES + (1 - INERTIA) * spread / spread.sum()
        knots = np.interp(np.linspace(0, 1, N_STAGES + 1), np.cumsum([0, *shares]), self.knots)
        knots[-1] = 1
        return type(self)(self.base, knots)


@dataclass(frozen=True, eq=False)
class AisPass:
    """One pass each way.

    For each route, it has the ``variances`` of its stages, its own estimate ``log_masses``, and
    ``shares``: the part of the population that it serves best.
    """

    ends: Rows
    forward: Floats
    reverse: Floats
    variances: Floats
    log_masses: Floats
    shares: Floats


def mixture_weights(
    model: Model, routes: Sequence[AnnealingPath], starts: Rows, n_steps: int, key: Key
) -> Floats:
    """The reverse log weights of ``starts``, for an even mixture of the routes."""
    each = [
        route.log_weights(route.reverse(model, starts, n_steps, fold(key, k)))
        for k, route in enumerate(routes)
    ]
    return np.asarray(-logsumexp(-np.array(each), axis=0, b=1 / len(routes)))


def run_pass(
    model: Model, routes: Sequence[AnnealingPath], population: Rows, n_steps: int, key: Key
) -> AisPass:
    """Anneal as many chains forward as ``population`` has, and anneal those backward."""
    n_chains, n_routes = len(population), len(routes)
    # Shuffled, so that to each chain of the population its twin is a draw from the mixture.
    taken = np.random.default_rng(key).permutation(n_chains) % n_routes
    ends = np.empty_like(population)
    terms = np.empty((n_routes, N_STAGES, 2 * n_chains))
    for k, route in enumerate(routes):
        own = np.flatnonzero(taken == k)
        ends[own], terms[k][:, own] = route.forward(model, len(own), n_steps, fold(key, 2 * k))
    states = np.concatenate([ends, population])
    for k, route in enumerate(routes):
        others = np.flatnonzero(np.append(taken != k, np.ones(n_chains, bool)))
        terms[k][:, others] = route.reverse(model, states[others], n_steps, fold(key, 2 * k + 1))

    each = np.array([route.log_weights(part) for route, part in zip(routes, terms, strict=True)])
    claims = np.log(np.bincount(taken) / n_chains)[:, None] - each
    log_weights = -logsumexp(claims, axis=0)
    served = claims[:, n_chains:].argmax(axis=0)
    variances, log_masses = np.zeros((n_routes, N_STAGES)), np.empty(n_routes)
    for k in range(n_routes):
        own = np.flatnonzero(taken == k)
        log_masses[k] = logsumexp(each[k, own], b=1 / len(own))
        for chains in (own, n_chains + np.flatnonzero(served == k)):
            variances[k] += len(chains) * terms[k][:, chains].var(axis=1) if len(chains) else 0
    shares = np.bincount(served, minlength=n_routes) / n_chains
    forward, reverse = np.split(log_weights, 2)
    return AisPass(ends, forward, reverse, variances, log_masses, shares)


def exchange(population: Rows, played: AisPass, key: Key) -> Rows:
    """Offer each chain its forward twin's end: a Metropolis step that can cross between modes."""
    thresholds = -np.random.default_rng(key).standard_exponential(len(population))
    accepted = played.forward - played.reverse > thresholds
    return np.where(accepted[:, None], played.ends, population)


def redraw(population: Rows, played: AisPass, log_z: float, key: Key) -> Rows:
    """A new population from both sets of chains: quicker than `exchange` when the old is wrong."""
    shares = softmax(log_expit(np.concatenate([played.forward, played.reverse]) - log_z))
    chosen = resample(shares, len(population), np.random.default_rng(key))
    return np.concatenate([played.ends, population])[chosen]
