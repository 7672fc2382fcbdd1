"""An RBM's updates on a GPU. The state comes to the host only when something reads it there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rbmkit.backends import cuda
from rbmkit.backends.protocols import Moments
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Indices, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.trajectory import Pool
from rbmkit.models.rbm.gpu.model import GpuModel
from rbmkit.models.rbm.native import NativeModel
from rbmkit.training.judges import Subject
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.optimizers.sgd import Sgd
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater, Updates

if TYPE_CHECKING:
    from rbmkit.backends.gpu.kernels.steps import Step
    from rbmkit.backends.gpu.training import Progress, Trainer

# Updates are queued for about so many passes of a row through a weight, and at most so many at
# once. That keeps max_time and Ctrl-C prompt, and has no effect on the result.
QUEUED_WORK = 2e12
MAX_QUEUED = 64


class GpuUpdater(Updater):
    """SML or CD, with Adam or SGD. It has the result of `Updater`, but for rounding."""

    def __init__(
        self, state: TrainState, settings: Settings, batches: Batches, rows: Batches
    ) -> None:
        cuda.check_columns(batches.layer)
        if rows.dataset.has_missing:
            cuda.refuse("missing values in the training rows of an RBM", "Drop those rows")
        if settings.l1:
            cuda.refuse("an l1 penalty", "Use l1=0")
        if type(state.optimizer) not in (Adam, Sgd):
            cuda.refuse(f"the optimiser {type(state.optimizer).__name__}", "Use optimizer='adam'")
        super().__init__(state, settings, batches, rows)
        # Whether all rows are on the device, so that an epoch gives their numbers.
        self._holds_rows = False
        self._trainer: Trainer | None = None
        self._is_host_behind = False
        n_passes = (settings.batch_size + settings.n_chains) * (settings.gibbs_steps + 2)
        work = n_passes * state.model.params.weights.size
        self._max_queued = int(np.clip(QUEUED_WORK / work, 1, MAX_QUEUED))

    @contextmanager
    def running(self) -> Iterator[Updates]:
        """Afterwards the state is on the host, and the device's memory is free."""
        gpu = cuda.find_gpu()
        from rbmkit.backends.gpu.training import Trainer

        settings = self.settings
        dataset = self.rows.dataset
        with gpu.explaining_memory("training", "Lower n_components, batch_size or n_chains"):
            trainer = Trainer(
                gpu, self._progress(), self.batches.layer, self.batches.base_rates,
                settings.batch_size, settings.gibbs_steps,
            )  # fmt: skip
            n_bytes = dataset.n_rows * bits.zeros(1, dataset.layer.n_units).nbytes
            # Probabilities are drawn afresh for each batch.
            if not dataset.is_random and gpu.has_room_for_rows(n_bytes):
                trainer.reserve_rows(dataset.n_rows)
                for chunk in dataset.chunks():
                    trainer.put_rows(dataset.fetch(chunk), chunk.start)
                self.rows = self.rows.numbered()
                self._holds_rows = True
            else:
                trainer.reserve_rows(self._max_queued * settings.batch_size)
            self._trainer = trainer
            try:
                yield self.updates()
            finally:
                self._catch_up()
                self._trainer = None

    def update_some(self, rows: Rows, edges: Indices, key: Key) -> int:
        assert self._trainer
        state = self.state
        fractions_done = self.schedule(min(self._max_queued, len(edges) - 1))
        n_updates = len(fractions_done)
        edges = edges[: n_updates + 1]
        order = rows
        if not self._holds_rows:
            self._trainer.put_rows(rows[edges[0] : edges[-1]])
            edges = edges - edges[0]
            order = np.arange(edges[-1])
        keys = fold(key, np.arange(state.n_updates, state.n_updates + n_updates, dtype=np.uint64))
        steps = list(map(self._next_step, np.diff(edges).tolist(), fractions_done.tolist()))
        self._is_host_behind = True
        for _ in self._trainer.update(order, edges, keys, steps):
            state.n_updates += 1
        return n_updates

    def _next_step(self, n_rows: int, fraction_done: float) -> "Step":
        from rbmkit.backends.gpu.kernels.steps import Step

        optimizer = self.state.optimizer
        share = n_rows / self.settings.batch_size
        if isinstance(optimizer, Sgd):
            return Step(optimizer.learning_rate * share, optimizer.weight_decay)
        done = None if self.settings.is_stream else fraction_done
        update = Update(np.empty(0), self.batches.base_rates, share, done)
        offset_rate = optimizer.offset_rate(self.state.optimizer_state, update)
        step = optimizer.next_step(self.state.model, self.state.optimizer_state, update)
        shared = {name: getattr(step, name) for name in Step._fields if name != "offset_rate"}
        return Step(**shared, offset_rate=offset_rate)

    def _progress(self) -> "Progress":
        from rbmkit.backends.gpu.training import Progress

        state = self.state
        if not (adam := state.optimizer_state):
            return Progress([state.model.params], None, state.objective_state)
        planes = state.model.params, adam.moments.first, adam.moments.second, adam.moments.average
        return Progress(planes, adam.hidden_offset, state.objective_state)

    def _catch_up(self) -> None:
        """Bring the host's state up to the device's."""
        if not (self._trainer and self._is_host_behind):
            return
        state = self.state
        progress = self._trainer.fetch()
        params, *moments = progress.planes
        state.model = state.model.with_params(params)
        state.objective_state = progress.chains
        if adam := state.optimizer_state:
            adam.moments = Moments(*map(state.model.adopt, moments))
            adam.hidden_offset = progress.hidden_offset
        self._is_host_behind = False

    def subject(self) -> Subject:
        """Its chains, and so the monitor's annealing, run on the GPU too."""
        self._catch_up()
        subject = super().subject()
        return replace(subject, model=GpuModel.of(cast("NativeModel", subject.model)))

    def reset(self, params: Params, others: list[Params], pool: Pool | None) -> None:
        assert self._trainer
        super().reset(params, others, pool)
        self._trainer.send(self._progress())
        self._is_host_behind = False

    def saved_state(self) -> dict[str, Any]:
        self._catch_up()
        return super().saved_state()
