"""`BoltzmannMachine` with hidden units, against enumeration."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp
from scipy.stats import chisquare

from rbmkit import BoltzmannMachine, load
from rbmkit.inference import conditionals
from tests.potts_truth import PottsTruth

CASES = [
    {"sizes": (1,) * 6, "n_hidden": 3},
    {"sizes": (1, 3, 1, 4), "n_hidden": 20},
    {"sizes": (1,) * 7, "n_hidden": 4, "runs": [slice(1, 5)]},
]
cases = pytest.mark.parametrize("case", CASES, ids=str)


def machine_of(true):
    arrays = true.J, true.b, true.W.T, true.c
    return BoltzmannMachine.from_params(*arrays, categories=true.categories)


@cases
def test_scores_features_and_log_z_are_those_of_enumeration(case):
    true = PottsTruth(**case)
    machine = machine_of(true)
    assert_allclose(machine.score_samples(true.codes), np.log(true.p), atol=1e-4)
    assert_allclose(machine.transform(true.codes), expit(true.c + true.states @ true.W), atol=1e-5)
    annealed = machine.log_partition("ais", random_state=0)
    assert annealed.reliable
    assert annealed.value == pytest.approx(true.log_z, abs=4 * annealed.stderr + 0.005)


@cases
def test_samples_follow_the_model(case):
    true = PottsTruth(**case)
    counts = np.bincount(
        true.numbers(machine_of(true).sample(5000, random_state=0)), minlength=len(true.p)
    )
    classes = np.where(true.p > 0.002, np.arange(len(true.p)), true.p.argmin())
    expected, observed = (np.bincount(classes, own) for own in (5000 * true.p, counts))
    assert chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4


@cases
@pytest.mark.parametrize("is_annealed", [False, True])
def test_missing_values_are_summed_out(case, is_annealed, rng, monkeypatch):
    if is_annealed:
        monkeypatch.setattr(conditionals, "MAX_COMPLETIONS", 0)
    true = PottsTruth(**case)
    X = np.where(rng.random((20, len(true.sizes))) < 0.4, np.nan, true.sample(20))
    given = np.array([true.given(row) for row in X])
    means = given @ expit(true.c + true.states @ true.W) / given.sum(axis=1, keepdims=True)
    machine, tolerance = machine_of(true), 0.3 if is_annealed else 1e-4
    assert_allclose(machine.score_samples(X), np.log(given.sum(axis=1)), atol=tolerance)
    assert_allclose(machine.transform(X), means, atol=tolerance / 2)
    errors = machine.impute_proba(X) - given @ true.states / given.sum(axis=1, keepdims=True)
    assert np.sqrt(np.mean(errors**2)) < tolerance / 10


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "cd", "nce"])
@pytest.mark.parametrize("missing_share", [0, 0.2])
def test_hidden_units_learn_what_couplings_cannot(method, missing_share, rng):
    """The third bit is the parity of the first two, and the fourth is coupled to the first."""
    X = rng.random((3000, 4)) < [0.5, 0.5, 0.05, 0.1]
    X[:, 2] ^= X[:, 0] ^ X[:, 1]
    X[:, 3] ^= X[:, 0]
    holed = np.where(rng.random(X.shape) < missing_share, np.nan, X)
    rates = np.array([0.5, 0.5, 0.05, 0.1])
    truth = np.sum(rates * np.log(rates) + (1 - rates) * np.log1p(-rates))
    machine = BoltzmannMachine(method, n_components="auto", n_iter=150, random_state=0).fit(holed)
    assert machine.score(X) == pytest.approx(truth, abs=0.08)
    assert BoltzmannMachine().fit(X).score(X) < truth - 0.4


@pytest.mark.slow
def test_a_linear_relation_is_one_smooth_coupling(rng):
    X = rng.normal(size=(1500, 3))
    X[:, 1] = 0.9 * X[:, 0] + 0.436 * X[:, 1]
    machine = BoltzmannMachine(n_components=1, random_state=0).fit(X)
    assert_allclose(np.corrcoef(machine.sample(4000).T), np.corrcoef(X.T), atol=0.07)
    first, second, _ = np.cumsum([len(edges) + 1 for edges in machine.bin_edges_])
    # The interaction of independent values, less what either value gives alone.
    a, b = (np.searchsorted(machine.bin_edges_[k], X[:300, k]) for k in (0, 1))
    block = machine.couplings_[:first, first:second][np.ix_(a, b)]
    block -= block.mean(axis=0)
    sizes = np.linalg.svd(block - block.mean(axis=1, keepdims=True), compute_uv=False)
    assert sizes[0] ** 2 > 0.95 * np.sum(sizes**2)
    assert sizes[5] < 1e-2
    assert not machine.couplings_[:first, :first].any()


def test_weights_count_as_repeats():
    true = PottsTruth(**CASES[0])
    machine = BoltzmannMachine(n_components=4, n_iter=1500, random_state=0)
    machine.fit(true.codes, sample_weight=np.round(true.p * 10**5))
    assert true.p @ (np.log(true.p) - machine.score_samples(true.codes)) < 0.02


def test_the_spins_of_the_ising_form_end_with_the_hidden_units():
    true = PottsTruth(**CASES[0])
    joint = BoltzmannMachine.from_ising(*machine_of(true).to_ising())
    states = np.arange(2**9)[:, None] >> np.arange(9) & 1
    assert_allclose(
        logsumexp(joint.score_samples(states).reshape(8, 64), axis=0), np.log(true.p), atol=1e-4
    )


def test_hidden_units_add_their_mean_curvature_to_the_coupling_strengths():
    machine = BoltzmannMachine.from_params(np.zeros((3, 3)), [0, 0, 0], [[0.2, 0.2, 0]], [-0.2])
    strengths = machine.coupling_strengths(corrected=False)
    assert strengths[0, 1] == pytest.approx(0.2**2 / 4 / 2, rel=0.02)
    assert not strengths[2].any()


def test_files_pickles_warm_starts_and_threads_agree(tmp_path):
    X = pd.DataFrame(PottsTruth(**CASES[1]).sample(300), columns=list("abcd"))
    machine = BoltzmannMachine(n_components=5, n_iter=20, n_threads=1, random_state=0).fit(X)
    machine.save(tmp_path / "m")
    twins = [
        load(tmp_path / "m"),
        pickle.loads(pickle.dumps(machine)),
        BoltzmannMachine(**machine.get_params() | {"n_threads": 2}).fit(X),
    ]
    for twin in twins:
        assert_array_equal(twin.score_samples(X), machine.score_samples(X))
        assert_array_equal(twin.transform(X), machine.transform(X))
    warm = twins[0].set_params(warm_start=True, n_iter=0, n_components="auto").fit(X)
    assert_array_equal(warm.components_, machine.components_)
    with pytest.raises(ValueError, match=r"n_components is 6.*warm_start=False"):
        warm.set_params(n_components=6).fit(X)
    named = machine.set_output(transform="pandas").transform(X)
    assert list(named) == [f"boltzmannmachine{k}" for k in range(5)]


def test_a_machine_without_hidden_units_is_no_transformer():
    X = PottsTruth(**CASES[0]).sample(100)
    machine = BoltzmannMachine(n_components=2, n_iter=1).fit(X)
    machine.set_params(n_components=0, n_iter="auto").fit(X)
    assert not any(hasattr(machine, name) for name in ("transform", "components_"))
    with pytest.raises(ValueError, match=r"n_components is auto.*warm_start=False"):
        machine.set_params(n_components="auto", warm_start=True).fit(X)
    assert machine.set_params(warm_start=False, n_iter=1).fit_transform(X).shape == (100, 16)
    with pytest.raises(ValueError, match=r"fits no hidden units.*method='sml'"):
        BoltzmannMachine("pseudolikelihood", n_components=2).fit(X)
    with pytest.raises(ValueError, match=r"components has shape \(2, 1\)"):
        BoltzmannMachine.from_params(np.zeros((2, 2)), [0, 0], [[1], [1]], [0])


def test_an_l1_penalty_chooses_the_graph_beside_hidden_units(rng):
    X = rng.random((2000, 5)) < 0.4
    X[:, 1] = X[:, 0] ^ (rng.random(2000) < 0.1)
    machine = BoltzmannMachine(n_components=2, l1="ebic", n_iter=80, random_state=0).fit(X)
    visible = BoltzmannMachine(l1="ebic").fit(X)
    assert_array_equal(machine.couplings_ != 0, visible.couplings_ != 0)
    assert machine.score(X) == pytest.approx(visible.score(X), abs=0.02)
