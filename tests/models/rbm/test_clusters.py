"""Fits on well-separated clusters, where plain chains fail, and the checks that say so."""

import copy
import pickle
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

import rbmkit
from rbmkit import RBM, BoltzmannMachine
from rbmkit.backends.protocols import WeightedRows
from rbmkit.data.batches import Batches
from rbmkit.inference import trajectory
from rbmkit.inference.anchors import Anchors
from rbmkit.models.rbm import final_check, low_rank, restart
from rbmkit.training.optimizers import natural

pytestmark = pytest.mark.slow
N_BITS, FLIP = 40, 0.01


def two_clusters(share, n_rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    return np.uint8((rng.random((n_rows, 1)) < share) ^ (rng.random((n_rows, N_BITS)) < FLIP))


def true_score(X, share):
    flips = np.stack([X.sum(axis=1), N_BITS - X.sum(axis=1)]).astype(float)
    logs = flips * np.log(FLIP) + (N_BITS - flips) * np.log1p(-FLIP)
    return logsumexp(logs, axis=0, b=[[1 - share], [share]]).mean()


def share_on(rows):
    return float(np.mean(np.nanmean(np.asarray(rows, float), axis=1) > 0.5))


def exact_share_on(rbm):
    """From the hidden layer's marginal, with no sampling."""
    W, n_hidden = rbm.components_.astype(float), len(rbm.components_)
    hidden = np.arange(2**n_hidden)[:, None] >> np.arange(n_hidden) & 1
    fields = rbm.intercept_visible_ + hidden @ W
    logs = hidden @ rbm.intercept_hidden_ + np.logaddexp(0, fields).sum(axis=1)
    return np.exp(logsumexp(logs[fields.mean(axis=1) > 0]) - logsumexp(logs))


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(low_rank, "N_UPDATES", 150)
    monkeypatch.setattr(trajectory, "POOL_ROWS", (1024, 1024))


@pytest.fixture(scope="module")
def fitted():
    return RBM(32, random_state=0).fit(two_clusters(0.3))


def test_the_defaults_take_the_trajectory_and_reach_the_truth(fitted):
    assert (fitted.sampler_, fitted.optimizer_) == ("trajectory", "natural")
    test = two_clusters(0.3, seed=1)
    assert fitted.score(test) == pytest.approx(true_score(test, 0.3), abs=0.15)
    assert share_on(fitted.sample(3000, random_state=0)) == pytest.approx(0.3, abs=0.04)
    last = fitted.history_["log_likelihood"][-1]
    assert last == pytest.approx(fitted.score(two_clusters(0.3)), abs=0.25)


def test_a_cluster_of_two_percent_keeps_its_share():
    X = two_clusters(0.02, 4000)
    # Over seeds, the ratio of the shares is 1.04 ± 0.1.
    assert exact_share_on(RBM(14, random_state=0).fit(X)) == pytest.approx(share_on(X), rel=0.45)


@pytest.mark.parametrize(
    ("given", "optimizer"),
    [
        ({"learning_rate": 0.003}, "natural"),
        ({"learning_rate": 0.02}, "natural"),
        ({"optimizer": "adam"}, "adam"),
        ({"l1": 1e-4}, "adam"),
    ],
    ids=str,
)
def test_a_setting_of_the_users_own_leaves_the_trajectory_on(given, optimizer):
    X = two_clusters(0.21)
    rbm = RBM(14, random_state=0, **given).fit(X)
    assert (rbm.sampler_, rbm.optimizer_) == ("trajectory", optimizer)
    assert exact_share_on(rbm) == pytest.approx(share_on(X), abs=0.05)


@pytest.mark.parametrize(
    "model",
    [RBM(16, visible="auto"), BoltzmannMachine("sml"), BoltzmannMachine(n_components="auto")],
    ids=repr,
)
def test_clusters_keep_their_shares_beside_ordinal_columns(model, rng):
    bits = two_clusters(0.21, 1500)[:, :24]
    numbers = 3 * (bits.mean(axis=1) > 0.5) + rng.normal(size=(2, 1500))
    model.set_params(random_state=0).fit(pd.DataFrame(np.c_[bits, numbers.T]))
    assert share_on(model.sample(2000).iloc[:, :24]) == pytest.approx(share_on(bits), abs=0.06)


def test_the_defaults_keep_plain_chains_where_those_mix():
    rbm = RBM(8, n_iter=100, random_state=0).fit(np.random.default_rng(0).random((600, 10)) < 0.3)
    assert (rbm.sampler_, rbm.optimizer_) == ("gibbs", "adam")


@pytest.mark.parametrize("case", ["nce", "missing", "counts"])
def test_the_trajectory_serves_nce_missing_cells_and_weights(case, quick):
    X, weights = np.float32(two_clusters(0.3, 1000)), None
    if case == "missing":
        X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    if case == "counts":
        X, weights = np.unique(X, axis=0, return_counts=True)
    settings = {"method": "nce" if case == "nce" else "sml", "n_iter": 300 // -(-len(X) // 100)}
    rbm = RBM(12, sampler="trajectory", random_state=0, **settings).fit(X, sample_weight=weights)
    assert exact_share_on(rbm) == pytest.approx(0.3, abs=0.05)


def test_the_trajectory_s_log_z_is_the_exact_one_for_every_type_of_column(quick):
    rng = np.random.default_rng(0)
    cluster = rng.random(600) < 0.25
    table = pd.DataFrame(
        {f"label {k}": np.where(cluster, "a", rng.choice(["b", "c"], 600)) for k in range(6)}
    )
    table = table.assign(size=4 * cluster + rng.normal(size=600), flag=cluster)
    rbm = RBM(12, visible={"size": "gaussian"}, sampler="trajectory", n_iter=50, random_state=0)
    carried = rbm.fit(table)._inference().fair_samples.log_z
    assert carried == pytest.approx(rbm.log_partition("exact").value, abs=0.2)
    assert rbm.sample(2000, random_state=0)["flag"].mean() == pytest.approx(
        cluster.mean(), abs=0.06
    )


def test_a_pool_finds_a_mode_that_it_lacks():
    W = np.full((1, N_BITS), 9.0)
    rbm = RBM.from_params(W, np.full(N_BITS, -4.5), [-4.5 * N_BITS + np.log(0.25)])
    model, data = rbm._model(), rbm._encode(two_clusters(0.2, 100)).all_states()
    log_z = model.exact_log_z()
    path = trajectory.from_samples(model, 0 * data, log_z + np.log(0.8), 0.0, 0)
    for key in range(15):
        path = trajectory.freeze(path, model, data, key)
    assert share_on(model.visible.unpack(path.check_pool.rows)) == pytest.approx(0.2, abs=0.01)
    assert path.check_pool.log_z == pytest.approx(log_z, abs=0.1)


def test_fair_samples_outlive_a_file_and_a_pickle_but_not_an_edit(fitted, tmp_path):
    fitted.save(tmp_path / "model.rbm")
    expected = fitted.sample(50, random_state=0)
    for twin in (rbmkit.load(tmp_path / "model.rbm"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(twin.sample(50, random_state=0), expected)
        assert twin.sampler_ == "trajectory"
    twin.intercept_visible_ += 0.25
    assert share_on(twin.sample(200, random_state=0)) > 0.95


def test_more_training_extends_the_trajectory(fitted, tmp_path):
    fitted.save(tmp_path / "model.rbm")
    X = two_clusters(0.7, seed=2)
    loaded = rbmkit.load(tmp_path / "model.rbm").set_params(warm_start=True, n_iter=5).fit(X)
    stream = copy.deepcopy(fitted).partial_fit(np.tile(X, (10, 1)))
    for rbm in (loaded, stream):
        assert rbm.sampler_ == "trajectory"
        assert share_on(rbm.sample(2000, random_state=0)) == pytest.approx(0.7, abs=0.1)


def test_a_run_resumes_after_its_change_of_sampler_on_any_threads(tmp_path, ctrl_c_when, quick):
    X, settings = two_clusters(0.5, 1000), {"n_iter": 50, "random_state": 0}
    whole = RBM(12, n_threads=2, **settings).fit(X)
    assert whole.sampler_ == "trajectory"
    assert whole.n_iter_ == 50
    rbm = RBM(12, n_threads=1, checkpoint=tmp_path / "run.rbm", **settings)
    with ctrl_c_when(lambda descent: descent.state.trajectory and descent.state.n_updates == 130):
        rbm.fit(X)
    np.testing.assert_array_equal(rbm.fit(X).components_, whole.components_)


def test_check_fit_passes_the_right_shares_and_names_wrong_ones(fitted):
    good, bad = (fitted.check_fit(two_clusters(share, seed=3)) for share in (0.3, 0.6))
    assert (good.passed, good.message, bad.passed) == (True, "", False)
    # A right model exceeds the noise now and then, but not twice the noise.
    assert good.mean_error < 2 * good.mean_noise < bad.mean_error
    assert bad.share_error == pytest.approx(0.3, abs=0.06)
    assert bad.mean_error == pytest.approx(0.3 / np.sqrt(0.45 * 0.55), abs=0.08)
    assert "a cluster that has" in bad.message
    assert "means are off" in bad.message


def test_check_fit_sees_a_lost_cluster_of_two_percent_and_wrong_covariances():
    off = RBM.from_params(np.zeros((1, N_BITS)), np.full(N_BITS, np.log(FLIP)), [0.0])
    assert "0.0% of the samples" in off.check_fit(two_clusters(0.02, 4000)).message
    twins = np.repeat(np.random.default_rng(0).random((1000, 3)) < 0.5, 2, axis=1)
    check = RBM.from_params(np.zeros((1, 6)), np.zeros(6), [0.0]).check_fit(twins)
    assert check.covariance_error == pytest.approx(np.sqrt(3 / 15), abs=0.04)
    assert check.mean_error < check.mean_noise
    tied = RBM.from_params(np.kron(np.eye(3), [8, 8]), np.full(6, -4.0), np.full(3, -8.0))
    assert tied.check_fit(twins).covariance_correlation > 0.95 > abs(check.covariance_correlation)


def test_check_fit_seldom_finds_more_than_noise_in_a_model_s_own_samples():
    rng = np.random.default_rng(0)
    rbm = RBM.from_params(rng.normal(0, 0.7, (4, 12)), rng.normal(size=12), rng.normal(size=4))
    n_alarms = 0
    for seed in range(10):
        X = np.where(rng.random((300, 12)) < 0.1, np.nan, rbm.sample(300, random_state=seed))
        c = rbm.check_fit(X, random_state=100 + seed)
        assert c.passed
        n_alarms += c.mean_error > c.mean_noise or c.share_error > c.share_noise
    # At an alarm in 30 checks, four in ten have a probability of 0.0002.
    assert n_alarms <= 3


def test_a_plain_fit_that_loses_a_cluster_says_so_with_advice_that_is_new():
    # Plain chains leave the shares to chance, so one fit in six keeps both clusters and is silent.
    advice = ""
    for seed in range(1, 7):
        try:
            rbm = RBM(32, sampler="gibbs", random_state=seed).fit(two_clusters(0.5))
        except (ConvergenceWarning, ValueError) as failure:
            advice = str(failure)
            break
        assert 0.05 < share_on(rbm.sample(500, random_state=0)) < 0.95
    assert "sampler='trajectory'" in advice
    assert "method='sml'" not in advice


def test_a_run_that_diverges_rolls_back_and_slows_down():
    X = np.repeat(np.random.default_rng(0).random((500, 5)) < 0.5, 2, axis=1)
    rbm = RBM(8, optimizer="sgd", learning_rate=40.0, gibbs_steps=1, n_iter=100, random_state=0)
    rbm.set_params(early_stopping=False)
    with pytest.warns(ConvergenceWarning, match="went back to an earlier model"):
        rbm.fit(X)
    assert rbm.learning_rate_ <= 10
    # This run follows only its pseudolikelihood, and goes back until that is within a quarter and
    # a nat of independent units. At the rate that it ends with, the likelihood is still erratic.
    least = 1.25 * 10 * np.log(0.5) - 1
    assert rbm.history_["pseudo_log_likelihood"].min() < -15
    assert rbm.pseudo_log_likelihood(X).mean() > least


def test_a_run_resumes_after_a_rollback(tmp_path, ctrl_c_when):
    X = np.repeat(np.random.default_rng(0).random((500, 5)) < 0.5, 2, axis=1)
    rbm = RBM(8, optimizer="sgd", learning_rate=40.0, gibbs_steps=1, n_iter=100, random_state=0)
    rbm.set_params(early_stopping=False)
    with pytest.warns(ConvergenceWarning, match="went back"):
        expected = rbm.fit(X).components_.copy()
    with ctrl_c_when(lambda descent: descent.n_rollbacks):
        rbm.set_params(checkpoint=tmp_path / "run.rbm").fit(X)
    with pytest.warns(ConvergenceWarning, match="went back"):
        np.testing.assert_array_equal(rbm.fit(X).components_, expected)


def test_a_warm_start_that_diverges_keeps_the_model_that_it_began_with(fitted):
    rbm = copy.deepcopy(fitted).set_params(warm_start=True, n_iter=5)
    rbm.set_params(sampler="gibbs", learning_rate=1e6)
    with pytest.warns(ConvergenceWarning, match="diverged.*was kept"):
        rbm.fit(two_clusters(0.3, 200))
    np.testing.assert_array_equal(rbm.components_, fitted.components_)


def test_a_warm_start_on_other_data_is_not_taken_for_a_divergence():
    X = np.random.default_rng(0).random((500, 10)) < 0.1
    rbm = RBM(4, n_iter=20, learning_rate=0.03, warm_start=True, random_state=0).fit(X)
    assert rbm.set_params(n_iter=80).fit(~X).learning_rate_ == 0.03
    assert rbm.score(~X) == pytest.approx(10 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9)), abs=0.2)


def test_a_short_warm_start_does_not_pay_for_the_final_check(fitted, monkeypatch):
    monkeypatch.setattr(final_check, "run_ais", annealing := Mock())
    X = two_clusters(0.3, 200)
    rbm = copy.deepcopy(fitted).set_params(warm_start=True, n_iter=1).fit(X, X_val=X)
    assert rbm._inference().fair_samples
    annealing.assert_not_called()


def test_ctrl_c_during_the_change_of_sampler_keeps_the_plain_model(monkeypatch):
    monkeypatch.setattr(low_rank, "widened", Mock(side_effect=KeyboardInterrupt))
    X, rbm = two_clusters(0.5, 1000), RBM(12, n_iter=50, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        rbm.fit(X)
    assert rbm.sampler_ == "gibbs"
    assert rbm.pseudo_log_likelihood(X).mean() > -10


def test_an_edited_model_trains_on_along_a_new_trajectory(fitted, quick):
    rbm = copy.deepcopy(fitted)
    rbm.intercept_visible_ += 0.02
    rbm.set_params(warm_start=True, n_iter=3).fit(two_clusters(0.3))
    assert rbm.sampler_ == "trajectory"
    # The share has a standard deviation of 0.02 over seeds. The edit alone would make it 0.49.
    assert share_on(rbm.sample(1000, random_state=0)) == pytest.approx(0.3, abs=0.08)


def test_samples_that_annealing_contradicts_are_not_kept(fitted, monkeypatch):
    monkeypatch.setattr("rbmkit.training.judges.contradicts", lambda *_: True)
    assert copy.deepcopy(fitted).partial_fit(two_clusters(0.3, 100))._state.seeds.samples is None


def test_twenty_equal_clusters_count_as_a_mixture_and_independent_pairs_do_not():
    rng = np.random.default_rng(0)
    centres = rng.random((20, 64)) < 0.5
    clusters = centres[rng.integers(20, size=1000)] ^ (rng.random((1000, 64)) < 0.02)
    pairs = np.repeat(rng.random((1000, 32)) < 0.5, 2, axis=1)
    model, rates = RBM(1, n_iter=0).fit(pairs)._model(), np.full(64, 0.5)
    entropy = np.log(20) - 64 * (0.02 * np.log(0.02) + 0.98 * np.log(0.98))

    def share_gained(rows, truth):
        more = restart.MORE_CLUSTERS, restart.N_FOLDS
        score = restart._mixture_score(model, np.float32(rows), rates, *more, 0)
        return (score + 64 * np.log(2)) / (truth + 64 * np.log(2))

    assert 1 > share_gained(clusters, -entropy) > restart.MORE_SHARE
    assert share_gained(pairs, -32 * np.log(2)) < 0.3


def test_the_natural_gradient_is_stable_under_a_strong_decay():
    X = two_clusters(0.5, 100)
    rbm = RBM(4, optimizer="natural", weight_decay=2.0, n_iter=30, random_state=0).fit(X)
    assert abs(rbm.components_).max() < 0.5
    assert rbm.learning_rate_ == 0.5


@pytest.mark.parametrize(("n_data", "n_chains"), [(100, 100), (2000, 1), (3, 700), (600, 1000)])
def test_a_natural_update_comes_in_small_parts_that_use_every_row(n_data, n_chains):
    rows = np.arange(n_data + n_chains)[:, None]
    weights = np.repeat([1 / n_data, -1 / n_chains], [n_data, n_chains])
    parts = list(natural._parts(WeightedRows(rows, rows, weights), n_data))
    np.testing.assert_array_equal(np.unique(np.vstack([x.rows for x, _ in parts])), rows[:, 0])
    for part, n_own in parts:
        assert len(part.rows) <= 2 * natural.MAX_ROWS
        np.testing.assert_array_equal(part.rows[:, 0] < n_data, np.arange(len(part.rows)) < n_own)
        sums = [side.sum() for side in np.split(part.weights, [n_own])]
        assert sums == pytest.approx([1, -1], abs=1e-4)


def test_models_of_the_first_release_name_their_sampler():
    files = Path(__file__).parents[2] / "files"
    old_pickle = pickle.loads((files / "release/pickles/sgd.pkl").read_bytes())
    assert (old_pickle.sampler_, old_pickle.optimizer_) == ("gibbs", "sgd")
    assert rbmkit.load(files / "format1_rbm.rbm").sampler_ == "gibbs"


def test_a_row_with_a_heavy_fractional_weight_is_never_held_out_whole():
    rbm, weights = RBM.from_params(np.zeros((1, 1)), [0.0], [0.0]), np.full(1000, 0.8 / 999)
    weights[0] = 0.2
    batches = Batches.of(rbm._encode(np.eye(1000, 1)), weights)
    for key in range(20):
        rest, held_out = batches.hold_out(100, key)
        assert rest.weights[0] / rest.weights.sum() == pytest.approx(0.2, abs=0.001)
        assert rest.layer.unpack(held_out).mean() == pytest.approx(0.2, abs=0.011)


def test_counts_are_held_out_as_counts():
    rbm, counts = RBM.from_params(np.zeros((1, 3)), np.zeros(3), [0.0]), np.array([900.0, 90, 10])
    rest, held_out = Batches.of(rbm._encode(np.eye(3)), counts).hold_out(100, 0)
    taken = rest.layer.unpack(held_out).sum(axis=0)
    np.testing.assert_array_equal(rest.weights + taken, counts)
    assert taken.sum() == 100
    assert rest.weights.all()
    assert 80 < taken[0] < 98


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sampler": "trajectory", "n_temperatures": 3}, "n_temperatures"),
        ({"optimizer": "natural", "method": "pseudolikelihood"}, "needs the samples"),
        ({"sampler": "tempered"}, "'gibbs' or 'trajectory'"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        RBM(4, **settings).fit(two_clusters(0.5, 50))


def test_one_of_several_sharp_clusters_is_not_lost_when_its_mode_appears():
    rng, shares = np.random.default_rng(1), [0.6, 0.25, 0.08, 0.05, 0.02]
    patterns = rng.random((5, 64)) < 0.5
    X = patterns[labels := rng.choice(5, 4000, p=shares)] ^ (rng.random((4000, 64)) < FLIP)
    rbm = RBM(32, sampler="trajectory", n_iter=15, random_state=1).fit(X)
    samples = rbm.sample(8000, random_state=0)
    found = np.bincount((samples[:, None] != patterns).sum(axis=2).argmin(axis=1), minlength=5)
    expected = np.bincount(labels) / 4000
    # The noise of so short a fit, and of the pool that it samples from, far exceeds that of 8,000
    # draws. Over 30 seeds, the worst share's error is that of 1,000. A lost cluster keeps under a
    # tenth of its share, and four errors allow the smallest a factor of 2.4.
    errors = np.sqrt((1 - expected) / (1000 * expected))
    np.testing.assert_array_less(abs(np.log(found / 8000 / expected)), 4 * errors)


def test_jumps_near_the_data_leave_the_model_s_distribution_as_it_is():
    rng = np.random.default_rng(0)
    rbm = RBM.from_params(rng.normal(0, 1.5, (3, 4)), rng.normal(size=4), rng.normal(size=3))
    model, states = rbm._model(), np.arange(16, dtype=np.uint64)[:, None]
    anchors, chains = Anchors.at(model, states[[0, 5, 15]]), np.zeros((20_000, 1), np.uint64)
    for key in range(60):
        chains, _ = anchors.jump(chains, model.free_energy(chains), key)
    truth = np.exp(rbm.score_samples(model.visible.unpack(states)))
    assert np.bincount(chains.ravel().astype(int), minlength=16) / 20_000 == pytest.approx(
        truth, abs=0.012
    )
