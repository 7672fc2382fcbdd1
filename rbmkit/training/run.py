"""One run of training: from encoded rows, and perhaps an earlier model, to a new fitted state."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rbmkit.backends._kernels import Kernels
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import progress_bar, warn
from rbmkit.core.params import Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.inference.sampling import ChainSeeds, FairSamples, find_chain_seeds, renew_chain_seeds
from rbmkit.inference.tempering import Ladder
from rbmkit.inference.trajectory import Trajectory, from_samples
from rbmkit.training import auto, devices
from rbmkit.training.clusters import final_check
from rbmkit.training.clusters.low_rank import MIN_ROWS, low_rank_start
from rbmkit.training.config import TrainConfig
from rbmkit.training.diagnostics import diagnose
from rbmkit.training.loop import train
from rbmkit.training.methods import make_objective, make_optimizer
from rbmkit.training.monitor import Evaluation, Monitor, Record
from rbmkit.training.starting import continue_stream, first_state
from rbmkit.training.state import (
    CHAIN_SEEDS,
    CHECKING,
    LOW_RANK,
    THINNING,
    VALIDATION,
    Cursor,
    FittedState,
)

Hook = Callable[["Run"], None]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The encoded arguments of ``fit``."""

    schema: Schema
    batches: Batches
    validation: Dataset | None = None
    unlabeled: Batches | None = None

    def interpolated(self) -> "TrainingData":
        """With each number shared between two levels, as mean field takes it."""
        batches = replace(self.batches, dataset=self.schema.interpolated(self.batches.dataset))
        validation = self.validation and self.schema.interpolated(self.validation)
        return replace(self, batches=batches, validation=validation)


class Training(Protocol):
    """One call of ``fit``, as an estimator sees it. `Run` is the usual one, and documents it."""

    def train(self, resume: Hook = ..., save: Hook = ...) -> None: ...

    def report_problems(self) -> None: ...

    @property
    def params(self) -> Any: ...

    @property
    def fitted_state(self) -> FittedState: ...

    @property
    def attributes(self) -> dict[str, Any]: ...


