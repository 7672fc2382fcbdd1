"""``max_time`` on a clock that only updates and scored rows advance."""

import pytest
from sklearn.exceptions import ConvergenceWarning

from rbmkit import RBM
from rbmkit.inference import clamping
from rbmkit.training.updates import Updater


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]

    def costing(function, seconds):
        def timed(*arguments):
            now[0] += seconds(*arguments)
            return function(*arguments)

        return timed

    masses = costing(clamping.rough_log_masses, lambda model, rows, *_: len(rows) / 2000)
    monkeypatch.setattr(clamping, "rough_log_masses", masses)
    monkeypatch.setattr(Updater, "update", costing(Updater.update, lambda *_: 0.01))
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    return now


def test_a_costly_history_leaves_most_of_the_time_to_the_updates(clock, rng):
    rbm = RBM(2, visible="auto", max_time=2, random_state=0).fit(rng.normal(size=(2000, 2)))
    # The last tenth is kept for the final check, which so short a run does without.
    assert clock[0] == pytest.approx(0.9 * 2, rel=0.05)
    assert rbm.history_["updates"][-1] > 0.9 * 145
    assert len(rbm.history_["updates"]) > 4


def test_a_time_that_allows_few_updates_is_named(clock, rng):
    with pytest.warns(ConvergenceWarning, match=r"max_time=0.1 allowed only \d updates"):
        RBM(2, visible="auto", max_time=0.1).fit(rng.normal(size=(2000, 2)))


def test_max_time_sets_the_length_of_the_run_unless_n_iter_ends_it(clock, digits):
    rbm = RBM(4, method="pseudolikelihood", max_time=3, random_state=0)
    assert 200 < rbm.fit(digits.train).history_["updates"][-1] <= 300
    assert rbm.set_params(n_iter=2).fit(digits.train).n_iter_ == 2
