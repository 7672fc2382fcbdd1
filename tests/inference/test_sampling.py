"""Samples against enumerated probabilities."""

import numpy as np
import pytest

from rbmkit import RBM
from rbmkit.backends.protocols import Base
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.inference import tempering
from tests import truth
from tests.random_models import estimator, native, two_modes, unpacked

N_CHAINS = 100_000


def p_value_of_chains(sampled, claimed):
    rows = native(sampled).gibbs(bits.zeros(N_CHAINS, sampled.n_visible), 40, 1)
    return truth.fit_p_value(unpacked(rows, sampled), truth.probabilities(claimed))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(6, 5), (3, 11)])
def test_the_sampler_passes_a_test_that_a_biased_one_fails(instruction_set, monkeypatch, shape):
    monkeypatch.setenv("RBMKIT_ISA", instruction_set)
    params = truth.random_params(*shape)
    biased = Params(params.weights, params.visible_bias + 0.03, params.hidden_bias)
    assert p_value_of_chains(params, params) > 1e-3
    assert p_value_of_chains(biased, params) < 1e-6


@pytest.mark.parametrize("scale", [3, 50])
def test_a_sweep_leaves_exact_samples_exact(scale):
    params = truth.random_params(7, 5, scale)
    rows = estimator(params).gibbs(truth.exact_samples(params, N_CHAINS), 3, random_state=0)
    p = truth.probabilities(params)
    if p.max() > 1 - 1 / N_CHAINS:
        assert np.mean(truth.state_numbers(rows) == p.argmax()) > 0.9999
    else:
        assert truth.fit_p_value(rows, p) > 1e-3


@pytest.mark.parametrize("params", [truth.random_params(6, 4, 2), two_modes(6, 4, 1.3, 1.0)])
def test_sample_follows_the_model(params):
    rbm = estimator(params)
    assert rbm.diagnose_mixing().mixed
    assert truth.fit_p_value(rbm.sample(20_000, random_state=0), truth.probabilities(params)) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("data", [None, np.zeros((20, 12))], ids=["no data", "data in one mode"])
def test_sample_weighs_modes_that_gibbs_chains_cannot_cross(data):
    params = two_modes(12, 8, 4.0, log_odds=1.5)
    rbm = estimator(params, data)
    assert not rbm.diagnose_mixing().mixed
    share = rbm.sample(4000, random_state=0).mean()
    assert share == pytest.approx(1 / (1 + np.exp(-1.5)), abs=0.025)


def test_sampling_is_fresh_unless_seeded():
    rbm = estimator(truth.random_params(20, 4))
    assert (rbm.sample(9, random_state=3) == rbm.sample(9, random_state=3)).all()
    assert (rbm.sample(9) != rbm.sample(9)).any()


def test_tempered_samples_follow_the_model():
    params = truth.random_params(6, 4, 2)
    rows = estimator(params).set_params(n_temperatures=4).sample(10_000, random_state=0)
    assert truth.fit_p_value(rows, truth.probabilities(params)) > 1e-3


def test_tempering_crosses_between_modes_on_a_ladder_that_evens_out():
    params = two_modes(12, 8, 4.0, log_odds=1.5)
    model = native(params)
    base = Base(np.zeros(12), model.visible, np.zeros(8))
    ladder = tempering.settle(model, base, bits.pack(np.zeros((1, 12))), 12, key=0)
    rows = unpacked(np.concatenate(tempering.draw(model, ladder, 4000, key=1)), params)
    assert rows.mean() == pytest.approx(1 / (1 + np.exp(-1.5)), abs=0.04)
    assert ladder.swap_rates.min() > 0.6 * ladder.swap_rates.max()


@pytest.mark.slow
@pytest.mark.parametrize("n_temperatures", [6, 12])
def test_tempered_samples_visit_each_mode_in_proportion(n_temperatures):
    rbm = estimator(two_modes(12, 8, 4.0, log_odds=1.5), np.eye(20, 12))
    share = rbm.set_params(n_temperatures=n_temperatures).sample(4000, random_state=0).mean()
    assert share == pytest.approx(1 / (1 + np.exp(-1.5)), abs=0.03)
    assert len(rbm.diagnose_mixing().swap_rates) == n_temperatures - 1


def test_a_ladder_that_is_too_short_is_reported():
    rbm = estimator(two_modes(40, 30, 4.0)).set_params(n_temperatures=2)
    with pytest.warns(UserWarning, match="swap only.*Raise n_temperatures"):
        rbm.sample(5, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("log_odds", [-2, 0, 2])
def test_a_mode_that_no_hot_chain_leads_to_is_sampled_in_proportion(log_odds):
    W, b = np.full((60, 1), 12.0), np.full(60, -2.0)
    c = log_odds + 60 * np.logaddexp(0, -2) - 60 * np.logaddexp(0, 10)
    rbm = estimator(Params(W, b, np.array([c]))).set_params(n_temperatures=30)
    share = (rbm.sample(1000, random_state=0).mean(axis=1) > 0.9).mean()
    assert share == pytest.approx(1 / (1 + np.exp(-log_odds)), abs=0.05)


def test_no_sample_comes_from_a_trap_that_few_starts_fall_into():
    W = [
        [-11, 11, -11, -4, 1, 18, 7, -6, 11, -4, -10, 2, -1, 7, -8],
        [2, 5, 1, -2, -9, 7, 0, 3, -5, -2, -12, -1, 6, -1, 7],
        [2, 12, -3, -18, 3, -3, -11, 5, 2, 3, -4, 1, 1, 17, -8],
    ]
    b = [0, 4, -17, -16, 22, -18, 6, -8, -8, -20, -9, 8, -14, 6, 3]
    shapes = {
        "gamma_plus": [2.43, 0.75, 0.19],
        "gamma_minus": [4.52, 0.26, 0.62],
        "theta_plus": [1.8, 2.2, -1.7],
        "theta_minus": [-0.1, -0.5, 2.4],
    }
    rbm = RBM.from_params(
        np.divide(W, 10), np.divide(b, 10), [2.0, -0.5, 1.3], hidden="drelu", hidden_params=shapes,
        categories=[list(range(n)) for n in (3, 4, 5, 3)],
    )  # fmt: skip
    for seed in range(3):
        assert rbm.score_samples(rbm.sample(4000, random_state=seed)).min() > -30
