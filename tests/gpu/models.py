"""Small models on the GPU, beside their references."""

import numpy as np

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import Base, Clamp
from rbmkit.core import bits
from rbmkit.core.keys import row_keys
from rbmkit.core.params import Params
from rbmkit.models.rbm.gpu.model import GpuModel
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.reference import ReferenceModel
from rbmkit.units import Layer

# No number here is a multiple of a tile. A size of 1 is a bit.
BITS = [1] * 70
MIXED = [1, 3, 1, 1, 5, 2] * 11 + [7]


def layer_of(sizes):
    return Layer(["bernoulli" if size == 1 else "categorical" for size in sizes], sizes)


def random_states(layer, n_rows, seed=1):
    fields = np.zeros((n_rows, layer.n_units))
    return bits.pack(layer.sample_inputs(fields, row_keys(seed, n_rows)))


def random_clamp(layer, n_rows):
    is_free = np.random.default_rng(2).random((n_rows, len(layer.sizes))) < 0.5
    return Clamp(bits.pack(is_free.repeat(layer.sizes, axis=1)), row_keys(3, n_rows))


def same_chains(ours, theirs):
    """Rounding may tip a rare draw, after which that one chain goes its own way."""
    same = (ours == theirs).all(axis=1)
    assert same.mean() >= 0.9
    return same


def rounded(params):
    return Params(params.weights.astype(np.float16).astype(float), *params.arrays[1:])


def on_gpu(params, layer=None):
    return GpuModel.of(native_model(params, choose_kernels(), layer))


class Rbms:
    """An RBM on the GPU, its ``reference``, and the reference with ``rounded`` weights."""

    def __init__(self, sizes, n_hidden, n_rows, scale=0.5):
        rng = np.random.default_rng(0)
        self.layer = layer = layer_of(sizes)
        W = rng.uniform(-scale, scale, (layer.n_units, n_hidden))
        b, c, b0, c0 = (np.float32(rng.normal(size=n)) for n in 2 * W.shape)
        self.params = Params(np.float32(W), b, c)
        self.gpu = on_gpu(self.params, layer)
        self.reference = ReferenceModel(self.params, layer)
        self.rounded = ReferenceModel(rounded(self.params), layer)
        self.base = Base(b0, layer, c0)
        self.rows = random_states(layer, n_rows)
