"""The fully visible Boltzmann machine."""

import pickle
import tracemalloc

import dimod
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from rbmkit import RBM, BoltzmannMachine, compare, load
from rbmkit.inference import conditionals
from tests import truth
from tests.potts_truth import PottsTruth
from tests.typed_truth import table, with_missing

SIZES = [(1,) * 6, (3, 4, 3), (1, 3, 1, 4)]
cases = pytest.mark.parametrize("sizes", SIZES, ids=str)


def model_of(true):
    return BoltzmannMachine.from_params(true.J, true.b, categories=true.categories)


def fitted(true, X, **settings):
    kinds = ["bernoulli" if n == 1 else "categorical" for n in true.sizes]
    return BoltzmannMachine(visible=kinds, random_state=0, **settings).fit(X)


def divergence(true, model):
    return true.p @ (np.log(true.p) - model.score_samples(true.codes))


@cases
def test_scores_and_samples_are_those_of_enumeration(sizes):
    model = model_of(true := PottsTruth(sizes, 1.5))
    assert_allclose(model.score_samples(true.codes), np.log(true.p), atol=1e-4)
    assert_allclose(model.free_energy(true.codes), -true.log_scores(), atol=1e-5)
    shares = np.bincount(true.numbers(model.sample(20_000, random_state=0)), minlength=len(true.p))
    assert (abs(shares / 20_000 - true.p) < 4.5 * np.sqrt(true.p / 20_000) + 1e-4).all()
    for method in ("ais", "importance", "bridge"):
        log_z = model.log_partition(method)
        assert log_z.reliable
        assert abs(log_z.value - true.log_z) < 4 * log_z.stderr + 0.003


@pytest.mark.slow
@pytest.mark.parametrize("coupling", [0.3, 1.0])
def test_annealing_finds_the_log_z_of_a_ring_of_spins(coupling):
    ring = {(k, (k + 1) % 60): -coupling for k in range(60)}
    model = BoltzmannMachine.from_ising({}, ring)
    exact = np.log((2 * np.cosh(coupling)) ** 60 + (2 * np.sinh(coupling)) ** 60)
    log_z = model.log_partition()
    assert (log_z.method, log_z.reliable) == ("ais", True)
    assert abs(log_z.value + model.to_ising().offset - exact) < 4 * log_z.stderr


def test_annealing_counts_both_modes_of_a_magnet_whose_data_show_one():
    n = 40
    J = np.full((n, n), 0.3) - 0.3 * np.eye(n)
    model = BoltzmannMachine.from_params(J, np.full(n, -0.15 * (n - 1)), data=np.zeros((9, n)))
    on = np.arange(n + 1)
    ways = np.cumsum(np.log(np.r_[1, on[:0:-1] / on[1:]]))
    exact = np.logaddexp.reduce(ways + 0.15 * on * (on - 1) - 0.15 * (n - 1) * on)
    assert model.log_partition().value == pytest.approx(exact, abs=0.15)


@cases
@pytest.mark.parametrize("is_annealed", [False, True])
def test_missing_values_are_summed_out_and_filled_in(sizes, is_annealed, rng, monkeypatch):
    if is_annealed:
        monkeypatch.setattr(conditionals, "MAX_COMPLETIONS", 0)
    model = model_of(true := PottsTruth(sizes, 1.5))
    X = np.where(rng.random((20, len(sizes))) < 0.5, np.nan, true.sample(20))
    joint, atol = np.array(list(map(true.given, X))), 0.2 if is_annealed else 1e-4
    assert_allclose(model.score_samples(X), np.log(joint.sum(axis=1)), atol=2 * atol)
    assert_allclose(model.impute_proba(X), joint @ true.states / joint.sum(1)[:, None], atol=atol)
    given = true.given(np.r_[1, [np.nan] * (len(sizes) - 1)])
    drawn = true.units(model.sample(4000, given={0: 1}, random_state=0))
    assert_allclose(drawn.mean(axis=0), given @ true.states / given.sum(), atol=0.04)


