"""Rows that are made from those of a data set as they are drawn, for the layers of deep models."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Indices
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.units import Layer

# Takes states of one layer and a key, and returns states of another.
Derive = Callable[[Rows, Key], Rows]
# The base rates of derived states are their means over this many rows.
RATED_ROWS = 4000


@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedDataset(Dataset):
    """Each draw of a row takes new random numbers, both for its source and for ``derive``."""

    source: Dataset
    derive: Derive

    @property
    def is_random(self) -> bool:
        return True

    def states(self, index: slice | Indices, key: Key) -> Rows:
        return self.derive(self.source.states(index, key), fold(key, self.layer.n_units))


def derived_dataset(source: Dataset, layer: Layer, derive: Derive, has_missing: bool) -> Dataset:
    return DerivedDataset(
        source.n_rows,
        layer,
        lambda index: derive(source.scoring_states(index), 0),
        has_missing=has_missing,
        block_rows=source.block_rows,
        source=source,
        derive=derive,
    )


def derived(batches: Batches, layer: Layer, derive: Derive) -> Batches:
    """The same rows with the same weights, as complete states of ``layer``."""
    batches = replace(batches, dataset=derived_dataset(batches.dataset, layer, derive, False))
    totals = np.full(layer.n_units, float(batches.counts.total_weight))
    sums = totals * layer.unpack(batches.pick(RATED_ROWS, 0)).mean(axis=0)
    counts = replace(batches.counts, layer=layer, sums=sums, observed=totals)
    return replace(batches, counts=counts, base_rates=counts.base_rates)
