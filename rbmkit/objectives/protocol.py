"""The protocol of the built-in objectives, and the parts that contrastive methods share."""

from functools import lru_cache
from math import ceil
from typing import Any, Protocol

import numpy as np

from rbmkit.backends.protocols import Gradient
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches

RESTART_SHARE = 0.04


class PackedObjective(Protocol):
    """A training method, on rows in the back end's form. State and randomness are explicit.

    Each objective has its own type of state, and names the models that it takes.
    An objective that takes only Bernoulli columns says so by a true ``needs_binary_visible``. One
    that ``takes_missing`` gets NaN where others get a draw. Both are optional, and false by
    default. One that ``follows_trajectory`` also has
    ``init_at(model, trajectory, key)``, and a state with a ``trajectory``.
    """

    def init(self, model: Any, data: Batches, key: Key) -> Any:
        """Return the initial state, such as the persistent chains."""

    def step(self, model: Any, batch: Rows, state: Any, key: Key) -> tuple[Gradient, Any]:
        """The gradient of the mean loss on ``batch``, and the next state."""


def with_restarts(chains: Rows, fresh: Rows, key: Key) -> Rows:
    """Restart a few of the persistent ``chains`` from the rows ``fresh`` of the batch.

    Imputed rows may fall into a mode that the chains never find. The data would then raise that
    mode without limit, with no chain there to lower it.
    """
    n_restarts = min(ceil(RESTART_SHARE * len(chains)), len(fresh))
    restarted = (key % len(chains) + np.arange(n_restarts)) % len(chains)
    chains = chains.copy()
    chains[restarted] = fresh[:n_restarts]
    return chains


@lru_cache(maxsize=8)
def contrast_weights(n_data: int, n_negatives: int) -> Floats:
    """Weights w for which Σ wᵣ F(vᵣ) is mean F(data) − mean F(negatives)."""
    weights = np.repeat([1 / n_data, -1 / n_negatives], [n_data, n_negatives]).astype(np.float32)
    weights.flags.writeable = False
    return weights
