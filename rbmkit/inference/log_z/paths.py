"""Annealing paths from a base distribution to a model, and one pass of AIS along them.

A path is the geometric path from one base of independent units. Several paths form one proposal by
the balance heuristic (Veach & Guibas, 1995): a chain that arrives by one path is annealed back
along each of the others, and its weight is the harmonic mean of the weights that the paths give it.
A state thus counts once, however many paths lead to it, and the weights stay unbiased for Z.

Forward chains start from exact draws of a base. Reverse chains start from the particles, which are
approximate samples of the model that improve from pass to pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from scipy.special import log_expit, logsumexp, softmax

from rbmkit.backends.protocols import Base, ChainRun, Density
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.data.batches import resample
from rbmkit.inference.sampling import draw_independent

N_STAGES = 16
# When a schedule is adapted, this fraction of its steps keeps the old spacing.
INERTIA = 0.3
RATE_SMOOTHING = 1e-3


def smoothed_rates(means: Floats) -> Floats:
    return np.asarray(RATE_SMOOTHING + (1 - 2 * RATE_SMOOTHING) * means.mean(0, np.float64))


def base_for(model: Density, chains: Rows, base_rates: Floats | None) -> Base:
    """A base distribution of independent units that is close to the model.

    The visible units have the data's ``base_rates`` or, with none, their means over ``chains``.
    """
    if base_rates is None:
        base_rates = smoothed_rates(model.mean_field_step(chains))
    return model.base_near(model.visible.fields(base_rates), chains)


def _anneal_in_stages(
    base: Base, stages: list[Floats], key: Key, model: Density, rows: Rows
) -> tuple[Rows, Floats]:
    """Anneal ``rows`` through each array of β in ``stages``. See `AnnealingPath.forward`."""
    terms = np.empty((N_STAGES, len(rows)))
    for k, betas in enumerate(stages):
        rows, terms[k] = model.anneal(rows, base, betas, fold(key, k))
    return rows, terms


@dataclass(frozen=True, eq=False)
class AnnealingPath:
    """A base distribution and an annealing schedule.

    ``schedule`` holds the inverse temperatures that divide the path into `N_STAGES` stages. Each
    stage gets the same number of evenly spaced steps.
    """

    base: Base
    # Fitted models tend to have their phase transitions near β = 1, so the steps shrink there.
    schedule: Floats = field(default_factory=lambda: 1 - np.linspace(1, 0, N_STAGES + 1) ** 1.5)

    def _stages(self, n_steps: int) -> list[Floats]:
        positions = np.linspace(0, N_STAGES, n_steps + 1)
        betas = np.interp(positions, np.arange(N_STAGES + 1), self.schedule)
        edges = np.arange(N_STAGES + 1) * n_steps // N_STAGES
        return [betas[edges[k] : edges[k + 1] + 1] for k in range(N_STAGES)]

    def forward(self, model: Density, n_chains: int, n_steps: int, key: Key) -> tuple[Rows, Floats]:
        """Anneal new chains from the base to the model.

        Returns their last states, and the terms of their log weights as stages × chains.
        """
        starts = draw_independent(model, self.base.visible_bias, n_chains, fold(key, 0))
        anneal = partial(_anneal_in_stages, self.base, self._stages(n_steps), fold(key, 1))
        return model.map_chains(anneal, starts, n_steps)

    def reverse(self, model: Density, starts: Rows, n_steps: int, key: Key) -> Floats:
        """Anneal ``starts`` to the base. The terms have the sign and order of `forward`'s."""
        # A forward chain ends with a sweep of the model itself, so a reverse chain begins with one.
        starts = model.gibbs(starts, 1, fold(key, 0))
        stages = [betas[::-1] for betas in reversed(self._stages(n_steps))]
        anneal = partial(_anneal_in_stages, self.base, stages, fold(key, 1))
        return -model.map_chains(anneal, starts, n_steps)[1][::-1]

    def log_weights(self, terms: Floats) -> Floats:
        return np.asarray(self.base.log_z + terms.sum(axis=0))

    def adapted(self, variances: Floats) -> Self:
        """Move steps to the stages whose terms have the largest ``variances``.

        A stage adds a variance of about ζ / steps, and the sum is smallest when steps ∝ √ζ.
        """
        std = np.sqrt(variances) + 1e-12
        shares = INERTIA / N_STAGES + (1 - INERTIA) * std / std.sum()
        edges = np.cumsum([0, *shares])
        schedule = np.interp(np.linspace(0, 1, N_STAGES + 1), edges, self.schedule)
        schedule[-1] = 1
        return type(self)(self.base, schedule)


