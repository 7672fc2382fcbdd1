import dimod
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from rbmkit import RBM
from tests import truth
from tests.random_models import estimator, params_of
from tests.typed_truth import random_model

PARAMS = truth.random_params(4, 3, 2.0)


def test_dimods_energies_are_the_models():
    rbm, states = estimator(PARAMS), truth.all_states(7).astype(int)
    expected = -truth.log_joint(PARAMS).T.ravel()
    assert_allclose(
        dimod.BQM.from_qubo(*rbm.to_qubo()).energies((states, range(7))), expected, atol=1e-9
    )
    spins = 2 * states - 1, range(7)
    assert_allclose(dimod.BQM.from_ising(*rbm.to_ising()).energies(spins), expected, atol=1e-9)


def test_a_round_trip_gives_the_same_model():
    twin = RBM.from_ising(*estimator(PARAMS).to_ising())
    assert_allclose(truth.flatten(params_of(twin)), truth.flatten(PARAMS), atol=1e-6)


def test_named_spins_keep_dimods_distribution():
    h, J = {"x": 0.3, "a": -1.0}, {("a", "x"): 0.7, ("x", "b"): -0.4, ("b", "x"): 1.1}
    spins = 2 * truth.all_states(3).astype(int) - 1
    scores = -dimod.BQM.from_ising(h, J).energies((spins, ["b", "a", "x"])).reshape(2, 4)
    found = RBM.from_ising(h, J, visible=["b", "a"]).score_samples(truth.all_states(2))
    assert_allclose(found, logsumexp(scores, axis=0) - logsumexp(scores), atol=1e-6)


@pytest.mark.parametrize(
    ("J", "zeros"),
    [({(0, 2): 1.0, (1, 2): -0.5}, [(0, 1)]), ({(0, 2): 1.0, (1, 3): -0.5}, [(0, 1)])],
)
def test_a_coupling_of_zero_is_no_edge(J, zeros):
    found, expected = (RBM.from_ising({1: 0.3}, x) for x in (dict.fromkeys(zeros, 0.0) | J, J))
    assert found.to_ising() == expected.to_ising()


def test_a_round_trip_keeps_a_hidden_unit_that_has_no_weights():
    rbm = RBM.from_params([[1.0, 0, 2], [0, 0, 0]], [0.5, 1, 0], [0, -1])
    assert RBM.from_ising(*rbm.to_ising()).to_qubo() == rbm.to_qubo()


def test_what_has_no_such_form_is_refused():
    with pytest.raises(ValueError, match=r"J couples \(1, 2\), which lie in one layer"):
        RBM.from_ising(np.zeros(3), {(0, 1): 1, (0, 2): 1, (1, 2): 1})
    with pytest.raises(ValueError, match="Only a model of Bernoulli units"):
        random_model("bc").to_ising()
