"""The one minibatch loop, which serves every objective and every optimiser."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from time import perf_counter
from typing import Any

import numpy as np
from scipy.special import logit

from rbmkit.backends.interface import Model
from rbmkit.backends.native import count_bits
from rbmkit.bits import Bits
from rbmkit.data import Data
from rbmkit.keys import Key, fold, split
from rbmkit.objectives.interface import Objective
from rbmkit.optim import Optimizer, Update
from rbmkit.params import MAX_MAGNITUDE, Floats, Params

LARGEST_INITIAL_WEIGHT = 0.02
# Within these bounds, one row is watched for so many that are trained on.
MONITORED_ROWS = (8, 128)
TRAINED_ROWS_PER_MONITORED = 32
# An epoch is recorded if it ends in a new one of this many equal parts of the run.
MAX_RECORDS = 100
REPORT_SECONDS = 0.1

Report = Callable[[float], None]


@dataclass(frozen=True)
class Plan:
    """One run: it ends after ``n_epochs`` or ``max_time`` seconds, whichever comes first.

    A run that is ``open_ended`` is one piece of a stream, so the rate must not fall to zero in it.
    """

    objective: Objective
    optimizer: Optimizer
    batch_size: int
    n_epochs: int | None
    max_time: float | None = None
    open_ended: bool = False


@dataclass(frozen=True)
class Record:
    """The state of training after an epoch, and two scores of a few training rows."""

    epoch: int
    updates: int
    seconds: float
    pseudo_log_likelihood: float
    independent_log_likelihood: float


@dataclass
class Progress:
    """All that is needed to go on training. `train` changes it in place."""

    model: Model
    key: Key
    plan: Plan | None = None
    objective_state: Any = None
    optimizer_state: Any = None
    n_epochs: int = 0
    n_updates: int = 0
    records: list[Record] = field(default_factory=list)

    def follow(self, plan: Plan, data: Data) -> None:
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


def initial_params(base_rates: Floats, n_hidden: int, key: Key) -> Params:
    """Small random weights, with biases that keep the visible units at their base rates."""
    weights = np.random.default_rng(key).random((len(base_rates), n_hidden), np.float32)
    weights -= 0.5
    weights *= 2 * LARGEST_INITIAL_WEIGHT
    # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
    hidden_bias = -np.einsum("i,ij->j", base_rates.astype(np.float32), weights)
    return Params(weights, logit(base_rates) - weights.sum(axis=1) / 2, hidden_bias)


def train(progress: Progress, plan: Plan, data: Data, report: Report) -> None:
    """Follow the plan, calling ``report`` now and then with the fraction done."""
    start = last_report = perf_counter()
    progress.follow(plan, data)
    _, monitor_key, epochs_key, updates_key = split(progress.key, 4)
    n_batches = data.n_batches(plan.batch_size)
    planned_updates = np.inf if plan.n_epochs is None else plan.n_epochs * n_batches
    n_monitored = planned_updates * plan.batch_size / TRAINED_ROWS_PER_MONITORED
    monitored = data.pick(
        int(np.clip(n_monitored, *MONITORED_ROWS)), fold(monitor_key, progress.n_epochs)
    )
    first_update, done, n_records = progress.n_updates, 0.0, 0
    earlier_seconds = progress.records[-1].seconds if progress.records else 0.0

    for _ in _epochs(plan):
        progress.n_epochs += 1
        for batch in data.epoch(plan.batch_size, fold(epochs_key, progress.n_epochs)):
            share = len(batch) / plan.batch_size
            update = Update(batch, data.base_rates, share, None if plan.open_ended else done)
            _step(progress, plan, update, fold(updates_key, progress.n_updates))
            now = perf_counter()
            done = (progress.n_updates - first_update) / planned_updates
            if plan.max_time is not None:
                done = max(done, (now - start) / plan.max_time)
            if done >= 1:
                break
            if now > last_report + REPORT_SECONDS:
                last_report = now
                report(done)
        if int(done * MAX_RECORDS) > n_records:
            n_records = int(done * MAX_RECORDS)
            seconds = earlier_seconds + perf_counter() - start
            progress.records.append(_record(progress, data, monitored, seconds))
        if done >= 1:
            break
    report(1.0)


def _epochs(plan: Plan) -> Iterator[int]:
    return count() if plan.n_epochs is None else iter(range(plan.n_epochs))


def _step(progress: Progress, plan: Plan, update: Update, key: Key) -> None:
    gradient, progress.objective_state = plan.objective.step(
        progress.model, update.batch, progress.objective_state, key
    )
    plan.optimizer.step(progress.model, gradient, progress.optimizer_state, update)
    progress.n_updates += 1


def _record(progress: Progress, data: Data, rows: Bits, seconds: float) -> Record:
    params = progress.result()
    if not params.is_in_range():
        raise ValueError(
            f"Training diverged: a parameter passed {MAX_MAGNITUDE:g} by epoch "
            f"{progress.n_epochs}. Lower learning_rate or weight_decay, or leave them at 'auto'."
        )
    score = progress.model.viewing(params).pseudo_log_likelihood(rows).mean()
    rates = data.base_rates
    on = count_bits(rows, len(rates), None) / len(rows)
    independent = np.sum(on * np.log(rates) + (1 - on) * np.log1p(-rates))
    return Record(progress.n_epochs, progress.n_updates, seconds, float(score), float(independent))
