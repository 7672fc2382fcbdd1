"""An objective of one's own, written against the public names alone."""

import numpy as np
import pytest

from rbmkit import RBM
from rbmkit.objectives import free_energy, gibbs, weighted_gradient
from tests import truth
from tests.random_models import params_of


class Persistent:
    def init(self, model, data, key):
        return data.sample(100, key)

    def step(self, model, batch, state, key):
        chains = gibbs(model, state, 2, key)
        weights = np.repeat([1 / len(batch), -1 / len(chains)], [len(batch), len(chains)])
        return weighted_gradient(model, np.vstack([batch, chains]), weights), chains


class Calling:
    def __init__(self, function):
        self.function = function

    def init(self, model, data, key):
        return None

    def step(self, model, batch, state, key):
        return self.function(model, batch)


def test_an_objective_of_one_s_own_recovers_a_planted_model():
    planted = truth.random_params(9, 3, 3.0)
    rbm = RBM(5, method=Persistent(), n_iter=20, random_state=0)
    learned = params_of(rbm.fit(truth.exact_samples(planted, 20_000)))
    p = truth.probabilities(planted)
    assert p @ np.log(p / truth.probabilities(learned)) < 0.015


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda m, v: weighted_gradient(m, v, np.ones(len(v))), TypeError, "gradient, state"),
        (lambda m, v: (np.zeros(3), None), TypeError, "weighted_gradient"),
        (lambda m, v: weighted_gradient(m, v, [1]), ValueError, "one for each"),
        (lambda m, v: weighted_gradient(m, v, v[:, 0] + np.inf), ValueError, "infinity"),
        (lambda m, v: free_energy(m, v / 2), ValueError, "other values than 0 and 1"),
        (lambda m, v: free_energy(m, v[:, 1:]), ValueError, "rows of 4 columns"),
        (lambda m, v: gibbs(m, v, -1, 0), ValueError, "n_steps is -1"),
    ],
)
def test_a_mistake_in_an_objective_is_named(function, error, message):
    with pytest.raises(error, match=message):
        RBM(2, method=Calling(function)).fit(np.eye(4))
