"""NCE against a user's noise."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from rbmkit import RBM
from tests import truth
from tests.random_models import estimator, params_of

PLANTED = truth.random_params(7, 3, 2.0)
ROWS = truth.exact_samples(PLANTED, 20_000)


class Coins:
    def __init__(self, n_units, rate=0.5):
        self.n_units, self.rate = n_units, rate

    def sample(self, n_samples, random_state=None):
        return np.random.default_rng(random_state).random((n_samples, self.n_units)) < self.rate

    def score_samples(self, X):
        return np.log(np.where(X, self.rate, 1 - self.rate)).sum(axis=1)


def divergence(rbm):
    p = truth.probabilities(PLANTED)
    return p @ np.log(p / truth.probabilities(params_of(rbm)))


@pytest.mark.slow
@pytest.mark.parametrize("noise_ratio", [0.5, 5])
@pytest.mark.parametrize("noise", [Coins(7, 0.4), estimator(truth.random_params(7, 2, seed=1))])
def test_the_model_is_recovered_whatever_the_noise(noise, noise_ratio):
    rbm = RBM(4, method="nce", noise=noise, noise_ratio=noise_ratio, n_iter=15, random_state=0)
    assert divergence(clone(rbm).fit(ROWS)) < 0.015


def test_with_fixed_noise_the_normaliser_tends_to_log_z():
    rbm = RBM(4, method="nce", noise=Coins(7), batch_size=2000, noise_ratio=2, random_state=0)
    state = rbm.set_params(n_iter=40, learning_rate=0.05).fit(ROWS)._state.training
    log_z = truth.log_z(state.model.params)
    assert abs(log_z) > 1
    assert state.objective_state.log_normalizer == pytest.approx(log_z, abs=0.08)


def test_a_pickled_model_goes_on_with_its_noise():
    rbm = RBM(4, method="nce", noise=Coins(7), random_state=0).partial_fit(ROWS[:500])
    twin = pickle.loads(pickle.dumps(rbm))
    for model in (rbm, twin):
        model.partial_fit(ROWS[500:1000])
    assert (rbm.components_ == twin.components_).all()


def test_separated_classes_are_reported(rng):
    rows = np.repeat(rng.integers(2, size=(500, 3)), 30, axis=1)
    with pytest.warns(ConvergenceWarning, match="separated.*noise='adaptive'"):
        RBM(8, method="nce", noise="independent", n_iter=90, weight_decay=1e-4, random_state=0).fit(
            rows
        )


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (Coins(6), r"noise.sample has shape.*7 columns"),
        (estimator(truth.random_params(6, 2)), "noise has 6 visible units"),
        (Coins(7, np.nan), "finite log-probability"),
    ],
)
def test_bad_noise_is_refused(noise, message):
    with pytest.raises(ValueError, match=message):
        RBM(4, method="nce", noise=noise).fit(ROWS)


def test_noise_that_is_not_fitted_is_refused():
    with pytest.raises(NotFittedError, match="noise is not fitted"):
        RBM(4, method="nce", noise=RBM()).fit(ROWS)
