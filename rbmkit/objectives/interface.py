"""What an objective is, and the contrast that several of them share."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from rbmkit.backends.interface import Gradient, Model
from rbmkit.bits import Rows
from rbmkit.data import Data
from rbmkit.keys import Key
from rbmkit.params import Floats


class PackedObjective(Protocol):
    """A training method, as the loop sees it. State and randomness are passed in, never hidden."""

    def init(self, model: Model, data: Data, key: Key) -> Any:
        """The first state."""

    def step(self, model: Model, batch: Rows, state: Any, key: Key) -> tuple[Gradient, Any]:
        """The gradient of the mean loss on ``batch``, and the next state."""


@lru_cache(maxsize=8)
def contrast_weights(n_data: int, n_negatives: int) -> Floats:
    """Weights w for which Σ wᵣ F(vᵣ) is mean F(data) − mean F(negatives)."""
    weights = np.repeat([1 / n_data, -1 / n_negatives], [n_data, n_negatives]).astype(np.float32)
    weights.flags.writeable = False
    return weights
