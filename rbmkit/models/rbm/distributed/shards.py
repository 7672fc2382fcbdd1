"""Training rows that are dealt out to a cluster's workers, and encoded there."""

import hashlib
import sys
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from operator import add
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbmkit.backends.threads import kernels_for
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Indices
from rbmkit.data import chunks
from rbmkit.data.batches import Batches
from rbmkit.data.counts import check_weights, without_empty_rows
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema, Visible
from rbmkit.data.table import Table
from rbmkit.models.rbm.distributed.client import current_client, start_workers
from rbmkit.training.settings import BATCH_SIZE, Asked, given_or

GRAPH_WARNING = "distributed.admin.large-graph-warning-threshold"
# The mean of the workers' models is as good as one model only if each makes so many updates for
# every worker that there is. On MNIST, 40,000 in all lose 0.3 nats on four workers, and 2 on eight.
WORKER_UPDATES = 2500
# A run whose length is left to the defaults makes about so many in all.
USUAL_UPDATES = 15_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedBatches(Batches):
    """Each of ``shards`` is a future of a worker's `Batches`, which Dask can rebuild if it is lost.

    The counts are those of all rows. ``sample`` is some rows, on which the driver follows the run.
    """

    client: Any
    sample: Batches
    shards: list[Any]
    # Each shard's part of the total weight.
    shares: list[float]
    n_all_rows: int

    can_split = False

    @property
    def n_rows(self) -> int:
        return self.n_all_rows

    def pick(self, n_rows: int, key: Key) -> Rows:
        return self.sample.pick(n_rows, key)

    def _rows_digest(self) -> bytes:
        digests = self.client.map(lambda shard: shard.dataset.digest(), self.shards)
        return hashlib.sha256(b"".join(self.client.gather(digests))).digest()


def useful_workers(n_rows: int, asked: Asked) -> int:
    """More would lose likelihood. Any run takes each row at least once."""
    n_batches = n_rows / given_or(asked.batch_size, BATCH_SIZE)
    n_updates = max(n_batches, USUAL_UPDATES) if asked.n_iter is None else asked.n_iter * n_batches
    return int(np.clip(np.sqrt(n_updates / WORKER_UPDATES), 1, n_rows))


def _order(n_rows: int) -> Indices:
    return np.random.default_rng(n_rows).permutation(n_rows)


def _shuffled(block: NDArray[Any], block_info: Any = None) -> NDArray[Any]:
    return chunks.check_finite(block, block_info[0]["array-location"][0][0])[_order(len(block))]


def _inspect(shard: NDArray[Any], visible: Visible, shape: tuple[int, int]) -> tuple[Any, Any]:
    """A shard's part of the sample, and its representative rows."""
    representative = shard[:0]
    for chunk in chunks.read_chunks(shard):
        representative = chunks.add_representative_rows(representative, chunk, visible)
    return shard[chunks.sample_indices(len(shard), shape, 0)], representative


def _encoded(rows: NDArray[Any], schema: Schema) -> Dataset:
    return schema.encode(Table(rows, kernels_for(None)), check_scale=False)


def _as_batches(shard: NDArray[Any], schema: Schema, weights: Floats | None) -> Batches:
    dataset = _encoded(shard, schema)
    return Batches.of(dataset, without_empty_rows(dataset, weights))


class Shards:
    """The rows of X on the workers, with a ``sample`` and ``representative`` rows on the driver.

    Each chunk is dealt out at random, so that every worker has all classes of a sorted table.
    """

    def __init__(
        self, X: Any, visible: Visible, sample_weight: ArrayLike | None, asked: Asked
    ) -> None:
        self._client = client = current_client()
        if np.ma.is_masked(X) or not (chunks.is_chunked(X) or isinstance(X, np.ndarray)):
            raise ValueError(
                f"device='dask' trains on NumPy, Zarr and Dask arrays, and X is a "
                f"{type(X).__name__}. Convert it by to_numpy(), or a Dask data frame by "
                "to_dask_array(); or set device='cpu'."
            )
        X = import_module("dask.array").asarray(np.asarray(X) if np.ma.isMaskedArray(X) else X)
        X = chunks.with_whole_rows(X)
        self._weights = weights = check_weights(sample_weight, X.shape[0])
        if weights is not None and not weights.all():
            X = X[np.flatnonzero(weights)]
            self._weights = weights[weights > 0]
        self._first_task = start_workers(client)
        self._workers = sorted(client.nthreads())[: useful_workers(X.shape[0], asked)]
        self.shape = X.shape
        self._lengths = X.chunks[0]
        n = len(self._workers)
        shuffled = X.map_blocks(_shuffled, meta=X._meta)
        # An array in memory goes into the graph on purpose: scattered, it would die with a worker.
        with import_module("dask.config").set({GRAPH_WARNING: sys.maxsize}):
            self._rows = client.compute([shuffled[k::n].rechunk(-1) for k in range(n)])
        found = client.gather(client.map(_inspect, self._rows, visible=visible, shape=X.shape))
        self.sample, self.representative = map(np.concatenate, zip(*found, strict=True))

    def batches(self, schema: Schema) -> Batches:
        client = self._client
        n = len(self._workers)
        weights = self._weights
        dealt: list[Any] = [None] * n
        sample_weights = None
        if weights is not None:
            parts = np.split(weights, np.cumsum(self._lengths)[:-1])
            shuffled = np.concatenate([part[_order(len(part))] for part in parts])
            dealt = [shuffled[k::n] for k in range(n)]
            sampled = [own[chunks.sample_indices(len(own), self.shape, 0)] for own in dealt]
            sample_weights = np.concatenate(sampled)
        options = {"allow_other_workers": True, "pure": False}
        shards = [
            client.submit(_as_batches, rows, schema, own, workers=[worker], **options)
            for rows, own, worker in zip(self._rows, dealt, self._workers, strict=True)
        ]
        sizes = client.gather(client.map(lambda shard: (shard.n_rows, shard.counts), shards))
        n_rows, each = zip(*sizes, strict=True)
        counts = reduce(add, each)
        sample = Batches.of(_encoded(self.sample, schema), sample_weights)
        return ShardedBatches(
            sample.dataset, counts, counts.base_rates, weights, client=client, sample=sample,
            shards=shards, shares=[own.total_weight / counts.total_weight for own in each],
            n_all_rows=sum(n_rows),
        )  # fmt: skip
