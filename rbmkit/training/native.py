"""Many updates of SML or CD in one call of the kernels. `kernels/training/` has that loop."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar

import numpy as np

from rbmkit.backends._kernels import Trainer
from rbmkit.backends.native import SLICE_WORK
from rbmkit.backends.training import ContrastiveRun, TrainingPlan
from rbmkit.core.bits import Bits, Rows, are_packed
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Indices, Params
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.inference.sampling import sweep_work
from rbmkit.inference.trajectory import Pool
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.protocol import RESTART_SHARE
from rbmkit.training.completion import Completion
from rbmkit.training.optimizers.protocol import NativeOptimizer
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater, Updates

# Calls of the native loop grow by this factor until one takes these seconds. That keeps max_time
# and Ctrl-C prompt, and has no effect on the result.
GROWTH = 4
CALL_SECONDS = 0.01
# Ctrl-C is not seen within an update, so a longer one than this is left to the loop in Python.
MAX_WORK = 8 * SLICE_WORK
# Rows that are not bits already are packed for the whole run, if they have no more cells than the
# first of these; or than the second, if that saves annealing their missing values.
MAX_KEPT_CELLS = 2**27
MAX_COMPLETED_CELLS = 2**33
# Separates the draws of missing values from other uses of a key.
MISSING_DRAWS = 2**40


def can_keep(dataset: Dataset, settings: Settings) -> bool:
    """Chunks of a stream, rows on disk and rows that are drawn are fetched as they are used."""
    if settings.is_stream or settings.n_iter == 0 or dataset.block_rows or dataset.is_random:
        return False
    n_cells = dataset.n_rows * dataset.layer.n_units
    if dataset.has_missing:
        return n_cells <= MAX_COMPLETED_CELLS
    return dataset.is_view or n_cells <= MAX_KEPT_CELLS


class NativeUpdater(Updater, ABC):
    """The loop in Python serves all other objectives and optimisers, and is this one's test.

    Where it can, it keeps all rows as bits, with a `Completion` of any missing values. An epoch's
    ``rows`` are then their numbers.
    """

    STATE = (*Updater.STATE, "completion")
    MIN_COMPLETING_SWEEPS: ClassVar[int] = 1

    def __init__(
        self, state: TrainState, settings: Settings, batches: Batches, rows: Batches | None = None
    ) -> None:
        super().__init__(state, settings, batches, rows)
        self._trainer: tuple[object, Trainer] | None = None
        self._max_at_once = 1
        # The count of updates at which the trainer last had the parameters.
        self._n_trained: int | None = None
        self._complete_rows: Bits | None = None
        self.completion: Completion | None = None
        self._n_completing = 0
        if self.is_native and can_keep(self.rows.dataset, settings):
            self._keep_rows()

    def _keep_rows(self) -> None:
        dataset = self.rows.dataset
        if dataset.has_missing:
            self.completion = Completion(self.rows)
            n_sweeps = self.completion.usual_sweeps(dataset.layer.n_units)
            self._n_completing = max(n_sweeps, self.MIN_COMPLETING_SWEEPS)
        elif dataset.is_view:
            self._complete_rows = dataset.fetch(slice(None))
        else:
            self._complete_rows = dataset.all_states()
        self.rows = self.rows.numbered()

    @property
    def _kept(self) -> Bits | None:
        return self.completion.rows if self.completion else self._complete_rows

    @abstractmethod
    def has_native_objective(self) -> bool:
        """Whether the kernels have this model, and its objective."""

    @abstractmethod
    def open_trainer(self, plan: TrainingPlan) -> Trainer: ...

    @abstractmethod
    def train(self, trainer: Trainer, run: ContrastiveRun) -> None:
        """Make the updates with the objective's state. That must be kept after Ctrl-C too."""

    @cached_property
    def is_native(self) -> bool:
        settings = self.settings
        row_work = sweep_work(self.state.model.params)
        n_rows = settings.batch_size + max(settings.batch_size, settings.n_chains)
        is_short = n_rows * settings.gibbs_steps * row_work <= MAX_WORK
        has_rule = isinstance(self.state.optimizer, NativeOptimizer) and not settings.l1
        return is_short and has_rule and self.has_native_objective()

    def reset(self, params: Params, others: list[Params], pool: Pool | None) -> None:
        super().reset(params, others, pool)
        if self.completion:
            self.completion.forget_draws()

    @contextmanager
    def running(self) -> Iterator[Updates]:
        """Afterwards, the working memory is given back."""
        try:
            yield self.updates()
        finally:
            self._trainer = None

    def update_some(self, rows: Rows, edges: Indices, key: Key) -> int:
        model = self.state.model
        own_key = fold(key, self.state.n_updates)
        edges = edges[: self._max_at_once + 1]
        first = rows[edges[0] : edges[1]]
        if self.completion:
            edges = edges[: self.completion.prepare(model, rows, edges, own_key) + 1]
        elif self.is_native and self._kept is None and not are_packed(rows):
            rows = first = model.completed(first, self.batches.base_rates, own_key)
            edges = np.array([0, len(first)])
        if self.is_native and (n_made := self._update_natively(rows, edges, key)):
            return n_made
        if self.completion:
            own_key = fold(own_key, MISSING_DRAWS)
            first = self.completion.advance(model, first, self._n_completing, own_key)
        elif self._kept is not None:
            first = self._kept[first]
        return super().update_some(first, np.array([0, len(first)]), key)

    def _update_natively(self, rows: Rows, edges: Indices, key: Key) -> int:
        """Returns how many updates it has made, which may be none."""
        began = time.perf_counter()
        state = self.state
        fractions_done = self.schedule(len(edges) - 1)
        if not len(fractions_done):
            return 0
        trainer = self._current_trainer()
        run = self._run(rows, edges[: len(fractions_done) + 1], fractions_done, key)
        n_before = state.n_updates
        try:
            self.train(trainer, run)
        finally:
            # The model is kept after Ctrl-C, and its count must go with its weights.
            state.n_updates = self._n_trained = run.n_updates
        n_made = state.n_updates - n_before
        if n_made == self._max_at_once and time.perf_counter() - began < CALL_SECONDS:
            self._max_at_once *= GROWTH
        return n_made

    def _current_trainer(self) -> Trainer:
        """A rollback, or a round of a cluster, replaces the model."""
        state = self.state
        if not (self._trainer and self._trainer[0] is state.model):
            is_persistent = not isinstance(state.objective, ContrastiveDivergence)
            plan = TrainingPlan(
                max_batch=min(self.settings.batch_size, self.rows.n_rows),
                n_chains=state.objective.n_chains if is_persistent else 0,
                n_steps=state.objective.n_steps,
                n_completing=self._n_completing,
            )
            self._trainer = state.model, self.open_trainer(plan)
            self._n_trained = None
        return self._trainer[1]

    def _run(self, rows: Rows, edges: Indices, fractions_done: Floats, key: Key) -> ContrastiveRun:
        state = self.state
        optimizer: NativeOptimizer = state.optimizer
        kept = self._kept
        order = np.arange(edges[0], edges[-1]) if kept is None else rows[edges[0] : edges[-1]]
        rates = self.batches.base_rates
        return ContrastiveRun(
            rows=rows if kept is None else kept,
            free=self.completion.free if self.completion else None,
            order=order.astype(np.uintp),
            edges=(edges - edges[0]).astype(np.uintp),
            fractions_done=fractions_done,
            is_streaming=self.settings.is_stream,
            batch_size=self.settings.batch_size,
            key=key,
            n_updates=state.n_updates,
            is_continued=state.n_updates == self._n_trained,
            learning_rate=optimizer.learning_rate,
            weight_decay=optimizer.weight_decay,
            adam=optimizer.native_rule(
                state.model, state.optimizer_state, rates, fractions_done[0]
            ),
            restart_share=RESTART_SHARE * getattr(state.objective, "has_missing", False),
        )
