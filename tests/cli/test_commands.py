import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
import unicodedata
from decimal import Decimal
from html.parser import HTMLParser
from threading import Thread

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as pa_csv
import pyarrow.parquet as pq
import pytest

from rbmkit import RBM, __version__, load
from rbmkit.cli import main

NAMES = ["größe", "smokes", "town", "rating"]
ROWS = [
    [
        f"{1.5 + n % 17 / 40:.3f}5",
        "yes" if n % 3 else "no",
        ["Köln", "Århus", "Łódź"][n % 5 % 3],
        str(n % 4),
    ]
    for n in range(60)
]
for n in range(4):
    ROWS[5 + 7 * n][n] = ""


def text_of(rows, delimiter=",", **options):
    csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options).writerows(
        rows
    )
    return out.getvalue()


def changed(function):
    return [NAMES, *([function(cell) for cell in row] for row in ROWS)]


CLEAN = text_of([NAMES, *ROWS])
SAVED = {
    "semicolons": text_of(changed(lambda cell: cell.replace(".", ",")), ";"),
    "quoted commas": text_of(changed(lambda cell: cell.replace(".", ",")), quoting=csv.QUOTE_ALL),
    "tabs": text_of([NAMES, *ROWS], "\t"),
    "Excel": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "title": "Survey of 2020\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN + "Source: a poll,,,\n",
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n", 3),
    "no header": text_of(ROWS),
    "index": text_of([["", *NAMES], *([n, *row] for n, row in enumerate(ROWS))]),
    "R's index": text_of([NAMES, *([n + 1, *row] for n, row in enumerate(ROWS))]),
    "last delimiter": CLEAN.replace("\n", ",\n"),
    "cases": CLEAN.replace("yes", "YES", 5).replace("no,", "No,"),
    "truth values": CLEAN.replace("yes", "TRUE").replace("no,", "False,"),
    "spaces": CLEAN.replace(",", " , "),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    **{
        mark: text_of(changed(lambda cell, mark=mark: cell or mark))
        for mark in ("NaN", "NULL", "#N/A", "?")
    },
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.csv").write_bytes(CLEAN.encode())

    def run(line, *more, status=0):
        found, (out, err) = main([*line.split(), *more]), capsys.readouterr()
        assert found == status, err
        return err if status else json.loads(out) if "--json" in line else out

    run("fit clean.csv -o m --hidden 3 --epochs 5")
    return run


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_model_and_score(run, tmp_path, form):
    (tmp_path / "saved.csv").write_bytes(SAVED[form].encode())
    run("fit saved.csv -o twin --hidden 3 --epochs 5")
    np.testing.assert_array_equal(load("twin").components_, load("m").components_)
    assert run("score m saved.csv --json") == run("score m clean.csv --json")


@pytest.mark.parametrize("form", ["semicolons", "cases", "padded title", "index", "NaN"])
def test_impute_leaves_every_other_cell_as_it_was_typed(run, tmp_path, form):
    (tmp_path / "saved.csv").write_bytes(SAVED[form].encode())
    assert run("impute m saved.csv -o out.csv --json")["filled"] == 4
    before, after = (
        re.split(";|\n" if form == "semicolons" else ",|\n", text)
        for text in (SAVED[form], (tmp_path / "out.csv").read_text("utf-8"))
    )
    assert [old for old, new in zip(before, after, strict=True) if old != new] == [
        "NaN" * (form == "NaN")
    ] * 4
    assert run("impute m out.csv -o again.csv --json")["filled"] == 0


def test_other_formats_and_orders_agree(run, tmp_path):
    X, expected = pd.read_csv("clean.csv"), run("score m clean.csv --json")
    assert expected["log_likelihood"] == pytest.approx(load("m").score(X))
    X.to_parquet("t.parquet")
    X.assign(extra="x").iloc[:, ::-1].to_csv("t.tsv.gz", sep="\t", index=False)
    X.rename(columns=str.upper).to_csv("upper.csv")
    assert run("score m upper.csv --json") == expected
    assert run("score m t.parquet --json") == run("score m t.tsv.gz --json") == expected
    bits = np.random.default_rng(0).integers(2, size=(30, 2, 3), dtype=np.uint8)
    np.save("b.npy", bits)
    np.savez("b.npz", train=bits, test=bits[:3])
    np.savetxt("b.csv", bits.reshape(30, 6), "%d", ",")
    (tmp_path / "b-idx3-ubyte.gz").write_bytes(
        gzip.compress(np.array([0x803, *bits.shape], ">u4").tobytes() + bits.tobytes())
    )
    names = "b.npy", "b.npz --array train", "b.csv", "b-idx3-ubyte.gz"
    assert len({run(f"fit {name} -o b --epochs 2 --json")["log_likelihood"] for name in names}) == 1
    assert "Name one with --array" in run("score b b.npz", status=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16")[:-1], "not utf-16 text"),
        (
            CLEAN.replace("1.5505,", "tall,", 1).encode(),
            "line 4 of bad.csv, column 'größe', 'tall' is not a number",
        ),
        (CLEAN.replace("1.5505,", "", 1).encode(), "Line 4 of bad.csv has 3 cells"),
        (b"a;b\n1.234;x\n2.345;y\n", "Pass --decimal"),
        (b"2019,2020\n" + b"0,1\n1,0\n" * 20, "Pass --header or --no-header"),
        (b"a,a\n1,2\n", "2 columns named 'a'"),
        (b"\n", "is empty"),
    ],
    ids=range(7),
)
def test_an_unclear_file_gets_one_line_that_names_the_cause(run, tmp_path, content, message):
    (tmp_path / "bad.csv").write_bytes(content)
    [line] = run("fit bad.csv -o m", status=1).splitlines()
    assert message in line


