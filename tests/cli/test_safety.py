"""Nothing is destroyed, and what is past a limit is refused before it is held."""

import gzip
import os
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from rbmkit import load
from rbmkit.io import sources
from tests.cli.test_tables import TABLE, read

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture
def files(run):
    for name in "t.csv", "test.csv", "notes":
        TABLE.to_csv(name, index=False)
    Path("text").write_text("cats chase mice\n" * 9)
    run("fit t.csv")
    run("fit t.csv -o other --epochs 0")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "fit t.csv -o test.csv",
        "fit t.csv -o new.csv",
        "fit t.csv -o notes",
        "fit t.csv -o new.rbm --report test.csv",
        "fit t.csv -o new.rbm --report notes",
        "words fit text -o test.csv",
        "report m t.csv -o test.csv",
        "report m t.csv -o other",
        "sample m -o other",
        "impute m t.csv -o other",
        "impute t.csv -o ./t.csv",
    ],
)
def test_an_output_replaces_only_a_file_of_its_own_kind(run, files, line):
    before = contents()
    run(line, 1)
    assert contents() == before


@posix_only
def test_a_read_only_file_stays(run, files):
    for name in "test.csv", "other":
        Path(name).chmod(0o444)
    before = contents()
    for line in "sample m -o test.csv", "fit t.csv -o other":
        assert "read-only" in run(line, 1)[1]
    with pytest.raises(PermissionError, match="read-only"):
        load("m").save("other")
    assert contents() == before


@posix_only
def test_a_log_that_is_open_for_appending_is_added_to(run, files):
    Path("log").write_text("earlier\n")
    expected = "earlier\n" + run("sample m")[0] * 2
    with open("log", "a") as log:
        line = [sys.executable, "-m", "rbmkit", "sample", "m", "-o", "/dev/stdout"]
        subprocess.run(
            line, stdout=log, check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        )
        run(f"sample m -o /dev/fd/{log.fileno()}")
        assert "file of its own" in run(f"fit t.csv -o /dev/fd/{log.fileno()}", 1)[1]
    assert Path("log").read_text("utf-8") == expected


@posix_only
def test_a_model_can_be_thrown_away(run, files):
    assert "log-likelihood" in run("fit t.csv -o /dev/null --epochs 1")[0]
    assert not Path("/dev/null.checkpoint").exists()


def write_bomb(name):
    Path(name).write_bytes(gzip.compress(b"a,b\n") + gzip.compress(b"0,1\n" * 2**22) * 20)


def write_workbook_bomb(name):
    with (
        zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.xml", "w") as member,
    ):
        for _ in range(17):
            member.write(bytes(2**24))


def write_sparse(name):
    with open(name, "w") as file:
        file.write("a,b\n" + "1,2\n" * 2**20)
        file.truncate(2**32 + 1)


PAST_A_LIMIT = {
    "rows.csv.gz": (write_bomb, "unpacks to more than 128 MiB"),
    "bomb.xlsx": (write_workbook_bomb, "unpacks to more than 128 MiB"),
    "huge.csv": (write_sparse, "more than 4 GiB"),
    "line.csv": ("a,b\n" + "x" * (2**24 + 1), "Line 2 of line.csv has more than 16,777,216"),
    "cell.csv": ("a,b\n1," + "x" * (2**20 + 1), "Line 2 of cell.csv has a cell of more than"),
    "ragged.csv": ("a,b\n" + "1,2\n" * 9999 + "," * 10**5, "Line 10,001 of ragged.csv has 100,001"),
    "wide.fasta": (">a\n" + "A" * 10**5, "has 100,000 columns"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_in_little_memory(run, name):
    content, message = PAST_A_LIMIT[name]
    content(name) if callable(content) else Path(name).write_text(content)
    tracemalloc.start()
    try:
        assert message in run(f"fit {name}", 1)[1]
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_a_refusal_does_not_wait_for_the_estimators():
    Path("a.fasta").write_text("".join(f">s{k}\n{'MKVLEF' * 9000}\n" for k in range(2)))
    program = "import sys, rbmkit.cli; rbmkit.cli.main(sys.argv[1:]); print(*sys.modules)"
    line = [sys.executable, "-c", program, "fit", "a.fasta", "-o", "m", "--model", "bm"]
    done = subprocess.run(line, capture_output=True, encoding="utf-8", check=True)
    assert "Training this model needs at least" in done.stderr
    assert "sklearn" not in done.stdout.split()


def test_a_large_compressed_file_that_is_no_bomb_is_read(monkeypatch):
    monkeypatch.setattr(sources, "ANY_UNPACKED_BYTES", 100)
    TABLE.to_csv("t.csv.gz", index=False)
    assert len(read("t.csv.gz")) == len(TABLE)


def test_a_long_cell_is_a_cell():
    TABLE.assign(city=["9" * 200_000, "x" * 200_000, *TABLE.city[2:]]).to_csv("t.csv", index=False)
    assert len(read().city[1]) == 200_000


@pytest.mark.parametrize("far", ["Z1048576", "XFD1048576"])
def test_a_far_cell_with_only_a_format_adds_nothing_to_a_workbook(run, far):
    book = openpyxl.Workbook()
    for row in [["a", "b"], *([k % 3 or None, k % 5] for k in range(30))]:
        book.active.append(row)
    book.active[far].number_format = "0.0"
    book.save("t.xlsx")
    assert read("t.xlsx").shape == (30, 2)
    run("fit t.xlsx")
    assert "Filled 10 cells" in run("impute m t.xlsx -o out.xlsx")[1]


def test_numpys_memory_error_is_told_whole(run, files, monkeypatch):
    monkeypatch.setattr(
        "rbmkit.BoltzmannMachine.sample", lambda *_, **__: np.empty(840 * 2**50, np.uint8)
    )
    assert "Unable to allocate 840. PiB for an array" in run("sample m", 1)[1]
