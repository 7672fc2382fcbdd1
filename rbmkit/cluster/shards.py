"""Training rows that live on the workers."""

from dataclasses import dataclass
from typing import Any

from rbmkit.bits import Rows
from rbmkit.data import Data
from rbmkit.keys import Key


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardedData(Data):
    """Each of ``shards`` is a future of a worker's `Data`, which Dask can rebuild if it is lost.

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
        return Data.of(self.source, self.weights, self.base_rates).pick(n_rows, key)
