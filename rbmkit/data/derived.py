"""Rows that are made from those of a data set as they are drawn, for the layers of deep models."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Indices
from rbmkit.data.batches import Batches
from rbmkit.data.counts import Counts
from rbmkit.data.dataset import Dataset
from rbmkit.units import Layer

# Takes states of one layer and a key, and returns states of another.
Derive = Callable[[Rows, Key], Rows]


@dataclass(frozen=True, eq=False, kw_only=True)
class DerivedDataset(Dataset):
    """Each draw of a row takes new random numbers, both for its source and for ``derive``."""

    source: Dataset
    derive: Derive

    def states(self, index: slice | Indices, key: Key) -> Rows:
        return self.derive(self.source.states(index, key), fold(key, self.layer.n_units))


def derived(batches: Batches, layer: Layer, derive: Derive, has_missing: bool = False) -> Batches:
    """The same rows with the same weights, as states of ``layer``."""
    source = batches.dataset
    dataset = DerivedDataset(
        source.n_rows,
        layer,
        lambda index: derive(source.scoring_states(index), 0),
        has_missing=has_missing,
        block_rows=source.block_rows,
        source=source,
        derive=derive,
    )
    counts = Counts.of(dataset, batches.weights)
    return replace(batches, dataset=dataset, counts=counts, base_rates=counts.base_rates)


def padded(rows: Rows, layer: Layer) -> Rows:
    """Rows of the observable units of ``layer``, with zeros for its latent ones."""
    width = bits.zeros(0, layer.n_units).shape[1] if bits.are_packed(rows) else layer.n_units
    return np.pad(rows, [(0, 0), (0, width - rows.shape[1])])


def with_latents(batches: Batches, latent_rates: Floats) -> Batches:
    """With room in each row for latent units, whose means are about ``latent_rates``."""
    layer = batches.layer.with_latents(len(latent_rates))
    wider = derived(
        batches, layer, lambda rows, key: padded(rows, layer), batches.dataset.has_missing
    )
    return replace(wider, base_rates=np.concatenate([batches.base_rates, latent_rates]))
