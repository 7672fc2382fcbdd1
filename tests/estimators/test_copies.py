"""Copied records count once, and samples that copy rows are reported."""

import numpy as np
import pytest

from rbmkit import RBM, BoltzmannMachine
from rbmkit.core import bits
from rbmkit.data.copies import copied_share
from rbmkit.units import Layer


def records(rng, n_distinct, n_copies):
    distinct = rng.random((n_distinct, 100)) < 0.5
    return distinct, rng.permutation(distinct.repeat(n_copies, axis=0))


@pytest.mark.parametrize("model", [RBM(32), BoltzmannMachine()], ids=repr)
def test_copied_records_are_not_memorised(model, rng):
    distinct, X = records(rng, 40, 10)
    model.set_params(random_state=0).fit(X)
    kept = bits.unpack(model._state.seeds.chains, 100)
    assert (kept[:, None] != distinct).sum(axis=2).min() > 10
    assert model.check_fit(X).copied_share == 0


def test_a_record_is_held_out_with_all_of_its_copies(rng):
    _, X = records(rng, 400, 3)
    history = (
        RBM(64, n_iter=150, weight_decay=0, early_stopping=True, random_state=0).fit(X).history_
    )
    # No model gives unseen random rows more than coin flips do.
    assert history["validation_log_likelihood"].max() < 100 * np.log(0.5) + 0.5
    assert history["log_likelihood"].max() > 100 * np.log(0.5) + 2


@pytest.mark.parametrize(
    ("n_centres", "n_bits", "noise"), [(1, 8, 0.3), (2, 100, 0.005), (8, 60, 0)]
)
def test_rows_that_repeat_by_chance_all_count(n_centres, n_bits, noise, rng):
    centres = rng.random((n_centres, n_bits)) < 0.5
    X = centres[rng.integers(n_centres, size=1000)] ^ (rng.random((1000, n_bits)) < noise)
    assert RBM(2, n_iter=0).fit(X)._state.counts.n_rows == 1000


def test_copies_keep_their_share_of_the_distribution(rng):
    distinct, X = records(rng, 200, 1)
    X = np.r_[X, distinct[distinct[:, 0]].repeat(2, axis=0)]
    counts = RBM(2, n_iter=0).fit(X)._state.counts
    assert counts.n_rows == pytest.approx(200)
    np.testing.assert_allclose(counts.sums / counts.total_weight, X.mean(axis=0))


@pytest.mark.filterwarnings("ignore:The samples may not follow")
def test_check_fit_reports_a_model_that_stores_its_rows(rng):
    distinct, X = records(rng, 12, 10)
    spins = 2.0 * distinct - 1
    # Each hidden unit is on only near its own row, and then holds the visible units there.
    biases = 150 - 10 * distinct.sum(axis=1)
    rbm = RBM.from_params(10 * spins, np.zeros(100), biases, data=X)
    check = rbm.check_fit(X)
    assert check.copied_share > 0.9
    assert not check.passed
    assert "copy a row" in check.message


def test_uneven_and_incomplete_repeats_count_once(rng):
    distinct, _ = records(rng, 500, 1)
    X = np.r_[distinct, distinct[:10].repeat(15, axis=0)].astype(float)
    X[np.arange(500, 650, 2), rng.integers(100, size=75)] = np.nan
    assert RBM(2, n_iter=0).fit(X)._state.counts.n_rows == pytest.approx(500)


def test_blanks_and_typing_errors_among_the_rows_do_not_hide_copies(rng):
    distinct, X = records(rng, 40, 10)
    X = np.float32(X ^ (rng.random(X.shape) < 0.005))
    X[rng.random(X.shape) < 0.01] = X[0, 1:] = np.nan
    assert copied_share(Layer.binary(100), X, np.float32(distinct)) == 1
    assert copied_share(Layer.binary(100), X, np.float32(rng.random((300, 100)) < 0.5)) == 0


def test_neither_copies_nor_weights_make_a_rows_own_number_a_heap(rng):
    X = rng.integers(30_000, 200_000, (300, 12))
    for rows, weights in (np.tile(X, (3, 1)), None), (X, rng.integers(50, 500, 300)):
        rbm = RBM(2, visible="auto", n_iter=0).fit(rows, sample_weight=weights)
        assert not any(column.bins.heaps for column in rbm._state.schema.columns)
