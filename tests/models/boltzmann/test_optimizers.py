"""The steps of a machine with hidden units, against their equations."""

import numpy as np
from numpy.testing import assert_allclose

from rbmkit.backends.protocols import WeightedRows
from rbmkit.core import bits
from rbmkit.models.boltzmann.general import parts_of
from rbmkit.models.boltzmann.optimizers import CoupledAdam, Couplings
from rbmkit.objectives.protocol import contrast_weights
from rbmkit.training.optimizers.protocol import Update
from tests.models.boltzmann.test_model import model_of
from tests.potts_truth import PottsTruth


def test_the_gradient_is_that_of_the_likelihood(instruction_set):
    true = PottsTruth((1, 3, 1, 2), n_hidden=3)
    model, rows = model_of(true, instruction_set), bits.pack(true.states)
    data = np.random.default_rng(0).dirichlet(np.ones(len(rows)))
    found = parts_of(model.dense(WeightedRows(rows, model.features(rows), data - true.p)))
    for array, derivatives in zip((true.J, true.b, true.W, true.c), found, strict=True):
        for index in np.ndindex(array.shape):
            losses = []
            for shift in 1e-5, -1e-5:
                array[index] += shift
                losses.append(-data @ np.log(true.p))
                array[index] -= shift
            # Each of a coupling's two entries gets the gradient of both.
            factor = 2 if array is true.J else 1
            assert_allclose(derivatives[index], factor * -np.diff(losses)[0] / 2e-5, atol=1e-5)


def test_the_first_moments_are_the_centred_gradient_with_its_penalties(instruction_set, rng):
    true = PottsTruth((1, 3, 1, 2), n_hidden=20)
    model = model_of(true, instruction_set)
    model.connections = bits.pack(np.c_[true.is_between, np.ones(true.W.shape, bool)])
    v = true.states[rng.integers(len(true.states), size=60)]
    h = 1 / (1 + np.exp(-true.c - v @ true.W))
    weights, mu = contrast_weights(30, 30), true.p @ true.states
    adam = CoupledAdam(0.01, 0.1, couplings=Couplings(gain=3, l1=0.5, reach=0.7, min_variance=0))
    state = adam.init(model)
    rows = bits.pack(v)
    adam.step(
        model, WeightedRows(rows, model.features(rows), weights), state, Update(rows[:30], mu, 1, 0)
    )

    centred, lam = v - mu, state.hidden_offset[len(mu) :]
    slopes = 0.5 * np.sqrt(np.outer(mu * (1 - mu), mu * (1 - mu))) / (1 + (true.J / 0.7) ** 2)
    by_J = (slopes * np.sign(true.J) - centred.T * weights @ centred) * true.is_between
    by_W = 0.1 * true.W - centred.T * weights @ (h - lam)
    assert_allclose(state.moments.first.weights, (1 - adam.BETA1) * np.c_[by_J, by_W], atol=1e-5)
    J, _, W, _ = parts_of(model.params)
    assert_allclose(J - true.J, -0.03 * by_J / np.hypot(by_J, adam.EPSILON), atol=1e-4)
    assert_allclose(W - true.W, -0.01 * by_W / np.hypot(by_W, adam.EPSILON), atol=1e-4)
    assert np.array_equal(J, J.T)
    assert not model.params.hidden_bias[: len(mu)].any()
