"""Dealing a table out to a cluster's workers, and learning there how to read it."""

import hashlib
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.cluster.client import current_client
from rbmkit.cluster.shards import ShardedData
from rbmkit.data import Counts, Data
from rbmkit.estimators import chunks
from rbmkit.estimators.reader import Reader
from rbmkit.estimators.resources import kernels_for
from rbmkit.estimators.schema import Schema
from rbmkit.estimators.weights import without_blank_rows
from rbmkit.params import Floats, Indices


def _known_rows(shard: NDArray[Any], by_column: bool) -> NDArray[Any]:
    return reduce(
        lambda rows, piece: chunks.with_witnesses(rows, piece, by_column),
        chunks.pieces(shard),
        shard[:0],
    )


def _as_data(shard: NDArray[Any], schema: Schema, weights: Floats | None) -> Data:
    reader = schema.read(schema.open(shard, kernels_for(None)), is_new=False)
    return reader.data(without_blank_rows(reader, weights), np.zeros(0))


def _counts(data: Any) -> Counts:
    weights = data.weights
    if weights is None and data.subset is not None:
        weights = np.bincount(data.subset, minlength=data.source.shape[0]).astype(float)
    counts: Counts = data.source.counts(weights)
    return counts


class Shards:
    """Every n-th row goes to one of n workers, so that each has all classes of a sorted table."""

    def __init__(self, X: Any, by_column: bool) -> None:
        self.client = client = current_client()
        if not (chunks.is_chunked(X) or isinstance(X, np.ndarray)):
            raise ValueError(
                f"device='dask' trains on NumPy, Zarr and Dask arrays, and X is a "
                f"{type(X).__name__}. Convert it, or set device='cpu'."
            )
        X = chunks.with_whole_rows(import_module("dask.array").asarray(X))
        client.wait_for_workers(1)
        workers = sorted(client.nthreads())[: X.shape[0]]
        self.n_rows, self.spacing = X.shape[0], chunks.sample_spacing(X.shape)
        parts = [X[k :: len(workers)].rechunk(-1) for k in range(len(workers))]
        self.workers, self.rows = workers, client.compute(parts)
        self.sample = client.compute(X[:: self.spacing]).result()
        witnesses = client.gather(client.map(_known_rows, self.rows, by_column=by_column))
        self.known = np.concatenate([self.sample, *witnesses])


class ShardedReader(Reader):
    """Its sums are those of all rows, and the rows that it gives are those of a sample."""

    def __init__(self, shards: Shards, schema: Schema, weights: Floats | None) -> None:
        self._sample = schema.read(schema.open(shards.sample, kernels_for(None)), is_new=False)
        super().__init__(len(shards.sample), schema.units, self._sample.kernels, np.float32)
        self.has_holes, self.has_chances = self._sample.has_holes, self._sample.has_chances
        self._shards, n = shards, len(shards.workers)
        self._data = [
            shards.client.submit(
                _as_data, rows, schema, None if weights is None else weights[k::n],
                workers=[worker], allow_other_workers=True, pure=False,
            )
            for k, (rows, worker) in enumerate(zip(shards.rows, shards.workers, strict=True))
        ]  # fmt: skip

    def _on_workers(self, function: Callable[[Any], Any]) -> list[Any]:
        client = self._shards.client
        return list(client.gather(client.map(function, self._data)))

    def values(self, index: slice | Indices) -> Floats:
        return self._sample.values(index)

    def counts(self, weights: Floats | None) -> Counts:
        total: Counts = reduce(add, self._on_workers(_counts))
        return total

    def digest(self) -> bytes:
        return hashlib.sha256(
            b"".join(self._on_workers(lambda data: data.source.digest()))
        ).digest()

    def data(self, weights: Floats | None, base_rates: Floats) -> Data:
        shards = self._shards
        own = None if weights is None else weights[:: shards.spacing]
        return ShardedData(
            self, own if own is None or own.any() else None, base_rates,
            client=shards.client, shards=self._data, n_all_rows=shards.n_rows,
        )  # fmt: skip
