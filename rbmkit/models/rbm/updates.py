"""An RBM's updates: many at once on the kernels where those can, and the shapes of dReLU units."""

import time

import numpy as np

from rbmkit.backends.protocols import ContrastiveRun, Gradient, WeightedRows
from rbmkit.core.bits import Rows, are_packed
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Indices
from rbmkit.models.rbm.native import NativeModel
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.descent import MAX_RECORDS
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.optimizers.sgd import Sgd
from rbmkit.training.updates import Updater

# Calls of the native loop grow by this factor until one takes these seconds. That keeps max_time
# and Ctrl-C prompt, and has no effect on the result.
NATIVE_GROWTH = 4
NATIVE_SECONDS = 0.005
# The parameters of dReLU units move this many times as fast as weights.
SHAPE_RATE = 3.0


class RbmUpdater(Updater):
    """The native loop has the result of the one in Python, which serves all other cases."""

    _max_at_once = 1

    def has_native_loop(self, rows: Rows) -> bool:
        """It runs SML and CD on discrete, complete rows."""
        model = self.state.model
        objective = self.state.objective
        settings = self.settings
        is_sml = isinstance(objective, StochasticMaximumLikelihood) and not objective.has_missing
        is_contrastive = is_sml or isinstance(objective, ContrastiveDivergence)
        is_plain = isinstance(self.state.optimizer, Adam | Sgd) and not settings.l1
        if not (is_contrastive and is_plain and are_packed(rows)):
            return False
        n_rows = settings.batch_size + max(settings.batch_size, settings.n_chains)
        return isinstance(model, NativeModel) and model.can_train(n_rows, settings.gibbs_steps)

    def update_some(self, rows: Rows, edges: Indices, key: Key) -> int:
        if not self.has_native_loop(rows):
            return super().update_some(rows, edges, key)
        began = time.perf_counter()
        fractions_done = self._schedule(min(self._max_at_once, len(edges) - 1))
        n_updates = len(fractions_done)
        self._train_natively(rows, edges[: n_updates + 1], fractions_done, key)
        if n_updates == self._max_at_once and time.perf_counter() - began < NATIVE_SECONDS:
            self._max_at_once *= NATIVE_GROWTH
        return n_updates

    def _schedule(self, max_updates: int) -> Floats:
        """The fraction that is done before each of the next updates, until a record may be due."""
        done = np.arange(self.n_counted, self.n_counted + max_updates) / self.n_planned
        done = done[done < 1]
        if self.settings.follows_score:
            parts = (done * MAX_RECORDS).astype(int)
            done = done[parts == parts[0]]
        return np.maximum(done, self.fraction_done)

    def _train_natively(self, rows: Rows, edges: Indices, fractions_done: Floats, key: Key) -> None:
        state = self.state
        assert isinstance(state.model, NativeModel)
        run = ContrastiveRun(
            rows=rows,
            edges=edges.astype(np.uintp),
            fractions_done=fractions_done,
            is_streaming=self.settings.is_stream,
            batch_size=self.settings.batch_size,
            base_rates=self.batches.base_rates,
            n_steps=self.settings.gibbs_steps,
            chains=state.objective_state,
            key=key,
            n_updates=state.n_updates,
            optimizer=state.optimizer,
            optimizer_state=state.optimizer_state,
        )
        try:
            state.model.train(run)
        finally:
            # The model is kept after Ctrl-C, and its chains and count must go with its weights.
            state.objective_state = run.chains
            state.n_updates = run.n_updates

    def penalised(self, gradient: Gradient, update: Update, scales: Floats | int = 1) -> Gradient:
        """A continuous unit's penalty is on the scale of its standard deviation."""
        model = self.state.model
        if isinstance(model, NativeModel) and model.hidden.has_continuous:
            assert isinstance(gradient, WeightedRows)
            rate = self.learning_rate * update.schedule(self.state.n_updates)
            scales = model.shape_step(gradient, SHAPE_RATE * rate * update.share)
        return super().penalised(gradient, update, scales)