def columns_read(run, tmp_path, lines, options=""):
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
    found = run(f"fit t.csv -o t --epochs 1 --hidden 2 --json {options}")["columns"]
    return {column["name"]: column["values"] for column in found}


SMALL = [f"{4 + n / 1000 + 0.001:.3f}" for n in range(41)]
MEAN = "mean 4.021, mostly 4.003 to 4.039"
FEW = ["1", "2", "3"] * 13 + ["1", "2"]


def lines_of(header, *columns):
    return [header, *map(",".join, zip(*columns, strict=True))]


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        (lines_of("w,note", SMALL, ['"1,2"'] + ["a", "b"] * 20), "", {"w": MEAN}),
        (lines_of("w,picks", SMALL, ['"1,2"', *FEW[1:]]), "--drop picks", {"w": MEAN}),
        (lines_of("w,k", SMALL, FEW, ["checked"] + [""] * 40), "", {"w": MEAN}),
        (lines_of("# of kids,w", FEW, SMALL), "", {"# of kids": "1 | 2 | 3"}),
        (["Saved:,2020-01-01", *lines_of("w,k", SMALL, FEW)], "--skip 1", {"w": MEAN}),
        ([*lines_of("k,w", FEW, SMALL), "Total,164.861"], "", {"w": MEAN}),
        (["w", *(text.replace(".", ",") for text in SMALL)], "--decimal ,", {"w": MEAN}),
        (["a", *["yes", "no", "none"] * 9], "", {"a": "no | none | yes"}),
        (["a", *["None", "1", "2"] * 9], "--type a=categorical", {"a": "1 | 2 | None"}),
        (
            ["a", *["250.1", "250.10", "012"] * 9],
            "--type categorical",
            {"a": "012 | 250.1 | 250.10"},
        ),
    ],
    ids=range(10),
)
def test_odd_files_give_the_values_that_were_meant(run, tmp_path, lines, options, expected):
    assert columns_read(run, tmp_path, lines, options).items() >= expected.items()


