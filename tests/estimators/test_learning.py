"""What training achieves, and the faults that it must not have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from rbmkit import RBM
from tests import truth
from tests.random_models import params_of

METHODS = ["sml", "cd", "pseudolikelihood", "nce"]
VARIANTS = [
    *({"method": method} for method in [*METHODS, "ratio_matching", "mpf"]),
    {"method": "nce", "noise": "independent"},
    {"n_temperatures": 3},
]


def weights_of(rbm):
    return truth.flatten(params_of(rbm))


@pytest.fixture(scope="module")
def usual(digits):
    return RBM(13, random_state=0).fit(digits.train).score(digits.test)


@pytest.mark.slow
@pytest.mark.parametrize("variant", [*VARIANTS, {"optimizer": "sgd", "n_iter": 100}], ids=str)
def test_a_planted_model_is_recovered(variant):
    planted = truth.random_params(9, 3, 3.0)
    p, rows = truth.probabilities(planted), truth.exact_samples(planted, 20_000)
    learned = truth.probabilities(params_of(RBM(5, random_state=0, **variant).fit(rows)))
    rates = p @ truth.all_states(9)
    independent = np.where(truth.all_states(9), rates, 1 - rates).prod(axis=1)
    assert p @ np.log(p / independent) > 0.3
    assert p @ np.log(p / learned) < 0.015


def test_weight_decay_falls_with_the_rows_but_never_vanishes(digits):
    few, many, countless = (
        RBM(2, n_iter=0)
        .fit(digits.train, sample_weight=np.full(len(digits.train), n))
        .weight_decay_
        for n in (1, 10**3, 10**6)
    )
    assert few > 100 * many
    assert countless == pytest.approx(many, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_method_beats_independent_pixels_by_five_nats(digits, method):
    rates = (digits.train.sum(axis=0) + 0.5) / (len(digits.train) + 1)
    independent = np.log(np.where(digits.test, rates, 1 - rates)).sum(axis=1).mean()
    rbm = RBM(13, method=method, random_state=0).fit(digits.train)
    assert rbm.score(digits.test) > independent + 5


@pytest.mark.parametrize("variant", [*VARIANTS, {"optimizer": "sgd"}], ids=str)
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(rng, variant):
    X = rng.random((300, 330)) ** 3

    def everything(n_threads):
        rbm = RBM(150, n_iter=2, n_threads=n_threads, random_state=0, **variant).fit(X)
        return np.append(weights_of(rbm), rbm.log_partition("ais", n_steps=8).value)

    single = everything(1)
    assert_array_equal(everything(2), single)
    assert_array_equal(everything(5), single)


def test_sgd_is_the_textbook_rule():
    # Pseudolikelihood on one batch has no randomness, so the step can be checked exactly.
    rows = truth.all_states(4)[:11]
    settings = {"method": "pseudolikelihood", "optimizer": "sgd", "random_state": 0}
    start = params_of(RBM(3, n_iter=0, **settings).fit(rows))
    rbm = RBM(3, n_iter=1, learning_rate=0.3, weight_decay=0.5, **settings).fit(rows)
    states = truth.state_numbers(rows)[:, None]

    def loss(params):
        scores = truth.log_scores(params)
        flips = np.logaddexp(0, scores[states ^ (1 << np.arange(4))] - scores[states])
        return flips.sum(axis=1).mean() + 0.25 * np.sum(params.weights**2)

    expected = truth.flatten(start) - 0.3 * truth.finite_differences(loss, start)
    assert_allclose(weights_of(rbm), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_one_row_more_than_whole_batches_does_no_harm(digits, optimizer):
    X = np.vstack([digits.train, digits.valid])
    rbm = RBM(13, batch_size=100, n_iter=50, optimizer=optimizer, random_state=0)
    assert rbm.fit(X[:1201]).score(digits.test) > rbm.fit(X[:1200]).score(digits.test) - 0.4


@pytest.mark.slow
def test_rows_sorted_by_class_do_no_harm(digits, usual):
    X = digits.train[np.argsort(digits.train_labels, kind="stable")]
    assert RBM(13, random_state=0).fit(X).score(digits.test) > usual - 0.4


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_stream_may_come_in_chunks_of_any_size(digits, usual, method):
    rbm = RBM(13, method=method, random_state=0)
    for _ in range(60):
        for chunk in np.split(digits.train, [1, 8, 400, 401, 650, 1198]):
            rbm.partial_fit(chunk)
    assert rbm.score(digits.test) > usual - 1.2


def test_a_huge_learning_rate_is_reported(digits):
    for optimizer in ("adam", "sgd"):
        with pytest.warns(ConvergenceWarning, match="diverged.*learning_rate"):
            RBM(13, learning_rate=1000, optimizer=optimizer, n_iter=5, random_state=0).fit(
                digits.train
            )
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        RBM(13, learning_rate=1e30, n_iter=5).fit(digits.train)


def test_sample_weights_set_the_distribution():
    p = np.array([0.5, 0.0, 0.1, 0.4])
    rows, weights = np.tile(truth.all_states(2), (500, 1)), np.tile(p, 500)
    rbm = RBM(3, random_state=0).fit(rows, sample_weight=weights)
    assert_allclose(truth.probabilities(params_of(rbm)), p, atol=0.02)
    expected = p @ rbm.score_samples(rows[:4])
    assert rbm.score(rows, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.slow
def test_patterns_with_their_counts_train_as_the_repeated_rows_do():
    patterns, counts = np.eye(8), np.arange(1, 9) * 500
    # Over seeds, the largest error of the mean of three fits is 0.01 ± 0.005. Without the counts,
    # it would be 0.1.
    fits = [RBM(8, random_state=seed).fit(patterns, sample_weight=counts) for seed in range(3)]
    probabilities = np.mean([np.exp(rbm.score_samples(patterns)) for rbm in fits], axis=0)
    assert_allclose(probabilities, counts / counts.sum(), atol=0.03)


def test_rows_of_no_weight_change_nothing(digits):
    weights = np.arange(len(digits.train)) < 300
    weighted = RBM(8, random_state=0).fit(digits.train, sample_weight=weights)
    assert_array_equal(
        weights_of(weighted), weights_of(RBM(8, random_state=0).fit(digits.train[:300]))
    )


@pytest.mark.slow
@pytest.mark.parametrize("light_first", [False, True])
def test_weights_hold_across_the_chunks_of_a_stream(light_first):
    chunks = [(np.zeros((50, 2)), 9), (np.ones((50, 2)), 1)]
    rbm = RBM(3, random_state=0)
    for rows, weight in (chunks[::-1] if light_first else chunks) * 300:
        rbm.partial_fit(rows, sample_weight=weight)
    assert rbm.sample(4000, random_state=0).mean() == pytest.approx(0.1, abs=0.03)


def test_a_chunk_too_light_to_give_a_row_does_no_harm(digits):
    rbm = RBM(4, random_state=0).partial_fit(digits.train)
    before = weights_of(rbm)
    assert_array_equal(weights_of(rbm.partial_fit(digits.test[:1], sample_weight=1e-9)), before)


def test_a_small_integer_type_does_not_cut_the_run_short(digits):
    assert RBM(4, n_iter=np.uint8(30), random_state=0).fit(digits.train).n_iter_ == 30


def test_no_epochs_give_nearly_independent_units(digits):
    rbm = RBM(13, n_iter=0, random_state=0).fit(digits.train)
    assert_allclose(rbm.sample(5000, random_state=0).mean(0), digits.train.mean(0), atol=0.03)
    assert (rbm.n_iter_, len(rbm.history_["epoch"])) == (0, 0)


def test_a_warm_start_goes_on_and_a_cold_one_does_not(digits):
    rbm = RBM(13, n_iter=5, random_state=0)
    first = rbm.fit(digits.train).score(digits.test)
    assert rbm.fit(digits.train).score(digits.test) == first
    assert (
        rbm.set_params(warm_start=True, n_iter=20).fit(digits.train).score(digits.test) > first + 1
    )
    assert list(rbm.history_["epoch"]) == list(range(1, 26))
    with pytest.raises(ValueError, match="n_components is 7"):
        rbm.set_params(n_components=7).fit(digits.train)


def test_training_goes_on_from_edited_weights(digits):
    rbm = RBM(13, n_iter=5, learning_rate=1e-6, random_state=0).fit(digits.train)
    rbm.components_[0, 0] = 0.5
    assert rbm.partial_fit(digits.train).components_[0, 0] == pytest.approx(0.5, abs=1e-3)


def test_history_follows_the_pseudolikelihood(digits):
    history = (rbm := RBM(13, n_iter=30, random_state=0).fit(digits.train)).history_
    scores = history["pseudo_log_likelihood"]
    assert scores[0] < scores[-1]
    # The history scores only a few rows, which gives it a standard error of 0.45.
    expected = rbm.pseudo_log_likelihood(digits.train).mean()
    assert scores[-1] == pytest.approx(expected, abs=4 * 0.45)
    assert (np.diff(history["seconds"]) > 0).all()


def test_looking_at_a_model_does_not_change_its_training(digits, capsys):
    quiet, watched = (RBM(30, n_iter=2, warm_start=True, random_state=0, verbose=v) for v in (0, 1))
    quiet.fit(digits.train).fit(digits.train)
    assert capsys.readouterr() == ("", "")
    watched.fit(digits.train).score(digits.test)
    watched.sample(3)
    assert_array_equal(weights_of(watched.fit(digits.train)), weights_of(quiet))
    assert "100%" in capsys.readouterr().err


@pytest.mark.slow
def test_ais_ranks_a_grid_as_exact_scores_do(digits):
    exact, annealed, errors = [], [], []
    for method in METHODS:
        for n_hidden in (4, 10, 16):
            rbm = RBM(n_hidden, method=method, n_iter=60, random_state=0).fit(digits.train)
            estimate = rbm.log_partition("ais")
            exact.append(rbm.score(digits.valid))
            annealed.append(rbm.score(digits.valid, log_z=estimate))
            errors.append(estimate.stderr)
    gaps, seen = np.subtract.outer(exact, exact), np.subtract.outer(annealed, annealed)
    is_clear = abs(gaps) > 3 * np.hypot.outer(errors, errors)
    assert is_clear.mean() > 0.75
    assert_array_equal(np.sign(seen[is_clear]), np.sign(gaps[is_clear]))
