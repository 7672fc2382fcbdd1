import numpy as np
import pytest

from rbmkit.core import bits
from rbmkit.data.dependence import Dependence, measure, unit_entropies


def measured(rows):
    return measure(bits.pack(rows), rows.mean(axis=0))


def test_a_shuffled_markov_chain_has_its_known_entropy(rng):
    flips = rng.random((20_000, 70)) < np.r_[0.5, np.full(69, 0.1)]
    rows = (flips.cumsum(axis=1) % 2)[:, rng.permutation(70)]
    expected = (np.log(2) + 69 * unit_entropies(0.1)) / (70 * np.log(2))
    assert measured(rows).tree_share == pytest.approx(expected, abs=0.005)


def test_the_top_share_is_that_of_the_largest_eigenvalue(digits):
    spectrum = np.linalg.eigvalsh(np.cov(digits.train.T))
    assert measured(digits.train).top_share == pytest.approx(spectrum[-1] / spectrum.sum(), rel=0.1)


def test_independent_and_constant_columns_save_nothing(rng):
    assert measured(rng.random((5000, 600)) < 0.3).tree_share == pytest.approx(1, abs=0.005)
    assert measured(np.zeros((10, 3))) == Dependence()
