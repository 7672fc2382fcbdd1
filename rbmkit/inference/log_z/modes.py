"""The search for modes that annealing from base rates misses.

Scouts settle from starts of every density, and from beside the chains at hand. A state that
forward chains could not have reached shows itself by a large reverse weight. Its mode is then
weighed by annealing from a base fitted to it, and gets a route of its own if it matters.
"""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Base, Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference.log_z.bennett import log_mean_exp
from rbmkit.inference.log_z.paths import AnnealingPath, base_for
from rbmkit.inference.sampling import ChainSeeds, varied_starts

N_SCOUTS, N_NEAR_SCOUTS = 128, 64
SCOUT_SWEEPS = 64
N_KEPT_SCOUTS = 24
MEAN_FIELD_STEPS = 20
MAX_PROBES = 8
PROBE_CHAINS = 8
PROBE_STEPS = 32
# A reverse weight this far above log Z marks a state that annealing seldom reaches.
STRANDED_NATS = 4.0
# A route serves a state whose reverse weight is at most this far above the route's mass.
SERVED_NATS = 2.0
# A mode this far below log Z gets no route, and counts towards the error.
NEGLIGIBLE_NATS = 4.0
# The mass is far from the data if most chains from the data lead to less than e^−this of it.
FAR_NATS = 3.0
N_WITNESSES = 16
WITNESS_STEPS = 256


@dataclass(frozen=True, eq=False)
class Mode:
    """``state`` is one row that lies in it."""

    route: AnnealingPath
    log_mass: float
    state: Rows


def mean_field(model: Model, rows: Rows) -> tuple[Floats, Floats]:
    """Visible means that approach a fixed point near each row, and their lower bounds on log Z."""
    means = model.visible_means(model.hidden_means(rows))
    for _ in range(MEAN_FIELD_STEPS):
        means = model.visible_means(model.hidden_means(means))
    return means, model.visible.entropy(means.astype(np.float64)) - model.free_energy(means)


def send_scouts(model: Model, population: Rows, key: Key) -> Rows:
    """The most promising states that short chains find, from far off and from next door."""
    far = model.gibbs(varied_starts(model, N_SCOUTS, fold(key, 0)), SCOUT_SWEEPS, fold(key, 1))
    # A mode next door differs in one hidden unit, which the visible units then hold in place.
    n_hidden, rows = model.params.n_hidden, bits.repeat_to(population, N_NEAR_SCOUTS)
    hidden = bits.unpack(model.means_and_draws(rows, fold(key, 2))[1], n_hidden)
    flipped = np.resize(np.random.default_rng(key).permutation(n_hidden), len(rows))
    hidden[np.arange(len(rows)), flipped] ^= 1
    near = model.gibbs(bits.pack(hidden), SCOUT_SWEEPS, fold(key, 3), from_hidden=True)
    return np.concatenate([_most_promising(model, far), _most_promising(model, near)])


def _most_promising(model: Model, scouts: Rows) -> Rows:
    means, bounds = mean_field(model, scouts)
    order = np.argsort(-bounds, kind="stable")
    _, firsts = np.unique(bits.pack(means[order] > 0.5), axis=0, return_index=True)
    return scouts[order[np.sort(firsts)[:N_KEPT_SCOUTS]]]


def _base_around(model: Model, means: Floats) -> Base:
    W, b, c = model.params.arrays
    hidden = model.hidden_means(means[None])[0]
    # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
    down, up = np.einsum("ij,j->i", W, hidden), np.einsum("i,ij->j", model.visible.inputs(means), W)
    return Base(b + down, c + up, model.visible)


def weigh_modes(model: Model, stranded: Rows, log_z: float, key: Key) -> list[Mode]:
    """The distinct modes among ``stranded``, heaviest first."""
    if not len(stranded):
        return []
    means, bounds = mean_field(model, stranded)
    waiting = np.argsort(-bounds, kind="stable")
    modes = []
    for probe in range(MAX_PROBES):
        route = AnnealingPath(_base_around(model, means[waiting[0]]))
        terms = route.forward(model, PROBE_CHAINS, PROBE_STEPS, fold(key, 2 * probe))[1]
        log_mass = max(log_mean_exp(route.log_weights(terms)), float(bounds[waiting[0]]))
        terms = route.reverse(model, stranded[waiting], PROBE_STEPS, fold(key, 2 * probe + 1))
        elsewhere = route.log_weights(terms) > log_mass + SERVED_NATS
        # A base that does not hold on to its state leads where the other routes do.
        if not elsewhere[0] or log_mass > log_z + SERVED_NATS:
            modes.append(Mode(route, log_mass, stranded[waiting[0]]))
            log_z = max(log_z, log_mass)
        waiting = waiting[1:][elsewhere[1:]]
        if not len(waiting):
            break
    return sorted(modes, key=lambda mode: -mode.log_mass)


def far_from_data(model: Model, seeds: ChainSeeds, log_z: float, key: Key) -> str:
    """A message if chains from the data lead to only a small part of Z, and else nothing.

    Reverse weights overestimate the mass around their starts, so this errs towards silence.
    """
    route = AnnealingPath(base_for(model, seeds.chains, seeds.base_rates))
    terms = route.reverse(model, seeds.chains[:N_WITNESSES], WITNESS_STEPS, key)
    cost = log_z - float(np.median(route.log_weights(terms)))
    if cost < FAR_NATS:
        return ""
    return (
        f"The model puts most of its mass far from the data, which costs each row {cost:,.0f} nats "
        "or more. The score counts this. Train with method='sml', or with more weight_decay."
    )
