"""What "auto" makes of constants, codes and dates that are written as numbers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rbmkit import RBM, BoltzmannMachine, RBMImputer, load

N = np.arange(120)
DAYS = pd.Timestamp("2023-11-20") + pd.to_timedelta(N * 7 % 113, "D")
DIGITS = DAYS.strftime("%Y%m%d").astype(int)


def typed(**columns):
    return RBM(2, visible="auto", n_iter=0, random_state=0).fit(pd.DataFrame(columns))


@pytest.mark.parametrize(("off", "on"), [(-1, 1), ("no", "yes"), (1, 2), (False, True)])
def test_a_constant_column_among_bits_has_their_two_labels(off, on):
    X = pd.DataFrame(
        {"a": np.where(N % 2, on, off), "b": np.where(N % 3, on, off), "c": off, "d": on}
    )
    model = BoltzmannMachine().fit(X)
    assert model.categories_ == [[off, on]] * 4
    h = model.to_ising().h
    assert h[2] > 1 > -1 > h[3]


@pytest.mark.parametrize("value", [-1, "no", 2])
def test_a_constant_with_no_partner_is_a_bit_that_gives_only_itself(value, tmp_path):
    X = pd.DataFrame({"a": N % 2, "b": N % 3 > 0, "c": value})
    BoltzmannMachine().fit(X).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert len(model.to_ising().h) == 3
    assert set(model.sample(2000, random_state=0).c) == {value}
    assert model.score(X) == pytest.approx(
        BoltzmannMachine().fit(X[["a", "b"]]).score(X[["a", "b"]]), abs=0.02
    )


def test_a_constant_in_a_mixed_table_gains_no_label():
    assert typed(sex=1 + N % 2, wave=2, age=N % 40).categories_[1] == [2]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([10115, 20095, 50667, 80331], "categorical"),
        ([10001, 10002, 10003], "categorical"),
        ([10**17, 10**17 + 1, 10**17 + 2], "categorical"),
        ([2134, 10001, 94110], "categorical"),
        ([118, 484, 664, 1004, 1231], "ordinal"),
        ([2007, 2008, 2012], "ordinal"),
        ([250, 500, 1000], "ordinal"),
        ([0, 1, 2, 3, 20], "ordinal"),
    ],
)
def test_few_repeated_numbers_of_many_digits_are_codes(values, kind):
    assert typed(x=np.resize(values, len(N))).visible_ == [kind]


def test_amounts_that_are_mostly_zero_are_no_codes():
    assert typed(x=np.where(N % 12, 0, 1000 + N * 37)).visible_ == ["ordinal"]


def test_a_code_is_filled_by_the_likeliest_and_a_quantity_by_a_value_that_it_has():
    X = pd.DataFrame(
        {
            "zip": np.resize([10115] * 4 + [80331] * 2 + [50667], len(N)),
            "dose": np.resize([1.0, 2, 50], len(N)),
        }
    )
    model = RBM(2, visible="auto", n_iter=0, random_state=0).fit(X)
    assert model.impute(X.astype("Float64").mask(X > 0)[:1]).iloc[0].tolist() == [10115, 2]


def test_dates_in_digits_have_the_model_of_dates(tmp_path):
    typed(day=DIGITS).save(tmp_path / "m")
    model, X = load(tmp_path / "m"), pd.DataFrame({"day": DIGITS})
    assert model.score(X) == typed(day=DAYS).score(pd.DataFrame({"day": DAYS}))
    drawn = model.sample(200, random_state=0).day
    assert drawn.dtype == np.int64
    assert set(drawn) <= set(DIGITS)
    holed = np.c_[np.where(N % 9, DIGITS, np.nan), N % 2]
    assert set(RBMImputer(2, n_iter=2).fit_transform(holed)[:, 0]) <= set(DIGITS)


def test_a_number_that_is_no_date_among_dates_is_named():
    with pytest.raises(ValueError, match="beside 99999999"):
        typed(day=np.where(N == 5, 99999999, DIGITS))
    assert typed(pay=20_231_120 + N * 37).centers_[0] == pytest.approx(
        20_231_120 + 37 * 59.5, abs=9
    )


@pytest.mark.parametrize(
    ("values", "kind"),
    [([Decimal(int(n)) / 4 for n in N], pa.decimal128(7, 2)), ([b"a", b"b"] * 60, pa.binary(1))],
)
def test_samples_of_arrow_types_with_arguments_have_their_values(values, kind):
    drawn = typed(x=pd.array(values, pd.ArrowDtype(kind))).sample(20, random_state=0).x
    assert set(drawn) <= set(values)
