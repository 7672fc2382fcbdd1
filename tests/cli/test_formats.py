"""A file is read as what it is, or the command stops with the true cause."""

import bz2
import gzip
import json
import lzma
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmkit import RBM, load
from rbmkit.data.schema import Schema
from tests.cli.test_tables import TABLE, N, read
from tests.cli.test_untouched import generated

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
ROWS = [
    "".join(np.array(list("ACDEFGHIKLMNPQRSTVWY-"))[(n + n * np.arange(12)) % 21])
    for n in range(30)
]
FASTA = "".join(f">s{k}\n{row}\n" for k, row in enumerate(ROWS))
BLOCK = "".join(f"s{k}  {row}\n" for k, row in enumerate(ROWS))


def columns_of(run, line):
    return {own["name"]: own["values"] for own in json.loads(run(f"{line} --json")[0])["columns"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.fasta.xz", lzma.compress(FASTA.encode())),
        ("a.a3m.bz2", bz2.compress(FASTA.encode())),
        ("a.txt", FASTA.encode("utf-16")),
        ("family", f"# STOCKHOLM 1.0\n#=GF CC a, b\n{BLOCK}//\n".encode()),
        ("a.aln", f"CLUSTAL O(1.2.4)\n\n{BLOCK}".encode()),
        ("a.txt.gz", gzip.compress("\n".join(ROWS).encode())),
    ],
    ids=range(6),
)
def test_an_alignment_is_known_by_its_content(run, name, content):
    Path("plain.fasta").write_text(FASTA)
    Path(name).write_bytes(content)
    assert run(f"fit {name}")[0] == run("fit plain.fasta")[0]
    assert load("m").n_features_in_ == 12


@pytest.mark.parametrize(
    "text", [">50K,age\n" + "a,1\nb,2\n" * 9, "department\n" + "accounting\nproduction\n" * 9]
)
def test_a_table_that_resembles_an_alignment_is_a_table(text):
    Path("t.csv").write_text(text)
    assert list(read()) == text.partition("\n")[0].split(",")


@pytest.mark.parametrize("ending", ["dta", "feather", "parquet.gz", "xlsx.xz"])
def test_other_formats_give_the_model_of_the_csv_file(run, ending):
    X = TABLE.assign(city=TABLE.city.mask(N == 3, ""), pay=TABLE.pay.mask(N == 5))
    X.to_csv("t.csv", index=False)
    X.to_stata("t.dta", write_index=False, version=118)
    X.replace("", None).to_feather("t.feather")
    Path("t.parquet.gz").write_bytes(gzip.compress(X.replace("", None).to_parquet()))
    X.to_excel("t.xlsx", index=False)
    Path("t.xlsx.xz").write_bytes(lzma.compress(Path("t.xlsx").read_bytes()))
    assert run(f"fit t.{ending}")[0] == run("fit t.csv")[0]
    run(f"impute m t.{ending} -o out.csv")
    assert Path("out.csv").read_text("utf-8") == run("impute m t.csv")[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.arff", b"@relation a\n", "ARFF"),
        ("t.sav", b"$FL2", "SPSS"),
        ("t.csv.zip", b"PK", "an archive"),
        ("t.csv", gzip.compress(b"a,b\n1,2\n" * 99), "is compressed or binary"),
        ("t.csv", bytes(range(256)), "is not text"),
        ("t.csv.xz", lzma.compress(b"a,b\n1,2\n")[:-9], "damaged"),
        ("t.csv.bz2", b"a,b\n1,2\n", "damaged"),
        ("t.xlsx", b"a,b\n1,2\n", "damaged"),
        ("t.dta", b"a,b\n1,2\n", "cannot be read as Stata"),
        ("t.parquet", b"a,b\n1,2\n", "cannot be read as Parquet"),
        ("t.npy", b"a,b\n1,2\n", "no plain array"),
        ("t.csv", b'a,b\n1,"2\n3,4\n', "Line 2 of t.csv has a broken quotation"),
    ],
    ids=range(12),
)
def test_a_file_that_is_not_read_is_called_what_it_is(run, name, content, cause):
    Path(name).write_bytes(content)
    assert cause in run(f"fit {name}", 1)[1]


def test_rows_of_bits_with_no_delimiter_are_columns():
    bits = N[:, None] * 73 >> np.arange(12) & 1
    np.savetxt("states.dat", bits, "%d", "")
    np.testing.assert_array_equal(read("states.dat"), bits)


@pytest.mark.parametrize(
    ("encoding", "towns"), [("cp1251", ["Москва", "Тверь"]), ("cp932", ["東京", "大阪"])]
)
def test_an_encoding_beyond_the_west_is_found(run, encoding, towns):
    TABLE.assign(city=towns * 20).to_csv("t.csv", index=False, encoding=encoding)
    assert f"has '{towns[0]}'" in run("fit t.csv")[1]
    assert set(load("m").categories_[0]) == set(towns)