@pytest.mark.parametrize(
    ("lines", "option"),
    [
        (lines_of("w,picks", SMALL, ['"1,2"', *FEW[1:]]), "--decimal"),
        (["k;pay", *(f"1.0;{text}" for text in SMALL)], "--decimal"),
        (["w", *(text.replace(".", ",") for text in SMALL)], "--decimal"),
        (lines_of("2019,2020", SMALL, SMALL), "--header"),
        (lines_of("0,1", SMALL, SMALL), "--header"),
        (lines_of("unknown,4.01,1", SMALL, SMALL, FEW), "--header"),
        (["Saved:,2020-01-01,,", *lines_of("a,b,c,d", FEW, FEW, FEW, FEW)], "--skip"),
    ],
    ids=range(7),
)
def test_a_file_with_two_readings_is_not_guessed_at(run, tmp_path, lines, option):
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert option in run("fit t.csv -o t --epochs 1", status=1)


@pytest.mark.parametrize(
    ("lines", "n_rows"),
    [
        (lines_of("w,k,genotype", SMALL, FEW, ["0|1", "1|1"] * 20 + ["0|0"]), 41),
        (lines_of(",0,1", map(str, range(41)), FEW, FEW), 41),
        (["w", *SMALL[:20], '""', *SMALL[20:], '""'], 43),
        (lines_of("1,1,3", FEW, FEW, FEW), 42),
        (["k;n", *(f"{k};{n * n if n % 4 else ''}" for n, k in enumerate(FEW))], 41),
    ],
    ids=range(5),
)
def test_no_row_is_lost_or_gained_from_a_file_to_its_outputs(run, tmp_path, lines, n_rows):
    assert len(columns_read(run, tmp_path, lines)) >= lines[-1].count(",")
    run("impute t t.csv -o filled.csv")
    run(f"sample t -n {n_rows} -o drawn.csv")
    for name in "t.csv", "filled.csv", "drawn.csv":
        assert run(f"score t {name} --json")["rows"] == n_rows


def test_a_blank_last_column_does_not_shift_a_file_with_no_header(run, tmp_path):
    rows = [f"{1000 + n},{w},{k}" for n, (w, k) in enumerate(zip(SMALL, FEW, strict=True))]
    assert list(columns_read(run, tmp_path, rows)) == ["2", "3"]
    (tmp_path / "t.csv").write_text("\n".join(row[:-1] for row in rows))
    assert run("impute t t.csv -o out.csv --json")["filled"] == len(rows)


def test_a_models_labels_are_neither_missing_values_nor_a_header(run, tmp_path):
    X = pd.DataFrame({"region": ["NA", "EU", " Asia"] * 9, "size": ["big", "big", "small"] * 9})
    (rbm := RBM(2, visible="auto", n_iter=5, random_state=0).fit(X)).save("t")
    (tmp_path / "t.csv").write_text("EU,small\nNA,big\nAsia,big\n")
    rows = pd.DataFrame([["EU", "small"], ["NA", "big"], [" Asia", "big"]], columns=X.columns)
    assert run("score t t.csv --json")["log_likelihood"] == pytest.approx(rbm.score(rows))


def test_decimals_are_numbers_and_nested_columns_are_left_alone(run):
    prices, lists = [*map(Decimal, SMALL), None], [[2**53 + 1, None]] * 42
    pq.write_table(pa.table({"price": prices, "lists": lists}), "t.parquet")
    assert run("fit t.parquet -o t --epochs 1 --json")["columns"][0]["values"] == MEAN
    run("impute t t.parquet -o out.parquet")
    found = pq.read_table("out.parquet").to_pydict()
    assert found["lists"] == lists
    assert found["price"] == [*prices[:-1], pytest.approx(Decimal("4.02"), abs=Decimal("0.01"))]


