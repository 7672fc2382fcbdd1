"""The validation likelihood, early stopping and collapse."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from rbmkit import RBM, BoltzmannMachine, RBMClassifier, RBMImputer
from rbmkit.training.judges import LikelihoodJudge
from tests import truth


@pytest.mark.parametrize("n_hidden", [8, 40])
def test_history_ends_at_the_validation_score(digits, n_hidden):
    rbm = RBM(n_hidden, n_iter=100, early_stopping=False, random_state=0)
    history = rbm.fit(digits.train, X_val=digits.valid).history_
    error = 4 * history["log_z_stderr"][-1] + 0.1
    assert error < 1
    assert history["validation_log_likelihood"][-1] == pytest.approx(
        rbm.score(digits.valid), abs=error
    )


def test_following_the_likelihood_does_not_change_training(digits):
    rbm = RBM(30, n_iter=20, early_stopping=False, random_state=0)
    plain = rbm.fit(digits.train).components_
    assert np.isnan(rbm.history_["validation_log_likelihood"]).all()
    assert_array_equal(rbm.fit(digits.train, X_val=digits.valid).components_, plain)


def test_overfitting_is_stopped_and_the_best_model_kept(digits):
    rbm = RBM(18, n_iter=3000, weight_decay=0, learning_rate=0.01, random_state=0)
    stopped = rbm.fit(digits.train[:40], X_val=digits.valid).score(digits.valid)
    assert rbm.n_updates_ < rbm.history_["updates"][-1] < 3000
    assert stopped == pytest.approx(rbm.history_["validation_log_likelihood"].max(), abs=0.5)
    assert stopped > rbm.history_["validation_log_likelihood"][-1] + 2


def test_a_collapse_is_reported_and_undone(rng):
    # CD-1 chains never leave these modes, so nothing keeps their weights right.
    patterns = rng.random((6, 40)) < 0.5
    rows = patterns[rng.integers(6, size=600)] ^ (rng.random((600, 40)) < 0.003)
    rbm = RBM(
        10, method="cd", gibbs_steps=1, n_iter=500, weight_decay=0, learning_rate=0.02,
        random_state=0,
    )  # fmt: skip

    def score_of(rbm):
        """`score` may rightly warn of either model that its mass is far from the data."""
        return -rbm.free_energy(rows).mean() - rbm.log_partition().value

    # Depending on how long the collapse lasts, the run keeps that model or trains on from it.
    with pytest.warns(ConvergenceWarning, match="collapsed.*earlier model"):
        kept = score_of(rbm.fit(rows))
    assert kept > score_of(rbm.set_params(early_stopping=False).fit(rows)) + 0.5


def test_the_luck_of_a_few_validation_rows_does_not_stop_a_run():
    planted = truth.random_params(9, 3, 3.0)
    rows = truth.exact_samples(planted, 5000)
    for seed in range(5):
        rbm = RBM(5, n_iter=20, learning_rate=0.02, random_state=seed)
        assert rbm.fit(rows, X_val=truth.exact_samples(planted, 60, seed + 1)).n_updates_ == 1000


def test_too_few_rows_to_hold_out_are_refused():
    with pytest.raises(ValueError, match=r"too few.*early_stopping=False"):
        RBM(2, early_stopping=True).fit(np.eye(5))


def test_validation_rows_of_another_width_are_refused(digits):
    with pytest.raises(ValueError, match="X_val has 63 columns"):
        RBM(2).fit(digits.train, X_val=digits.valid[:, 1:])


def test_tempering_reports_its_ladder(digits):
    rbm = RBM(20, n_temperatures=5, n_iter=60, random_state=0).fit(digits.train)
    betas, rates = rbm.inverse_temperatures_, rbm.swap_rates_
    assert (betas[0], betas[-1], len(rates)) == (0, pytest.approx(1), 4)
    assert abs(betas - np.linspace(0, 1, 5)).max() > 0.05
    assert 0.5 * rates.max() < rates.min() < 1


@pytest.mark.parametrize("missing_share", [0, 0.2])
def test_the_classifier_stops_before_it_learns_random_labels(rng, missing_share, monkeypatch):
    # A tenth of these rows is too few to show a clear loss for every choice of them.
    monkeypatch.setattr("rbmkit.training.job.VALIDATION_SHARE", 0.3)
    X, X_test = (rng.random((2, 400, 30)) < 0.5).astype(float)
    y, y_test = (
        np.where(rng.random(400) < 0.3, 1 - rows[:, 0], rows[:, 0]) for rows in (X, X_test)
    )
    X[rng.random(X.shape) < missing_share] = np.nan
    stopped, whole = (
        RBMClassifier(32, n_iter=300, weight_decay=0, early_stopping=on, random_state=0).fit(X, y)
        for on in (True, False)
    )
    assert stopped.n_iter_ < whole.n_iter_ == 300
    losses = [log_loss(y_test, model.predict_proba(X_test)) for model in (stopped, whole)]
    # With missing values, the gap is 0.46 ± 0.07 over seeds.
    assert losses[0] < losses[1] - 0.15


def test_the_imputer_stops_before_it_learns_random_bits(rng):
    X, X_test = (rng.random((2, 300, 30)) < 0.5).astype(float)
    stopped, whole = (
        RBMImputer(64, n_iter=300, weight_decay=0, early_stopping=stops, random_state=0).fit(X)
        for stops in (True, "auto")
    )
    assert stopped.n_iter_ < whole.n_iter_ == 300
    scores = [model.rbm_.pseudo_log_likelihood(X_test).mean() for model in (stopped, whole)]
    assert scores[0] > scores[1] + 1


@pytest.fixture
def collapses(monkeypatch):
    """Takes a test of a record's number, and makes those records lose 20 nats."""

    def install(is_lost):
        evaluate = LikelihoodJudge.evaluate
        numbers = count(1)

        def losing(self, subject, record, n_trained):
            own = evaluate(self, subject, record, n_trained)
            loss = 20 * is_lost(next(numbers))
            record = replace(own.record, log_likelihood=own.record.log_likelihood - loss)
            return replace(own, record=record, scores=own.scores - loss)

        monkeypatch.setattr(LikelihoodJudge, "evaluate", losing)

    return install


def test_a_default_run_repeats_what_a_collapse_has_undone(collapses, digits):
    X = digits.train[:200]
    usual = RBM(6, sampler="gibbs", random_state=0).fit(X)
    collapses(lambda number: 10 < number <= 13)
    rbm = RBM(6, sampler="gibbs", random_state=0).fit(X)
    assert rbm.history_["updates"][-1] >= 1.15 * usual.history_["updates"][-1]
    assert rbm.learning_rate_ == usual.learning_rate_ / 2
    assert rbm.weight_decay_ == usual.weight_decay_ * 2


@pytest.mark.parametrize(
    "model", [RBM(6, sampler="gibbs"), BoltzmannMachine(n_components=4)], ids=repr
)
def test_a_default_run_that_cannot_recover_raises(model, collapses, digits):
    collapses(lambda number: number > 2)
    with pytest.raises(ValueError, match=r"collapsed again.*weight_decay"):
        model.fit(digits.train[:600, 20:32])
    assert not hasattr(model, "components_")


def test_auto_gives_wide_data_more_hidden_units_and_a_warm_start_keeps_them(rng):
    X = rng.random((400, 48)) < 0.5
    rbm = RBM("auto", n_iter=1, warm_start=True)
    assert len(RBM("auto", n_iter=1).fit(X[:, :16]).components_) == 48
    assert len(rbm.fit(X).components_) == len(rbm.fit(X[:20]).components_) == 144
