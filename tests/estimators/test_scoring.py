"""A score is repeatable, and never stale."""

import pickle

import numpy as np
import pytest

from rbmkit import RBM
from tests import truth
from tests.random_models import estimator, params_of

ROWS = truth.all_states(6)


def test_an_unseeded_model_scores_the_same_on_every_call(digits):
    rbm = RBM(40, n_iter=5).fit(digits.train)
    unscored = pickle.loads(pickle.dumps(rbm))
    assert rbm.log_partition().method == "ais"
    assert rbm.score(digits.test) == rbm.score(digits.test) == unscored.score(digits.test)
    assert rbm.log_partition(random_state=1).value != rbm.log_partition().value


def test_an_edit_of_the_parameters_is_seen():
    rbm = estimator(truth.random_params(6, 3))
    for edit in (
        lambda: rbm.components_.__imul__(2),
        lambda: rbm.intercept_hidden_.fill(1),
        lambda: setattr(rbm, "components_", np.ones((3, 6))),
        lambda: setattr(rbm, "intercept_visible_", [1, 2, 3, -1, -2, -3]),
    ):
        before = rbm.score(ROWS)
        edit()
        expected = np.log(truth.probabilities(params_of(rbm))).mean()
        assert before != rbm.score(ROWS) == pytest.approx(expected, abs=1e-5)


def test_from_params_copies_its_arrays():
    params = truth.random_params(6, 3)
    rbm, expected = estimator(params), truth.log_z(params)
    params.weights.fill(0)
    assert rbm.log_partition().value == pytest.approx(expected, abs=1e-5)


def test_a_log_z_of_another_model_is_refused():
    rbm = estimator(truth.random_params(6, 3))
    log_z = rbm.log_partition()
    assert rbm.score(ROWS, log_z=log_z) == rbm.score(ROWS, log_z=log_z.value) == rbm.score(ROWS)
    with pytest.raises(ValueError, match="another model"):
        rbm.partial_fit(ROWS).score(ROWS, log_z=log_z)


def test_a_probability_above_one_is_reported():
    with pytest.warns(UserWarning, match="probability above 1"):
        estimator(truth.random_params(6, 3)).score(ROWS, log_z=-10.0)


def test_a_model_holds_no_training_rows(rng):
    X = rng.integers(2, size=(300, 256), dtype=np.uint8)
    saved = pickle.dumps(RBM(8, n_iter=3).fit(X))
    for row in X:
        assert row.tobytes() not in saved
        assert np.packbits(row, bitorder="little").tobytes() not in saved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "guess"}, "'method' parameter must be 'auto' or"),
        ({"n_steps": 0}, "'n_steps'"),
        ({"n_chains": 1}, "'n_chains'"),
        ({"method": "bridge", "n_steps": 5}, "takes no n_steps"),
        ({"data": np.ones((2, 3))}, "data has 3 columns"),
    ],
)
def test_bad_arguments_of_log_partition_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator(truth.random_params(6, 3)).log_partition(**arguments)
