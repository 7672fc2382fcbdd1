"""The weights of rows, and the weighted sums that give each visible unit's base rate."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rbmkit.backends.native import count_bits
from rbmkit.core import bits
from rbmkit.core.params import Floats
from rbmkit.data.dataset import Dataset
from rbmkit.units import Layer

# Squares of weights must neither overflow nor vanish.
WEIGHT_RANGE = 1e100
# With more rows counted, a base rate could round to 1 in float32.
MAX_COUNT = 4e6


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """The weight of each row, or None if they are all 1."""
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


def without_empty_rows(dataset: Dataset, weights: Floats | None) -> Floats | None:
    """Give no weight to a row whose values are all missing: its likelihood is 1 in every model."""
    if not dataset.has_missing:
        return weights
    is_used = dataset.map_chunks(lambda c: np.asarray(~np.isnan(dataset.values(c)).all(axis=1)))
    used = is_used if weights is None else is_used * weights
    if not used.any():
        raise ValueError("Every cell of X is missing. Pass some rows that hold values.")
    return weights if is_used.all() else used


@dataclass(frozen=True, eq=False)
class Counts:
    """Weighted sums over rows. Those of several data sets can be added.

    For each unit, ``sums`` adds up its values, and ``observed`` the weights of the rows in which it
    is not missing. ``max_mean_weight`` is the largest mean weight of any data set that was added.
    """

    sums: Floats
    observed: Floats
    layer: Layer
    total_weight: float
    total_squared_weight: float
    max_mean_weight: float
    has_integer_weights: bool
    max_weight: float = 0.0

    @classmethod
    def of(cls, dataset: Dataset, weights: Floats | None) -> Self:
        layer = dataset.layer
        n_rows = dataset.n_rows
        sums, missing = np.zeros((2, layer.n_units))
        for chunk in dataset.chunks():
            rows = dataset.fetch(chunk)
            own = None if weights is None else weights[chunk]
            if bits.are_packed(rows):
                sums += count_bits(rows, len(sums), own)
                continue
            if dataset.has_missing:
                is_missing = np.isnan(rows)
                missing += count_bits(bits.pack(is_missing), len(sums), own)
                rows = bits.zero_filled(rows, is_missing)
            sums += rows.sum(0, np.float64) if own is None else np.einsum("r,ri->i", own, rows)
        if weights is None:
            return cls(sums, n_rows - missing, layer, n_rows, n_rows, 1.0, True, 1.0)
        total = float(weights.sum())
        squares = float(np.sum(weights**2))
        mean = total / np.count_nonzero(weights)
        observed = np.maximum(total - missing, 0)
        are_whole = not (weights % 1).any()
        largest = float(weights.max())
        return cls(sums, observed, layer, total, squares, mean, are_whole, largest)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.sums + other.sums,
            self.observed + other.observed,
            self.layer,
            self.total_weight + other.total_weight,
            self.total_squared_weight + other.total_squared_weight,
            max(self.max_mean_weight, other.max_mean_weight),
            self.has_integer_weights and other.has_integer_weights,
            max(self.max_weight, other.max_weight),
        )

    @property
    def n_rows(self) -> float:
        """Integer weights count the repeats of a row, and those whose largest is 1 count shares.

        For others, it is Kish's effective size.
        """
        are_counts = self.has_integer_weights or self.max_weight == 1
        effective_size = self.total_weight**2 / self.total_squared_weight
        return min(self.total_weight if are_counts else effective_size, MAX_COUNT)

    @property
    def observed_shares(self) -> Floats:
        """For each column, the share of the rows that have it."""
        return np.asarray(self.observed[self.layer.starts] / self.total_weight)

    @property
    def has_missing(self) -> bool:
        return bool((self.observed < self.total_weight).any())

    @property
    def base_rates(self) -> Floats:
        """Each unit's mean, smoothed by one uniform row so that no probability is 0 or 1."""
        uniform = self.layer.means(np.zeros(len(self.sums)))
        scale = self.n_rows / self.total_weight
        return (self.sums * scale + uniform) / (self.observed * scale + 1)
