import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import RBM
from rbmkit.backends.native import choose_kernels
from rbmkit.core import bits
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.models.rbm import starting
from rbmkit.models.rbm.assemblies import find_assemblies
from rbmkit.models.rbm.independent_components import StandardizedBits, orthonormal, principal_axes
from rbmkit.units import Layer
from tests.rasters import Population

SMALL = {"n_cells": 150, "n_assemblies": 5, "size": 20, "firing": 0.5}
# Just long enough for the search to take 3,000 rows.
SHORT_RUN = {"n_iter": 40, "batch_size": 500, "gibbs_steps": 1, "early_stopping": False}


@pytest.fixture
def population(rng):
    return Population.random(rng, **SMALL)


@pytest.fixture
def raster(population, rng):
    return population.record(4000, rng)


def search(X, key=0):
    rows = bits.pack(X)
    batches = Batches.of(Dataset(len(X), Layer.binary(X.shape[1]), rows.__getitem__))
    return find_assemblies(batches, 128, len(X), choose_kernels(), key)


def members_of(assemblies):
    return (assemblies.rates_on > assemblies.rates_off).T


def test_the_score_of_a_population_sums_to_one(rng):
    population = Population.random(rng, n_cells=6, n_assemblies=3, size=3, rate=0.1, activity=0.2)
    rows = (np.arange(64)[:, None] >> np.arange(6)) & 1 == 1
    probabilities = np.exp([population.score(row[None]) for row in rows])
    assert_allclose(probabilities.sum(), 1)
    assert_allclose(probabilities @ rows, population.record(50_000, rng).mean(axis=0), atol=0.01)


def test_principal_axes_span_those_of_the_correlation_matrix(raster):
    axes = principal_axes(StandardizedBits(bits.pack(raster), 150, choose_kernels()), 64, 0)
    leading = np.linalg.eigh(np.corrcoef(raster.T))[1][:, -5:]
    assert np.linalg.svd(leading.T @ axes, compute_uv=False).min() > 0.98


def test_orthonormal_leaves_out_a_column_that_adds_no_direction(rng):
    columns = rng.normal(size=(9, 3))
    basis = orthonormal(np.column_stack([columns[:, :2], columns[:, :2].sum(axis=1), columns]))
    assert_allclose(abs(basis), abs(np.linalg.qr(columns)[0]), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "shape",
    [
        SMALL,
        {"n_cells": 300, "n_assemblies": 10, "size": 50},
        {"n_cells": 200, "n_assemblies": 6, "size": 30, "rate": 0.05, "activity": 0.08},
        {"n_cells": 700, "n_assemblies": 40, "size": 20, "activity": 0.015, "firing": 0.6},
    ],
    ids=["small", "overlapping", "busy", "more than the first axes"],
)
def test_the_search_finds_each_planted_assembly_and_no_other(shape, seed):
    rng = np.random.default_rng(seed)
    population = Population.random(rng, **shape)
    assemblies = search(population.record(6000, rng), seed).assemblies
    assert len(assemblies) == len(population.members)
    assert population.matches(members_of(assemblies)).min() > 0.85
    assert_allclose(assemblies.shares, population.activity, rtol=0.4)


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.2])
@pytest.mark.parametrize("n_bins", [2, 100, 5000])
def test_independent_cells_have_no_assemblies(rate, n_bins, rng):
    assert search(rng.random((n_bins, 300)) < rate) is None


def test_constant_rows_a_lone_column_and_images_have_none(digits, rng):
    twins = np.tile([[0, 0], [1, 1]], (500, 1))
    lone = rng.random((1000, 1)) < 0.1
    for X in np.zeros((1000, 9)), np.ones((1000, 9)), lone, twins, digits.train:
        assert search(X) is None


@pytest.mark.parametrize("name", ["baudio", "caltech101_silhouettes28", "nips", "nltcs", "plants"])
def test_real_sets_that_pass_the_first_glance_have_none(name, data_folder):
    with np.load(data_folder / "density" / f"{name}.npz") as arrays:
        assert search(arrays["train"]) is None


def test_a_default_fit_has_the_assemblies_and_nearly_the_true_score(population, raster, rng):
    rbm = RBM(8, random_state=0).fit(raster)
    test = population.record(500, rng)
    assert population.matches(rbm.components_[:5]).min() > 0.8
    assert rbm.score(test) > population.score(test) - 0.5
    assert rbm.history_["updates"][-1] < 1.1 * starting.TUNING_UPDATES


