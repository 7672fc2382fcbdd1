import numpy as np
import pytest
from scipy.signal import lfilter

from rbmkit.core.params import Params
from rbmkit.inference.mixing import autocorrelation_time, r_hat
from tests import truth
from tests.random_models import estimator, two_modes


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_autocorrelation_time_of_an_autoregression(rng, memory):
    trace = lfilter([1], [1, -memory], rng.normal(size=(64, 2200)))[:, 200:]
    assert autocorrelation_time(trace) == pytest.approx((1 + memory) / (1 - memory), rel=0.1)


def test_r_hat_sees_chains_that_differ_or_drift(rng):
    noise = rng.normal(size=(64, 256))
    assert r_hat(noise) == pytest.approx(1, abs=0.005)
    assert r_hat(noise + np.resize([1, -1], (64, 1))) == pytest.approx(np.sqrt(2), abs=0.03)
    assert r_hat(noise + np.linspace(0, 2, 256)) > 1.1


@pytest.mark.parametrize("coupling", [1.0, 1.3])
def test_a_model_s_autocorrelation_time_matches_its_spectral_gap(coupling):
    params = two_modes(6, 4, coupling)
    second = np.sort(np.linalg.eigvals(truth.transition_matrix(params)).real)[-2]
    mixing = estimator(params).diagnose_mixing()
    assert mixing.mixed
    # For the slower chain, the estimate has a standard deviation of 10% over seeds.
    assert mixing.autocorrelation_time == pytest.approx((1 + second) / (1 - second), rel=0.4)


def test_chains_that_never_cross_are_reported():
    mixing = estimator(two_modes(12, 8, 4.0)).diagnose_mixing()
    assert not mixing.mixed
    assert mixing.r_hat > 2
    assert mixing.autocorrelation_time > mixing.n_steps


def test_a_model_with_one_state_has_mixed():
    mixing = estimator(Params(np.zeros((3, 2)), np.full(3, 80.0), np.zeros(2))).diagnose_mixing()
    assert (mixing.mixed, mixing.autocorrelation_time, mixing.r_hat) == (True, 1, 1)
