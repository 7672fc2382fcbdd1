"""Each method's update against finite differences of its loss, or its enumerated expectation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp

from rbmkit.core import bits
from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Params
from rbmkit.objectives import flips
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.mpf import MinimumProbabilityFlow
from rbmkit.objectives.nce import nce_gradient
from rbmkit.objectives.pseudolikelihood import Pseudolikelihood
from rbmkit.objectives.ratio_matching import RatioMatching
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.objectives.tempered import TemperedMaximumLikelihood
from tests import truth
from tests.random_models import data_of, native, two_modes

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


def likelihood_gradient(params, rows):
    p = truth.probabilities(params)
    return truth.expected_energy_gradient(params, frequencies(rows) - p)


def block_gradient(params, rows, sets):
    objective = Pseudolikelihood(Blocks.of(sets, params.n_visible))
    return truth.flatten(objective.step(native(params), bits.pack(rows), None, 0)[0])


def test_singleton_blocks_are_the_plain_pseudolikelihood(params):
    rows = some_rows(params, 11, 0)
    plain, _ = Pseudolikelihood().step(native(params), bits.pack(rows), None, 0)
    singletons = [[unit] for unit in range(params.n_visible)]
    assert_allclose(block_gradient(params, rows, singletons), truth.flatten(plain), atol=1e-4)


def test_one_block_of_everything_is_the_likelihood(params):
    rows, everything = some_rows(params, 11, 0), [range(params.n_visible)]
    expected = likelihood_gradient(params, rows)
    assert_allclose(block_gradient(params, rows, everything), expected, atol=1e-4)


def test_overlapping_blocks_match_finite_differences(params):
    rows, sets = some_rows(params, 11, 0), [[0, 1], [2], [2, 0, 1], [1, params.n_visible - 1]]
    states, every = truth.state_numbers(rows), np.arange(2**params.n_visible)

    def loss(params):
        scores, total = truth.log_scores(params), 0
        for block in sets:
            agrees_outside = (states[:, None] ^ every) & ~sum(1 << unit for unit in block) == 0
            total += logsumexp(np.where(agrees_outside, scores, -np.inf), axis=1) - scores[states]
        return total.mean()

    expected = truth.finite_differences(loss, params)
    assert_allclose(block_gradient(params, rows, sets), expected, atol=1e-4)


FLIP_LOSSES = [
    (RatioMatching(), lambda log_odds: expit(log_odds) ** 2),
    (MinimumProbabilityFlow(), lambda log_odds: np.exp(log_odds / 2)),
]


@pytest.mark.parametrize(("objective", "of_flip"), FLIP_LOSSES)
def test_flip_losses_match_finite_differences(objective, of_flip, monkeypatch):
    params = truth.random_params(6, 3)
    rows, model = some_rows(params, 11, 0), native(params)
    states = truth.state_numbers(rows)[:, None]

    def loss(params):
        scores = truth.log_scores(params)
        return of_flip(scores[states ^ (1 << np.arange(6))] - scores[states]).sum(axis=1).mean()

    def gradient(key):
        return truth.flatten(model.dense(objective.step(model, rows, None, key)[0]))

    expected = truth.finite_differences(loss, params)
    assert_allclose(gradient(0), expected, atol=1e-4)
    monkeypatch.setattr(flips, "MAX_FLIPS", 4)
    sampled = np.array([gradient(key) for key in range(900)])
    assert (abs(sampled.mean(axis=0) - expected) < 4.5 * sampled.std(axis=0) / 30).all()


def test_nce_gradient_approaches_likelihood_gradient_as_noise_grows():
    params = truth.random_params(5, 3)
    rows, model = some_rows(params, 8, 0), native(params)
    # Uniform noise, so that equally many copies of each state stand for it exactly.
    noise = native(Params(np.zeros((5, 1)), np.zeros(5), np.zeros(1)))
    errors = []
    for n_copies in (1, 10, 100, 1000):
        samples = bits.pack(np.tile(truth.all_states(5), (n_copies, 1)))
        gradient, shift = nce_gradient(model, noise, bits.pack(rows), samples)
        errors.append(abs(truth.flatten(model.dense(gradient)) - likelihood_gradient(params, rows)))
    largest = np.max(errors, axis=1)
    assert (largest[1:] < largest[:-1] / 4).all()
    assert largest[-1] < 1e-3
    # The normaliser that was solved for does make the parameters normalised ones.
    assert shift + 6 * np.log(2) == pytest.approx(truth.log_z(params), abs=1e-3)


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


@pytest.mark.slow
def test_tempering_follows_the_likelihood_gradient_where_plain_chains_are_stuck():
    params = two_modes(10, 6, 3.0, log_odds=2.0)
    rows, model = np.tri(11, 10, -1), native(params)

    def error(objective):
        state = objective.init(model, data_of(rows), 0)
        for key in range(400):
            gradient, state = objective.step(model, bits.pack(rows), state, key)
        return abs(truth.flatten(model.dense(gradient)) - likelihood_gradient(params, rows)).max()

    assert error(StochasticMaximumLikelihood(1, 2000)) > 0.3
    assert error(TemperedMaximumLikelihood(1, 2000, 8)) < 0.04
