"""Files from spreadsheets, R and NumPy give the values that were meant, and keep their style."""

import io
import json
import sys
from datetime import datetime
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from rbmkit import load
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

N = np.arange(40)
PAY = 1000.25 + N * 3517 % 50_000
TABLE = pd.DataFrame({"city": ["Köln", "Paris"] * 20, "age": 20 + N * 7 % 31, "pay": PAY})
DAYS = pd.Timestamp("2024-01-05") + pd.to_timedelta(N * 7 % 33, "D")


def read(name="t.csv", **options):
    return TableFile(Path(name), ReadOptions(**options)).X


def save(**columns):
    TABLE.assign(**columns).to_csv("t.csv", index=False)


def written(name="out.csv"):
    return pd.read_csv(name, dtype=str, keep_default_na=False)


def assert_scores_what_pandas_reads(run):
    expected = json.loads(run("score m t.csv --json")[0])["log_likelihood"]
    assert load("m").score(X := pd.read_csv("t.csv")) == pytest.approx(expected)
    assert load("m").impute(X).notna().all(axis=None)


def assert_is_table(X):
    assert X.to_dict("list") == TABLE.to_dict("list")


@pytest.mark.parametrize(
    ("encoding", "is_guess"),
    [("utf-8-sig", False), ("utf-16", False), ("utf-16-le", True), ("cp1252", True)],
)
def test_an_encoding_is_found_named_if_guessed_and_kept(run, encoding, is_guess):
    TABLE.to_csv("t.txt", sep="\t", index=False, encoding=encoding)
    assert (f"read as {encoding}" in run("fit t.txt")[1]) == is_guess
    assert load("m").categories_[0] == ["Köln", "Paris"]
    assert "Warning" not in run(f"impute m t.txt -o out.txt --encoding {encoding}")[1]
    assert Path("out.txt").read_bytes() == Path("t.txt").read_bytes()


def test_the_option_overrules_a_guessed_encoding():
    TABLE.replace("Köln", "Łódź").to_csv("t.csv", index=False, encoding="cp1250")
    assert read(encoding="cp1250").city[0] == "Łódź"


def test_a_fill_that_the_files_encoding_lacks_is_named(run):
    save(city=["Łódź"] * 39 + ["Köln"])
    run("fit t.csv")
    TABLE.replace("Paris", "").to_csv("t.csv", index=False, encoding="cp1252")
    assert "'Ł', which cp1252 lacks" in run("impute m t.csv -o out.csv --encoding cp1252", 1)[1]
    assert not Path("out.csv").exists()


def test_columns_may_be_parted_by_spaces():
    rows = (f'"{k + 1}" "{c}" {a} {p}' for k, c, a, p in TABLE.itertuples())
    Path("r.txt").write_text("\n".join(['"city" "age" "pay"', *rows]), "utf-8")
    assert_is_table(read("r.txt"))
    numbers = 100 + np.arange(120).reshape(40, 3) * 37 % 150
    Path("r.txt").write_text('"disk" "n"\n' + "".join(f'"{n}" "5\\" x" 7\n' for n in N))
    assert set(read("r.txt").disk) == {'5" x'}
    for options in {"footer": "the very end"}, {"fmt": "%d"}, {"fmt": "%8.1f", "header": "a b c"}:
        np.savetxt("n.txt", numbers, **options)
        assert_array_equal(read("n.txt"), numbers)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["New York", "San Jose"], ["New York", "San Jose"]), (["51 987", "43 513"], [51987, 43513])],
)
def test_one_column_is_not_split_at_its_spaces(cells, expected):
    Path("t.csv").write_text("\n".join(["name", *cells * 9]))
    assert list(read().name[:2]) == expected


