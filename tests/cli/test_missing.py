"""Only what is surely missing is filled, and only with what could be there."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmkit import load
from tests.cli.test_untouched import generated

N = np.arange(60)
PAY = np.where(N % 10 == 3, "", 1000 + N * 37 % 23)
LABELS = np.array(["red", "blue", "green"])[N % 3]


def save(**columns):
    X = pd.DataFrame({"pay": PAY, **columns, "wave": N % 2}).astype(str)
    X.to_csv("t.csv", index=False)
    return X


def filled(run, options=""):
    run(f"fit t.csv {options}")
    run(f"impute m t.csv -o out.csv {options}")
    return pd.read_csv("out.csv", dtype=str, keep_default_na=False)


def among(word, values):
    return np.where(N % 7 == 2, word, np.asarray(values).astype(str))


@pytest.mark.parametrize(
    ("word", "values"),
    [
        *((word, LABELS) for word in ["NA", "N/A", "n/a", "null"]),
        *((word, N % 4) for word in ["none", "None", "nil", "-"]),
        ("N/A", np.array(["yes", "no"])[N % 2]),
        ("-", N * 1.5),
        ("none", pd.date_range("2024-01-13", periods=60).strftime("%d/%m/%Y")),
    ],
)
def test_a_word_that_may_be_an_answer_stops_until_the_option_settles_it(run, word, values):
    save(answer=values)
    run("fit t.csv")
    before = save(answer=among(word, values))
    for command in "impute m t.csv -o out.csv", "impute t.csv -o out.csv", "fit t.csv":
        message = run(command, 1)[1]
        assert f"line 4 of t.csv, column 'answer', '{word}'" in message
        assert f"--missing {word} to fill it" in message
    assert not Path("out.csv").exists()
    kept = filled(run, '--missing ""')
    assert kept.answer.equals(before.answer)
    assert "" not in set(kept.pay)
    assert word not in set(filled(run, f"--missing {word}").answer)


@pytest.mark.parametrize("word", ["none", "nil", "-", "missing", "."])
def test_such_a_word_among_labels_is_one_more_label(run, word):
    before = save(colour=among(word, LABELS), ok=among(word, np.array(["yes", "no"])[N % 2]))
    assert filled(run).drop(columns="pay").equals(before.drop(columns="pay"))
    assert all(word in labels for labels in load("m").categories_[1:3])


@pytest.mark.parametrize("word", ["NA", "N/A", "null", ".", "NaN", "?"])
def test_a_word_that_is_no_number_is_missing_among_numbers(run, word):
    save(count=among(word, N % 4))
    assert set(filled(run)["count"]) == {"0", "1", "2", "3"}


def test_the_option_can_name_a_column_and_a_model_knows_its_labels(run):
    before = save(count=among("NA", N % 4), region=among("NA", np.array(["EU", "AS"])[N % 2]))
    found = filled(run, "--missing count=NA --missing ''")
    assert found.region.equals(before.region)
    assert "NA" not in set(found["count"])
    assert run("impute m t.csv")[0] == Path("out.csv").read_text()


def test_a_word_in_a_column_that_is_left_out_stops_nothing(run):
    before = save(comment=among("N/A", [f"remark {n}" for n in N]))
    assert filled(run).comment.equals(before.comment)


@pytest.mark.parametrize(
    "ticks", [["x"], ["x", "X"], ["1"], ["yes", "Y"], ["$5.00"], ["2024-01-05"]]
)
def test_a_tick_box_is_modelled_and_never_filled(run, ticks):
    before = save(box=np.where(N % 4, "", np.resize(ticks, len(N) + 1)[N // 4]))
    assert filled(run).box.equals(before.box)
    assert "tick box" in run("impute t.csv -o out.csv --max-time 0.05")[1]
    assert pd.read_csv("out.csv").box.count() == 15
    run("sample m -n 400 -o drawn.csv")
    assert 0.1 < pd.read_csv("drawn.csv").box.notna().mean() < 0.4
    if len(ticks) == 1:
        assert load("m").impute(pd.read_csv("t.csv")).box.count() == 15
    assert "" not in set(filled(run, "--missing box=").box)


def test_a_tick_box_in_a_typed_file_and_a_few_remarks_are_not_filled(run):
    X = pd.DataFrame(
        {"k": N % 3, "box": np.where(N % 4, np.nan, 1), "zero": np.where(N % 4, 0, np.nan)}
    )
    X.assign(remark=pd.Series({3: "moved", 9: "call again"})).to_parquet("t.parquet")
    run("fit t.parquet")
    run("impute m t.parquet -o out.parquet")
    assert list(pd.read_parquet("out.parquet").count()) == [60, 15, 60, 2]


def test_a_column_that_the_model_saw_with_one_value_is_not_filled(run):
    save(box=["x"] * 60, colour=LABELS)
    run("fit t.csv")
    save(box=among("", ["x"] * 60), colour=LABELS)
    assert "'box' has too few values in the model" in run("impute m t.csv -o out.csv")[1]
    assert pd.read_csv("out.csv").box.isna().sum() == 9


@generated
@given(
    st.sampled_from(
        ["%Y%m%d", "%Y%m", "%Y%m%d%H%M%S", "%d/%m/%y", "%d-%b-%y", "%Y-%m", "%d.%m.%Y"]
    ),
    st.integers(1925, 2020),
    st.integers(31, 150),
    st.sampled_from(["", "--draw"]),
)
def test_a_filled_date_is_a_date_among_the_others(run, layout, year, step, how):
    days = pd.Timestamp(year, 1, 13) + pd.to_timedelta(N * step, "D")
    save(day=among("", days.strftime(layout)))
    options = "--dates day-first"
    run(f"fit t.csv {options}")
    run(f"impute m t.csv -o out.csv {options} {how}")
    possible = pd.date_range(days[0], days[-1]).strftime(layout)
    assert set(pd.read_csv("out.csv", dtype=str).day) <= set(possible)
    assert np.isfinite(load("m").score(pd.read_csv("out.csv")))


def test_a_later_file_takes_the_century_of_the_model(run):
    save(born=[f"1/13/{30 + n}" for n in N])
    assert "mostly 1931-" in run("fit t.csv -o m --epochs 1 --holdout 0 -q")[1]
    whole = pd.read_csv(io.StringIO(run("score m t.csv --rows")[0]))
    pd.read_csv("t.csv")[:3].to_csv("few.csv", index=False)
    few = pd.read_csv(io.StringIO(run("score m few.csv --rows")[0]))
    np.testing.assert_allclose(few.log_likelihood, whole.log_likelihood[:3], atol=1e-4)


@generated
@given(
    st.sets(st.integers(1, 99) | st.integers(10**4, 10**18), min_size=3, max_size=8),
    st.sampled_from(["", "--draw"]),
)
def test_a_few_repeated_codes_are_filled_by_one_of_themselves(run, codes, how):
    save(zip=among("", np.resize(sorted(codes), len(N))))
    run("fit t.csv")
    run(f"impute m t.csv -o out.csv {how}")
    assert set(pd.read_csv("out.csv").zip) <= codes


def test_the_option_that_a_message_names_can_be_pasted(run):
    save(**{"it's ticked": np.where(N % 4, "", "x")})
    option = run("fit t.csv")[1].splitlines()[0].partition(" pass ")[2]
    assert set(filled(run, option)["it's ticked"]) == {"x"}


def test_an_option_for_one_column_leaves_the_others_and_must_name_one(run):
    save(tick=np.where(N % 4, "x", ""), colour=among("?", LABELS))
    assert set(filled(run, "--missing tick=").colour) == set(LABELS)
    assert "names no column" in run("fit t.csv --missing tock=", 1)[1]


def test_a_word_in_the_shape_of_an_error_is_a_label(run):
    before = save(tag=among("#RED!", LABELS))
    assert filled(run).tag.equals(before.tag)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2024-01-13", periods=60, freq="5D").strftime("%d%m%Y")[N % 40],
        pd.date_range("2024-01-13", periods=60, freq="5D").strftime("%y%m%d")[N % 40],
        pytest.param(
            np.where(
                N == 0, "12/31/9999", pd.date_range("2024-01-13", periods=60).strftime("%m/%d/%Y")
            ),
            marks=pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 parses no year 9999"),
        ),
        10007 + N % 25 * 3011,
    ],
)
def test_a_long_number_or_a_date_is_filled_by_one_that_its_column_has(run, values):
    before = save(code=among("", values))
    run("impute t.csv -o out.csv --max-time 0.2")
    assert set(pd.read_csv("out.csv", dtype=str).code) == set(before.code) - {""}


def test_the_option_applies_to_typed_files_or_stops(run):
    X = pd.DataFrame({"age": np.where(N % 9, 20 + N % 30, -999), "wave": N % 2})
    X.to_parquet("t.parquet")
    run("fit t.parquet --missing -999")
    run("impute m t.parquet -o out.parquet --missing -999")
    assert pd.read_parquet("out.parquet").age.between(20, 49).all()
    np.save("t.npy", X)
    assert "only NaN is missing" in run("fit t.npy --missing -999", 1)[1]


def test_statas_reasons_for_no_answer_are_kept(run):
    # A byte of 101 is Stata's plain missing value, and 102 is its .a.
    marks = np.select([N == 4, N == 9], [98, 99], N % 5).astype(np.int8)
    pd.DataFrame({"x": marks}).to_stata("t.dta", write_index=False)
    content = Path("t.dta").read_bytes()
    stored = np.select([N == 4, N == 9], [101, 102], marks).astype(np.int8)
    Path("t.dta").write_bytes(content.replace(marks.tobytes(), stored.tobytes()))
    run("fit t.dta")
    run("impute m t.dta -o out.csv")
    x = pd.read_csv("out.csv", dtype=str).x
    assert (x[4] in set("01234"), x[9]) == (True, ".a")
