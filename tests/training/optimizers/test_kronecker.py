"""The natural gradient for large batches."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import RBM
from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import WeightedRows
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.starting import spread_params
from rbmkit.objectives.protocol import contrast_weights
from rbmkit.training.optimizers import kronecker
from rbmkit.training.optimizers.kronecker import KroneckerGradient
from rbmkit.training.optimizers.protocol import Update
from rbmkit.units import Layer


@pytest.fixture
def model(rng):
    params = Params(rng.normal(size=(7, 4)), rng.normal(size=7), rng.normal(size=4))
    return native_model(params, choose_kernels())


@pytest.mark.parametrize("size", [1, 32, 33, 150])
def test_the_inverse_is_that_of_lapack(size, model, rng):
    matrix = np.cov(rng.random((size, 400)) < 0.3).reshape(size, size) + 0.01 * np.eye(size)
    found = kronecker.inverse(model, np.float32(matrix))
    assert_allclose(found, np.linalg.inv(matrix), atol=1e-3)


def first_step(model, rate, rng):
    """The rows, their hidden means and weights, the base rates, and the change of the model."""
    v = np.float32(np.r_[rng.random((60, 7)) < 0.3, rng.random((40, 7)) < 0.6])
    rows, weights = bits.pack(v), contrast_weights(60, 40)
    h, before = model.features(rows), model.params.map(np.copy)
    optimizer = KroneckerGradient(rate, 0.01)
    update = Update(rows[:60], v[:60].mean(axis=0), 1, 0)
    optimizer.step(model, WeightedRows(rows, h, weights), optimizer.init(model), update)
    return v, h, weights, update.base_rates, model.params.map(np.subtract, before)


def test_a_step_solves_the_system_of_the_kronecker_product(model, rng):
    W = model.params.weights.copy()
    v, h, weights, mu, change = first_step(model, 0.1, rng)
    eta = h[:60].mean(axis=0)
    u, z = v - mu, h - eta
    A = u.T @ u / 100 + kronecker.VISIBLE_DAMPING * np.eye(7)
    B = z.T @ z / 100 + np.diag(np.mean(h * (1 - h), axis=0) + kronecker.HIDDEN_DAMPING)
    rate = 0.1 / kronecker.WARM_UP * (1 - kronecker.MOMENTUM)
    ascent = (u.T * weights @ z - 0.01 * W).ravel()
    step = rate * np.linalg.solve(np.kron(A, B), ascent).reshape(7, 4)
    assert_allclose(change.weights, step, atol=2e-6)
    b = rate * np.linalg.solve(A, weights @ u) - step @ eta
    assert_allclose(change.visible_bias, b, atol=2e-6)
    c = rate * np.linalg.solve(B, weights @ z) - mu @ step
    assert_allclose(change.hidden_bias, c, atol=2e-6)


def test_a_step_has_a_greatest_length_whatever_the_rate(model):
    changes = [
        first_step(model.with_params(model.params), rate, np.random.default_rng(1))[-1].weights
        for rate in (1e3, 1e6)
    ]
    assert changes[0].any()
    assert_allclose(*changes)


def test_large_batches_learn_in_as_many_epochs_as_small_ones(digits):
    X = np.tile(digits.train, (8, 1))
    options = {"n_iter": 40, "early_stopping": False, "weight_decay": 2e-3, "sampler": "gibbs"}

    def score(**settings):
        rbm = RBM(16, gibbs_steps=3, random_state=0, **options, **settings)
        return rbm.fit(X, sample_weight=np.full(len(X), 1.5)).score(digits.train)

    assert score(batch_size=1000) > score(batch_size=100) - 0.3


@pytest.mark.parametrize(
    ("settings", "is_taken"),
    [
        ({}, True),
        ({"optimizer": "natural", "learning_rate": 0.3}, True),
        ({"batch_size": 200}, False),
        ({"n_chains": 50}, False),
        ({"learning_rate": 0.01}, False),
        ({"l1": 1e-4}, False),
        ({"optimizer": "adam"}, False),
        ({"method": "cd"}, False),
    ],
    ids=str,
)
def test_it_is_the_default_for_large_batches_unless_a_setting_needs_adam(
    settings, is_taken, digits
):
    rbm = RBM(8, n_iter=1, **{"batch_size": 500} | settings).fit(digits.train)
    assert isinstance(rbm._state.training.optimizer, KroneckerGradient) == is_taken
    assert (rbm.optimizer_ == "natural") == is_taken


def test_neither_threads_nor_a_pickle_change_a_continued_fit(rng):
    X = np.where(rng.random((900, 150)) < 0.05, np.nan, rng.random((900, 150)) < 0.3)
    options = {"n_iter": 3, "batch_size": 450, "warm_start": True, "random_state": 0}
    one = RBM(70, n_threads=1, **options).fit(X)
    three = pickle.loads(pickle.dumps(RBM(70, n_threads=3, **options).fit(X)))
    assert_array_equal(one.fit(X).components_, three.fit(X).components_)
    assert three._state.training.optimizer_state.n_steps == 12


@pytest.mark.parametrize("n_hidden", [4, 500, 5000])
def test_the_first_weights_saturate_neither_layer(n_hidden, digits):
    rates = digits.train.mean(axis=0).clip(0.01, 0.99)
    W = spread_params(Layer.binary(64), rates, n_hidden, 0).weights
    assert np.mean(rates * (1 - rates) @ W**2) < 1.2
    assert np.mean(np.sum(W**2, axis=1) / 4) < 1.2
