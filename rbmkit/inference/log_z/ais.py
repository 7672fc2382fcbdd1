"""Annealed importance sampling (Neal, 2001), in both directions and with adaptive effort.

A run is a series of passes. Each anneals new chains from the base to the model, and the particles,
which are approximate samples of the model, back to the base. The first passes are short. They adapt
the schedule, search for missed modes and bring the particles towards the model's distribution. Once
the two directions overlap, passes are pooled until the standard error is small enough or the budget
is spent.
"""

from dataclasses import dataclass, replace
from math import hypot

import numpy as np
from scipy.special import softmax

from rbmkit.backends.protocols import Base, Density
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.messages import NO_SHOW, Show
from rbmkit.core.params import Params
from rbmkit.data.batches import resample
from rbmkit.inference.log_z import paths
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.log_z.modes import SETTLED_STEPS, TRAPPED_SHARE, UNREACHED_NATS, ModeSearch
from rbmkit.inference.log_z.paths import AisPass, AnnealingPath, base_for, run_pass
from rbmkit.inference.log_z.pooling import FAIR_OVERLAP, MIN_OVERLAP, PooledPasses
from rbmkit.inference.sampling import ChainSeeds, starting_chains, sweep_work

N_CHAINS = 256
FIRST_STEPS = 64
# A run's budget is this much work (see `sweep_work`), within these bounds on sweeps of one chain.
BUDGET_WORK = 8e12
BUDGET_SWEEPS = (1_000_000, 32_000_000)
MAX_PASSES = 1000
# Passes that cost less than `CHEAP_WORK` are lengthened until they reach this overlap.
GOOD_OVERLAP = 0.85
# Longer passes must raise the overlap by this factor, or lengthening has stalled.
MIN_OVERLAP_GAIN = 1.2
CHEAP_WORK = 1e10
# This many cheap passes are discarded as burn-in, while the particles divide among the modes.
CHEAP_WARMUPS = 4
# The largest standard error that counts as reliable when the caller fixes the number of steps.
LOOSE_TOLERANCE = 0.2
MAX_RESAMPLINGS = 8
# After a pass, so much work may go to sweeps of the particles with one layer summed out.
COLLAPSED_WORK = 8e9
MAX_COLLAPSED_SWEEPS = 64
# With so many of them, the particles find the combinations of independent parts by themselves.
MIXING_SWEEPS = 16
# A path with so many times the steps replaces several, unless its estimate is so much lower.
GLASS_FACTOR = 16
MERGED_NATS = 0.5
TOO_MANY_MODES = "the model has more separate modes than annealing can follow"


@dataclass(frozen=True)
class AisConfig:
    """The standard error to reach or, if ``n_steps`` is given, the length of the final pass.

    ``max_sweeps`` replaces `sweep_budget`. Either grows in proportion for more than `N_CHAINS`.
    """

    tolerance: float
    n_steps: int | None = None
    n_chains: int | None = None
    max_sweeps: int | None = None


@dataclass(frozen=True, eq=False)
class AisResult:
    """An estimate of log Z, with the paths and the number of steps that gave it.

    If the estimate is reliable, ``particles`` are samples of the model.
    """

    log_z: LogZ
    particles: Rows
    paths: tuple[AnnealingPath, ...]
    n_steps: int


def sweep_budget(params: Params) -> int:
    """The sweeps that a run may take, summed over its chains."""
    return int(np.clip(BUDGET_WORK / sweep_work(params), *BUDGET_SWEEPS))


def run_ais(
    model: Density, seeds: ChainSeeds | None, config: AisConfig, key: Key, show: Show = NO_SHOW
) -> AisResult:
    """Estimate log Z. The particles start from ``seeds``, if the model has any."""
    run = AisRun(model, seeds, config, fold(key, 0))
    index = 0
    while not run.advance(is_first=index == 0, key=fold(key, index + 1)):
        index += 1
        show(run.n_sweeps / run.budget, f"annealing, pass {index}")
    return AisResult(run.log_z(), run.particles, tuple(run.paths), run.n_steps)


