"""Ordinal columns: normalised scores, legal values in the user's own dtypes, dates, and codes."""

import pickle
from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from rbmkit import RBM, RBMImputer, compare, load

N_ROWS = 200


def fitted(X, **settings):
    return RBM(4, **{"visible": "auto", "n_iter": 5, "random_state": 0} | settings).fit(X)


def beside_a_bit(values):
    return np.c_[values, values > np.median(values)]


def marginal(rbm, values):
    """The probability or the density of the first column, with the bit summed out."""
    return sum(np.exp(rbm.score_samples(np.c_[values, np.full(len(values), b)])) for b in (0, 1))


@pytest.mark.parametrize("step", [1, 25])
def test_the_probabilities_of_whole_numbers_sum_to_one(step, rng):
    counts = step * rng.geometric(0.03, N_ROWS) * (rng.random(N_ROWS) < 0.7)
    rbm, everything = fitted(beside_a_bit(counts)), np.arange(-300 * step, 2000 * step)
    probabilities = marginal(rbm, everything)
    assert probabilities.min() > 0
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    # The ten updates leave a standard deviation of 0.01 over seeds.
    assert probabilities[everything == 0] == pytest.approx(np.mean(counts == 0), abs=0.045)


@pytest.mark.parametrize("decimals", [1, 15])
def test_the_density_of_other_numbers_integrates_to_one_and_samples_follow_it(decimals, rng):
    rbm = fitted(beside_a_bit(rng.lognormal(0, 0.6, N_ROWS).round(decimals)))
    grid = np.arange(-5, 50, 0.001) + 0.0005
    masses = marginal(rbm, grid) * 0.001
    assert masses.sum() == pytest.approx(1, abs=0.003)
    drawn = rbm.sample(10_000, random_state=0)[:, 0]
    stderr = 0.5 / np.sqrt(len(drawn))
    for cut in 0.45, 0.95, 2.05:
        assert np.mean(drawn < cut) == pytest.approx(masses[grid < cut].sum(), abs=4 * stderr)


def test_an_unseen_value_has_a_finite_score_that_falls_with_its_distance(rng):
    X = np.c_[np.r_[rng.poisson(2, N_ROWS), 40], np.r_[rng.normal(size=N_ROWS), 1e6]]
    with pytest.warns(UserWarning, match="outlier 1000000.0"):
        assert np.isfinite(cross_val_score(RBM(4, visible="auto", n_iter=2), X)).all()
    rbm, far = fitted(X[:-1]), np.array([20, 21, 1e3, 1e9, 1e100])
    for rows in np.c_[far, 0 * far], np.c_[-far, 0 * far], np.c_[0 * far, far]:
        assert np.isfinite(scores := rbm.score_samples(rows)).all()
        assert (np.diff(scores) < 0).all()
    with pytest.warns(UserWarning, match="Column 0 held only whole numbers"):
        assert rbm.score([[2.2, 0]]) == rbm.score([[2, 0]])


def test_every_score_counts_the_place_within_a_bin(rng):
    X = rng.normal(size=(N_ROWS, 2)) * 1000
    rbm, gaussian = fitted(X), fitted(X, visible="gaussian")
    assert rbm.score(X) == pytest.approx(-2 * np.log(1000 * (2 * np.pi * np.e) ** 0.5), abs=0.3)
    assert_allclose(rbm.score_samples(X), -rbm.free_energy(X) - rbm.log_partition().value)
    assert rbm.pseudo_log_likelihood(X).mean() == pytest.approx(rbm.score(X), abs=0.2)
    assert rbm.history_["pseudo_log_likelihood"][-1] == pytest.approx(rbm.score(X), abs=1)
    gain = compare(rbm, gaussian, X).difference
    assert gain == pytest.approx(rbm.score(X) - gaussian.score(X), abs=1e-4)
    with pytest.raises(ValueError, match="read column 0 differently"):
        compare(fitted(X.round()), gaussian, X.round())


def ledger():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 365, N_ROWS), "D")
    moments = days + pd.to_timedelta(rng.integers(0, 1440, N_ROWS), "min")
    X = pd.DataFrame(
        {
            "price": rng.lognormal(2, 1, N_ROWS).round(2) * (rng.random(N_ROWS) < 0.6),
            "weight": rng.normal(70, 9, N_ROWS).round(1).astype(np.float32),
            "age": pd.array(rng.integers(18, 90, N_ROWS), "UInt8"),
            "huge": pd.array(2**60 + 1 + 2 * rng.integers(0, 500, N_ROWS), "Int64"),
            "size": pd.Categorical(rng.choice(list("SML"), N_ROWS), list("SML"), ordered=True),
            "day": days.as_unit("s"),
            "local": days.tz_localize("Europe/Paris"),
            "wait": (moments - days).as_unit("ms"),
            "text": moments.strftime("%Y-%m-%dT%H:%MZ"),
            "clock": moments.strftime("%H:%M:%S"),
        }
    )
    return X.mask(rng.random(X.shape) < 0.15)


