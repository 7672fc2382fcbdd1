"""Data-parallel training by local SGD (Stich, 2019).

In a round, each worker makes the ordinary updates on its own rows, chains and optimiser state.
Then the parameters are averaged, with momentum. Nothing else travels.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib import import_module
from math import ceil, sqrt
from operator import add, mul, sub
from threading import Lock
from typing import Any

import numpy as np

from rbmkit.backends.native import choose_kernels
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.tempering import Ladder
from rbmkit.models.rbm.distributed.client import gather
from rbmkit.models.rbm.distributed.shards import ShardedBatches
from rbmkit.models.rbm.native import NativeModel
from rbmkit.models.rbm.updates import RbmUpdater
from rbmkit.objectives.nce import NceState
from rbmkit.objectives.protocol import PackedObjective
from rbmkit.training.optimizers.adam import Adam, AdamState
from rbmkit.training.optimizers.kronecker import KroneckerState
from rbmkit.training.optimizers.natural import NaturalState
from rbmkit.training.optimizers.protocol import Optimizer
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater, Updates

# Rounds are short while hidden units have yet to find their roles, as workers would choose
# different ones. They grow by this share of a worker's updates so far.
ROUND_UPDATES = (8, 200)
ROUND_GROWTH = 0.25
# Momentum needs some rounds to die down with the rate, so none is more of the run than this.
MOMENTUM = 0.75
MAX_ROUND_SHARE = 0.03
# The first changes are large, and would overshoot. So momentum rises over this many updates.
RAMP_UPDATES = 400
# The rate is the usual one times this scale and the root of the number of workers, up to a factor.
RATE_SCALE = 0.5
MAX_RATE_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class _Round:
    """What each worker is to do. ``fractions_done`` has an entry for each of its updates."""

    run_id: str
    settings: Settings
    objective: PackedObjective
    optimizer: Optimizer
    base_rates: Floats
    key: Key
    fractions_done: Floats


class _WorkerUpdater(RbmUpdater):
    """The driver says how far the run is at each update."""

    def __init__(self, state: TrainState, settings: Settings, batches: Batches) -> None:
        super().__init__(state, settings, batches)
        self._updates = self.updates()
        self.lock = Lock()

    def schedule(self, max_updates: int) -> Floats:
        return self._fractions_left[:max_updates]

    def make_round(self, model: NativeModel, fractions_done: Floats) -> None:
        self.state.model = model
        end = self.state.n_updates + len(fractions_done)
        while n_left := end - self.state.n_updates:
            self._fractions_left = fractions_done[-n_left:]
            self.fraction_done = float(fractions_done[-n_left])
            next(self._updates)


# What a worker's process keeps between rounds, by run and shard. If it is lost with the worker,
# chains and moments start afresh on another.
_WORKER_STATES: dict[tuple[str, int], _WorkerUpdater] = {}


def _work(shard: Batches, number: int, model: NativeModel, task: _Round) -> tuple[Any, ...]:
    """Return the new parameters, the optimiser's average of them, and news of the chains."""
    model = model.with_params(model.params)
    model.kernels = choose_kernels(import_module("distributed").get_worker().state.nthreads)
    if (name := (task.run_id, number)) not in _WORKER_STATES:
        state = TrainState(model, fold(task.key, number))
        batches = replace(shard, base_rates=task.base_rates)
        state.use(task.objective, task.optimizer, batches)
        _WORKER_STATES[name] = _WorkerUpdater(state, task.settings, batches)
    updater = _WORKER_STATES[name]
    state = updater.state
    # After another worker's death, a round is tried again while its first try may still run here.
    with updater.lock:
        updater.make_round(model, task.fractions_done)
        chains = state.objective_state
        news = chains if isinstance(chains, Ladder) else getattr(chains, "overlap", None)
        return model.params.map(np.copy), state.result().map(np.copy), news


def _forget(run_id: str) -> None:
    for name in [name for name in _WORKER_STATES if name[0] == run_id]:
        del _WORKER_STATES[name]


def _mean(parts: list[Params], shares: list[float]) -> Params:
    return parts[0].map(lambda *leaves: reduce(add, map(mul, shares, leaves)), *parts[1:])


