import numpy as np
import pytest

from rbmkit import RBM, compare
from tests import truth
from tests.inference.test_log_z import side_by_side
from tests.random_models import estimator, two_modes

A, B = truth.random_params(9, 4, 0.7, seed=1), truth.random_params(9, 7, 0.7, seed=2)
ROWS = truth.exact_samples(A, 300)


@pytest.mark.parametrize("method", ["auto", "exact", "importance", "bridge", "ais", "separate"])
def test_every_method_finds_the_difference_and_its_error(method):
    n_chains = 20_000 if method == "importance" else None
    result = compare(estimator(A), estimator(B), ROWS, method=method, n_chains=n_chains)
    gains = np.log(truth.probabilities(A) / truth.probabilities(B))[truth.state_numbers(ROWS)]
    slack = 4 * result.log_z_ratio_stderr + 1e-5
    assert result.reliable
    assert slack < 0.5
    assert result.log_z_ratio == pytest.approx(truth.log_z(B) - truth.log_z(A), abs=slack)
    assert result.difference == pytest.approx(gains.mean(), abs=slack)
    row_error = gains.std(ddof=1) / np.sqrt(len(gains))
    assert result.stderr == pytest.approx(np.hypot(row_error, result.log_z_ratio_stderr), rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "ais"])
def test_large_models_of_different_sizes(method):
    a, log_z_a = side_by_side([truth.random_params(8, 4, 1, seed) for seed in range(10)])
    b, log_z_b = side_by_side([truth.random_params(8, 6, 1, 10 + seed) for seed in range(10)])
    result = compare(estimator(a), estimator(b), np.eye(80), method=method)
    assert abs(result.log_z_ratio - (log_z_b - log_z_a)) < 4 * result.log_z_ratio_stderr < 0.5


def test_close_models_are_bridged_with_a_small_error():
    (a, log_z_a), (b, log_z_b) = (side_by_side([two_modes(6, 4, w)] * 10) for w in (1.0, 1.02))
    result = compare(estimator(a), estimator(b), np.eye(60))
    assert result.method == "bridge"
    assert abs(result.log_z_ratio - (log_z_b - log_z_a)) < 4 * result.log_z_ratio_stderr < 0.05


def test_a_failed_ratio_warns():
    a, b = (side_by_side([truth.random_params(8, 4, 3, seed)] * 10)[0] for seed in (1, 2))
    with pytest.warns(UserWarning, match="Importance sampling has failed"):
        assert not compare(estimator(a), estimator(b), np.eye(80), method="importance").reliable


def test_models_that_read_the_rows_differently_are_refused(rng):
    X = rng.random((30, 5))
    a, b = (RBM(2, binarize=cut, n_iter=1).fit(X) for cut in (0.3, 0.7))
    with pytest.raises(ValueError, match="different bits"):
        compare(a, b, X)
    with pytest.raises(ValueError, match="5 visible units and b has 9"):
        compare(a, estimator(A), X)
    with pytest.raises(TypeError, match="from_params"):
        compare(a, "b", X)
