"""The chains of an RBM: draw for draw against the reference, and against enumeration."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from rbmkit.backends.protocols import Base
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.units import Layer
from tests import truth
from tests.gpu.models import BITS, MIXED, Rbms, on_gpu, random_clamp, random_states, same_chains
from tests.potts_truth import PottsTruth

pytestmark = pytest.mark.usefixtures("gpu")
both_layers = pytest.mark.parametrize("sizes", [BITS, MIXED], ids=["bits", "mixed"])


def log_f(model, rows, base, beta):
    W, b, c = model.params.arrays
    v = model.visible.unpack(rows)
    hidden = base.hidden_bias + beta * (c - base.hidden_bias + v @ W)
    visible = base.visible_bias + beta * (b - base.visible_bias)
    return v @ visible + np.logaddexp(0, hidden).sum(axis=1)


def annealed_with_rounding(case, base, betas, clamp=None):
    """The rounded model's chains, with an importance step from the model and one back to it."""
    ends, log_weights = case.rounded.anneal(case.rows, base, betas, 8, clamp)
    at_start, at_end = (
        log_f(case.reference, rows, base, beta) - log_f(case.rounded, rows, base, beta)
        for rows, beta in [(case.rows, betas[0]), (ends, betas[-1])]
    )
    return ends, log_weights + at_end - at_start, at_end - at_start


@both_layers
def test_a_single_sweep_is_that_of_the_float32_model(sizes):
    case = Rbms(sizes, 67, 65)
    same_chains(case.gpu.gibbs(case.rows, 1, 7), case.reference.gibbs(case.rows, 1, 7))


@both_layers
def test_longer_chains_are_those_of_the_rounded_model_from_either_layer(sizes):
    case = Rbms(sizes, 67, 21)
    same_chains(case.gpu.gibbs(case.rows, 2, 7), case.rounded.gibbs(case.rows, 2, 7))
    hidden = random_states(Layer.binary(67), 21)
    same_chains(
        *(m.gibbs(hidden, 2, 2**63 + 5, from_hidden=True) for m in (case.gpu, case.rounded))
    )


def test_a_column_may_have_more_levels_than_a_tile_has_units():
    case = Rbms([1, 67], 5, 30)
    same_chains(case.gpu.gibbs(case.rows, 1, 7), case.reference.gibbs(case.rows, 1, 7))


@both_layers
def test_clamped_chains_anneal_from_bases_of_their_own(sizes, rng):
    case = Rbms(sizes, 30, 21)
    clamp = random_clamp(case.layer, 21)
    base = replace(case.base, hidden_bias=np.float32(rng.normal(size=(21, 30))))
    betas = np.linspace(0, 1, 5)
    ends, log_weights = case.gpu.anneal(case.rows, base, betas, 8, clamp)
    expected, expected_weights, _ = annealed_with_rounding(case, base, betas, clamp)
    same = same_chains(ends, expected)
    assert_allclose(log_weights[same], expected_weights[same], atol=1e-4)
    assert not ((ends ^ case.rows) & ~clamp.free).any()


@pytest.mark.parametrize(
    "betas", [np.linspace(0.25, 1, 5), np.linspace(1, 0.5, 5)], ids=["up", "down"]
)
def test_log_weights_are_those_of_the_float32_model(betas):
    case = Rbms(BITS, 67, 21, scale=3)
    ends, log_weights = case.gpu.anneal(case.rows, case.base, betas, 8)
    expected, expected_weights, corrections = annealed_with_rounding(case, case.base, betas)
    same = same_chains(ends, expected)
    assert abs(corrections).mean() > 5e-3
    assert_allclose(log_weights[same], expected_weights[same], atol=5e-4)


def test_gains_below_the_precision_of_float32_count():
    # Long annealing is made of such steps: each unit's term grows by a factor of 1 + 2e-8.
    c = np.full(67, -10.0)
    model = on_gpu(Params(np.zeros((1, 67)), np.zeros(1), c + 1))
    base = Base(np.zeros(1), Layer.binary(1), c)
    _, log_weights = model.anneal(bits.zeros(1, 1), base, np.array([0, 2**-11]), 0)
    gain = np.sum(np.logaddexp(0, c + 2**-11) - np.logaddexp(0, c))
    assert_allclose(log_weights, gain, rtol=0.02)


