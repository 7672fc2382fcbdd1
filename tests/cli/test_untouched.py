"""``impute`` writes into missing cells and nowhere else, whatever the format."""

import csv
import gzip
import io
import json
import re
import zipfile
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from openpyxl.chart import BarChart, Reference
from openpyxl.worksheet.formula import ArrayFormula

from rbmkit.sequences import read_alignment

# The fixtures only name a folder and capture the output, so all examples can share them.
generated = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
N_ROWS = 24
N = np.arange(N_ROWS)
HOLE = "\0"

words = st.text("abé ,;\t\"'\n\r=+-@|\\", max_size=6).map("w{}z".format)
labels = st.lists(
    words | st.sampled_from(["+ve", "=1+1", '3" pipe']), min_size=2, max_size=3, unique=True
)
holes = st.sets(st.tuples(st.integers(6, N_ROWS - 2), st.integers(1, 3)), min_size=1, max_size=6)


def quoted(text, delimiter, always):
    is_needed = always or set(text) & {delimiter, "\n", "\r"}
    return '"{}"'.format(text.replace('"', '""')) if is_needed else text


def fills_of(template, filled):
    """What stands in each hole. All else must be the template's, byte for byte."""
    pattern = b"(.+?)".join(map(re.escape, template.split(HOLE.encode())))
    found = re.fullmatch(pattern, filled, re.DOTALL)
    assert found
    return found.groups()


@generated
@given(
    labels,
    holes,
    st.sampled_from(",;\t|"),
    st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1, max_size=2),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    st.sampled_from(["", "NaN", '""', " ", "#N/A"]),
    st.randoms(use_true_random=False),
)
def test_a_text_file_keeps_every_other_byte(run, labels, holes, mark, ends, encoding, hole, random):
    rows = [[f"r{n}", f"{n * 7 % 10}.50", labels[n % len(labels)], f" {n % 4}"] for n in N]
    rows = [[quoted(x, mark, random.random() < 0.3) for x in row] for row in rows]
    for row, column in holes:
        rows[row][column] = HOLE
    lines = ["A title", "", mark.join(["id", "x", '"label"', "k"]), *map(mark.join, rows)]
    lines += random.choice([[], ["", "Source: a poll"]])
    text = "".join(line + random.choice(ends) for line in lines)
    text = "\ufeff" * (encoding == "utf-16-be") + random.choice([text, text.rstrip("\r\n")])
    Path("t.txt").write_bytes(text.replace(HOLE, hole).encode(encoding))
    options = f"--delimiter '{mark}' --decimal ." + " --encoding cp1252" * (encoding == "cp1252")
    run(f"fit t.txt {options}")
    run(f"impute m t.txt -o out.txt {options}")
    after = Path("out.txt").read_bytes().decode(encoding)
    assert after.encode(encoding) == Path("out.txt").read_bytes()
    fills_of(text.encode(), after.encode())
    cells = list(csv.reader(io.StringIO(after, newline=""), delimiter=mark))[3:]
    for row, column in holes:
        fill = cells[row][column]
        assert fill.removeprefix("'") in labels if column == 2 else 0 <= float(fill) <= 9.5
        assert not fill.startswith("=")


def test_bytes_that_an_encoding_would_respell_are_kept(run):
    # Windows writes 髙 as FB FC, and Python as EE E0.
    rows = [b"%d,%s,\xfb\xfc%d" % (n % 3, HOLE.encode() if n == 5 else b"%d" % n, n % 2) for n in N]
    template = b"\n".join([b"a,b,c", *rows])
    Path("t.csv.gz").write_bytes(gzip.compress(template.replace(HOLE.encode(), b"")))
    run("fit t.csv.gz --encoding cp932 --type b=ordinal")
    run("impute m t.csv.gz --encoding cp932 -o out.csv.gz")
    [fill] = fills_of(template, gzip.decompress(Path("out.csv.gz").read_bytes()))
    assert 0 <= int(fill) < N_ROWS