@pytest.mark.parametrize(
    ("style", "pattern", "values"),
    [
        (lambda x: f"{x:.1%}", r"\d+\.\d%", (N + 5) / 1000),
        (lambda x: f"${x:,.2f}", r"\$\d+,\d{3}\.\d\d", PAY),
        (lambda x: f"{x:,.0f}", r"\d+,\d{3}", PAY // 1),
        (lambda x: f"-£{-x:,.2f}", r"-£\d+,\d{3}\.\d\d", -PAY),
        (lambda x: f"(${-x:,.2f})", r"\(\$\d+,\d{3}\.\d\d\)", -PAY),
        (lambda x: f"{x:_.2f} €".translate({95: ".", 46: ","}), r"\d+\.\d{3},\d\d €", PAY),
    ],
    ids=["percent", "currency", "thousands", "negative", "accounting", "euros"],
)
def test_formatted_numbers_are_numbers_and_fills_share_their_style(run, style, pattern, values):
    save(pay=[*map(style, values[:-1]), ""])
    assert_array_equal(read().pay, [*values[:-1], np.nan])
    run("fit t.csv")
    run("impute m t.csv -o out.csv")
    assert written().pay.str.fullmatch(pattern).all()
    assert min(values) <= read("out.csv").pay.iloc[-1] <= max(values)
    assert_scores_what_pandas_reads(run)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*(f"${x}" for x in PAY[1:]), "€5"], "'€5' has another unit"),
        ([*(f"{x}%" for x in N[1:]), "40"], "'40' has another unit"),
        ([f"{x} kg" for x in PAY], "kg' is not a number"),
        ([f"0{1 + n % 9}/1{n % 3}/2024" for n in N], "--dates day-first"),
        ([*DAYS[1:].strftime("%d/%m/%Y"), "soon"], "'soon' is unlike the other dates"),
        ([*DAYS[1:].strftime("%Y-%m-%d"), "2024-02-30"], "'2024-02-30' is unlike the other dates"),
    ],
    ids=range(6),
)
def test_a_column_with_two_readings_names_the_cell(run, cells, message):
    save(pay=cells)
    assert message in run("fit t.csv", status=1)[1]


def test_a_models_scale_shows_that_a_point_may_mark_thousands(run):
    save(pay=(cells := [f"{x:,.0f}" for x in PAY]))
    assert '--decimal ","' in run("fit t.csv")[1]
    expected = run("score m t.csv")[0]
    save(pay=[cell.replace(",", ".") for cell in cells])
    assert "thousands mark" in run("score m t.csv", status=1)[1]
    assert run('score m t.csv --decimal ","')[0] == expected


@pytest.mark.parametrize(
    "layout",
    [
        "%m/%d/%Y",
        "%d/%m/%y",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y/%m/%d %H:%M",
        "%A, %B %d, %Y",
        "%d%b%Y",
        "%Y.%m.%d",
    ],
)
def test_dates_in_the_usual_spellings_are_dates(layout):
    save(day=DAYS.strftime(layout))
    assert list(read().day) == list(DAYS)


@pytest.mark.parametrize(
    ("cells", "pattern"),
    [
        ([f"{day.month}/{day.day}/{day.year}" for day in DAYS], r"[12]/[1-9]\d?/2024"),
        (list(DAYS.strftime("%d.%m.%Y")), r"\d\d\.0[12]\.2024"),
        (list(DAYS.strftime("%Y-%m-%d")), r"2024-0[12]-\d\d"),
    ],
    ids=range(3),
)
def test_fills_and_samples_of_dates_have_the_files_style(run, cells, pattern):
    save(day=[*cells[:-1], ""])
    run("fit t.csv")
    assert load("m").visible_[-1] == "ordinal"
    assert_scores_what_pandas_reads(run)
    run("impute m t.csv -o out.csv")
    run("sample m -n 30 -o drawn.csv")
    for name in "out.csv", "drawn.csv":
        assert written(name).day.str.fullmatch(pattern).all()
    assert run(f"sample m -n 1 --given day={cells[1]}")[0].endswith(f",{cells[1]}\n")
    # These two days have two readings, and take that of the training file.
    expected = run("score m t.csv --rows")[0].splitlines()[:3]
    written("t.csv")[:2].to_csv("two.csv", index=False)
    assert run("score m two.csv --rows")[0].splitlines() == expected


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
def test_a_filled_date_is_a_date_in_a_typed_file(run, ending):
    X, kind = TABLE.assign(day=DAYS.where(N != 7)), ending.replace("xlsx", "excel")
    getattr(X, f"to_{kind}")(f"t.{ending}", index=False)
    run(f"fit t.{ending}")
    run(f"impute m t.{ending} -o out.{ending}")
    days = getattr(pd, f"read_{kind}")(f"out.{ending}").day
    assert list(days.drop(7)) == list(DAYS.delete(7))
    assert DAYS.min() <= days[7] <= DAYS.max()


def test_the_option_settles_the_order_of_day_and_month():
    save(day=["01/02/2024", "03/04/2024", "05/06/2024", "#VALUE!"] * 10)
    assert [read(dates=x).day[0].month for x in ("day-first", "month-first")] == [2, 1]


@pytest.mark.parametrize("error", ["#REF!", "#WERT!", "#NV", "#ERROR!", "Err:502", "########"])
def test_spreadsheet_errors_are_missing_values(error):
    save(age=["#DIV/0!", error, "1", "2"] * 10, city=["#NAME?", "#1", "#NAME?", "#2"] * 10)
    assert list(read().count()) == [20, 20, 40]


