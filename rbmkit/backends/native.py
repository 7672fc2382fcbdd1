"""The choice among the compiled kernels, and those of them that need no model."""

import os
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends._kernels import Kernels, instruction_sets
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats

# Python handles Ctrl-C only between kernels, so long jobs go in slices that each take a fraction
# of a second. A slice is counted in weights visited, whatever the number of threads.
SLICE_WORK = 4_000_000_000
# What a unit's sigmoid and draw cost, in weights visited.
UNIT_COST = 64


def choose_kernels(n_threads: int = 1) -> Kernels:
    """The fastest kernels that this processor runs, unless RBMKIT_ISA names others."""
    return _kernels_named(os.environ.get("RBMKIT_ISA"), n_threads)


@lru_cache
def _kernels_named(name: str | None, n_threads: int) -> Kernels:
    available = instruction_sets()
    name = name or available[0]
    if name not in available:
        raise ValueError(
            f"RBMKIT_ISA is {name!r}, which this processor cannot run. "
            f"Unset it, or choose from {available}."
        )
    return Kernels(name, n_threads)


def draw_bits(probabilities: Floats, keys: Keys) -> Bits:
    """Turn each row of probabilities into bits, with the random numbers of its own key."""
    rows = bits.zeros(*probabilities.shape)
    choose_kernels().draw_bits(np.ascontiguousarray(probabilities, np.float32), keys, rows)
    return rows


@lru_cache
def _pattern_of_one(dtype: np.dtype[Any]) -> int:
    return int.from_bytes(np.ones(1, dtype).tobytes(), "little")


def pack_if_binary(values: NDArray[Any], kernels: Kernels) -> Bits | None:
    """The rows as bits if they hold only 0 and 1, and otherwise None."""
    if values.itemsize not in (1, 4, 8):
        values = values.astype(np.float32 if values.itemsize == 2 else np.float64)
    if not (values.flags.c_contiguous and values.flags.aligned):
        values = values.copy()
    rows = bits.zeros(*values.shape)
    one = _pattern_of_one(values.dtype)
    return rows if kernels.pack_bits(values.view(np.uint8), values.shape[1], one, rows) else None


def count_bits(rows: Bits, n_units: int, weights: Floats | None) -> Floats:
    """For each unit, the number or the total weight of the rows in which it is on."""
    counts = np.zeros(rows.shape[1] * bits.WORD_BITS)
    weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
    choose_kernels().count_bits(rows, weights, counts)
    return counts[:n_units]
