"""What stands in a workbook beside the table's values: totals, templates, notes and pictures."""

import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from tests.cli.test_tables import read

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
N_ROWS = 40


def save(cells, without=()):
    """A table in A to C, and other ``cells`` as XML. openpyxl would store no formula's result."""
    book = openpyxl.Workbook()
    book.active.append(["kind", "age", "pay"])
    for k in range(N_ROWS):
        book.active.append(["xyz"[k % 3], 20 + k * 7 % 31, 40 + k * 11 % 17 + 0.5])
    for place in without:
        book.active[place] = None
    for place in cells:
        book.active[place] = 0
    book.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as old, zipfile.ZipFile("t.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).decode()
            for place, xml in cells.items():
                content = content.replace(f'"{place}" t="n"><v>0</v>', f'"{place}"{xml}')
            new.writestr(name, content)


def formula(source, result, attributes=""):
    return f"><f{attributes}>{source}</f><v>{result}</v>"


def text(words):
    return f' t="inlineStr"><is><t xml:space="preserve">{words}</t></is>'


def test_a_formula_within_its_row_makes_no_total_of_it(run):
    cells = {"D1": text("twice"), "A9": text("Total"), "D9": formula("C9*2", 99)}
    save(cells | {f"D{k}": "><v>88</v>" for k in (2, 3, 4)})
    assert "Line 9" in run("fit t.xlsx", 1)[1]
    assert len(read("t.xlsx", summaries="keep")) == N_ROWS


@pytest.mark.parametrize("source", ["STDEV(B2:B41)", "MAX($B$2:$B$41)", "SUBTOTAL(101,T[age])"])
def test_a_formula_over_its_column_is_a_summary_and_with_a_label_a_sure_one(run, source):
    save({"B42": formula(source, 9)})
    assert "--summaries" in run("fit t.xlsx", 1)[1]
    save({"A42": text("Average"), "B42": formula(source, 9)})
    assert len(read("t.xlsx")) == len(read("t.xlsx", summaries="keep")) == N_ROWS


def test_the_model_sees_no_result_from_a_blank_and_no_row_of_a_template():
    cells = {f"D{k}": formula("", k % 7, ' t="shared" si="0"') for k in range(3, 50)}
    cells |= {"D1": text("twice"), "D2": formula("C2*2", 2, ' t="shared" ref="D2:D49" si="0"')}
    save(cells, without=["C5", "B8"])
    X = read("t.xlsx")
    assert len(X) == N_ROWS
    assert np.flatnonzero(X.twice.isna()).tolist() == [3]


def test_notes_beside_the_table_are_no_columns_and_those_below_it_stop(run):
    save({"E1": text("rates"), "E2": "><v>0.1</v>", "E3": "><v>0.2</v>", "XFD2": text(" ")})
    assert list(read("t.xlsx")) == ["kind", "age", "pay"]
    save({"B44": "><v>30</v>", "B45": "><v>65</v>"})
    assert "Line 44, 45" in run("fit t.xlsx", 1)[1]


@pytest.mark.parametrize(
    ("xml", "is_filled"),
    [(' t="e"><v>#VALUE!</v>', True), (' t="e" vm="1"><v>#VALUE!</v>', False)],
)
def test_an_error_is_missing_and_a_picture_is_not(run, xml, is_filled):
    save({"B5": xml})
    run("fit t.xlsx")
    run("impute m t.xlsx -o out.xlsx")
    assert (openpyxl.load_workbook("out.xlsx").active["B5"].value != "#VALUE!") == is_filled


def test_a_number_that_its_date_format_cannot_show_is_kept(run):
    save({})
    book = openpyxl.load_workbook("t.xlsx")
    book.active["B5"] = 20240306
    book.active["B5"].number_format = "dd/mm/yyyy"
    book.save("t.xlsx")
    run("fit t.xlsx")
    run("impute m t.xlsx -o out.xlsx")
    assert b"<v>20240306</v>" in zipfile.ZipFile(Path("out.xlsx")).read("xl/worksheets/sheet1.xml")
