"""The fixed-point chains: against their statement in NumPy, and against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp, softmax
from scipy.stats import chi2, chisquare, poisson

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import choose_kernels, count_bits
from rbmkit.backends.protocols import AdamStep, Base, Clamp, Moments
from rbmkit.core import bits, keys
from rbmkit.core.params import Params
from rbmkit.inference.log_z.paths import metropolis_sweeps
from rbmkit.models.rbm import native
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.reference import ReferenceModel
from rbmkit.units import Layer
from tests import truth
from tests.models.rbm import fixed_truth

pytestmark = pytest.mark.usefixtures("fixed_chains")

# The sizes of the visible columns, where 1 is a Bernoulli unit; hidden units; the largest weight.
CASES = {
    "smallest": ([1], 1, 1),
    "narrow": ([1] * 5, 3, 2),
    "whole words": ([1] * 64, 64, 1),
    "panels": ([1] * 420, 290, 0.3),
    "wide": ([1] * 19, 1100, 0.2),
    "coarse": ([1] * 37, 21, 15),
    "groups": ([21] * 37, 33, 0.5),
    "mixed": ([1, 3, 1, 1, 7, 2] * 13, 70, 1),
    "label": ([1] * 50 + [10], 17, 6),
}


def layer_of(sizes):
    return Layer(["bernoulli" if size == 1 else "categorical" for size in sizes], sizes)


def scale_of(model):
    """The number of integer steps in a weight of 1, or 0 if the model does not fit."""
    fixed = model._rounded()
    return fixed.scale if fixed else 0


class Case:
    def __init__(self, kernels, sizes, n_hidden, scale, n_rows=70):
        rng, layer = np.random.default_rng(1), layer_of(sizes)
        self.params = truth.random_params(layer.n_units, n_hidden, scale)
        self.model = native_model(self.params, kernels, layer)
        self.groups = [slice(k, k + n) for k, n in zip(layer.starts, sizes, strict=True) if n > 1]
        densities = np.linspace(0, 1, n_rows)[:, None]
        self.visible = 1.0 * (rng.random((n_rows, layer.n_units)) < densities)
        self.hidden = 1.0 * (rng.random((n_rows, n_hidden)) < densities)
        for group in self.groups:
            size = group.stop - group.start
            # A group may start with no unit on.
            self.visible[:, group] = rng.integers(size + 1, size=(n_rows, 1)) == np.arange(size)
        self.rows = bits.pack(self.visible)
        # Three neighbours share their free units, which range from none to all.
        is_free = rng.random((n_rows, len(sizes))) < densities
        self.is_free = np.repeat(is_free, sizes, axis=1)[np.arange(n_rows) // 3 * 3]
        self.clamp = Clamp(bits.pack(self.is_free), keys.row_keys(3, n_rows))
        self.base = Base(rng.normal(size=layer.n_units), layer, rng.normal(size=n_hidden))
        self.row_bases = Base(self.base.visible_bias, layer, rng.normal(size=(n_rows, n_hidden)))

    @property
    def rounded(self):
        return fixed_truth.rounded(self.model.params, scale_of(self.model))

    def assert_gibbs_is_as_stated(self, n_steps=3):
        path = fixed_truth.chains(self.rounded, self.visible, np.ones(n_steps + 1), 7, self.groups)
        assert_array_equal(self.model.gibbs(self.rows, n_steps, 7), bits.pack(path[-1]))

    def everything(self, model):
        betas = np.linspace(0, 1, 70)
        return [
            model.gibbs(self.rows, 3, 1),
            model.gibbs(self.rows, 70, 1, clamp=self.clamp),
            *model.anneal(self.rows, self.base, betas, 2),
            *model.anneal(self.rows, self.row_bases, betas, 2, self.clamp),
        ]


@pytest.fixture(params=CASES)
def case(request, instruction_set):
    return Case(Kernels(instruction_set, 3), *CASES[request.param])


def test_gibbs_chains_are_as_stated_to_the_bit(case):
    case.assert_gibbs_is_as_stated()
    path = fixed_truth.chains(
        case.rounded, case.hidden, np.ones(3), 7, case.groups, from_hidden=True
    )
    found = case.model.gibbs(bits.pack(case.hidden), 2, 7, from_hidden=True)
    assert_array_equal(found, bits.pack(path[-1]))


def test_clamped_chains_are_as_stated_to_the_bit(case):
    clamp = case.is_free, case.clamp.keys
    path = fixed_truth.chains(case.rounded, case.visible, np.ones(4), 7, case.groups, clamp=clamp)
    assert_array_equal(case.model.gibbs(case.rows, 3, 7, clamp=case.clamp), bits.pack(path[-1]))


def assert_annealing_is_as_stated(case, betas, is_clamped):
    base, key = case.row_bases if is_clamped else case.base, 2**63 + 1
    biases = base.visible_bias, base.hidden_bias
    clamp = (case.is_free, case.clamp.keys) if is_clamped else None
    path = fixed_truth.chains(case.rounded, case.visible, betas, key, case.groups, biases, clamp)
    arguments = case.rows, base, betas, key, case.clamp if is_clamped else None
    states, log_weights = case.model.anneal(*arguments)
    assert_array_equal(states, bits.pack(path[-1]))
    assert_array_equal(case.model.anneal(*arguments, weighs=False)[0], states)
    expected = fixed_truth.log_weights(case.params, case.rounded, biases, betas, path)
    assert_allclose(log_weights, expected, atol=3e-4, rtol=1e-6)


@pytest.mark.parametrize("is_clamped", [False, True])
@pytest.mark.parametrize(
    "betas", [np.linspace(0, 1, 10), np.linspace(1, 0.4, 9)], ids=["up", "down"]
)
def test_annealing_is_as_stated(case, betas, is_clamped):
    assert_annealing_is_as_stated(case, betas, is_clamped)


@pytest.mark.parametrize("is_clamped", [False, True])
def test_a_run_of_several_slices_is_as_stated(instruction_set, is_clamped):
    case = Case(Kernels(instruction_set, 2), [1, 3, 1] * 3, 11, 3)
    assert_annealing_is_as_stated(case, np.linspace(0, 1, 131), is_clamped)


def test_rounding_moves_no_field_by_more_than_its_bound(case):
    errors = case.visible @ (case.rounded.weights - case.params.weights)
    assert (abs(errors) <= 0.501 * case.visible.sum(axis=1)[:, None] / scale_of(case.model)).all()
    assert scale_of(case.model) >= 128


def independent_units(kernels, biases, width=0, layer=None):
    """Its hidden unit is never on, and its one weight only sets the scale."""
    weights = np.zeros((len(biases), 1))
    weights[0] = width
    return native_model(Params(weights, biases, np.array([-1e4])), kernels, layer)


@pytest.mark.parametrize("width", [0, 110, 360, 452, 466, 481])
def test_the_estimate_of_a_probability_never_decides_a_draw_wrongly(instruction_set, width):
    biases = np.r_[np.linspace(-12, 12, 600), np.linspace(0.6, 1.1, 400) * np.tile([1, -1], 200)]
    model = independent_units(Kernels(instruction_set, 1), biases, width)
    assert scale_of(model)
    fields = np.broadcast_to(model.params.visible_bias.astype(float), (1000, len(biases)))
    chain_keys = keys.row_keys(keys.fold(width, 3), len(fields))
    expected = fixed_truth.draw_units(fields, chain_keys, np.ones(fields.shape, bool))
    assert_array_equal(model.gibbs(bits.zeros(*fields.shape), 2, width), bits.pack(expected))


def count_draws(model, n_chains):
    n_units = model.params.n_visible
    return count_bits(model.gibbs(bits.zeros(n_chains, n_units), 2, 5), n_units, None)


def test_units_are_drawn_at_the_sigmoid_of_their_fields():
    biases, n_chains = np.linspace(-8, 8, 321), 100_000
    counts, p = count_draws(independent_units(choose_kernels(), biases), n_chains), expit(biases)
    deviations = (counts - n_chains * p) / np.sqrt(n_chains * p * (1 - p))
    assert 0.001 < chi2.sf(np.sum(deviations**2), len(biases)) < 0.999


def test_neighbouring_units_and_chains_draw_independently():
    model = independent_units(choose_kernels(), np.zeros(64))
    signs = 2.0 * bits.unpack(model.gibbs(bits.zeros(40_000, 64), 2, 5), 64) - 1
    pairs = np.hstack([signs[::2], signs[1::2]])
    deviations = (pairs.T @ pairs)[np.triu_indices(128, 1)] / np.sqrt(len(pairs))
    assert 0.001 < chi2.sf(np.sum(deviations**2), len(deviations)) < 0.999


@pytest.mark.parametrize("field", [-11.5, -14, -40, 11.5, 14, 1e12])
def test_states_too_rare_for_sixteen_bits_are_drawn_at_their_rates(field):
    n_units, n_chains = 4096, 20_000
    n_on = count_draws(independent_units(choose_kernels(), np.full(n_units, field)), n_chains).sum()
    n_rare = n_on if field < 0 else n_units * n_chains - n_on
    low, high = poisson.interval(0.999, n_units * n_chains * expit(-abs(field)))
    assert low <= n_rare <= high


def test_levels_are_drawn_at_their_softmax_even_when_rare():
    fields, n_groups, n_chains = np.array([-12, 0, -3, -11.5, 1, -7, -13]), 400, 20_000
    layer = layer_of([len(fields)] * n_groups)
    model = independent_units(choose_kernels(), np.tile(fields + 50, n_groups), layer=layer)
    counts = count_draws(model, n_chains).reshape(n_groups, -1).sum(axis=0)
    assert scale_of(model)
    assert chisquare(counts, n_groups * n_chains * softmax(fields)).pvalue > 0.001


def test_chains_reach_the_distribution_of_the_model():
    params = truth.random_params(6, 4, 2)
    rows = native_model(params, choose_kernels()).gibbs(bits.zeros(100_000, 6), 40, 1)
    assert truth.fit_p_value(bits.unpack(rows, 6), truth.probabilities(params)) > 0.001


@pytest.fixture(scope="module")
def badly_rounded():
    """A scale near the coarsest, at which every other weight rounds down by almost half a step."""
    params = truth.random_params(10, 11, 0.7)
    params.weights[...] = (np.rint(128 * params.weights) + 0.49) / 128
    params.weights[:, -1], params.hidden_bias[-1] = 0, -1000
    params.weights[0, -1] = 481
    params = params.map(lambda array: np.float32(array).astype(float))
    model = native_model(params, choose_kernels())
    assert scale_of(model) == 128
    return params, model


def assert_unbiased(log_weights, log_mass, rounded_log_mass):
    ratios = np.exp(log_weights - log_mass)
    stderr = ratios.std() / np.sqrt(len(ratios))
    assert abs(ratios.mean() - 1) < 4 * stderr
    assert abs(log_mass - rounded_log_mass) > 20 * stderr


@pytest.mark.parametrize("n_free", [10, 6])
def test_annealing_is_unbiased_for_the_unrounded_model(badly_rounded, rng, n_free):
    (params, model), n_chains = badly_rounded, 40_000
    base = Base(np.zeros(10), model.visible, params.hidden_bias)
    is_free = np.tile(np.arange(10) < n_free, (n_chains, 1))
    clamp = Clamp(bits.pack(is_free), keys.row_keys(1, n_chains)) if n_free < 10 else None
    start = bits.pack(~is_free | (rng.random(is_free.shape) < 0.5))
    log_weights = model.anneal(start, base, np.linspace(0, 1, 65), 2, clamp)[1]
    is_allowed = truth.all_states(10)[:, n_free:].all(axis=1)
    models = params, fixed_truth.rounded(params, 128)
    log_masses = [logsumexp(truth.log_scores(each)[is_allowed]) for each in models]
    assert_unbiased(base.log_z - (10 - n_free) * np.log(2) + log_weights, *log_masses)


def test_metropolis_sweeps_keep_the_unrounded_distribution(badly_rounded):
    (params, model), n_chains = badly_rounded, 400_000
    rows, base = (
        bits.pack(truth.exact_samples(params, n_chains)),
        Base(params.visible_bias, model.visible, params.hidden_bias),
    )
    p, n_on = truth.probabilities(params), truth.all_states(10).sum(axis=1)
    stderr = np.sqrt((p @ n_on**2 - (p @ n_on) ** 2) / n_chains)

    def deviation(moved):
        return abs(count_bits(moved, 10, None).sum() / n_chains - p @ n_on) / stderr

    moved = metropolis_sweeps(model, rows, base, 8, 1)
    assert (moved != rows).mean() > 0.9
    assert deviation(moved) < 3.5
    assert deviation(model.gibbs(rows, 8, 1)) > 7


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("total", [30, 127, 255, 480])
@pytest.mark.parametrize("n_units", [1, 70])
def test_sums_at_the_ends_of_their_ranges_do_not_overflow(instruction_set, n_units, total, sign):
    for bias in (0, -sign * total / 2, -sign * total, 3 * total, -3 * total):
        case = Case(Kernels(instruction_set, 1), [1] * n_units, n_units, 1, n_rows=12)
        weights, biases = (
            np.full((n_units, n_units), sign * total / n_units),
            np.full(n_units, bias),
        )
        case.model = case.model.with_params(Params(weights, biases, biases))
        case.assert_gibbs_is_as_stated()


def test_only_one_weight_of_a_group_counts_towards_the_range():
    params, kernels = (
        Params(np.full((800, 3), 3.0), np.zeros(800), np.full(3, -120.0)),
        choose_kernels(),
    )
    assert scale_of(native_model(params, kernels, layer_of([20] * 40))) > 400
    assert not scale_of(native_model(params, kernels))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_model_that_does_not_fit_runs_in_float32(instruction_set, transposed):
    params = truth.random_params(90, 90, 1)
    (params.weights.T if transposed else params.weights)[3] = 6
    model, rows = native_model(params, Kernels(instruction_set, 1)), bits.pack(np.tri(90))
    assert not scale_of(model)
    same = (model.gibbs(rows, 5, 1) == ReferenceModel(params).gibbs(rows, 5, 1)).all(axis=1)
    assert same.mean() >= 0.97


@pytest.mark.parametrize("weight", [np.nan, np.inf, -np.inf, 3e38])
def test_diverged_weights_do_not_fit(instruction_set, weight):
    params = truth.random_params(20, 9, 1)
    params.weights[7, 3] = weight
    assert not scale_of(native_model(params, Kernels(instruction_set, 1)))


def test_a_group_stays_within_its_levels_whatever_its_biases(instruction_set):
    for bias in (-np.inf, -3e38, np.inf, np.nan):
        kernels, layer = Kernels(instruction_set, 1), layer_of([9, 2])
        model = independent_units(kernels, np.r_[np.zeros(9), bias, bias], layer=layer)
        assert (
            bits.unpack(model.gibbs(bits.zeros(50, 11), 2, 1), 11)[:, 9:].sum(axis=1) == 1
        ).all()


def test_a_model_with_too_much_rounding_noise_does_not_fit():
    def with_shape(n_visible, n_hidden):
        weights = np.zeros((n_visible, n_hidden))
        weights[0, 0] = 400
        return native_model(Params(weights, *map(np.zeros, weights.shape)), choose_kernels())

    assert scale_of(with_shape(500, 500))
    assert not scale_of(with_shape(1000, 1000))


def test_the_scale_follows_the_weights_out_of_range_and_back(instruction_set):
    case = Case(Kernels(instruction_set, 2), [1] * 40, 30, 1)
    model, scales = case.model, []
    for factor in (1, 8, 8, 1 / 64):
        model.sgd_step(model.params.map(lambda array, factor=factor: (1 - factor) * array), 1, 0)
        scales.append(scale_of(model))
        if scales[-1]:
            case.assert_gibbs_is_as_stated()
    assert scales[0] == scales[3] > scales[1] > scales[2] == 0


def test_an_adam_step_renews_the_rounded_weights_at_an_unchanged_scale():
    case = Case(choose_kernels(), [1] * 40, 30, 1)
    scale = scale_of(case.model)
    moments = Moments(*(case.model.adopt(case.params.map(np.ones_like)) for _ in range(3)))
    step = AdamStep(np.zeros(40), np.zeros(30), 0.01, 1, 0, 0.5, 0.5, 0.1, 0.1)
    case.model.adam_step(case.params, moments, step)
    assert scale_of(case.model) == scale
    case.assert_gibbs_is_as_stated()


@pytest.mark.parametrize("name", ["panels", "mixed"])
def test_threads_and_slices_do_not_change_a_single_bit(instruction_set, name, monkeypatch):
    case = Case(Kernels(instruction_set, 1), *CASES[name])
    expected = case.everything(case.model)
    threaded = native_model(case.params, Kernels(instruction_set, 5), case.model.visible)
    monkeypatch.setattr(native, "SLICE_WORK", 1)
    monkeypatch.setattr("rbmkit.backends.weights.SLICE_WORK", 1)
    for ours, theirs in zip(case.everything(threaded), expected, strict=True):
        assert_array_equal(ours, theirs)


def test_a_chain_does_not_depend_on_the_others(case):
    betas, own = np.linspace(0, 1, 12), slice(40, 41)
    clamp = Clamp(case.clamp.free[own], case.clamp.keys[own])
    base = Base(case.base.visible_bias, case.base.units, case.row_bases.hidden_bias[own])
    together = [
        *case.model.anneal(case.rows, case.row_bases, betas, 2, case.clamp),
        case.model.gibbs(case.rows, 2, 1),
    ]
    case.model.first_chain = own.start
    alone = [
        *case.model.anneal(case.rows[own], base, betas, 2, clamp),
        case.model.gibbs(case.rows[own], 2, 1),
    ]
    for ours, theirs in zip(alone, together, strict=True):
        assert_array_equal(ours, theirs[own])


def test_the_published_mnist_model_fits(data_folder):
    arrays = np.load(data_folder / "models" / "mnist_cd25.npz")
    params = Params(arrays["weights"], arrays["visible_bias"], arrays["hidden_bias"])
    assert scale_of(native_model(params, choose_kernels())) > 256
