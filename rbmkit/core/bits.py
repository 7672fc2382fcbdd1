"""Rows of binary units, packed 64 to a word. Unused bits of the last word are zero."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
# Visible states: packed bits; or float32, where a unit is Gaussian, a probability or missing (NaN).
Rows = NDArray[Any]

WORD_BITS = 64


def zeros(n_rows: int, n_units: int) -> Bits:
    return np.zeros((n_rows, -(-n_units // WORD_BITS)), np.uint64)


def are_packed(rows: Rows) -> bool:
    return bool(rows.dtype == np.uint64)


def pack(states: NDArray[Any]) -> Bits:
    """Pack a two-dimensional array of zeros and ones."""
    octets = np.packbits(states.astype(bool, copy=False), axis=1, bitorder="little")
    rows = zeros(*states.shape)
    rows.view(np.uint8)[:, : octets.shape[1]] = octets
    return rows


def unpack(rows: Bits, n_units: int) -> NDArray[np.uint8]:
    return np.unpackbits(rows.view(np.uint8), axis=1, count=n_units, bitorder="little")


def on_and_missing(rows: Rows) -> tuple[Bits, Bits]:
    """For rows of 0, 1 and NaN: the units that are on, and those that are missing."""
    return pack(rows == 1), pack(np.isnan(rows))


def zero_filled(rows: Rows, is_missing: NDArray[np.bool_]) -> Rows:
    # A product of the floats would keep the NaNs. One of their bits zeroes them, with no branch.
    return np.asarray(rows.view(f"i{rows.itemsize}") * ~is_missing).view(rows.dtype)


def slices(n_rows: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most ``size`` rows, none of which reaches past the end."""
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def repeat_to(rows: Rows, n_rows: int) -> Rows:
    """Cycle through ``rows`` until there are ``n_rows``."""
    return rows[np.arange(n_rows) % len(rows)]