@pytest.mark.slow
@cases
@pytest.mark.parametrize("l1", [0, 0.02])
def test_the_pseudolikelihood_reaches_the_optimum_of_a_general_optimiser(sizes, l1):
    true = PottsTruth(sizes)
    X, (i, j) = true.sample(3000), np.nonzero(np.triu(true.is_between))
    shares = np.bincount(true.numbers(X), minlength=len(true.p)) / len(X)

    def couplings(theta):
        J = np.zeros_like(true.J)
        J[i, j] = J[j, i] = theta[: len(i)] - theta[len(i) : 2 * len(i)]
        return J

    def loss(theta):
        J = couplings(theta)
        penalty = l1 * theta[: 2 * len(i)].sum() + 0.01 / 2 * np.sum(J[i, j] ** 2)
        return penalty - shares @ true.pseudo_log_likelihood(J, theta[2 * len(i) :])

    bounds = [(0, None)] * 2 * len(i) + [(None, None)] * len(true.b)
    best = couplings(minimize(loss, np.zeros(len(bounds)), bounds=bounds, tol=1e-11).x)
    model = fitted(true, X, weight_decay=0.01, l1=l1)
    assert_allclose(model.couplings_, best, atol=0.02)
    assert_array_equal(model.couplings_, model.couplings_.T)
    is_zero = model.couplings_[i, j] == 0
    assert is_zero.any() == bool(l1)
    assert np.mean(is_zero == (abs(best[i, j]) < 1e-6)) > 0.9


@pytest.mark.slow
@cases
@pytest.mark.parametrize("method", ["pseudolikelihood", "sml", "cd", "nce"])
def test_each_method_recovers_the_distribution(sizes, method):
    true = PottsTruth(sizes, 1.5)
    settings = {} if method == "pseudolikelihood" else {"n_iter": 10, "gibbs_steps": 2}
    model = fitted(true, true.sample(10_000), method=method, **settings)
    assert divergence(true, model) < 0.006
    assert_array_equal(model.couplings_, model.couplings_.T)
    assert not model.couplings_[~true.is_between].any()


def test_mean_field_finds_weak_couplings_of_bits():
    true = PottsTruth((1,) * 6, 0.4)
    model = fitted(true, true.sample(200_000), method="mean_field")
    assert_allclose(model.couplings_, true.J, atol=0.04)
    assert divergence(true, model) < 0.001


