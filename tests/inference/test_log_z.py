"""Every estimator of log Z against enumeration, and against published figures."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from rbmkit import RBM
from rbmkit.core.params import Params
from rbmkit.inference.log_z.ais import AisConfig, run_ais
from rbmkit.inference.log_z.bridge import bennett_ratio
from tests import truth
from tests.random_models import estimator, native, two_modes


def side_by_side(blocks):
    """One model of independent blocks, and its log Z, which is the sum of theirs."""
    W, b, c = zip(*(block.arrays for block in blocks), strict=True)
    whole = Params(block_diag(*W), np.concatenate(b), np.concatenate(c))
    return whole, sum(truth.log_z(block) for block in blocks)


def assert_finds(estimate, log_z):
    assert estimate.reliable, estimate.message
    assert abs(estimate.value - log_z) < 4 * estimate.stderr < 0.4


@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 7, 1), (7, 11, 5), (11, 3, 50)])
def test_probabilities_sum_to_one(shape):
    params = truth.random_params(*shape)
    scores = estimator(params).score_samples(truth.all_states(params.n_visible))
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(scores, truth.log_scores(params) - truth.log_z(params), atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 7, 1), (7, 11, 5), (11, 9, 50)])
@pytest.mark.parametrize("with_data", [False, True])
def test_ais_matches_enumeration(shape, with_data):
    params = truth.random_params(*shape)
    rbm = estimator(params, truth.exact_samples(params, 200) if with_data else None)
    assert_finds(rbm.log_partition("ais"), truth.log_z(params))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["importance", "bridge", "ais"])
def test_error_bars_match_the_standard_deviation_over_seeds(method):
    params = truth.random_params(10, 8, 1.5)
    rbm, effort = estimator(params), {"n_steps": 20} if method == "ais" else {}
    runs = [rbm.log_partition(method, n_chains=500, random_state=s, **effort) for s in range(25)]
    errors = np.array([(run.value - truth.log_z(params)) / run.stderr for run in runs])
    assert all(run.reliable and run.method == method and 20 < run.ess <= 500 for run in runs)
    assert 0.6 < np.sqrt(np.mean(errors**2)) < 1.5


def test_bennett_s_error_is_honest_for_gaussian_work(rng):
    # If forward log weights are N(−s²/2, s²), then Z = 1 and reverse ones are N(s²/2, s²).
    runs = [
        bennett_ratio(rng.normal(-4.5, 3, (1, 300)), rng.normal(4.5, 3, (1, 300)))
        for _ in range(300)
    ]
    values = np.array([run.value for run in runs])
    assert abs(values.mean()) < 4 * values.std() / np.sqrt(len(runs))
    assert np.mean([run.stderr for run in runs]) == pytest.approx(values.std(), rel=0.15)


@pytest.fixture(scope="module")
def large():
    return side_by_side([truth.random_params(8, 5, 3, seed) for seed in range(20)])


@pytest.mark.slow
def test_the_default_anneals_a_model_too_large_to_sum(large):
    estimate = estimator(large[0]).log_partition()
    assert_finds(estimate, large[1])
    assert estimate.method == "ais"
    assert estimate.stderr <= RBM().score_tol


@pytest.mark.slow
def test_a_tighter_tolerance_is_met(large):
    estimate = estimator(large[0]).set_params(score_tol=0.01).log_partition()
    assert_finds(estimate, large[1])
    assert estimate.stderr <= 0.01


@pytest.mark.parametrize("method", ["importance", "bridge"])
def test_one_step_methods_say_that_they_fail_on_a_large_model(method):
    params, _ = side_by_side([two_modes(6, 4, 1.5)] * 30)
    estimate = estimator(params).log_partition(method)
    assert not estimate.reliable
    assert "has failed" in estimate.message
    assert "method='ais'" in estimate.message


def hidden_mode(log_odds):
    """Sparse data, and a narrow mode at all ones that no chain from the data ever reaches."""
    W = np.full((60, 1), 12.0)
    b = np.full(60, -2.0)
    return Params(W, b, np.array([log_odds + 60 * np.logaddexp(0, -2) - 60 * np.logaddexp(0, 10)]))


def sparse_rows():
    return np.random.default_rng(0).random((200, 60)) < 0.12


@pytest.mark.parametrize("log_odds", [-1.0, 1.0, 30.0])
@pytest.mark.parametrize("data", [None, sparse_rows()], ids=["no data", "data"])
def test_a_mode_that_annealing_misses_is_counted(log_odds, data):
    log_z = 60 * np.logaddexp(0, -2) + np.logaddexp(0, log_odds)
    assert_finds(estimator(hidden_mode(log_odds), data).log_partition("ais"), log_z)


@pytest.mark.parametrize("method", ["importance", "bridge"])
def test_one_step_methods_are_not_fooled_by_a_hidden_mode(method):
    estimate = estimator(hidden_mode(30.0), sparse_rows()).log_partition(method)
    assert not estimate.reliable or abs(estimate.value - 60 * np.logaddexp(0, -2) - 30) < 0.3


def test_score_tells_of_mass_far_from_the_data():
    with pytest.warns(UserWarning, match="far from the data.* (29|30|31) nats"):
        estimator(hidden_mode(30.0), sparse_rows()).score(sparse_rows())
    assert not estimator(hidden_mode(-1.0), sparse_rows()).log_partition().message


@pytest.mark.slow
def test_a_spent_budget_is_reported_and_score_warns(large):
    config = AisConfig(tolerance=1e-4, max_sweeps=200_000)
    log_z = run_ais(native(large[0]), None, config, key=0).log_z
    assert not log_z.reliable
    rbm = estimator(large[0])
    with pytest.warns(UserWarning, match=r"not reliable.*above 0.0001.*n_steps=\d+"):
        rbm.score(rbm.gibbs(np.zeros((5, 160)), 20, random_state=0), log_z=log_z)


def test_too_few_steps_are_not_called_reliable():
    params, _ = side_by_side([two_modes(6, 4, 1.5)] * 30)
    assert not estimator(params).log_partition("ais", n_steps=1).reliable


def test_an_endless_sum_is_refused_with_its_cost():
    rbm = RBM.from_params(np.zeros((500, 784)), np.zeros(784), np.zeros(500))
    with pytest.raises(ValueError, match=r"about 1e1\d\d core-hours.*method='ais'"):
        rbm.log_partition("exact")


def published(data_folder, name, data):
    with np.load(data_folder / "models" / f"{name}.npz") as arrays:
        return estimator(Params(**arrays), data)


@pytest.mark.parametrize("with_data", [False, True])
def test_the_published_cd25_figures(data_folder, mnist, with_data):
    rbm = published(data_folder, "mnist_cd25", mnist.train if with_data else None)
    for seed in (0, 3):
        log_z = rbm.log_partition(random_state=seed)
        assert log_z.reliable, log_z.message
        assert log_z.value == pytest.approx(451.28, abs=0.3)
    assert rbm.score(mnist.test, log_z=451.28) == pytest.approx(-86.34, abs=0.02)


@pytest.mark.parametrize("with_data", [False, True])
def test_the_hidden_mode_of_mnist_is_found(data_folder, mnist, with_data):
    rbm = published(data_folder, "mnist_hidden_mode", mnist.train if with_data else None)
    assert all(rbm.log_partition(random_state=seed).value > 11_873 for seed in (None, 1))
    with pytest.warns(UserWarning, match="far from the data"):
        assert rbm.score(mnist.test) < -11_000


def switches(n_blocks, log_odds):
    """Each block keeps off or on, and the data shows only one of the 2^n modes. Also its log Z."""
    W = np.kron(np.eye(n_blocks), np.full((20, 1), 8.0))
    params = Params(W, np.full(len(W), -4.0), np.full(n_blocks, log_odds - 80.0))
    exact = n_blocks * (20 * np.logaddexp(0, -4) + np.logaddexp(0, log_odds))
    return estimator(params, np.zeros((50, len(W)))), exact


@pytest.mark.slow
@pytest.mark.parametrize(("n_blocks", "log_odds"), [(4, 0), (8, 0), (8, -3), (25, -3)])
def test_modes_that_combine_are_counted_or_reported(n_blocks, log_odds):
    rbm, exact = switches(n_blocks, log_odds)
    log_z = rbm.log_partition("ais")
    if log_z.reliable:
        assert log_z.value == pytest.approx(exact, abs=0.15)
    else:
        assert "more separate modes" in log_z.message


def test_one_path_counts_equal_combinations_that_are_too_many_for_a_path_each():
    rbm, exact = switches(6, 0)
    assert_finds(rbm.log_partition("ais"), exact)
    assert len(rbm._inference().cache.annealed.paths) == 1


def test_a_run_that_fails_with_every_path_in_use_names_the_modes_too():
    inference = switches(4, 0)[0]._inference()
    config = AisConfig(tolerance=1e-4, max_sweeps=1_500_000)
    log_z = run_ais(inference.model, inference.seeds, config, inference.key).log_z
    assert not log_z.reliable
    assert ", and the model has more separate modes" in log_z.message