@pytest.mark.slow
def test_a_default_fit_finds_the_assemblies_of_two_thousand_cells(rng):
    population = Population.random(rng)
    rbm = RBM(32, random_state=0).fit(population.record(20_000, rng))
    test = population.record(2000, rng)
    assert np.sum(population.matches(rbm.components_) > 0.8) >= 18
    assert rbm.score(test) > population.score(test) - 1.5


def test_missing_cells_do_not_hide_the_assemblies(population, raster, rng):
    X = np.where(rng.random(raster.shape) < 0.2, np.nan, raster)
    assert population.matches(RBM(8, **SHORT_RUN).fit(X).components_).min() > 0.8


def test_the_weights_of_rows_decide_which_assemblies_there_are(population, raster, rng):
    other = Population.random(rng, **SMALL)
    X = np.vstack([raster, other.record(len(raster), rng)])
    weights = np.repeat([1.5, 1e-4], len(raster))
    W = RBM(16, **SHORT_RUN).fit(X, sample_weight=weights).components_
    assert population.matches(W).min() > 0.8
    assert other.matches(W).max() < 0.6


def test_rows_on_disk_are_searched(population, raster, tmp_path):
    np.save(tmp_path / "raster.npy", raster)
    rbm = RBM(8, **SHORT_RUN).fit(np.load(tmp_path / "raster.npy", mmap_mode="r"))
    assert population.matches(rbm.components_).min() > 0.8


def test_a_model_with_too_few_units_starts_from_some_of_the_assemblies(population, raster):
    rbm = RBM(3, learning_rate=1e-6, **SHORT_RUN).fit(raster)
    assert np.sum(population.matches(rbm.components_) > 0.8) == 3


def test_a_run_of_the_user_s_length_is_not_shortened(raster):
    assert RBM(8, n_iter=60, gibbs_steps=1, early_stopping=False).fit(raster).n_iter_ == 60


def test_short_runs_streams_and_warm_starts_make_no_search(raster, monkeypatch):
    searches = []
    monkeypatch.setattr(starting, "find_assemblies", lambda *arguments: searches.append(1))
    rbm = RBM(8, n_iter=1, warm_start=True).fit(raster)
    rbm.set_params(**SHORT_RUN).fit(raster)
    RBM(8, gibbs_steps=1).partial_fit(np.tile(raster, (15, 1)))
    assert not searches
    RBM(8, **SHORT_RUN).fit(raster)
    assert searches


@pytest.mark.slow
def test_a_resumed_fit_ends_as_one_that_ran_through(raster, ctrl_c_when, tmp_path):
    settings = {"gibbs_steps": 1, "random_state": 0}
    rbm = RBM(8, checkpoint=tmp_path / "run.rbm", **settings)
    with ctrl_c_when(lambda learner: learner.fraction_done > 0.3):
        rbm.fit(raster)
    assert_array_equal(rbm.fit(raster).components_, RBM(8, **settings).fit(raster).components_)


@pytest.mark.slow
def test_the_start_does_not_depend_on_the_threads_of_the_kernels_or_of_blas(raster, tmp_path):
    np.save(tmp_path / "raster.npy", raster)
    program = (
        f"import numpy, rbmkit; X = numpy.load({str(tmp_path / 'raster.npy')!r});"
        f"print(rbmkit.RBM(8, random_state=0, **{SHORT_RUN}).fit(X).components_.tobytes().hex())"
    )

    def weights_with(n_threads):
        names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
        env = os.environ | dict.fromkeys(names, str(n_threads))
        return subprocess.check_output([sys.executable, "-c", program], env=env)

    assert weights_with(1) == weights_with(3)


def test_a_short_recording_gets_an_l1_penalty_unless_the_user_has_set_a_penalty(rng):
    population = Population.random(rng, n_cells=600, n_assemblies=5, size=40, firing=0.4)
    X = population.record(1000, rng)
    settings = {"n_iter": 80, "gibbs_steps": 1, "early_stopping": False}
    rbm = RBM(8, **settings).fit(X)
    assert rbm.l1_ > 0
    assert population.matches(rbm.components_).min() > 0.8
    own = RBM(8, weight_decay=0.005, **settings).fit(X)
    assert (own.l1_, own.weight_decay_) == (0, 0.005)
