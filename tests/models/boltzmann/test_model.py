"""The kernels of the Boltzmann machine, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import chisquare

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import Base, ChainRun, Clamp
from rbmkit.core import bits
from rbmkit.core.keys import row_keys
from rbmkit.models.boltzmann import reference
from rbmkit.models.boltzmann.general import GeneralModel, general_params
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.units import Layer
from tests.potts_truth import PottsTruth

# Bits; groups; both; and groups that cross words, blocks and panels.
SIZES = [(1,) * 6, (3, 2, 4), (1, 3, 1, 4), (1, 70, 1, 200)]
CASES = [
    *({"sizes": sizes} for sizes in SIZES),
    {"sizes": SIZES[0], "n_hidden": 3},
    {"sizes": SIZES[3], "n_hidden": 150},
    {"sizes": (1,) * 8, "runs": [slice(0, 3), slice(4, 8)]},
    {"sizes": (1, 1, 60, 1, 1, 1, 1, 1), "n_hidden": 5, "runs": [slice(0, 2), slice(62, 67)]},
]
cases = pytest.mark.parametrize("case", CASES, ids=str)


def model_of(true, instruction_set, n_threads=2):
    layer = Layer(["bernoulli" if n == 1 else "categorical" for n in true.sizes], true.sizes)
    params = PaddedParams.copy_of(general_params(true.J, true.b, true.W, true.c))
    kind = GeneralModel if len(true.c) else PairwiseModel
    return kind(params, Kernels(instruction_set, n_threads), layer)


def base_of(true, model, rng):
    biases = (rng.normal(size=len(own)).astype(np.float32) / 2 for own in (true.b, true.c))
    return Base(next(biases), model.visible, next(biases))


def fits_pairs(true, rows, p):
    """Whether the rows pass Pearson's test, on 40 classes of states of equal probability."""
    numbers = {row.tobytes(): k for k, row in enumerate(bits.pack(true.states))}
    order = np.argsort(p, kind="stable")
    classes = np.empty(len(p), int)
    classes[order] = np.minimum(40 * p[order].cumsum(), 39).astype(int)
    observed = np.bincount(classes[[numbers[row.tobytes()] for row in rows]], minlength=40)
    expected = np.bincount(classes, p, 40) * len(rows)
    assert not observed[expected == 0].any()
    return chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-4


@cases
def test_energies_and_pseudolikelihoods_are_those_of_enumeration(case, instruction_set):
    true = PottsTruth(scale=2.0, **case)
    model, own = model_of(true, instruction_set), slice(None, None, len(true.states) // 50 + 1)
    rows = bits.pack(true.states[own])
    assert_allclose(-model.free_energy(rows), true.log_scores()[own], 1e-6, 1e-5)
    assert_allclose(model.pseudo_log_likelihood(rows), true.pseudo_log_likelihood()[own], atol=1e-4)


@pytest.mark.slow
@cases
def test_sweeps_reach_the_distribution_with_or_without_clamps(case, instruction_set):
    true = PottsTruth(scale=1.5, **case)
    model, start = model_of(true, instruction_set), bits.pack(true.states[[-1] * 6000])
    assert fits_pairs(true, model.gibbs(start, 20, 0), true.p)
    clamp = Clamp(bits.pack(np.tile(true.owners != 1, (6000, 1))), row_keys(1, 6000))
    given = true.p * (true.codes[:, 1] == true.codes[-1, 1])
    assert fits_pairs(true, model.gibbs(start, 20, 0, clamp=clamp), given / given.sum())


@pytest.mark.slow
@cases
def test_annealing_is_unbiased_in_both_directions(case, instruction_set, rng):
    true = PottsTruth(scale=1.0, **case)
    model = model_of(true, instruction_set)
    base, betas = base_of(true, model, rng), np.linspace(0, 1, 100 if "runs" in case else 6)
    scores = true.states @ base.visible_bias + np.logaddexp(0, base.hidden_bias).sum()
    assert base.log_z == pytest.approx(logsumexp(scores))
    p = np.exp(scores - base.log_z)
    for start, path, sign in [(p, betas, 1), (true.p, betas[::-1], -1)]:
        rows = bits.pack(true.states)[
            rng.choice(len(p), 4000 if "runs" in case else 20_000, p=start / start.sum())
        ]
        weights = np.exp(model.anneal(rows, base, path, 0)[1] - sign * (true.log_z - base.log_z))
        assert abs(weights.mean() - 1) < 4 * weights.std() / len(rows) ** 0.5 < 0.1


@cases
@pytest.mark.parametrize("kind", ["plain", "clamped", "forward", "reverse"])
def test_the_sweep_agrees_with_its_twin_draw_for_draw(case, kind, instruction_set, rng):
    true = PottsTruth(scale=1.0, **case)
    model = model_of(true, instruction_set)
    run = ChainRun(bits.pack(true.states[rng.integers(len(true.states), size=300)]), 3, key=7)
    if kind == "clamped":
        is_free = rng.random((300, len(true.sizes))) < 0.5
        run.clamp = Clamp(bits.pack(is_free[:, true.owners]), row_keys(1, 300))
    elif kind != "plain":
        run.base = base_of(true, model, rng)
        run.betas = np.linspace(0, 1, 4)[:: 1 if kind == "forward" else -1]
    states, log_weights = model.run_chains(run)
    true_states, true_weights = reference.run_chains(model.params, model.visible, run)
    # Rounding may turn one close draw, and with it the rest of that chain.
    is_same = (states == true_states).all(axis=1)
    assert is_same.sum() >= 298
    assert (states != run.start).any(axis=1).sum() > 150
    assert np.isclose(log_weights, true_weights, atol=2e-4).sum() >= 298


def test_chains_depend_on_neither_the_threads_nor_each_other(instruction_set):
    true = PottsTruth(**CASES[-1])
    start = bits.pack(true.states[:300])
    one, many = (model_of(true, instruction_set, n).gibbs(start, 40, 5) for n in (1, 3))
    assert_array_equal(one, many)
    assert_array_equal(model_of(true, instruction_set).gibbs(start[:7], 40, 5), one[:7])


def test_neighbours_are_counted_as_by_brute_force(instruction_set, rng):
    codes = (rng.random((333, 300)) < rng.random((333, 1)) ** 3).astype(np.uint16) * 40_000
    counts = np.empty(200, np.uint32)
    Kernels(instruction_set, 2).count_neighbours(codes, codes[:200], 270, counts)
    assert_array_equal(counts, ((codes[:200, None] == codes).sum(axis=2) >= 270).sum(axis=1))
