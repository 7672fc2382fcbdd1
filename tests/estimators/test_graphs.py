"""Machines on a given graph, and on a sparse one."""

import pickle
import tracemalloc
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from rbmkit import BoltzmannMachine, load
from tests.lattice_truth import open_glass, torus, torus_log_z


def lattice(side, beta=0.3):
    return BoltzmannMachine.from_ising({}, torus(side, -beta)).set_params(random_state=0)


def log_z_error(model, exact):
    log_z = model.log_partition()
    assert log_z.reliable
    return abs(log_z.value + model.to_ising().offset - exact) - 4 * log_z.stderr


@pytest.mark.parametrize(("side", "beta"), [(4, 0.3), (4, 0.6), (16, 0.3), (16, 0.44), (16, 0.7)])
def test_the_log_z_of_a_lattice_is_kaufmans(side, beta):
    assert log_z_error(lattice(side, beta), torus_log_z(side, beta)) < 1e-3


@pytest.mark.slow
def test_the_log_z_of_a_cold_glass_is_within_its_error(rng):
    J, exact = open_glass(12, 2.0, rng)
    assert log_z_error(BoltzmannMachine.from_ising({}, J).set_params(random_state=0), exact) < 0.03


@pytest.mark.parametrize("beta", [0.3, 0.55])
def test_samples_at_a_temperature_have_the_exact_energy(beta):
    spins = 2 * lattice(8, 1.0).sample(2000, beta=beta, random_state=0).reshape(-1, 8, 8) - 1
    bonds = sum((spins * np.roll(spins, 1, axis)).sum(axis=(1, 2)) for axis in (1, 2))
    exact = (torus_log_z(8, beta + 1e-4) - torus_log_z(8, beta - 1e-4)) / 2e-4
    assert bonds.mean() == pytest.approx(exact, abs=5 * float(bonds.std()) / 2000**0.5)


@pytest.mark.parametrize("method", ["pseudolikelihood", "sml", "mean_field"])
def test_only_the_pairs_of_the_graph_are_coupled(method):
    X = lattice(6).sample(3000, random_state=0)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(6, 6, periodic=True))
    settings = {"n_iter": 30} if method == "sml" else {}
    J = BoltzmannMachine(method, graph=graph, random_state=0, **settings).fit(X).to_ising().J
    assert set(J) == {tuple(sorted(pair)) for pair in torus(6)}
    assert np.mean(list(J.values())) == pytest.approx(-0.3, abs=0.12 if "mean" in method else 0.02)


def test_a_graph_names_columns_of_any_type_and_is_saved(rng, tmp_path):
    x = rng.normal(size=400)
    X = pd.DataFrame({"x": x, "y": x + rng.normal(size=400), "z": np.where(x > 0, "up", "down")})
    for graph in [("x", "y")], nx.Graph([("y", "x")]), np.array([[0, 1]]), {("x", "y"): 1.0}:
        model = BoltzmannMachine(graph=graph).fit(X)
        assert model.edges()[["source", "target"]].to_numpy().tolist() == [["x", "y"]]
        model.save(tmp_path / "m.rbm")
        assert_array_equal(clone(load(tmp_path / "m.rbm")).fit(X).couplings_, model.couplings_)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([("a", "c")], "'c', which X does not have"),
        ([("a", "a")], "to itself"),
        (np.ones((3, 3)), "argwhere"),
        (nx.grid_2d_graph(1, 2), "Number the nodes"),
        ("ab", "must be a list of pairs"),
    ],
)
def test_a_faulty_graph_is_refused(graph, message, rng):
    with pytest.raises(ValueError, match=message):
        BoltzmannMachine(graph=graph).fit(pd.DataFrame(rng.random((20, 2)) < 0.5, None, ["a", "b"]))


def test_a_large_lattice_is_fitted_sampled_and_stored_without_a_dense_array(rng, tmp_path):
    tracemalloc.start()
    true = lattice(100, 0.25)
    X = true.gibbs(rng.integers(2, size=(60, 10_000), dtype=np.int8), 60, random_state=0)
    X[rng.random(X.shape) < 0.01] = np.nan
    model = BoltzmannMachine(graph=list(torus(100)), weight_decay=1e-4, random_state=0).fit(X)
    model.save(tmp_path / "m.rbm")
    twins = load(tmp_path / "m.rbm"), pickle.loads(pickle.dumps(model))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 10_000**2 / 4
    assert sparse.issparse(model.couplings_)
    assert model.edges().weight.median() == pytest.approx(1, abs=0.15)
    for twin in twins:
        assert (twin.couplings_ != model.couplings_).nnz == 0


def test_sparse_couplings_read_as_an_array_that_can_be_edited():
    model = lattice(8)
    before = model.log_partition()
    size = len(pickle.dumps(model))
    assert model.couplings_[0, 1] == np.float32(1.2)
    assert (model.log_partition(), len(pickle.dumps(model))) == (before, size)
    model.couplings_[0, 1] = model.couplings_[1, 0] = 0
    assert (0, 1) not in model.to_ising().J


def test_missing_spins_of_a_sparse_model_follow_their_neighbours():
    model = lattice(8, 0.4)
    X = np.ones((1, 64))
    X[0, 9] = np.nan
    assert_allclose(model.impute_proba(X)[0, 9], 1 / (1 + np.exp(-8 * 0.4)), 1e-5)
    assert model.sample(500, given={0: 1, 2: 1}, random_state=0)[:, 1].mean() > 0.8
    assert model.set_params(random_state=0).diagnose_mixing().autocorrelation_time > 2


def test_a_sparse_fit_resumes_from_its_checkpoint(ctrl_c_when, tmp_path, rng):
    X = lattice(8).sample(300, random_state=0)
    X[rng.random(X.shape) < 0.1] = np.nan
    whole = BoltzmannMachine(graph=list(torus(8)), random_state=0)
    resumed = clone(whole).set_params(checkpoint=tmp_path / "run")
    reports = iter(range(1000))
    with ctrl_c_when(lambda learner: next(reports) >= 8):
        resumed.fit(X)
    assert_array_equal(resumed.fit(X).couplings_, whole.fit(X).couplings_)


@pytest.mark.parametrize("n_columns", [3, 60], ids=["dense", "sparse"])
def test_columns_that_are_never_observed_together_matter_only_if_they_are_coupled(n_columns, rng):
    X = np.float32(rng.random((200, n_columns)) < 0.5)
    X[:100, 0] = np.nan
    X[100:, 2] = np.nan
    chain = [(0, 1), (1, 2)]
    with warnings.catch_warnings(action="error"):
        BoltzmannMachine(graph=chain, random_state=0).fit(X)
    with pytest.warns(ConvergenceWarning, match="0 and Column 2 are never observed together"):
        BoltzmannMachine(graph=[*chain, (2, 0)], random_state=0).fit(X)
