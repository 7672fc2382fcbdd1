"""A side that skips work must not pass for a fast one."""

import numpy as np
import pytest

from benchmarks.agreement import check
from benchmarks.sides import rbmkit, sklearn
from tests.random_models import params_of


@pytest.fixture(scope="module")
def arguments(digits):
    rows = np.float32(digits.train)
    rbm = rbmkit.RBM(32, n_iter=30, random_state=0).fit(rows)
    params = tuple(np.float32(array) for array in params_of(rbm).arrays)
    return params, rows[:400], 20


@pytest.mark.parametrize("n_steps", [0, 2])
def test_too_few_sweeps_are_caught(arguments, n_steps):
    ours = rbmkit.gibbs(*arguments)()
    check("gibbs", arguments, ours, sklearn.gibbs(*arguments)(), "sklearn")
    with pytest.raises(AssertionError, match="lazy gives"):
        check("gibbs", arguments, ours, sklearn.gibbs(*arguments[:2], n_steps)(), "lazy")


def test_too_few_categorical_sweeps_are_caught(rng):
    params = tuple(np.float32(rng.normal(size=shape)) for shape in [(24, 5), 24, 5])
    arguments = params, rng.integers(4, size=(400, 6)), 20
    ours, again = (rbmkit.categorical_gibbs(*arguments)() for _ in range(2))
    check("categorical_gibbs", arguments, ours, again, "again")
    lazy = rbmkit.categorical_gibbs(*arguments[:2], 0)()
    with pytest.raises(AssertionError, match="lazy gives"):
        check("categorical_gibbs", arguments, ours, lazy, "lazy")


def test_part_of_an_epoch_is_caught(arguments, digits):
    whole = arguments[0], np.float32(np.tile(digits.train, (4, 1))), 10, 0.05
    part = whole[0], whole[1][:1200], *whole[2:]
    with pytest.raises(AssertionError, match="lazy reconstructs"):
        check("epoch", whole, rbmkit.epoch(*whole)(), rbmkit.epoch(*part)(), "lazy")


def test_nan_is_caught():
    with pytest.raises(AssertionError, match="not finite"):
        check("anneal", (), np.zeros(20), np.full(20, np.nan), "broken")