class Run:
    """One call of ``fit``: it resolves the configuration, builds the objective, and trains.

    It continues from the parameters ``start`` and the state ``old``, if given, and changes
    neither. After `train`, the results are `params`, `fitted_state` and `attributes`.
    """

    def __init__(
        self,
        config: TrainConfig,
        data: TrainingData,
        key: Key,
        kernels: Kernels,
        start: Params | None,
        old: FittedState | None,
    ) -> None:
        self._data, self._key, self._kernels, self._old = data, key, kernels, old
        if auto.choose_method(config, data.batches).method == "masked" and config.device == "cpu":
            data = data.interpolated()
        batches = data.batches
        if config.streaming and start and old:
            batches, start = continue_stream(batches, start, old)
        self._asked, self._start = auto.choose_method(config, batches), start
        config = auto.choose_sampler(self._asked, start is None, bool(old and old.has_trajectory))
        self._validation = data.validation.all_states() if data.validation else None
        if self._validation is None and (n_rows := auto.n_validation_rows(config, batches)):
            batches, self._validation = batches.hold_out(n_rows, fold(key, VALIDATION))
        self._batches = batches
        self._prepare(config)
        self._seeds: ChainSeeds | None = None
        self._best: tuple[Evaluation, Params] | None = None
        self._warnings: list[str] = []
        self._interruption: KeyboardInterrupt | None = None
        # In the training of a deep model, the results of the stages before this one.
        self.earlier: Sequence[Params] = ()

    def _prepare(self, config: TrainConfig) -> None:
        """Resolve ``config``, and put the run at its start."""
        batches, unlabeled, validation = self._batches, self._data.unlabeled, self._validation
        n_unlabeled = unlabeled.n_rows if unlabeled else 0
        old = self._old.training if self._old else None
        self.config = auto.resolve(config, batches, validation is not None, n_unlabeled)
        self._objective = make_objective(self.config, batches, unlabeled)
        self.state = first_state(config, batches, self._start, old, self._kernels, self._key)
        self.monitor = Monitor(self.config, batches, validation, fold(self._key, VALIDATION))
        self.cursor, self._first_epoch = Cursor.at_start(self.state), self.state.n_epochs

    def _begin(self) -> None:
        """Give the state its objective and its optimiser, and a trajectory if it needs one."""
        config, state, began = self.config, self.state, time.perf_counter()
        path = self._first_trajectory() if config.sampler == "trajectory" else None
        first = state.model.viewing(state.result())
        state.use(self._objective, make_optimizer(config), self._batches, path)
        if state.trajectory:
            self.cursor.seconds += time.perf_counter() - began
        record = Record(state.n_epochs, state.n_updates, 0.0)
        self.monitor.begin(first, record, is_trained=bool(self._start or path))

    def _first_trajectory(self) -> Trajectory | None:
        """None leaves the state with its own trajectory or, lacking that, with one by annealing."""
        config, state, key = self.config, self.state, fold(self._key, LOW_RANK)
        if self._start is None:
            # A stream's first chunk may be too small to train even a few units on.
            if config.n_iter == 0 or (config.streaming and self._batches.n_rows < MIN_ROWS):
                return None
            state.model, path = low_rank_start(state.model, config, self._batches, key)
            return path
        if not (fair := self._old_samples):
            # The parameters were edited, or annealing did not confirm the pools.
            state.objective = None
        elif not state.trajectory:
            return from_samples(state.model, fair.rows, fair.log_z, fair.stderr, key)
        return None

    @property
    def _old_samples(self) -> FairSamples | None:
        seeds = self._old and self._old.seeds
        return seeds.samples_for(self._start) if seeds and self._start else None

    def restart(self) -> None:
        """Start again along the trajectory. The time spent so far still counts."""
        seconds, asked = self.cursor.seconds, replace(self._asked, sampler="trajectory")
        before = dict(vars(self))
        try:
            self._prepare(auto.choose_sampler(asked, is_fresh=False, has_trajectory=False))
            self.cursor.seconds, self.cursor.has_restarted = seconds, True
            self._begin()
        except KeyboardInterrupt:
            # The new model has learned nothing yet, so keep that of the plain chains.
            vars(self).update(before)
            self._best = self.monitor.better_than_last
            raise

    def train(self, resume: Hook = lambda run: None, save: Hook = lambda run: None) -> None:
        """``resume`` is called before the first update, and ``save`` now and then.

        After Ctrl-C, the results are those of the model trained so far.
        """
        try:
            self._begin()
            resume(self)
            with progress_bar(self.config.verbose) as show:
                self._take_updates(show, save)
                if self.cursor.needs_trajectory:
                    self.restart()
                    self._take_updates(show, save)
            self._best = self.monitor.better_than_last
            self._warnings = list(diagnose(self.state, self.config, self.monitor, self.cursor))
        except KeyboardInterrupt as error:
            self._interruption = error
        try:
            self._seeds = self._chain_seeds()
            if not self._interruption:
                self._check_fit(self._seeds)
        except KeyboardInterrupt as error:
            self._interruption = error

    def _take_updates(self, show: Callable[[float, str], None], save: Hook) -> None:
        config, state, cursor = self.config, self.state, self.cursor
        all_rows = self._training_rows()
        # Weights hold across a stream, so a chunk with lower ones than the rest is thinned.
        share = self._data.batches.counts.max_mean_weight / all_rows.counts.max_mean_weight
        batches = all_rows.thinned(share, fold(fold(self._key, THINNING), self._first_epoch))
        state.optimizer = make_optimizer(config, cursor.slowing)

        def report() -> None:
            records = state.records[-1:]
            if config.layer_sizes:
                # This pseudolikelihood counts hidden layers too, and says nothing to the user.
                records = [replace(record, pseudo_log_likelihood=np.nan) for record in records]
            facts = [config.stage, f"epoch {state.n_epochs}", *map(str, records)]
            show(1 if cursor.is_finished else cursor.fraction_done, ", ".join(filter(None, facts)))
            save(self)

        with devices.updates_on_device(state, config, batches, cursor) as updates:
            report()
            n_batches = batches.n_batches(config.batch_size)
            train(state, config, n_batches, updates, self.monitor, cursor, report)
            if not cursor.needs_trajectory:
                self.monitor.confirm(state.model.viewing(state.result()))

    def _training_rows(self) -> Batches:
        return self._batches

    def _check_fit(self, seeds: ChainSeeds) -> None:
        """Keep the trajectory's samples, and warn if the model's are unlike the rows."""
        model, n_updates = self.state.model.viewing(self.params), self.state.n_updates
        pool = self.monitor.best_pool if self._best else self.monitor.last_pool
        if not (self._warnings or self.config.stage):
            n_updates, key = n_updates - self.cursor.first_update, fold(self._key, CHECKING)
            pool, self._warnings = final_check.check(
                model, self.config, self._batches, seeds, pool, n_updates, key
            )
        if self.config.n_iter == 0:
            self._seeds = replace(seeds, samples=self._old_samples)
        else:
            self._seeds = replace(seeds, samples=pool.kept(model) if pool else None)

    @property
    def has_warnings(self) -> bool:
        return bool(self._warnings)

    @property
    def was_interrupted(self) -> bool:
        return self._interruption is not None

    def report_problems(self) -> None:
        """Raise Ctrl-C again, or give the run's warnings, once its results have been kept."""
        if self._interruption:
            raise self._interruption
        for message in self._warnings:
            warn(message, ConvergenceWarning)

    def _chain_seeds(self) -> ChainSeeds:
        model, batches, old = self.state.model.viewing(self.params), self._batches, self._old
        batches = self.state.with_rates(batches)
        if self.config.method == "masked":
            batches = replace(batches, dataset=self._data.batches.dataset)
        key = fold(fold(self._key, CHAIN_SEEDS), self.state.n_updates)
        if self.config.streaming and old and old.seeds:
            share = self._data.batches.counts.total_weight / batches.counts.total_weight
            return renew_chain_seeds(old.seeds, model, batches, share, key)
        return find_chain_seeds(model, batches, self.state.n_updates * self.config.batch_size, key)

    @property
    def params(self) -> Params:
        """The last parameters, or those that early stopping has chosen."""
        check_range(params := self._best[1] if self._best else self.state.result())
        return params

    @property
    def fitted_state(self) -> FittedState:
        is_stream = self.config.streaming and (not self._old or self._old.is_stream)
        counts = self._batches.counts
        state = FittedState(
            self._data.schema, self._key, self._seeds, counts, self.state, is_stream
        )
        return replace(state, uses_mean_field=self.config.method == "masked")

    @property
    def attributes(self) -> dict[str, Any]:
        """The fitted attributes that describe the run, by name."""
        config, state = self.config, self.state
        ladder = state.objective_state if isinstance(state.objective_state, Ladder) else None
        return {
            "batch_size_": config.batch_size,
            "learning_rate_": float(config.learning_rate / self.cursor.slowing),
            "weight_decay_": float(config.weight_decay),
            "l1_": float(config.l1),
            "gibbs_steps_": config.gibbs_steps,
            "n_chains_": config.n_chains,
            "sampler_": config.sampler,
            "optimizer_": config.optimizer,
            "n_iter_": state.n_epochs,
            "n_updates_": self._best[0].record.updates if self._best else state.n_updates,
            "inverse_temperatures_": ladder.betas.copy() if ladder else np.ones(1),
            "swap_rates_": ladder.swap_rates.copy() if ladder else np.empty(0),
        }
