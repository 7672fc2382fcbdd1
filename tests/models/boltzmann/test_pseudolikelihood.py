"""The pseudolikelihood in panels, its minimisation, and the memory that both take."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from rbmkit import RBM, BoltzmannMachine
from rbmkit.backends.native import choose_kernels
from rbmkit.core import bits
from rbmkit.models.boltzmann.free import free_couplings
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.training.optimizers import lbfgs
from rbmkit.units import Layer
from rbmkit.units.ordinal import Levels

N_LETTERS = 21


def alignment(rng, n_rows, n_columns):
    codes = rng.integers(N_LETTERS, size=(n_rows, n_columns)) % rng.integers(2, 22, n_columns)
    codes[:, 1::5] = codes[:, ::5]
    return pd.DataFrame(codes).astype(pd.CategoricalDtype(range(N_LETTERS)))


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("panel_units", [1, 30, 768])
@pytest.mark.parametrize("density", [0.6, 1])
def test_the_loss_and_its_gradient_are_those_of_the_equation(
    panel_units, density, rng, monkeypatch
):
    monkeypatch.setattr("rbmkit.models.boltzmann.panels.PANEL_UNITS", panel_units)
    monkeypatch.setattr("rbmkit.models.boltzmann.free.SLICE_FIELDS", 1000)
    sizes = [1, 21, 4, 1, 30, 5, 21, 1]
    kinds = ["bernoulli" if size == 1 else "categorical" for size in sizes]
    kinds[2] = kinds[5] = "ordinal"
    levels = {k: Levels(range(sizes[k]), [1] * sizes[k]) for k in (2, 5)}
    layer = Layer(kinds, sizes, levels=levels)
    graph = np.triu(rng.random((8, 8)) < density, 1)
    free = free_couplings(choose_kernels(), Grades(layer), graph | graph.T)
    v = np.hstack([np.eye(max(n, 2))[rng.integers(max(n, 2), size=90)][:, :n] for n in sizes])
    weights = rng.dirichlet(np.ones(90))
    centres = np.float32(v.mean(axis=0))

    def expected(values, biases):
        fields = biases + (v - centres) @ free.couplings(np.float32(values)).astype(float)
        columns = np.split(fields, layer.starts[1:], axis=1)
        cumulants = [
            np.logaddexp(0, x[:, 0]) if x[0].size == 1 else logsumexp(x, 1) for x in columns
        ]
        return weights @ (sum(cumulants) - (v * fields).sum(axis=1))

    values, along = np.float32(rng.normal(0, 0.3, (2, free.n_pairs)))
    biases, shift = np.float32(rng.normal(0, 0.3, (2, layer.n_units)))
    by_values = np.zeros_like(values)
    loss, by_biases = free.loss(values, biases, centres, (bits.pack(v), weights), by_values)
    assert loss == pytest.approx(expected(values, biases), rel=1e-5)
    ends = [expected(values + h * along, biases + h * shift) for h in (0.01, -0.01)]
    slope = by_values @ along + by_biases @ shift
    assert slope == pytest.approx((ends[0] - ends[1]) / 0.02, abs=2e-3)

    J = free.couplings(values)
    is_coupled = np.add.reduceat(np.add.reduceat(abs(J), layer.starts), layer.starts, 1) > 0
    assert (J == J.T).all()
    assert (is_coupled == graph | graph.T).all()
    free.read(J, again := np.empty_like(values))
    assert_allclose(again, values, atol=1e-5)


@pytest.mark.parametrize("l1", [0, 0.003])
def test_a_short_history_in_16_bits_reaches_the_same_minimum(l1, rng, monkeypatch):
    X = alignment(rng, 300, 10)
    exact = BoltzmannMachine(weight_decay=0.02, l1=l1).fit(X)
    monkeypatch.setattr(lbfgs, "PART_SIZE", 5000)
    monkeypatch.setattr(lbfgs, "LONG_VECTOR", 0)
    lean = BoltzmannMachine(weight_decay=0.02, l1=l1).fit(X)
    assert_allclose(lean.couplings_, exact.couplings_, atol=0.03)
    assert lean.n_iter_ <= 1.5 * exact.n_iter_ + 5


def test_the_guard_counts_what_a_long_fit_takes(rng, monkeypatch):
    """A short alignment, with the history and the narrow panels of a long one."""
    monkeypatch.setattr(lbfgs, "LONG_VECTOR", 0)
    monkeypatch.setattr("rbmkit.models.boltzmann.panels.PANEL_UNITS", 64)
    X = alignment(rng, 40, 70)
    peak = peak_bytes(lambda: BoltzmannMachine().fit(X))
    assert peak < 4.4 * 4 * (70 * N_LETTERS) ** 2
    monkeypatch.setattr("rbmkit.core.memory.total_memory", lambda: peak)
    BoltzmannMachine(n_iter=0).fit(X)
    with pytest.raises(MemoryError, match="or train by the pseudolikelihood"):
        BoltzmannMachine("mean_field").fit(X)
    monkeypatch.setattr("rbmkit.core.memory.total_memory", lambda: 0.85 * peak)
    with pytest.raises(MemoryError, match="fewer columns"):
        BoltzmannMachine().fit(X)


def test_an_rbms_strengths_need_no_matrix_of_units(rng, monkeypatch):
    rbm = RBM(4, visible="categorical", n_iter=1).fit(alignment(rng, 40, 100))
    monkeypatch.setattr("rbmkit.inference.couplings.STRIP_CELLS", 2**30)
    whole = rbm.coupling_strengths()
    monkeypatch.setattr("rbmkit.inference.couplings.STRIP_CELLS", 2**16)
    assert_allclose(rbm.coupling_strengths(), whole, atol=1e-6)
    assert peak_bytes(rbm.coupling_strengths) < 4 * (100 * N_LETTERS) ** 2 / 4
