"""The search for modes that AIS from the data's means would miss.

Probe chains run from overdispersed states, from states next to the particles and opposite to
them, and from states that the weights alone would favour. A state that
forward chains cannot reach has a reverse weight far above log Z. The mass of its mode is then
estimated by AIS from a base fitted to that mode. A heavy mode gets an annealing path of its own,
and the mass of the others is added to the standard error. `ModeSearch` makes these decisions after
each pass of a run.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import issparse
from scipy.special import logsumexp

from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference.log_z.estimate import log_mean_exp
from rbmkit.inference.log_z.paths import AisPass, AnnealingPath, base_for, mixture_weights
from rbmkit.inference.log_z.pooling import FAIR_OVERLAP, MIN_OVERLAP, STUCK_NATS, PooledPasses
from rbmkit.inference.sampling import ChainSeeds

N_PROBES = 128
N_NEAR_PROBES = 64
PROBE_SWEEPS = 64
N_MIRRORED = 16
COUPLED_STEPS = 4
N_KEPT_PROBES = 24
MEAN_FIELD_STEPS = 20
MAX_MODES = 8
MODE_CHAINS = 8
MODE_STEPS = 32
# A reverse weight this far above log Z marks a state that forward chains seldom reach.
UNREACHED_NATS = 4.0
# A path reaches a state if the state's reverse weight is at most this far above the path's mass.
REACHED_NATS = 2.0
# A mode this far below log Z gets no path, and its mass counts towards the error.
NEGLIGIBLE_NATS = 4.0
# The mass is far from the data if most chains from the data account for under e^−FAR_NATS of Z.
FAR_NATS = 3.0
N_CHECK_CHAINS = 16
CHECK_STEPS = 256

MAX_PATHS = 12
MAX_SEARCHES = 6
# A state whose reverse weight is this far above log Z is out of reach. When passes are costly, only
# such states are examined.
OUT_OF_REACH_NATS = 10.0
TRAPPED_SHARE = 0.05
MANY_MODES = 4
# If the modes that were seen but have no path add this much to log Z, there are likely more.
MAX_MISSING_NATS = 0.05
# From this many steps on, a pass's estimate is good enough to tell which minor modes matter.
SETTLED_STEPS = 512
# The first path is dropped when its mass is this far below the best path's. Any other is dropped
# sooner, since it takes chains from the rest.
DROP_FIRST_NATS = 20.0
DROP_OTHER_NATS = 7.0
# A path is idle if it is the best one for less than this fraction of the particles.
IDLE_SHARE = 0.02


class Annealing(Protocol):
    """What the search sees of a run of AIS, after a pass."""

    paths: list[AnnealingPath]
    particles: Rows
    pool: PooledPasses
    n_steps: int

    @property
    def is_cheap(self) -> bool: ...

    @property
    def is_stuck(self) -> bool: ...

    @property
    def has_budget(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class Mode:
    """A mode, with a path that leads to it, an estimate of its log mass, and one state in it."""

    path: AnnealingPath
    log_mass: float
    state: Rows


def mean_field(
    model: Density, rows: Rows, n_steps: int = MEAN_FIELD_STEPS
) -> tuple[Floats, Floats]:
    """Iterate the mean-field equations from each row.

    Returns the visible means, and the variational lower bound on log Z that each row of them gives.
    """
    means = model.mean_field_step(rows)
    for _ in range(n_steps):
        means = model.mean_field_step(means)
    return means, model.visible.entropy(means.astype(np.float64)) - model.free_energy(means)


def run_probes(model: Density, particles: Rows, key: Key) -> Rows:
    """Run short chains from distant and nearby starts, and return the best distinct states."""
    far = model.gibbs(model.varied_starts(N_PROBES, fold(key, 0)), PROBE_SWEEPS, fold(key, 1))
    near, opposite = model.probes(bits.repeat_to(particles, N_NEAR_PROBES), PROBE_SWEEPS, key)
    far = np.concatenate([far, opposite])
    return np.concatenate([_best_distinct(model, far), _best_distinct(model, near)])


def near_and_opposite(model: Density, states: Floats, key: Key) -> tuple[Floats, Floats]:
    """Starts for `Density.probes`, from ``states`` of the units that have the columns of W.

    A neighbouring mode differs in one of those, which the others then keep flipped.
    """
    n_units = states.shape[1]
    flipped = np.resize(np.random.default_rng(key).permutation(n_units), len(states))
    near = np.where(np.arange(n_units) == flipped[:, None], 1 - states, states)
    return near, np.vstack([1 - near[:N_MIRRORED], _coupled_states(model, key)])


def _coupled_states(model: Density, key: Key) -> Floats:
    """States that satisfy the weights best if the biases are ignored, and their opposites.

    The biases may lead every random start away from such a state, however much mass it has.
    """
    W = model.params.weights
    W = W if issparse(W) else np.asarray(W)
    spins = np.random.default_rng(fold(key, 5)).normal(size=(N_MIRRORED, W.shape[1]))
    for _ in range(COUPLED_STEPS):
        spins = np.sign(model.product(np.sign(model.product(spins, W.T)), W))
    return np.vstack([spins > 0, spins < 0]).astype(np.float32)


def _best_distinct(model: Density, probes: Rows) -> Rows:
    """One probe for each distinct mean-field fixed point, for those with the highest bounds."""
    means, bounds = mean_field(model, probes)
    order = np.argsort(-bounds, kind="stable")
    _, firsts = np.unique(bits.pack(means[order] > 0.5), axis=0, return_index=True)
    return probes[order[np.sort(firsts)[:N_KEPT_PROBES]]]


def estimate_modes(model: Density, unreached: Rows, log_z: float, key: Key) -> list[Mode]:
    """Group states into modes and estimate their masses. The heaviest mode comes first.

    A mode is fitted to the state with the highest mean-field bound. The states that its path
    reaches are set aside, and the rest are treated likewise. ``log_z`` is the estimate so far.
    """
    if not len(unreached):
        return []
    means, bounds = mean_field(model, unreached)
    pending = np.argsort(-bounds, kind="stable")
    modes = []
    for k in range(MAX_MODES):
        path = AnnealingPath(model.base_around(means[pending[0]]))
        terms = path.forward(model, MODE_CHAINS, MODE_STEPS, fold(key, 2 * k))[1]
        log_mass = max(log_mean_exp(path.log_weights(terms)), float(bounds[pending[0]]))
        terms = path.reverse(model, unreached[pending], MODE_STEPS, fold(key, 2 * k + 1))
        elsewhere = path.log_weights(terms) > log_mass + REACHED_NATS
        # A path that does not reach its own state leads where the existing paths do, unless it has
        # found more mass than they have.
        if not elsewhere[0] or log_mass > log_z + REACHED_NATS:
            modes.append(Mode(path, log_mass, unreached[pending[0]]))
            log_z = max(log_z, log_mass)
        pending = pending[1:][elsewhere[1:]]
        if not len(pending):
            break
    return sorted(modes, key=lambda mode: -mode.log_mass)


def far_from_data(model: Density, seeds: ChainSeeds, log_z: float, key: Key) -> str:
    """A message if chains from the data account for only a small part of Z, or else "".

    Reverse weights overestimate the mass around their starting states, so a false alarm is
    unlikely.
    """
    path = AnnealingPath(base_for(model, seeds.chains, seeds.base_rates))
    terms = path.reverse(model, seeds.chains[:N_CHECK_CHAINS], CHECK_STEPS, key)
    cost = log_z - float(np.median(path.log_weights(terms)))
    if cost < FAR_NATS:
        return ""
    return (
        f"The model puts most of its mass far from the data, which costs each row {cost:,.0f} nats "
        "or more. The score counts this."
    )


class ModeSearch:
    """Decides which modes get a path during a run of AIS, and tracks the mass of the others."""

    def __init__(self, model: Density, particles: Rows, key: Key) -> None:
        self.model = model
        self.probes = run_probes(model, particles, key)
        # The number of passes that have added paths.
        self.n_successes = 0
        self.has_broad_path = self.was_full = False
        # Whether one path has replaced a full set. Paths to single modes would only crowd it out.
        self.has_merged = False
        # The heaviest set of modes that one pass found out of reach, and that got no path.
        self.omitted: list[Mode] = []

    @property
    def omitted_log_mass(self) -> float:
        return _log_mass(self.omitted)

    def missing_nats(self, log_z: float) -> float:
        """How much higher log Z would be with the modes that have no path."""
        return float(np.logaddexp(0, self.omitted_log_mass - log_z))

    def has_too_many_modes(self, log_z: float, particles_mix: bool) -> bool:
        """Whether there are more modes than the paths can cover, or the particles visit unaided."""
        return (self.was_full and not particles_mix) or self.missing_nats(log_z) > MAX_MISSING_NATS

    def useful_paths(self, ais_pass: AisPass) -> list[int]:
        """The indices of the paths that carry enough mass to keep."""
        # A broad path is a sign of modes that are combinations of independent parts. Each of those
        # is light and holds few particles, so no path then counts as idle.
        is_idle = (ais_pass.shares < IDLE_SHARE) & (not self.has_broad_path)
        limits = np.where(is_idle, NEGLIGIBLE_NATS, DROP_OTHER_NATS)
        limits[0] = DROP_FIRST_NATS
        below = ais_pass.log_masses.max() - ais_pass.log_masses
        return [int(k) for k in np.flatnonzero(below < limits)]

    def new_paths(self, run: Annealing, key: Key) -> list[AnnealingPath]:
        """The paths to add after the run's latest pass. This also updates the omitted modes."""
        bennett = run.pool.bennett
        self.was_full |= self.has_broad_path and len(run.paths) >= MAX_PATHS
        unreached = self._unreached(run, fold(key, 0))
        seen = estimate_modes(self.model, unreached, bennett.forward, fold(key, 1))
        best = max([bennett.forward, *(mode.log_mass for mode in seen)])
        min_mass = max(_min_log_mass(run), best - NEGLIGIBLE_NATS)
        found = [mode for mode in seen if mode.log_mass > min_mass]
        n_spare = self._spare_paths(run, best)

        lost = self._out_of_reach(run, seen, fold(key, 3))
        if len(run.pool.passes) == 1:
            # Longer passes or new paths may reach modes that earlier ones did not.
            self.omitted = self._out_of_reach(run, self.omitted, fold(key, 4))
        omitted = [mode for mode in lost if mode not in found[:n_spare]]
        self.omitted = max(self.omitted, omitted, key=_log_mass)

        paths = [mode.path for mode in found]
        n_notable = sum(mode.log_mass > best - DROP_FIRST_NATS for mode in lost)
        if bennett.overlap > FAIR_OVERLAP and n_notable >= MANY_MODES and not self.has_broad_path:
            # Combinations of independent parts are too many for a path each, but one base at their
            # mean may lead to all of them.
            self.has_broad_path = True
            paths.insert(0, AnnealingPath(base_for(self.model, unreached, None)))
        if bennett.overlap > FAIR_OVERLAP and not paths:
            self.probes = self.probes[:0]
        if not paths and (run.is_cheap or run.is_stuck):
            paths = [mode.path for mode in self._traps(run, fold(key, 2))]
        self.n_successes += bool(paths[:n_spare])
        return paths[:n_spare]

    def _unreached(self, run: Annealing, key: Key) -> Rows:
        """States that annealing seldom reaches, among probes, particles and forward chains."""
        bennett = run.pool.bennett
        ais_pass = run.pool.passes[-1]
        limit = bennett.forward + (UNREACHED_NATS if run.is_cheap else OUT_OF_REACH_NATS)
        if len(self.probes):
            weights = mixture_weights(self.model, run.paths, self.probes, run.n_steps, key)
            self.probes = self.probes[weights > limit]
        unreached = [self.probes, run.particles[ais_pass.reverse > limit]]
        if run.is_cheap or run.pool.misses_mass:
            is_outlier = ais_pass.forward > min(bennett.value, bennett.forward) + UNREACHED_NATS
            unreached.append(ais_pass.ends[is_outlier])
        return np.concatenate(unreached)

    def _spare_paths(self, run: Annealing, best: float) -> int:
        """How many more paths the run can take."""
        if self.has_merged or self.n_successes >= MAX_SEARCHES or not run.has_budget:
            return 0
        n_kept = int(np.count_nonzero(run.pool.passes[-1].log_masses > best - DROP_FIRST_NATS))
        return max(min(MAX_PATHS, len(run.particles) // 2) - n_kept, 0)

    def _out_of_reach(self, run: Annealing, seen: list[Mode], key: Key) -> list[Mode]:
        """The modes that no path reaches. The mass of the others is already in the estimate."""
        if not seen:
            return []
        states = np.stack([mode.state for mode in seen])
        weights = mixture_weights(self.model, run.paths, states, run.n_steps, key)
        limit = run.pool.bennett.value + OUT_OF_REACH_NATS
        return [mode for mode, weight in zip(seen, weights, strict=True) if weight > limit]

    def _traps(self, run: Annealing, key: Key) -> list[Mode]:
        """Modes in which many particles are trapped. However light, they need a path out."""
        bennett = run.pool.bennett
        depth = STUCK_NATS if self.n_successes else OUT_OF_REACH_NATS
        depth = REACHED_NATS if run.is_cheap else depth
        is_trapped = run.pool.reverse.min(axis=0) > bennett.forward + depth
        if is_trapped.mean() < TRAPPED_SHARE or bennett.overlap < MIN_OVERLAP:
            return []
        return estimate_modes(self.model, run.particles[is_trapped], bennett.forward, key)


def _log_mass(modes: list[Mode]) -> float:
    return float(logsumexp([-np.inf, *(mode.log_mass for mode in modes)]))


def _min_log_mass(run: Annealing) -> float:
    """The log mass above which a mode gets a path."""
    bennett = run.pool.bennett
    if run.n_steps >= SETTLED_STEPS or bennett.overlap > FAIR_OVERLAP:
        return min(bennett.value, bennett.forward + REACHED_NATS) - NEGLIGIBLE_NATS
    # While the estimate is rough, longer passes help more than a path to any but a dominant mode.
    return bennett.forward + OUT_OF_REACH_NATS