class AisRun:
    """The state of a run between its passes."""

    def __init__(
        self, model: Density, seeds: ChainSeeds | None, config: AisConfig, key: Key
    ) -> None:
        self.model = model
        self.config = config
        self.base_rates = seeds.base_rates if seeds else None
        self.particles = starting_chains(model, seeds, config.n_chains or N_CHAINS, fold(key, 0))
        self.paths = [AnnealingPath(base_for(model, self.particles, self.base_rates))]
        self.search = ModeSearch(model, self.particles, fold(key, 1))
        self.n_steps = min(FIRST_STEPS, config.n_steps or FIRST_STEPS)
        budget = config.max_sweeps or sweep_budget(model.params)
        self.budget = budget * max(len(self.particles) / N_CHAINS, 1)
        self.pool = PooledPasses(())
        self.n_sweeps = self.n_resamplings = self.n_warmups = 0
        self.has_new_paths = self.is_settling = self.is_glassy = False
        self.may_merge = True
        # The overlap that the latest lengthening of the passes should have reached.
        self.overlap_goal = 0.0

    @property
    def pass_sweeps(self) -> int:
        return 2 * len(self.paths) * len(self.particles) * self.n_steps

    @property
    def is_cheap(self) -> bool:
        return self.pass_sweeps * sweep_work(self.model.params) < CHEAP_WORK

    @property
    def is_stuck(self) -> bool:
        return len(self.pool.passes) > 1 and self.pool.stuck_nats > self.config.tolerance

    @property
    def particles_mix(self) -> bool:
        return self._collapsed_sweeps() >= MIXING_SWEEPS

    @property
    def has_budget(self) -> bool:
        is_fixed = self.config.n_steps is not None
        return is_fixed or self.n_sweeps + 2 * self.pass_sweeps < self.budget

    def advance(self, is_first: bool, key: Key) -> bool:
        """Run one pass, adapt to what it showed, and return whether the run is finished."""
        pass_key, search_key, move_key, merge_key = split(key, 4)
        ais_pass = run_pass(self.model, self.paths, self.particles, self.n_steps, pass_key)
        self.n_sweeps += self.pass_sweeps
        self.pool = PooledPasses((*self.pool.passes, ais_pass))
        found = self.search.new_paths(self, search_key)
        was_resampled = self._move_particles(ais_pass, move_key)
        self.is_settling = not was_resampled and self.pool.has_moved_to(
            self.model.free_energy(self.particles)
        )
        self.has_new_paths = bool(found)
        if not found and not was_resampled and self._merge_paths(merge_key):
            return False
        n_steps = self.n_steps if found else self._next_length()
        # Earlier passes cannot be pooled with later ones once the proposal or the particles change.
        if is_first or found or was_resampled or n_steps > self.n_steps:
            if found or n_steps > self.n_steps:
                self.overlap_goal = 0.0 if found else MIN_OVERLAP_GAIN * self.pool.bennett.overlap
            self._replan(ais_pass, found)
            self.n_steps = n_steps
            return False
        if self.config.n_steps:
            return True
        if self.is_cheap and self.n_warmups < CHEAP_WARMUPS:
            self.n_warmups += 1
            self.pool = PooledPasses(())
            return False
        if len(self.pool.passes) > 1 and not self._warning():
            return True
        is_spent = self.n_sweeps + self.pass_sweeps > self.budget
        if is_spent or not self.pool.overlaps or len(self.pool.passes) >= MAX_PASSES:
            return True
        if self.is_settling or self.pool.drifts or self.pool.disagrees:
            # Discard the earlier half as burn-in.
            self.pool = PooledPasses(self.pool.passes[len(self.pool.passes) // 2 :])
        return False

    def _move_particles(self, ais_pass: AisPass, key: Key) -> bool:
        """Move the particles towards the model, and return whether they had to be resampled."""
        misses_mass = self.pool.misses_mass and self.n_resamplings < MAX_RESAMPLINGS
        must_resample = self.has_new_paths or misses_mass
        if must_resample:
            self.n_resamplings += 1
            log_z = max(self.pool.bennett.forward, self.pool.bennett.value)
            moved = paths.resampled(self.particles, ais_pass, log_z, fold(key, 0))
        else:
            moved = paths.exchange(self.particles, ais_pass, fold(key, 0))
        if (sweep := self.model.collapsed_sampler()) and (n_sweeps := self._collapsed_sweeps()):
            moved = sweep(moved, n_sweeps, fold(key, 2))
        base = self.paths[0].base
        n_steps = self.n_steps // 4 + 1
        self.particles = paths.metropolis_sweeps(self.model, moved, base, n_steps, fold(key, 1))
        return must_resample

    def _collapsed_sweeps(self) -> int:
        """Particles that linger in modes which annealing seldom reaches bias log Z upwards."""
        model = self.model
        has_found_modes = len(self.paths) > 1 or self.search.has_merged
        has_modes = has_found_modes or self.pool.bennett.overlap < GOOD_OVERLAP
        if not (has_modes and model.collapsed_sampler()):
            return 0
        work = model.params.weights.shape[1] * len(self.particles) * sweep_work(model.params)
        return min(int(COLLAPSED_WORK / work), MAX_COLLAPSED_SWEEPS, self.n_steps // 2)

    def _merge_paths(self, key: Key) -> bool:
        """Try one path in place of several, and return whether it has replaced them."""
        if not (self.may_merge and self.has_budget):
            return False
        if self.search.was_full and self.particles_mix:
            has_merged = self._merge_combinations(key)
        elif self._can_try_valleys:
            has_merged = self._merge_valleys(key)
        else:
            return False
        # Longer passes hardly change which modes a base leads to, so one trial is enough.
        self.may_merge = False
        if has_merged:
            self.pool = PooledPasses(())
            self.n_warmups = 0
            self.overlap_goal = 0.0
            self.search.has_merged = True
        return has_merged

    @property
    def _can_try_valleys(self) -> bool:
        """The budget must allow the trial, and two passes after it."""
        n_sweeps = 3 * GLASS_FACTOR * self.pass_sweeps / len(self.paths)
        is_affordable = not self.config.n_steps and self.n_sweeps + n_sweeps < self.budget
        return len(self.paths) > 2 and is_affordable and not self.model.collapsed_sampler()

    def _trial(self, base: Base, n_steps: int, key: Key) -> PooledPasses | None:
        """One pass from this base; or None, if it does not lead to all particles."""
        ais_pass = run_pass(self.model, [AnnealingPath(base)], self.particles, n_steps, key)
        self.n_sweeps += 2 * len(self.particles) * n_steps
        trial = PooledPasses((ais_pass,))
        return trial if trial.bennett.overlap > FAIR_OVERLAP and not trial.stuck_nats else None

    def _merge_combinations(self, key: Key) -> bool:
        """The modes that have a path may be few of the combinations that the particles have found.

        A base at the particles' means can lead to all of those.
        """
        base = base_for(self.model, self.particles, None)
        trial = self._trial(base, self.n_steps, key)
        if not trial or trial.bennett.overlap <= self.pool.bennett.overlap:
            return False
        self.paths = [AnnealingPath(base)]
        return True

    def _merge_valleys(self, key: Key) -> bool:
        """They may be few of the countless valleys of a glass, which one slow path reaches alike.

        Its base owes nothing to the particles, whose least leaning would choose among the valleys.
        """
        layer = self.model.visible
        base = self.model.base_around(layer.means(np.zeros(layer.n_units, np.float32)))
        trial = self._trial(base, GLASS_FACTOR * self.n_steps, key)
        if not trial or trial.bennett.forward < self.pool.bennett.forward - MERGED_NATS:
            return False
        if np.mean(trial.reverse > trial.bennett.forward + UNREACHED_NATS) > TRAPPED_SHARE:
            return False
        self.paths = [AnnealingPath(base).adapted(trial.passes[0].variances[0])]
        self.n_steps *= GLASS_FACTOR
        self.is_glassy = True
        # The particles crowd in the valleys that had a path.
        shares = softmax(trial.forward[0])
        chosen = resample(shares, len(shares), np.random.default_rng(key))
        self.particles = trial.passes[0].ends[chosen]
        return True

    def _next_length(self) -> int:
        """The number of steps for the next pass, which grows until the two directions overlap."""
        if self.config.n_steps:
            is_near = 16 * self.n_steps > self.config.n_steps
            return self.config.n_steps if is_near else 4 * self.n_steps
        overlap = self.pool.bennett.overlap
        wanted = GOOD_OVERLAP if self.is_cheap or self.is_glassy else FAIR_OVERLAP
        # Across a first-order transition, many short passes do better than longer ones.
        is_long = self.n_steps >= SETTLED_STEPS
        has_stalled = is_long and 2 * MIN_OVERLAP < overlap < self.overlap_goal
        if (overlap >= wanted or has_stalled) and not (self.is_stuck or self.is_settling):
            return self.n_steps
        factor = 4 if overlap < 0.75 * wanted or self.is_settling else 2
        # Leave enough of the budget for three passes.
        affordable = (self.budget - self.n_sweeps) / (3 * self.pass_sweeps)
        return int(self.n_steps * min(factor, affordable)) if affordable > 1.5 else self.n_steps

    def _replan(self, ais_pass: AisPass, found: list[AnnealingPath]) -> None:
        """Drop useless paths, adapt the schedules of the rest, add new ones, and empty the pool."""
        useful = self.search.useful_paths(ais_pass)
        kept = [self.paths[k].adapted(ais_pass.variances[k]) for k in useful]
        if not self.search.n_successes:
            kept = [replace(kept[0], base=base_for(self.model, self.particles, self.base_rates))]
        self.paths = kept + found
        self.pool = PooledPasses(())
        self.n_warmups = 0

    def _warning(self) -> str:
        is_fixed = self.config.n_steps is not None
        if self.is_settling and not is_fixed and self.pool.overlaps:
            return "the reverse chains were still settling into the model's modes"
        return self.pool.warning(max(self.config.tolerance, LOOSE_TOLERANCE if is_fixed else 0))

    def log_z(self) -> LogZ:
        bennett = self.pool.bennett
        warning = self._warning()
        if self.search.has_too_many_modes(bennett.value, self.particles_mix or self.is_glassy):
            warning = TOO_MANY_MODES
        elif warning and self.search.was_full:
            # Particles that mix make up for the missing paths only if the checks then pass.
            warning = f"{warning}, and {TOO_MANY_MODES}"
        message = (
            f"log Z is not reliable after {self.n_sweeps:,} sweeps: {warning}. Spend more, with "
            f"log_z=model.log_partition('ais', n_steps={10 * self.n_steps})."
        )
        return LogZ(
            value=max(bennett.value, self.search.omitted_log_mass),
            stderr=hypot(self.pool.stderr, self.search.missing_nats(bennett.value)),
            forward=bennett.forward,
            reverse=bennett.reverse,
            ess=bennett.ess,
            method="ais",
            reliable=not warning,
            message=message if warning else "",
        )