def check_legal(table, X):
    assert table.dtypes.equals(X.dtypes)
    assert table.notna().all(axis=None)
    assert (table.nunique() > 2).all()
    for name in X.columns.drop("size"):
        assert X[name].dropna().min() <= table[name].min()
        assert table[name].max() <= X[name].dropna().max()
    assert table.price.equals(table.price.round(2))
    assert_array_equal(table.weight, table.weight.astype(float).round(1).astype(np.float32))
    assert (table.huge % 2 == 1).all()
    assert table.day.equals(table.day.dt.normalize())
    assert (table.local.dt.hour == 0).all()
    assert table.text.str.fullmatch(r"2023-\d\d-\d\dT\d\d:\d\dZ").all()
    assert table.clock.str.fullmatch(r"\d\d:\d\d:00").all()


@pytest.mark.parametrize("method", ["sml", "masked"])
def test_fills_and_samples_are_legal_and_outlive_saving(method, tmp_path):
    X = ledger()
    (rbm := fitted(X, method=method)).save(tmp_path / "model")
    assert set(rbm.visible_) == {"ordinal"}
    rows, filled = rbm.sample(300, random_state=0), rbm.impute(X)
    for table in rows, filled, *rbm.impute(X, n_draws=2):
        check_legal(table, X)
    assert filled.mask(X.isna()).equals(X)
    # The short fit and the 300 draws give a standard deviation of 0.04 over seeds.
    assert np.mean(rows.price == 0) == pytest.approx(0.4, abs=0.17)
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(rbm)):
        assert twin.impute(X).equals(filled)
        assert twin.sample(300, random_state=0).equals(rows)


def test_polars_keeps_its_dtypes_and_its_large_integers():
    X = pl.from_pandas(ledger().drop(columns="size")).with_columns(
        pl.col("day").cast(pl.Date),
        pl.col("clock").str.to_time(),
        pl.col("price").cast(pl.Decimal(9, 2)),
        wide=pl.Series([None, 2**63 + 1, *range(0, 7 * (N_ROWS - 2), 7)], dtype=pl.UInt64),
    )
    rbm = fitted(X)
    for table in rbm.sample(20), rbm.impute(X):
        assert table.schema == X.schema
        assert not table.null_count().sum_horizontal().item()
    unrounded = rbm.impute(X, rounded=False)
    gaussian = fitted(own := X.select("huge", "wide"), visible="gaussian").impute(own)
    for filled in rbm.impute(X), unrounded.select("huge", "wide"), gaussian:
        for name in filled.columns:
            assert filled[name].filter(X[name].is_not_null()).equals(X[name].drop_nulls())


def test_times_are_the_same_as_text_and_as_dtypes_and_come_back_in_the_form_that_they_came_in():
    X = ledger()[["day", "age"]]
    text = X.assign(day=X.day.dt.strftime("%Y-%m-%d"))
    rbm = fitted(X)
    assert_array_equal(rbm.score_samples(X), fitted(text).score_samples(text))
    assert rbm.impute(text).day.tolist() == rbm.impute(X).day.dt.strftime("%Y-%m-%d").tolist()
    assert (rbm.sample(3, given={"day": "2023-03-04"}).day == "2023-03-04").all()
    with pytest.raises(ValueError, match="Column 'day' of X must hold dates"):
        rbm.score(X.assign(day=5))


@pytest.mark.parametrize(
    "values",
    [
        [date(2020, 1, day) for day in (1, 3, 5)],
        [time(9, minute) for minute in (0, 10, 20)],
        ["PT45M", "PT1H30M", "PT2H15M"],
        [
            "2020-01-01 10:00:00.250+02:00",
            "2020-01-01 10:00:00.500+02:00",
            "2020-01-01 10:00:00.750+02:00",
        ],
        [Decimal("0.5"), Decimal("1.0"), Decimal("1.5")],
    ],
)
def test_a_fill_between_evenly_spaced_values_is_the_middle_one(values):
    X = pd.DataFrame({"x": [*values * 20, None]})
    assert fitted(X, n_iter=0).impute(X).x.tolist() == [*values * 20, values[1]]


def test_impute_proba_and_inverse_transform_have_a_column_for_a_number_and_not_for_each_bin(rng):
    X = pd.DataFrame({"rating": rng.integers(1, 4, N_ROWS), "x": rng.normal(50, 1, N_ROWS)})
    rbm = fitted(X)
    means = rbm.impute_proba(X)
    assert list(means) == ["rating=1", "rating=2", "rating=3", "x"]
    assert_array_equal(means.x, X.x)
    back = rbm.inverse_transform(rbm.transform(X))
    assert_allclose(back.mean(axis=0), means.mean(), atol=0.1)
    assert rbm.components_.shape[1] == sum(len(edges) + 1 for edges in rbm.bin_edges_)


