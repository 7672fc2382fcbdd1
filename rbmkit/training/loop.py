"""The one minibatch loop, which serves every objective and every optimiser."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rbmkit.backends.native import NativeModel
from rbmkit.backends.protocols import WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import fill_missing
from rbmkit.training import native_loop
from rbmkit.training.clusters import recovery
from rbmkit.training.config import L1_WARM_UP, TrainConfig
from rbmkit.training.monitor import Monitor, Record
from rbmkit.training.optimizers import Update, with_l1_penalty
from rbmkit.training.state import Cursor, TrainState
from rbmkit.training.timing import HistoryClock
from rbmkit.units import Layer

# A record is made in each of this many equal parts of the run. Unless a score is followed,
# that happens only at the end of an epoch.
MAX_RECORDS = 20
REPORT_SECONDS = 0.1
# Calls of the native loop grow by NATIVE_GROWTH times as many updates until one takes
# NATIVE_SECONDS. That keeps max_time and Ctrl-C prompt, and has no effect on the result.
NATIVE_SECONDS, NATIVE_GROWTH = 0.005, 4
# The rates of latent units are running means over so many rows, of every so many updates.
RATES_ROWS, RATES_PERIOD, MIN_RATE = 1000, 4, 1e-3
# The parameters of dReLU units move this many times as fast as weights.
SHAPE_RATE = 3.0
# Separates the key of a wake phase from other uses of an update's key.
WAKING = 0x3A4E

# Makes updates without end. After one or more it yields their rows, and whether an epoch has ended.
Updates = Iterator[tuple[int, bool]]


def local_updates(
    state: TrainState, config: TrainConfig, batches: Batches, cursor: Cursor, singly: bool = False
) -> Updates:
    """The updates of one process. A resumed run begins in the middle of its epoch.

    Unless they are to come ``singly``, the native loop makes several at a time where it can.
    """
    _, epochs_key, key = split(state.key, 3)
    n_batches, rates = batches.n_batches(config.batch_size), batches.base_rates
    n_to_skip, max_at_once = (state.n_updates - cursor.first_update) % max(n_batches, 1), 1
    while True:
        state.n_epochs += not n_to_skip
        if not n_batches:
            return
        for rows, edges in batches.epoch(config.batch_size, fold(epochs_key, state.n_epochs)):
            edges, n_to_skip = edges[n_to_skip:], max(n_to_skip - len(edges) + 1, 0)
            is_native = not singly and native_loop.applies(state, config, rows)
            while len(edges) > 1:
                n_made, n_new, began = state.n_updates - cursor.first_update, 1, cursor.seconds
                if is_native:
                    done = _schedule(config, n_batches, cursor, n_made, max_at_once, len(edges) - 1)
                    own = edges[: (n_new := len(done)) + 1]
                    native_loop.make_updates(state, config, rows, own, rates, done, key)
                else:
                    _update(state, config, rows[edges[0] : edges[1]], rates, cursor, key)
                    state.n_updates += 1
                yield int(edges[n_new] - edges[0]), (n_made + n_new) % n_batches == 0
                edges = edges[n_new:]
                if n_new == max_at_once and cursor.seconds - began < NATIVE_SECONDS:
                    max_at_once *= NATIVE_GROWTH


def _update(
    state: TrainState, config: TrainConfig, batch: Rows, rates: Floats, cursor: Cursor, key: Key
) -> None:
    model, key = state.model, fold(key, state.n_updates)
    rates = rates if state.rates is None else state.rates
    if not (state.wake or getattr(state.objective, "takes_missing", False)):
        batch = fill_missing(model, batch, rates, key, config.clamped_steps)
    if model.visible.n_latent and state.n_updates % RATES_PERIOD == 0:
        state.rates = _follow_latents(model.visible, batch, rates)
    done = None if config.streaming else cursor.fraction_done
    pace = path.pace if (path := state.trajectory) else 1
    update = Update(batch, rates, pace * len(batch) / config.batch_size, done)
    if state.wake:
        update.batch = batch = state.wake(model, update, fold(key, WAKING))
    gradient, state.objective_state = state.objective.step(model, batch, state.objective_state, key)
    scales: Any = 1
    if model.hidden.has_continuous:
        assert isinstance(model, NativeModel)
        assert isinstance(gradient, WeightedRows)
        rate = config.learning_rate / cursor.slowing * update.schedule(state.n_updates)
        scales = model.shape_step(gradient, SHAPE_RATE * rate * update.share)
    if config.l1:
        # The gradient of a small weight is small too, so the whole penalty would hold all at zero.
        share = min(state.n_updates / L1_WARM_UP, 1)
        gradient = with_l1_penalty(model, gradient, share * config.l1 * scales)
    state.optimizer.step(model, gradient, state.optimizer_state, update)


def _follow_latents(layer: Layer, batch: Rows, rates: Floats) -> Floats:
    """Move the rates of the latent units towards their means in a batch that has been filled in."""
    first, rates = layer.n_observable, rates.copy()
    means = layer.unpack(batch)[:, first:].mean(axis=0).clip(MIN_RATE, 1 - MIN_RATE)
    rates[first:] += (means - rates[first:]) * min(len(batch) / RATES_ROWS, 1)
    return rates


def _n_planned(config: TrainConfig, n_batches: int) -> float:
    return np.inf if config.n_iter is None else config.n_iter * n_batches


def _schedule(
    config: TrainConfig, n_batches: int, cursor: Cursor, n_made: int, *limits: int
) -> Floats:
    """The fraction of the run that is done before each update of the next native call.

    The call makes no more updates than any of ``limits``, and ends where a record may be due.
    """
    done = np.arange(n_made, n_made + min(limits)) / _n_planned(config, n_batches)
    if config.follows_score:
        parts = (done * MAX_RECORDS).astype(int)
        done = done[parts == parts[0]]
    return np.maximum(done, cursor.fraction_done)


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
    n_planned, clock = _n_planned(config, n_batches), HistoryClock(config.max_time)
    for n_rows, ends_epoch in updates:
        now = time.perf_counter()
        cursor.seconds, cursor.n_unrecorded = now - start, cursor.n_unrecorded + n_rows
        done = (state.n_updates - cursor.first_update) / n_planned
        cursor.fraction_done = done = max(done, clock.fraction_done(cursor.seconds))
        may_record = (config.follows_score or ends_epoch) and clock.allows_record(cursor.seconds)
        may_record |= done >= 1
        if may_record and int(done * MAX_RECORDS) > cursor.n_records:
            _record(state, monitor, cursor)
            clock.count(now)
            cursor.n_records, cursor.n_unrecorded = int(done * MAX_RECORDS), 0
            cursor.is_finished = done >= 1 or monitor.should_stop
            recovery.review(state, config, monitor, cursor)
        if cursor.is_finished or now > last_report + REPORT_SECONDS:
            last_report = now
            report()
        if cursor.is_finished:
            return


def _record(state: TrainState, monitor: Monitor, cursor: Cursor) -> None:
    model, seconds = state.model.viewing(state.result()), cursor.earlier_seconds + cursor.seconds
    record = Record(state.n_epochs, state.n_updates, seconds)
    monitor.batches = state.with_rates(monitor.batches)
    state.records.append(monitor.measure(model, record, cursor.n_unrecorded, state.trajectory))
