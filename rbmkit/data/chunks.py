"""Arrays that need not fit in memory, and are read in chunks: memory maps, Zarr and Dask."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import accumulate, pairwise
from math import ceil, isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Indices
from rbmkit.data.columns import MAX_CATEGORIES, MAX_CODES
from rbmkit.data.schema import Visible, column_kinds
from rbmkit.data.series import Series, infinity_error

# Up to this size, an array is simply read into memory.
MAX_LOADED_BYTES = 2**28
CHUNK_BYTES = 2**24
SAMPLE_CELLS = 2**22
MIN_SAMPLE_ROWS = 2000

RowFunction = Callable[[NDArray[Any]], NDArray[Any]]


def is_dask(X: Any) -> bool:
    return hasattr(X, "map_blocks") and hasattr(X, "numblocks")


def is_chunked(X: Any) -> bool:
    return type(X) is not np.ndarray and (is_dask(X) or type(X).__module__.startswith("zarr."))


def is_too_large(X: Any) -> bool:
    """Whether X is an array on disk or on a cluster that is not to be read into memory."""
    is_table = (isinstance(X, np.memmap) or is_chunked(X)) and X.ndim == 2
    return bool(is_table and X.dtype.kind in "biuf" and not X.nbytes <= MAX_LOADED_BYTES)


def with_whole_rows(X: Any) -> Any:
    """Rechunk a Dask array, so that its chunks have whole rows and known lengths."""
    if not is_dask(X):
        return X
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X has shape {X.shape} and type {X.dtype}. Pass a table of numbers.")
    X = X[:].compute_chunk_sizes() if any(map(isnan, X.shape)) else X
    if 0 in X.shape or not isinstance(X._meta, np.ndarray) or np.ma.isMaskedArray(X._meta):
        raise ValueError("X is empty, sparse or masked. Pass dense chunks, with NaN if missing.")
    return X.rechunk({1: -1})


def read_chunks(X: Any) -> Iterator[NDArray[Any]]:
    """The rows in order, with each of the array's own chunks read once. Infinity is an error."""
    X = with_whole_rows(X)
    size = CHUNK_BYTES // (X.shape[1] * X.dtype.itemsize) + 1
    if is_dask(X):
        edges = [0, *accumulate(X.chunks[0])]
    else:
        height = getattr(X, "chunks", [1])[0]
        edges = [*range(0, X.shape[0], max(size // height, 1) * height), X.shape[0]]
    for start, stop in pairwise(edges):
        stored = np.asarray(X[start:stop])
        for first in range(0, len(stored), size):
            yield check_finite(stored[first : first + size], start + first)
        _release_pages(X)


def in_chunks(X: Any) -> Iterator[Any]:
    """The chunks of an array that is too large for memory, and any other table whole."""
    return read_chunks(X) if is_too_large(X) else iter([X])


def _release_pages(X: Any) -> None:
    """The pages of a mapped file count as this process's memory until they are given back."""
    mapping = X
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    # A copy-on-write map would lose its changes.
    if isinstance(mapping, mmap.mmap) and X.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def check_finite(chunk: NDArray[Any], first_row: int) -> NDArray[Any]:
    if chunk.dtype.kind == "f" and np.isinf(chunk).any():
        row, column = np.argwhere(np.isinf(chunk))[0]
        raise infinity_error(f"Column {column} of X", first_row + row)
    return chunk


def sample_indices(n_rows: int, shape: tuple[int, int], seed: int) -> Indices:
    """A chunk's part of a random sample of a table. Even steps could miss periodic rows."""
    share = min(max(SAMPLE_CELLS // shape[1], MIN_SAMPLE_ROWS) / shape[0], 1)
    return np.sort(np.random.default_rng(seed).choice(n_rows, ceil(share * n_rows), replace=False))


def _enough_labels(visible: Visible, n_columns: int) -> Sequence[int]:
    """For each column, how many distinct values are enough to settle its encoder."""
    if isinstance(visible, str) and visible == "bernoulli":
        return []
    kinds = column_kinds(visible, (), n_columns)
    return [1 + (MAX_CATEGORIES if kind == "categorical" else MAX_CODES) for kind in kinds]


def add_representative_rows(
    known: NDArray[Any], chunk: NDArray[Any], visible: Visible
) -> NDArray[Any]:
    """Add to ``known`` the few rows of ``chunk`` that would change the schema learned from it.

    Those hold a column's first value, a new category, or a new extreme of the whole table.
    """
    lows, highs = np.fmin.reduce(chunk, axis=0), np.fmax.reduce(chunk, axis=0)
    is_empty = np.isnan(known).all(axis=0)
    needed = [np.isnan(chunk[:, is_empty]).argmin(axis=0)[~np.isnan(lows[is_empty])]]
    for number, enough in enumerate(_enough_labels(visible, chunk.shape[1])):
        if len(labels := Series("", known[:, number]).labels) < enough:
            column = chunk[:, number]
            new = np.flatnonzero(~np.isin(column, labels) & (column == column))
            needed.append(new[np.unique(column[new], return_index=True)[1][:enough]])
    low = np.fmin.reduce(lows)
    high = np.fmax.reduce(highs)
    seen = known[known == known]
    values = [end for end, is_old in [(low, seen <= low), (high, seen >= high)] if not is_old.any()]
    # An encoding also depends on whether there are more than two values.
    if len(np.unique(seen[: 2**16])) <= 2:
        between = chunk[(chunk > low) & (chunk < high)][:1]
        values += [x for x in (low, high, *between) if x not in seen]
    needed += [[(chunk == x).argmax() // chunk.shape[1]] for x in values if x == x]
    return np.concatenate([known, chunk[np.unique(np.concatenate(needed)).astype(np.intp)]])


def needs_mapping(X: Any) -> bool:
    """Whether results for X are to be computed by `map_rows`."""
    return type(X) is not np.ndarray and (is_dask(X) or is_too_large(X))


def _on_block(
    block: NDArray[Any], function: RowFunction, empty: NDArray[Any], block_info: Any = None
) -> NDArray[Any]:
    check_finite(block, block_info[0]["array-location"][0][0])
    return function(block) if len(block) else empty


def map_rows(function: RowFunction, X: Any, empty: NDArray[Any]) -> Any:
    """Apply it to each chunk; lazily, for a Dask array. ``empty`` is its result for no rows."""
    if not is_dask(X):
        result = np.empty((X.shape[0], *empty.shape[1:]), empty.dtype)
        start = 0
        for chunk in read_chunks(X):
            result[start : start + len(chunk)] = function(chunk)
            start += len(chunk)
        return result
    return X.map_blocks(
        _on_block,
        import_module("dask").delayed(function, traverse=False),
        empty=empty,
        meta=empty,
        chunks=(X.chunks[0], *((n,) for n in empty.shape[1:])),
        drop_axis=[] if empty.ndim == 2 else [1],
    )