@pytest.mark.parametrize(
    ("template", "hole"),
    [
        (
            '"town" "n"\n'
            + "".join(f'"{n}"  "5\\" x{n % 2}" {n % 3} \r\n' for n in N)
            + '"x" \0 \0',
            "?",
        ),
        ("".join(f"{n:06b}\n" for n in N) + "01\0\0" + "10\n", "?"),
        ("n\n" + "1\n2\n3\n" * 8 + "\0\n2", '""'),
    ],
    ids=["R", "bits", "one column"],
)
def test_other_dialects_keep_every_other_byte(run, template, hole):
    Path("t.dat").write_bytes(template.replace(HOLE, hole).encode())
    run("fit t.dat")
    fills_of(template.encode(), run("impute m t.dat")[0].encode())
    assert "Filled 0" in run("impute m t.dat -o out.dat")[1] + run("impute m out.dat")[1]


def each(layout, rows):
    return "".join(layout(k, row) for k, row in enumerate(rows))


def stockholm(rows):
    first = each(lambda k, x: f"s{k}  {x[:4]}{'a.'[k % 2]}\n", rows)
    second = each(lambda k, x: f"s{k} {x[4:]}\n#=GR s{k} SS XXXXXXXX\n", rows)
    return f"# STOCKHOLM 1.0\n#=GF CC\n{first}\n{second}//\n"


ALIGNMENTS = {
    "a.a3m": partial(each, lambda k, x: f">s{k} OS=x y\n{x[:5]}{'kg' * (k % 3)}\r\n{x[5:]}\n"),
    "a.fasta": partial(each, lambda k, x: f">s{k}_consensus  é\n{x}*\n\n"),
    "a.aln": "\n".join,
    "a.sto": stockholm,
    "a.clw": lambda rows: "CLUSTAL W\n\n" + each(lambda k, x: f"s{k}   {x} 12\n", rows) + "  *\n",
}
# From the IUPAC's tables of 1984.
BASES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "N": "ACGT"}
BASES |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG"}
ACIDS = {"B": "DN", "Z": "EQ", "J": "IL", "X": "ACDEFGHIKLMNPQRSTVWY"}


@pytest.mark.parametrize("name", ALIGNMENTS)
@settings(generated, max_examples=3)
@given(
    st.booleans(),
    st.sampled_from(["", "--draw"]),
    st.randoms(use_true_random=False),
)
def test_an_alignment_changes_only_in_its_codes_and_as_they_allow(run, name, is_dna, how, random):
    codes, common = (BASES, "AAAC-") if is_dna else (ACIDS, "FFFP-")
    letters = np.array(list(common))[(N[:, None] + N[:12]) % 5]
    if not is_dna:
        letters[0, :2] = "U", "O"
    cells = sorted({(random.randrange(1, N_ROWS), random.randrange(12)) for _ in range(8)})
    for cell in cells:
        letters[cell] = random.choice(list(codes))
    before = ALIGNMENTS[name](list(map("".join, letters)))
    Path(name).write_bytes(before.encode())
    run(f"fit {name}")
    run(f"impute m {name} -o out_{name} {how}")
    after = Path(f"out_{name}").read_bytes().decode()
    changes = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert len(changes) == len(cells)
    assert all(new in codes[old] for old, new in changes)
    run(f"impute m {name} -o out.a2m {how}")
    assert read_alignment("out.a2m").equals(read_alignment(f"out_{name}"))


def test_a_code_gets_the_likeliest_base_that_it_allows(run):
    rows = ["AAAAAAAAAAAA"] * 40 + ["TAAAAAAAAAAA"] * 20 + ["CAAAAAAAAAAA"] * 2 + ["yAAAAAAAAAAN"]
    Path("a.fa").write_text("".join(f">s\n{row}\n" for row in rows))
    run("fit a.fa -o m --model bm --identity 0")
    assert run("impute m a.fa")[0].endswith("\ntAAAAAAAAAAA\n")


