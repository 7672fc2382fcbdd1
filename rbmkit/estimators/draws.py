"""Completed tables for multiple imputation, from a fitted model of discrete units."""

from typing import Any

import numpy as np

from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches
from rbmkit.estimators import imputation
from rbmkit.estimators.density import ConditionalModel, ShallowModel
from rbmkit.models.boltzmann.coupled import CoupledUnits
from rbmkit.models.boltzmann.general import general_params, machine_of
from rbmkit.models.boltzmann.imputer import MAX_UNITS
from rbmkit.models.boltzmann.sparse import dense
from rbmkit.models.boltzmann.uncertainty import Bootstrap


def can_bootstrap(machine: ConditionalModel) -> bool:
    """Whether it was fitted, is not deep, and can be given couplings that act as its own would."""
    state = machine._state
    layer = state.schema.layer
    is_general = isinstance(machine._model(), CoupledUnits)
    is_plain = not (
        state.uses_mean_field or layer.has_continuous or machine._params().hidden_extras
    )
    is_shallow = isinstance(machine, ShallowModel) and state.counts is not None
    return is_shallow and (is_general or (is_plain and layer.n_units <= MAX_UNITS))


def bootstrap_draws(machine: ConditionalModel, X: Any, n_draws: int, key: Key) -> list[Any]:
    """An RBM is taken as the general machine whose couplings are zero."""
    model = machine._model()
    W, b, c = model.params.arrays
    if isinstance(model, CoupledUnits):
        params = Params(dense(W), b, c)
    else:
        params = general_params(np.zeros((len(b), len(b)), np.float32), b, W, c)
    general = machine_of(params, machine._kernels(), model.visible)
    counts = machine._state.counts
    assert counts
    dataset = machine._encode(X, unknown_as_missing=True)
    batches = Batches(dataset, counts, counts.base_rates)
    bootstrap = Bootstrap(general, batches, counts.n_rows, fold(key, 0))
    return imputation.impute(
        bootstrap, machine._schema(), dataset, X, n_draws, fold(key, 1), True, {}
    )
