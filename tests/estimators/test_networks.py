"""The edges of a network: which they are, their signs and intervals, and tests of two groups."""

from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

from rbmkit import BoltzmannMachine, plot


def pairs_of(edges):
    return list(zip(edges.source, edges.target, strict=True))


@pytest.fixture
def mixed(rng):
    """Two bits that disagree, two numbers that rise together, and two columns with no link."""
    a = rng.random(1500) < 0.5
    x, noise, y = rng.normal(size=(3, 1500))
    b = np.where(a ^ (rng.random(1500) < 0.8), "yes", "no")
    job = rng.choice(list("ABCDEFGH"), 1500)
    return pd.DataFrame({"a": a, "b": b, "x": x, "z": 0.6 * x + 0.8 * noise, "y": y, "job": job})


@pytest.mark.parametrize(
    "settings",
    [{}, {"l1": "ebic"}, {"method": "sml", "n_iter": 60}, {"method": "mean_field"}],
    ids=str,
)
def test_true_edges_come_first_whatever_the_types_of_the_columns(mixed, settings):
    model = BoltzmannMachine(random_state=0, **settings).fit(mixed)
    edges = model.edges()
    assert set(pairs_of(edges[:2])) == {("a", "b"), ("x", "z")}
    assert abs(edges.weight[2:]).to_numpy().max(initial=0) < abs(edges.weight[1]) / 3
    places = [mixed.columns.get_indexer(edges[end]) for end in ("source", "target")]
    strengths = model.coupling_strengths(corrected=False)[*places]
    assert_allclose(2 * strengths[:2], abs(edges.weight[:2]), 1e-4)


def test_a_weight_is_a_log_odds_ratio_or_four_times_a_precision(mixed):
    edges = BoltzmannMachine(l1="ebic").fit(mixed).edges().set_index(["source", "target"])
    cells = pd.crosstab(mixed.a, mixed.b).to_numpy()
    r = mixed.x.corr(mixed.z)
    assert edges.weight["a", "b"] == pytest.approx(np.sum(np.log(cells) * [[1, -1], [-1, 1]]), 0.02)
    assert edges.weight["x", "z"] == pytest.approx(4 * r / (1 - r**2), 0.05)
    assert edges.loc["a", "b"].tolist()[1:] == [True, "yes"]
    assert edges.loc["x", "z"].tolist()[1:] == ["high", "high"]


def test_labels_with_no_order_have_one_unsigned_edge(mixed):
    mixed["y"] -= 0.8 * mixed.job.isin(["B", "F"])
    model = BoltzmannMachine(l1="ebic").fit(mixed)
    edge = model.edges().set_index(["source", "target"]).loc["y", "job"]
    assert edge.weight > 1
    assert pd.isna(edge.target_on)
    assert np.count_nonzero(model.couplings_[-9, -8:]) == 8


def test_ordinal_couplings_maximise_the_pseudolikelihood_of_their_scores(rng):
    X = np.digitize(rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 2)), [-1, 0.3, 1.5])
    model = BoltzmannMachine(weight_decay=0, visible="ordinal").fit(X)
    block = model.couplings_[:4, 4:]
    assert np.linalg.matrix_rank(block, 1e-4) == 1
    shares = np.histogram2d(*X.T, 4)[0] / len(X)

    def loss(theta):
        logs = theta[0] * block + theta[1:5, None] + theta[5:]
        return -sum(np.sum(shares * np.log(softmax(logs, axis))) for axis in (0, 1))

    assert minimize(loss, np.zeros(9)).x[0] == pytest.approx(1, abs=0.01)


def test_a_chain_of_five_point_items_has_its_edges_and_hardly_any_other(rng):
    precision = np.eye(10) - 0.4 * (np.eye(10, k=1) + np.eye(10, k=-1))
    scores = rng.multivariate_normal(np.zeros(10), np.linalg.inv(precision), 600)
    found = pairs_of(
        BoltzmannMachine(l1="ebic").fit(np.digitize(scores, [-1.5, -0.5, 0.5, 1.5])).edges()
    )
    assert set(found[:9]) == {(k, k + 1) for k in range(9)}
    assert len(found) <= 11


@pytest.mark.slow
def test_missing_values_do_not_shrink_the_couplings(rng):
    states = np.array(list(product([0.0, 1.0], repeat=4)))
    i, j = np.triu_indices(4, 1)
    statistics = np.c_[states, states[:, i] * states[:, j]]
    is_edge = j - i != 2
    X = rng.choice(states, 12_000, p=softmax(statistics @ np.r_[[-2] * 4, 2 * is_edge]))
    X[rng.random(X.shape) < 0.5] = np.nan
    distinct, counts = np.unique(np.nan_to_num(X, nan=-1), axis=0, return_counts=True)
    agrees = ((distinct[:, None] == states) | (distinct[:, None] < 0)).all(axis=2)

    def loss(theta, is_free):
        logs = statistics @ (theta * np.r_[[1] * 4, is_free])
        return logsumexp(logs) - counts @ np.log(agrees @ np.exp(logs)) / len(X)

    for l1, is_free in (0, np.ones(6)), ("ebic", is_edge):
        exact = minimize(loss, np.zeros(10), (is_free,)).x[4:][is_edge].mean()
        found = BoltzmannMachine(l1=l1, random_state=0).fit(X).couplings_[i, j]
        assert found[is_edge].mean() == pytest.approx(exact, 0.04)