def members(name):
    with zipfile.ZipFile(name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


@generated
@given(holes, st.booleans())
def test_a_workbook_keeps_all_but_its_missing_cells(run, holes, is_styled):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["twice", "x", "label", "day", "spill"])
    for n in N.tolist():
        sheet.append(
            [f"=B{n + 2}*2", n * 7 % 10 + 0.5, ["<a>&", " b"][n % 2], date(2024, 1, n + 1)]
        )
    sheet["B3"], sheet["E2"] = "=1/0", ArrayFormula("E2:E9", "=B2:B9")
    sheet.merge_cells("C4:D4")
    for row, column in holes:
        sheet.cell(row + 2, column + 1).value = None
        sheet.cell(row + 2, column + 1).style = "Note" if is_styled else "Normal"
    chart = BarChart()
    chart.add_data(Reference(sheet, 2, 1, 2, 9))
    sheet.add_chart(chart)
    book.create_sheet("summary")["A1"] = "=AVERAGE(Sheet!B2:B25)"
    book.save("t.xlsx")
    run("fit t.xlsx")
    run("impute m t.xlsx -o out.xlsx")
    before, after = members("t.xlsx"), members("out.xlsx")
    assert [x for x in before | after if before[x] != after[x]] == ["xl/worksheets/sheet1.xml"]
    old, new = (openpyxl.load_workbook(name).active for name in ("t.xlsx", "out.xlsx"))
    assert new.merged_cells == old.merged_cells
    assert new["E2"].value.text == "=B2:B9"
    changed = {
        (c.row - 2, c.column - 1): c.value
        for row in new["A1:D25"]
        for c in row
        if c.value != old[c.coordinate].value
    }
    assert changed.keys() == holes
    for (_, column), fill in changed.items():
        assert isinstance(fill, {1: float | int, 2: str, 3: datetime}[column])
        assert fill in ("<a>&", " b") or column != 2


def test_stored_results_are_kept_and_renewed_when_the_workbook_is_opened(run):
    book = openpyxl.Workbook()
    book.calculation.fullCalcOnLoad = None
    for row in [["x", "y", "z"], *([n % 5 or None, n % 3, f"=B{n + 2}"] for n in N.tolist())]:
        book.active.append(row)
    book.save("plain.xlsx")
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, content in members("plain.xlsx").items():
            content = re.sub(rb"(B(\d*\d)</f>)<v ?/>", rb"\1<v>\2</v>", content)
            if "worksheets" in name:
                # Some programs give every tag a prefix.
                content = re.sub(rb"<(/?)", rb"<\1x:", content).replace(b"xmlns=", b"xmlns:x=")
            archive.writestr(name, content)
    run("fit t.xlsx")
    run("impute m t.xlsx -o out.xlsx")
    X = pd.read_excel("out.xlsx")
    assert list(X.z) == list(N + 2)
    assert X.x.between(1, 4).all()
    assert b'fullCalcOnLoad="1"' in members("out.xlsx")["xl/workbook.xml"]


def arrow_table():
    def holed(values, kind):
        return pa.array([None if n == 5 else x for n, x in enumerate(values)]).cast(kind)

    grades = pa.DictionaryArray.from_arrays(
        holed(N % 2, pa.int8()), ["low", "high", "x"], ordered=True
    )
    columns = {
        "account": holed(10**17 + N % 3, pa.int64()),
        "small": holed(N % 7, pa.uint8()),
        "price": holed([Decimal(int(n)) / 4 for n in N], pa.decimal128(9, 2)),
        "ratio": holed(N / 8, pa.float32()),
        "day": holed([date(2024, 1, 1 + n) for n in N], pa.date32()),
        "when": holed([datetime(2024, 1, 1, n, tzinfo=UTC) for n in N], pa.timestamp("ms", "UTC")),
        "ok": holed((N % 2 > 0).tolist(), pa.bool_()),
        "town": holed(["=a", "b", "c"] * 8, pa.string()),
        "grade": grades,
        "lists": pa.array([[2**53 + 1, None]] * N_ROWS),
    }
    table = pa.table(columns, metadata={"owner": "us"})
    return table.cast(table.schema.set(1, table.field(1).with_metadata({"unit": "kg"})))


