"""Units of every type in either layer: the kernels against the reference, and against the truth.

The truth enumerates the joint energy, with a fine grid for each Gaussian unit.
"""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import Base, Clamp, WeightedRows
from rbmkit.core import bits, keys
from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Params
from rbmkit.models.rbm import conditionals, native
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.reference import ReferenceModel
from rbmkit.units import Layer
from tests.truth import flatten

KINDS = {"b": "bernoulli", "c": "categorical", "g": "gaussian"}
# The types of the visible and the hidden columns.
SMALL = [("bbb", "cc"), ("bcb", "gg"), ("cb", "gbc"), ("gcb", "cb"), ("gbg", "bb")]
LARGE = [("gbcgb" * 9, "b" * 21), ("b" * 70, "cgb" * 45), ("bc" * 20, "c" * 9), ("b" * 9, "b" * 5)]
GRID_STEP = 0.5
GRID = np.arange(-12, 12, GRID_STEP)


def layer_of(mix):
    return Layer([KINDS[k] for k in mix], [3 + i % 3 if k == "c" else 1 for i, k in enumerate(mix)])


class Case:
    def __init__(self, mixes, kernels, n_rows=100, scale=0.3):
        rng = self.rng = np.random.default_rng(0)
        self.layers = visible, hidden = [layer_of(mix) for mix in mixes]
        extras = [
            {kind: rng.uniform(-0.4, 0.2, a.shape) for kind, a in layer.initial_extras().items()}
            for layer in self.layers
        ]
        W = rng.uniform(-scale, scale, (visible.n_units, hidden.n_units))
        b, c, b0, c0 = (rng.normal(size=n) / 2 for n in 2 * W.shape)
        self.params = Params(W, b, c, *extras)
        self.native = model = native_model(self.params, kernels, visible, hidden)
        self.reference = ReferenceModel(self.params, visible=visible, hidden=hidden)
        self.base = Base(b0, model.visible, c0, model.hidden)
        self.rows, self.hidden = (
            layer.pack(layer.values(layer.sample_inputs(np.tile(x, (n_rows, 1)), row_keys)))
            for layer, x, row_keys in [
                (model.visible, b0, keys.row_keys(1, n_rows)),
                (model.hidden, c0, keys.row_keys(2, n_rows)),
            ]
        )
        is_free = rng.random((n_rows, len(visible.sizes))) < 0.5
        self.is_free = np.repeat(is_free, visible.sizes, axis=1)
        self.clamp = Clamp(bits.pack(self.is_free), keys.row_keys(3, n_rows))
        self.row_bases = Base(b0, model.visible, rng.normal(size=(n_rows, len(c0))))

    def chains(self, model):
        """States and log weights of every kind of run."""
        rows, betas = self.rows, np.linspace(0, 1, 36)
        own = np.resize([0, 0.3, 0.8, 1], len(rows))
        return [
            (model.gibbs(rows, 1, 7), own),
            (model.gibbs(self.hidden, 35, 7, from_hidden=True), own),
            (model.gibbs(rows, 35, 7, clamp=self.clamp), own),
            model.anneal(rows, self.base, betas, 8),
            model.anneal(rows, self.row_bases, betas, 8, self.clamp),
            model.temper(rows, self.base, own, own[::-1], 32, 9),
        ]

    def same_states(self, layer, ours, theirs):
        """Rounding may tip a rare draw, after which that one chain goes its own way."""
        ours, theirs = (layer.unpack(np.asarray(rows)) for rows in (ours, theirs))
        same = np.isclose(ours, theirs, atol=2e-3).all(axis=1)
        assert same.mean() >= 0.95
        return same

    def assert_agreement(self, other):
        def agree(operation):
            assert_allclose(operation(self.native), operation(other), atol=2e-4, rtol=2e-5)

        def gradient(model):
            weights = np.cos(np.arange(len(self.rows))) / len(self.rows)
            return model.dense(WeightedRows(self.rows, model.hidden_means(self.rows), weights))

        agree(lambda model: model.hidden_means(self.rows))
        agree(lambda model: model.visible_means(self.hidden))
        agree(lambda model: model.free_energy(self.rows))
        agree(lambda model: flatten(gradient(model)))
        draws = (model.means_and_draws(self.rows, 5)[1] for model in (self.native, other))
        self.same_states(other.hidden, *draws)
        for ours, theirs in zip(self.chains(self.native), self.chains(other), strict=True):
            same = self.same_states(other.visible, ours[0], theirs[0])
            assert np.isclose(ours[1], theirs[1], atol=2e-3)[same].mean() >= 0.95


def states_of(mix, extras):
    """Every state's inputs and values, and the log of its measure."""
    layer = layer_of(mix)
    options = [
        {"b": np.array([[0.0], [1.0]]), "c": np.eye(size), "g": GRID[:, None]}[kind]
        for kind, size in zip(mix, layer.sizes, strict=True)
    ]
    inputs = np.array([np.concatenate(state) for state in product(*options)])
    is_gaussian, values = np.repeat([kind == "g" for kind in mix], layer.sizes), inputs.copy()
    values[:, is_gaussian] *= np.exp(extras.get("gaussian", 0))
    densities = np.log(GRID_STEP / np.sqrt(2 * np.pi)) - inputs[:, is_gaussian] ** 2 / 2
    return inputs, values, densities.sum(axis=1)


