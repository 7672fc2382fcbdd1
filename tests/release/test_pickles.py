"""Pickles that the release wrote still open, give the same answers, and go on training."""

import copy
import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from rbmkit import RBM, load
from tests.release.inputs import BITS, LABELS, Chains, NamedRBM, PersistentChains
from tests.release.pickled import (
    CASES,
    FITTED,
    METHODS,
    RBMS,
    UNFITTED,
    answers_of,
    path_of,
    state_of,
    unpickle,
)
from tests.release.results import assert_as_recorded, recorded

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
)


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_has_its_settings_and_attributes(case):
    assert_as_recorded(state_of(unpickle(case)), recorded("pickled_states.json")[case], 1e-6, 1e-9)


@pytest.mark.parametrize("case", FITTED)
def test_a_pickle_and_its_copies_give_the_answers_that_it_gave(case):
    if case == "pipeline" and "multi_class" in LogisticRegression().get_params():
        pytest.skip("This scikit-learn cannot run the LogisticRegression of the later one.")
    model = unpickle(case)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        assert_as_recorded(answers_of(twin, CASES[case][0]), recorded("pickled_answers.json")[case])


@pytest.mark.slow
def test_a_pickle_opens_in_a_process_that_has_not_imported_rbmkit():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).log_partition().value)"
    with path_of("scored").open("rb") as file:
        printed = subprocess.check_output([sys.executable, "-c", program], stdin=file)
    assert float(printed) == unpickle("scored").log_partition().value


@pytest.mark.parametrize("case", UNFITTED)
def test_an_unfitted_pickle_fits_like_a_new_estimator(case):
    X, make = CASES[case]
    old, new = (answers_of(m.fit(X, LABELS[: len(X)]), X) for m in (unpickle(case), make(X)))
    np.testing.assert_equal(old, new)


@pytest.mark.parametrize("case", RBMS)
def test_partial_fit_goes_on_from_a_pickle(case):
    rbm = unpickle(case)
    before = copy.deepcopy(rbm)
    rbm.partial_fit(CASES[case][0])
    assert not np.array_equal(rbm.components_, before.components_)
    assert rbm.n_iter_ == getattr(before, "n_iter_", 0) + 1
    for name, column in getattr(before, "history_", {}).items():
        assert_array_equal(rbm.history_[name][: len(column)], column, err_msg=name)


# Plain SGD has no state but its chains, and those soon forget where they began.
@pytest.mark.parametrize("case", [case for case in METHODS if case != "sgd"])
def test_a_pickle_has_the_training_state_that_a_saved_file_leaves_out(case, tmp_path):
    rbm, X = unpickle(case), CASES[case][0]
    rbm.save(tmp_path / "model")
    afresh = load(tmp_path / "model").set_params(method=rbm.method, noise=rbm.noise)
    twin = pickle.loads(pickle.dumps(rbm))
    assert_array_equal(rbm.partial_fit(X).components_, twin.partial_fit(X).components_)
    assert not np.allclose(rbm.components_, afresh.partial_fit(X).components_, atol=1e-4)


def test_a_users_objective_goes_on_from_its_own_state(monkeypatch):
    states, step = [], PersistentChains.step

    def watched_step(self, model, batch, state, key):
        states.append(state)
        return step(self, model, batch, state, key)

    monkeypatch.setattr(PersistentChains, "init", Mock(side_effect=AssertionError))
    monkeypatch.setattr(PersistentChains, "step", watched_step)
    rbm = unpickle("users-objective")
    n_updates = rbm.n_updates_
    rbm.partial_fit(BITS)
    assert type(states[0]) is Chains
    assert states[0].n_steps == n_updates


def test_a_subclass_keeps_its_class_and_its_own_attribute():
    rbm = unpickle("subclass")
    assert (type(rbm), rbm.name_) == (NamedRBM, "fitted on 300 rows")


def test_a_pickled_log_z_scores_its_own_model_and_no_other():
    log_z, rbm = unpickle("LogZ"), unpickle("sml")
    assert_allclose(rbm.score_samples(BITS, log_z=log_z), -rbm.free_energy(BITS) - float(log_z))
    with pytest.raises(ValueError, match="log_z"):
        unpickle("cd").score(BITS, log_z=log_z)


def test_a_pickled_ising_model_and_qubo_still_unpack():
    assert RBM.from_ising(*unpickle("Ising")).components_.shape == (4, 3)
    assert len(tuple(unpickle("Qubo"))) == 2
