"""The scores of single cells, and samples given ranges and sets, against enumeration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import xlogy

from rbmkit import RBM, BoltzmannMachine
from tests import truth
from tests.random_models import estimator


def test_a_cells_score_is_its_conditional_log_probability_less_the_expectation(rng):
    params = truth.random_params(5, 3, 2.0)
    states, p = truth.all_states(5), truth.probabilities(params)
    X = np.where(rng.random(states.shape) < 0.25, np.nan, states)
    expected = np.full(X.shape, np.nan)
    for row, k in np.argwhere(~np.isnan(X)):
        agrees = np.delete((states == X[row]) | np.isnan(X[row]), k, axis=1).all(axis=1)
        chances = np.bincount(states[agrees, k].astype(int), p[agrees]) / p[agrees].sum()
        expected[row, k] = np.log(chances[int(X[row, k])]) - xlogy(chances, chances).sum()
    assert_allclose(estimator(params).cell_scores(X), expected, atol=1e-4)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age = rng.integers(20, 70, 600)
    pay = np.round(20 + age + 5 * rng.normal(size=600), 1)
    X = pd.DataFrame({"age": age, "pay": pay, "town": rng.choice(list("abc"), 600)})
    X["grade"] = pd.Categorical.from_codes(age // 25, ["low", "mid", "high"], ordered=True)
    return X, BoltzmannMachine(n_components=4, n_iter=100, random_state=0).fit(X)


def test_the_models_own_cells_score_zero_on_average(people):
    _, model = people
    scores = model.cell_scores(model.sample(1500, random_state=0))
    assert (abs(scores.mean()) < 5 * scores.sem() + 0.02).all()


def test_the_cells_of_a_gaussian_model_score_as_their_normal_densities(rng):
    X = rng.normal(5, 3, size=(300, 2))
    model = RBM(1, visible="gaussian", n_iter=0, random_state=0).fit(X)
    gaps = model.cell_scores(X) - (1 - stats.zscore(X) ** 2) / 2
    assert abs(gaps.mean()) < 0.05
    assert gaps.std() < 0.2


def test_a_mistyped_number_and_an_unknown_label_are_the_oddest_cells(people):
    X, model = people
    typos = X[:50].assign(pay=10 * X.pay[:50])
    assert (model.cell_scores(typos).idxmin(axis=1) == "pay").mean() >= 0.9
    with pytest.warns(UserWarning, match="'z'"):
        assert model.cell_scores(X[:50].assign(town="z")).town.between(-10, -5).all()


@pytest.mark.parametrize(
    ("given", "condition"),
    [
        ({"age": (31, 44)}, "31 <= age <= 44"),
        ({"pay": (None, 55.55), "town": {"a", "c"}}, "pay <= 55.55 and town != 'b'"),
        ({"age": {25, 26, 60}, "town": "a"}, "age in (25, 26, 60) and town == 'a'"),
        ({"grade": ("mid", None)}, "grade >= 'mid'"),
    ],
)
def test_samples_given_a_range_or_a_set_are_those_that_rejection_keeps(people, given, condition):
    _, model = people
    drawn = model.sample(500, given=given, random_state=0)
    assert len(drawn.query(condition)) == 500
    assert (drawn.dtypes == people[0].dtypes).all()
    kept = model.sample(10_000, random_state=1).query(condition)
    for name in "age", "pay":
        assert stats.ttest_ind(drawn[name], kept[name], equal_var=False).pvalue > 1e-5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"age": -3}, "cannot be -3"),
        ({"age": 30.5}, "cannot be 30.5"),
        ({"pay": 1e6}, "cannot be"),
        ({"age": {30, 1000}}, "cannot be 1000"),
        ({"age": (50, 40)}, "no value in"),
        ({"town": {"a", "z"}}, "'z'"),
        ({"town": ("a", "b")}, "no order"),
        ({"town": set()}, "no value in"),
        ({"town": {"a", None}}, "missing value in its set"),
    ],
)
def test_what_a_column_cannot_have_is_refused(people, given, message):
    with pytest.raises(ValueError, match=message):
        people[1].sample(given=given)


def test_a_range_may_be_infinite_or_lie_among_the_extremes_that_the_bins_leave_out(people):
    X, model = people
    assert (model.sample(20, given={"age": (-np.inf, 40)}).age <= 40).all()
    top = X.pay.max()
    assert (model.sample(5, given={"pay": (top, None)}).pay >= top).all()


@pytest.mark.parametrize(("off", "value"), [(0, 2), (-1, 0), (-1, {0.4})])
def test_a_bit_is_refused_a_value_that_it_cannot_have(off, value, rng):
    with pytest.raises(ValueError, match="cannot be"):
        RBM(2, n_iter=0).fit(rng.choice([off, 1], (30, 3))).sample(given={0: value})
