"""Data-parallel training by local updates (Stich, 2019).

In a round, each worker goes on with the ordinary updates on its own rows, chains and optimiser
state. Then the parameters are averaged, with momentum. Only they travel.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib import import_module
from math import ceil, sqrt
from operator import add, mul, sub
from typing import Any

import numpy as np

from rbmkit.backends.native import NativeModel, choose_kernels
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.tempering import Ladder
from rbmkit.objectives.nce import NceState
from rbmkit.training.distributed.client import gather
from rbmkit.training.distributed.shards import ShardedData
from rbmkit.training.loop import Cursor, Plan, TrainState, Updates, local_updates
from rbmkit.training.optimizers import Adam, AdamState

# Rounds are short while hidden units have yet to find their roles, as workers would choose
# different ones. They grow by this share of a worker's updates so far.
ROUND_UPDATES, ROUND_GROWTH = (8, 200), 0.25
# Momentum needs some rounds to die down with the rate, so none is more of the run than this.
MOMENTUM, MAX_ROUND_SHARE = 0.75, 0.03
# The first changes are large, and would overshoot. So momentum rises over this many updates.
RAMP_UPDATES = 400
# The rate is the usual one times this scale and the root of the number of workers, up to a factor.
RATE_SCALE, MAX_RATE_FACTOR = 0.5, 2.0


@dataclass(frozen=True, eq=False)
class _Order:
    """One round's work, over which the fraction done goes from ``done[0]`` to ``done[1]``."""

    run: str
    plan: Plan
    base_rates: Floats
    key: Key
    n_updates: int
    done: tuple[float, float]


@dataclass(frozen=True, eq=False)
class _Return:
    """``result`` is the optimiser's average, and ``news`` is of the chains."""

    params: Params
    result: Params
    news: Any


# In a worker's process: what it keeps between rounds, by run and shard. If it is lost with the
# worker, chains and moments start afresh on another.
_KEPT: dict[tuple[str, int], tuple[TrainState, Cursor, Iterator[Any]]] = {}


def _play(shard: Batches, number: int, model: NativeModel, order: _Order) -> _Return:
    model = model.with_params(model.params)
    model.kernels = choose_kernels(import_module("distributed").get_worker().state.nthreads)
    if (order.run, number) not in _KEPT:
        progress, data = (
            TrainState(model, fold(order.key, number)),
            replace(shard, base_rates=order.base_rates),
        )
        progress.follow(order.plan, data)
        cursor = Cursor.at_start(progress)
        _KEPT[order.run, number] = (
            progress,
            cursor,
            local_updates(progress, order.plan, data, cursor),
        )
    progress, cursor, updates = _KEPT[order.run, number]
    progress.model = model
    for done in np.linspace(*order.done, order.n_updates, endpoint=False).tolist():
        cursor.done = done
        next(updates)
    state = progress.objective_state
    news = state if isinstance(state, Ladder) else getattr(state, "overlap", None)
    return _Return(_copy(model.params), _copy(progress.result()), news)


def _copy(params: Params) -> Params:
    return params.map(np.copy)


def _forget(run: str) -> None:
    for key in [key for key in _KEPT if key[0] == run]:
        del _KEPT[key]


def _mean(parts: list[Params], shares: list[float]) -> Params:
    return parts[0].map(lambda *leaves: reduce(add, map(mul, shares, leaves)), *parts[1:])


class _Momentum:
    """Nesterov's, on the mean change of a round (Chen & Huo, 2016).

    The mean of n workers' changes is less noisy than one worker's, but goes no farther.
    """

    def __init__(self, most: float) -> None:
        self._most, self._velocity = most, [np.zeros((), np.float32)] * 3

    def carry(self, old: Params, mean: Params, n_updates: float) -> Params:
        """``n_updates`` counts those of one worker in this run."""
        memory = self._most * min(n_updates / RAMP_UPDATES, 1)
        changes = map(sub, mean.arrays, old.arrays)
        self._velocity = [memory * v + d for v, d in zip(self._velocity, changes, strict=True)]
        W, b, c = (x + memory * v for x, v in zip(mean.arrays, self._velocity, strict=True))
        return Params(W, b, c, mean.visible_extras, mean.hidden_extras)


def _take(
    progress: TrainState, params: Params, returns: list[_Return], shares: list[float]
) -> None:
    progress.model, news = progress.model.with_params(params), returns[0].news
    if isinstance(state := progress.optimizer_state, AdamState):
        average = progress.model.adopt(_mean([own.result for own in returns], shares))
        state.moments = replace(state.moments, average=average)
    # What the warnings and the fitted attributes need to know of the chains.
    if isinstance(news, Ladder):
        progress.objective_state = news
    elif isinstance(progress.objective_state, NceState):
        progress.objective_state = replace(progress.objective_state, overlap=news)


def _submit(data: ShardedData, model: Any, order: _Order, is_retry: bool) -> list[Any]:
    model = data.client.scatter(model, hash=False)
    homes = data.client.who_has(data.shards)
    return [
        data.client.submit(
            _play, shard, number, model, order,
            pure=False, workers=list(homes.get(shard.key, ())) or None, allow_other_workers=True,
        )
        for number, shard in enumerate(data.shards)
    ]  # fmt: skip


def _updates(
    run: str, data: ShardedData, progress: TrainState, plan: Plan, _: Batches, cursor: Cursor
) -> Iterator[tuple[int, bool]]:
    n_shards, n_batches = len(data.shards), data.n_batches(plan.batch_size)
    momentum = _Momentum(0)
    if n_shards > 1 and isinstance(plan.optimizer, Adam):
        rate = plan.optimizer.learning_rate * min(RATE_SCALE * sqrt(n_shards), MAX_RATE_FACTOR)
        plan = replace(plan, optimizer=replace(plan.optimizer, learning_rate=rate))
        momentum = _Momentum(MOMENTUM)
    n_planned = np.inf if plan.n_epochs is None else plan.n_epochs * n_batches
    while True:
        n_made = progress.n_updates - cursor.first_update
        # The fraction of the run that one update is, by the plan or by the clock.
        pace = max(1 / n_planned, cursor.done / max(n_made, 1))
        wanted = min(ROUND_GROWTH * progress.n_updates, MAX_ROUND_SHARE / pace if pace else 0)
        size = ceil(
            min(np.clip(wanted / n_shards, *ROUND_UPDATES), (n_planned - n_made) / n_shards)
        )
        done = cursor.done, min(cursor.done + n_shards * size * pace, 1)
        key = fold(progress.key, progress.n_updates)
        order = _Order(run, plan, data.base_rates, key, size, done)
        returns = gather(data.client, partial(_submit, data, progress.model, order))
        mean = _mean([own.params for own in returns], data.shares)
        params = momentum.carry(progress.model.params, mean, n_made / n_shards)
        _take(progress, params, returns, data.shares)
        n_new = int(min(n_shards * size, n_planned - n_made))
        progress.n_updates += n_new
        n_epochs = ceil((n_made + n_new) / n_batches) - ceil(n_made / n_batches)
        progress.n_epochs += n_epochs
        yield n_new * plan.batch_size, n_epochs > 0


@contextmanager
def rounds(data: ShardedData) -> Iterator[Updates]:
    """The updates of one run. At its end, the workers drop what they kept for it."""
    run = uuid.uuid4().hex
    try:
        yield partial(_updates, run, data)
    finally:
        data.client.run(_forget, run, on_error="ignore")
