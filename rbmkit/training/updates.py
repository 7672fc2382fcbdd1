"""Minibatch updates: an objective's gradient on each batch, and an optimiser's step against it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import ClassVar

import numpy as np

from rbmkit.backends.protocols import Gradient
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats, Indices, Params
from rbmkit.core.resumable import Resumable
from rbmkit.data.batches import Batches
from rbmkit.inference import trajectory
from rbmkit.inference.trajectory import Pool
from rbmkit.training.judges import Subject
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState

# A record is made in each of this many equal parts of a run. Unless a score is followed, that
# happens only at the end of an epoch.
MAX_RECORDS = 20
# An l1 penalty rises to its full strength over this many updates.
L1_WARM_UP = 300

# Makes updates without end. After one or more it yields their rows, and whether an epoch has ended.
Updates = Iterator[tuple[int, bool]]


class Updater(Resumable):
    """Changes ``state`` in place. A model with more to its update overrides a part of it.

    ``batches`` are the training rows as visible states of the model, and ``rows`` those that an
    epoch takes. The rate is divided by ``slowing``, and falls as ``fraction_done`` rises. Of the
    updates that were made, ``n_undone`` do not count towards the plan.
    """

    STATE: ClassVar[tuple[str, ...]] = ("state", "fraction_done", "slowing", "n_undone")
    can_reset = True

    def __init__(
        self, state: TrainState, settings: Settings, batches: Batches, rows: Batches | None = None
    ) -> None:
        self.state = state
        self.settings = settings
        self.batches = batches
        self.rows = rows or batches
        self.first_update = state.n_updates
        self.n_batches = self.rows.n_batches(settings.batch_size)
        self.n_planned = inf if settings.n_iter is None else settings.n_iter * self.n_batches
        self.fraction_done = 0.0
        self.slowing = 1.0
        self.n_undone = 0

    @property
    def n_made(self) -> int:
        return self.state.n_updates - self.first_update

    @property
    def learning_rate(self) -> float:
        return self.settings.learning_rate / self.slowing

    @property
    def n_counted(self) -> int:
        return self.n_made - self.n_undone

    @property
    def weight_decay(self) -> float:
        """Chains that could not follow a model at the usual rate need a smoother one."""
        return self.settings.weight_decay * (self.slowing if self.settings.can_smooth else 1)

    def adjust_optimizer(self) -> None:
        self.state.optimizer = replace(
            self.state.optimizer, learning_rate=self.learning_rate, weight_decay=self.weight_decay
        )

    def subject(self) -> Subject:
        """The model to report, which shares memory with the state."""
        model = self.state.model.viewing(self.state.result())
        return Subject(model, self.batches, (), self.state.trajectory)

    def reset(self, params: Params, others: list[Params], pool: Pool | None) -> None:
        """Go back to these parameters, with new chains and moments. ``pool`` has their samples."""
        state = self.state
        state.model = state.model.with_params(params)
        key = fold(state.key, state.n_updates)
        start = None
        if pool:
            start = trajectory.from_samples(
                state.model, pool.rows, pool.log_z, pool.variance**0.5, key
            )
        self.adjust_optimizer()
        state.optimizer_state = state.optimizer.init(state.model)
        state.start_chains(self.batches, start)

    @contextmanager
    def running(self) -> Iterator[Updates]:
        """The updates, wherever they are made."""
        yield self.updates()

    def updates(self) -> Updates:
        """A resumed run begins in the middle of its epoch."""
        state = self.state
        _, epochs_key, key = split(state.key, 3)
        n_to_skip = self.n_made % max(self.n_batches, 1)
        while True:
            if not n_to_skip:
                state.n_epochs += 1
            if not self.n_batches:
                return
            epoch = self.rows.epoch(self.settings.batch_size, fold(epochs_key, state.n_epochs))
            for rows, all_edges in epoch:
                edges = all_edges[n_to_skip:]
                n_to_skip = max(n_to_skip - len(all_edges) + 1, 0)
                while len(edges) > 1:
                    n_new = self.update_some(rows, edges, key)
                    yield int(edges[n_new] - edges[0]), self.n_made % self.n_batches == 0
                    edges = edges[n_new:]

    def schedule(self, max_updates: int) -> Floats:
        """The fraction that is done before each of the next updates, until a record may be due."""
        done = np.arange(self.n_counted, self.n_counted + max_updates) / self.n_planned
        done = done[done < 1]
        if self.settings.follows_score:
            parts = (done * MAX_RECORDS).astype(int)
            done = done[parts == parts[:1]]
        return np.maximum(done, self.fraction_done)

    def update_some(self, rows: Rows, edges: Indices, key: Key) -> int:
        """Update on the first of the batches that ``edges`` part, or on more. Returns how many."""
        self.update(rows[edges[0] : edges[1]], fold(key, self.state.n_updates))
        self.state.n_updates += 1
        return 1

    def update(self, batch: Rows, key: Key) -> None:
        state = self.state
        pace = state.trajectory.pace if state.trajectory else 1
        share = pace * len(batch) / self.settings.batch_size
        done = None if self.settings.is_stream else self.fraction_done
        update = self.completed(Update(batch, self.batches.base_rates, share, done), key)
        gradient, state.objective_state = state.objective.step(
            state.model, update.batch, state.objective_state, key
        )
        state.optimizer.step(
            state.model, self.penalised(gradient, update), state.optimizer_state, update
        )

    def completed(self, update: Update, key: Key) -> Update:
        """With its batch as visible states of the model."""
        if not getattr(self.state.objective, "takes_missing", False):
            update.batch = self.state.model.completed(update.batch, update.base_rates, key)
        return update

    def penalised(self, gradient: Gradient, update: Update, scales: Floats | int = 1) -> Gradient:
        """Add the subgradient of l1 · Σ |W|, where each column of W may have its own scale."""
        if not self.settings.l1:
            return gradient
        model = self.state.model
        # The gradient of a small weight is small too, so the whole penalty would hold all at zero.
        l1 = min(self.state.n_updates / L1_WARM_UP, 1) * self.settings.l1 * scales
        total = model.dense(gradient)
        total.weights[...] += np.sign(model.params.weights) * np.asarray(l1, np.float32)
        return total
