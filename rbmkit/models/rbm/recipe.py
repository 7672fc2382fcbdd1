"""The training of an RBM: by plain chains and, if those fail, again along the trajectory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from rbmkit.core.keys import fold
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches
from rbmkit.inference.sampling import ChainSeeds, FairSamples, find_chain_seeds, renew_chain_seeds
from rbmkit.inference.tempering import Ladder
from rbmkit.inference.trajectory import Trajectory, from_samples
from rbmkit.models.rbm import defaults, final_check, low_rank, restart
from rbmkit.models.rbm.devices import defaults_on, updater_for
from rbmkit.models.rbm.judges import MaskedJudge
from rbmkit.models.rbm.methods import Options, make_objective
from rbmkit.models.rbm.starting import continue_stream, first_state, from_assemblies, spread_params
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training import rules
from rbmkit.training.descent import Descent, DescentRecipe
from rbmkit.training.diagnostics import diagnose
from rbmkit.training.job import Job
from rbmkit.training.judges import Judge, LikelihoodJudge, SparingJudge
from rbmkit.training.loop import Stage
from rbmkit.training.optimizers.kronecker import KroneckerGradient
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Asked, Defaults, Settings, given_or, resolve
from rbmkit.training.smoothing import SMOOTH, Smoothing
from rbmkit.training.state import (
    CHAIN_SEEDS,
    CHECKING,
    INITIAL,
    LOW_RANK,
    THINNING,
    VALIDATION,
    FittedState,
    TrainState,
)

# On ordinal columns, a run of the usual length hardly overfits, and a smaller table than this
# misses each row that is held out.
MIN_SMOOTH_ROWS_TO_SPARE = 10_000
# A user's rate for plain chains carries over to the natural gradient as a factor on the usual rate,
# within these bounds.
NATURAL_FACTORS = (0.4, 1.6)
# A run that has ended with wrong shares starts again with so many times the decay.
SECOND_TRY_DECAY = 4.0


class RbmRecipe(DescentRecipe):
    """It continues from the parameters ``start`` and the state ``old``, if given, in copies."""

    STATE = ("_n_abandoned_epochs", "_few_units", "_is_second_try")

    def __init__(
        self, job: Job, options: Options, start: Params | None, old: FittedState | None
    ) -> None:
        batches = job.data.batches
        if not options.has_persistent_chains:
            options = replace(options, sampler="gibbs")
        options.check(batches.layer, bool(job.asked.l1))
        if options.name == "masked":
            job = _with_interpolated_rows(job)
        self._whole_numbers = batches.dataset
        batches = job.data.batches
        if job.asked.is_stream and start and old:
            batches, start = continue_stream(batches, start, old)
        self._job = job
        self._options = options
        self._start = start
        self._old = old
        self._batches, self._validation = job.split(batches, self._can_spare_rows(batches))
        # The passes of plain chains that were given up, and the start of the trajectory.
        self._n_abandoned_epochs = 0
        self._few_units: Params | None = None
        self._is_second_try = False
        self._seeds: ChainSeeds | None = None
        self._verdict: final_check.Verdict | None = None
        self._used = options.along(options.sampler or "gibbs", bool(job.asked.l1))

    def _can_spare_rows(self, batches: Batches) -> bool:
        is_smooth = self._options.is_smooth(batches.layer) and self._options.name != "masked"
        is_small = batches.n_rows < MIN_SMOOTH_ROWS_TO_SPARE
        return not (is_smooth and is_small and not self._job.asked.max_time)

    def _defaults(self, facts: Facts, options: Options) -> Defaults:
        usual = defaults.rbm_defaults(facts, options)
        is_plain = (options.name, options.hidden, options.optimizer) == ("sml", "bernoulli", "adam")
        is_wide = is_plain and options.n_components > defaults.WIDE_UNITS
        return defaults.for_width(usual, facts, options.n_components) if is_wide else usual

    def _smoothing(self) -> Smoothing:
        return defaults.MASKED if self._options.name == "masked" else SMOOTH

    def _objective(self, options: Options, settings: Settings) -> PackedObjective:
        return make_objective(options, settings, self._batches)

    def _judge_type(self) -> type[Judge]:
        if self._options.name == "masked":
            return MaskedJudge
        return LikelihoodJudge if self._options.hidden == "bernoulli" else SparingJudge

    @property
    def _may_choose_trajectory(self) -> bool:
        return self._options.sampler is None and self._options.accepts_trajectory

    def stages(self) -> Iterator[Stage]:
        continues_trajectory = (
            self._may_choose_trajectory and self._old and self._old.has_trajectory
        )
        if self._options.sampler == "trajectory" or continues_trajectory:
            yield from self._along("trajectory")
            return
        if not self._n_abandoned_epochs:
            yield from self._along("gibbs")
            self._is_second_try = not self.descent.is_abandoned and self._has_lost_clusters()
            if not (self.descent.is_abandoned or self._is_second_try):
                return
            self._verdict = None
            self._n_abandoned_epochs = self.descent.state.n_epochs
        yield from self._along("trajectory")

    def _has_lost_clusters(self) -> bool:
        """Whether plain chains have ended with wrong shares, in a run that may start again."""
        is_free = self._may_choose_trajectory and self.descent.settings.is_open_ended
        if self._start or not (is_free and self._is_checked):
            return False
        self.seed_chains()
        verdict = self._final_verdict()
        return bool(verdict.problem) and verdict.is_trapped

    def _final_verdict(self) -> final_check.Verdict:
        assert self._seeds
        key = fold(self._job.key, CHECKING)
        if not self._verdict:
            self._verdict = final_check.check(self.descent, self._seeds, self._job.clock, key)
        return self._verdict

    def _along(self, sampler: str) -> Iterator[Stage]:
        job = self._job
        batches = self._batches
        # The natural gradient takes no l1 penalty, and would not keep ordinal columns smooth.
        is_smooth = bool(batches.layer.ordinals.smooth) and not self._options.sampler
        options = self._options.along(sampler, bool(job.asked.l1) or is_smooth)
        usual, settings = self._resolved(options)
        start = self._start
        if not start:
            start, settings = from_assemblies(job, options, settings, batches)
        if start is self._start and self._has_large_batches(options, settings):
            options = replace(options, optimizer="natural")
            usual, settings = self._resolved(options)
        smoothing = self._smoothing() if options.is_smooth(batches.layer) else None
        objective = self._objective(options, settings)
        optimizer = defaults.make_optimizer(options, settings, usual, batches.layer, smoothing)
        if isinstance(optimizer, KroneckerGradient) and not start:
            key = fold(job.key, INITIAL)
            start = spread_params(batches.layer, batches.base_rates, options.n_components, key)
        old = self._old.training if self._old else None
        state = first_state(options, batches, start, old, job.kernels, job.key)
        if job.asked.n_iter is not None:
            state.n_epochs += self._n_abandoned_epochs

        path = None
        if sampler == "trajectory" and self._start:
            path = self._trajectory_to_continue(state)
        elif sampler == "trajectory" and low_rank.is_worth_training(settings, batches):
            key = fold(job.key, LOW_RANK)
            if not self._few_units:
                # After Ctrl-C, the model is that of the plain chains, or else the initial one.
                self._descent = self._descent or self._descent_from(state, options, settings)
                few = low_rank.FewUnits(state.model, settings, batches, key)
                yield low_rank.stage_of(few, job.clock)
                self._few_units = few.state.result()
            state.model, path = low_rank.widened(state.model, self._few_units, key)
        state.use(objective, optimizer, batches, path)
        self._descent = self._descent_from(state, options, settings)
        self._used = options
        deadline = final_check.deadline(job.clock) if self._is_checked else 1.0
        yield Stage(self._descent, deadline, deadline)

    def _resolved(self, options: Options) -> tuple[Defaults, Settings]:
        batches = self._batches
        facts = Facts(batches, batches.layer.n_units * options.n_components, self._job.asked)
        usual = self._defaults(facts, options)
        usual = defaults_on(options.device, usual, facts)
        if self._is_second_try:
            usual = replace(usual, weight_decay=SECOND_TRY_DECAY * usual.weight_decay)
        return usual, resolve(self._asked_of(options, facts), usual, batches, self._has_validation)

    def _has_large_batches(self, options: Options, settings: Settings) -> bool:
        """Whether the user has asked for those, and for nothing that needs Adam."""
        asked = self._job.asked
        layer = self._batches.layer
        needs_adam = asked.learning_rate or asked.l1 or asked.is_stream or layer.ordinals.smooth
        is_free = asked.batch_size and not (self._options.optimizer or needs_adam)
        return bool(is_free) and defaults.suits_kronecker_factors(options, settings, layer)

    def _asked_of(self, options: Options, facts: Facts) -> Asked:
        """What the user's parameters mean for a run that the recipe has chosen."""
        asked = self._job.asked
        if asked.n_iter is not None:
            asked = replace(asked, n_iter=asked.n_iter - self._n_abandoned_epochs)
        if asked.learning_rate and options.optimizer == "natural" and not self._options.optimizer:
            factor = np.clip(asked.learning_rate / rules.learning_rate(facts), *NATURAL_FACTORS)
            asked = replace(asked, learning_rate=float(factor) * defaults.NATURAL_RATE)
        return asked

    def _descent_from(self, state: TrainState, options: Options, settings: Settings) -> Descent:
        job = self._job
        batches = self._batches
        # Weights hold across a stream, so a chunk with lower ones than the rest is thinned.
        share = job.data.batches.counts.max_mean_weight / batches.counts.max_mean_weight
        rows = batches.thinned(share, fold(fold(job.key, THINNING), state.n_epochs))
        updater = updater_for(options.device, state, settings, batches, rows)
        judge = self._judge_type()(batches, self._validation, fold(job.key, VALIDATION))
        is_trained = bool(self._start or self._few_units)
        is_first_try = options.sampler == "gibbs" and not (self._start or settings.is_stream)
        if is_first_try and self._may_choose_trajectory and settings.is_long:
            return Descent(updater, judge, is_trained, partial(restart.is_due, job))
        could_use = options.accepts_trajectory and options.sampler != "trajectory"
        cure = "Among clusters, use sampler='trajectory'. " * (
            could_use and "sampler" in job.advice.parameters
        )
        return Descent(updater, judge, is_trained, cure=cure)

    def _trajectory_to_continue(self, state: TrainState) -> Trajectory | None:
        """None leaves the state with its own trajectory or, lacking that, with one by annealing."""
        if not (fair := self._old_samples):
            # The parameters were edited, or annealing did not confirm the pools.
            state.objective = None
        elif not state.trajectory:
            key = fold(self._job.key, LOW_RANK)
            return from_samples(state.model, fair.rows, fair.log_z, fair.stderr, key)
        return None

    @property
    def _old_samples(self) -> FairSamples | None:
        seeds = self._old and self._old.seeds
        return seeds.samples_for(self._start) if seeds and self._start else None

    @property
    def _has_validation(self) -> bool:
        return self._validation is not None

    @property
    def _is_checked(self) -> bool:
        """A user's l1 penalty turns early stopping off, but not the final check."""
        is_wanted = self.descent.settings.follows_score or bool(self._job.asked.l1)
        return is_wanted and issubclass(self._judge_type(), LikelihoodJudge)

    def seed_chains(self) -> None:
        job = self._job
        descent = self.descent
        old = self._old
        model = descent.result.model
        batches = replace(self._batches, dataset=self._whole_numbers)
        key = fold(fold(job.key, CHAIN_SEEDS), descent.state.n_updates)
        if job.asked.is_stream and old and old.seeds:
            share = job.data.batches.counts.total_weight / batches.counts.total_weight
            self._seeds = renew_chain_seeds(old.seeds, model, batches, share, key)
        else:
            n_trained = descent.state.n_updates * descent.settings.batch_size
            self._seeds = find_chain_seeds(model, batches, n_trained, key)

    def check(self) -> list[str]:
        """This also keeps the trajectory's samples, unless annealing contradicts them."""
        job = self._job
        descent = self.descent
        used = self._used
        assert self._seeds
        could_use = used.accepts_trajectory and used.sampler != "trajectory"
        advice = replace(job.advice, method=used.name, could_use_trajectory=could_use)
        warnings = list(diagnose(descent, job, advice))
        pool = descent.pool
        if self._is_checked and not warnings:
            verdict = self._final_verdict()
            pool = verdict.pool
            warnings = verdict.warnings(descent, advice)
        samples = pool.kept(descent.result.model) if pool else None
        is_untouched = descent.settings.n_iter == 0
        self._seeds = replace(self._seeds, samples=self._old_samples if is_untouched else samples)
        return warnings

    @property
    def params(self) -> Params:
        return self.descent.params

    @property
    def fitted_state(self) -> FittedState:
        return FittedState(
            self._job.data.schema,
            self._job.key,
            self._seeds,
            self._batches.counts,
            self.descent.state,
            is_stream=self._job.asked.is_stream and (not self._old or self._old.is_stream),
            uses_mean_field=self._options.name == "masked",
        )

    @property
    def choices(self) -> dict[str, object]:
        """The parameters with which an RBM would be trained as this recipe has chosen to."""
        if self._judge_type() is LikelihoodJudge:
            return {}
        settings = self.descent.settings
        names = "learning_rate", "weight_decay", "early_stopping"
        chosen = {name: getattr(settings, name) for name in names}
        return chosen | {
            "method": self._options.method,
            "n_iter": given_or(settings.n_iter, "auto"),
        }

    @property
    def attributes(self) -> dict[str, object]:
        chains = self.descent.state.objective_state
        ladder = chains if isinstance(chains, Ladder) else None
        return self.descent.attributes | {
            "sampler_": self._used.sampler,
            "optimizer_": self._used.optimizer,
            "inverse_temperatures_": ladder.betas.copy() if ladder else np.ones(1),
            "swap_rates_": ladder.swap_rates.copy() if ladder else np.empty(0),
        }


def _with_interpolated_rows(job: Job) -> Job:
    """With each number shared between two levels, as mean field takes it."""
    data = job.data
    batches = replace(data.batches, dataset=data.schema.interpolated(data.batches.dataset))
    validation = data.validation and data.schema.interpolated(data.validation)
    return replace(job, data=replace(data, batches=batches, validation=validation))