def test_years_as_names_are_matched_by_name(run, tmp_path):
    columns_read(run, tmp_path, lines_of("2019,2020", SMALL, SMALL), "--header")
    assert run("score t t.csv --json")["rows"] == len(SMALL)
    (tmp_path / "t.csv").write_text("\n".join(lines_of("2020,2021", SMALL, SMALL)))
    assert "lacks the model's column '2019'" in run("score t t.csv --header", status=1)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_impute_reads_a_pipe(run, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert run("impute m pipe") == run("impute m clean.csv")


def test_impute_keeps_the_encoding_and_a_last_row_of_missing_values(run, tmp_path):
    rows = [["id", *NAMES], *([f"R{n}", *row] for n, row in enumerate([*ROWS, [""] * 4]))]
    (tmp_path / "t.csv").write_bytes(text_of(rows).encode("utf-16"))
    run("impute m t.csv --encoding utf-16 -o out.csv")
    run("impute m t.csv --encoding utf-16 -o out.parquet")
    for found in pd.read_csv("out.csv", encoding="utf-16"), pd.read_parquet("out.parquet"):
        assert list(found["id"]) == [row[0] for row in rows[1:]]
        assert found.notna().all(axis=None)


def test_impute_changes_no_observed_cell_of_a_parquet_file(run):
    X = pd.read_csv("clean.csv").rename(index="r{}".format).rename_axis("id")
    X["größe"] += 1 / 3e7
    X["account"] = pd.array([2**53 + 1] * 59 + [None], "Int64")
    pq.write_table(pa.table(X.reset_index()).replace_schema_metadata(), "plain.parquet")
    X.to_parquet("t.parquet")
    run("impute m plain.parquet -o out.parquet")
    run("impute m t.parquet -o out.csv")
    for table in pa_csv.read_csv("out.csv"), pq.read_table("out.parquet"):
        found = table.to_pandas(integer_object_nulls=True)
        for name, column in X.reset_index().items():
            assert found[name][column.notna()].tolist() == column.dropna().tolist()
        assert found.isna().sum(axis=0).sum() == 1


def test_drawn_numbers_keep_the_digits_that_matter(run, tmp_path):
    columns_read(run, tmp_path, ["time", *(f"{1.7e9 + n % 50 / 4}" for n in range(100))])
    drawn = pd.read_csv(io.StringIO(run("sample t -n 20")))
    np.testing.assert_allclose(drawn, load("t").sample(20, random_state=0), rtol=0, atol=1e-4)


def test_models_of_different_things_are_not_ranked(run):
    run("fit clean.csv -o cut --epochs 1 --type rating=gaussian")
    run("fit clean.csv -o less --epochs 1 --drop town")
    for command in "compare m {} clean.csv", "report m {} clean.csv -o page.html":
        assert "m and cut read column 'rating'" in run(command.format("cut"), status=1)
        assert "m and less have other columns" in run(command.format("less"), status=1)


def test_a_failed_fit_does_not_block_the_next(run):
    assert "diverged" in run("fit clean.csv -o new --method cd --learning-rate 1e16", status=1)
    run("fit clean.csv -o new --epochs 1")


def test_a_model_may_have_a_name_of_250_bytes(run):
    run("fit clean.csv --epochs 1 -o", name := "m" * 250)
    assert load(name).n_iter_ == 1


def test_a_model_too_large_for_memory_is_refused_before_it_is_made(run, tmp_path, monkeypatch):
    monkeypatch.setattr("rbmkit.core.memory.total_memory", lambda: 2**20)
    (tmp_path / "text").write_text("cats chase mice")
    for line in "fit clean.csv -o new --hidden 9000", "words fit text -o new --size 90000":
        assert "needs at least" in run(line, status=1)


def test_mistakes_are_caught_before_any_work(run):
    assert "in use" in run("fit clean.csv -o clean.csv", status=1)
    assert "nowhere/m: No such file" in run("fit clean.csv -o nowhere/m", status=1)
    assert "not an rbmkit model" in run("score clean.csv clean.csv", status=1)
    assert "--hidden" in run("fit clean.csv -o m --hidden 0", status=2)
    for option in "--encoding foo", "--delimiter ab", "-o out.xls", "-o out.parquet.gz":
        assert option.split()[0] in run(f"impute m clean.csv {option}", status=2)
    assert "--type names 'nope'" in run("fit clean.csv -o m --type nope=gaussian", status=1)
    assert "one of ['no', 'yes']" in run("sample m --given smokes=maybe", status=1)


def test_fit_says_how_it_read_each_column(run):
    columns = run("fit clean.csv -o m --epochs 1 --type rating=gaussian --drop town --json")[
        "columns"
    ]
    assert [(c["name"], c["type"], c["missing"]) for c in columns] == [
        ("größe", "ordinal", 1),
        ("smokes", "bernoulli", 1),
        ("rating", "gaussian", 1),
    ]


def test_sample_transform_and_compare_give_what_python_does(run):
    X, rbm = pd.read_csv("clean.csv"), load("m")
    drawn = rbm.sample(3, given={"town": "Łódź"}, random_state=0).round(5)
    assert run("sample m -n 3 --given town=Łódź --json") == drawn.to_dict("records")
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(run("transform m clean.csv"))), rbm.transform(X), atol=1e-6
    )
    run("fit clean.csv -o other --epochs 0")
    assert run("compare m other clean.csv --json")["difference"] == pytest.approx(
        rbm.score(X) - load("other").score(X)
    )


