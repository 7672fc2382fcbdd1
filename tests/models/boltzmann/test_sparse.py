"""The kernel of sparse graphs, on every instruction set, and their pseudolikelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_expit

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import choose_kernels
from rbmkit.backends.protocols import Base, ChainRun, Clamp
from rbmkit.core import bits
from rbmkit.core.keys import row_keys
from rbmkit.models.boltzmann import reference
from rbmkit.models.boltzmann.coupled import pairwise_params
from rbmkit.models.boltzmann.free import free_couplings
from rbmkit.models.boltzmann.general import density_of
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.models.boltzmann.sparse import SparseModel, in_best_storage
from rbmkit.units import Layer

N_UNITS = 75
LAYER = Layer.binary(N_UNITS)


@pytest.fixture
def params(rng):
    """Some units have no neighbour."""
    upper = np.triu(
        rng.normal(size=(N_UNITS, N_UNITS)) * (rng.random((N_UNITS, N_UNITS)) < 0.04), 1
    )
    return pairwise_params(np.float32(upper + upper.T), np.float32(rng.normal(size=N_UNITS)))


def model_of(params, kernels):
    model = density_of(in_best_storage(params, LAYER), kernels, LAYER)
    assert isinstance(model, SparseModel)
    return model


@pytest.mark.parametrize("n_chains", [1, 17, 40, 150])
@pytest.mark.parametrize("kind", ["plain", "clamped", "forward", "reverse"])
def test_the_sweep_agrees_with_its_twin_draw_for_draw(kind, n_chains, params, instruction_set, rng):
    run = ChainRun(bits.pack(rng.random((n_chains, N_UNITS)) < 0.5), 3, key=7)
    if kind == "clamped":
        run.clamp = Clamp(bits.pack(rng.random((n_chains, N_UNITS)) < 0.5), row_keys(1, n_chains))
    elif kind != "plain":
        run.base = Base(np.float32(rng.normal(size=N_UNITS)), LAYER)
        run.betas = np.linspace(0, 1, 4)[:: 1 if kind == "forward" else -1]
    states, log_weights = model_of(params, Kernels(instruction_set, 1)).run_chains(run)
    true_states, true_weights = reference.run_chains(params, LAYER, run)
    # Rounding may turn one close draw, and with it the rest of that chain.
    agrees = (states == true_states).all(axis=1) & np.isclose(log_weights, true_weights, atol=2e-4)
    assert np.count_nonzero(~agrees) <= n_chains // 100
    assert (states != run.start).any(axis=1).all()


def test_chains_depend_on_neither_the_threads_nor_each_other(params, instruction_set, rng):
    start = bits.pack(rng.random((200, N_UNITS)) < 0.5)
    one, many = (model_of(params, Kernels(instruction_set, n)) for n in (1, 5))
    assert_array_equal(one.gibbs(start, 400, 5), many.gibbs(start, 400, 5))
    assert_array_equal(one.gibbs(start[:7], 400, 5), many.gibbs(start, 400, 5)[:7])


def test_energies_and_the_pseudolikelihood_are_those_of_their_equations(params, rng):
    J, b, _ = params.arrays
    v = rng.integers(2, size=(30, N_UNITS))
    model = model_of(params, choose_kernels())
    assert_allclose(model.free_energy(bits.pack(v)), -np.sum(v * (b + v @ J / 2), 1), atol=1e-4)
    logs = log_expit((2 * v - 1) * (b + v @ J)).sum(axis=1)
    assert_allclose(model.pseudo_log_likelihood(bits.pack(v)), logs, atol=1e-4)


def test_the_gradient_on_edges_is_that_of_dense_couplings(params, rng):
    rows = bits.pack(rng.random((300, N_UNITS)) < 0.4)
    weighted = rows, rng.dirichlet(np.ones(300))
    centres = np.float32(rng.random(N_UNITS))
    graph = params.weights != 0

    def loss_and_gradients(own_graph):
        free = free_couplings(choose_kernels(), Grades(LAYER), own_graph)
        values, total = np.zeros((2, free.n_pairs), np.float32)
        free.read(params.weights, values)
        return *free.loss(values, np.float32(params.visible_bias), centres, weighted, total), total

    found, expected = map(loss_and_gradients, (sparse.csr_array(graph), graph))
    for own, other in zip(found, expected, strict=True):
        assert_allclose(own, other, atol=1e-4)
