"""Real tables: what "auto" makes of them, what comes back, and columns that are trouble."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from rbmkit import RBM, RBMImputer, load

N_ROWS = 120


def survey():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "smokes": pd.array(rng.random(N_ROWS) < 0.3, "boolean"),
            "sex": rng.choice(["f", "m"], N_ROWS),
            "town": pd.Categorical(
                rng.choice(["Århus", "Köln"], N_ROWS), ["Köln", "Århus", "Łódź"]
            ),
            "rating": pd.array(rng.integers(1, 6, N_ROWS), "Int64"),
            "age": pd.array(rng.integers(18, 90, N_ROWS), "Int64"),
            "height": rng.normal(1.7, 0.1, N_ROWS).astype(np.float32),
        },
        index=np.arange(N_ROWS)[::-1],
    )
    return X.mask(rng.random(X.shape) < 0.15)


def as_polars(X):
    cells = X.astype(object).where(X.notna(), None).to_dict("list")
    dtypes = {"town": pl.Enum(X.town.cat.categories.tolist()), "height": pl.Float32}
    return pl.DataFrame(cells, schema_overrides=dtypes)


def fitted(X, **settings):
    return RBM(5, **{"visible": "auto", "n_iter": 3, "random_state": 0} | settings).fit(X)


def test_auto_goes_by_dtypes_and_values():
    rbm = fitted(survey())
    assert rbm.visible_ == ["bernoulli"] * 2 + ["categorical"] + ["ordinal"] * 3
    assert rbm.categories_ == [
        [False, True],
        ["f", "m"],
        ["Köln", "Århus", "Łódź"],
        [1, 2, 3, 4, 5],
        None,
        None,
    ]
    assert fitted(survey(), visible={"rating": "gaussian"}).visible_[3] == "gaussian"


def test_pandas_and_polars_agree_and_get_their_own_kind_back():
    X = survey()
    ours, theirs = fitted(X), fitted(as_polars(X))
    assert_array_equal(ours.score_samples(X), theirs.score_samples(as_polars(X)))
    rows, twins = ours.sample(50, random_state=0), theirs.sample(50, random_state=0)
    assert rows.to_dict("list") == twins.to_dict(as_series=False)
    assert rows.dtypes.equals(X.dtypes)
    assert twins.dtypes == as_polars(X).dtypes
    assert 1.6 < rows.height.mean() < 1.8
    assert np.isfinite(ours.score(rows))
    assert ours.impute(X).to_dict("list")["sex"] == theirs.impute(as_polars(X))["sex"].to_list()


def test_impute_changes_the_missing_values_alone():
    X = survey()
    rbm = fitted(X)
    filled, probabilities = rbm.impute(X), rbm.impute_proba(X)
    assert filled.notna().all(axis=None)
    assert X.equals(survey())
    assert filled.astype(object).where(X.notna(), 0).equals(X.astype(object).where(X.notna(), 0))
    assert filled.dtypes.equals(X.dtypes)
    assert filled.index.equals(probabilities.index)
    ratings = probabilities.filter(like="rating=").to_numpy() @ np.arange(1, 6)
    assert_array_equal(filled.rating, ratings.round())
    assert_array_equal(filled.age, probabilities.age.round())
    assert_allclose(rbm.impute(X, rounded=False).age.astype(float), probabilities.age, rtol=1e-6)
    assert rbm.impute(as_polars(X)).null_count().sum_horizontal().item() == 0


def test_a_single_row_whose_missing_values_have_no_type_is_filled():
    rbm, row = fitted(survey()), dict.fromkeys(survey(), np.nan) | {"age": 30}
    filled = rbm.impute(pd.DataFrame([row]))
    assert filled.sex[0] in ("f", "m")
    assert rbm.impute(pl.DataFrame([dict.fromkeys(row) | {"age": 30}])).row(0) == tuple(
        filled.iloc[0]
    )


@pytest.mark.parametrize(
    "container",
    [
        np.array,
        sparse.csr_array,
        lambda X: np.ma.MaskedArray(np.nan_to_num(X).astype(int), np.isnan(X)),
    ],
)
def test_arrays_are_filled_on_their_own_scale(container, rng):
    X = np.where(rng.random((50, 4)) < 0.2, np.nan, rng.choice([-1, 1], (50, 4)))
    rbm = fitted(container(X), visible="bernoulli")
    filled = sparse.coo_array(rbm.impute(container(X))).toarray()
    assert_array_equal(filled, np.where(rbm.impute_proba(X) > 0.5, 1, -1))
    assert rbm.impute(X, n_draws=3).shape == (3, 50, 4)


def test_given_values_come_back_as_they_were_given():
    rbm = fitted(survey())
    rows = rbm.sample(5, given={"height": 1.8123456789, 2: "Łódź"})
    assert set(zip(rows.height, rows.town, strict=True)) == {(1.8123456789, "Łódź")}
    with pytest.raises(ValueError, match="names the column 'weight'"):
        rbm.sample(given={"weight": 3})
    with pytest.raises(ValueError, match="Column 'sex' of given has the value 'x'"):
        rbm.sample(given={"sex": "x"})


def test_an_unseen_category_has_a_low_score_and_is_otherwise_missing():
    X = survey()
    rbm, odd = fitted(X), X.assign(sex="x")
    with pytest.warns(UserWarning, match="Column 'sex' of X has the value 'x'") as caught:
        scores = rbm.score_samples(odd)
    assert len(caught) == 1
    without = rbm.score_samples(X.assign(sex=None))
    np.testing.assert_allclose(scores, without + np.log(0.5 / (len(X) + 1)))
    with pytest.raises(ValueError, match="Column 'sex' of X has the value 'x'"):
        rbm.free_energy(odd)
    with pytest.warns(UserWarning, match="Column 'sex'.*treated as missing"):
        assert_array_equal(rbm.transform(odd), rbm.transform(X.assign(sex=None)))
    with pytest.warns(UserWarning, match="Column 'sex'"):
        assert (rbm.impute(odd).sex == "x").all()


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (np.nan, "auto", "is empty"),
        (2.5, "gaussian", "is constant"),
        ([f"id{n}" for n in range(N_ROWS)], "auto", "looks like an identifier"),
        (["?", *map(str, range(N_ROWS - 1))], "auto", r"holds numbers as text, beside '\?'"),
        (1j, "auto", "does not hold numbers or labels, but complex"),
        (["soon", *map(str, np.arange(1, N_ROWS).astype("M8[D]"))], "auto", "holds dates.*'soon'"),
        (np.resize(list("abc"), N_ROWS), "ordinal", "has 'a'.*ordered categorical"),
        (np.resize([1.5, 2, np.inf], N_ROWS), "auto", "contains infinity in row 2"),
        (np.resize(list("abc"), N_ROWS), "bernoulli", "has 3 values"),
        (np.resize(list("abc"), N_ROWS), "gaussian", "must hold numbers"),
    ],
)
def test_a_column_that_cannot_be_modelled_is_named(values, kind, message):
    with pytest.raises(ValueError, match=f"Column 'odd' of X {message}"):
        fitted(survey().assign(odd=values), visible={"odd": kind})


def test_a_numbering_and_an_empty_column_of_bits_are_named():
    with pytest.warns(UserWarning, match="Column 'id' of X looks like an identifier"):
        fitted(survey().assign(id=range(N_ROWS)))
    with pytest.raises(ValueError, match="Column 1 of X is empty"):
        RBM(2).fit([[0, np.nan], [1, np.nan]])


def test_a_constant_column_is_certain():
    X = survey()
    rbm = fitted(X.assign(country="DE"))
    assert_allclose(
        rbm.score_samples(X.assign(country="DE")),
        rbm.score_samples(X.assign(country=None)),
        atol=1e-5,
    )


@pytest.mark.parametrize("names", [list(survey()), range(6)], ids=["text", "numbers"])
def test_reordered_columns_are_named(names):
    X = survey().set_axis(names, axis=1)
    with pytest.raises(ValueError, match=f"Column {names[-1]!r} stands where {names[0]!r} stood"):
        fitted(X).score(X.iloc[:, ::-1])


def test_a_typed_stream_goes_on_after_a_pickle_and_keeps_its_types():
    X = survey()
    rbm = RBM(5, visible="auto", random_state=0).partial_fit(X)
    twin = pickle.loads(pickle.dumps(rbm)).partial_fit(X[:9])
    assert twin.score(X) == rbm.partial_fit(X[:9]).score(X)
    with pytest.raises(ValueError, match="visible makes column 3 'gaussian'"):
        rbm.set_params(visible={"rating": "gaussian"}).partial_fit(X)


def test_the_imputer_serves_a_pipeline(digits, rng):
    train, test = (
        np.where(rng.random(X.shape) < 0.2, np.nan, X) for X in (digits.train, digits.test)
    )
    pipeline = make_pipeline(
        RBMImputer(12, n_iter=60, random_state=0), LogisticRegression(max_iter=999)
    )
    assert pipeline.fit(train, digits.train_labels).score(test, digits.test_labels) > 0.78
    is_missing, filled = np.isnan(test), pipeline[0].transform(test)
    modes = np.broadcast_to(digits.train.mean(axis=0) > 0.5, test.shape)
    assert (filled == digits.test)[is_missing].mean() > (modes == digits.test)[
        is_missing
    ].mean() + 0.05


def test_many_proportions_are_no_image(rng):
    X = rng.uniform(0.2, 0.4, (60, 32))
    X[0, 0] = np.nan
    assert 0.2 < RBMImputer(4, n_iter=3).fit_transform(X)[0, 0] < 0.4


@pytest.mark.parametrize("visible", ["auto", "bernoulli"])
def test_truth_values_stay_truth_values(visible):
    X = pd.DataFrame({"a": [True, False, None] * 9, "b": [True, None, False] * 9}, dtype="boolean")
    assert fitted(X, visible=visible).impute(X).dtypes.equals(X.dtypes)


def test_unusual_labels_come_back_as_they_were(tmp_path):
    large = pd.array([2**60, 2**60 + 1, None, 2**60 + 2] * 9, "Int64")
    X = pd.DataFrame({"bin": pd.cut([1, 5, 9, np.nan] * 9, 3), "code": large})
    fitted(X).save(tmp_path / "m")
    filled = load(tmp_path / "m").impute(X)
    assert filled.dtypes.equals(X.dtypes)
    assert set(filled.code) == set(large.dropna())


def test_a_stray_code_among_bits_is_named():
    with pytest.warns(UserWarning, match="Column 'a' of X has the value 9"):
        fitted(pd.DataFrame({"a": [0, 1] * 9})).score(pd.DataFrame({"a": [9]}))


def test_a_categorical_of_large_integers_keeps_them_beside_a_missing_value():
    labels, codes = [2**60, 2**60 + 1, 3], np.tile([0, 1, 2, -1], 10)
    X = pd.DataFrame({"id": pd.Categorical.from_codes(codes, labels)})
    means = RBM(2, visible="auto", n_iter=1).fit(X).impute_proba(X)
    assert_array_equal(means[codes >= 0], np.eye(3)[codes[codes >= 0]])


def test_an_arrow_dictionary_is_a_column_of_labels():
    arrow = pytest.importorskip("pyarrow")
    dtype = pd.ArrowDtype(arrow.dictionary(arrow.int8(), arrow.string()))
    X = pd.DataFrame({"pet": pd.Series(["dog", "cat", None, "eel"] * 9, dtype=dtype)})
    assert RBM(2, visible="auto", n_iter=1).fit(X).categories_ == [["cat", "dog", "eel"]]


@pytest.mark.parametrize("fill", [0, 1, np.nan])
def test_a_sparse_frame_is_read_as_its_values_whatever_it_leaves_out(fill, rng):
    X = rng.choice([0, 1, np.nan], (40, 4))
    frame = pd.DataFrame(X).astype(pd.SparseDtype(float, fill))
    found, expected = (RBM(2, n_iter=2, random_state=0).fit(rows) for rows in (frame, X))
    assert_array_equal(found.transform(frame), expected.transform(X))
