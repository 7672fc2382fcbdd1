"""Completed tables for multiple imputation, from a fitted model of discrete units."""

from typing import Any

import numpy as np

from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.estimators import imputation
from rbmkit.estimators.density import ShallowModel
from rbmkit.models.boltzmann.general import general_params, machine_of
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.uncertainty import Bootstrap


def bootstrap_draws(machine: ShallowModel, X: Any, n_draws: int, key: Key) -> list[Any]:
    """An RBM is taken as the general machine whose couplings are zero."""
    model = machine._model()
    if not isinstance(model, PairwiseModel):
        W, b, c = model.params.arrays
        params = general_params(np.zeros((len(b), len(b)), np.float32), b, W, c)
        model = machine_of(params, machine._kernels(), model.visible)
    counts = machine._state.counts
    assert counts
    dataset = machine._encode(X, unknown_as_missing=True)
    batches = Batches(dataset, counts, counts.base_rates)
    bootstrap = Bootstrap(model, batches, counts.n_rows, fold(key, 0))
    return imputation.impute(bootstrap, machine._schema(), dataset, X, n_draws, fold(key, 1), True)
