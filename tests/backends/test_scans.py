"""A kernel that checks numbers must notice a bad one in any cell."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.backends.padded import PaddedParams
from rbmkit.core import bits
from rbmkit.core.params import MAX_MAGNITUDE
from tests.truth import random_params

WIDTHS = [3, 4, 7, 8, 15, 16, 17, 63, 64, 65, 131]


def with_cell(values, cell, value):
    changed = values.copy()
    changed.flat[cell] = value
    return changed


@pytest.mark.parametrize("n_cols", WIDTHS)
def test_the_extent_takes_in_every_cell(instruction_set, n_cols):
    find_extent = Kernels(instruction_set, 1).find_extent
    values = np.resize(np.float32([2, 5]), (2, n_cols))
    assert find_extent(values) == (2, 5, True)
    assert find_extent(-values[:1, :1]) == (-2, -2, True)
    for cell in range(values.size):
        assert find_extent(with_cell(values, cell, 3)) == (2, 5, False)
        assert find_extent(with_cell(values, cell, -1)) == (-1, 5, False)
        assert find_extent(with_cell(values, cell, np.inf)) == (2, np.inf, False)
        assert np.isnan(find_extent(with_cell(values, cell, np.nan))[:2]).all()


@pytest.mark.parametrize("n_cols", WIDTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_packing_takes_in_every_cell(instruction_set, rng, n_cols, dtype):
    kernels, values = Kernels(instruction_set, 1), rng.integers(2, size=(3, n_cols)).astype(dtype)
    assert_array_equal(pack_if_binary(values, kernels), bits.pack(values))
    for cell in range(values.size):
        assert pack_if_binary(with_cell(values, cell, 2), kernels) is None


@pytest.mark.parametrize("shape", [(1, 1), (5, 19), (70, 3)], ids=str)
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 2 * MAX_MAGNITUDE, -2 * MAX_MAGNITUDE])
def test_the_range_of_parameters_takes_in_every_cell_and_no_padding(shape, bad):
    params = PaddedParams.copy_of(random_params(*shape, 1))
    for array in params.arrays:
        for cell in np.ndindex(array.shape):
            array[cell] = bad
            assert not params.is_in_range()
            array[cell] = MAX_MAGNITUDE
            assert params.is_in_range()