@dataclass(frozen=True, eq=False)
class AisPass:
    """One pass of AIS in each direction.

    ``ends`` holds the last states of the forward chains. ``forward`` and ``reverse`` are log
    weights under the mixture of paths. For each path, ``variances`` has the variance of each
    stage's term, ``log_masses`` the estimate from that path alone, and ``shares`` the fraction of
    the particles that it is the likeliest path to reach. ``energies`` are the particles' own.
    """

    ends: Rows
    forward: Floats
    reverse: Floats
    variances: Floats
    log_masses: Floats
    shares: Floats
    energies: Floats


def mixture_weights(
    model: Density, paths: Sequence[AnnealingPath], starts: Rows, n_steps: int, key: Key
) -> Floats:
    """The reverse log weights of ``starts``, under an equal mixture of the paths."""
    by_path = np.empty((len(paths), len(starts)))
    for k, path in enumerate(paths):
        by_path[k] = path.log_weights(path.reverse(model, starts, n_steps, fold(key, k)))
    return np.asarray(-logsumexp(-by_path, axis=0, b=1 / len(paths)))


def run_pass(
    model: Density, paths: Sequence[AnnealingPath], particles: Rows, n_steps: int, key: Key
) -> AisPass:
    """Anneal the particles back to the bases, and as many new chains forward to the model."""
    n_chains, n_paths = len(particles), len(paths)
    # Shuffled, so that the forward chain that is paired with a particle is a draw from the mixture.
    path_of = np.random.default_rng(key).permutation(n_chains) % n_paths
    ends = np.empty_like(particles)
    terms = np.empty((n_paths, N_STAGES, 2 * n_chains))
    for k, path in enumerate(paths):
        own = np.flatnonzero(path_of == k)
        ends[own], terms[k][:, own] = path.forward(model, len(own), n_steps, fold(key, 2 * k))
    states = np.concatenate([ends, particles])
    for k, path in enumerate(paths):
        others = np.flatnonzero(np.append(path_of != k, np.ones(n_chains, bool)))
        terms[k][:, others] = path.reverse(model, states[others], n_steps, fold(key, 2 * k + 1))

    by_path = np.array([path.log_weights(part) for path, part in zip(paths, terms, strict=True)])
    log_proposals = np.log(np.bincount(path_of) / n_chains)[:, None] - by_path
    log_weights = -logsumexp(log_proposals, axis=0)
    best_path = log_proposals[:, n_chains:].argmax(axis=0)
    variances = np.zeros((n_paths, N_STAGES))
    log_masses = np.empty(n_paths)
    for k in range(n_paths):
        own = np.flatnonzero(path_of == k)
        log_masses[k] = logsumexp(by_path[k, own], b=1 / len(own))
        for chains in (own, n_chains + np.flatnonzero(best_path == k)):
            variances[k] += len(chains) * terms[k][:, chains].var(axis=1) if len(chains) else 0
    shares = np.bincount(best_path, minlength=n_paths) / n_chains
    forward, reverse = np.split(log_weights, 2)
    energies = np.asarray(model.free_energy(particles))
    return AisPass(ends, forward, reverse, variances, log_masses, shares, energies)


def exchange(particles: Rows, ais_pass: AisPass, key: Key) -> Rows:
    """Propose to replace each particle by the end of its forward chain.

    This is a Metropolis step that leaves the model invariant, and can cross between modes.
    """
    thresholds = -np.random.default_rng(key).standard_exponential(len(particles))
    accepted = ais_pass.forward - ais_pass.reverse > thresholds
    return np.where(accepted[:, None], ais_pass.ends, particles)


def metropolis_sweeps(model: Density, particles: Rows, base: Base, n_steps: int, key: Key) -> Rows:
    """Gibbs sweeps that leave the model invariant even if they run on rounded weights.

    At β = 1 throughout, a chain's log weight is the log of its Metropolis ratio, and 0 if nothing
    was rounded. Reverse chains that started from samples of the rounded model would bias log Z.
    """
    run = ChainRun(particles[:0], n_steps, fold(key, 0), base=base, betas=np.ones(n_steps + 1))
    proposals, log_ratios = model.map_chains(run, particles, n_steps)
    thresholds = -np.random.default_rng(key).standard_exponential(len(particles))
    return np.where((log_ratios > thresholds)[:, None], proposals, particles)


def resampled(particles: Rows, ais_pass: AisPass, log_z: float, key: Key) -> Rows:
    """Resample the particles from the chains of both directions, by their bridge weights.

    When the particles are far from the model's distribution, this corrects them sooner than
    `exchange` does.
    """
    shares = softmax(log_expit(np.concatenate([ais_pass.forward, ais_pass.reverse]) - log_z))
    chosen = resample(shares, len(particles), np.random.default_rng(key))
    return np.concatenate([ais_pass.ends, particles])[chosen]
