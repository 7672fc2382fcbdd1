"""The native loop makes the updates that the readable objectives and optimisers make."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import RBM
from rbmkit.models.rbm.native import NativeModel
from rbmkit.models.rbm.updates import RbmUpdater
from tests.typed_truth import table

SETTINGS = [
    {"method": method, "optimizer": optimizer, "gibbs_steps": n_steps, "batch_size": batch_size}
    for method in ("sml", "cd")
    for optimizer in ("adam", "sgd")
    for n_steps, batch_size in [(1, 3), (1, 70), (3, 20)]
]
each_setting = pytest.mark.parametrize("settings", SETTINGS, ids=lambda s: str([*s.values()]))


def both_ways(fit, monkeypatch):
    """The models of the native loop and of the loop in Python."""
    calls, train = [], NativeModel.train
    monkeypatch.setattr(NativeModel, "train", lambda *arguments: calls.append(train(*arguments)))
    native = fit()
    assert calls
    monkeypatch.setattr(RbmUpdater, "has_native_loop", lambda *arguments: False)
    return native, fit()


def assert_alike(native, readable):
    for name in ("components_", "intercept_visible_", "intercept_hidden_"):
        assert_allclose(getattr(native, name), getattr(readable, name), atol=1e-5)
    assert_array_equal(native.history_["updates"], readable.history_["updates"])
    assert native.n_iter_ == readable.n_iter_


@each_setting
# The larger models are large enough to run in fixed point.
@pytest.mark.parametrize(("columns", "n_hidden"), [("", 19), ("", 131), ("bc", 19), ("bcc", 999)])
def test_it_matches_the_loop_in_python(
    settings, columns, n_hidden, digits, instruction_set, monkeypatch
):
    monkeypatch.setenv("RBMKIT_ISA", instruction_set)
    X = table(columns, 143) if columns else digits.train[:143]
    options = {"visible": "auto", "weight_decay": 0.01, "learning_rate": 0.005, "n_iter": 3}
    assert_alike(
        *both_ways(lambda: RBM(n_hidden, random_state=0, **options | settings).fit(X), monkeypatch)
    )


def test_it_matches_on_a_stream_and_with_records_inside_epochs(digits, monkeypatch):
    def fit():
        rbm = RBM(9, n_iter=3, batch_size=30, n_chains=7, gibbs_steps=2, random_state=0)
        return rbm.fit(digits.train, X_val=digits.valid).partial_fit(digits.test)

    assert_alike(*both_ways(fit, monkeypatch))


@pytest.mark.filterwarnings("ignore:Training diverged")
def test_it_matches_when_the_weights_outgrow_fixed_point(digits, monkeypatch):
    def fit():
        rbm = RBM(131, optimizer="sgd", n_iter=1, gibbs_steps=6, warm_start=True, random_state=0)
        rbm.fit(digits.train).components_[0, :2] = 500, -500
        return rbm.fit(digits.train)

    assert_alike(*both_ways(fit, monkeypatch))


@each_setting
def test_the_threads_do_not_change_the_result(settings, rng):
    X = rng.random((210, 300)) < 0.3
    one, three = (RBM(200, n_iter=1, n_threads=n, random_state=0, **settings) for n in (1, 3))
    assert np.array_equal(one.fit(X).components_, three.fit(X).components_)


def test_it_matches_when_evened_batches_are_too_short_for_fixed_point(digits, monkeypatch):
    def fit():
        # The three batches have 31, 32 and 32 rows, and one sweep is rounded from 32 chains on.
        rbm = RBM(131, method="cd", gibbs_steps=1, batch_size=32, n_iter=2, random_state=0)
        return rbm.fit(digits.train[:95])

    assert_alike(*both_ways(fit, monkeypatch))


@pytest.mark.parametrize("is_made", [False, True], ids=["before a call", "after a call"])
def test_ctrl_c_leaves_the_count_and_the_chains_of_the_weights(is_made, digits, monkeypatch):
    train, states, finished = NativeModel.train, [], []

    def interrupted(model, run):
        if is_made or len(states) < 2:
            train(model, run)
            finished.append(len(run.edges) - 1)
        states.append(run.chains.copy())
        if len(states) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(NativeModel, "train", interrupted)
    rbm = RBM(9, method="sml", batch_size=10, n_iter=5, early_stopping=False, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        rbm.fit(digits.train)
    state = rbm._state.training
    assert rbm.n_updates_ == state.optimizer_state.n_steps == sum(finished)
    assert_array_equal(state.objective_state, states[-1])
    assert np.array_equal(states[-1], states[-2]) != is_made
