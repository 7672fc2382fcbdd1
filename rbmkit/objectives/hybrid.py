"""Training a classifier: a model whose last column is the label (Larochelle & Bengio, 2008)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import fill_missing
from rbmkit.objectives.protocol import PackedObjective


@dataclass(frozen=True, eq=False)
class Hybrid:
    """Maximise (1 − weight) · log p(y | x) + weight · log p(x, y). The first part is exact.

    For the second, a batch is joined by as many ``unlabeled`` rows, whose labels are drawn.
    """

    weight: float
    generative: PackedObjective
    unlabeled: Batches | None = None

    def init(self, model: Model, data: Batches, key: Key) -> Any:
        return self.generative.init(model, data, key)

    def step(self, model: Model, batch: Rows, state: Any, key: Key) -> tuple[Gradient, Any]:
        total = model.label_gradient(batch, 1 - self.weight)
        if self.weight > 0:
            if self.unlabeled:
                others = self.unlabeled.pick(len(batch), fold(key, 0))
                others = fill_missing(model, others, self.unlabeled.base_rates, fold(key, 1))
                batch = np.concatenate([batch, others])
            contrast, state = self.generative.step(model, batch, state, fold(key, 2))
            assert isinstance(contrast, WeightedRows)
            model.add_gradient(total, contrast, self.weight)
        return total, state
