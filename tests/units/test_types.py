"""Columns of every type against enumeration and quadrature."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import chisquare, kstest, norm

from rbmkit import RBM, compare
from rbmkit.backends.protocols import WeightedRows
from rbmkit.core.params import Params
from tests.truth import finite_differences, flatten
from tests.typed_truth import MIXES, Truth, gaussians_of, random_model, table

each_mix = pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)


@pytest.fixture
def each_kernel(instruction_set, monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", instruction_set)


@each_mix
@pytest.mark.parametrize("n_hidden", [4, 15])
def test_exact_figures_match_the_mixture(mix, n_hidden, each_kernel):
    rbm, X = random_model(mix, n_hidden, 2 / n_hidden**0.5), table(mix, 4, seed=1)
    truth = Truth(rbm)
    assert rbm.log_partition("exact").value == pytest.approx(truth.log_z, abs=2e-5)
    assert_allclose(rbm.score_samples(X), truth.scores(X), atol=5e-5)
    assert_allclose(rbm.transform(X), truth.hidden_means(X), atol=1e-5)
    assert_allclose(rbm.pseudo_log_likelihood(X), truth.pseudo_log_likelihood(X), atol=1e-4)
    means = np.hstack([truth.means(k) for k in range(len(mix))])
    assert_allclose(rbm.inverse_transform(truth.hidden[:16]), means[:16], atol=1e-4)


def test_a_density_integrates_to_one_on_the_users_scale():
    rbm = random_model("bg")

    def density(x):
        return np.exp(rbm.score_samples(pd.DataFrame({"b0": ["no", "yes"], "g1": x}))).sum()

    assert quad(density, -30, 40, epsabs=1e-5)[0] == pytest.approx(1, abs=1e-4)


@each_mix
@pytest.mark.parametrize("method", ["ais", "bridge", "importance"])
def test_estimates_of_log_z_hold_the_truth(mix, method):
    rbm = random_model(mix, scale=0.6)
    log_z = rbm.log_partition(method)
    assert log_z.reliable
    assert abs(log_z.value - Truth(rbm).log_z) < 4 * log_z.stderr < 0.3


@each_mix
@pytest.mark.parametrize("n_temperatures", [1, 3])
def test_samples_follow_the_model(mix, n_temperatures, each_kernel):
    rbm = random_model(mix).set_params(n_temperatures=n_temperatures)
    truth, rows = Truth(rbm), rbm.sample(3000, random_state=0)
    discrete = [k for k, kind in enumerate(mix) if kind != "g"]
    if discrete:
        states = pd.DataFrame(product(*(rbm.categories_[k] for k in discrete)))
        states.columns = rows.columns[discrete]
        expected = np.exp(truth.scores(states.reindex(columns=rows.columns)))
        found = (
            rows[states.columns]
            .value_counts()
            .reindex(pd.MultiIndex.from_frame(states), fill_value=0)
        )
        assert chisquare(found, expected * len(rows)).pvalue > 1e-3
    for k in set(range(len(mix))) - set(discrete):
        parts = norm.cdf(rows.iloc[:, [k]], truth.means(k).T, rbm.scales_[k])
        assert kstest(parts @ np.exp(truth.log_prior), "uniform").pvalue > 1e-3


ROW_WEIGHTS = np.array([0.5, -1, 2])


def gradient_case(mix):
    return random_model(mix, 3), table(mix, len(ROW_WEIGHTS), seed=1)


@cache
def true_gradients(mix):
    """Of the weighted free energy and of the pseudolikelihood. They serve every instruction set."""
    rbm, X = gradient_case(mix)
    start = Params(*map(np.float64, rbm._model().params.arrays))

    def truth_at(params):
        rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_ = (
            params.weights.T,
            *params.arrays[1:],
        )
        return Truth(rbm)

    def energy(params):
        truth = truth_at(params)
        return -ROW_WEIGHTS @ (truth.scores(X) + truth.log_z)

    def pseudo_loss(params):
        return -truth_at(params).pseudo_log_likelihood(X).mean()

    return finite_differences(energy, start), finite_differences(pseudo_loss, start)


@pytest.mark.parametrize("mix", ["ccc", "gbcgb"])
def test_gradients_match_finite_differences(mix, each_kernel):
    rbm, X = gradient_case(mix)
    model, rows = rbm._model(), rbm._encode(X).all_states()
    of_energy, of_pseudo_loss = true_gradients(mix)
    found = model.dense(WeightedRows(rows, model.hidden_means(rows), ROW_WEIGHTS))
    assert_allclose(flatten(found), of_energy, atol=1e-4)
    assert_allclose(flatten(model.pseudolikelihood_gradient(rows)), of_pseudo_loss, atol=1e-4)


def clusters(n_rows, seed):
    """Two clusters, and their true mean log-likelihood."""
    rng = np.random.default_rng(seed)
    side = rng.integers(2, size=n_rows)
    probabilities = np.array([[0.8, 0.1, 0.1], [0.1, 0.2, 0.7]])
    colour = (rng.random((n_rows, 1)) > probabilities.cumsum(axis=1)[side]).sum(axis=1)
    is_on, size = rng.random(n_rows) < expit(4 * side - 2), rng.normal(100 + 30 * side, 10)
    densities = sum(
        probabilities[s, colour]
        * expit((4 * s - 2) * (2 * is_on - 1))
        * norm.pdf(size, 100 + 30 * s, 10)
        for s in (0, 1)
    )
    X = pd.DataFrame(
        {"colour": np.array(["red", "green", "blue"])[colour], "on": is_on, "size": size}
    )
    return X, np.log(densities / 2).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"method": method} for method in ("sml", "cd", "nce", "pseudolikelihood")]
    + [{"n_temperatures": 3}, {"optimizer": "sgd"}, {"method": "nce", "noise": "independent"}],
    ids=str,
)
def test_training_finds_a_known_distribution_and_its_variance(settings):
    (X, _), (test, best) = clusters(3000, 0), clusters(3000, 1)
    rbm = RBM(3, visible=gaussians_of(X), n_iter=60, random_state=0, **settings).fit(X)
    assert best - 0.04 < rbm.score(test) < best + 0.01
    # Spare hidden units may take over a part of the variance. The column's own std is 18.
    assert 8 < rbm.scales_[2] < 11


@pytest.mark.parametrize("method", ["sml", "pseudolikelihood"])
def test_threads_do_not_change_a_bit(method):
    X = table("gbc" * 12)
    one, three = (
        RBM(200, method=method, visible=gaussians_of(X), n_iter=1, n_threads=n, random_state=0).fit(
            X
        )
        for n in (1, 3)
    )
    assert_array_equal(one.components_, three.components_)
    assert one.gibbs(X, 3, random_state=0).equals(three.gibbs(X, 3, random_state=0))


@pytest.mark.parametrize(("mix", "method"), [("gbcgb", "auto"), ("bcbc", "ais"), ("ccc", "bridge")])
def test_compare_gives_the_true_difference(mix, method):
    a, b, X = (
        random_model(mix, 4),
        random_model(mix, 3, seed=1),
        table(mix, 30).mask(np.eye(30, len(mix), dtype=bool)),
    )
    result = compare(a, b, X, method=method)
    expected = Truth(a).scores(X).mean() - Truth(b).scores(X).mean()
    assert abs(result.difference - expected) < 4 * result.log_z_ratio_stderr + 1e-4


def test_a_density_is_not_compared_with_a_probability():
    X = np.random.default_rng(0).integers(3, size=(50, 2))
    a, b = (RBM(2, visible=kind, n_iter=0).fit(X) for kind in ("gaussian", "categorical"))
    with pytest.raises(ValueError, match="read column 0 differently"):
        compare(a, b, X)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "mpf"},
        {"method": "ratio_matching"},
        {"method": "pseudolikelihood", "blocks": [[0]]},
    ],
    ids=str,
)
def test_a_method_that_cannot_take_a_type_says_so(settings):
    with pytest.raises(ValueError, match="only Bernoulli columns, and column 1 is categorical"):
        RBM(2, visible="auto", **settings).fit(table("bc"))


@pytest.mark.slow
def test_gaussian_columns_that_are_nearly_constant_keep_their_scale(rng):
    X = np.c_[rng.normal(size=(400, 3)) @ rng.normal(size=(3, 6)), np.zeros((400, 3))]
    X[:, :6] += rng.normal(size=(400, 6)) / 2
    X[[0, 1, 2, 3, 4, 5], [6, 7, 7, 8, 8, 8]] = [1, 1, 2, 1, 2, 3]
    rbm = RBM(32, visible="gaussian", early_stopping=False, random_state=0).fit(X)
    independent = -np.sum(np.log(2 * np.pi * np.e * X.var(axis=0))) / 2
    assert rbm.score(X) > independent
    assert (rbm.scales_[6:] > X[:, 6:].std(axis=0) / 2).all()