def test_a_qualtrics_export_gives_its_answers_and_nothing_about_the_person(run):
    X = pd.DataFrame(
        {"IPAddress": [f"198.51.100.{n % 9}" for n in N], "LocationLatitude": N % 4 + 0.5}
    )
    X = X.assign(mail=[f"p{n % 3}@example.org" for n in N], Q1=N % 5, Q2=TABLE.city)
    headers = [[f"What is {name}?" for name in X], [json.dumps({"ImportId": name}) for name in X]]
    pd.concat([pd.DataFrame(headers, columns=X.columns), X]).to_csv("t.csv", index=False)
    assert "Read 40 rows" in run("fit t.csv")[1]
    assert list(load("m").feature_names_in_) == ["Q1", "Q2"]


SUMMARIES = {
    "All": "sum", "Mean": "mean", "Average": "mean", "SD": "std", "Std. Dev.": "std", "N": "count",
    "Median": "median", "Max": "max", "min": "min", "Köln average": "mean", "Grand Total": "sum",
}  # fmt: skip


@generated
@given(
    st.lists(st.sampled_from(list(SUMMARIES)), min_size=1, max_size=4, unique=True), st.booleans()
)
def test_a_summary_row_is_never_trained_on_and_never_dropped_in_silence(capsys, labels, is_above):
    rows = [[label, *TABLE[["age", "pay"]].agg(SUMMARIES[label]).round(1)] for label in labels]
    parts = [TABLE, pd.DataFrame(rows, columns=TABLE.columns)]
    pd.concat(parts[:: -1 if is_above else 1]).to_csv("t.csv", index=False)
    capsys.readouterr()
    try:
        X, message = read(), ""
    except ValueError as error:
        X, message = read(summaries="skip"), str(error)
    assert "--summaries skip" in message or {SUMMARIES[label] for label in labels} == {"sum"}
    assert X.to_dict("list") == TABLE.to_dict("list")
    assert "is skipped" in capsys.readouterr().err
    n_doubtful = sum(SUMMARIES[label] != "sum" for label in labels)
    assert len(TABLE) + n_doubtful <= len(read(summaries="keep")) <= len(TABLE) + len(labels)


