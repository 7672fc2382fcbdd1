"""Every kernel against the reference back end, on every instruction set."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import count_bits, draw_bits, pack_if_binary
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import AdamStep, Base, Moments, WeightedRows
from rbmkit.core import bits, keys
from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Params
from rbmkit.models.rbm import native
from rbmkit.models.rbm.native import NativeModel
from rbmkit.models.rbm.reference import ReferenceModel
from tests.truth import flatten, random_params

# (visible, hidden, rows, largest weight). Few widths are multiples of a vector or a word.
CASES = [
    (1, 1, 1, 1),
    (5, 3, 7, 2),
    (64, 16, 64, 1),
    (67, 131, 70, 0.5),
    (150, 33, 301, 0.3),
    (19, 1100, 6, 0.4),
    (37, 21, 33, 50),
    (9, 40, 10, 200),
]


class Case:
    def __init__(self, instruction_set, n_visible, n_hidden, n_rows, scale):
        self.params = random_params(n_visible, n_hidden, scale)
        self.native = NativeModel(PaddedParams.copy_of(self.params), Kernels(instruction_set, 3))
        self.reference = ReferenceModel(self.params)
        self.rng = np.random.default_rng(1)
        self.rows, self.hidden = self.states(n_rows, n_visible), self.states(n_rows, n_hidden)
        self.base = Base(
            self.rng.normal(size=n_visible), self.native.visible, self.rng.normal(size=n_hidden)
        )
        self.tolerance = 2e-6 * (1 + scale) * np.sqrt(n_visible + n_hidden)

    def states(self, n_rows, n_units):
        """Rows of every density from empty to full."""
        return bits.pack(self.rng.random((n_rows, n_units)) < np.linspace(0, 1, n_rows)[:, None])

    def both(self, operation):
        return operation(self.native), operation(self.reference)

    def agree(self, operation, slack=1):
        assert_allclose(*self.both(operation), atol=slack * self.tolerance, rtol=2e-6 * slack)

    def temper(self, model):
        betas = np.resize([0, 0.3, 0.8, 1], len(self.rows))
        return model.temper(self.rows, self.base, betas, betas[::-1].copy(), 2, 9)

    def blocks(self):
        """Of unequal sizes, and overlapping."""
        n_units = self.params.n_visible
        rng, sizes = np.random.default_rng(2), np.minimum([1, 2, 3, 4, 6], n_units)
        return Blocks.of([rng.choice(n_units, size, replace=False) for size in sizes], n_units)

    def gradient(self, model):
        weights = np.cos(np.arange(len(self.rows))) / len(self.rows)
        return WeightedRows(self.rows, model.hidden_means(self.rows), weights)


@pytest.fixture(params=CASES, ids=str)
def case(request, instruction_set):
    return Case(instruction_set, *request.param)


def same_chains(ours, theirs):
    """Rounding may tip a rare draw, after which that one chain goes its own way."""
    same = (ours == theirs).all(axis=1)
    assert same.mean() >= 0.97
    return same


def test_means_match(case):
    case.agree(lambda model: model.hidden_means(case.rows))
    case.agree(lambda model: model.visible_means(case.hidden))


def test_free_energy_matches(case):
    case.agree(lambda model: model.free_energy(case.rows), slack=4)
    case.agree(lambda model: model.features_and_free_energy(case.rows)[1], slack=4)


def test_real_valued_rows_match(case):
    grey = case.rng.random((len(case.rows), case.params.n_visible), np.float32)
    grey *= bits.unpack(case.rows, grey.shape[1])
    case.agree(lambda model: model.hidden_means(grey))
    case.agree(lambda model: model.free_energy(grey), slack=4)


def test_hidden_draws_match(case):
    same_chains(*case.both(lambda model: model.means_and_draws(case.rows, 5)[1]))


@pytest.mark.parametrize("n_steps", [1, 2, 35])
@pytest.mark.usefixtures("float32_chains")
def test_gibbs_chains_match(case, n_steps):
    # One step runs on the weights as they are, and more on their transpose.
    same_chains(*case.both(lambda model: model.gibbs(case.rows, n_steps, 7)))
    same_chains(*case.both(lambda model: model.gibbs(case.hidden, n_steps, 7, from_hidden=True)))


@pytest.mark.parametrize("betas", [np.linspace(0, 1, 40), np.linspace(1, 0, 5)])
@pytest.mark.usefixtures("float32_chains")
def test_annealing_matches(case, betas):
    ours, theirs = case.both(lambda model: model.anneal(case.rows, case.base, betas, 2**63 + 1))
    same = same_chains(ours[0], theirs[0])
    close = np.isclose(ours[1], theirs[1], atol=10 * case.tolerance, rtol=1e-5)
    assert close[same].mean() >= 0.97


@pytest.mark.usefixtures("both_kinds_of_chains")
def test_a_view_of_adopted_parameters_has_no_phantom_units(case):
    view = case.native.viewing(case.native.adopt(case.params))
    for operation in (
        lambda model: model.free_energy(case.rows),
        lambda model: model.gibbs(case.rows, 6, 7),
        lambda model: model.anneal(case.rows, case.base, np.linspace(0, 1, 9), 3)[1],
    ):
        assert_array_equal(operation(view), operation(case.native))


def test_tempered_chains_match(case):
    ours, theirs = case.both(case.temper)
    same = same_chains(ours[0], theirs[0])
    assert_allclose(ours[1][same], theirs[1][same], atol=10 * case.tolerance, rtol=1e-5)


def test_block_pseudolikelihood_matches(case):
    ours, theirs = case.both(lambda model: model.block_pseudolikelihood(case.rows, case.blocks()))
    assert_allclose(ours[0], theirs[0], atol=10 * case.tolerance, rtol=2e-5)
    assert_allclose(flatten(ours[1]), flatten(theirs[1]), atol=10 * case.tolerance)


def test_pseudolikelihood_matches(case):
    case.agree(lambda model: model.pseudo_log_likelihood(case.rows), slack=10)
    case.agree(lambda model: flatten(model.pseudolikelihood_gradient(case.rows)), slack=10)


def test_weighted_gradient_matches(case):
    case.agree(lambda model: flatten(model.dense(case.gradient(model))))


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_sgd_step_matches_in_both_directions(case, dense, weight_decay):
    for model in (case.native, case.reference):
        model.visible_means(case.hidden)
        gradient = case.gradient(model)
        model.sgd_step(model.dense(gradient) if dense else gradient, 0.5, weight_decay)
    case.agree(lambda model: flatten(model.params))
    case.agree(lambda model: model.visible_means(case.hidden), slack=10)


def adam_steps(model, gradient):
    ones = Params(*(np.ones_like(array) for array in model.params.arrays))
    moments = Moments(model.adopt(ones), model.adopt(ones), model.adopt(model.params))
    mu, lam = np.linspace(0, 1, ones.n_visible), np.linspace(1, 0, ones.n_hidden)
    for _ in range(2):
        model.adam_step(gradient, moments, AdamStep(mu, lam, 0.1, 0.7, 0.2, 0.5, 0.6, 0.3, 0.4, 3))
    records = model.params, moments.first, moments.second, moments.average
    return np.concatenate([flatten(record) for record in records])


def test_adam_step_matches_in_both_directions(case):
    case.native.visible_means(case.hidden)
    case.agree(lambda model: adam_steps(model, case.gradient(model)), slack=10)
    case.agree(lambda model: model.visible_means(case.hidden), slack=30)


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (70, 6), (13, 1100), (45, 12)])
@pytest.mark.parametrize("scale", [0.5, 50])
def test_exact_log_z_matches(instruction_set, shape, scale):
    Case(instruction_set, *shape, 1, scale).agree(lambda model: model.exact_log_z())


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "i4", "f4", ">f4", "i8", "f8", "g"])
@pytest.mark.parametrize("n_units", [1, 64, 77, 700])
def test_only_zeros_and_ones_are_packed(instruction_set, rng, dtype, n_units):
    values, kernels = (
        rng.integers(2, size=(300, n_units)).astype(dtype),
        Kernels(instruction_set, 3),
    )
    assert_array_equal(pack_if_binary(values, kernels), bits.pack(values))
    for row, column in [(0, 0), (299, -1)] if dtype != "?" else []:
        spoiled = values.copy()
        spoiled[row, column] = 3
        assert pack_if_binary(spoiled, kernels) is None


def test_bits_are_drawn_and_counted(instruction_set, monkeypatch, rng):
    monkeypatch.setenv("RBMKIT_ISA", instruction_set)
    p = rng.uniform(-0.2, 1.2, (50, 77)).clip(0, 1).astype(np.float32)
    row_keys, weights = keys.row_keys(3, 50), rng.random(50)
    expected = keys.uniform(row_keys, 77) <= p
    assert_array_equal(draw_bits(p, row_keys), bits.pack(expected))
    assert_allclose(count_bits(bits.pack(expected), 77, weights), weights @ expected)
    assert_array_equal(count_bits(bits.pack(expected), 77, None), expected.sum(axis=0))


@pytest.mark.parametrize("n_rows", [9, 200])
@pytest.mark.usefixtures("both_kinds_of_chains")
def test_threads_do_not_change_a_single_bit(instruction_set, n_rows):
    case = Case(instruction_set, 300, 270, n_rows, 0.3)

    def everything(n_threads):
        model = NativeModel(PaddedParams.copy_of(case.params), Kernels(instruction_set, n_threads))
        return [
            model.gibbs(case.rows, 3, 1),
            *model.anneal(case.rows, case.base, np.linspace(0, 1, 9), 1),
            *model.means_and_draws(case.rows, 1),
            model.free_energy(case.rows),
            model.hidden_means(bits.unpack(case.rows, 300) / 3),
            flatten(model.pseudolikelihood_gradient(case.rows)),
            flatten(model.block_pseudolikelihood(case.rows, case.blocks())[1]),
            *case.temper(model),
            adam_steps(model, case.gradient(model)),
            model.gibbs(case.hidden, 1, 1, from_hidden=True),
        ]

    for n_threads in (2, 5):
        for ours, single in zip(everything(n_threads), everything(1), strict=True):
            assert_array_equal(ours, single)


@pytest.mark.usefixtures("both_kinds_of_chains")
def test_slicing_a_job_does_not_change_it(instruction_set, monkeypatch):
    case = Case(instruction_set, 70, 11, 50, 0.5)

    def everything():
        return [
            *case.native.anneal(case.rows, case.base, np.linspace(0, 1, 70), 1),
            case.native.free_energy(case.rows),
            case.native.pseudo_log_likelihood(case.rows),
            case.native.exact_log_z(),
        ]

    whole = everything()
    monkeypatch.setattr(native, "SLICE_WORK", 1)
    monkeypatch.setattr("rbmkit.backends.weights.SLICE_WORK", 1)
    monkeypatch.setattr(native, "ENUMERATION_SLICE", 1)
    for sliced, expected in zip(everything(), whole, strict=True):
        assert_allclose(sliced, expected, rtol=1e-14)


def test_a_deep_copy_shares_nothing(instruction_set):
    case = Case(instruction_set, 20, 10, 8, 1)
    twin = copy.deepcopy(case.native)
    twin.sgd_step(case.gradient(twin), 1.0, 0.0)
    assert_array_equal(flatten(case.native.params), flatten(case.params))


def test_arrays_of_the_wrong_shape_are_refused(instruction_set):
    model = Case(instruction_set, 20, 10, 8, 1).native
    with pytest.raises(ValueError, match="shapes"):
        model.hidden_means(bits.zeros(3, 100))
    with pytest.raises(ValueError, match="shapes"):
        model.hidden_means(np.zeros((3, 21)))


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", "mmx")
    with pytest.raises(ValueError, match="RBMKIT_ISA is 'mmx'"):
        native.choose_kernels()
