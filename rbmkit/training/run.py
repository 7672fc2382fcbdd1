"""One run of training: from encoded rows, and perhaps an earlier model, to a new fitted state."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import NativeModel, native_model
from rbmkit.backends.padded import PaddedParams
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import progress_bar, warn
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.inference.sampling import ChainSeeds, find_chain_seeds, renew_chain_seeds
from rbmkit.inference.tempering import Ladder
from rbmkit.inference.trajectory import from_samples, samples_of
from rbmkit.training import auto, devices
from rbmkit.training.config import TrainConfig
from rbmkit.training.diagnostics import diagnose
from rbmkit.training.final_check import check_shares
from rbmkit.training.loop import train
from rbmkit.training.low_rank import low_rank_start
from rbmkit.training.methods import make_objective, make_optimizer
from rbmkit.training.monitor import Evaluation, Monitor, Record
from rbmkit.training.state import (
    CHAIN_SEEDS,
    CHECKING,
    INITIAL,
    LOW_RANK,
    THINNING,
    TRAINING,
    VALIDATION,
    Cursor,
    FittedState,
    TrainState,
)
from rbmkit.units import Layer

MAX_INITIAL_WEIGHT = 0.02
# Until a stream has had this many rows, its visible biases follow its base rates.
SETTLING_ROWS = 200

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


def initial_params(layer: Layer, rates: Floats, n_hidden: int, key: Key) -> Params:
    """Small random weights, with biases that keep the visible units at their base rates."""
    weights = np.random.default_rng(key).random((len(rates), n_hidden), np.float32)
    weights -= 0.5
    weights *= 2 * MAX_INITIAL_WEIGHT
    # Use einsum, because a matrix product would go to BLAS, whose rounding depends on its threads.
    hidden_bias = -np.einsum("i,ij->j", rates.astype(np.float32), weights)
    visible_bias = layer.fields(rates) - weights.sum(axis=1) / 2
    return Params(weights, visible_bias, hidden_bias, layer.initial_extras())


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
        if config.streaming and start and old and old.counts:
            counts = batches.counts + old.counts
            batches = replace(batches, counts=counts, base_rates=counts.base_rates)
            if old.is_stream and old.counts.n_rows < SETTLING_ROWS:
                old_fields = batches.layer.fields(old.counts.base_rates)
                change = batches.layer.fields(batches.base_rates) - old_fields
                start = replace(start.map(np.asarray), visible_bias=start.visible_bias + change)
        self._asked, self._start = auto.choose_method(config, batches), start
        self._fair = old.seeds.samples_for(start) if start and old and old.seeds else None
        config = auto.choose_sampler(self._asked, start is None, self._fair is not None)
        self._validation = data.validation.all_states() if data.validation else None
        if self._validation is None and (n_rows := auto.n_validation_rows(config, batches)):
            batches, self._validation = batches.hold_out(n_rows, fold(key, VALIDATION))
        self._batches = batches
        self._prepare(config)
        self._seeds: ChainSeeds | None = None
        self._best: tuple[Evaluation, Params] | None = None
        self._warnings: list[str] = []
        self._interruption: KeyboardInterrupt | None = None

    def _prepare(self, config: TrainConfig) -> None:
        batches, unlabeled, validation = self._batches, self._data.unlabeled, self._validation
        n_unlabeled = unlabeled.n_rows if unlabeled else 0
        self.config = auto.resolve(config, batches, validation is not None, n_unlabeled)
        self._objective = make_objective(self.config, batches, unlabeled)
        self.state = self._first_state(self._start)
        self.monitor = Monitor(self.config, batches, validation, fold(self._key, VALIDATION))
        self.cursor, self._first_epoch = Cursor.at_start(self.state), self.state.n_epochs

    def _begin(self) -> None:
        """Give the state its objective and its optimiser, and a trajectory if it needs one."""
        config, state, fair, start = self.config, self.state, self._fair, None
        began, key = time.perf_counter(), fold(self._key, LOW_RANK)
        if config.sampler == "trajectory" and fair:
            start = from_samples(state.model, fair.rows, fair.log_z, fair.stderr, key)
        elif config.sampler == "trajectory" and self._start is None and config.n_iter != 0:
            state.model, start = low_rank_start(state.model, config, self._batches, key)
        state.use(self._objective, make_optimizer(config), self._batches, start)
        if start:
            self.cursor.seconds += time.perf_counter() - began
        if config.n_iter not in (0, 1) or config.follows_score:
            first = Evaluation(Record(state.n_epochs, state.n_updates, 0.0), np.zeros(0))
            self.monitor.sound = first, state.model.adopt(state.result())

    def restart(self) -> None:
        """Start again along the trajectory. The time spent so far still counts."""
        seconds, asked = self.cursor.seconds, replace(self._asked, sampler="trajectory")
        self._prepare(auto.choose_sampler(asked, is_fresh=False, has_trajectory=False))
        self.cursor.seconds, self.cursor.has_restarted = seconds, True
        self._begin()

    def _first_state(self, start: Params | None) -> TrainState:
        n_hidden, old = self.config.n_components, self._old and self._old.training
        if start is None:
            layer, rates = self._batches.layer, self._batches.base_rates
            start = initial_params(layer, rates, n_hidden, fold(self._key, INITIAL))
        elif start.n_hidden != n_hidden:
            raise ValueError(
                f"n_components is {n_hidden}, but the model to continue from has {start.n_hidden} "
                "hidden units. Set it back, or start afresh with fit and warm_start=False."
            )
        if old and all(map(np.array_equal, old.result().arrays, start.arrays)):
            # The records are frozen, and copying each would slow a stream more with every chunk.
            memo = {NativeModel.KERNELS_IN_MEMO: self._kernels, id(old.records): list(old.records)}
            return copy.deepcopy(old, memo)
        # If the user has edited the parameters, the old moments and chains no longer fit them.
        check_range(start)
        model = native_model(PaddedParams.copy_of(start), self._kernels, self._batches.layer)
        state = TrainState(model, fold(self._key, TRAINING))
        if old:
            state.n_epochs, state.n_updates = old.n_epochs, old.n_updates
            state.records = list(old.records)
        return state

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
                self._check_shares()
        except KeyboardInterrupt as error:
            self._interruption = error

    def _take_updates(self, show: Callable[[float, str], None], save: Hook) -> None:
        config, state, cursor, all_rows = self.config, self.state, self.cursor, self._batches
        # Weights hold across a stream, so a chunk with lower ones than the rest is thinned.
        share = self._data.batches.counts.max_mean_weight / all_rows.counts.max_mean_weight
        batches = all_rows.thinned(share, fold(fold(self._key, THINNING), self._first_epoch))
        state.optimizer = make_optimizer(config, cursor.slowing)

        def report() -> None:
            facts = [f"epoch {state.n_epochs}", *map(str, state.records[-1:])]
            show(1 if cursor.is_finished else cursor.fraction_done, ", ".join(filter(None, facts)))
            save(self)

        with devices.updates_on_device(state, config, batches, cursor) as updates:
            report()
            n_batches = batches.n_batches(config.batch_size)
            train(state, config, n_batches, updates, self.monitor, cursor, report)
            if not cursor.needs_trajectory:
                self.monitor.confirm(state.model.viewing(state.result()))

    def _check_shares(self) -> None:
        """Keep the trajectory's samples, and warn if the model's are unlike the rows."""
        config, path, key = self.config, self.state.trajectory, fold(self._key, CHECKING)
        model, pool = self.state.model.viewing(self.params), self.monitor.best_pool
        if not self._best:
            pool = samples_of(path, model, key) if path else None
        fair = pool.kept(model) if pool else None
        if (
            config.follows_likelihood
            and self.state.n_updates >= auto.MIN_UPDATES_TO_STOP
            and not self._warnings
            and not config.streaming
        ):
            assert self._seeds
            is_confirmed, warning = check_shares(
                model, config, self._batches, self._seeds, pool, self.state.n_updates, key
            )
            fair = fair if is_confirmed else None
            self._warnings += [warning] if warning else []
        self._seeds = self._seeds and replace(self._seeds, samples=fair)

    def report_problems(self) -> None:
        """Raise Ctrl-C again, or give the run's warnings, once its results have been kept."""
        if self._interruption:
            raise self._interruption
        for message in self._warnings:
            warn(message, ConvergenceWarning)

    def _chain_seeds(self) -> ChainSeeds:
        model, batches, old = self.state.model.viewing(self.params), self._batches, self._old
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
            "gibbs_steps_": config.gibbs_steps,
            "n_chains_": config.n_chains,
            "sampler_": config.sampler,
            "optimizer_": config.optimizer,
            "n_iter_": state.n_epochs,
            "n_updates_": self._best[0].record.updates if self._best else state.n_updates,
            "inverse_temperatures_": ladder.betas.copy() if ladder else np.ones(1),
            "swap_rates_": ladder.swap_rates.copy() if ladder else np.empty(0),
        }
