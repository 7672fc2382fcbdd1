"""The state that a run starts from: a new model, or an earlier one with what still fits it."""

import copy
from dataclasses import replace

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.methods import Options
from rbmkit.models.rbm.native import NativeModel
from rbmkit.training.state import INITIAL, TRAINING, FittedState, TrainState
from rbmkit.units import Layer

MAX_INITIAL_WEIGHT = 0.02
# Until a stream has had this many rows, its visible biases follow its base rates.
SETTLING_ROWS = 200


def initial_params(
    layer: Layer, rates: Floats, n_hidden: int, key: Key, kind: str = "bernoulli"
) -> Params:
    """Small random weights, with biases that keep the visible units at their base rates."""
    weights = np.random.default_rng(key).random((len(rates), n_hidden), np.float32)
    weights -= 0.5
    weights *= 2 * MAX_INITIAL_WEIGHT
    # Use einsum, because a matrix product would go to BLAS, whose rounding depends on its threads.
    hidden_bias = -np.einsum("i,ij->j", rates.astype(np.float32), weights)
    hidden = Layer.uniform(kind, n_hidden)
    visible_bias = layer.fields(rates) - weights.sum(axis=1) * hidden.is_binary / 2
    return Params(
        weights, visible_bias, hidden_bias, layer.initial_extras(), hidden.initial_extras()
    )


def continue_stream(batches: Batches, start: Params, old: FittedState) -> tuple[Batches, Params]:
    """Give a chunk the counts of the whole stream so far."""
    if not old.counts:
        return batches, start
    counts = batches.counts + old.counts
    layer = batches.layer
    if old.is_stream and old.counts.n_rows < SETTLING_ROWS:
        change = layer.fields(counts.base_rates) - layer.fields(old.counts.base_rates)
        start = replace(start.map(np.asarray), visible_bias=start.visible_bias + change)
    return replace(batches, counts=counts, base_rates=counts.base_rates), start


def first_state(
    options: Options,
    batches: Batches,
    start: Params | None,
    old: TrainState | None,
    kernels: Kernels,
    key: Key,
) -> TrainState:
    """A state at the parameters ``start``, or at new ones. It shares nothing with ``old``."""
    n_hidden = options.n_components
    if start is None:
        start = initial_params(
            batches.layer, batches.base_rates, n_hidden, fold(key, INITIAL), options.hidden
        )
    elif options.hidden != (kind := Layer.hidden_of(start).kinds[0]):
        raise ValueError(
            f"hidden is {options.hidden!r}, but the model to continue from has {kind!r} units. Set "
            "it back, or start afresh with fit and warm_start=False."
        )
    elif start.n_hidden != n_hidden:
        raise ValueError(
            f"n_components is {n_hidden}, but the model to continue from has {start.n_hidden} "
            "hidden units. Set it back, or start afresh with fit and warm_start=False."
        )
    if old and all(map(np.array_equal, old.result().leaves, start.leaves)):
        # The records are frozen, and copying each would slow a stream more with every chunk.
        memo = {NativeModel.KERNELS_IN_MEMO: kernels, id(old.records): list(old.records)}
        return copy.deepcopy(old, memo)
    # If the user has edited the parameters, the old moments and chains no longer fit them.
    check_range(start)
    model = NativeModel(PaddedParams.copy_of(start), kernels, batches.layer)
    state = TrainState(model, fold(key, TRAINING))
    if old:
        state.n_epochs = old.n_epochs
        state.n_updates = old.n_updates
        state.records = list(old.records)
    return state
