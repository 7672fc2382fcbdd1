"""Scores, bounds, means and samples of deep models, against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp

from rbmkit import DBM, DBN, RBM, compare
from rbmkit.estimators.scores import measure
from rbmkit.inference import conditionals
from rbmkit.models.dbm import inference as boltzmann
from rbmkit.models.dbn import inference as belief
from tests import truth
from tests.deep_truth import DeepTruth, random_arrays

SIZES = [(6, 4), (5, 4, 5), (4, 4, 3, 3), (3, 3, 2, 3, 3)]


def case(kind, sizes, scale=2.0):
    arrays = random_arrays(sizes, scale)
    rows = truth.all_states(sizes[0])
    return kind.from_params(*arrays), DeepTruth(*arrays, is_directed=kind is DBN), rows


@pytest.fixture
def no_enumeration(monkeypatch):
    monkeypatch.setattr("rbmkit.models.rbm.conditionals.MAX_HIDDEN_TERMS", 0)
    monkeypatch.setattr(conditionals, "MAX_COMPLETIONS", 0)
    monkeypatch.setattr(belief, "MAX_EXACT_UNITS", 0)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("kind", [DBM, DBN])
def test_small_layers_are_scored_exactly(kind, sizes):
    model, true, rows = case(kind, sizes)
    assert model.log_partition().value == pytest.approx(true.log_z, abs=1e-4)
    assert_allclose(model.score_samples(rows), true.scores(rows), atol=1e-4)
    assert model.score_stderr(rows) == 0


@pytest.mark.slow
@pytest.mark.parametrize("sizes", SIZES[1:], ids=str)
@pytest.mark.parametrize("kind", [DBM, DBN])
def test_estimated_scores_are_within_their_error_and_do_not_flatter(kind, sizes, no_enumeration):
    model, true, rows = case(kind, sizes, scale=3.0)
    errors = []
    for seed in range(24):
        model.set_params(random_state=seed)
        errors.append(model.score(rows) - true.scores(rows).mean())
    stderr = model.score_stderr(rows)
    # A net's error bar allows for a bias too, and its spread may be only 0.55 of it. The spread of
    # 24 scores is itself uncertain by 15%.
    assert 0.25 * stderr < np.std(errors) < 1.8 * stderr
    assert -2 * stderr < np.mean(errors) < 4 * stderr / len(errors) ** 0.5
    assert_array_equal(model.score_samples(rows[:3]), model.score_samples(rows)[:3])


@pytest.mark.parametrize("sizes", SIZES[1:3], ids=str)
@pytest.mark.parametrize("kind", [DBM, DBN])
def test_annealing_finds_log_z(kind, sizes):
    model, true, _ = case(kind, sizes)
    log_z = model.log_partition("ais")
    assert log_z.reliable
    assert abs(log_z.value - true.log_z) < 4 * log_z.stderr + 0.005


def test_annealed_rows_of_a_wide_machine_agree_with_a_sum_over_its_middle_layer(no_enumeration):
    # These widths take the fixed-point chains, with a base of its own for each row.
    (W, U), (b, c, d) = arrays = random_arrays((3000, 12, 3000), scale=0.06)
    rows = np.random.default_rng(0).random((6, 3000)) < 0.5
    h = truth.all_states(12)
    prior = h @ c + np.logaddexp(0, d + h @ U.T).sum(axis=1)
    masses = rows @ b + logsumexp(prior + rows @ W.T @ h.T, axis=1)
    model = DBM.from_params(*arrays, data=rows).set_params(score_tol=0.01)
    assert_allclose(model.score_samples(rows, log_z=masses.max()), masses - masses.max(), atol=0.07)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_the_bound_of_a_machine_is_the_best_of_independent_units(sizes):
    model, true, rows = case(DBM, sizes, scale=1.2)
    bounds = model.lower_bound(rows[:8])
    assert_allclose(bounds, list(map(true.mean_field_bound, rows[:8])), atol=1e-3)
    gaps = true.scores(rows[:8]) - bounds
    assert (gaps > (1e-3 if len(sizes) > 2 else -1e-4)).all()


@pytest.mark.parametrize("sizes", SIZES[1:], ids=str)
@pytest.mark.parametrize("is_sampled", [False, True])
def test_the_bound_of_a_net_is_that_of_its_recognition_model(sizes, is_sampled, request):
    if is_sampled:
        request.getfixturevalue("no_enumeration")
    model, true, rows = case(DBN, sizes)
    expected = [true.recognition_bound(row, model._recognition) for row in rows]
    assert_allclose(model.lower_bound(rows), expected, atol=0.25 if is_sampled else 1e-4)
    assert model.lower_bound(rows).mean() == pytest.approx(np.mean(expected), abs=0.05)
    assert (expected < true.scores(rows)).all()


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("kind", [DBM, DBN])
def test_samples_follow_the_model(kind, sizes):
    model, true, _ = case(kind, sizes)
    assert truth.fit_p_value(model.sample(6000, random_state=0), true.probabilities()) > 1e-3


@pytest.mark.parametrize("sizes", SIZES[1:3], ids=str)
@pytest.mark.parametrize("is_annealed", [False, True])
def test_a_machine_sums_out_and_fills_in_missing_values(sizes, is_annealed, rng, request):
    if is_annealed:
        request.getfixturevalue("no_enumeration")
    model, true, rows = case(DBM, sizes)
    rows[rng.random(rows.shape) < 0.4] = rows[0] = np.nan
    atol = 0.2 if is_annealed else 1e-4
    assert_allclose(model.score_samples(rows), true.scores(rows), atol=2 * atol)
    assert_allclose(model.impute_proba(rows), true.means(rows, 0), atol=atol)
    assert (model.lower_bound(rows) <= true.scores(rows) + 1e-4).all()
    drawn = model.sample(3000, given={0: 1}, random_state=0)
    given = np.r_[1, np.full(sizes[0] - 1, np.nan)][None]
    assert_allclose(drawn.mean(axis=0), true.means(given, 0)[0], atol=0.04)


@pytest.mark.parametrize("is_exact", [True, False])
def test_a_machine_transforms_to_the_posterior_means_of_any_layer(is_exact, request):
    if not is_exact:
        request.getfixturevalue("no_enumeration")
    model, true, rows = case(DBM, SIZES[2], scale=1.0)
    for layer in (1, 2, 3):
        means = model.transform(rows, layer=layer)
        assert_allclose(means, true.means(rows, layer), atol=1e-4 if is_exact else 0.05)
    assert_array_equal(model.transform(rows), means)


def test_a_net_transforms_by_its_recognition_model():
    model, true, rows = case(DBN, SIZES[1])
    first = model.transform(rows, layer=1)
    assert abs(first - true.means(rows, 1)).mean() < 0.05
    top = expit(model.intercepts_[2] + first @ model.components_[1].T)
    assert_allclose(model.transform(rows), top, atol=1e-5)


def test_models_of_any_kinds_are_compared():
    (dbm, of_dbm, rows), (dbn, of_dbn, _) = case(DBM, SIZES[1]), case(DBN, SIZES[1])
    result = compare(dbm, dbn, rows)
    expected = np.mean(of_dbm.scores(rows) - of_dbn.scores(rows))
    assert (result.method, result.difference) == ("exact", pytest.approx(expected, abs=1e-4))
    rbm = RBM(3, n_iter=1, random_state=0).fit(rows)
    assert compare(rbm, dbn, rows).difference == pytest.approx(rbm.score(rows) - dbn.score(rows))
    with pytest.raises(ValueError, match="needs RBMs"):
        compare(rbm, dbm, rows, method="bridge")
    density = DBM((3, 2), visible="gaussian", n_iter=0).fit(rows)
    with pytest.raises(ValueError, match="cannot be compared"):
        compare(density, dbn, rows)


def sharp_arrays(sizes, scales, seed):
    rng = np.random.default_rng(seed)
    W = [s * rng.normal(size=(b, a)) for s, a, b in zip(scales, sizes, sizes[1:], strict=False)]
    return W, [-W[0].sum(0) / 2, -W[0].sum(1) / 2 - W[1].sum(0) / 2, -W[1].sum(1) / 2]


def sharp_net():
    W, b = sharp_arrays((40, 14, 8), (4, 1), 0)
    model = DBN.from_params(W, [b[0], -W[1].sum(0) / 2, b[2]])
    return model, model.sample(40, random_state=0)


@pytest.mark.filterwarnings("ignore:Sampling could not settle")
def test_a_tied_recognition_model_allows_for_explaining_away(monkeypatch):
    model, X = sharp_net()
    exact = model.score_samples(X)
    monkeypatch.setattr(belief, "MAX_EXACT_UNITS", 0)
    errors = model.score_samples(X) - exact
    # In so sharp a net, the draws of one row in 50 miss a mode. Without the gains, many do.
    is_missed = errors < -1
    assert is_missed.sum() <= 5
    assert abs(errors[~is_missed].mean()) < 4 * errors[~is_missed].std() / np.sqrt(len(X)) < 0.3


def test_a_recognition_model_that_is_sure_and_wrong_is_reported(monkeypatch):
    monkeypatch.setattr(belief, "gains_and_biases", lambda inputs, _: (1, -inputs.mean(axis=0)))
    model, X = sharp_net()
    exact = model.score(X)
    monkeypatch.setattr(belief, "MAX_EXACT_UNITS", 0)
    with pytest.warns(match="could not settle the hidden layers"):
        found, compared = measure(model, X), compare(model, model, X)
    with pytest.warns(match="could not settle the hidden layers"):
        stderr = model.score_stderr(X)
    assert 0.5 < exact - found.log_likelihood < 3 * stderr
    assert not found.reliable
    assert not compared.reliable


@pytest.mark.parametrize("small_model", [0, boltzmann.SMALL_MODEL])
def test_annealing_finds_the_other_modes_of_a_rows_posterior(small_model, monkeypatch):
    model = DBM.from_params(*sharp_arrays((16, 20, 14), (1, 1), 1))
    X = np.random.default_rng(0).integers(2, size=(20, 16))
    monkeypatch.setattr(boltzmann, "SMALL_MODEL", small_model)
    annealed, stderr = model.score(X), model.score_stderr(X)
    monkeypatch.setattr(conditionals, "MAX_COMPLETIONS", 2**14)
    assert model.score_stderr(X) < stderr < 0.03
    assert annealed == pytest.approx(model.score(X), abs=0.08)


@pytest.mark.parametrize("small_model", [0, 10_000], ids=["scouted", "small"])
def test_a_machine_sums_over_all_modes_of_a_rows_posterior(small_model, monkeypatch):
    monkeypatch.setattr(boltzmann, "SMALL_MODEL", small_model)
    rng = np.random.default_rng(6)
    W = 0.5 * rng.normal(size=(20, 12))
    U = 2 * rng.normal(size=(14, 20))
    b, c, d = biases = [-W.sum(0) / 2, -U.sum(0) / 2 - W.sum(1) / 2, -U.sum(1) / 2]
    rows = rng.integers(0, 2, (20, 12))
    top = truth.all_states(14)
    masses = [
        v @ b + logsumexp(top @ d + np.logaddexp(0, top @ U + c + W @ v).sum(1)) for v in rows
    ]
    model = DBM.from_params([W, U], biases)
    errors = model.score_samples(rows) + model.log_partition().value - masses
    assert abs(errors.mean()) < 5 * model.score_stderr(rows) < 0.2
