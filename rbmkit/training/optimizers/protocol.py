"""What the optimisers of minibatch training have in common."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, ClassVar, Protocol, runtime_checkable

from rbmkit.backends.protocols import Gradient
from rbmkit.backends.training import AdamRule
from rbmkit.core.bits import Rows
from rbmkit.core.params import Floats, Params

# With no known end, the rate falls as 1 / √t from about this many updates on.
STREAM_UPDATES = 1000


@dataclass(slots=True)
class Update:
    """What an optimiser may know about one update, beside the gradient.

    ``share`` is the batch's size over the nominal one, since a few rows must not move the model as
    far as a full batch. ``fraction_done`` runs from 0 to 1, and is None when there is no known end.
    """

    batch: Rows
    base_rates: Floats
    share: float
    fraction_done: float | None

    def schedule(self, n_steps: int) -> float:
        """The factor of the rate. It falls linearly to 0 or, with no known end, as 1 / √t."""
        if self.fraction_done is None:
            return 1 / sqrt(1 + n_steps / STREAM_UPDATES)
        return 1 - self.fraction_done


class Optimizer(Protocol):
    """A frozen dataclass. Each has its own type of state, and names the models that it takes."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def learning_rate(self) -> float: ...

    def init(self, model: Any) -> Any:
        """The first state."""

    def step(self, model: Any, gradient: Gradient, state: Any, update: Update) -> None:
        """Change the model and the state in place."""

    def result(self, model: Any, state: Any) -> Params:
        """The parameters to report."""


@runtime_checkable
class NativeOptimizer(Optimizer, Protocol):
    """One whose steps the native loop can take."""

    @property
    def weight_decay(self) -> float: ...

    def native_rule(self, model: Any, state: Any, rates: Floats, done: float) -> AdamRule | None:
        """For updates from this fraction ``done`` on, with these base ``rates``. None is SGD."""