@pytest.mark.parametrize("ending", ["parquet", "feather"])
def test_an_arrow_table_keeps_its_types_and_metadata(run, ending):
    if ending == "parquet":
        pq.write_table(arrow_table(), "t.parquet", compression="zstd")
    else:
        pa.feather.write_feather(arrow_table(), "t.feather")
    run(f"fit t.{ending}")
    run(f"impute m t.{ending} -o out.{ending}")
    read = pq.read_table if ending == "parquet" else pa.feather.read_table
    old, new = read(f"t.{ending}"), read(f"out.{ending}")
    assert new.schema.equals(old.schema, check_metadata=True)
    assert new.filter(N != 5).to_pylist() == old.filter(N != 5).to_pylist()
    assert None not in new.to_pylist()[5].values()
    assert new["account"][5] in old["account"]
    assert new["grade"].chunk(0).dictionary == old["grade"].chunk(0).dictionary
    if ending == "parquet":
        assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"


def test_a_saved_index_is_neither_filled_nor_lost(run):
    X = pd.DataFrame(
        {"a": np.where(N == 3, np.nan, N % 4), "b": N % 2}, pd.Index(N[::-1] * 3, name="id")
    )
    X.to_parquet("t.parquet")
    run("fit t.parquet")
    run("impute m t.parquet -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").mask(X.isna()), X)


def test_arrays_keep_their_shape_their_type_and_their_neighbours(run):
    images = np.asfortranarray(
        np.where(np.arange(144) % 17, np.arange(144) % 5 > 1, np.nan).reshape(24, 2, 3), "f4"
    )
    np.savez_compressed("t.npz", labels=N, images=images)
    np.save("t.npy", images)
    run("fit t.npy")
    run("impute m t.npz --array images -o out.npz")
    run("impute m t.npy -o out.npy")
    assert members("out.npz")["labels.npy"] == members("t.npz")["labels.npy"]
    with np.load("out.npz") as arrays:
        for found in arrays["images"], np.load("out.npy"):
            assert found.dtype == images.dtype
            assert set(found.ravel()) == {0, 1}
            assert_array_equal(np.where(np.isnan(images), np.nan, found), images)


def cells_in(name):
    """By readers that know nothing of rbmkit."""
    if name.endswith("xlsx"):
        rows = list(openpyxl.load_workbook(name).active)[1:]
        assert "f" not in {cell.data_type for row in rows for cell in row}
        return [[cell.value for cell in row] for row in rows]
    if name.endswith("json"):
        return [list(row.values()) for row in json.loads(Path(name).read_text("utf-8"))]
    return [list(row.values()) for row in pq.read_table(name).to_pylist()]


numbers = st.one_of(
    st.lists(st.integers(-(10**25), 10**25).map(str), min_size=3, max_size=3),
    st.lists(st.integers(10**17, 10**18).map(str), min_size=3, max_size=3),
    st.lists(st.floats(-1e9, 1e9).map(repr), min_size=3, max_size=3),
    st.lists(st.decimals(0, 9, places=22).map("{:f}".format), min_size=3, max_size=3),
)


