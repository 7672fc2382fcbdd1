"""Runs of bits that exclude each other: how they are found, and what they are given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rbmkit import BoltzmannMachine
from rbmkit.models.boltzmann.exclusive import runs_in_couplings, runs_in_rows
from rbmkit.units import Layer

SHARES = [0.6, 0.3, 0.1]


def coded(rng, n_rows=3000):
    """Two free bits, a one-hot code, a code with its first label dropped, and two rare bits."""
    whole = np.eye(3)[rng.choice(3, n_rows, p=SHARES)]
    dropped = np.eye(4)[rng.integers(4, size=n_rows), 1:]
    rare = np.eye(n_rows, 2)
    return np.c_[rng.random((n_rows, 2)) < 0.5, whole, dropped, rng.random(n_rows) < 0.5, rare]


def test_codes_are_found_among_other_bits_and_missing_values(rng):
    X = coded(rng)
    X[:2, 8] = 1
    X[2:][rng.random((len(X) - 2, X.shape[1])) < 0.1] = np.nan
    assert runs_in_rows(X, Layer.binary(11)) == [slice(2, 5), slice(5, 8)]


def test_the_first_model_draws_each_code_as_one_column(rng):
    X = coded(rng)
    machine = BoltzmannMachine(n_components=1, n_iter=0, random_state=0).fit(X)
    assert runs_in_couplings(machine.couplings_, Layer.binary(11)) == [slice(2, 5), slice(5, 8)]
    rows = machine.sample(20_000, random_state=0)
    assert np.mean(rows[:, 2:5].sum(axis=1) == 1) > 0.999
    assert_allclose(rows[:, 2:8].mean(axis=0), X[:, 2:8].mean(axis=0), atol=0.03)


def test_a_run_needs_every_pair_of_its_bits_to_be_exclusive():
    J = np.zeros((6, 6))
    for i, j in [(0, 1), (1, 2), (3, 4), (4, 5), (3, 5)]:
        J[i, j] = J[j, i] = -9
    assert runs_in_couplings(J, Layer.binary(6)) == [slice(0, 2), slice(3, 6)]
    assert runs_in_couplings(J, Layer(["bernoulli"] * 3 + ["categorical"], [1, 1, 1, 3])) == [
        slice(0, 2)
    ]


def test_a_whole_code_is_preferred_to_a_run_that_begins_earlier(rng):
    labels = rng.integers(12, size=1000)
    flag = (labels >= 6) & (rng.random(1000) < 0.9)
    rare = rng.permutation(1000) < 18
    X = np.c_[flag, np.eye(12)[labels], rare, ~rare]
    assert runs_in_rows(X, Layer.binary(15)) == [slice(1, 13), slice(13, 15)]


def test_a_long_code_is_sampled_as_one(rng):
    X = np.eye(400)[rng.permutation(3000) % 400]
    machine = BoltzmannMachine(n_components=2, n_iter=0, random_state=0).fit(X)
    rows = machine.gibbs(X[[0] * 500], 3, random_state=0)
    assert np.mean(rows.sum(axis=1) == 1) > 0.99
    assert np.mean(rows.argmax(axis=1) >= 200) == pytest.approx(0.5, abs=0.1)


def test_a_warm_start_frees_the_bits_that_new_rows_no_longer_exclude(rng):
    machine = BoltzmannMachine(n_components=2, n_iter=2, random_state=0).fit(coded(rng))
    X = rng.random((1000, 11)) < 0.5
    machine.set_params(warm_start=True, n_iter=100).fit(X)
    assert machine.score(X) == pytest.approx(-11 * np.log(2), abs=0.1)
