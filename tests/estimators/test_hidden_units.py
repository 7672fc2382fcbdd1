"""RBMs with Gaussian and dReLU hidden units, against quadrature; and the l1 penalty."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import kstest

from rbmkit import RBM, compare, load
from rbmkit.backends._kernels import Kernels
from rbmkit.backends.protocols import ChainRun
from rbmkit.core import bits
from rbmkit.core.keys import row_keys
from rbmkit.core.params import Params
from rbmkit.inference import conditionals
from rbmkit.models.rbm.native import native_model
from tests.potts_truth import PottsTruth
from tests.typed_truth import table

GRID = np.linspace(-40, 40, 16_001)
SHAPES = {
    "gamma_plus": [0.6, 2.0, 1.0],
    "gamma_minus": [1.5, 0.8, 1.0],
    "theta_plus": [1.0, -1.5, 0.3],
    "theta_minus": [-0.5, 1.0, 0.3],
}
kinds = pytest.mark.parametrize("hidden", ["gaussian", "drelu"])


def log_densities(hidden, fields, shapes=SHAPES):
    """x·h − U(h) on the grid, along a last axis."""
    gp, gm, tp, tm = (np.array(x)[:, None] for x in shapes.values())
    up, down = np.maximum(GRID, 0), np.minimum(GRID, 0)
    energies = (gp * up**2 + gm * down**2) / 2 + tp * up + tm * down
    energies = energies if hidden == "drelu" else GRID**2 / 2 + np.log(2 * np.pi) / 2
    return fields[..., None] * GRID - energies + np.log(GRID[1] - GRID[0])


class Case:
    def __init__(self, hidden):
        rng, self.space = np.random.default_rng(1), PottsTruth((1, 3, 4, 1))
        self.W, b, c = rng.normal(size=(3, 9)) * 0.6, rng.normal(size=9), rng.normal(size=3) / 2
        self.rbm = RBM.from_params(
            self.W, b, c, categories=self.space.categories, hidden=hidden,
            hidden_params=SHAPES if hidden == "drelu" else None,
        )  # fmt: skip
        logs = log_densities(hidden, c + self.space.states @ self.W.T)
        self.scores = self.space.states @ b + logsumexp(logs, axis=-1).sum(axis=1)
        self.means, self.p = softmax(logs, axis=-1) @ GRID, softmax(self.scores)
        self.variances = softmax(logs, axis=-1) @ GRID**2 - self.means**2
        self.space.log_scores = lambda J=None, b=None: self.scores


@kinds
def test_scores_means_and_samples_are_those_of_quadrature(hidden):
    case = Case(hidden)
    rbm, codes = case.rbm, case.space.codes
    assert_allclose(-rbm.free_energy(codes), case.scores, atol=1e-4)
    assert_allclose(rbm.score_samples(codes), np.log(case.p), atol=1e-4)
    assert_allclose(rbm.transform(codes), case.means, atol=1e-4)
    assert_allclose(rbm.pseudo_log_likelihood(codes), case.space.pseudo_log_likelihood(), atol=1e-4)
    log_z = rbm.log_partition("ais")
    assert log_z.reliable
    assert abs(log_z.value - logsumexp(case.scores)) < 4 * log_z.stderr + 0.003
    shares = np.bincount(
        case.space.numbers(rbm.sample(20_000, random_state=0)), minlength=len(codes)
    )
    assert (abs(shares / 20_000 - case.p) < 4.5 * np.sqrt(case.p / 20_000) + 1e-4).all()
    couplings = case.W.T * (case.p @ case.variances) @ case.W
    assert_allclose(rbm._couplings(), couplings, atol=0.1)
    assert rbm.inverse_transform(-3 * case.means).shape == (len(codes), 9)


@kinds
@pytest.mark.parametrize("is_annealed", [False, True])
def test_missing_values_are_summed_out_and_filled_in(hidden, is_annealed, rng, monkeypatch):
    if is_annealed:
        monkeypatch.setattr(conditionals, "MAX_COMPLETIONS", 0)
    case = Case(hidden)
    X = np.where(rng.random((12, 4)) < 0.5, np.nan, case.space.sample(12))
    joint, atol = np.array(list(map(case.space.given, X))), 0.2 if is_annealed else 1e-4
    assert_allclose(case.rbm.score_samples(X), np.log(joint.sum(axis=1)), atol=2 * atol)
    posterior = joint / joint.sum(axis=1, keepdims=True)
    assert_allclose(case.rbm.impute_proba(X), posterior @ case.space.states, atol=atol)
    assert_allclose(case.rbm.transform(X), posterior @ case.means, atol=2 * atol)


@pytest.mark.parametrize("field", [-12.0, -1.0, 0.0, 2.5, 14.0])
@pytest.mark.parametrize("kink", [1.0, 12.0])
def test_drelu_kernels_and_units_agree_with_quadrature_in_the_tails_too(
    field, kink, instruction_set
):
    shapes = {name: np.multiply(x, kink if "theta" in name else 1) for name, x in SHAPES.items()}
    extras = {"drelu": np.array(list(shapes.values()))}
    params = Params(np.zeros((1, 3)), np.zeros(1), np.full(3, field), {}, extras)
    model, rows = native_model(params, Kernels(instruction_set, 2)), bits.zeros(3000, 1)
    logs, own = log_densities("drelu", params.hidden_bias, shapes), model.hidden.types["drelu"]
    p, up, down = softmax(logs, axis=-1), np.maximum(GRID, 0), np.minimum(GRID, 0)
    expected = np.stack([up**2 / 2, down**2 / 2, up, down]) @ p.T
    for statistics in (model._drelu(rows[:1]).statistics()[0], own.statistics(params.hidden_bias)):
        assert_allclose(statistics, expected, rtol=2e-3, atol=2e-4)
    for total in (-model.free_energy(rows[:1])[0], own.cumulants(params.hidden_bias).sum()):
        assert total == pytest.approx(logsumexp(logs, axis=-1).sum(), rel=1e-6, abs=2e-3)
    assert_allclose(own.fields(own.means(params.hidden_bias)), field, atol=1e-6)
    draws = model.means_and_draws(rows, 7)[1]
    assert_allclose(draws, own.sample(np.full((3000, 3), field), row_keys(7, 3000)), atol=5e-3)
    for unit, cumulative in enumerate(p.cumsum(axis=1) - p / 2):
        assert kstest(draws[:, unit], lambda h, c=cumulative: np.interp(h, GRID, c)).pvalue > 1e-4
    assert model.run_chains(ChainRun(rows, 2, 0))[0].shape == rows.shape


@pytest.mark.slow
@kinds
@pytest.mark.parametrize("method", ["sml", "cd", "nce"])
def test_each_method_recovers_the_distribution(hidden, method):
    case = Case(hidden)
    settings = {"n_iter": 12, "gibbs_steps": 3, "learning_rate": 0.02, "random_state": 0}
    rbm = RBM(4, hidden=hidden, method=method, visible="categorical", **settings)
    scores = rbm.fit(case.space.sample(8000)).score_samples(case.space.codes)
    assert case.p @ (np.log(case.p) - scores) < 0.02


def test_drelu_units_learn_their_shape_and_beat_gaussian_ones_on_two_clusters(rng):
    X = (rng.random((2000, 1)) < 0.3) ^ (rng.random((2000, 12)) < 0.25)
    settings = {"n_iter": 40, "gibbs_steps": 3, "learning_rate": 0.02, "random_state": 0}
    drelu, gaussian = (RBM(1, hidden=kind, **settings).fit(X) for kind in ("drelu", "gaussian"))
    assert drelu.hidden_params_["theta_plus"] < drelu.hidden_params_["theta_minus"] - 2
    result = compare(drelu, gaussian, X)
    assert result.difference > 2 * result.stderr


@kinds
def test_files_pickles_and_checkpoints_keep_the_units(hidden, tmp_path):
    X = table("bcc")
    rbm = RBM(3, hidden=hidden, visible="auto", n_iter=4, checkpoint=tmp_path / "c").fit(X)
    scores = rbm.score_samples(X)
    rbm.save(tmp_path / "m")
    twins = load(tmp_path / "m"), load(tmp_path / "c"), pickle.loads(pickle.dumps(rbm))
    for twin in (*twins, rbm.fit(X)):
        assert_array_equal(twin.score_samples(X), scores)
        assert twin.hidden_params_.keys() == (SHAPES.keys() if hidden == "drelu" else set())
    assert not np.array_equal(twins[0].partial_fit(X).score_samples(X), scores)
    with pytest.raises(ValueError, match=f"has '{hidden}' units"):
        twins[0].set_params(hidden="bernoulli").partial_fit(X)


@kinds
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"visible": "gaussian"}, "Z can be infinite"),
        ({"method": "pseudolikelihood"}, "'sml', 'cd' or 'nce'"),
        ({"sampler": "trajectory"}, "needs hidden='bernoulli'"),
    ],
)
def test_what_these_units_cannot_do_is_refused(hidden, settings, message, rng):
    with pytest.raises(ValueError, match=message):
        RBM(2, hidden=hidden, n_iter=1, **settings).fit(rng.integers(2, size=(30, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": "drelu"}, "need hidden_params"),
        ({"hidden": "drelu", "hidden_params": SHAPES | {"gamma_plus": [1, 0, 1]}}, "positive"),
        ({"hidden_params": SHAPES}, "has no hidden_params"),
        ({"categories": ["abc", "abc"]}, "make 6 visible units"),
        ({"categories": "abcd"}, r"\[alphabet\] \* length"),
    ],
)
def test_wrong_parameters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        RBM.from_params(np.zeros((3, 4)), np.zeros(4), np.zeros(3), **options)


def test_the_attributes_of_a_model_of_labels_make_the_same_model():
    X = table("bcc")
    rbm = RBM(3, hidden="drelu", visible="auto", n_iter=3).fit(X)
    arrays = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    units = {"hidden": "drelu", "hidden_params": rbm.hidden_params_}
    for options in [
        {"categories": dict(zip(X, rbm.categories_, strict=True))},
        {"data": X.astype("category")},
    ]:
        twin = RBM.from_params(*arrays, **units, **options)
        assert_array_equal(twin.score_samples(X), rbm.score_samples(X))
        assert list(twin.sample(2)) == list(X)


@pytest.mark.slow
@pytest.mark.parametrize("hidden", ["bernoulli", "drelu"])
def test_the_l1_penalty_gives_each_unit_its_own_few_columns(hidden, rng):
    X = (rng.random((3000, 4)) < 0.5).repeat(4, axis=1) ^ (rng.random((3000, 16)) < 0.15)
    settings = {"hidden": hidden, "n_iter": 40, "gibbs_steps": 3, "random_state": 0}
    dense, sparse = (abs(RBM(6, l1=l1, **settings).fit(X).components_) for l1 in (0, 0.01))
    assert np.mean(dense < 0.01) < 0.3 < 0.6 < np.mean(sparse < 0.01)
    # A group's weights are above 1. A chance correlation between two groups earns about 0.1.
    groups = (sparse > 0.3).reshape(6, 4, 4).any(axis=2)
    assert groups.any(axis=0).all()
    assert groups.sum(axis=1).max() == 1


@pytest.mark.slow
@pytest.mark.parametrize("early_stopping", ["auto", True])
@pytest.mark.parametrize("hidden", ["bernoulli", "drelu"])
@pytest.mark.filterwarnings("ignore:The penalty l1=.* has shrunk all weights")
def test_early_stopping_keeps_no_model_from_before_the_l1_penalty(hidden, early_stopping, rng):
    X = (rng.random((3000, 4)) < 0.5).repeat(4, axis=1) ^ (rng.random((3000, 16)) < 0.15)
    settings = {"hidden": hidden, "n_iter": 40, "gibbs_steps": 3, "learning_rate": 0.05}
    l1 = {"bernoulli": 0.15, "drelu": 0.3}[hidden]
    rbm = RBM(6, l1=l1, early_stopping=early_stopping, random_state=0, **settings).fit(X)
    assert rbm.n_updates_ == 1200 if early_stopping == "auto" else rbm.n_updates_ >= 600
