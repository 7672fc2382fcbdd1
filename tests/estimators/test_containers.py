"""Tables of other libraries, rows of weight zero, and labels that a reader has converted."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from rbmkit import RBM, RBMClassifier, RBMImputer
from rbmkit.data import chunks

NUMBERS = np.arange(300)
BITS = pd.DataFrame(NUMBERS[:, None] >> np.arange(3) & 1, columns=list("abc")).astype(float)
GAPS = BITS.mask(NUMBERS[:, None] % 7 == np.arange(3))


def tiny(**settings):
    return RBM(2, n_iter=1, random_state=0, **settings)


@pytest.mark.parametrize("visible", ["bernoulli", "auto"])
@pytest.mark.parametrize(
    "convert",
    [pa.table, lambda X: dd.from_pandas(X, 2), lambda X: X.astype(pd.SparseDtype(float))],
    ids=["pyarrow", "dask", "sparse"],
)
def test_other_frames_give_what_a_pandas_frame_gives(convert, visible):
    rbm, twin = (tiny(visible=visible).fit(X) for X in (GAPS, convert(GAPS)))
    assert_array_equal(twin.components_, rbm.components_)
    assert_array_equal(rbm.impute(convert(GAPS))["b"], rbm.impute(GAPS)["b"])
    assert list(twin.sample()) == list("abc")
    with pytest.raises(ValueError, match="back in order"):
        rbm.transform(convert(GAPS[list("cba")]))


@pytest.mark.parametrize("kind", [RBM, RBMImputer, RBMClassifier])
def test_names_are_checked_even_if_scikit_learn_cannot_read_those_of_polars(kind, monkeypatch):
    from sklearn.utils import validation

    find = validation._get_feature_names
    monkeypatch.setattr(
        validation, "_get_feature_names", lambda X: None if type(X) is pl.DataFrame else find(X)
    )
    model = kind(2, n_iter=1).fit(X := pl.from_pandas(BITS), NUMBERS % 2)
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="names should match"):
        getattr(model, "predict" if kind is RBMClassifier else "transform")(X.rename({"a": "z"}))


@pytest.mark.parametrize("is_on_disk", [False, True])
@pytest.mark.parametrize("visible", ["bernoulli", "categorical", "gaussian"])
def test_a_row_of_weight_zero_sets_no_range_and_no_label(
    visible, is_on_disk, tmp_path, monkeypatch
):
    monkeypatch.setattr(chunks, "MAX_LOADED_BYTES", 0)

    def fit(X, weights):
        np.save(path := tmp_path / f"{len(X)}.npy", X)
        X = np.load(path, "r" if is_on_disk else None)
        return tiny(visible=visible).fit(X, sample_weight=weights)

    weights = 1.5 + NUMBERS % 2
    found, expected = fit(np.vstack([[999] * 3, BITS]), [0, *weights]), fit(BITS, weights)
    assert_array_equal(found.components_, expected.components_)
    assert_array_equal(found.sample(9, random_state=0), expected.sample(9, random_state=0))


def test_a_missing_value_in_given_gets_a_warning():
    with pytest.warns(UserWarning, match="nan for the column 'b', so that column is drawn"):
        drawn = tiny().fit(BITS).sample(50, given={"a": 1, "b": np.nan}, random_state=0)
    assert (set(drawn["a"]), set(drawn["b"])) == ({1}, {0, 1})


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_labels_that_a_reader_made_numbers_or_booleans_are_still_known(read_csv):
    text = "active,postcode\n" + "TRUE,07030\nFALSE,00420\n" * 20 + "TRUE,\n,00420\n"
    as_written = pd.read_csv(io.StringIO(text), dtype=str)
    rbm = RBM(4, visible="auto", n_iter=300, random_state=0).fit(as_written)
    X = read_csv(io.StringIO(text))
    assert rbm.score(X) == rbm.score(as_written)
    filled = rbm.impute(X)
    assert (list(filled["postcode"])[-2], list(filled["active"])[-1]) == (7030, False)


def test_a_number_that_two_labels_could_mean_is_unknown():
    rbm = tiny(visible="categorical").fit([["250.1"], ["250.10"], ["3"]] * 5)
    with pytest.warns(UserWarning, match="not fitted on"):
        rbm.score([["250.100"]])