def test_names_and_labels_stay_text(run, tmp_path):
    name, label = "=<script>alert(1)</script>", "@$\\frac$<b>青"
    (tmp_path / "odd.csv").write_bytes(CLEAN.replace("town", name).replace("Köln", label).encode())
    run("fit odd.csv -o odd --epochs 2 --hidden 2")
    run("sample odd -n 50 -o drawn.csv")
    assert f"'{label}" in set(pd.read_csv("drawn.csv")[f"'{name}"])
    assert run("score odd drawn.csv --json")["rows"] == 50
    run("fit odd.csv -o other --epochs 1 --hidden 2")
    run("report odd other odd.csv -o page.html")
    page, tags, texts = HTMLParser(), [], []
    page.handle_starttag, page.handle_data = lambda *tag: tags.append(tag), texts.append
    page.feed((tmp_path / "page.html").read_text("utf-8"))
    assert name in texts
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert [dict(given)["src"][:5] for tag, given in tags if tag == "img"] == ["data:"] * 11


def test_advice_on_training_names_the_options(run, capsys):
    assert main(["fit", "clean.csv", "-o", "m", "--model", "bm", "--epochs", "2"]) == 0
    assert "Raise --epochs, or --weight-decay." in capsys.readouterr().err


def test_the_word_commands(run, tmp_path):
    (tmp_path / "text").write_text("cats chase mice\ndogs chase cats\n" * 50)
    run("words fit text -o w --size 16")
    assert run("words score w text --json")["perplexity"] < 1.5
    assert list(run("words next w -n 1 --json", "dogs chase")) == ["cats"]
    sentences = run("words sample w -n 40 --given dogs").splitlines()
    assert all(sentence.startswith("dogs") for sentence in sentences)
    assert max(set(sentences), key=sentences.count) == "dogs chase cats"
    run("words export w -o vectors.txt")
    assert (tmp_path / "vectors.txt").read_text().startswith("6 16\n")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"cats chase mice")[:-9])
    assert "cut.gz is damaged" in run("words score w cut.gz", status=1)
    assert "takes RBM" in run("sample w", status=1)


@pytest.mark.slow
def test_the_plain_program_imports_no_extra(run):
    program = "import sys, rbmkit.cli; rbmkit.cli.main(sys.argv[1:]); print(*sys.modules)"
    line = ["fit", "clean.csv", "-o", "m", "--epochs", "1"]
    done = subprocess.run(
        [sys.executable, "-c", program, *line], capture_output=True, encoding="utf-8", check=True
    )
    assert "100%" in done.stderr
    assert not {
        "dask",
        "distributed",
        "zarr",
        "torch",
        "triton",
        "matplotlib",
    } & set(done.stdout.split())


@pytest.mark.parametrize(("flag", "shown"), [("--help", "impute"), ("--version", __version__)])
def test_help_and_version_import_no_numerical_library(flag, shown):
    program = "import sys, rbmkit.cli; rbmkit.cli.main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program, flag], capture_output=True, encoding="utf-8", check=True
    )
    *lines, modules = done.stdout.splitlines()
    assert shown in " ".join(lines).split()
    assert not {"numpy", "scipy", "pandas", "sklearn", "narwhals"} & set(modules.split())
