"""One call of ``fit`` or ``partial_fit``: from checked input to a new state. The old one stays."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.layout import PaddedParams
from rbmkit.backends.native import NativeModel
from rbmkit.data import Counts, Data
from rbmkit.estimators.encoding import Encoding
from rbmkit.estimators.memory import Memory, check_range
from rbmkit.estimators.messages import warn
from rbmkit.estimators.reader import Reader
from rbmkit.estimators.resources import kernels_for, key_from
from rbmkit.estimators.settings import Settings, resolve
from rbmkit.estimators.table import Table
from rbmkit.keys import Key, fold
from rbmkit.params import Floats, Params
from rbmkit.sampling import find_landmarks, renew_landmarks
from rbmkit.training import Plan, Progress, Record, Report, initial_params, train

_INITIAL, _TRAINING, _LANDMARKS, SCORING = range(4)
# Training has gone wrong if the pseudolikelihood is this much worse than that of independent units.
# A piece of a stream may be unlike all before it, so it gets more slack.
WORSE_FACTOR, WORSE_STREAM_FACTOR, WORSE_NATS = 1.25, 4.0, 1.0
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
    settings: Settings
    records: list[Record]
    n_epochs: int
    interruption: KeyboardInterrupt | None

    @property
    def history(self) -> dict[str, Floats]:
        names = [field.name for field in fields(Record)]
        return {name: np.array([getattr(r, name) for r in self.records]) for name in names}


def run(
    given: Mapping[str, Any],
    table: Table,
    weights: Floats | None,
    start: Start | None,
    open_ended: bool,
) -> Outcome:
    """Train with the parameters ``given``. An open-ended run is one pass over part of a stream."""
    old = start.memory if start else None
    if old:
        old.encoding.check(table.extent)
    encoding = old.encoding if old else Encoding.learn(table.extent, given["binarize"])
    key = old.key if old else key_from(given["random_state"])
    reader = Reader(table, encoding)
    counts = reader.counts(weights)
    if open_ended and old and old.counts:
        counts += old.counts
        start = start and _with_settled_biases(start, old.counts, counts)
    data = Data(reader, weights, counts.base_rates)
    settings, plan = resolve(given, table.shape, counts.n_rows, open_ended)
    progress = _progress(start, data, given["n_components"], kernels_for(given["n_threads"]), key)

    interruption = None
    try:
        with _progress_bar(given["verbose"] and not open_ended, progress) as report:
            train(progress, plan, data, report)
    except KeyboardInterrupt as error:
        interruption = error
    result = progress.result()
    check_range(result)
    model = progress.model.with_params(result)
    assert isinstance(model, NativeModel)
    landmarks_key = fold(fold(key, _LANDMARKS), progress.n_updates)
    if open_ended and old and old.landmarks:
        share = table.shape[0] / counts.n_rows
        landmarks = renew_landmarks(old.landmarks, model, data, share, landmarks_key)
    else:
        n_trained = progress.n_updates * plan.batch_size
        landmarks = find_landmarks(model, data, n_trained, landmarks_key)
    if not interruption:
        _warn_if_diverged(progress, plan, settings)
    is_stream = open_ended and (old is None or old.is_stream)
    memory = Memory(encoding, key, landmarks, counts, progress, is_stream)
    return Outcome(
        model.params, memory, settings, progress.records, progress.n_epochs, interruption
    )


def _with_settled_biases(start: Start, old: Counts, new: Counts) -> Start:
    """A stream may begin with too few rows to set the first visible biases. Make up for that."""
    if old.n_rows >= SETTLING_ROWS or not start.memory.is_stream:
        return start
    bias = start.params.visible_bias + logit(new.base_rates) - logit(old.base_rates)
    return replace(start, params=replace(start.params, visible_bias=bias))


def _progress(
    start: Start | None, data: Data, n_hidden: int, kernels: Kernels, key: Key
) -> Progress:
    if start is None:
        params = initial_params(data.base_rates, n_hidden, fold(key, _INITIAL))
        return Progress(NativeModel(PaddedParams.copy_of(params), kernels), fold(key, _TRAINING))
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
    progress = Progress(
        NativeModel(PaddedParams.copy_of(start.params), kernels), fold(key, _TRAINING)
    )
    if old:
        progress.n_epochs, progress.n_updates = old.n_epochs, old.n_updates
        progress.records = list(old.records)
    return progress


@contextmanager
def _progress_bar(is_shown: bool, progress: Progress) -> Iterator[Report]:
    if not is_shown:
        yield lambda done: None
        return
    layout = "{percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left{postfix}"
    with tqdm(total=1.0, bar_format=layout) as bar:

        def report(done: float) -> None:
            facts = f"epoch {progress.n_epochs}"
            if progress.records:
                facts += f", pseudo-log-likelihood {progress.records[-1].pseudo_log_likelihood:.2f}"
            bar.set_postfix_str(facts, refresh=False)
            bar.update(done - bar.n)

        yield report


def _warn_if_diverged(progress: Progress, plan: Plan, settings: Settings) -> None:
    if plan.n_epochs == 0 or not progress.records:
        return
    last = progress.records[-1]
    factor = WORSE_STREAM_FACTOR if plan.open_ended else WORSE_FACTOR
    if last.pseudo_log_likelihood < factor * last.independent_log_likelihood - WORSE_NATS:
        warn(
            f"Training diverged: the pseudo-log-likelihood is {last.pseudo_log_likelihood:.4g}, "
            f"far below the {last.independent_log_likelihood:.4g} of independent units. Lower "
            f"learning_rate from {settings.learning_rate:g}.",
            ConvergenceWarning,
        )