def test_a_model_takes_the_spreadsheet_errors_that_pandas_leaves_as_text(run):
    save(age=["#DIV/0!", "3", "1", "2"] * 10, city=["#NAME?", "a", "b", "c"] * 10)
    run("fit t.csv")
    assert_scores_what_pandas_reads(run)


def test_an_accountants_dash_is_zero_and_other_groupings_are_numbers():
    save(
        age=["₹1,23,456", "₹7"] * 20, pay=[" $-   ", " $ (5.50)"] * 20, fee=["1\u2009234 SEK"] * 40
    )
    assert list(read().iloc[0, 1:]) == [123456, 0, 1234]


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("label", ["Part {} Total", "Subtotal", ""])
def test_subtotals_of_several_levels_are_not_data(capsys, label, is_above):
    def with_total(lines, start, end):
        total = f"{label.format(start)},{TABLE.age[start:end].sum()},{PAY[start:end].sum()}"
        return [total, *lines] if is_above else [*lines, total]

    head, *lines = TABLE.to_csv(index=False).splitlines()
    parts = [with_total(lines[a:b], a, b) for a, b in pairwise([0, 1, 9, 20, 27, 33, 40])]
    halves = with_total([*chain(*parts[:3])], 0, 20) + with_total([*chain(*parts[3:])], 20, 40)
    Path("t.csv").write_text("\n".join([head, *with_total(halves, 0, 40)]), "utf-8")
    assert_is_table(read())
    assert "holds the totals" in capsys.readouterr().err


@pytest.mark.parametrize(
    "columns",
    [
        {"dose": 2**N},
        {"wave": 1 + (N + 2) % 3},
        {"city": ["Total knee", "Total hip", "", "a"] * 10},
    ],
    ids=range(3),
)
def test_rows_that_only_resemble_totals_are_data(columns):
    save(**columns)
    assert len(read()) == len(TABLE)


@pytest.mark.parametrize(
    ("place", "row"),
    [
        (41, f",{TABLE.age.sum()},{PAY.sum()}"),
        (41, f"Total,,{PAY.sum():.0f}"),
        (1, f"Europe,{TABLE.age.sum()},{PAY.sum()}"),
        (20, "city,age,pay"),
        (41, "Source: a poll,,"),
        (1, ",years,EUR"),
        (1, "Where?,How old?,How much?\nQ1,Q2,Q3"),
        (1, ",-,-"),
    ],
    ids=range(8),
)
def test_totals_units_and_second_headers_are_not_data(capsys, place, row):
    lines = TABLE.to_csv(index=False).splitlines()
    Path("t.csv").write_text("\n".join([*lines[:place], row, *lines[place:]]), "utf-8")
    assert_is_table(read())
    assert f"Line {place + 1} " in capsys.readouterr().err


def test_years_above_numbers_like_them_are_not_taken_for_data(run):
    pd.DataFrame({2021 + k: 1500 + N * (23 + k) % 900 for k in range(3)}).to_csv(
        "t.csv", index=False
    )
    assert "--header" in run("fit t.csv", status=1)[1]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0.1", N * 17 % 97),
        ("Customer ID", 4_100_000_000 + N * 7919 % 100_003),
        ("patientId", N // 2 * 11),
        ("number", N * 7 % 40 + 500),
        ("it's $5", [f"QX {n}" if n % 9 == 0 else n * 977 for n in N]),
    ],
    ids=range(5),
)
def test_an_identifier_is_left_out_with_an_option_that_can_be_pasted(run, name, values):
    save(**{name: values})
    note = run("fit t.csv")[1].splitlines()[0]
    assert list(load("m").feature_names_in_) == list(TABLE)
    run(f"fit t.csv {note.partition(' pass ')[2]}")
    assert name in load("m").feature_names_in_


