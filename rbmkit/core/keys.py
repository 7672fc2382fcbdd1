"""Randomness as explicit keys: the same key always gives the same numbers.

`backends/kernels/vectors/random.h` holds the same generator in C, and credits its constants.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Key = int
Keys = NDArray[np.uint64]

_AnyKey = TypeVar("_AnyKey", Key, Keys)
_MASK = 2**64 - 1
# Fixed for good: changing it would change every score of rows that hold probabilities.
_VALUES_KEY = 0x5C09E


def fold(key: Key | Keys, index: _AnyKey) -> _AnyKey:
    """Derive an independent key for each index."""
    x: Any = (key + (index + 1) * 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    folded: _AnyKey = x ^ (x >> 31)
    return folded


def split(key: Key, n_keys: int) -> list[Key]:
    return [fold(key, index) for index in range(n_keys)]


def row_keys(key: Key, n_rows: int) -> Keys:
    return fold(key, np.arange(n_rows, dtype=np.uint64))


def keys_from_values(rows: NDArray[Any]) -> Keys:
    """One key for each row of float32, which depends on its values alone."""
    values = np.where(np.isnan(rows), np.float32(np.nan), rows + np.float32(0))  # −0 becomes 0.
    multipliers = row_keys(_VALUES_KEY, rows.shape[1]) | np.uint64(1)
    sums: Keys = np.einsum("ri,i->r", values.view(np.uint32), multipliers)
    return fold(_VALUES_KEY, sums)


def uniform(keys: Keys, n_units: int) -> NDArray[np.float32]:
    """One row of numbers in (0, 1] for each key."""
    low = keys.astype(np.uint32)[:, None]
    salt = (keys >> 32).astype(np.uint32)[:, None]
    x = low + np.arange(n_units, dtype=np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15) ^ salt) * np.uint32(0x846CA68B)
    return np.asarray((x >> 1) | 1, np.float32) * np.float32(2.0**-31)
