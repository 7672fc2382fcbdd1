"""The products behind the hidden means, against NumPy in float64, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from rbmkit.backends._kernels import Kernels
from rbmkit.core import bits
from rbmkit.models.rbm.native import native_model
from tests.truth import random_params

# (visible, hidden), on either side of a vector, a word, a block of inputs, a strip and a panel.
SHAPES = [(1, 1), (3, 5), (64, 16), (67, 9), (127, 17), (129, 49), (200, 100), (261, 135)]


def model_of(shape, instruction_set, n_threads=1):
    return native_model(random_params(*shape, 0.3), Kernels(instruction_set, n_threads))


def mixed_rows(rng, n_rows, n_units):
    """Runs of full, half-full, sparse and empty rows, which do not line up with a kernel's rows."""
    densities = np.resize(np.repeat([1, 0.5, 0.02, 0, 0.9], [31, 7, 8, 7, 4]), n_rows)
    is_on = rng.random((n_rows, n_units)) < densities[:, None]
    return np.float32(rng.normal(size=is_on.shape) * is_on)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("n_rows", [1, 3, 4, 7, 23, 25, 301])
def test_real_products_match_float64(instruction_set, rng, shape, n_rows):
    model, rows = model_of(shape, instruction_set), mixed_rows(rng, n_rows, shape[0])
    W, _, c = (array.astype(float) for array in model.params.arrays)
    assert_allclose(model.product(rows, model.params.weights), rows @ W, atol=2e-5)
    assert_allclose(model.hidden_means(rows), expit(rows @ W + c), atol=5e-6)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("n_rows", [1, 5, 301])
def test_bit_products_match_float64(instruction_set, rng, shape, n_rows):
    model, rows = model_of(shape, instruction_set), mixed_rows(rng, n_rows, shape[0]) != 0
    W, _, c = (array.astype(float) for array in model.params.arrays)
    assert_allclose(model.hidden_means(bits.pack(rows)), expit(rows @ W + c), atol=5e-6)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("are_bits", [False, True])
def test_a_row_does_not_depend_on_other_rows_or_threads(instruction_set, rng, shape, are_bits):
    model, rows = model_of(shape, instruction_set), mixed_rows(rng, 301, shape[0])
    rows = bits.pack(rows != 0) if are_bits else rows
    alone = np.concatenate([model.hidden_means(row[None]) for row in rows])
    order = rng.permutation(len(rows))
    assert_array_equal(model.hidden_means(rows), alone)
    assert_array_equal(model.features_and_free_energy(rows)[0], alone)
    assert_array_equal(model_of(shape, instruction_set, 3).hidden_means(rows[order]), alone[order])
