"""Parallel tempering along the training trajectory (Béreux, Decelle, Furtlehner & Seoane).

Clusters appear gradually in training, but abruptly under cooling, so earlier models make a better
ladder than temperatures do. A recent model is kept frozen, with pools of its samples. Chains take
rows from one pool by Metropolis steps, which lets them cross between modes. Now and then the pools
are moved on to the present model by sequential Monte Carlo, which also carries log Z along.

The model learns to match the errors of the pool that feeds its chains. So there is a second pool,
which training never sees, for log Z and for samples.
"""

from dataclasses import dataclass, replace
from math import ceil, log, sqrt

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats, Indices, digest
from rbmkit.data.batches import Batches
from rbmkit.inference.anchors import MIN_JUMP_RATE, N_ANCHORS, Anchors
from rbmkit.inference.log_z.ais import AisConfig, run_ais
from rbmkit.inference.log_z.estimate import ess_of, log_mean_exp
from rbmkit.inference.log_z.modes import mean_field
from rbmkit.inference.sampling import FairSamples, find_chain_seeds, sweep_work

# A pool has as many rows as one sweep of this much work can move, within these bounds.
POOL_WORK = 3e8
POOL_ROWS = (2048, 8192)
# The present model is frozen when acceptance falls below this, and at least every so many updates.
MIN_ACCEPTANCE = 0.4
MAX_AGE = 100
ACCEPTANCE_WINDOW = 4
# If the pools need a step more often than once in so many updates, training slows by the first
# factor, down to a floor. Otherwise it speeds up again by the second.
UPDATES_PER_STEP = 12
SLOWER = 0.6
FASTER = 1.2
MIN_PACE = 0.01
# Annealing contradicts a pool's log Z if it is this many nats and standard errors above it.
CONTRADICTION_NATS = 0.3
CONTRADICTION_ERRORS = 3.0
# A pool moves in steps whose log weights have about this variance, with some sweeps after each.
STEP_VARIANCE = 0.3
MAX_STEPS = 16
STEP_SWEEPS = 4
# Rows that descend from the same row are correlated, which adds this factor to a step's variance.
VARIANCE_INFLATION = 2.0
# Modes near the data are sought by so many mean-field steps.
ANCHOR_STEPS = 4
# Those within this many nats of log Z get new rows, as many as this share of the pool.
ANCHOR_NATS = 8.0
ANCHOR_SHARE = 0.5
MAX_ANCHOR_ROUNDS = 8
SETTLED_NATS = 0.004
KEPT_BYTES = 2**20
MIN_KEPT_ROWS = 256
FIRST_ANNEALING = AisConfig(tolerance=0.1, n_chains=1024, max_sweeps=250_000)


