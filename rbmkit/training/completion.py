"""Stochastic EM with a persistent chain for the missing values of each row."""

from dataclasses import replace

import numpy as np

from rbmkit.backends.protocols import Clamp
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.data.batches import Batches
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater

SWEEPS_PER_EPOCH = 3
# With fewer passes, the chains would lag too far behind the model.
MIN_EPOCHS = 20


class CompletingUpdater(Updater):
    """A few sweeps before each epoch cost far less than new draws for every batch."""

    STATE = (*Updater.STATE, "completed_rows")

    def __init__(self, state: TrainState, settings: Settings, batches: Batches) -> None:
        dataset = batches.dataset
        rates = batches.base_rates
        chunks = dataset.chunks()
        self._is_free = np.concatenate([bits.pack(np.isnan(dataset.values(c))) for c in chunks])
        self._incomplete = np.flatnonzero(self._is_free.any(axis=1))
        self.completed_rows = np.concatenate(
            [
                state.model.completed(dataset.values(c), rates, fold(state.key, c.start))
                for c in chunks
            ]
        )
        complete = replace(dataset, fetch=lambda i: self.completed_rows[i], has_missing=False)
        super().__init__(state, settings, batches, replace(batches, dataset=complete))

    def begin_epoch(self, key: Key) -> None:
        rows = self._incomplete
        clamp = Clamp(self._is_free[rows], row_keys(key, len(rows)))
        start = self.completed_rows[rows]
        self.completed_rows[rows] = self.state.model.gibbs(start, SWEEPS_PER_EPOCH, 0, clamp=clamp)


def discrete_updater(state: TrainState, settings: Settings, batches: Batches) -> Updater:
    """Long tables, and rows that hold probabilities, get new draws for every batch."""
    dataset = batches.dataset
    has_many_epochs = (settings.n_iter or 0) >= MIN_EPOCHS and not dataset.block_rows
    keeps_draws = dataset.has_missing and has_many_epochs and not dataset.has_probabilities
    return (CompletingUpdater if keeps_draws else Updater)(state, settings, batches)