def test_mean_field_on_categories_is_the_inverse_covariance_with_a_pseudocount():
    true = PottsTruth((3, 3, 3))
    model, V = fitted(true, X := true.sample(500), method="mean_field"), true.units(X)
    mixed = (V.T @ V / 500 + true.states.T @ true.states / 27) / 2
    kept = np.ix_(*[np.arange(9) % 3 > 0] * 2)
    covariance = (mixed - np.outer(mixed.diagonal(), mixed.diagonal()))[kept]
    assert_allclose(
        model.couplings_[kept], -np.linalg.inv(covariance) * true.is_between[kept], atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pseudolikelihood", "sml"])
def test_values_that_are_missing_at_random_do_not_bias_the_fit(method, rng):
    true = PottsTruth((1, 3, 1, 1), 2.0)
    X = true.sample(8000).astype(float)
    X[:, 1:][rng.random((8000, 3)) < 0.1 + 0.4 * X[:, :1]] = np.nan
    # SML then reaches 0.0013 ± 0.0004 over seeds. A fit of the complete rows alone has 0.4.
    settings = {"n_iter": 16, "gibbs_steps": 2} if method == "sml" else {}
    assert divergence(true, fitted(true, X, method=method, **settings)) < 0.005


def test_counts_as_weights_give_the_model_of_the_repeated_rows():
    true = PottsTruth((1, 3, 4))
    counts = np.bincount(true.numbers(X := true.sample(2000)), minlength=len(true.p))
    weighted = BoltzmannMachine(visible="categorical").fit(true.codes, sample_weight=counts)
    plain = BoltzmannMachine(visible="categorical").fit(X)
    assert_allclose(weighted.couplings_, plain.couplings_, atol=5e-3)
    assert weighted.weight_decay_ == pytest.approx(plain.weight_decay_, rel=0.01)


def test_the_chosen_decay_follows_the_size_of_the_couplings():
    decays = [
        fitted(true := PottsTruth((1,) * 10, scale), true.sample(4000)).weight_decay_ * 4000
        for scale in (0.3, 1.2)
    ]
    # The precision of uniform couplings within ±scale is 3 / scale².
    assert_allclose(decays, [3 / 0.3**2, 3 / 1.2**2], rtol=0.5)


@pytest.mark.parametrize("method", ["pseudolikelihood", "sml", "mean_field"])
def test_the_extended_bic_finds_a_sparse_graph(method, rng):
    edges = sorted(map(tuple, map(sorted, nx.random_regular_graph(3, 16, seed=0).edges)))
    J = dict(zip(edges, rng.choice([-0.4, 0.4], len(edges)), strict=True))
    X = 2 * BoltzmannMachine.from_ising({}, J).sample(4000, random_state=0) - 1
    settings = {"n_iter": 30, "gibbs_steps": 3} if method == "sml" else {}
    model = BoltzmannMachine(method, l1="ebic", random_state=0, **settings).fit(X)
    found = model.to_ising().J
    assert list(found) == edges
    assert_allclose(
        list(found.values()), list(J.values()), atol=0.25 if method == "mean_field" else 0.08
    )
    assert model.l1_ > 0
    assert np.count_nonzero(model.coupling_strengths(corrected=False)) == 2 * len(edges)
    assert set(np.unique(model.sample(20))) == {-1, 1}


def test_the_extended_bic_finds_no_edge_among_independent_columns(rng):
    assert not BoltzmannMachine(l1="ebic").fit(rng.random((500, 12)) < 0.3).couplings_.any()


def test_memory_grows_no_faster_than_the_couplings(rng):
    peaks = []
    for n_spins in (300, 600):
        X = rng.random((200, n_spins)) < 0.5
        tracemalloc.start()
        BoltzmannMachine(weight_decay=0.1).fit(X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4.2 * peaks[0] < 4.2 * 25 * 4 * 300**2


def test_ising_and_qubo_forms_have_the_energies_of_the_model_and_come_back():
    true = PottsTruth((1,) * 5)
    model = BoltzmannMachine.from_params(true.J, true.b)
    spins, qubo = dimod.BQM.from_ising(*model.to_ising()), dimod.BQM.from_qubo(*model.to_qubo())
    assert_allclose(spins.energies((2 * true.codes - 1, range(5))), -true.log_scores(), atol=1e-5)
    assert_allclose(qubo.energies((true.codes, range(5))), -true.log_scores(), atol=1e-5)
    for twin in (
        BoltzmannMachine.from_ising(*model.to_ising()),
        BoltzmannMachine.from_qubo(*model.to_qubo()),
    ):
        assert_allclose(twin.couplings_, true.J, atol=1e-6)
        assert_allclose(twin.intercept_, true.b, atol=1e-6)
    twice = BoltzmannMachine.from_ising({"c": 0.5}, {("a", "b"): -0.25, ("b", "a"): -0.5})
    assert tuple(twice.to_ising())[:2] == ({0: 0.5, 1: 0, 2: 0}, {(1, 2): -0.75})


def test_an_rbm_of_gaussian_units_is_a_pairwise_model():
    W, b, c = truth.random_params(6, 2, 0.8).arrays
    rbm, J = RBM.from_params(W.T, b, c, hidden="gaussian"), W @ W.T
    twin = BoltzmannMachine.from_params(J - np.diag(J.diagonal()), b + W @ c + J.diagonal() / 2)
    assert compare(rbm, twin, truth.all_states(6)).difference == pytest.approx(0, abs=1e-5)
    assert_allclose(rbm.coupling_strengths(), twin.coupling_strengths(), atol=1e-6)


def test_coupling_strengths_ignore_the_gauge_and_the_gap(rng):
    true = PottsTruth((4,) * 4)
    blocks = true.J.reshape(4, 4, 4, 4)
    blocks = blocks - blocks.mean(1, keepdims=True)
    blocks = blocks - blocks.mean(3, keepdims=True)
    shift = rng.normal(size=(16, 4)).repeat(4, axis=1) * true.is_between
    for letters, first in [("WXYZ", 0), ("-XYZ", 1)]:
        model = BoltzmannMachine.from_params(
            true.J + shift + shift.T, true.b, categories=[letters] * 4
        )
        norms = np.sqrt(np.sum(blocks[:, first:, :, first:] ** 2, axis=(1, 3)))
        assert_allclose(model.coupling_strengths(corrected=False), norms, atol=1e-5)
    means = norms.sum(axis=1) / 3
    corrected = (norms - np.outer(means, means) / (norms.sum() / 12)) * (1 - np.eye(4))
    assert_allclose(model.coupling_strengths(), corrected, atol=1e-5)


def test_a_bit_has_the_strengths_of_a_column_of_two_categories():
    true = PottsTruth((1, 3, 1))
    J, units = np.zeros((7, 7)), [1, 2, 3, 4, 6]
    J[np.ix_(units, units)] = true.J
    wide = BoltzmannMachine.from_params(J, np.zeros(7), categories=["ab", "abc", "ab"])
    assert_allclose(model_of(true).coupling_strengths(), wide.coupling_strengths(), atol=1e-6)


def test_files_and_pickles_give_the_same_answers(tmp_path):
    X = with_missing(table("bcg"), 0.1)
    model = BoltzmannMachine(l1=0.01, random_state=0).fit(X)
    model.save(tmp_path / "m")
    for twin in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.score_samples(X), model.score_samples(X))
        assert twin.impute(X).equals(model.impute(X))
        assert (twin.l1_, twin.n_iter_) == (0.01, model.n_iter_)


def test_a_declared_category_that_no_row_has_gets_a_small_probability():
    X = table("cc").astype(pd.CategoricalDtype(list("pqrsz")))
    model, new = BoltzmannMachine().fit(X), X[:1].assign(c0="z")
    assert -15 < model.score(new) < model.score(X) - 4


def test_a_fit_that_is_cut_short_says_so():
    X = PottsTruth((1,) * 8, 2.0).sample(2000)
    with pytest.warns(ConvergenceWarning, match="not converged after 2 iterations"):
        model = BoltzmannMachine(n_iter=2, weight_decay=0.001).fit(X)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        BoltzmannMachine(max_time=1e-9).fit(X)
    whole = model.set_params(n_iter="auto", warm_start=True).fit(X)
    assert_allclose(
        whole.couplings_, BoltzmannMachine(weight_decay=0.001).fit(X).couplings_, atol=0.03
    )


def test_bad_couplings_and_gaussian_columns_are_refused():
    true = PottsTruth((1, 3))
    for J, message in [
        (np.triu(true.J), "not symmetric"),
        (true.J + 1, "not zero"),
        (true.J[1:], "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            BoltzmannMachine.from_params(J, true.b, categories=true.categories)
    model = model_of(true)
    model.couplings_[0, 1] += 1
    with pytest.raises(ValueError, match="not symmetric"):
        model.score(true.codes)
    with pytest.raises(ValueError, match="Make it 'ordinal'"):
        BoltzmannMachine(visible="gaussian").fit(table("gg"))


def test_missing_values_bring_hardly_any_false_edges(rng):
    X = np.float32(rng.random((1500, 12)) < 0.5)
    X[:, 1] = np.where(rng.random(1500) < 0.7, X[:, 0], X[:, 1])
    X[rng.random(X.shape) < 0.5] = np.nan
    edges = set(BoltzmannMachine(l1="ebic", random_state=0).fit(X).to_ising().J)
    assert (0, 1) in edges
    # Of the 65 other pairs, 0.3 pass by chance. If drawn values counted as observed, 12 would.
    assert len(edges - {(0, 1)}) <= 3


def test_mean_field_stays_in_bounds_on_rare_constant_and_repeated_bits(rng):
    X = rng.random((2000, 12)) < [0, 0, *[0.002] * 8, 0.5, 0.5]
    X[:, -1] = X[:, -2]
    model = BoltzmannMachine("mean_field").fit(X)
    assert abs(model.couplings_[:10]).max() < 2
    assert model.score(X) == pytest.approx(BoltzmannMachine().fit(X).score(X), abs=0.1)


def test_named_spins_name_their_columns():
    ising = {"b": 9, "a": -9}, {("a", "b"): 0.1}
    assert BoltzmannMachine.from_ising(*ising).sample().to_dict("list") == {"b": [0], "a": [1]}
    data = pd.DataFrame({"a": [1, -1], "b": [-1, 1]})
    drawn = BoltzmannMachine.from_ising(*ising, data=data).sample()
    assert drawn.to_dict("list") == {"a": [1], "b": [-1]}
    with pytest.raises(ValueError, match="one column for each spin"):
        BoltzmannMachine.from_ising(*ising, data=data.rename(columns={"a": "c"}))


@pytest.mark.slow
def test_sml_on_many_rows_is_nearly_as_close_as_the_pseudolikelihood():
    true = PottsTruth((1,) * 12, 3.0)
    true.b = true.b - true.J.sum(axis=1) / 2
    X = true.sample(76_000)
    pseudo, sml = (
        true.p
        @ (
            np.log(true.p)
            - BoltzmannMachine(method, random_state=0).fit(X).score_samples(true.codes)
        )
        for method in ("pseudolikelihood", "sml")
    )
    # An efficient estimate loses half a nat for each parameter, over all rows.
    assert sml < max(2 * pseudo, 2 * 78 / 2 / len(X))