class Truth:
    def __init__(self, mixes, params):
        W, b, c = params.arrays
        v, self.visible, v_measure = states_of(mixes[0], params.visible_extras)
        h, self.hidden, h_measure = states_of(mixes[1], params.hidden_extras)
        self.joint = v @ W @ h.T + (v @ b + v_measure)[:, None] + h @ c + h_measure
        self.log_masses = logsumexp(self.joint, axis=1)
        self.log_z = logsumexp(self.log_masses)
        # The volume of a cell of the grid, on the scale of the values.
        self.log_cell = np.sum(
            np.log(GRID_STEP) + params.visible_extras.get("gaussian", np.zeros(0))
        )


@pytest.mark.parametrize("mixes", SMALL, ids="-".join)
def test_means_free_energy_and_log_z_match_enumeration(mixes, instruction_set):
    case = Case(mixes, Kernels(instruction_set, 1), scale=1)
    truth = Truth(mixes, case.params)
    for model in (case.native, case.reference):
        rows, hidden = model.visible.pack(truth.visible), model.hidden.pack(truth.hidden)
        assert_allclose(truth.log_cell - model.free_energy(rows), truth.log_masses, atol=1e-4)
        assert_allclose(model.hidden_means(rows), softmax(truth.joint, 1) @ truth.hidden, atol=1e-4)
        means = softmax(truth.joint, 0).T @ truth.visible
        assert_allclose(model.visible_means(hidden), means, atol=1e-4)
        assert model.exact_log_z() == pytest.approx(truth.log_z, abs=2e-5)


@pytest.mark.parametrize("mixes", SMALL, ids="-".join)
@pytest.mark.usefixtures("both_kinds_of_chains")
def test_sweeps_and_annealing_match_enumeration(mixes, instruction_set):
    case = Case(mixes, Kernels(instruction_set, 2), n_rows=4000, scale=1)
    model, truth = case.native, Truth(mixes, case.params)

    def moments(values):
        return (values[:, :, None] * np.c_[values, np.ones(len(values))][:, None]).reshape(
            len(values), -1
        )

    p, exact = softmax(truth.log_masses), moments(truth.visible)
    stderr = np.sqrt((p @ exact**2 - (p @ exact) ** 2) / len(case.rows))
    found = moments(model.visible.unpack(model.gibbs(case.rows, 40, 1))).mean(axis=0, dtype=float)
    assert (abs(found - p @ exact) <= 4.5 * stderr).all()

    log_weights = model.anneal(case.rows, case.base, np.linspace(0, 1, 40), 2)[1]
    ratios = np.exp(case.base.log_z + log_weights - truth.log_z)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(ratios)) < 0.05


@pytest.mark.parametrize("mixes", LARGE, ids=lambda mixes: f"{mixes[0][:5]}-{mixes[1][:3]}")
@pytest.mark.usefixtures("float32_chains")
def test_the_kernels_match_the_reference(mixes, instruction_set):
    case = Case(mixes, Kernels(instruction_set, 3), scale=0.2)
    case.assert_agreement(case.reference)


def test_clamped_units_keep_their_values():
    case = Case(LARGE[0], choose_kernels())
    before = case.native.visible.unpack(case.rows)
    for model in (case.native, case.reference):
        after = model.gibbs(case.rows, 3, 1, clamp=case.clamp)
        assert_allclose(after[~case.is_free], before[~case.is_free], rtol=1e-6)
        assert (after != before)[case.is_free].mean() > 0.3


@pytest.mark.parametrize("mix", ["gbcgbc", "cbc" * 4])
def test_conditional_likelihoods_and_the_step_of_extras_match_the_reference(mix, instruction_set):
    case, results = Case((mix, "b" * 19), Kernels(instruction_set, 2), n_rows=9), []
    for model in (case.native, case.reference):
        model.scale_step(case.rows, 0.3)
        results.append([
            model.pseudo_log_likelihood(case.rows),
            flatten(model.pseudolikelihood_gradient(case.rows)),
            model.label_log_probabilities(case.rows),
            flatten(model.label_gradient(case.rows, 0.7)),
            *model.params.leaves,
        ])  # fmt: skip
    for ours, theirs in zip(*results, strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("mixes", LARGE[:2], ids=["visible", "hidden"])
def test_threads_slices_and_pickling_do_not_change_chains(mixes, monkeypatch):
    case = Case(mixes, choose_kernels(1))
    case.chains(case.native)
    expected = case.chains(case.native)
    model = pickle.loads(pickle.dumps(case.native))
    model.kernels = choose_kernels(3)
    case.chains(model)
    monkeypatch.setattr(native, "SLICE_WORK", 1)
    monkeypatch.setattr("rbmkit.backends.weights.SLICE_WORK", 1)
    for ours, theirs in zip(case.chains(model), expected, strict=True):
        assert_array_equal(ours[0], theirs[0])
        assert_array_equal(ours[1], theirs[1])


@pytest.mark.parametrize("back_end", ["native", "reference"])
def test_operations_that_need_bernoulli_hidden_units_refuse_others(back_end):
    case = Case(("bbb", "cb"), choose_kernels())
    model = getattr(case, back_end)
    for operation in (
        model.pseudolikelihood_gradient,
        model.label_log_probabilities,
        lambda rows: model.label_gradient(rows, 1),
        lambda rows: model.block_pseudolikelihood(rows, Blocks.of([[0, 1]], 3)),
        lambda rows: conditionals.over_hidden(model, model.visible.unpack(rows)),
    ):
        with pytest.raises(ValueError, match=r"needs Bernoulli .*not bernoulli and categorical"):
            operation(case.rows)


def test_two_continuous_layers_are_refused():
    with pytest.raises(ValueError, match="Z can be infinite"):
        Case(("gb", "g"), choose_kernels())
