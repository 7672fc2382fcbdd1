"""What an objective is, and the contrast that several of them share."""

from functools import lru_cache
from math import ceil
from typing import Any, Protocol

import numpy as np

from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches

RESTART_SHARE = 0.04


class PackedObjective(Protocol):
    """A training method, as the loop sees it. State and randomness are passed in, never hidden."""

    def init(self, model: Model, data: Batches, key: Key) -> Any:
        """The first state."""

    def step(self, model: Model, batch: Rows, state: Any, key: Key) -> tuple[Gradient, Any]:
        """The gradient of the mean loss on ``batch``, and the next state."""


def with_restarts(chains: Rows, fresh: Rows, key: Key) -> Rows:
    """Persistent chains, a few of which start again from rows of the batch.

    Filled holes may fall into a mode that the chains never find. The data would then raise that
    mode without end, with no chain there to lower it.
    """
    n_restarts = min(ceil(RESTART_SHARE * len(chains)), len(fresh))
    chains = chains.copy()
    chains[np.random.default_rng(key).choice(len(chains), n_restarts, replace=False)] = fresh[
        :n_restarts
    ]
    return chains


@lru_cache(maxsize=8)
def contrast_weights(n_data: int, n_negatives: int) -> Floats:
    """Weights w for which Σ wᵣ F(vᵣ) is mean F(data) − mean F(negatives)."""
    weights = np.repeat([1 / n_data, -1 / n_negatives], [n_data, n_negatives]).astype(np.float32)
    weights.flags.writeable = False
    return weights