@dataclass(frozen=True, eq=False)
class Pool:
    """Samples of one model with their free energies, and its log Z with a variance.

    Rows of common descent lie together, and so do those of one mode. Evenly spaced choices then
    leave the modes' shares as they are.
    """

    rows: Rows
    energies: Floats
    log_z: float
    variance: float = 0.0

    def kept(self, model: Density) -> FairSamples:
        """What a fitted ``model`` keeps of its pool, in at most `KEPT_BYTES`."""
        size = max(min(KEPT_BYTES // self.rows[0].nbytes, len(self.rows)), MIN_KEPT_ROWS)
        rows = self.rows[evenly_spaced(np.ones(len(self.rows)), size, 0)]
        return FairSamples(rows, self.log_z, sqrt(self.variance), digest(model.params).hex())


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The frozen model, its two pools, and the chains' acceptance in the ``age`` updates since.

    ``pace`` multiplies the rate. It is below 1 while the model moves too fast for the pools.
    ``jump_rate`` is the chains' acceptance of rows near the data.
    """

    frozen: Density
    training_pool: Pool
    check_pool: Pool
    acceptance: float = 1.0
    age: int = 0
    pace: float = 1.0
    jump_rate: float = 1.0


def pool_size(model: Density) -> int:
    return int(np.clip(POOL_WORK / sweep_work(model.params), *POOL_ROWS))


def evenly_spaced(shares: Floats, n_draws: int, key: Key) -> Indices:
    """Systematic resampling that keeps the order of the rows."""
    edges = np.cumsum(shares)
    points = (np.arange(n_draws) + key / 2**64) / n_draws * edges[-1]
    return np.asarray(np.searchsorted(edges[:-1], points, side="right"))


def from_samples(model: Density, rows: Rows, log_z: float, stderr: float, key: Key) -> Trajectory:
    """Begin a trajectory at ``model``, given some samples of it and its log Z."""

    def pool(key: Key) -> Pool:
        own = rows[evenly_spaced(np.ones(len(rows)), pool_size(model), key)]
        own = model.gibbs(own, STEP_SWEEPS, key)
        return Pool(own, model.free_energy(own), log_z, stderr**2)

    return Trajectory(model.with_params(model.params), pool(fold(key, 0)), pool(fold(key, 1)))


def by_annealing(model: Density, data: Batches, key: Key) -> Trajectory:
    """Begin a trajectory at a model whose past is not known, from the particles of AIS."""
    seeds = find_chain_seeds(model, data, np.inf, fold(key, 0))
    result = run_ais(model, seeds, FIRST_ANNEALING, fold(key, 1))
    log_z = result.log_z
    return from_samples(model, result.particles, log_z.value, log_z.stderr, fold(key, 2))


def moved(pool: Pool, start: Density, end: Density, key: Key) -> tuple[Pool, int]:
    """Move a pool along the line from ``start`` to ``end``. Also returns the number of steps."""
    size = len(pool.rows)
    for step in range(MAX_STEPS):
        log_weights = pool.energies - end.free_energy(pool.rows)
        n_steps = ceil(
            min(sqrt(np.nan_to_num(log_weights.var()) / STEP_VARIANCE), MAX_STEPS - step)
        )
        if n_steps > 1:
            between = start.params.map(lambda a, b, n=n_steps: a + (b - a) / n, end.params)
            start = start.with_params(between)
            log_weights = pool.energies - start.free_energy(pool.rows)
        else:
            start = end
        rows = pool.rows[evenly_spaced(softmax(log_weights), size, fold(key, 2 * step))]
        rows = start.gibbs(rows, STEP_SWEEPS, fold(key, 2 * step + 1))
        variance = pool.variance + VARIANCE_INFLATION * (1 / ess_of(log_weights) - 1 / size)
        pool = Pool(rows, start.free_energy(rows), pool.log_z + log_mean_exp(log_weights), variance)
        if start is end:
            break
    return pool, step + 1


def _with_modes(pool: Pool, anchors: Anchors, key: Key) -> Pool:
    """Resample a pool together with draws from ``anchors``, whose density is q.

    The balance heuristic (Veach & Guibas, 1995) weighs the n old rows and the m new ones alike, by
    p / (n·p + m·q), so that no mode counts twice.
    """
    n_old, n_components = len(pool.rows), len(anchors.fields)
    n_each = ceil(ANCHOR_SHARE * n_old / n_components)
    new = anchors.draw(np.repeat(np.arange(n_components), n_each), key)
    rows = np.concatenate([pool.rows, new])
    energies = np.append(pool.energies, anchors.model.free_energy(new))
    log_ratios = anchors.log_density(rows) + energies + pool.log_z
    log_weights = -np.logaddexp(log(n_old), log(len(new)) + log_ratios)
    chosen = evenly_spaced(softmax(log_weights), n_old, fold(key, 0))
    log_z = pool.log_z + float(logsumexp(log_weights))
    return Pool(rows[chosen], energies[chosen], log_z, pool.variance)


def freeze(trajectory: Trajectory, model: Density, data: Rows, key: Key) -> Trajectory:
    """Move both pools on to ``model``, and give them any modes near the rows ``data``."""
    frozen = model.with_params(model.params)
    pools = []
    means, bounds = mean_field(frozen, data[:N_ANCHORS], ANCHOR_STEPS)
    # Sorted by their bounds, the solutions of one mode lie together.
    means = means[np.argsort(bounds, kind="stable")]
    bounds = np.sort(bounds)
    for number, old in enumerate([trajectory.training_pool, trajectory.check_pool]):
        pool, n_steps = moved(old, trajectory.frozen, frozen, fold(key, 2 * number))
        if (is_heavy := bounds > pool.log_z - ANCHOR_NATS).any():
            anchors = Anchors.at(frozen, means[is_heavy])
            # One round fills only part of a missing mode, and raises log Z by as much.
            for own_key in split(fold(key, 2 * number + 1), MAX_ANCHOR_ROUNDS):
                old_log_z = pool.log_z
                pool = _with_modes(pool, anchors, own_key)
                if abs(pool.log_z - old_log_z) < SETTLED_NATS:
                    break
        pools.append(pool)
    is_hasty = 0 < trajectory.age < UPDATES_PER_STEP * n_steps
    pace = np.clip(trajectory.pace * (SLOWER if is_hasty else FASTER), MIN_PACE, 1)
    return Trajectory(frozen, pools[0], pools[1], pace=float(pace))


def exchange(
    trajectory: Trajectory, model: Density, chains: Rows, data: Rows, key: Key
) -> tuple[Rows, Trajectory]:
    """Offer each chain x a row y of the pool, to accept with min(1, r(y) / r(x)).

    r is the ratio of ``model`` to the frozen one. Replaced states are not written back, as lagging
    chains would pollute the pool. A second offer is near ``data``, a batch of complete rows. It
    meets a new mode at once, where the pool would only at the next freezing.
    """
    if trajectory.acceptance < MIN_ACCEPTANCE or trajectory.age >= MAX_AGE:
        trajectory = freeze(trajectory, model, data, fold(key, 0))
    pool = trajectory.training_pool
    n_chains = len(chains)
    rng = np.random.default_rng(key)
    chosen = rng.permutation(evenly_spaced(np.ones(len(pool.rows)), n_chains, fold(key, 1)))
    offers = pool.rows[chosen]
    own, offered = np.split(model.free_energy(np.concatenate([chains, offers])), 2)
    log_ratios = own - trajectory.frozen.free_energy(chains) - offered + pool.energies[chosen]
    accepted = log_ratios > -rng.standard_exponential(n_chains)
    chains = np.where(accepted[:, None], offers, chains)
    jump_rate = trajectory.jump_rate
    if jump_rate >= MIN_JUMP_RATE:
        anchors = Anchors.at(model, data[:N_ANCHORS])
        chains, moved_share = anchors.jump(chains, np.where(accepted, offered, own), fold(key, 2))
        jump_rate += (moved_share - jump_rate) / ACCEPTANCE_WINDOW
    change = (float(accepted.mean()) - trajectory.acceptance) / ACCEPTANCE_WINDOW
    acceptance = trajectory.acceptance + change
    age = trajectory.age + 1
    return chains, replace(trajectory, acceptance=acceptance, age=age, jump_rate=jump_rate)


def contradicts(log_z: float, variance: float, forward: float, value: float, stderr: float) -> bool:
    """Whether annealing's ``forward`` and two-sided estimates show mass that a pool lacks."""
    margin = CONTRADICTION_NATS + CONTRADICTION_ERRORS * sqrt(min(variance, 0.01) + stderr**2)
    return min(forward, value) > log_z + margin


def first_chains(trajectory: Trajectory, n_chains: int, key: Key) -> Rows:
    return bits.repeat_to(
        np.random.default_rng(key).permutation(trajectory.training_pool.rows), n_chains
    )


def samples_of(trajectory: Trajectory, model: Density, key: Key) -> Pool:
    """The check pool, moved to a model near the frozen one. Both pools count towards its log Z."""
    pool, _ = moved(trajectory.check_pool, trajectory.frozen, model, key)
    half_gap = (trajectory.training_pool.log_z - trajectory.check_pool.log_z) / 2
    return replace(pool, log_z=pool.log_z + half_gap, variance=max(pool.variance / 2, half_gap**2))
