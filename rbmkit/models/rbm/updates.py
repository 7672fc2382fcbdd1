"""An RBM's updates: on the native loop where that can, and the shapes of dReLU units."""

from typing import cast

import numpy as np

from rbmkit.backends._kernels import Trainer
from rbmkit.backends.protocols import Gradient, WeightedRows
from rbmkit.backends.training import ContrastiveRun, TrainingPlan
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.models.rbm.native import NativeModel
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.completion import Completion
from rbmkit.training.native import NativeUpdater
from rbmkit.training.optimizers.protocol import Update

# The parameters of dReLU units move this many times as fast as weights.
SHAPE_RATE = 3.0


class RbmUpdater(NativeUpdater):
    """An update whose weights do not fit into 16 bits is left to the loop in Python."""

    MIN_COMPLETING_SWEEPS = 2

    @property
    def _model(self) -> NativeModel:
        return cast("NativeModel", self.state.model)

    def has_native_objective(self) -> bool:
        is_plain = type(self.state.objective) in (StochasticMaximumLikelihood, ContrastiveDivergence)
        return is_plain and self._model.hidden.is_binary and not self._model.visible.has_continuous

    def open_trainer(self, plan: TrainingPlan) -> Trainer:
        return self._model.trainer(plan)

    def first_completion(self, key: Key) -> Completion:
        start = Completion.by_annealing if self.state.n_updates else Completion.from_base_rates
        return start(self._model, self.rows, key)

    def train(self, trainer: Trainer, run: ContrastiveRun) -> None:
        state = self.state
        if state.objective_state is not None:
            run.chains = state.objective_state = np.array(state.objective_state)
        self._model.train(trainer, run)

    def penalised(self, gradient: Gradient, update: Update, scales: Floats | int = 1) -> Gradient:
        """A continuous unit's penalty is on the scale of its standard deviation."""
        model = self.state.model
        if isinstance(model, NativeModel) and model.hidden.has_continuous:
            assert isinstance(gradient, WeightedRows)
            rate = self.learning_rate * update.schedule(self.state.n_updates)
            scales = model.shape_step(gradient, SHAPE_RATE * rate * update.share)
        return super().penalised(gradient, update, scales)