def test_weights_that_float16_would_spoil_are_not_rounded():
    # The fields are 0.4 and −0.4, and would both be 0 with rounded weights.
    W = np.array([[1024.4], [1023.6]])
    model = on_gpu(Params(W, np.full(2, -1024.0), np.array([1e4])))
    states = bits.unpack(model.gibbs(bits.zeros(1000, 2), 2, 0), 2)
    assert_allclose(states.mean(axis=0), [0.6, 0.4], atol=0.065)


def test_tempered_chains_have_a_beta_each():
    case = Rbms(BITS, 30, 21)
    betas = np.resize([0, 0.3, 0.8, 1], 21)
    ours, theirs = (
        model.temper(case.rows, case.base, betas, betas[::-1], 2, 9)
        for model in (case.gpu, case.reference)
    )
    same = same_chains(ours[0], theirs[0])
    assert_allclose(ours[1][same], theirs[1][same], atol=1e-4)


def test_replayed_graphs_take_new_keys_and_betas(gpu, monkeypatch):
    monkeypatch.setattr("rbmkit.backends.gpu.chains.GRAPH_SWEEPS", 2)
    monkeypatch.setattr("rbmkit.backends.gpu.replay.PAGE_LINES", 3)
    case = Rbms([1] * 9, 5, 21)
    betas = np.linspace(0, 1, 10) ** 2
    ends, log_weights = case.gpu.anneal(case.rows, case.base, betas, 8)
    expected, expected_weights, _ = annealed_with_rounding(case, case.base, betas)
    same = same_chains(ends, expected)
    assert_allclose(log_weights[same], expected_weights[same], atol=1e-4)
    assert gpu.counts["replays"] == 3


def test_slices_of_chains_change_no_result(monkeypatch, rng):
    case = Rbms([1] * 9, 5, 150)
    base = replace(case.base, hidden_bias=rng.normal(size=(150, 5)))
    betas = np.vstack([np.zeros(150), rng.random(150)])
    runs = [(None,), (random_clamp(case.layer, 150),)]
    whole = [case.gpu.anneal(case.rows, base, betas, 8, *clamp) for clamp in runs]
    monkeypatch.setattr("rbmkit.backends.gpu.layout.SLICE_CELLS", 1)
    for clamp, (ends, log_weights) in zip(runs, whole, strict=True):
        sliced = case.gpu.anneal(case.rows, base, betas, 8, *clamp)
        assert_array_equal(sliced[0], ends)
        assert_allclose(sliced[1], log_weights, atol=1e-5)


@pytest.mark.usefixtures("large_tiles")
def test_large_tiles_give_the_same_chains():
    case = Rbms([1] * 250, 200, 100, scale=0.2)
    betas = np.linspace(0, 1, 5)
    ends, log_weights = case.gpu.anneal(case.rows, case.base, betas, 8)
    expected, expected_weights, _ = annealed_with_rounding(case, case.base, betas)
    same = same_chains(ends, expected)
    assert_allclose(log_weights[same], expected_weights[same], atol=5e-4)


def test_a_sweep_has_the_enumerated_transition_probabilities():
    params = truth.random_params(4, 3)
    start = bits.pack(np.tile([1, 0, 1, 1], (1500, 1)))
    ends = bits.unpack(on_gpu(params).gibbs(start, 1, 0), 4)
    assert truth.fit_p_value(ends, truth.transition_matrix(params)[0b1101]) > 1e-4


def test_annealing_finds_the_enumerated_log_z_of_bits_and_labels():
    exact = PottsTruth([3, 1, 2], n_hidden=3)
    exact.J[:] = 0
    layer = Layer(["categorical", "bernoulli", "categorical"], exact.sizes)
    model = on_gpu(Params(exact.W, exact.b, exact.c), layer)
    base = Base(np.zeros(6), layer, np.zeros(3))
    _, log_weights = model.anneal(random_states(layer, 250), base, np.linspace(0, 1, 7), 0)
    ratios = np.exp(log_weights - logsumexp(log_weights, b=1 / 250))
    estimate = base.log_z + logsumexp(log_weights, b=1 / 250)
    assert abs(estimate - exact.log_z) < 4 * ratios.std() / np.sqrt(250) < 0.35


def test_weights_beyond_float16_are_refused():
    model = on_gpu(Params(np.array([[1e5]]), np.zeros(1), np.zeros(1)))
    with pytest.raises(ValueError, match=r"weights beyond ±65504.*learning_rate.*device='cpu'"):
        model.gibbs(bits.zeros(1, 1), 1, 0)
