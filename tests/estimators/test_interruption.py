"""Ctrl-C stops the work and leaves a usable model."""

import signal
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest

from rbmkit import RBM
from rbmkit.training.descent import Descent


@contextmanager
def ctrl_c_after(seconds, is_due=lambda: True):
    """The calls below would run for hours, so they end only if the signal gets through."""

    def press(*_):
        if is_due():
            # Python drops an exception that is raised in a finaliser, so press again later.
            signal.setitimer(signal.ITIMER_REAL, 30)
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, seconds)

    previous = signal.signal(signal.SIGALRM, press)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("method", ["sml", "cd", "pseudolikelihood", "nce"])
def test_an_interrupted_fit_keeps_what_it_learned(digits, method, monkeypatch):
    runs, steps = [], Descent.steps
    monkeypatch.setattr(Descent, "steps", lambda run, clock: runs.append(run) or steps(run, clock))
    rbm = RBM(13, method=method, n_iter=10**8, random_state=0)
    # What a fit has learned depends on its updates, and a busy machine makes few in a second.
    with ctrl_c_after(0.05, lambda: runs and runs[0].state.n_updates >= 500):
        rbm.fit(digits.train)
    untrained = RBM(13, n_iter=0).fit(digits.train)
    assert rbm.score(digits.test) > untrained.score(digits.test) + 1
    assert np.isfinite(rbm.partial_fit(digits.train).components_).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda rbm, X: rbm.gibbs(X, 10**9),
        lambda rbm, X: rbm.log_partition("exact"),
        lambda rbm, X: rbm.log_partition("ais", n_steps=10**7),
    ],
)
def test_long_calls_can_be_interrupted(digits, call):
    rbm = RBM(33, n_iter=1, random_state=0).fit(digits.train)
    before = rbm.transform(digits.test)
    with ctrl_c_after(0.2):
        call(rbm, digits.test)
    assert np.array_equal(rbm.transform(digits.test), before)


def test_an_interruption_just_after_the_last_update_keeps_the_model(digits, monkeypatch):
    rbm = RBM(8, n_iter=5, random_state=0)
    expected = rbm.fit(digits.train).score(digits.test)
    monkeypatch.setattr(
        "rbmkit.models.rbm.recipe.find_chain_seeds", Mock(side_effect=KeyboardInterrupt)
    )
    with pytest.raises(KeyboardInterrupt):
        (stopped := RBM(**rbm.get_params())).fit(digits.train)
    assert stopped.score(digits.test) == expected
