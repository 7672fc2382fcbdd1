"""A stack of RBMs, each trained on the hidden states of the one below."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.data.derived import Derive, derived
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.starting import initial_params
from rbmkit.units import Layer

# The means of the layers of a stack are taken over so many rows.
MEAN_ROWS = 2000
# An upper layer starts with this bias. Units that are seldom on add little noise to the layer
# below while they have learned nothing, and end as sharper features.
UPPER_BIAS = -2.5


def draw_hidden(model: Model, rates: Floats, rows: Rows, key: Key) -> Rows:
    return model.means_and_draws(model.completed(rows, rates, key), key)[1]


def hidden_drawer(batches: Batches, params: Params, kernels: Kernels) -> Derive:
    """Takes rows like those of ``batches`` to states of the hidden layer of an RBM."""
    return partial(draw_hidden, native_model(params, kernels, batches.layer), batches.base_rates)


def hidden_states(batches: Batches, stack: Sequence[Params], kernels: Kernels) -> Batches:
    """The rows as states of the layer on top of these RBMs, which are drawn anew each time."""
    for params in stack:
        batches = derived(batches, Layer.hidden_of(params), hidden_drawer(batches, params, kernels))
    return batches


def layer_states(
    rows: Rows, batches: Batches, stack: Sequence[Params], kernels: Kernels, key: Key
) -> list[Floats]:
    """A draw of each hidden layer, for some rows of ``batches``."""
    layer = batches.layer
    states = []
    for number, params in enumerate(stack):
        model = native_model(params, kernels, layer)
        # Only the data's own rows can have missing values.
        rows = draw_hidden(model, batches.base_rates, rows, fold(key, number))
        layer = model.hidden
        states.append(layer.unpack(rows))
    return states


def layer_means(
    batches: Batches, stack: Sequence[Params], kernels: Kernels, key: Key
) -> list[Floats]:
    """The means of each layer over the rows, from the visible one up."""
    states = layer_states(batches.pick(MEAN_ROWS, key), batches, stack, kernels, key)
    return [
        batches.base_rates,
        *((x.sum(axis=0, dtype=float) + 0.5) / (len(x) + 1) for x in states),
    ]


def mostly_off(params: Params, hidden_means: Floats) -> Params:
    """The same RBM, with h replaced by 1 − h for each hidden unit that is mostly on.

    The kernels' work grows with the number of units that are on.
    """
    (W, b, c) = params.arrays
    is_flipped = hidden_means > 0.5
    signs = np.where(is_flipped, np.float32(-1), np.float32(1))
    b = b + W[:, is_flipped].sum(axis=1)
    return Params(W * signs, b, c * signs, params.visible_extras)


def upper_start(batches: Batches, n_hidden: int, key: Key) -> Params:
    """The initial parameters of an RBM on hidden states."""
    params = initial_params(batches.layer, batches.base_rates, n_hidden, key)
    b = params.visible_bias + (0.5 - expit(UPPER_BIAS)) * params.weights.sum(axis=1)
    return replace(params, visible_bias=b, hidden_bias=params.hidden_bias + UPPER_BIAS)
