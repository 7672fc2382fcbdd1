"""Samples at an inverse temperature, against sums over the joint energy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from rbmkit import DBM, DBN, RBM, BoltzmannMachine
from tests.deep_truth import DeepTruth, random_arrays
from tests.potts_truth import PottsTruth
from tests.truth import all_states, fit_p_value

GRID = np.linspace(-12, 12, 1201)


@pytest.mark.parametrize("beta", [0, 0.4, 1.7])
@pytest.mark.parametrize("kind", [RBM, DBM, DBN])
def test_layers_of_bits_follow_the_scaled_energy(kind, beta):
    components, intercepts = random_arrays((4, 3) if kind is RBM else (4, 3, 2))
    arrays = (*components, *intercepts) if kind is RBM else (components, intercepts)
    scaled = ([beta * array for array in own] for own in (components, intercepts))
    p = DeepTruth(*scaled, is_directed=kind is DBN).probabilities()
    assert fit_p_value(kind.from_params(*arrays).sample(3000, beta=beta, random_state=0), p) > 1e-4


def test_gibbs_and_given_follow_it_with_couplings_and_labels():
    true = PottsTruth((1, 3, 1), 1.5, n_hidden=2)
    model = BoltzmannMachine.from_params(
        true.J, true.b, true.W.T, true.c, categories=true.categories
    )
    V = true.states
    hidden = np.logaddexp(0, 0.5 * (true.c + V @ true.W)).sum(axis=1)
    p = softmax(0.5 * np.sum(V * (true.b + V @ true.J / 2), axis=1) + hidden)
    swept = model.gibbs(np.zeros((4000, 3), int), 30, beta=0.5, random_state=0)
    assert_allclose(true.units(swept).mean(axis=0), p @ V, atol=0.035)
    given = model.sample(4000, given={0: 1}, beta=0.5, random_state=0)
    assert_allclose(true.units(given).mean(axis=0), (p * V[:, 0]) @ V / (p @ V[:, 0]), atol=0.035)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_gaussian_column_follows_it(rng):
    rbm = RBM(1, visible="gaussian", n_iter=0).fit(rng.normal(5, 2, (50, 1)))
    rbm.components_[...], rbm.intercept_visible_[...], rbm.intercept_hidden_[...] = 1.5, -0.5, 0.3
    p = softmax(0.4 * (-(GRID**2) / 2 - 0.5 * GRID + np.c_[[0, 1]] * (0.3 + 1.5 * GRID))).sum(
        axis=0
    )
    drawn = (rbm.sample(6000, beta=0.4, random_state=0) - rbm.centers_) / rbm.scales_
    assert drawn.mean() == pytest.approx(p @ GRID, abs=0.1)
    assert drawn.var() == pytest.approx(p @ GRID**2 - (p @ GRID) ** 2, 0.08)
    with pytest.raises(ValueError, match="positive beta"):
        rbm.sample(beta=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("hidden", ["gaussian", "drelu"])
def test_continuous_hidden_units_follow_it(hidden, rng):
    X = rng.random((300, 1)) < rng.random((300, 3)) ** 2
    rbm = RBM(1, hidden=hidden, n_iter=40, random_state=0).fit(X)
    rbm.components_[...] = [1.0, -0.7, 0.5]
    shape = {
        "gamma_plus": 1,
        "gamma_minus": 1,
        "theta_plus": 0,
        "theta_minus": 0,
    } | rbm.hidden_params_
    gamma, theta = (
        np.where(GRID > 0, shape[f"{x}_plus"], shape[f"{x}_minus"]) for x in ("gamma", "theta")
    )
    V = all_states(3)
    fields = V @ rbm.components_.T + rbm.intercept_hidden_
    joint = (V @ rbm.intercept_visible_)[:, None] + (fields - theta) * GRID - gamma * GRID**2 / 2
    assert (
        fit_p_value(rbm.sample(6000, beta=2, random_state=0), softmax(2 * joint).sum(axis=1)) > 1e-4
    )


def test_a_verbose_model_shows_the_progress_of_its_samples(capsys):
    BoltzmannMachine.from_ising({}, {(0, 1): 1}).set_params(verbose=1).sample(10)
    shown = capsys.readouterr().err
    assert "testing how well chains mix" in shown
    assert "100%" in shown
