"""Rows with missing values against enumeration, by each of the three ways to sum them out."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from rbmkit import RBM
from tests import truth as binary
from tests.typed_truth import MIXES, Truth, random_model, table, with_missing

# A model takes each way by its size. Unconnected columns that are always missing make a row's
# completions too many to enumerate, and unconnected hidden units do that to the hidden states.
UNCONNECTED = {"completions": (0, 24), "hidden": (13, 0), "annealing": (13, 24)}
each_way = pytest.mark.parametrize("way", UNCONNECTED)


def model_and_truth(way, mix, n_hidden=4, scale=1.0):
    n_columns, n_units = UNCONNECTED[way]
    rbm = random_model(mix + "b" * n_columns, n_hidden + n_units, scale)
    W = rbm.components_
    rbm.intercept_visible_[:] += W[n_hidden:].sum(axis=0) / 2
    W[n_hidden:] = W[:, W.shape[1] - n_columns :] = 0
    names = "visible_", "categories_", "centers_", "scales_", "intercept_visible_"
    connected = SimpleNamespace(
        components_=W[:n_hidden],
        intercept_hidden_=rbm.intercept_hidden_[:n_hidden],
        **{name: getattr(rbm, name) for name in names},
    )
    return rbm, Truth(connected)


def widened(X, rbm):
    """X with the model's other columns, all missing."""
    return X.reindex(columns=rbm.feature_names_in_)


@each_way
@pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)
def test_scores_and_means_match_enumeration(mix, way, instruction_set, monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", instruction_set)
    rbm, truth = model_and_truth(way, mix)
    X, is_exact = widened(with_missing(table(mix, 40, seed=1), 0.4), rbm), way != "annealing"
    # The largest error of the annealed means is 0.06 ± 0.02 over seeds.
    slack = 1e-4 if is_exact else 0.15
    assert_allclose(rbm.score_samples(X), truth.scores(X), atol=3 * slack)
    assert_allclose(rbm.transform(X)[:, :4], truth.hidden_means(X), atol=slack)
    expected, found = truth.conditional_means(X), rbm.impute_proba(X).to_numpy()
    errors = (found - expected) / np.maximum(np.nanstd(found, axis=0), 1)
    assert np.nanmax(abs(errors)) < 2 * slack
    assert abs(rbm.score(X) - truth.scores(X).mean()) < 4 * rbm.score_stderr(X) + 1e-5
    assert (rbm.score_stderr(X) == 0) == is_exact


def test_the_error_bars_of_rows_are_honest():
    rbm, truth = model_and_truth("annealing", "bc" * 8, 8)
    X = widened(with_missing(table("bc" * 8, 100, seed=1), 0.6), rbm)
    # With the true log Z, the errors are those of the rows alone.
    log_z = truth.log_z + np.logaddexp(0, rbm.intercept_hidden_[8:], dtype=float).sum()
    errors = rbm.score_samples(X, log_z=log_z) - truth.scores(X)
    bars = np.array([rbm.score_stderr(X[k : k + 1], log_z=log_z) for k in range(len(X))])
    # The bars are estimates too, so the ratio is 1.06 ± 0.09 over seeds.
    assert 0.7 < np.sqrt(np.mean((errors / bars) ** 2)) < 1.42


@each_way
def test_a_row_gets_the_same_result_wherever_it_stands(way):
    rbm, _ = model_and_truth(way, "gbcgb")
    X = widened(with_missing(table("gbcgb", 20, seed=1), 0.3), rbm)
    for method in (rbm.score_samples, rbm.transform):
        assert_array_equal(method(X[::-1])[::-1], method(X))
        assert_allclose(method(X[3:4]), method(X)[3:4], atol=1e-6)


@each_way
def test_draws_follow_the_conditional_distribution(way):
    rbm, truth = model_and_truth(way, "gbcb", scale=1.5)
    rows = rbm.sample(1500, given={"b1": "yes"}, random_state=0)
    states = [("yes", c, b) for c in "pqrst" for b in ("no", "yes")]
    states = widened(pd.DataFrame(states, columns=["b1", "c2", "b3"]), rbm)
    expected = np.exp(truth.scores(states))
    found = [
        ((rows.c2 == c) & (rows.b3 == b)).sum() for c, b in zip(states.c2, states.b3, strict=True)
    ]
    assert (rows.b1 == "yes").all()
    assert chisquare(found, expected / expected.sum() * len(rows)).pvalue > 1e-3
    mean = truth.conditional_means(states[:1].assign(c2=np.nan, b3=np.nan))[0, 0]
    assert abs(rows.g0.mean() - mean) < 4 * rows.g0.sem()
    assert rows.g0.nunique() > 1400


@each_way
def test_equal_rows_get_draws_of_their_own(way):
    rbm, _ = model_and_truth(way, "gb")
    X = widened(pd.DataFrame({"b1": ["yes"] * 20}), rbm)
    first, second = rbm.impute(X, n_draws=2)
    assert len({*first.g0, *second.g0}) == 40
    assert rbm.impute(X, n_draws=2)[0].equals(first)
    assert not rbm.impute(X, n_draws=2, random_state=1)[0].equals(first)


def test_a_row_with_every_value_missing_has_probability_one():
    rbm = random_model("bc", 30, 0.3)
    X = pd.DataFrame({"b0": [None], "c1": [None]})
    assert rbm.score(X) == rbm.score_stderr(X) == 0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sml", "cd", "nce", "pseudolikelihood"])
def test_training_sums_out_missing_values_where_zeros_would_mislead(method):
    params = binary.random_params(7, 3, 3.0)
    rows, test = (binary.exact_samples(params, 6000, seed) for seed in (0, 1))
    X = np.where(np.random.default_rng(0).random(rows.shape) < 0.4, np.nan, rows)
    best = np.log(binary.probabilities(params))[binary.state_numbers(test)].mean()
    rbm = RBM(6, method=method, n_iter=40, random_state=0)
    assert rbm.fit(X).score(test) > best - 0.03
    assert rbm.fit(np.nan_to_num(X)).score(test) < best - 0.3


@pytest.mark.parametrize("name", ["free_energy", "pseudo_log_likelihood", "gibbs"])
def test_what_needs_whole_rows_says_so(name):
    with pytest.raises(ValueError, match=f"{name} needs whole rows"):
        getattr(RBM.from_params([[1, 1]], [0, 0], [0]), name)([[np.nan, 1]])
