"""Arrays that need not fit in memory: memory maps, Zarr and Dask."""

import mmap
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import ceil, isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Indices
from rbmkit.data.cells import Series

# Up to this size, an array is simply read into memory.
MAX_LOADED_BYTES = 2**28
PIECE_BYTES = 2**24
SAMPLE_CELLS, LEAST_SAMPLE_ROWS = 2**22, 2000


def is_dask(X: Any) -> bool:
    return hasattr(X, "map_blocks") and hasattr(X, "numblocks")


def is_chunked(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_dask(X) or type(X).__module__.startswith("zarr."))


def with_whole_rows(X: Any) -> Any:
    """A Dask array with one chunk across, and chunks of known lengths."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X has shape {X.shape} and type {X.dtype}. Pass a table of numbers.")
    X = X[:].compute_chunk_sizes() if any(map(isnan, X.shape)) else X
    if 0 in X.shape or not isinstance(X._meta, np.ndarray) or np.ma.isMaskedArray(X._meta):
        raise ValueError("X is empty, sparse or masked. Pass dense chunks, with NaN for holes.")
    return X.rechunk({1: -1})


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


def sampled(n_rows: int, shape: tuple[int, int], seed: int) -> Indices:
    """A piece's share of a random sample of a whole table. Even steps could keep time with rows."""
    share = min(max(SAMPLE_CELLS // shape[1], LEAST_SAMPLE_ROWS) / shape[0], 1)
    return np.sort(np.random.default_rng(seed).choice(n_rows, ceil(share * n_rows), replace=False))


def with_witnesses(
    known: NDArray[Any], piece: NDArray[Any], most_values: Sequence[int]
) -> NDArray[Any]:
    """``known``, and the few rows of ``piece`` that would change what a schema learns from it.

    ``most_values`` says for each column how many of its values matter, if it is to be typed.
    """
    lows, highs = np.fmin.reduce(piece, axis=0), np.fmax.reduce(piece, axis=0)
    is_empty = np.isnan(known).all(axis=0)
    needed = [np.isnan(piece[:, is_empty]).argmin(axis=0)[~np.isnan(lows[is_empty])]]
    for number, most in enumerate(most_values):
        if len(labels := Series("", known[:, number]).distinct[0]) < most:
            column = piece[:, number]
            new = np.flatnonzero(~np.isin(column, labels) & (column == column))
            needed.append(new[np.unique(column[new], return_index=True)[1][:most]])
    low, high, seen = np.fmin.reduce(lows), np.fmax.reduce(highs), known[known == known]
    # The range matters, and whether there are more than two values.
    has_three = len(np.unique(seen[: 2**16])) > 2
    values = [end for end, is_old in [(low, seen <= low), (high, seen >= high)] if not is_old.any()]
    if not has_three:
        values += [
            x for x in (low, high, *piece[(piece > low) & (piece < high)][:1]) if x not in seen
        ]
    needed += [[(piece == x).argmax() // piece.shape[1]] for x in values if x == x]
    return np.concatenate([known, piece[np.unique(np.concatenate(needed)).astype(np.intp)]])


def check_finite(piece: NDArray[Any], first_row: int) -> None:
    if piece.dtype.kind == "f" and np.isinf(piece).any():
        row, column = np.argwhere(np.isinf(piece))[0]
        raise ValueError(
            f"Column {column} of X contains infinity in row {first_row + row}. Replace it by a "
            "number, or by NaN if it is missing."
        )
