"""Training, input, and the storing of deep models."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from rbmkit import DBM, DBN, RBM, load
from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import WeightedRows
from rbmkit.core import bits
from rbmkit.models.dbm.model import LatentModel
from rbmkit.training.monitor import Monitor
from rbmkit.training.updates import Updater
from rbmkit.units import Layer
from tests import truth
from tests.deep_truth import DeepTruth, random_arrays
from tests.persistence.test_checkpoints import Killed, disk  # noqa: F401
from tests.typed_truth import table, with_missing

both = pytest.mark.parametrize("kind", [DBM, DBN])
short = pytest.mark.filterwarnings("ignore:Hidden layer")


def arrays_of(model):
    return np.concatenate([x.ravel() for x in [*model.components_, *model.intercepts_]])


@pytest.mark.slow
@both
def test_a_second_layer_improves_on_a_narrow_rbm(kind, digits):
    settings = {"n_iter": 150, "gibbs_steps": 3, "random_state": 0}
    model, rbm = (m.fit(digits.train) for m in (kind((12, 16), **settings), RBM(12, **settings)))
    # Over seeds, a DBM gains 0.32 ± 0.08 on the training rows, and 0.2 ± 0.11 on the test rows.
    # A DBN gains more.
    assert model.score(digits.train) > rbm.score(digits.train) + 0.05
    assert model.score(digits.test) > rbm.score(digits.test) - 0.25
    assert [W.shape for W in model.components_] == [(12, 64), (16, 12)]
    assert list(map(len, model.intercepts_)) == [64, 12, 16]


@pytest.mark.slow
@both
@pytest.mark.parametrize("sizes", [(4,), (4, 4), (4, 3, 3)], ids=str)
@short
def test_training_recovers_the_distribution_of_a_small_model(kind, sizes, rng):
    p = DeepTruth(*random_arrays((5, 3, 4), scale=3.0)).probabilities()
    states = truth.all_states(5)
    X = states[rng.choice(len(p), 5000, p=p)]
    model = kind(sizes, n_iter=25, gibbs_steps=3, random_state=0).fit(X)
    fitted = DeepTruth(model.components_, model.intercepts_, kind is DBN).scores(states)
    assert_allclose(model.score_samples(states), fitted, atol=1e-4)
    independent = states @ np.log(X.mean(axis=0)) + (1 - states) @ np.log1p(-X.mean(axis=0))
    assert p @ (np.log(p) - fitted) < 0.1 * p @ (np.log(p) - independent)


@short
def test_layers_that_are_not_neighbours_stay_unconnected_in_training(digits, monkeypatch):
    seen, update = [], Updater.update

    def spy(updater, *others):
        update(updater, *others)
        seen.append(np.array(updater.state.model.params.weights))

    monkeypatch.setattr(Updater, "update", spy)
    DBM((5, 4, 3), n_iter=30, random_state=0).fit(digits.train)
    assert not seen[-1][:64, 5:].any()
    assert seen[-1][64:].all()


def test_the_latent_gradient_has_the_mean_of_the_plain_one(instruction_set):
    params = truth.random_params(6, 3, 2.0)
    model = LatentModel.of(params, choose_kernels(2), Layer.binary(6), n_latent=4)
    joint = np.exp(truth.log_joint(params) - truth.log_z(params))
    v, h = truth.all_states(6).repeat(8, axis=0), np.tile(truth.all_states(3), (64, 1))
    # A contrast, as the gradient needs: the model given its first unit, against the model.
    weights = np.float32(joint.ravel() * (v[:, 0] / (joint.ravel() @ v[:, 0]) - 1))
    plain = WeightedRows(bits.pack(v), model.hidden_means(bits.pack(v)), weights)
    expected = truth.expected_energy_gradient(params, weights.reshape(64, 8).sum(axis=1))
    assert_allclose(truth.flatten(model.latent_gradient(plain, bits.pack(h))), expected, atol=1e-5)


@both
@short
def test_typed_columns_have_a_normalised_distribution(kind):
    X = table("bcg")
    model = kind((4, 3), visible={"g2": "gaussian"}, n_iter=10, random_state=0).fit(X)
    values = model.centers_[2] + model.scales_[2] * np.arange(-15, 15, 0.5)
    grid = pd.MultiIndex.from_product([*model.categories_[:2], values], names=X.columns)
    total = logsumexp(model.score_samples(grid.to_frame(index=False)))
    assert total + np.log(values[1] - values[0]) == pytest.approx(0, abs=1e-3)
    assert (model.lower_bound(X) <= model.score_samples(X) + 1e-4).all()
    assert model.sample(5).dtypes.equals(X.dtypes)
    ordinal = kind((4, 3), visible="auto", n_iter=10, random_state=0).fit(X)
    assert ordinal.visible_[2] == "ordinal"
    assert np.isfinite(ordinal.score(X))


@short
def test_a_machine_learns_from_rows_with_missing_values(digits):
    X = np.where(np.random.default_rng(0).random(digits.train.shape) < 0.2, np.nan, digits.train)
    model = DBM((12, 6), n_iter=25, gibbs_steps=2, random_state=0).fit(X)
    assert model.score(digits.test) > -21
    is_missing = np.isnan(X[:200])
    assert (model.impute(X[:200]) == digits.train[:200])[is_missing].mean() > 0.84


def test_a_net_refuses_missing_values_and_names_the_cure():
    X = with_missing(table("bbb") == "yes", 0.2).astype(float)
    with pytest.raises(ValueError, match="Use a DBM"):
        DBN((3, 3), n_iter=1).fit(X)
    model = DBN((3, 3), n_iter=0).fit(X.dropna())
    for call in (model.score, model.transform, lambda X: model.sample(given={"b0": 1})):
        with pytest.raises(ValueError, match="Use a DBM"):
            call(X)


@both
@pytest.mark.filterwarnings("ignore:The penalty")
def test_a_fit_warns_of_an_unused_layer(kind, rng):
    with pytest.warns(ConvergenceWarning, match="Hidden layer 2 has gone unused"):
        kind((4, 4), n_iter=10, weight_decay=0.1, random_state=0).fit(rng.random((500, 8)) < 0.3)


@both
@short
def test_results_depend_on_the_seed_and_not_on_the_threads(kind, digits):
    one, two, other = (
        kind((70, 40), n_iter=2, n_threads=n, random_state=seed).fit(digits.train)
        for n, seed in [(1, 0), (2, 0), (1, 1)]
    )
    assert_array_equal(arrays_of(one), arrays_of(two))
    assert not np.array_equal(arrays_of(one), arrays_of(other))


@both
@short
def test_files_pickles_and_copies_give_the_same_answers(kind, tmp_path):
    X = table("bcg")
    model = kind((18, 4, 3), visible={"g2": "gaussian"}, n_iter=3, random_state=0).fit(X)
    scores = model.score_samples(X[:5])
    model.save(tmp_path / "m")
    pickled = pickle.dumps(model)
    assert b"rbmkit.training" not in pickled
    for twin in (load(tmp_path / "m"), pickle.loads(pickled), copy.deepcopy(model)):
        assert_array_equal(twin.score_samples(X[:5]), scores)
        assert_array_equal(twin.transform(X), model.transform(X))
        assert twin.sample(3, random_state=0).equals(model.sample(3, random_state=0))
        assert_array_equal(twin.history_["updates"], model.history_["updates"])


@both
@pytest.mark.parametrize("early_stopping", [False, True])
@short
def test_a_run_stopped_in_any_stage_resumes_to_the_same_bits(
    kind,
    early_stopping,
    digits,
    tmp_path,
    disk,  # noqa: F811
):
    X = digits.train[:200]
    whole = kind((6, 4), n_iter=4, early_stopping=early_stopping, random_state=0).fit(X)
    model, n_stops = clone(whole).set_params(checkpoint=tmp_path / "c"), 0
    while not hasattr(model, "components_"):
        disk.n_saves_left = 4
        try:
            model.fit(X)
        except Killed:
            n_stops += 1
            assert load(tmp_path / "c").transform(X).shape == (200, 4)
    assert n_stops > 3
    assert_array_equal(arrays_of(model), arrays_of(whole))
    with pytest.raises(ValueError, match=r"another n_components.*warm_start"):
        model.set_params(n_components=(6, 5)).fit(X)


@both
@pytest.mark.parametrize("n_updates", [2, 16, 22])
def test_ctrl_c_in_any_stage_keeps_a_whole_model(kind, n_updates, digits, monkeypatch):
    record, calls = Monitor.measure, iter(range(1000))

    def interrupted(*arguments):
        if next(calls) == n_updates // 2:
            raise KeyboardInterrupt
        return record(*arguments)

    monkeypatch.setattr(Monitor, "measure", interrupted)
    model = kind((6, 5, 4), n_iter=6, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(digits.train[:300])
    assert -45 < model.score(digits.test) < -15


@both
@short
def test_a_warm_start_goes_on_from_the_fitted_or_edited_model(kind, digits):
    model = kind((8, 4), n_iter=3, random_state=0).fit(digits.train)
    model.components_[1] *= 0.5
    before, score = arrays_of(model), model.score(digits.test)
    assert_array_equal(
        arrays_of(model.set_params(warm_start=True, n_iter=0).fit(digits.train)), before
    )
    assert model.set_params(n_iter=20).fit(digits.train).score(digits.test) > score + 0.5
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(n_components=(8, 5)).fit(digits.train)


@both
@short
def test_the_stages_share_max_time_and_show_their_progress(kind, digits, capsys, disk):  # noqa: F811
    model = kind((6, 4), max_time=3600 * 2000, verbose=1, random_state=0).fit(digits.train[:200])
    hours = model.history_["seconds"] / 3600
    assert 500 < hours[0] < 750
    assert 1950 < hours[-1] < 2050
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("layer 1", "layer 2", "all layers"))
    assert not any("pseudo" in line for line in shown.splitlines() if "all layers" in line)


@both
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda W, b: ([W[0].T, W[1]], b), "transpose it"),
        (lambda W, b: (W, b[1:]), "visible layer first"),
        (lambda W, b: (W[0], b), "list of arrays"),
        (lambda W, b: ([W[0] * np.nan, W[1]], b), "NaN"),
    ],
)
def test_wrong_arrays_are_refused(kind, change, message):
    with pytest.raises(ValueError, match=message):
        kind.from_params(*change(*random_arrays((5, 4, 3))))


@pytest.mark.parametrize("sizes", [(), (4, 0), (4, 2.5), "4,2", {4, 2}], ids=repr)
def test_wrong_sizes_are_refused(sizes, digits):
    with pytest.raises(ValueError, match="sequence of positive integers"):
        DBM(sizes).fit(digits.train)


@short
def test_a_net_whose_arrays_were_edited_gets_a_new_recognition_model(digits):
    net = DBN((20, 6), n_iter=30, random_state=0).fit(digits.train)
    before = net.score(digits.test[:40])
    net.components_ = [net.components_[0][::-1], net.components_[1][:, ::-1]]
    net.intercepts_[1] = net.intercepts_[1][::-1]
    # The difference has a standard deviation of 0.03 over seeds.
    assert net.score(digits.test[:40]) == pytest.approx(before, abs=0.14)


@both
@short
def test_a_diverged_stage_is_reported(kind, digits):
    with pytest.warns(ConvergenceWarning, match="diverged"):
        kind((8, 6), n_iter=5, learning_rate=50.0, random_state=0).fit(digits.train[:400])


@both
@short
def test_frames_of_features_are_named_by_their_layer(kind, digits):
    model = kind((4, 3), n_iter=1).set_output(transform="pandas").fit(digits.train)
    X, prefix = pd.DataFrame(digits.test[:2], index=["a", "b"]), kind.__name__.lower()
    assert list(model.transform(X, layer=1)) == [f"{prefix}{k}" for k in range(4)]
    assert list(model.transform(X).index) == ["a", "b"]
    assert list(model.transform(X)) == list(model.get_feature_names_out())
