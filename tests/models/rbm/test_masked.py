"""The network of masked cells: its kernel against its twin, and that against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from rbmkit.backends._kernels import Kernels
from rbmkit.core.params import Params
from rbmkit.models.rbm.masked import log_probabilities, mask
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.network import MeanFieldSteps
from rbmkit.models.rbm.network_reference import ReferenceSteps
from rbmkit.models.rbm.predictions import DAMPING, N_STEPS
from rbmkit.units import Layer

LAYER = Layer(["categorical", "bernoulli", "ordinal"], [3, 1, 20])
RATES = np.r_[0.2, 0.3, 0.5, 0.4, np.full(20, 0.05)]


def problem(n_hidden, rng):
    arrays = [rng.normal(size=shape) * n_hidden**-0.4 for shape in [(24, n_hidden), 24, n_hidden]]
    labels, bits = np.eye(3)[rng.integers(0, 3, 37)], rng.random(37) < 0.5
    rows = np.c_[labels, bits, rng.dirichlet([1] * 20, 37)]
    rows[:9, :3] = np.nan
    weights = mask(LAYER, rows, 0)
    assert weights.any(axis=0).all()
    assert not weights[:9, 0].any()
    return Params(*arrays), rows, weights


def true_loss(W, b, c, rows, weights):
    weights, means = weights.repeat(LAYER.sizes, axis=1), RATES
    for _ in range(N_STEPS):
        x = expit(np.where(np.isnan(rows) | (weights > 0), DAMPING * means, rows) @ W + c) @ W.T + b
        means = np.c_[softmax(x[:, :3], axis=1), expit(x[:, 3]), softmax(x[:, 4:], axis=1)]
    logs = rows * np.log(means)
    logs[:, 3] += (1 - rows[:, 3]) * np.log(1 - means[:, 3])
    return -np.nansum(weights * logs)


@pytest.mark.parametrize("n_steps", [1, 2, 4])
@pytest.mark.parametrize("n_hidden", [5, 150])
def test_the_kernel_agrees_with_its_twin(instruction_set, n_hidden, n_steps, rng):
    params, rows, weights = problem(n_hidden, rng)
    model = native_model(params, Kernels(instruction_set, 2), LAYER)
    native = MeanFieldSteps(model, RATES.astype(np.float32), n_steps, DAMPING)
    twin = ReferenceSteps(params, LAYER, RATES, n_steps, DAMPING)
    for own, true in zip(native.means(rows, weights), twin.means(rows, weights), strict=True):
        assert_allclose(own, true, atol=1e-5)
    gradients = (steps.gradient(rows, weights).arrays for steps in (native, twin))
    for own, true in zip(*gradients, strict=True):
        assert_allclose(own, true, 1e-3, 1e-3)


def test_the_gradient_is_that_of_the_loss_through_all_steps(rng):
    params, rows, weights = problem(5, rng)
    steps = ReferenceSteps(params, LAYER, RATES, N_STEPS, DAMPING)
    scores = log_probabilities(LAYER, rows, steps.means(rows, weights)[0], weights)
    assert_allclose(-scores.sum(), true_loss(*params.arrays, rows, weights), 1e-5)
    for array, derivatives in zip(params.arrays, steps.gradient(rows, weights).arrays, strict=True):
        for index in np.ndindex(array.shape):
            losses = []
            for shift in 1e-5, -2e-5:
                array[*index] += shift
                losses.append(true_loss(*params.arrays, rows, weights))
            array[*index] += 1e-5
            assert_allclose(derivatives[index], (losses[0] - losses[1]) / 2e-5, 1e-5, 1e-5)
