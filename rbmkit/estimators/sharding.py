"""Dealing a table out to a cluster's workers, and learning there how to read it."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.threads import kernels_for
from rbmkit.core.params import Floats, Indices
from rbmkit.data import chunks
from rbmkit.data.batches import Batches, Counts
from rbmkit.data.dataset import Reader
from rbmkit.data.schema import Schema
from rbmkit.data.weights import without_blank_rows
from rbmkit.training.distributed.client import current_client
from rbmkit.training.distributed.shards import ShardedData

WAITING_SECONDS = 120
GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"


def _order(n_rows: int) -> Indices:
    return np.random.default_rng(n_rows).permutation(n_rows)


def _shuffled(block: NDArray[Any], block_info: Any = None) -> NDArray[Any]:
    chunks.check_finite(block, block_info[0]["array-location"][0][0])
    return block[_order(len(block))]


def _known_rows(
    shard: NDArray[Any], most_values: Sequence[int], shape: tuple[int, int]
) -> tuple[Any, Any]:
    """Its sample, and its witnesses."""
    witnesses = shard[:0]
    for piece in chunks.pieces(shard):
        witnesses = chunks.with_witnesses(witnesses, piece, most_values)
    return shard[chunks.sampled(len(shard), shape, 0)], witnesses


def _size(data: Batches) -> tuple[int, float]:
    return data.n_rows, data.n_rows if data.weights is None else float(data.weights.sum())


def _as_data(shard: NDArray[Any], schema: Schema, weights: Floats | None) -> Batches:
    reader = schema.read(schema.open(shard, kernels_for(None)), is_new=False)
    return reader.data(without_blank_rows(reader, weights), np.zeros(0))


def _counts(data: Any) -> Counts:
    weights = data.weights
    if weights is None and data.subset is not None:
        weights = np.bincount(data.subset, minlength=data.source.shape[0]).astype(float)
    counts: Counts = data.source.counts(weights)
    return counts


class Shards:
    """Each chunk is dealt out at random, so that every worker has all classes of a sorted table."""

    def __init__(self, X: Any, most_values: Callable[[int], Sequence[int]]) -> None:
        self.client = client = current_client()
        if np.ma.is_masked(X) or not (chunks.is_chunked(X) or isinstance(X, np.ndarray)):
            raise ValueError(
                f"device='dask' trains on NumPy, Zarr and Dask arrays, and X is a "
                f"{type(X).__name__}. Convert it, or set device='cpu'."
            )
        X = chunks.with_whole_rows(
            import_module("dask.array").asarray(np.asarray(X) if np.ma.isMaskedArray(X) else X)
        )
        client.wait_for_workers(1, timeout=WAITING_SECONDS)
        self.workers, self.shape = sorted(client.nthreads())[: X.shape[0]], X.shape
        self._lengths, mixed, n = (
            X.chunks[0],
            X.map_blocks(_shuffled, meta=X._meta),
            len(self.workers),
        )
        # An array in memory goes into the graph on purpose: scattered, it would die with a worker.
        with import_module("dask.config").set({GRAPH_WARNING: sys.maxsize}):
            self.rows = client.compute([mixed[k::n].rechunk(-1) for k in range(n)])
        found = client.map(
            _known_rows, self.rows, most_values=most_values(X.shape[1]), shape=X.shape
        )
        samples, witnesses = zip(*client.gather(found), strict=True)
        self.sample, self.known = np.concatenate(samples), np.concatenate(samples + witnesses)

    def dealt(self, weights: Floats) -> list[Floats]:
        parts = np.split(weights, np.cumsum(self._lengths)[:-1])
        mixed = np.concatenate([part[_order(len(part))] for part in parts])
        return [mixed[k :: len(self.workers)] for k in range(len(self.workers))]


class ShardedReader(Reader):
    """Its sums are those of all rows, and the rows that it gives are those of a sample."""

    def __init__(self, shards: Shards, schema: Schema, weights: Floats | None) -> None:
        self._sample = schema.read(schema.open(shards.sample, kernels_for(None)), is_new=False)
        super().__init__(len(shards.sample), schema.units, self._sample.kernels, np.float32)
        self.has_missing, self.has_probabilities = (
            self._sample.has_missing,
            self._sample.has_probabilities,
        )
        self._client, self._weights = shards.client, None
        dealt: list[Any] = [None] * len(shards.rows) if weights is None else shards.dealt(weights)
        if weights is not None:
            picked = np.concatenate([w[chunks.sampled(len(w), shards.shape, 0)] for w in dealt])
            self._weights = picked if picked.any() else None
        self._data = [
            self._client.submit(
                _as_data, rows, schema, own, workers=[worker], allow_other_workers=True, pure=False
            )
            for rows, own, worker in zip(shards.rows, dealt, shards.workers, strict=True)
            if own is None or own.any()
        ]

    def _on_workers(self, function: Callable[[Any], Any]) -> list[Any]:
        return list(self._client.gather(self._client.map(function, self._data)))

    def values(self, index: slice | Indices) -> Floats:
        return self._sample.values(index)

    def counts(self, weights: Floats | None) -> Counts:
        total: Counts = reduce(add, self._on_workers(_counts))
        return total

    def digest(self) -> bytes:
        return hashlib.sha256(
            b"".join(self._on_workers(lambda data: data.source.digest()))
        ).digest()

    def data(self, weights: Floats | None, base_rates: Floats) -> Batches:
        n_rows, totals = zip(*self._on_workers(_size), strict=True)
        return ShardedData(
            self, self._weights, base_rates, client=self._client, shards=self._data,
            shares=[total / sum(totals) for total in totals], n_all_rows=sum(n_rows),
        )  # fmt: skip
