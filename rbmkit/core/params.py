"""Plain records of parameters.

The model is p(v, h) ∝ exp(b·v + c·h + v·W h), and its free energy is
F(v) = −b·v − Σⱼ softplus(cⱼ + v·W[:, j]), so that log p(v) = −F(v) − log Z.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]

# Far above any real model, and low enough that sums of parameters cannot overflow float32.
MAX_MAGNITUDE = 1e15


@dataclass(frozen=True, eq=False)
class Params:
    """W (visible × hidden), b and c; or a gradient with respect to them.

    ``log_scales`` has one entry for each Gaussian unit. It is not among the `arrays`.
    """

    weights: Floats
    visible_bias: Floats
    hidden_bias: Floats
    log_scales: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def n_visible(self) -> int:
        return len(self.visible_bias)

    @property
    def n_hidden(self) -> int:
        return len(self.hidden_bias)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.weights, self.visible_bias, self.hidden_bias

    def is_in_range(self) -> bool:
        """Whether every parameter is a number of at most `MAX_MAGNITUDE`."""
        return all(-MAX_MAGNITUDE <= a.min() <= a.max() <= MAX_MAGNITUDE for a in self.arrays)


def digest(params: Params) -> bytes:
    """A hash of the values, which tells whether a cached result belongs to them."""
    summary = hashlib.sha256(repr(params.weights.shape).encode())
    for array in (*params.arrays, params.log_scales):
        summary.update(np.ascontiguousarray(array, np.float32).data)
    return summary.digest()
