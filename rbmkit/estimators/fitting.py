"""One call of ``fit`` or ``partial_fit``: from checked input to a new state. The old one stays."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from math import isnan
from typing import Any

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.layout import PaddedParams
from rbmkit.backends.mixed import native_model
from rbmkit.backends.native import NativeModel
from rbmkit.data import Counts, Data
from rbmkit.estimators.intake import Intake
from rbmkit.estimators.memory import Memory, check_range
from rbmkit.estimators.messages import progress_bar
from rbmkit.estimators.resources import key_from
from rbmkit.estimators.settings import Settings, resolve
from rbmkit.estimators.stopping import tracker_for, validation_rows
from rbmkit.estimators.troubles import troubles
from rbmkit.keys import Key, fold
from rbmkit.params import Params
from rbmkit.sampling import find_landmarks, renew_landmarks
from rbmkit.tempering import Ladder
from rbmkit.tracking import Record
from rbmkit.training import Progress, initial_params, train

_INITIAL, _TRAINING, _LANDMARKS, SCORING, _VALIDATION, _THINNING = range(6)
SETTLING_ROWS = 200


@dataclass(frozen=True, eq=False)
class Start:
    """A fitted model to go on from."""

    params: Params
    memory: Memory


@dataclass(frozen=True, eq=False)
class Outcome:
    params: PaddedParams
    memory: Memory
    # The other fitted attributes, by name.
    attributes: dict[str, Any]
    troubles: list[str]
    interruption: KeyboardInterrupt | None


def run(given: Mapping[str, Any], rows: Intake, start: Start | None, open_ended: bool) -> Outcome:
    """Train with the parameters ``given``. An open-ended run is one pass over part of a stream."""
    old = start.memory if start else None
    key = old.key if old else key_from(given["random_state"])
    piece = counts = rows.reader.counts(rows.weights)
    if open_ended and old and old.counts:
        counts += old.counts
        start = start and _with_settled_biases(start, old.counts, counts)
    data, held_out = validation_rows(
        given, rows.data(counts.base_rates), rows.validation, open_ended, fold(key, _VALIDATION)
    )
    settings, plan = resolve(given, data, counts, open_ended)
    progress = progress_from(start, data, given["n_components"], rows.reader.kernels, key)
    tracker = tracker_for(given, plan, data, held_out, fold(key, _VALIDATION))

    # A light piece of a stream gives as few rows as its weight is worth beside the heaviest.
    piece_key = fold(fold(key, _THINNING), progress.n_epochs)
    trained = data.thinned(piece.heaviest / counts.heaviest, piece_key)

    interruption = None
    try:
        with progress_bar(given["verbose"] and not open_ended) as report:
            progress.follow(plan, data)
            train(progress, plan, trained, tracker, lambda done: report(done, _facts(progress)))
        tracker.confirm(progress.model.viewing(progress.result()))
    except KeyboardInterrupt as error:
        interruption = error
    result, kept_updates = progress.result(), progress.n_updates
    if not interruption and (better := tracker.better_than_last):
        result, kept_updates = better[1], better[0].record.updates
    check_range(result)
    model = progress.model.with_params(result)
    assert isinstance(model, NativeModel)
    landmarks_key = fold(fold(key, _LANDMARKS), progress.n_updates)
    try:
        if open_ended and old and old.landmarks:
            share = piece.total / counts.total
            landmarks = renew_landmarks(old.landmarks, model, data, share, landmarks_key)
        else:
            n_trained = progress.n_updates * plan.batch_size
            landmarks = find_landmarks(model, data, n_trained, landmarks_key)
    except KeyboardInterrupt as error:
        interruption, landmarks = error, None
    is_stream = open_ended and (old is None or old.is_stream)
    return Outcome(
        model.params,
        Memory(rows.schema, key, landmarks, counts, progress, is_stream),
        _attributes(progress, settings, kept_updates),
        [] if interruption else list(troubles(progress, plan, settings, tracker)),
        interruption,
    )


def _attributes(progress: Progress, settings: Settings, kept_updates: int) -> dict[str, Any]:
    ladder, names = progress.objective_state, [field.name for field in fields(Record)]
    is_tempered = isinstance(ladder, Ladder)
    return {f"{name}_": value for name, value in vars(settings).items()} | {
        "history_": {
            name: np.array([getattr(r, name) for r in progress.records]) for name in names
        },
        "n_iter_": progress.n_epochs,
        "n_updates_": kept_updates,
        "inverse_temperatures_": ladder.betas.copy() if is_tempered else np.ones(1),
        "swap_rates_": ladder.swap_rates.copy() if is_tempered else np.empty(0),
    }


def _with_settled_biases(start: Start, old: Counts, new: Counts) -> Start:
    """A stream may begin with too few rows to set the first visible biases. Make up for that."""
    if old.n_rows >= SETTLING_ROWS or not start.memory.is_stream:
        return start
    W, b, c = start.params.arrays
    change = new.units.fields(new.base_rates) - old.units.fields(old.base_rates)
    return replace(start, params=Params(W, b + change, c, start.params.log_scales))


def progress_from(
    start: Start | None, data: Data, n_hidden: int, kernels: Kernels, key: Key
) -> Progress:
    def starting_at(params: Params) -> Progress:
        model = native_model(PaddedParams.copy_of(params), kernels, data.source.units)
        return Progress(model, fold(key, _TRAINING))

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


def _facts(progress: Progress) -> str:
    scores = [_best_score(record) for record in progress.records[-1:]]
    return ", ".join([f"epoch {progress.n_epochs}", *scores])
