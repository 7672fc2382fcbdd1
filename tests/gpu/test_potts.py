"""The sweep and the pseudolikelihood of a Potts model, against the reference and enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import chisquare

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import Base, ChainRun
from rbmkit.core import bits
from rbmkit.models.boltzmann import reference
from rbmkit.models.boltzmann.coupled import pairwise_params
from rbmkit.models.boltzmann.general import machine_of
from rbmkit.models.boltzmann.gpu.model import on_gpu
from rbmkit.models.boltzmann.model import between_columns
from tests.gpu.models import layer_of, random_clamp, random_states, rounded, same_chains
from tests.potts_truth import PottsTruth

pytestmark = pytest.mark.usefixtures("gpu")
# Two blocks of 64 slots; and two of 128, for a column that needs them.
MIXED = [1, 21, 3, 1, 21, 1, 21, 2, 1]
WIDE = [1, 70, 2, 60]


def machine(J, b, sizes):
    return machine_of(pairwise_params(J, b), choose_kernels(), layer_of(sizes))


def random_machine(sizes):
    rng = np.random.default_rng(0)
    layer = layer_of(sizes)
    upper = np.triu(rng.uniform(-1.5, 1.5, (layer.n_units,) * 2)) * between_columns(layer)
    return machine(upper + upper.T, rng.normal(size=layer.n_units), sizes)


@pytest.mark.parametrize("sizes", [MIXED, WIDE, [1] * 67], ids=["mixed", "wide", "bits"])
def test_a_single_sweep_is_that_of_the_reference(sizes):
    host = random_machine(sizes)
    run = ChainRun(random_states(host.visible, 37), 1, 7)
    expected = reference.run_chains(host.params, host.visible, run)[0]
    same_chains(on_gpu(host).run_chains(run)[0], expected)


def test_longer_clamped_chains_are_those_of_the_rounded_model_in_any_launches(monkeypatch, gpu):
    monkeypatch.setattr("rbmkit.backends.gpu.potts.LAUNCH_WORK", 1)
    host = random_machine(MIXED)
    run = ChainRun(random_states(host.visible, 37), 2, 7, random_clamp(host.visible, 37))
    ends = on_gpu(host).run_chains(run)[0]
    same_chains(ends, reference.run_chains(rounded(host.params), host.visible, run)[0])
    assert not ((ends ^ run.start) & ~run.clamp.free).any()
    assert gpu.counts["sweep"] == 2


@pytest.mark.parametrize("betas", [[0, 0.25, 0.5, 1], [1, 0.75, 0.25, 0]], ids=["up", "down"])
def test_log_weights_are_those_of_the_float32_model(betas, rng):
    host = random_machine(MIXED)
    layer = host.visible
    base = Base(np.float32(rng.normal(size=layer.n_units)), layer)
    run = ChainRun(random_states(layer, 37), 3, 7, base=base, betas=np.array(betas))
    ends, log_weights = on_gpu(host).run_chains(run)
    expected, expected_weights = reference.run_chains(host.params, layer, run)
    same = same_chains(ends, expected)
    assert_allclose(log_weights[same], expected_weights[same], atol=5e-5)


def test_annealing_finds_the_enumerated_log_z_and_probabilities():
    exact = PottsTruth([3, 1, 2])
    model = on_gpu(machine(exact.J, exact.b, exact.sizes))
    base = Base(np.zeros(6), model.visible)
    start = random_states(model.visible, 380)
    ends, log_weights = model.anneal(start, base, np.array([0, 0.3, 0.6, 1, 1, 1]), 0)
    log_mean = logsumexp(log_weights, b=1 / 380)
    stderr = np.exp(log_weights - log_mean).std() / np.sqrt(380)
    assert abs(base.log_z + log_mean - exact.log_z) < 4 * stderr < 0.2
    counts = (bits.unpack(ends, 6)[:, None] == exact.states).all(axis=2).sum(axis=0)
    assert chisquare(counts, 380 * exact.p).pvalue > 1e-4


def loss_on(gpu, host, rows, weights, centres):
    from rbmkit.backends.gpu.pseudolikelihood import PottsPseudolikelihood

    return PottsPseudolikelihood(gpu, host.visible, rows, weights).loss(host.params, centres)


@pytest.mark.parametrize("sizes", [MIXED, WIDE], ids=["mixed", "wide"])
def test_the_pseudolikelihood_is_that_of_its_equations(sizes, rng, gpu, monkeypatch):
    monkeypatch.setattr("rbmkit.backends.gpu.pseudolikelihood.MAX_SLICE_ROWS", 64)
    host = random_machine(sizes)
    layer = host.visible
    rows = random_states(layer, 100)
    weights = rng.dirichlet(np.ones(100))
    centres = rng.random(layer.n_units)
    loss, by_entry, by_bias = loss_on(gpu, host, rows, weights, centres)
    v = layer.unpack(rows).astype(float)
    fields = host.params.visible_bias + v @ host.params.weights
    logs = np.sum(v * fields, axis=1) - layer.cumulants(fields).sum(axis=1)
    residuals = weights[:, None] * (layer.means(fields) - v)
    assert loss == pytest.approx(-logs @ weights, rel=2e-6)
    assert_allclose(by_entry, (v - centres).T @ residuals, atol=1e-6)
    assert_allclose(by_bias, residuals.sum(axis=0), atol=1e-6)

    monkeypatch.setattr(gpu, "has_room_for_rows", lambda n_bytes: False)
    streamed = loss_on(gpu, host, rows, weights, centres)
    assert streamed[0] == loss
    assert_array_equal(streamed[1], by_entry)


def test_rare_rows_count_beside_a_frequent_one(gpu):
    host = random_machine([1] * 9)
    rows = random_states(host.visible, 60)
    rows[0] = 0
    weights = np.append(1, np.full(59, 1e-7))
    by_entry = loss_on(gpu, host, rows, weights, np.zeros(9))[1]
    v = host.visible.unpack(rows).astype(float)
    means = host.visible.means(host.params.visible_bias + v @ host.params.weights)
    assert_allclose(by_entry, v.T @ (weights[:, None] * (means - v)), atol=1e-10)


@pytest.mark.usefixtures("large_tiles")
def test_the_pseudolikelihood_and_its_slope_are_the_enumerated_ones(rng, gpu):
    exact = PottsTruth([3, 1, 61, 1])
    host = machine(exact.J, exact.b, exact.sizes)
    chosen = rng.choice(len(exact.states), 50)
    weights = rng.dirichlet(np.ones(50))
    rows = bits.pack(exact.states[chosen])
    loss, by_coupling, by_bias = loss_on(gpu, host, rows, weights, np.zeros(66))
    dJ = PottsTruth(exact.sizes, seed=1).J
    db = rng.normal(size=66)

    def loss_at(step):
        logs = exact.pseudo_log_likelihood(exact.J + step * dJ, exact.b + step * db)
        return -logs[chosen] @ weights

    assert loss == pytest.approx(loss_at(0), rel=2e-6)
    slope = np.sum(by_coupling * dJ) + by_bias @ db
    assert slope == pytest.approx((loss_at(1e-5) - loss_at(-1e-5)) / 2e-5, abs=1e-5)