def test_codes_with_no_order_are_told_from_ratings(rng):
    family = rng.integers(0, 20, 600)
    codes = np.c_[[rng.permutation(20)[family] for _ in range(3)]].T
    codes = np.where(rng.random(codes.shape) < 0.1, rng.integers(0, 20, codes.shape), codes)
    ratings = np.rint(rng.normal(10, 3, (600, 1)) + rng.normal(0, 1, (600, 2))).clip(0, 20)
    X = np.c_[codes, ratings]
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    imputer = RBMImputer(48, n_iter=30, random_state=0).fit(holed)
    assert imputer.rbm_.visible_ == ["categorical"] * 3 + ["ordinal"] * 2
    # Over seeds, 0.74 ± 0.02 of the fills are right. A guess would get 0.05.
    assert np.mean((imputer.transform(holed) == X)[:, :3][np.isnan(holed[:, :3])]) > 0.65


def test_one_column_of_proportions_among_bits_is_no_image(rng):
    X = np.c_[rng.random(N_ROWS), rng.random((N_ROWS, 40)) < 0.3]
    assert fitted(X).visible_ == ["ordinal"] + ["bernoulli"] * 40
    assert set(fitted(X * rng.random(X.shape)).visible_) == {"bernoulli"}


def test_a_huge_column_of_labels_is_named_as_the_reason_for_a_slow_fit():
    with pytest.warns(UserWarning, match="Column 0 of X has 1,000 labels.*slow"):
        fitted([[f"town {k % 1000}"] for k in range(2500)], n_iter=0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: np.rint(rng.lognormal(10.5, 0.7, 400)),
        lambda rng: rng.normal(size=12),
        lambda rng: np.round(rng.lognormal(8, 0.7, 100), 2),
        lambda rng: np.r_[np.repeat([20_000, 30_000, 45_000], 50), 1_234_567],
        lambda rng: np.r_[np.repeat([20_000, 30_000, 45_000], 50), 31_234, 44_001, 44_001],
    ],
)
@pytest.mark.filterwarnings("ignore:.*has the outlier")
def test_a_saved_model_holds_no_number_that_only_one_or_two_rows_have(draw, rng):
    values = draw(rng)
    distinct, counts = np.unique(values, return_counts=True)
    bins = fitted(beside_a_bit(values), visible={0: "ordinal"})._schema().binned[0].bins
    assert not set(distinct[counts < 3]) & {*bins.lows, *bins.highs, *bins.means, *bins.heaps}
    assert np.sum((values < bins.lows[0]) | (values > bins.highs[-1])) <= 4


@pytest.mark.filterwarnings("ignore:.*has the outlier")
def test_the_bins_do_not_depend_on_the_two_highest_values(rng):
    values = np.sort(np.rint(rng.lognormal(10.5, 0.7, 400)))
    usual, absurd = (
        fitted(beside_a_bit(np.r_[values, 3e6, top]))._schema().binned[0].bins
        for top in (4e6, 1e14)
    )
    assert usual == absurd


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_sample_weights_shape_the_bins(scale):
    X, counts = beside_a_bit(np.arange(400) * 1.5), np.r_[4000, np.ones(399, int)]
    rbm = RBM(4, visible="auto", n_iter=30, random_state=0).fit(X, sample_weight=scale * counts)
    assert np.mean(rbm.sample(1000, random_state=0)[:, 0] == 0) == pytest.approx(0.91, abs=0.06)
    if scale == 1:
        assert_array_equal(rbm.bin_edges_[0], fitted(X.repeat(counts, 0)).bin_edges_[0])


def test_a_count_of_months_is_no_code_though_each_has_its_own_sales(rng):
    month, sales = rng.integers(0, 30, 900), 1000 + 10 * np.arange(30) + rng.integers(0, 9, 30)
    assert fitted(np.c_[month, sales[month]]).visible_ == ["ordinal"] * 2


def test_samples_of_an_array_keep_its_large_integers(rng):
    X = np.c_[2**60 + 1 + 2 * rng.integers(0, 50, 200), rng.integers(0, 2, 200)]
    drawn = fitted(X).sample(50, random_state=0)[:, 0]
    assert all(int(x) % 2 and X[:, 0].min() <= x <= X[:, 0].max() for x in drawn)


def test_samples_keep_the_values_that_many_rows_share(rng, tmp_path):
    pay = np.where(
        rng.random(3000) < 0.3, rng.integers(1, 60, 3000) * 1000, rng.integers(1000, 60_000, 3000)
    )
    fitted(beside_a_bit(pay)).save(tmp_path / "m.rbm")
    drawn = load(tmp_path / "m.rbm").sample(4000, random_state=0)[:, 0]
    assert np.mean(drawn % 1000 == 0) == pytest.approx(np.mean(pay % 1000 == 0), abs=0.04)
