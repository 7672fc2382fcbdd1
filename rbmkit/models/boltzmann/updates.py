"""A Boltzmann machine's updates on the native loop."""

from dataclasses import replace
from typing import cast

from rbmkit.backends._kernels import Trainer
from rbmkit.backends.training import ContrastiveRun, Jumps, TrainingPlan
from rbmkit.core.params import Floats
from rbmkit.inference.anchors import MIN_JUMP_RATE, N_ANCHORS
from rbmkit.models.boltzmann.contrast import JUMP_SHARE, PersistentContrast
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.optimizers import CoupledSmoothAdam
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.probes import PROBE_PERIOD
from rbmkit.training.native import NativeUpdater


class MachineUpdater(NativeUpdater):
    """An update that probes for missed modes is left to the loop in Python."""

    # Coupled columns that are missing together move slowly, however few they are.
    MIN_COMPLETING_SWEEPS = 3

    @property
    def _model(self) -> PairwiseModel:
        return cast("PairwiseModel", self.state.model)

    def has_native_objective(self) -> bool:
        return isinstance(self.state.objective, PersistentContrast | ContrastiveDivergence)

    def open_trainer(self, plan: TrainingPlan) -> Trainer:
        return self._model.trainer(replace(plan, n_anchors=N_ANCHORS))

    def schedule(self, max_updates: int) -> Floats:
        """It ends before the next probes, and before the optimiser's gains change."""
        state = self.state
        if isinstance(state.objective, PersistentContrast):
            age = state.objective_state[-1]
            max_updates = min(max_updates, -(age + 1) % PROBE_PERIOD)
        done = super().schedule(max_updates)
        if isinstance(state.optimizer, CoupledSmoothAdam):
            is_linear = done < state.optimizer.linear_share
            done = done[is_linear == is_linear[:1]]
        return done

    def train(self, trainer: Trainer, run: ContrastiveRun) -> None:
        state = self.state
        if not isinstance(state.objective, PersistentContrast):
            self._model.train(trainer, run)
            return
        chains, rate, age = state.objective_state
        run.chains = chains.copy()
        run.jumps = jumps = Jumps(age=age, rate=rate, min_rate=MIN_JUMP_RATE, share=JUMP_SHARE)
        try:
            self._model.train(trainer, run)
        finally:
            state.objective_state = run.chains, jumps.rate, jumps.age
