"""Randomness as explicit keys: the same key always gives the same numbers.

`kernels/random.h` holds the same generator in C, and credits its constants.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Key = int
Keys = NDArray[np.uint64]

_AnyKey = TypeVar("_AnyKey", Key, Keys)
_MASK = 2**64 - 1


def fold(key: Key, index: _AnyKey) -> _AnyKey:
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


def uniform(keys: Keys, n_units: int) -> NDArray[np.float32]:
    """One row of numbers in (0, 1] for each key."""
    low, salt = keys.astype(np.uint32)[:, None], (keys >> 32).astype(np.uint32)[:, None]
    x = low + np.arange(n_units, dtype=np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15) ^ salt) * np.uint32(0x846CA68B)
    return np.asarray((x >> 1) | 1, np.float32) * np.float32(2.0**-31)
