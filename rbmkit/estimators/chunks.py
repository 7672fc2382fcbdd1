"""Arrays that need not fit in memory: memory maps, Zarr and Dask."""

import mmap
from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.estimators.cells import Series

# Up to this size, an array is simply read into memory.
MAX_LOADED_BYTES = 2**28
PIECE_BYTES = 2**24
# A column with more values than this is no set of categories.
MAX_WITNESSES = 256
SAMPLE_CELLS, LEAST_SAMPLE_ROWS = 2**22, 2000


def is_dask(X: Any) -> bool:
    return hasattr(X, "map_blocks") and hasattr(X, "numblocks")


def is_chunked(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_dask(X) or type(X).__module__.startswith("zarr."))


def with_whole_rows(X: Any) -> Any:
    """A Dask array with one chunk across, and chunks of known lengths."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X has shape {X.shape} and type {X.dtype}. Pass a table of numbers.")
    return (X[:].compute_chunk_sizes() if isnan(X.shape[0]) else X).rechunk({1: -1})


def is_outsized(X: Any) -> bool:
    is_table = (isinstance(X, np.memmap) or is_chunked(X)) and X.ndim == 2
    return bool(is_table and X.dtype.kind in "biuf" and not X.nbytes <= MAX_LOADED_BYTES)


def pieces(X: Any) -> Iterator[NDArray[Any]]:
    """Its rows in order, with each of its own chunks read once."""
    size = PIECE_BYTES // (X.shape[1] * X.dtype.itemsize) + 1
    if is_dask(X):
        X = with_whole_rows(X)
        edges = [0, *accumulate(X.chunks[0])]
    else:
        height = getattr(X, "chunks", [1])[0]
        edges = [*range(0, X.shape[0], max(size // height, 1) * height), X.shape[0]]
    for start, stop in pairwise(edges):
        chunk = np.asarray(X[start:stop])
        yield from (chunk[first : first + size] for first in range(0, len(chunk), size))
        _forget_pages(X)


def _forget_pages(X: Any) -> None:
    """The pages of a file count as this process's memory until they are given back."""
    mapping = X
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    # A copy-on-write map would lose its changes.
    if isinstance(mapping, mmap.mmap) and X.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def sample_spacing(shape: tuple[int, int]) -> int:
    return shape[0] // max(SAMPLE_CELLS // shape[1], LEAST_SAMPLE_ROWS) + 1


def with_witnesses(known: NDArray[Any], piece: NDArray[Any], by_column: bool) -> NDArray[Any]:
    """``known``, and the few rows of ``piece`` that would change what a schema learns from it."""
    lows, highs = np.fmin.reduce(piece, axis=0), np.fmax.reduce(piece, axis=0)
    is_empty = np.isnan(known).all(axis=0)
    needed = [np.isnan(piece[:, is_empty]).argmin(axis=0)[~np.isnan(lows[is_empty])]]
    if by_column:
        for number in range(piece.shape[1]):
            if len(labels := Series("", known[:, number]).distinct[0]) <= MAX_WITNESSES:
                column = piece[:, number]
                new = np.flatnonzero(~np.isin(column, labels) & (column == column))
                needed.append(new[np.unique(column[new], return_index=True)[1][:MAX_WITNESSES]])
    low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
    for is_wanted in (piece == low, piece == high, (piece > low) & (piece < high)):
        value = piece.flat[place := is_wanted.argmax()]
        if value == value and not (known == value).any():
            needed.append([place // piece.shape[1]])
    return np.concatenate([known, piece[np.unique(np.concatenate(needed)).astype(np.intp)]])
