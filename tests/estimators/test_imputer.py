"""The imputer: close fills, calibrated draws, early stopping, and pipelines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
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


def test_fills_depend_on_neither_threads_nor_other_rows(rng):
    X = np.where(rng.random((300, 4)) < 0.2, np.nan, rng.normal(size=(300, 4)))
    one, two = (RBMImputer(n_iter=3, n_threads=n, random_state=0).fit(X) for n in (1, 2))
    assert_array_equal(filled := one.transform(X), two.transform(X))
    assert_array_equal(one.transform(X[5:12]), filled[5:12])
    assert_array_equal(one.rbm_.impute(X), filled)


def test_a_clone_of_the_imputers_rbm_trains_alike(rng):
    X = np.where(rng.random((300, 4)) < 0.2, np.nan, rng.random((300, 4)) < 0.5)
    imputer = RBMImputer(n_iter=3, random_state=0).fit(X)
    assert_array_equal(clone(imputer.rbm_).fit(X).impute_proba(X), imputer.rbm_.impute_proba(X))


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


def missing_where_x_is_high(rng, n_rows):
    x = rng.normal(size=n_rows)
    whole = np.c_[x, 0.7 * x + 0.7 * rng.normal(size=n_rows)]
    is_missing = rng.random(n_rows) < expit(1.5 * x)
    return whole, np.c_[x, np.where(is_missing, np.nan, whole[:, 1])], is_missing


def test_fills_are_unbiased_where_values_are_missing_at_random(rng):
    whole, X, is_missing = missing_where_x_is_high(rng, 3000)
    filled = RBMImputer(random_state=0).fit_transform(X)
    # The observed values' mean is 0.75 too low, and an exact regression has an error of 0.035.
    assert (filled - whole)[is_missing, 1].mean() == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize("is_bit", [False, True])
def test_draws_vary_by_the_uncertainty_of_the_fit(is_bit, rng):
    X = rng.normal(size=(500, 2))
    X = (X > 0).astype(float) if is_bit else X
    X[100:, 1] = np.nan
    draws = RBMImputer(4, n_iter=60, random_state=0).fit(X).draw(X, 100)
    assert_array_equal(draws[:, :100], np.broadcast_to(X[:100], (100, 100, 2)))
    # The mean of 400 draws has the variance σ² / 400, and that of the 100 values adds σ² / 100.
    ratio = draws[:, 100:, 1].mean(axis=1).var() / np.nanvar(X[:, 1]) / (1 / 400 + 1 / 100)
    assert 0.5 < ratio < 2.5


def test_an_imputer_with_a_gaussian_column_draws_by_fitting_again(rng):
    X = pd.DataFrame(missing_where_x_is_high(rng, 80)[1], columns=["x", "y"])
    imputer = RBMImputer(4, visible="gaussian", n_iter=5, random_state=0).fit(X)
    with pytest.raises(ValueError, match="'y' has far fewer values"):
        imputer.draw(X.assign(y=np.nan))
    a, b = imputer.draw(X, 2)
    assert a.notna().all(axis=None)
    assert ((a != b) == X.isna()).all(axis=None)


def test_a_sum_of_two_columns_is_filled_to_a_tenth_of_its_deviation(rng):
    X = rng.normal(size=(1000, 3))
    X[:, 2] = X[:, 0] + X[:, 1]
    filled = RBMImputer(random_state=0).fit_transform(np.r_[X[:800], X[800:] * [1, 1, np.nan]])
    assert np.sqrt(np.mean((filled - X)[800:, 2] ** 2)) < 0.1 * X[:, 2].std()


def test_absurd_values_are_named_and_do_not_move_the_fills(rng):
    X = rng.lognormal(size=(600, 2))
    X[[7, 8, 9, 10], 1] = 1e14, 1e12, 1e12, 1e9
    X[400:, 1] = np.nan
    with pytest.warns(UserWarning, match="Column 1 of X has the outlier 1000.* and 3 more"):
        filled = RBMImputer(n_iter=30, random_state=0).fit_transform(X)
    assert np.median(filled[400:, 1]) == pytest.approx(np.exp(0.5), rel=0.4)


def test_draws_keep_rare_labels_rare(rng):
    X = pd.DataFrame(rng.normal(size=(500, 8)))
    X["job"] = rng.choice(list("abcd"), 500, p=[0.6, 0.36, 0.03, 0.01])
    X = X.rename(columns=str)
    holed = X.mask(rng.random(X.shape) < 0.2)
    draws = RBMImputer(n_iter=40, random_state=0).fit(holed).draw(holed, 30)
    share = np.mean([own.job[holed.job.isna()].isin(["c", "d"]).mean() for own in draws])
    assert share == pytest.approx(holed.job.dropna().isin(["c", "d"]).mean(), abs=0.025)


def test_a_repeated_code_far_above_the_rest_is_named_and_does_not_move_the_fills(rng):
    x = rng.normal(size=500)
    X = np.c_[x, 50 + 10 * x + 3 * rng.normal(size=500)]
    X[:3, 1] = 999
    X[400:, 1] = np.nan
    with pytest.warns(UserWarning, match="outlier 999"):
        filled = RBMImputer(random_state=0).fit_transform(X)
    assert np.mean(filled[400:, 1] - 10 * x[400:]) == pytest.approx(50, abs=1.5)