@generated
@given(numbers, st.sampled_from(["out.xlsx", "out.parquet", "out.json"]), st.booleans())
def test_no_value_changes_in_another_format(run, numbers, name, is_modelled):
    texts = ["007", "=1+1", " Köln "]
    rows = [[numbers[n % 3], texts[n % 3], f"{n:03}", n % 4 or ""] for n in N]
    with open("t.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["number", "text", "code", "k"], *rows])
    run("fit t.csv --header" + " --drop number" * (not is_modelled))
    run(f"impute m t.csv -o {name}")
    for old, new in zip(rows, cells_in(name), strict=True):
        # A float must give all the digits of its text back.
        rounded = Decimal(new[0]).quantize(Decimal(old[0]), context=Context(400))
        assert Decimal(old[0]) in (Decimal(str(new[0])), rounded)
        assert new[1:3] == old[1:3]
        assert new[3] == old[3] or (not old[3] and new[3] in (1, 2, 3))


def test_typed_values_that_a_workbook_would_change_become_text(run):
    pq.write_table(arrow_table().append_column("third", [N / 3 + 0.1]), "t.parquet")
    run("fit t.parquet")
    run("impute m t.parquet -o out.xlsx")
    account, _, price, _, day, when, ok, town, *_, third = cells_in("out.xlsx")[1]
    assert (account, price, day) == (str(10**17 + 1), 0.25, datetime(2024, 1, 2))
    assert (when, ok, town, third) == ("2024-01-01 01:00:00+00:00", True, "b", 1 / 3 + 0.1)


@pytest.mark.parametrize(
    ("cell", "name"),
    [("x" * 40_000, "out.xlsx"), ("a\x07", "out.xlsx"), (str(2**53 + 1), "out.npy")],
    ids=range(3),
)
def test_a_value_that_the_format_cannot_hold_is_refused(run, cell, name):
    other = "b" if name == "out.xlsx" else "7"
    Path("t.csv").write_text(
        "a,b\n" + "".join(f"{cell if n == 2 else other},{n % 9}.5\n" for n in range(99))
    )
    run("fit t.csv")
    assert "cannot hold" in run(f"impute m t.csv -o {name}", 1)[1]
    assert not Path(name).exists()


def test_another_delimiter_rewrites_no_cell(run):
    Path("t.tsv").write_text("Title\n\na\tb\n" + '+ve\t3" x, y\n=1\t z\n' * 9 + "=1\t\n")
    run("fit t.tsv")
    run("impute m t.tsv -o out.csv")
    with open("out.csv", newline="") as file:
        assert list(csv.reader(file))[:5] == [
            ["Title"],
            [],
            ["a", "b"],
            ["+ve", '3" x, y'],
            ["=1", " z"],
        ]


@pytest.mark.parametrize(
    "texts", [["+447916500795", "+12"], ["-007", "1"], ["2E3", "3E1"], ["1.1", "1.10"], ["?", "a"]]
)
def test_text_that_says_more_than_its_number_stays_text_in_a_workbook(run, texts):
    pd.DataFrame({"x": N % 3, "y": np.resize(texts, N_ROWS)}).to_csv("t.csv", index=False)
    run("fit t.csv --drop y")
    run("impute m t.csv -o out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["B"][1:3]] == texts


def test_parquet_keeps_its_row_groups_and_the_far_dates_of_spark(run):
    end = pa.array([datetime(9999, 12, 31)] * N_ROWS, pa.timestamp("us"))
    table = pa.table({"x": pa.array(N % 3, mask=N == 2), "end": end})
    pq.write_table(table, "t.parquet", 6, use_deprecated_int96_timestamps=True, store_schema=False)
    run("fit t.parquet --drop end")
    run("impute m t.parquet -o out.parquet")
    written = pq.ParquetFile("out.parquet", coerce_int96_timestamp_unit="us")
    assert (written.num_row_groups, written.read()["end"].to_pylist()) == (4, end.to_pylist())


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["a", "b"], pa.string_view()),
        ([2**63 + 1, 2**63 + 8], pa.uint64()),
        ([Decimal(10**17 + k) for k in (1, 8, 15)], pa.decimal128(18)),
    ],
)
def test_a_fill_of_an_unusual_arrow_type_is_one_of_its_values(run, values, kind):
    table = pa.table({"x": N % 2, "y": pa.array([None, *(values * N_ROWS)][:N_ROWS], kind)})
    pyarrow.feather.write_feather(table, "t.feather")
    run("fit t.feather")
    run("impute m t.feather -o out.feather")
    found = pyarrow.feather.read_table("out.feather")["y"]
    assert (found.type, set(found.to_pylist())) == (kind, set(values))
