"""The same data in any container or on any scale gives the same model; bad data, a clear error."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

from rbmkit import RBM

BITS = (np.random.default_rng(0).random((60, 70)) < 0.3).astype(np.uint8)
GREY = np.random.default_rng(1).random(BITS.shape).astype(np.float32) * BITS
INCOMPLETE = np.where(np.random.default_rng(2).random(BITS.shape) < 0.1, np.float32(np.nan), BITS)


def fitted(X, **settings):
    return RBM(5, n_iter=3, random_state=0, **settings).fit(X)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def with_duplicates(X):
    half = sparse.coo_array(X / 2)
    return sparse.coo_array((np.tile(half.data, 2), np.tile(half.coords, 2)), X.shape)


CONTAINERS = {
    "float64": lambda X: X.astype(np.float64),
    "big-endian": lambda X: X.astype(">f4"),
    "object": lambda X: X.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "None": lambda X: np.where(X == X, X, None).tolist(),
    "NA": lambda X: pd.DataFrame(np.where(X == X, X, pd.NA)),
    "list": lambda X: X.tolist(),
    "read-only": read_only,
    "masked": np.ma.masked_invalid,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "duplicates": with_duplicates,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X.astype(float)).convert_dtypes(),
    "polars": pl.DataFrame,
}


def assert_same_model(X, plain):
    ours, expected = fitted(X), fitted(plain)
    assert_array_equal(ours.components_, expected.components_)
    assert_array_equal(ours.transform(X), expected.transform(plain))
    assert_array_equal(ours.score_samples(X), expected.score_samples(plain))


@pytest.mark.parametrize("plain", [BITS, GREY, INCOMPLETE], ids=["bits", "grey", "missing"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_agree(container, plain):
    assert_same_model(CONTAINERS[container](plain), plain)


def test_a_memory_map_agrees(tmp_path):
    np.save(tmp_path / "X.npy", GREY)
    assert_same_model(np.load(tmp_path / "X.npy", mmap_mode="r"), GREY)


@pytest.mark.parametrize(("off", "on"), [(False, True), (-1, 1), (0, 255), (1, 2)])
def test_any_two_values_are_bits_and_come_back_as_they_were(off, on):
    X = np.where(BITS, on, off)
    assert_same_model(X, BITS)
    rbm = fitted(X)
    assert set(np.unique(rbm.sample(5))) == set(np.unique(rbm.gibbs(X))) == {off, on}
    assert_array_equal(rbm.gibbs(X, 0), X)


def test_grey_levels_are_probabilities_with_a_warning():
    X = (GREY / GREY.max() * 255).astype(np.uint8)
    with pytest.warns(UserWarning, match="from 0 to 255.*binarize=0") as caught:
        rbm = fitted(X)
    assert caught[0].filename == __file__
    assert_array_equal(rbm.components_, fitted(X / 255).components_)


def test_a_cut_binarizes():
    assert_array_equal(fitted(GREY, binarize=0.4).components_, fitted(GREY > 0.4).components_)


def test_the_first_fit_freezes_the_scale():
    rbm = fitted(BITS)
    with pytest.warns(UserWarning, match="clipped"):
        assert_array_equal(rbm.transform(BITS * 255), rbm.transform(BITS))
    with pytest.warns(UserWarning, match="scale of the training data"):
        fitted(BITS * 255).transform(BITS)


def test_sparse_uint8_does_not_overflow():
    entries = (np.ones(256, np.uint8), (np.zeros(256, int), np.zeros(256, int)))
    X = sparse.coo_array(entries, shape=(600, 3))
    assert_array_equal(fitted(X, binarize=0).gibbs(X, 0)[0], [1, 0, 0])
    ones = np.ones((600, 3), np.uint8)
    assert_same_model(sparse.csr_array(ones), ones)


def test_features_and_free_energy_follow_their_equations():
    rbm = fitted(GREY)
    W, b, c = rbm.components_.astype(float), rbm.intercept_visible_, rbm.intercept_hidden_
    H = rbm.transform(GREY)
    assert_allclose(H, expit(GREY @ W.T + c), atol=1e-6)
    assert_allclose(rbm.inverse_transform(H), expit(H @ W + b), atol=1e-6)
    expected = -GREY @ b - np.logaddexp(0, GREY @ W.T + c).sum(axis=1)
    assert_allclose(rbm.free_energy(GREY), expected, rtol=1e-5)


def test_a_grey_row_scores_the_same_wherever_it_stands():
    rbm = fitted(GREY)
    assert_array_equal(rbm.score_samples(GREY[::-1])[::-1], rbm.score_samples(GREY))
    assert rbm.score(GREY[7:8]) == rbm.score_samples(GREY)[7]


def test_wide_sparse_input_is_never_made_dense(rng):
    X = sparse.random_array((4000, 50_000), density=2e-4, format="csr", random_state=rng) > 0
    tracemalloc.start()
    RBM(8, n_iter=1).fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[0] * X.shape[1] / 3


def spoiled(value):
    X = BITS.astype(float)
    X[3, 4] = value
    return X


BAD_INPUT = [
    (spoiled(np.inf), "Column 4 of X contains infinity in row 3"),
    (sparse.csr_array(spoiled(-np.inf)), "Column 4 of X contains infinity in row 3"),
    (BITS[:0], "0 sample"),
    (BITS[:, :0], "0 feature"),
    (BITS[0], "Reshape your data"),
    (BITS.astype(str), "numeric"),
    (BITS * 1j, "Complex"),
]


@pytest.mark.parametrize(("X", "message"), BAD_INPUT)
def test_bad_input_is_named_and_changes_nothing(X, message):
    rbm = fitted(BITS)
    before = pickle.dumps(rbm)
    for method in (rbm.fit, rbm.partial_fit, rbm.transform, rbm.score, rbm.gibbs):
        with pytest.raises(ValueError, match=message):
            method(X)
    assert pickle.dumps(rbm) == before


def test_a_wrong_width_is_named():
    rbm = fitted(BITS)
    for method in (rbm.partial_fit, rbm.transform, rbm.score, rbm.free_energy):
        with pytest.raises(ValueError, match=r"69 features.*70"):
            method(BITS[:, 1:])
    with pytest.raises(ValueError, match="70 columns, but the model has 5 hidden"):
        rbm.inverse_transform(BITS)


@pytest.mark.parametrize("name", RBM().get_params())
@pytest.mark.parametrize("value", ["nonsense", np.nan, [1]])
def test_a_bad_parameter_is_named_and_changes_nothing(name, value):
    value = "" if (name, value) == ("checkpoint", "nonsense") else value
    rbm = fitted(BITS)
    weights = rbm.components_.copy()
    with pytest.raises(ValueError, match=f"'{name}' parameter must be"):
        rbm.set_params(**{name: value}).fit(BITS[:, :9])
    assert rbm.n_features_in_ == 70
    assert_array_equal(rbm.components_, weights)


def test_a_refit_that_diverges_keeps_the_old_model():
    rbm = fitted(BITS)
    score = rbm.score(BITS)
    with pytest.raises(ValueError, match="diverged"):
        rbm.set_params(learning_rate=1e30).fit(BITS[:, :9])
    assert rbm.score(BITS) == score


def test_bad_arrays_for_from_params_are_named():
    with pytest.raises(ValueError, match="transpose components"):
        RBM.from_params(np.zeros((4, 3)), np.zeros(4), np.zeros(3))
    with pytest.raises(ValueError, match="NaN"):
        RBM.from_params([[np.nan]], [0], [0])
    with pytest.raises(ValueError, match="data has 70 columns"):
        RBM.from_params([[1]], [0], [0], data=BITS)


@pytest.mark.parametrize("column", [["a", "b"], pd.to_datetime(["2020-01-01", "2020-01-02"])])
def test_a_column_that_is_no_number_is_named(column):
    with pytest.raises(ValueError, match="Column 'other' of X does not hold numbers"):
        RBM(2).fit(pd.DataFrame({"bits": [0, 1], "other": column}))


def test_an_edit_that_drops_visible_units_is_refused(digits):
    rbm = RBM(4, n_iter=1).fit(digits.train)
    rbm.components_, rbm.intercept_visible_ = rbm.components_[:, :40], rbm.intercept_visible_[:40]
    for method in (rbm.score, rbm.transform, rbm.gibbs):
        with pytest.raises(ValueError, match=r"now has 40 columns.*from_params"):
            method(digits.test)


def test_a_cut_goes_with_the_arrays_and_cannot_change_on_the_way(digits):
    grey = 16 * digits.train
    rbm = RBM(4, n_iter=1, binarize=7, warm_start=True).fit(grey)
    arrays = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    assert RBM.from_params(*arrays, binarize=7).score(grey) == rbm.score(grey)
    with pytest.raises(ValueError, match=r"binarize is 0, but.*7"):
        rbm.set_params(binarize=0).fit(grey)


def test_samples_do_not_overflow_in_arithmetic(digits):
    rows = RBM(4, n_iter=1, random_state=0).fit(digits.train).sample(1000, random_state=0)
    assert (2 * rows - 1).min() == -1
    assert (rows.T @ rows).max() > 255
