"""The imputer: close fills, calibrated draws, early stopping, and pipelines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from benchmarks.tables.measures import coverage
from rbmkit import RBM, RBMClassifier, RBMImputer


def test_a_closely_tied_column_is_filled_closely(rng):
    x = rng.uniform(-2, 2, 600)
    X = np.c_[x, 2 * x + 0.05 * rng.normal(size=len(x))]
    holed = np.r_[X[:500], X[500:] * [1, np.nan]]
    filled = RBMImputer(random_state=0).fit_transform(holed)
    assert np.sqrt(np.mean((filled - X)[500:, 1] ** 2)) < 0.07


def test_draws_are_calibrated_and_keep_the_ties_between_missing_values(rng):
    common = rng.normal(size=(1500, 1))
    X = np.c_[common + 0.5 * rng.normal(size=(1500, 2)), rng.poisson(np.exp(common))]
    holed = np.where(is_hidden := rng.random(X.shape) < 0.25, np.nan, X)
    rbm = RBMImputer(32, random_state=0).fit(holed).rbm_
    stderr = np.sqrt(0.9 * 0.1 / is_hidden.sum())
    covered = coverage(rbm.impute(holed, n_draws=19), X, is_hidden, rng)
    assert covered == pytest.approx(0.9, abs=4 * stderr)
    pairs = rbm.impute([[np.nan] * 3], n_draws=1000)[:, 0]
    # The truth is 0.8. The fit shrinks it to 0.72, and 1,000 draws have an error of 0.015.
    assert 0.72 - 4 * 0.015 < np.corrcoef(pairs.T)[0, 1] < 0.8 + 4 * 0.015


def test_training_stops_when_hidden_cells_of_held_out_rows_get_worse(rng):
    noise = rng.normal(size=(100, 8))
    imputer = RBMImputer(32, n_iter=600, weight_decay=0, early_stopping=True, random_state=0)
    assert imputer.fit(noise).rbm_.n_updates_ < imputer.n_iter_ < 600


def test_fills_depend_on_neither_threads_nor_other_rows_and_a_clone_trains_alike(rng):
    X = np.where(rng.random((300, 4)) < 0.2, np.nan, rng.normal(size=(300, 4)))
    one, two = (RBMImputer(n_iter=3, n_threads=n, random_state=0).fit(X) for n in (1, 2))
    assert_array_equal(filled := one.transform(X), two.transform(X))
    assert_array_equal(one.transform(X[5:12]), filled[5:12])
    assert_array_equal(clone(one.rbm_).fit(X).impute(X), filled)


@pytest.mark.parametrize("has_bits", [False, True])
def test_a_pipeline_carries_on_past_a_column_that_is_empty_in_one_fold(has_bits, rng):
    X = rng.normal(size=(60, 3))
    X = (X > 0).astype(float) if has_bits else X
    X[20:, 2] = np.nan
    pipeline = make_pipeline(RBMImputer(4, n_iter=2), LinearRegression())
    with pytest.warns(UserWarning, match="Column 2 of X is empty"):
        assert cross_val_score(pipeline, X, X[:, 0], cv=3, error_score="raise").min() > 0.99


def test_an_empty_column_keeps_the_values_that_come_later():
    X = pd.DataFrame({"x": [1.5, 2.5, 4.0], "n": np.nan, "text": pd.array([None] * 3, "string")})
    with pytest.warns(UserWarning, match="is empty"):
        imputer = RBMImputer(2, n_iter=1).fit(X)
    later = X.assign(n=[7, np.nan, 8], text=["a", None, "b"])
    assert imputer.transform(later).equals(later.fillna({"n": 0}))


def test_the_defaults_learn_from_fifty_rows():
    X, y = load_iris(return_X_y=True)
    filled = RBMImputer(8, random_state=0).fit(X[::3]).transform(X * [1, 1, np.nan, 1])
    assert np.std(filled[:, 2] - X[:, 2]) < 0.35 * X[:, 2].std()
    assert RBMClassifier(8, random_state=0).fit(X[::3], y[::3]).score(X, y) > 0.9


def test_masked_cells_need_discrete_units(rng):
    with pytest.raises(ValueError, match="method='masked' takes no Gaussian column"):
        RBM(2, method="masked", visible="gaussian").fit(rng.normal(size=(9, 2)))
