"""The one minibatch loop, which serves every objective and every optimiser."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from rbmkit.core.keys import fold, split
from rbmkit.core.params import MAX_MAGNITUDE
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import fill_missing
from rbmkit.training.config import TrainConfig
from rbmkit.training.monitor import Monitor
from rbmkit.training.optimizers import Update
from rbmkit.training.state import Cursor, TrainState

# A record is made in each of this many equal parts of the run. Unless the monitor follows a score,
# that happens only at the end of an epoch.
MAX_RECORDS = 20
REPORT_SECONDS = 0.1

# Makes updates without end. After each it yields their rows, and whether an epoch has ended.
Updates = Iterator[tuple[int, bool]]


def local_updates(
    state: TrainState, config: TrainConfig, batches: Batches, cursor: Cursor
) -> Updates:
    """The updates of one process. A resumed run begins in the middle of its epoch."""
    _, epochs_key, updates_key = split(state.key, 3)
    n_batches = batches.n_batches(config.batch_size)
    n_made = (state.n_updates - cursor.first_update) % max(n_batches, 1)
    while True:
        state.n_epochs += not n_made
        if not n_batches:
            return
        epoch = enumerate(batches.epoch(config.batch_size, fold(epochs_key, state.n_epochs)), 1)
        for number, batch in islice(epoch, n_made, None):
            model, key = state.model, fold(updates_key, state.n_updates)
            batch = fill_missing(model, batch, batches.base_rates, key)
            gradient, state.objective_state = state.objective.step(
                model, batch, state.objective_state, key
            )
            done = None if config.streaming else cursor.fraction_done
            update = Update(batch, batches.base_rates, len(batch) / config.batch_size, done)
            state.optimizer.step(model, gradient, state.optimizer_state, update)
            state.n_updates += 1
            yield len(batch), number == n_batches
        n_made = 0


def train(
    state: TrainState,
    config: TrainConfig,
    n_batches: int,
    updates: Updates,
    monitor: Monitor,
    cursor: Cursor,
    report: Callable[[], None],
) -> None:
    """Take updates until ``n_iter``, ``max_time`` or early stopping ends the run.

    ``report`` is called now and then between two updates, and at the end.
    """
    if cursor.is_finished or config.n_iter == 0:
        return
    last_report = time.perf_counter()
    start = last_report - cursor.seconds
    n_planned = np.inf if config.n_iter is None else config.n_iter * n_batches
    for n_rows, ends_epoch in updates:
        now = time.perf_counter()
        cursor.seconds, cursor.n_unrecorded = now - start, cursor.n_unrecorded + n_rows
        done = (state.n_updates - cursor.first_update) / n_planned
        cursor.fraction_done = done = max(done, cursor.seconds / (config.max_time or np.inf))
        may_record = monitor.follows_score or ends_epoch or done >= 1
        if may_record and int(done * MAX_RECORDS) > cursor.n_records:
            _record(state, monitor, cursor)
            cursor.n_records, cursor.n_unrecorded = int(done * MAX_RECORDS), 0
            cursor.is_finished = done >= 1 or monitor.should_stop
        if cursor.is_finished or now > last_report + REPORT_SECONDS:
            last_report = now
            report()
        if cursor.is_finished:
            return


def _record(state: TrainState, monitor: Monitor, cursor: Cursor) -> None:
    if not (params := state.result()).is_in_range():
        raise ValueError(
            f"Training diverged: a parameter passed {MAX_MAGNITUDE:g} by epoch {state.n_epochs}. "
            "Lower learning_rate or weight_decay, or leave them at 'auto'."
        )
    when = state.n_epochs, state.n_updates, cursor.earlier_seconds + cursor.seconds
    state.records.append(monitor.measure(state.model.viewing(params), cursor.n_unrecorded, *when))
