"""Training a classifier: a model whose last column is the label (Larochelle & Bengio, 2008)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rbmkit.backends.interface import Gradient, Model, WeightedRows
from rbmkit.backends.layout import PaddedParams
from rbmkit.backends.mixed import MixedModel
from rbmkit.bits import Rows
from rbmkit.clamping import fill_holes
from rbmkit.data import Data
from rbmkit.keys import Key, fold
from rbmkit.objectives.interface import PackedObjective

LABEL = slice(-1, None)


@dataclass(frozen=True, eq=False)
class Hybrid:
    """Maximise (1 − weight) · log p(y | x) + weight · log p(x, y). The first part is exact.

    In the second, each labelled row has beside it one of the ``unlabelled``, whose label is a hole.
    """

    weight: float
    generative: PackedObjective
    unlabelled: Data | None = None

    def init(self, model: Model, data: Data, key: Key) -> Any:
        return self.generative.init(model, data, key)

    def step(self, model: Model, batch: Rows, state: Any, key: Key) -> tuple[Gradient, Any]:
        assert isinstance(model, MixedModel)
        total = PaddedParams.zero_gradient(model.params.n_visible, model.params.n_hidden)
        if self.weight < 1:
            model.conditionals(batch, LABEL, total, 1 - self.weight)
        if self.weight > 0:
            if self.unlabelled:
                others = self.unlabelled.pick(len(batch), fold(key, 0))
                others = fill_holes(model, others, self.unlabelled.base_rates, fold(key, 1))
                batch = np.concatenate([batch, others])
            contrast, state = self.generative.step(model, batch, state, fold(key, 2))
            assert isinstance(contrast, WeightedRows)
            model.add_rows(total, contrast, keep=1, scale=-self.weight)
        return total, state
