"""An RBM's updates: on the native loop where that can, and the shapes of dReLU units."""

from typing import cast

import numpy as np

from rbmkit.backends._kernels import Trainer
from rbmkit.backends.protocols import Gradient, WeightedRows
from rbmkit.backends.training import ContrastiveRun, TrainingPlan
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats, Indices
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.native import NativeModel
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.probes import PROBE_PERIOD, with_missed_modes
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.native import MISSING_DRAWS, NativeUpdater
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState

# The parameters of dReLU units move this many times as fast as weights.
SHAPE_RATE = 3.0
# Separates the probes from other uses of a key.
PROBES = 2**41


class RbmUpdater(NativeUpdater):
    """An update whose weights do not fit into 16 bits is left to the loop in Python."""

    def __init__(
        self, state: TrainState, settings: Settings, batches: Batches, rows: Batches | None = None
    ) -> None:
        super().__init__(state, settings, batches, rows)
        if self.completion and not state.n_updates:
            self.completion.draw_at_base_rates(state.model, fold(state.key, MISSING_DRAWS))

    @property
    def _model(self) -> NativeModel:
        return cast("NativeModel", self.state.model)

    def has_native_objective(self) -> bool:
        is_plain = type(self.state.objective) in (
            StochasticMaximumLikelihood,
            ContrastiveDivergence,
        )
        return is_plain and self._model.hidden.is_binary and not self._model.visible.has_continuous

    def open_trainer(self, plan: TrainingPlan) -> Trainer:
        return self._model.trainer(plan)

    def train(self, trainer: Trainer, run: ContrastiveRun) -> None:
        state = self.state
        if state.objective_state is not None:
            run.chains = state.objective_state = np.array(state.objective_state)
        self._model.train(trainer, run)

    def update_some(self, rows: Rows, edges: Indices, key: Key) -> int:
        """It stops short of the next probes."""
        if self._is_probed:
            n_updates = self.state.n_updates
            n_since = n_updates % PROBE_PERIOD
            if n_updates and not n_since:
                self._probe(fold(fold(key, PROBES), n_updates))
            edges = edges[: PROBE_PERIOD - n_since + 1]
        return super().update_some(rows, edges, key)

    @property
    def _is_probed(self) -> bool:
        """A mode can grow among the rare bins of ordinal columns, where chains hardly ever go."""
        is_plain = type(self.state.objective) is StochasticMaximumLikelihood
        return is_plain and bool(self._model.visible.ordinals.smooth)

    def _probe(self, key: Key) -> None:
        """The state of the objective is the chains' hidden layer."""
        model = self._model
        visible_key, probe_key, hidden_key = split(key, 3)
        chains = model.gibbs(self.state.objective_state, 1, visible_key, from_hidden=True)
        chains = with_missed_modes(model, chains, probe_key)
        self.state.objective_state = model.means_and_draws(chains, hidden_key)[1]

    def penalised(self, gradient: Gradient, update: Update, scales: Floats | int = 1) -> Gradient:
        """A continuous unit's penalty is on the scale of its standard deviation."""
        model = self.state.model
        if isinstance(model, NativeModel) and model.hidden.has_continuous:
            assert isinstance(gradient, WeightedRows)
            rate = self.learning_rate * update.schedule(self.state.n_updates)
            scales = model.shape_step(gradient, SHAPE_RATE * rate * update.share)
        return super().penalised(gradient, update, scales)
