"""The parameters of a model, as a tree of arrays."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
# For each unit type of a layer that has parameters beside its bias, the array of them.
Extras = dict[str, Floats]

# Far above any real model, and low enough that sums of parameters cannot overflow float32.
MAX_MAGNITUDE = 1e15


@dataclass(frozen=True, eq=False)
class Params:
    """W (visible × hidden), b, c and each layer's extras; or a gradient with respect to them.

    The log standard deviations of Gaussian visible units are ``visible_extras["gaussian"]``. A
    type's key is absent when the layer has no unit of that type. The W of a model on a sparse graph
    is SciPy's CSR array.
    """

    weights: Floats
    visible_bias: Floats
    hidden_bias: Floats
    visible_extras: Extras = field(default_factory=dict)
    hidden_extras: Extras = field(default_factory=dict)

    @property
    def n_visible(self) -> int:
        return len(self.visible_bias)

    @property
    def n_hidden(self) -> int:
        return len(self.hidden_bias)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        """W, b and c, which every model has."""
        return self.weights, self.visible_bias, self.hidden_bias

    @property
    def extras(self) -> tuple[Floats, ...]:
        return *self.visible_extras.values(), *self.hidden_extras.values()

    @property
    def leaves(self) -> tuple[Floats, ...]:
        """W, b and c, then the visible extras and the hidden extras."""
        return *self.arrays, *self.extras

    def map(self, function: Callable[..., Any], *others: "Params") -> "Params":
        """Apply ``function`` to each leaf, together with the matching leaves of ``others``."""
        results = map(function, self.leaves, *(other.leaves for other in others))
        W = next(results)
        b = next(results)
        c = next(results)
        visible = {kind: next(results) for kind in self.visible_extras}
        return Params(W, b, c, visible, {kind: next(results) for kind in self.hidden_extras})

    def is_in_range(self) -> bool:
        """Whether W, b and c hold only numbers of at most `MAX_MAGNITUDE`."""
        return all(-MAX_MAGNITUDE <= a.min() <= a.max() <= MAX_MAGNITUDE for a in self.arrays)


def digest(params: Params) -> bytes:
    """A hash of the values, which tells whether a cached result belongs to them."""
    summary = hashlib.sha256(repr(params.weights.shape).encode())
    for array in params.leaves:
        if hasattr(array, "indptr"):
            stored: Any = array
            summary.update(stored.indptr.tobytes() + stored.indices.tobytes())
            array = stored.data
        summary.update(np.ascontiguousarray(array, np.float32).data)
    return summary.digest()


def check_range(params: Params) -> None:
    if not params.is_in_range():
        raise ValueError(
            f"The model's parameters hold NaN, infinity or a value beyond ±{MAX_MAGNITUDE:g}. "
            "Replace those values, or fit the model again."
        )