@pytest.mark.parametrize("form", ["rows", "counts", "missing"])
def test_the_interval_of_two_bits_is_woolfs(form):
    cells = np.array([300, 150, 120, 330])
    distinct = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    X, weights = (distinct, cells) if form == "counts" else (distinct.repeat(cells, axis=0), None)
    if form == "missing":
        # Rows with one value say nothing of the odds ratio.
        X = np.r_[X, X[::4] * [1, np.nan]]
    model = BoltzmannMachine(random_state=0).fit(X, sample_weight=weights)
    [edge] = model.edges(X, weights, n_bootstrap=400).itertuples()
    centre = np.log(cells) @ [1, -1, -1, 1]
    error = np.sum(1 / cells) ** 0.5
    # A 2.5% quantile of 400 has a standard error of 0.13 deviations.
    assert_allclose([edge.low, edge.high], centre + 1.96 * error * np.r_[-1, 1], atol=0.6 * error)
    assert edge.selected == 1


def test_resamples_keep_true_edges_and_seldom_others_on_any_number_of_threads(mixed):
    model = BoltzmannMachine(l1="ebic", random_state=0, n_threads=1).fit(mixed)
    edges = model.edges(mixed, n_bootstrap=40, all_pairs=True)
    assert len(edges) == 15
    assert (edges.selected[:2] == 1).all()
    assert edges.selected[2:].mean() < 0.2
    other = model.set_params(n_threads=3).edges(mixed, n_bootstrap=40, all_pairs=True)
    pd.testing.assert_frame_equal(edges, other)
    [axes] = plot.edge_intervals(edges, n_edges=4).axes
    assert {label.get_text() for label in axes.get_yticklabels()} > {"a – b", "x – z"}
    plot.figures.pyplot().close("all")


def test_groups_differ_only_where_their_networks_do(mixed, rng):
    groups = rng.choice(["men", "women"], len(mixed))
    mixed["y"] += 0.5 * mixed.x * (groups == "women")
    model = BoltzmannMachine(random_state=0).fit(X := mixed.drop(columns="job"))
    found = model.compare_groups(X, groups, n_permutations=49)
    assert found.p_value == found.edges.p_value[0] == 1 / 50
    assert pairs_of(found.edges[:1]) == [("x", "y")]
    assert found.groups == ("men", "women")
    assert found.edges.second_weight[0] > found.edges.first_weight[0] + 1


@pytest.mark.slow
def test_the_p_values_of_like_groups_are_uniform(rng):
    X = rng.random((200, 1)) < rng.random((200, 4))
    model = BoltzmannMachine(random_state=0).fit(X)
    tests = [model.compare_groups(X, rng.random(200) < 0.3, n_permutations=39) for _ in range(30)]
    for name in "p_value", "strength_p_value":
        # The mean of 30 has a standard error of 0.053.
        assert np.mean([getattr(own, name) for own in tests]) == pytest.approx(0.51, abs=0.22)


def test_networkx_gets_every_column_and_positive_distances(mixed):
    graph = BoltzmannMachine(l1="ebic").fit(mixed).to_networkx()
    assert list(graph) == list(mixed)
    assert graph.nodes["b"] == {"on": "yes"}
    edge = graph.edges["a", "b"]
    assert edge["weight"] == -edge["strength"] < 0
    assert nx.shortest_path_length(graph, "a", "b", "distance") == 1 / edge["strength"]


def test_what_cannot_be_resampled_is_refused(mixed):
    model = BoltzmannMachine().fit(mixed)
    with pytest.raises(ValueError, match="needs the rows"):
        model.edges(n_bootstrap=100)
    with pytest.raises(ValueError, match="8 labels"):
        model.compare_groups(mixed, mixed.job)
    with pytest.raises(ValueError, match="no intervals"):
        plot.edge_intervals(model.edges())
    with pytest.raises(ValueError, match="n_components=0"):
        BoltzmannMachine(n_components=2, n_iter=0).fit(mixed).edges(mixed)


def test_the_intervals_of_independent_labels_reach_zero(rng):
    X = pd.DataFrame({name: rng.choice(list("abcde"), 300) for name in "uvwxyz"})
    edges = BoltzmannMachine(random_state=0).fit(X).edges(X, n_bootstrap=60)
    assert np.mean(edges.low == 0) > 0.7
    assert edges.source_on[0] is None


def test_a_wider_spread_is_no_other_network(rng):
    X = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 2))
    X[1000:] *= 1.5
    test = BoltzmannMachine().fit(X).compare_groups(X, np.arange(2000) // 1000, n_permutations=39)
    # Each has a standard error of 0.2. On one scale they would be 4.3 and 1.9.
    assert_allclose(test.edges[["first_weight", "second_weight"]], 4 * 0.5 / 0.75, atol=0.8)


def test_rows_that_cannot_support_the_network_are_named(mixed):
    model = BoltzmannMachine().fit(mixed)
    with pytest.warns(UserWarning, match="not the table of fit"):
        model.edges(mixed[:300], n_bootstrap=39)
    with pytest.raises(ValueError, match="another index"):
        model.compare_groups(mixed[::-1], mixed.b)
    skipped = mixed[["a", "x", "z"]].assign(x=mixed.x.where(mixed.a), z=mixed.z.mask(mixed.a))[:200]
    with pytest.warns(ConvergenceWarning, match="'x' and Column 'z' are never observed together"):
        BoltzmannMachine(random_state=0).fit(skipped)
