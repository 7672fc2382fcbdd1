"""Stochastic maximum likelihood (Younes, 1989), with two ways for chains to cross between modes.

Strong couplings freeze plain chains. The shares of clusters then drift, and a mode far from all
rows can grow unseen until it holds most of the mass.
"""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Density, Gradient, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.data.batches import Batches
from rbmkit.inference.anchors import MIN_JUMP_RATE, N_ANCHORS, Anchors
from rbmkit.inference.sampling import draw_independent
from rbmkit.objectives.probes import PROBE_PERIOD, with_missed_modes
from rbmkit.objectives.protocol import contrast_weights, with_restarts

# Chains are offered rows near those of the batch, as often as it takes for this share of the
# chains to move in an update. Offers that are seldom taken are made only with the probes.
JUMP_SHARE = 0.4

# The chains, the share of them that took the last offers, and the number of updates.
State = tuple[Rows, float, int]


@dataclass(frozen=True)
class PersistentContrast:
    n_steps: int
    n_chains: int
    has_missing: bool

    def init(self, model: Density, data: Batches, key: Key) -> State:
        bias = model.visible.fields(data.base_rates)
        return draw_independent(model, bias, self.n_chains, fold(key, 0)), 1.0, 0

    def step(self, model: Density, batch: Rows, state: State, key: Key) -> tuple[Gradient, State]:
        chains, jump_rate, age = state
        sweep_key, jump_key, probe_key = split(key, 3)
        is_probed = (age + 1) % PROBE_PERIOD == 0
        if is_probed:
            chains = with_missed_modes(model, chains, probe_key, batch)
        if is_probed or (jump_rate >= MIN_JUMP_RATE and age % int(1 + jump_rate / JUMP_SHARE) == 0):
            anchors = Anchors.at(model, batch[:N_ANCHORS])
            chains, jump_rate = anchors.jump(chains, model.free_energy(chains), jump_key)
        chains = model.gibbs(chains, self.n_steps, sweep_key)
        rows = np.concatenate([batch, chains])
        weights = contrast_weights(len(batch), len(chains))
        gradient = WeightedRows(rows, model.features(rows), weights)
        if self.has_missing:
            chains = with_restarts(chains, batch, key)
        return gradient, (chains, jump_rate, age + 1)
