"""One call of ``fit`` or ``partial_fit``: from checked input to a new state. The old one stays."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from math import isnan
from typing import Any

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import NativeModel, native_model
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.threads import key_from
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import progress_bar
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches, Counts
from rbmkit.estimators.intake import Intake
from rbmkit.estimators.stopping import tracker_for, validation_rows
from rbmkit.inference.sampling import find_chain_seeds, renew_chain_seeds
from rbmkit.inference.tempering import Ladder
from rbmkit.io.archive import require
from rbmkit.persistence.checkpoints import Checkpoint
from rbmkit.persistence.state import FittedState, check_range
from rbmkit.training import devices
from rbmkit.training.config import Settings, resolve
from rbmkit.training.diagnostics import troubles
from rbmkit.training.loop import Cursor, Plan, TrainState, initial_params, train
from rbmkit.training.monitor import Mark, Monitor, Record

_INITIAL, _TRAINING, _LANDMARKS, SCORING, _VALIDATION, _THINNING = range(6)
SETTLING_ROWS = 200
NUMBERS = (
    *(f"{field.name}_" for field in fields(Settings)),
    *("n_iter_", "n_updates_", "inverse_temperatures_", "swap_rates_"),
)


@dataclass(frozen=True, eq=False)
class Start:
    """A fitted model to go on from."""

    params: Params
    memory: FittedState


@dataclass(frozen=True, eq=False)
class Outcome:
    params: PaddedParams
    memory: FittedState
    # The other fitted attributes, by name.
    attributes: dict[str, Any]
    troubles: list[str]
    interruption: KeyboardInterrupt | None


def run(
    given: Mapping[str, Any],
    rows: Intake,
    start: Start | None,
    streaming: bool,
    as_file: Callable[[Outcome], dict[str, Any]],
) -> Outcome:
    """Train with the parameters ``given``. An open-ended run is one pass over part of a stream."""
    old, checkpoint = start.memory if start else None, None
    key = old.key if old else key_from(given["random_state"])
    if given["checkpoint"] and not streaming:
        checkpoint = Checkpoint(given, rows, start.params if start else None)
        key = key if checkpoint.key is None else checkpoint.key
    piece = counts = rows.reader.counts(rows.weights)
    if streaming and old and old.counts:
        counts += old.counts
        start = start and _with_settled_biases(start, old.counts, counts)
    data, held_out = validation_rows(
        given, rows.data(counts.base_rates), rows.validation, streaming, fold(key, _VALIDATION)
    )
    settings, plan = resolve(given, data, counts, streaming)
    progress = progress_from(start, data, given["n_components"], rows.reader.kernels, key)
    monitor = tracker_for(given, plan, data, held_out, fold(key, _VALIDATION))
    memory = FittedState(
        rows.schema, key, None, counts, progress, streaming and (not old or old.is_stream)
    )
    job = _Job(progress, plan, settings, monitor, memory, checkpoint, as_file)

    # A light piece of a stream gives as few rows as its weight is worth beside the heaviest.
    trained = data.thinned(
        piece.heaviest / counts.heaviest, fold(fold(key, _THINNING), progress.n_epochs)
    )
    outcome = job.train(data, trained, given["device"], given["verbose"] and not streaming)

    model = native_model(outcome.params, rows.reader.kernels, rows.schema.units)
    landmarks_key = fold(fold(key, _LANDMARKS), progress.n_updates)
    try:
        if streaming and old and old.seeds:
            share = piece.total / counts.total
            seeds = renew_chain_seeds(old.seeds, model, data, share, landmarks_key)
        else:
            n_trained = progress.n_updates * plan.batch_size
            seeds = find_chain_seeds(model, data, n_trained, landmarks_key)
    except KeyboardInterrupt as error:
        return replace(outcome, interruption=error)
    return replace(outcome, memory=replace(memory, seeds=seeds))


@dataclass(frozen=True, eq=False)
class _Job:
    progress: TrainState
    plan: Plan
    settings: Settings
    monitor: Monitor
    memory: FittedState
    checkpoint: Checkpoint | None
    as_file: Callable[[Outcome], dict[str, Any]]

    def train(self, data: Batches, trained: Batches, device: str, is_verbose: bool) -> Outcome:
        progress, monitor = self.progress, self.monitor
        try:
            progress.follow(self.plan, data)
            with (
                devices.training_on(device, progress, trained) as (placed, updates),
                progress_bar(is_verbose) as show,
            ):
                cursor = Cursor.at_start(progress)
                if self.checkpoint:
                    cursor = self.checkpoint.resume(progress, monitor, cursor)

                def report(done: float) -> None:
                    show(done, _facts(progress))
                    if self.checkpoint:
                        self.checkpoint.save_if_due(progress, monitor, cursor, self._file_so_far)

                report(cursor.done)
                train(progress, self.plan, placed, monitor, report, cursor, updates)
                monitor.confirm(progress.model.viewing(progress.result()))
        except KeyboardInterrupt as error:
            return replace(self._outcome(None), interruption=error)
        found = list(troubles(progress, self.plan, self.settings, monitor))
        return replace(self._outcome(monitor.better_than_last), troubles=found)

    def _file_so_far(self) -> dict[str, Any]:
        return self.as_file(self._outcome(None))

    def _outcome(self, better: tuple[Mark, Params] | None) -> Outcome:
        progress = self.progress
        check_range(result := better[1] if better else progress.result())
        ladder = progress.objective_state
        is_tempered = isinstance(ladder, Ladder)
        attributes = {f"{name}_": value for name, value in vars(self.settings).items()} | {
            "history_": history_of(progress),
            "n_iter_": progress.n_epochs,
            "n_updates_": better[0].record.updates if better else progress.n_updates,
            "inverse_temperatures_": ladder.betas.copy() if is_tempered else np.ones(1),
            "swap_rates_": ladder.swap_rates.copy() if is_tempered else np.empty(0),
        }
        return Outcome(PaddedParams.copy_of(result), self.memory, attributes, [], None)


def history_of(progress: TrainState) -> dict[str, Any]:
    names = [field.name for field in fields(Record)]
    return {name: np.array([getattr(r, name) for r in progress.records]) for name in names}


def progress_after(
    model: NativeModel, key: Key, n_epochs: int, n_updates: int, history: Mapping[str, Any]
) -> TrainState:
    """That of a saved model, whose optimiser and chains start afresh."""
    require(all(type(n) is int and 0 <= n < 2**62 for n in (n_epochs, n_updates)), "count")
    columns = [history[field.name] for field in fields(Record)]
    require(all(column.ndim == 1 for column in columns), "history")
    records = [Record(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    return TrainState(
        model, fold(key, _TRAINING), n_epochs=n_epochs, n_updates=n_updates, records=records
    )


def _with_settled_biases(start: Start, old: Counts, new: Counts) -> Start:
    """A stream may begin with too few rows to set the first visible biases. Make up for that."""
    if old.n_rows >= SETTLING_ROWS or not start.memory.is_stream:
        return start
    W, b, c = start.params.arrays
    change = new.units.fields(new.base_rates) - old.units.fields(old.base_rates)
    return replace(start, params=Params(W, b + change, c, start.params.visible_extras))


def progress_from(
    start: Start | None, data: Batches, n_hidden: int, kernels: Kernels, key: Key
) -> TrainState:
    def starting_at(params: Params) -> TrainState:
        model = native_model(PaddedParams.copy_of(params), kernels, data.source.units)
        return TrainState(model, fold(key, _TRAINING))

    if start is None:
        return starting_at(
            initial_params(data.source.units, data.base_rates, n_hidden, fold(key, _INITIAL))
        )
    if start.params.n_hidden != n_hidden:
        raise ValueError(
            f"n_components is {n_hidden}, but the model to go on from has {start.params.n_hidden} "
            "hidden units. Set it back, or start afresh with fit and warm_start=False."
        )
    old = start.memory.progress
    if old and all(map(np.array_equal, old.result().arrays, start.params.arrays)):
        return copy.deepcopy(old, {NativeModel.KERNELS_IN_MEMO: kernels})
    # The parameters were set by the user, so the optimiser's state no longer fits them.
    check_range(start.params)
    progress = starting_at(start.params)
    if old:
        progress.n_epochs, progress.n_updates = old.n_epochs, old.n_updates
        progress.records = list(old.records)
    return progress


def _best_score(record: Record) -> str:
    if not isnan(record.validation_log_likelihood):
        return f"validation log-likelihood {record.validation_log_likelihood:.2f}"
    if not isnan(record.log_likelihood):
        return f"log-likelihood {record.log_likelihood:.2f}"
    return f"pseudo-log-likelihood {record.pseudo_log_likelihood:.2f}"


def _facts(progress: TrainState) -> str:
    scores = [_best_score(record) for record in progress.records[-1:]]
    return ", ".join([f"epoch {progress.n_epochs}", *scores])
