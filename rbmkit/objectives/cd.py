"""Contrastive divergence, CD-k: the negative phase takes k Gibbs sweeps from each batch."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Density, Gradient, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.data.batches import Batches
from rbmkit.objectives.protocol import contrast_weights


@dataclass(frozen=True)
class ContrastiveDivergence:
    """Contrast the data with chains started at the data (Hinton, 2002).

    The update is biased, and is the gradient of no function.
    """

    n_steps: int

    def init(self, model: Density, data: Batches, key: Key) -> None:
        return None

    def step(self, model: Density, batch: Rows, state: None, key: Key) -> tuple[Gradient, None]:
        rows = np.concatenate([batch, model.gibbs(batch, self.n_steps, key, approximate=True)])
        weights = contrast_weights(len(batch), len(batch))
        return WeightedRows(rows, model.features(rows, approximate=True), weights), state