@pytest.mark.parametrize(
    ("name", "values"), [("net pay", np.sort(PAY // 1)), ("year", 1980 + N), ("height", 150 + N)]
)
def test_a_quantity_that_never_repeats_is_kept_with_a_note(run, name, values):
    save(**{name: values})
    note = run("fit t.csv")[1].splitlines()[0]
    assert name in load("m").feature_names_in_
    run(f"fit t.csv {note.partition(' pass ')[2]}")
    assert name not in load("m").feature_names_in_


def test_impute_fills_last_rows_and_names_what_it_leaves_empty(run):
    X = TABLE.assign(city=[f"{a}{b}son" for a in "ABCDEFGH" for b in "aeiou"]).astype(object)
    X.iloc[-2:, 1:] = X.iloc[[3, 8], 0] = None
    X.to_csv("t.csv", index=False)
    run("fit t.csv")
    out, err = run("impute m t.csv -o out.csv --json")
    assert json.loads(out)["left_empty"] == {"city": [5, 10]}
    assert "'city' is not in the model, and stays empty in line 5, 10" in err
    assert list((written() == "").sum()) == [2, 0, 0]


def test_a_model_keeps_the_files_spelling_and_scores_what_pandas_reads(run):
    spelled = {"member": ["No", "Yes"], "active": ["FALSE", "TRUE"], "zip": ["00420", "07030"]}
    save(**{name: [*labels * 19, labels[0], ""] for name, labels in spelled.items()})
    run("fit t.csv")
    drawn = written(io.StringIO(run("sample m -n 60")[0]))
    assert {name: sorted(set(drawn[name])) for name in spelled} == spelled
    assert_scores_what_pandas_reads(run)


@pytest.mark.parametrize("label", ["=1+1", "'=1+1"])
def test_a_filled_label_is_never_a_new_formula_and_its_other_cells_stay(run, label):
    save(city=[label] * 38 + ["b", ""])
    run("fit t.csv")
    run("impute m t.csv -o out.csv")
    assert list(written().city) == [label] * 38 + ["b", "'=1+1"]
    save(city=["b", ""] * 20)
    run("impute m t.csv -o out.csv")
    assert set(written().city) == {"b", "'=1+1"}


def test_labels_cannot_command_the_terminal(run, monkeypatch):
    save(**{"\x1b[2Jname": ["a\x1b]0;title\x07", "b\x9b31m"] * 20})
    shown = [*run("fit t.csv"), *run("sample m --json"), *run("sample m --given x=1", status=1)]
    assert "\x1b]0;title" in run("sample m -n 40")[0]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown += run("sample m -n 40")
    assert not set("".join(shown)) & set("\x1b\x07\x9b")
    assert r"a\u001b]0;title\u0007" in shown[1]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    return book


def test_a_workbook_gives_its_only_table_or_the_sheet_that_is_named(run):
    rows = [["Survey"], [], TABLE.columns, *TABLE.to_numpy()]
    workbook(notes=[["Read me"], ["first"]], data=rows).save("t.xlsx")
    assert_is_table(read("t.xlsx"))
    assert_is_table(read("t.xlsx", decimal=","))
    workbook(old=rows[:9], new=rows).save("t.xlsx")
    assert "['old', 'new']. Name one with --sheet" in run("fit t.xlsx", status=1)[1]
    assert_is_table(read("t.xlsx", sheet="new"))


def test_cells_merged_down_a_column_share_their_value(run):
    book = workbook(data=[TABLE.columns, *TABLE.to_numpy()])
    book["data"].merge_cells("A2:A4")
    book["data"].merge_cells("B9:C9")
    book.save("t.xlsx")
    assert list(read("t.xlsx").city[:4]) == ["Köln", "Köln", "Köln", "Paris"]
    run("fit t.xlsx")
    assert "Filled 0 cells" in run("impute m t.xlsx -o out.xlsx")[1]
    assert set(map(str, openpyxl.load_workbook("out.xlsx").active.merged_cells)) == {
        "A2:A4",
        "B9:C9",
    }


def test_a_filled_workbook_keeps_its_other_cells_and_its_text_stays_text(run):
    rows = [["=1+1" if n % 9 else "b", n % 8 > 0, 420 + n // 38, n / 8] for n in range(40)]
    rows = [[*row, f"R{n}"] for n, row in enumerate([*rows, [None] * 4])]
    book = workbook(data=[["label", "ok", "zip", "x", "id"], *rows], notes=[[datetime(2024, 1, 2)]])
    for label, _, code, *_ in book["data"].iter_rows(min_row=2, max_row=41):
        label.data_type, code.number_format = "s", "00000"
    book.save("t.xlsx")
    run("fit t.xlsx")
    assert load("m").categories_[:3] == [["=1+1", "b"], ["FALSE", "TRUE"], ["00420", "00421"]]
    run("impute m t.xlsx -o out.xlsx")
    run("impute m t.xlsx -o out.csv")
    run("sample m -n 20 -o drawn.xlsx")
    book = openpyxl.load_workbook("out.xlsx", data_only=True)
    *_, last = found = [list(row) for row in book["data"].values][1:]
    assert (found[:-1], last[:3]) == (rows[:-1], ["=1+1", True, 420])
    assert book["notes"]["A1"].value == datetime(2024, 1, 2)
    assert set(written().label) == {"'=1+1", "b"}
    assert "=1+1" in set(read("drawn.xlsx").label)
