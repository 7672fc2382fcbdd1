"""The one minibatch loop, which serves every objective and every optimiser."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import MAX_MAGNITUDE, Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import fill_missing
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training.monitor import Monitor, Record
from rbmkit.training.optimizers import Optimizer, Update
from rbmkit.units import Layer

LARGEST_INITIAL_WEIGHT = 0.02
# A record is made in each of this many equal parts of the run; unless the likelihood is followed,
# only at the end of an epoch.
MAX_RECORDS = 20
REPORT_SECONDS = 0.1

Report = Callable[[float], None]


@dataclass(frozen=True)
class Plan:
    """One run: it ends after ``n_epochs`` or ``max_time`` seconds, whichever comes first.

    A run that is ``streaming`` is one piece of a stream, so the rate must not fall to zero in it.
    """

    objective: PackedObjective
    optimizer: Optimizer
    batch_size: int
    n_epochs: int | None
    max_time: float | None = None
    streaming: bool = False


@dataclass
class TrainState:
    """All that is needed to go on training. `train` changes it in place."""

    model: Model
    key: Key
    plan: Plan | None = None
    objective_state: Any = None
    optimizer_state: Any = None
    n_epochs: int = 0
    n_updates: int = 0
    records: list[Record] = field(default_factory=list)

    def follow(self, plan: Plan, data: Batches) -> None:
        """Take up a plan, keeping the states that still apply to it."""
        if self.plan is None or self.plan.objective != plan.objective:
            self.objective_state = plan.objective.init(self.model, data, fold(self.key, 0))
        if self.plan is None or type(self.plan.optimizer) is not type(plan.optimizer):
            self.optimizer_state = plan.optimizer.init(self.model)
        self.plan = plan

    def result(self) -> Params:
        if self.plan is None:
            return self.model.params
        return self.plan.optimizer.result(self.model, self.optimizer_state)


def initial_params(units: Layer, base_rates: Floats, n_hidden: int, key: Key) -> Params:
    """Small random weights, with biases that keep the visible units at their base rates."""
    weights = np.random.default_rng(key).random((len(base_rates), n_hidden), np.float32)
    weights -= 0.5
    weights *= 2 * LARGEST_INITIAL_WEIGHT
    # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
    hidden_bias = -np.einsum("i,ij->j", base_rates.astype(np.float32), weights)
    visible_bias = units.fields(base_rates) - weights.sum(axis=1) / 2
    return Params(weights, visible_bias, hidden_bias, units.initial_extras())


@dataclass
class Cursor:
    """Where a run stands. With its `TrainState`, it is all that the run needs to go on."""

    first_update: int
    clock_zero: float
    seconds: float = 0.0
    done: float = 0.0
    n_records: int = 0
    n_unrecorded: int = 0
    is_over: bool = False

    @classmethod
    def at_start(cls, progress: TrainState) -> "Cursor":
        return cls(progress.n_updates, progress.records[-1].seconds if progress.records else 0.0)


# Makes updates without end. After each it yields their rows, and whether an epoch has ended.
Updates = Callable[[TrainState, Plan, Batches, Cursor], Iterator[tuple[int, bool]]]


def local_updates(
    progress: TrainState, plan: Plan, data: Batches, cursor: Cursor
) -> Iterator[tuple[int, bool]]:
    _, epochs_key, updates_key = split(progress.key, 3)
    n_batches = data.n_batches(plan.batch_size)
    n_made = (progress.n_updates - cursor.first_update) % max(n_batches, 1)
    while True:
        progress.n_epochs += not n_made
        if not n_batches:
            return
        batches = enumerate(data.epoch(plan.batch_size, fold(epochs_key, progress.n_epochs)), 1)
        for number, batch in islice(batches, n_made, None):
            key, share = fold(updates_key, progress.n_updates), len(batch) / plan.batch_size
            batch = fill_missing(progress.model, batch, data.base_rates, key)
            update = Update(batch, data.base_rates, share, None if plan.streaming else cursor.done)
            _step(progress, plan, update, key)
            yield len(batch), number == n_batches
        n_made = 0


def train(
    progress: TrainState,
    plan: Plan,
    data: Batches,
    monitor: Monitor | None,
    report: Report,
    cursor: Cursor | None = None,
    updates: Updates = local_updates,
) -> None:
    """Follow the plan. Now and then, between updates, ``report`` gets the fraction done."""
    progress.follow(plan, data)
    cursor, last_report = cursor or Cursor.at_start(progress), perf_counter()
    if cursor.is_over or plan.n_epochs == 0:
        return
    start, n_batches = last_report - cursor.seconds, data.n_batches(plan.batch_size)
    planned_updates = np.inf if plan.n_epochs is None else plan.n_epochs * n_batches
    for n_rows, ends_epoch in updates(progress, plan, data, cursor):
        now = perf_counter()
        cursor.seconds, cursor.n_unrecorded = now - start, cursor.n_unrecorded + n_rows
        done = (progress.n_updates - cursor.first_update) / planned_updates
        cursor.done = done = max(done, cursor.seconds / (plan.max_time or np.inf))
        may_record = (monitor and monitor.follows_likelihood) or ends_epoch or done >= 1
        if may_record and int(done * MAX_RECORDS) > cursor.n_records:
            _record(progress, monitor, cursor.n_unrecorded, cursor.clock_zero + cursor.seconds)
            cursor.n_records, cursor.n_unrecorded = int(done * MAX_RECORDS), 0
            if done >= 1 or (monitor and monitor.should_stop):
                cursor.is_over = True
                report(1.0)
                return
        if now > last_report + REPORT_SECONDS:
            last_report = now
            report(done)


def _step(progress: TrainState, plan: Plan, update: Update, key: Key) -> None:
    gradient, progress.objective_state = plan.objective.step(
        progress.model, update.batch, progress.objective_state, key
    )
    plan.optimizer.step(progress.model, gradient, progress.optimizer_state, update)
    progress.n_updates += 1


def _record(progress: TrainState, monitor: Monitor | None, n_trained: int, seconds: float) -> None:
    params = progress.result()
    if not params.is_in_range():
        raise ValueError(
            f"Training diverged: a parameter passed {MAX_MAGNITUDE:g} by epoch "
            f"{progress.n_epochs}. Lower learning_rate or weight_decay, or leave them at 'auto'."
        )
    if monitor:
        facts = n_trained, progress.n_epochs, progress.n_updates, seconds
        progress.records.append(monitor.measure(progress.model.viewing(params), *facts))
