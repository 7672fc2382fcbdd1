"""Stochastic maximum likelihood with tempering along the training trajectory."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.inference import trajectory
from rbmkit.inference.trajectory import Trajectory
from rbmkit.objectives.protocol import contrast_weights


@dataclass(frozen=True, eq=False)
class TrajectoryChains:
    chains: Rows
    trajectory: Trajectory


@dataclass(frozen=True)
class TrajectoryMaximumLikelihood:
    """Before their sweeps, the chains may each take a sample of an earlier model."""

    n_steps: int
    n_chains: int

    follows_trajectory = True

    def init(self, model: Model, data: Batches, key: Key) -> TrajectoryChains:
        return self.init_at(model, trajectory.by_annealing(model, data, fold(key, 0)), fold(key, 1))

    def init_at(self, model: Model, start: Trajectory, key: Key) -> TrajectoryChains:
        return TrajectoryChains(trajectory.first_chains(start, self.n_chains, key), start)

    def step(
        self, model: Model, batch: Rows, state: TrajectoryChains, key: Key
    ) -> tuple[Gradient, TrajectoryChains]:
        chains, path = trajectory.exchange(
            state.trajectory, model, state.chains, batch, fold(key, 0)
        )
        chains = model.gibbs(chains, self.n_steps, fold(key, 1), approximate=True)
        rows = np.concatenate([batch, chains])
        means, _ = model.means_and_draws(rows, fold(key, 2), approximate=True)
        gradient = WeightedRows(rows, means, contrast_weights(len(batch), len(chains)))
        return gradient, TrajectoryChains(chains, path)
