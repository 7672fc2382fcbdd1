"""The weights of rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rbmkit.core.params import Floats
from rbmkit.data.dataset import Reader

# Squares of weights must neither overflow nor vanish.
WEIGHT_RANGE = 1e100


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """The weights; or None if they are all 1."""
    if sample_weight is None:
        return None
    weights: Any = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape not in [(), (n_rows,)]:
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one for each of the {n_rows} rows."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("sample_weight holds a negative or non-finite value. Use 0 to drop a row.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    if not 1 / WEIGHT_RANGE < weights.max() < WEIGHT_RANGE:
        raise ValueError(f"The largest sample_weight is {weights.max():g}. Scale it nearer to 1.")
    return None if (weights == 1).all() else np.broadcast_to(weights, n_rows).copy()


def without_blank_rows(reader: Reader, weights: Floats | None) -> Floats | None:
    """A row of nothing but holes has the likelihood 1 in every model."""
    if not reader.has_missing:
        return weights
    is_used = reader.map(lambda part: np.asarray(~np.isnan(reader.values(part)).all(axis=1)))
    used = is_used if weights is None else is_used * weights
    if not used.any():
        raise ValueError("Every cell of X is missing. Pass some rows that hold values.")
    return weights if is_used.all() else used