def _submit(batches: ShardedBatches, model: Any, task: _Round, is_retry: bool) -> list[Any]:
    model = batches.client.scatter(model, hash=False)
    homes = batches.client.who_has(batches.shards)
    futures = []
    for number, shard in enumerate(batches.shards):
        # A shard whose worker has died has no home, until Dask rebuilds it on any other.
        workers = list(homes.get(shard.key, ()))
        options = {"workers": workers, "allow_other_workers": True} if workers else {}
        futures.append(
            batches.client.submit(_work, shard, number, model, task, pure=False, **options)
        )
    return futures


def _rounds(run_id: str, updater: Updater, batches: ShardedBatches) -> Updates:
    state = updater.state
    settings = updater.settings
    n_batches = updater.n_batches
    n_planned = updater.n_planned
    n_shards = len(batches.shards)
    optimizer = state.optimizer
    max_momentum = 0.0
    velocity = [np.zeros((), np.float32)] * 3
    if n_shards > 1 and isinstance(optimizer, Adam):
        rate = settings.learning_rate * min(RATE_SCALE * sqrt(n_shards), MAX_RATE_FACTOR)
        optimizer = replace(optimizer, learning_rate=rate)
        max_momentum = MOMENTUM
    while True:
        n_made = updater.n_made
        done = updater.fraction_done
        # The fraction of the run that one update is, by the count or by the clock.
        pace = max(1 / n_planned, done / max(n_made, 1))
        wanted = min(ROUND_GROWTH * state.n_updates, MAX_ROUND_SHARE / pace if pace else 0)
        n_left = n_planned - n_made
        size = ceil(min(np.clip(wanted / n_shards, *ROUND_UPDATES), n_left / n_shards))
        fractions = np.linspace(done, min(done + n_shards * size * pace, 1), size, endpoint=False)
        key = fold(state.key, state.n_updates)
        rates = batches.base_rates
        task = _Round(run_id, settings, state.objective, optimizer, rates, key, fractions)
        results = gather(batches.client, partial(_submit, batches, state.model, task))
        params, averages, news = map(list, zip(*results, strict=True))

        # The mean of the workers' changes is less noisy than one of them, but goes no farther.
        # Nesterov's momentum on it makes up for that (Chen & Huo, 2016).
        mean = _mean(params, batches.shares)
        momentum = max_momentum * min(n_made / n_shards / RAMP_UPDATES, 1)
        changes = map(sub, mean.arrays, state.model.params.arrays)
        velocity = [momentum * v + change for v, change in zip(velocity, changes, strict=True)]
        W, b, c = (x + momentum * v for x, v in zip(mean.arrays, velocity, strict=True))
        state.model = state.model.with_params(
            replace(mean, weights=W, visible_bias=b, hidden_bias=c)
        )
        _take_states(state, _mean(averages, batches.shares), news[0])

        n_new = int(min(n_shards * size, n_left))
        n_epochs = ceil((n_made + n_new) / n_batches) - ceil(n_made / n_batches)
        state.n_updates += n_new
        state.n_epochs += n_epochs
        yield n_new * settings.batch_size, n_epochs > 0


def _take_states(state: TrainState, average: Params, news: Any) -> None:
    """Keep on the driver what the result, the warnings and the fitted attributes need."""
    if isinstance(adam := state.optimizer_state, AdamState):
        adam.moments = replace(adam.moments, average=state.model.adopt(average))
    elif isinstance(state.optimizer_state, KroneckerState | NaturalState):
        state.optimizer_state.average = state.model.adopt(average)
    if isinstance(news, Ladder):
        state.objective_state = news
    elif isinstance(state.objective_state, NceState):
        state.objective_state = replace(state.objective_state, overlap=news)


class ClusterUpdater(Updater):
    can_reset = False

    @contextmanager
    def running(self) -> Iterator[Updates]:
        """At the end, the workers drop what they kept for this run."""
        assert isinstance(self.rows, ShardedBatches)
        run_id = uuid.uuid4().hex
        try:
            yield _rounds(run_id, self, self.rows)
        finally:
            self.rows.client.run(_forget, run_id, on_error="ignore")
