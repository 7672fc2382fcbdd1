"""Ways to put small parameters and rows into the code under test."""

import numpy as np

from rbmkit import RBM
from rbmkit.backends.native import choose_kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches
from rbmkit.data.encoding import Encoding
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.models.rbm.native import NativeModel


def native(params):
    return NativeModel(PaddedParams.copy_of(params), choose_kernels(2))


def estimator(params, data=None):
    return RBM.from_params(params.weights.T, params.visible_bias, params.hidden_bias, data=data)


def params_of(rbm):
    arrays = rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_
    return Params(*(np.array(array, np.float64) for array in arrays))


def data_of(rows, weights=None):
    dataset = Schema(rows.shape[1], Encoding()).encode(Table(rows, choose_kernels()))
    return Batches.of(dataset, weights)


def unpacked(rows, params):
    return bits.unpack(rows, params.n_visible)


def two_modes(n_visible, n_hidden, coupling, log_odds=0.0):
    """Nearly all mass is near all off or all on, and the second is e^log_odds times as likely."""
    W = np.full((n_visible, n_hidden), coupling)
    return Params(W, log_odds / n_visible - W.sum(axis=1) / 2, -W.sum(axis=0) / 2)