@pytest.mark.parametrize("label", ["Average", "Mean", "Subtotal", "Group {} Average"])
def test_the_means_of_groups_stop_the_command(run, label):
    parts = []
    for k, group in TABLE.groupby(N // 10):
        parts += [
            group,
            pd.DataFrame(
                [[label.format(k), group.age.mean(), group.pay.mean()]], columns=group.columns
            ),
        ]
    pd.concat(parts).to_csv("t.csv", index=False)
    assert "Line 12, 23, 34, 45 of t.csv may be a summary" in run("fit t.csv", 1)[1]


def test_a_last_row_of_means_with_no_label_stops_the_command(run):
    X = TABLE[["age", "pay"]].assign(kids=N % 4)
    pd.concat([X, X.mean().round(2).to_frame().T]).to_csv("t.csv", index=False)
    assert "Line 42 of t.csv may be a summary" in run("fit t.csv", 1)[1]


@pytest.mark.parametrize(
    "labels",
    [
        ["Poor", "Average", "Good", "Good"] * 10,
        [*(f"S{n}" for n in range(20)), "SD", "Max", "Mean Girls", *(f"T{n}" for n in range(17))],
    ],
    ids=["ratings", "names"],
)
def test_labels_that_only_resemble_summaries_are_data(labels):
    TABLE.assign(city=labels).to_csv("t.csv", index=False)
    assert len(read()) == len(TABLE)


def test_a_labelled_row_of_formulas_is_surely_a_summary():
    book = openpyxl.Workbook()
    for row in [
        list(TABLE),
        *TABLE.to_numpy().tolist(),
        ["Mean", "=AVERAGE(B2:B41)", "=AVERAGE(C2:C41)"],
        ["Total", 5, "=SUM(C2:C41)"],
    ]:
        book.active.append(row)
    book.save("t.xlsx")
    assert read("t.xlsx").to_dict("list") == TABLE.to_dict("list")


def test_an_empty_row_is_named_even_at_the_end(capsys):
    Path("t.csv").write_text(TABLE.to_csv(index=False) + ",,\n", "utf-8")
    assert len(read()) == len(TABLE)
    assert "Line 42 is empty" in capsys.readouterr().err


READERS = {
    "o.csv": pd.read_csv,
    "o.csv.xz": pd.read_csv,
    "o.tsv.bz2": lambda name: pd.read_csv(name, sep="\t"),
    "o.json": pd.read_json,
    "o.xlsx": pd.read_excel,
    "o.parquet": pd.read_parquet,
    "o.feather": pd.read_feather,
}


@pytest.mark.parametrize("name", READERS)
def test_an_outputs_ending_is_honoured(run, name):
    TABLE.to_csv("t.txt", sep="\t" if "csv" in name else ";", index=False)
    run("fit t.txt")
    run(f"impute m t.txt -o {name}")
    assert READERS[name](name).to_dict("list") == TABLE.to_dict("list")
    run(f"sample m -n 3 -o {name}")
    assert READERS[name](name).shape == (3, 3)


@pytest.mark.parametrize(
    "name", ["o.dta", "o.sav", "o.xlsm", "o.sto", "o.aln", "o.rbm", "o.xlsx.gz", "o.foo"]
)
def test_an_ending_that_is_not_written_is_refused(run, name):
    TABLE.to_stata("t.dta", write_index=False, version=118)
    run("fit t.dta")
    for command in "impute m t.dta", "sample m", "score m t.dta", "transform m t.dta":
        assert "End it in" in run(f"{command} -o {name}", 2)[1]
    assert not Path(name).exists()


def test_the_columns_are_typed_once_and_held_out_rows_shape_no_bin(run, monkeypatch):
    calls, learn = [], Schema.learn.__func__
    counted = classmethod(lambda *given, **named: calls.append(1) or learn(*given, **named))
    monkeypatch.setattr(Schema, "learn", counted)
    TABLE.assign(city=[f"c{n // 3}" for n in N]).to_csv("t.csv", index=False)
    run("fit t.csv --holdout 0.8")
    run("impute t.csv --max-time 0.05")
    assert len(calls) == 2
    assert len(load("m").categories_[0]) == 14
    assert len(load("m").bin_edges_[2]) < 3


@pytest.mark.parametrize("device", ["dask", "cuda"])
def test_a_model_of_another_device_is_used_on_this_one(run, device):
    rbm = RBM(2, n_iter=1, random_state=0).fit(np.eye(4))
    rbm.save("here")
    rbm.set_params(device=device).save("there")
    assert run("sample there")[0] == run("sample here")[0]


@pytest.mark.parametrize("label", ["WT+Vehicle1", "+ABCDEFGH-", "~{<:Ky2;S{#~}"])
def test_ascii_is_never_a_seven_bit_encoding_of_something_else(label):
    TABLE.assign(x=np.where(N % 2, label, "control")).to_csv("t.csv", index=False)
    assert set(read().x) == {label, "control"}


def test_words_in_capitals_are_no_sequences():
    Path("t.txt").write_text("SUBSCRIBED\nAUTHORIZED\n" * 20)
    assert read("t.txt", header=False).shape == (40, 1)
    assert read("t.txt").shape[1] == 1


@pytest.mark.parametrize(("name", "row"), [("a.fasta", "GAGAGSGAGAGY"), ("a.faa", "ACGTACGTACGS")])
def test_amino_acids_that_are_also_codes_of_bases_are_kept(run, name, row):
    Path(name).write_text("".join(f">s{k}\n{row[k % 12 :]}{row[: k % 12]}\n" for k in range(30)))
    run(f"fit {name}")
    assert run(f"impute m {name}")[0] == Path(name).read_text()


def test_a3m_in_another_format_is_aligned_and_keeps_its_insertions(run):
    Path("a.a3m").write_text(FASTA + f">long\n{ROWS[1][:4]}kk{ROWS[1][4:]}\n")
    run("fit a.a3m")
    run("impute m a.a3m -o out.fasta")
    rows = Path("out.fasta").read_text().split()[1::2]
    assert rows[1] == f"{ROWS[1][:4]}..{ROWS[1][4:]}"
    assert rows[-1] == f"{ROWS[1][:4]}kk{ROWS[1][4:]}"


@pytest.mark.parametrize(("head", "base"), [("# spins\n", 2), ("bits\n", 2), ("", 3)])
def test_packed_digits_are_columns_under_a_title_too(head, base):
    rows = (np.base_repr(k * 97, base).zfill(13) for k in range(40))
    Path("t.txt").write_text(head + "\n".join(rows))
    assert read("t.txt").shape == (40, 13)


def test_keeping_a_doubtful_row_keeps_no_sure_total():
    X = pd.DataFrame({"kind": np.where(N == 7, "Total", "a"), "x": N % 9 + 1, "y": N % 5 + 1})
    X.loc[len(X)] = ["Total", X.x.sum(), X.y.sum()]
    X.to_csv("t.csv", index=False)
    assert len(read(summaries="keep")) == len(N)
