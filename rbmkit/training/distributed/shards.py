"""Training rows that live on the workers."""

from dataclasses import dataclass
from typing import Any

from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.data.batches import Batches


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedData(Batches):
    """Each of ``shards`` is a future of a worker's `Batches`, which Dask can rebuild if it is lost.

    The other fields are those of a sample, on which the driver follows the run.
    """

    client: Any
    shards: list[Any]
    # Each shard's part of all weight.
    shares: list[float]
    n_all_rows: int

    can_hold_out = False

    @property
    def n_rows(self) -> int:
        return self.n_all_rows

    def pick(self, n_rows: int, key: Key) -> Rows:
        return Batches.of(self.source, self.weights, self.base_rates).pick(n_rows, key)
