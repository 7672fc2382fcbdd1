"""The loss of masked cells, against a plain mean-field loop and its finite differences."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from rbmkit.backends.native import choose_kernels, native_model
from rbmkit.core.params import Params
from rbmkit.inference.mean_field import DAMPING, N_STEPS, MeanField
from rbmkit.objectives.masked import Masking, backpropagate
from rbmkit.units import Layer

LAYER = Layer(["categorical", "bernoulli", "ordinal"], [3, 1, 4])
RATES = np.array([0.2, 0.3, 0.5, 0.4, 0.1, 0.2, 0.3, 0.4])


def true_loss(W, b, c, masking):
    values, is_free, means = masking.values.T, masking.is_free.T > 0, RATES
    for _ in range(N_STEPS):
        x = expit(np.where(is_free, DAMPING * means, values) @ W + c) @ W.T + b
        means = np.c_[softmax(x[:, :3], axis=1), expit(x[:, 3]), softmax(x[:, 4:], axis=1)]
    logs = values * np.log(means)
    logs[:, 3] += (1 - values[:, 3]) * np.log(1 - means[:, 3])
    return -np.sum(masking.weights.T.repeat(LAYER.sizes, axis=1) * logs)


def test_the_gradient_is_that_of_the_loss_through_all_steps(rng):
    arrays = [rng.normal(size=shape) for shape in [(8, 5), 8, 5]]
    rows = np.c_[
        np.eye(3)[rng.integers(0, 3, 30)], rng.random(30) < 0.5, rng.dirichlet([1] * 4, 30)
    ]
    rows[:9, :3] = np.nan
    field = MeanField(native_model(Params(*arrays), choose_kernels(), LAYER), RATES)
    masking = Masking.of(field, rows.astype(np.float32), 0)
    assert masking.weights.any()
    assert not masking.weights[0, :9].any()
    means = field.unroll(masking.values, masking.is_free)[-1].outputs
    assert_allclose(
        -masking.log_probabilities(field, means).sum(), true_loss(*arrays, masking), 1e-5
    )
    gradient = backpropagate(field, masking, masking.weights)
    for array, derivatives in zip(arrays, gradient.arrays, strict=True):
        for index in np.ndindex(array.shape):
            losses = []
            for shift in 1e-5, -2e-5:
                array[index] += shift
                losses.append(true_loss(*arrays, masking))
            array[index] += 1e-5
            assert_allclose(derivatives[index], (losses[0] - losses[1]) / 2e-5, 1e-3, 1e-3)
