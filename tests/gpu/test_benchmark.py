"""The benchmark's own side does the work that it names."""

import numpy as np
import pytest

from tests import truth
from tests.potts_truth import PottsTruth


@pytest.fixture
def side(gpu):
    from benchmarks.gpu import rbmkit

    return rbmkit


def result_of(work):
    return work.summary(work.run())


def test_its_chains_reach_the_enumerated_means(side, rng):
    params = truth.random_params(5, 3, scale=0.3)
    rows = rng.integers(2, size=(128, 5))
    on_share = np.mean(truth.probabilities(params) @ truth.all_states(5))
    assert result_of(side.gibbs(params.arrays, rows, 2)) == pytest.approx(on_share, abs=0.08)
    log_ratio = truth.log_z(params) - 8 * np.log(2)
    assert log_ratio - 0.7 < result_of(side.anneal(params.arrays, rows, 4)) < log_ratio + 0.2
    exact = PottsTruth([3, 3], scale=0.3)
    states = exact.states[np.zeros(128, int)].reshape(128, 2, 3)
    mean = exact.p @ exact.states @ exact.b
    assert result_of(side.potts(exact.J, exact.b, states, 2)) == pytest.approx(mean, abs=0.2)


def test_its_epoch_raises_the_weights_of_units_that_are_always_on(side):
    params = np.zeros((5, 3)), np.zeros(5), np.zeros(3)
    # Each of two updates adds about rate · (1 · ½ − ½ · ½).
    change = result_of(side.epoch(params, np.ones((128, 5)), 64, 0.01))
    assert change == pytest.approx(0.005, rel=0.25)
