"""Each method's update against finite differences of its loss, or its enumerated expectation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

from rbmkit import bits
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.nce import nce_gradient
from rbmkit.objectives.pseudolikelihood import Pseudolikelihood
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from tests import truth
from tests.models import data_of, native

SHAPES = [(5, 3, 1.0), (3, 9, 2.0), (7, 5, 50.0)]


@pytest.fixture(params=SHAPES, ids=str)
def params(request, instruction_set, monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", instruction_set)
    return truth.random_params(*request.param)


def some_rows(params, n_rows, seed):
    return np.random.default_rng(seed).integers(2, size=(n_rows, params.n_visible))


def frequencies(rows):
    return np.bincount(truth.state_numbers(rows), minlength=2 ** rows.shape[1]) / len(rows)


def test_pseudolikelihood_gradient_matches_finite_differences(params):
    rows = some_rows(params, 11, 0)
    states = truth.state_numbers(rows)[:, None]
    flipped = states ^ (1 << np.arange(params.n_visible))

    def loss(params):
        scores = truth.log_scores(params)
        return np.logaddexp(0, scores[flipped] - scores[states]).sum(axis=1).mean()

    model = native(params)
    gradient, _ = Pseudolikelihood().step(model, bits.pack(rows), None, 0)
    assert_allclose(truth.flatten(gradient), truth.finite_differences(loss, params), atol=1e-4)
    assert_allclose(-model.pseudo_log_likelihood(bits.pack(rows)).mean(), loss(params), rtol=1e-5)


@pytest.mark.parametrize("noise_ratio", [1, 3])
def test_nce_gradient_matches_finite_differences(params, noise_ratio):
    noise = truth.random_params(params.n_visible, 2, seed=1)
    log_q = np.log(truth.probabilities(noise))
    rows, samples = some_rows(params, 10, 0), some_rows(params, 10 * noise_ratio, 1)

    def loss(params, normalizer):
        logits = truth.log_scores(params) - normalizer - np.log(noise_ratio) - log_q
        on_data = np.logaddexp(0, -logits[truth.state_numbers(rows)]).sum()
        return (on_data + np.logaddexp(0, logits[truth.state_numbers(samples)]).sum()) / len(rows)

    model = native(params)
    gradient, shift = nce_gradient(model, native(noise), bits.pack(rows), bits.pack(samples))
    normalizer = shift + truth.log_z(noise)
    assert loss(params, normalizer) < minimize_scalar(lambda a: loss(params, a)).fun + 1e-6
    expected = truth.finite_differences(lambda params: loss(params, normalizer), params)
    assert_allclose(truth.flatten(model.dense(gradient)), expected, atol=1e-4)


N_COPIES = 10_000
# Five standard errors of a mean of 10 × N_COPIES values in [0, 1].
SAMPLING_ERROR = 5 * 0.5 / np.sqrt(10 * N_COPIES)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_cd_update_matches_its_enumerated_expectation(params, n_steps):
    rows, model = some_rows(params, 10, 0), native(params)
    batch = bits.pack(np.tile(rows, (N_COPIES, 1)))
    gradient, _ = ContrastiveDivergence(n_steps).step(model, batch, None, 1)
    start = frequencies(rows)
    end = start @ np.linalg.matrix_power(truth.transition_matrix(params), n_steps)
    expected = truth.expected_energy_gradient(params, start - end)
    assert_allclose(truth.flatten(model.dense(gradient)), expected, atol=SAMPLING_ERROR)


def test_sml_updates_match_their_enumerated_expectations(params):
    rows, model = some_rows(params, 10, 0), native(params)
    data, objective = data_of(rows), StochasticMaximumLikelihood(2, 10 * N_COPIES)
    states = truth.all_states(params.n_visible)
    chains = np.where(states, data.base_rates, 1 - data.base_rates).prod(axis=1)
    state = objective.init(model, data, 0)
    for key in (1, 2, 3):
        gradient, state = objective.step(model, bits.pack(rows), state, key)
        chains = chains @ np.linalg.matrix_power(truth.transition_matrix(params), 2)
        expected = truth.expected_energy_gradient(params, frequencies(rows) - chains)
        assert_allclose(truth.flatten(model.dense(gradient)), expected, atol=SAMPLING_ERROR)


def test_sml_with_long_chains_follows_the_likelihood_gradient():
    params = truth.random_params(5, 3)
    rows, model = some_rows(params, 10, 0), native(params)
    objective = StochasticMaximumLikelihood(30, 10 * N_COPIES)
    gradient, _ = objective.step(model, bits.pack(rows), objective.init(model, data_of(rows), 0), 1)
    expected = truth.finite_differences(
        lambda params: -frequencies(rows) @ np.log(truth.probabilities(params)), params
    )
    assert_allclose(truth.flatten(model.dense(gradient)), expected, atol=SAMPLING_ERROR)
