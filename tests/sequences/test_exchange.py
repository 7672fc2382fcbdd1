"""The files of plmc, EVcouplings, adabmDCA and CASP, against their layouts as spelled out here."""

import gzip
import struct
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import RBM, BoltzmannMachine
from rbmkit.sequences import (
    coupled_residues,
    mutant_scores,
    read_adabmdca,
    read_alignment,
    read_plmc,
    write_adabmdca,
    write_couplings,
    write_plmc,
)
from tests.sequences.conftest import COLUMNS, RESIDUES

PAIRS = list(combinations(range(4), 2))
FIELDS = np.float32(np.sin(np.arange(20)).reshape(4, 5))
BLOCKS = np.float32(np.cos(np.arange(150) ** 2).reshape(6, 5, 5))
ROWS = ["ACGU", "U-AA", "GGC-"]


def energy(row):
    codes = ["-ACGU".index(letter) for letter in row]
    coupled = sum(block[codes[i], codes[j]] for block, (i, j) in zip(BLOCKS, PAIRS, strict=True))
    return -FIELDS[range(4), codes].sum() - coupled


def plmc_bytes(target=b"ACGU", numbers=(11, 12, 15, 16)):
    header = struct.pack("<5i5f", 4, 5, 2, 1, 100, 0.2, 0.01, 16, 0, 2) + b".ACGU"
    focus = struct.pack("<3f", 1, 0, 1) + target + struct.pack("<4i", *numbers)
    arrays = np.full_like(FIELDS, 0.2), FIELDS, np.full_like(BLOCKS, 0.04), BLOCKS
    return header + focus + b"".join(array.tobytes() for array in arrays)


def adabmdca_text():
    letters = list(enumerate("-ACGU"))
    couplings = [
        f"J {i} {j} {a} {b} {block[k, m]}\n"
        for block, (i, j) in zip(BLOCKS, PAIRS, strict=True)
        for (k, a), (m, b) in product(letters, letters)
    ]
    return "".join(
        couplings + [f"h {i} {a} {FIELDS[i, k]}\n" for i in range(4) for k, a in letters]
    )


def test_plmcs_file_gives_its_energies_and_its_focus(tmp_path):
    (path := tmp_path / "a.model").write_bytes(plmc_bytes())
    model = read_plmc(path)
    assert_allclose(model.free_energy(ROWS), list(map(energy, ROWS)), atol=1e-5)
    expected = energy("ACGU") - energy("GCAU")
    assert_allclose(mutant_scores(model, "A11G:G15A"), [expected], atol=1e-5)
    assert_allclose(mutant_scores(model, "ACUUGU", "A11G:G15A"), [expected], atol=1e-5)
    path.write_bytes(plmc_bytes(b"....", (1, 2, 3, 4)))
    with pytest.raises(ValueError, match="no focus"):
        mutant_scores(read_plmc(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (plmc_bytes()[:-4], "cut short"),
        (struct.pack("<2i", 60_000, 21) + plmc_bytes()[8:], "header implies"),
        (plmc_bytes(numbers=(4, 3, 2, 1)), "out of order"),
        (plmc_bytes()[:-4] + struct.pack("<f", np.nan), "NaN"),
        (adabmdca_text().encode(), "not a file of plmc"),
    ],
    ids=["short", "huge", "falling", "nan", "text"],
)
def test_a_faulty_file_of_plmc_is_refused(content, message, tmp_path):
    (tmp_path / "a.model").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_plmc(tmp_path / "a.model")


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_file_for_plmc_has_the_focus_its_scores_and_the_frequencies(
    potts, family_file, has_rows, tmp_path
):
    X = read_alignment(family_file)
    write_plmc(potts, path := tmp_path / "a.model", *[X, np.ones(len(X))] * has_rows)
    assert_allclose(mutant_scores(read_plmc(path)), mutant_scores(potts), atol=1e-4)
    content = path.read_bytes()
    n_columns, n_letters, n_rows, n_skipped = struct.unpack_from("<4i", content)
    assert (n_columns, n_letters, n_rows, n_skipped) == (14, 21, len(X) if has_rows else 1, 0)
    assert content[40:61] == b"-ACDEFGHIKLMNPQRSTVWY"
    rest = content[61 + 4 * n_rows :]
    assert rest[:14].decode() == COLUMNS.replace("-", "")
    assert struct.unpack_from("<14i", rest, 14)[5:7] == (108, 111)
    singles, _, pairs = np.split(np.frombuffer(rest[5 * 14 :], "<f4"), [14 * 21, 2 * 14 * 21])
    counted = pd.crosstab(X[1], X[2], dropna=False, normalize=True).to_numpy()
    assert_allclose(singles[:21], counted.sum(axis=1), atol=0.003)
    expected = counted if has_rows else np.outer(singles[:21], singles[21:42])
    assert_allclose(pairs[: 21 * 21].reshape(21, 21), expected, atol=1e-6)


@pytest.mark.parametrize(
    "spell",
    [
        str.encode,
        lambda text: ("# a comment\n\n" + text.replace(" ", "\t ")).encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_adabmdcas_file_gives_its_energies(spell, tmp_path):
    (path := tmp_path / "params.dat.gz").write_bytes(gzip.compress(spell(adabmdca_text())))
    assert_allclose(read_adabmdca(path).free_energy(ROWS), list(map(energy, ROWS)), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (adabmdca_text().partition("h 0")[0], "cut short"),
        (adabmdca_text().partition("h 3 G")[0], "cut short"),
        (adabmdca_text().partition("h 3")[0], "Line 51 .* 'J 0 3 - -"),
        ("J 0 1 A A nan\n" + adabmdca_text(), "Line 1 "),
        ("J 0 1 0 1 0.5\nh 0 0 1\nh 0 1 1\nh 1 0 1\nh 1 1 1\n", "numbers for letters"),
    ],
    ids=["no fields", "within a column", "no last column", "nan", "numbers"],
)
def test_a_faulty_file_of_adabmdca_is_refused(text, message, tmp_path):
    (tmp_path / "a.dat").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_adabmdca(tmp_path / "a.dat")


def test_a_file_for_adabmdca_has_its_lines_whatever_the_order_of_the_letters(tmp_path):
    (path := tmp_path / "a.dat").write_text(adabmdca_text())
    model = read_adabmdca(path)
    order = np.arange(20).reshape(4, 5)[:, ::-1].ravel()
    turned = BoltzmannMachine.from_params(
        model.couplings_[order][:, order], model.intercept_[order], categories=["UGCA-"] * 4
    )
    write_adabmdca(turned, path)
    found, expected = (
        [line.rsplit(" ", 1) for line in text.splitlines()]
        for text in (path.read_text(), adabmdca_text())
    )
    assert [head for head, _ in found] == [head for head, _ in expected]
    assert_array_equal(*(np.float32([x for _, x in lines]) for lines in (found, expected)))


@pytest.mark.parametrize("write", [write_plmc, write_adabmdca])
def test_only_a_potts_model_of_an_alignment_is_written(write, tmp_path):
    with pytest.raises(ValueError, match="no hidden units"):
        write(RBM(2, n_iter=0).fit(ROWS), tmp_path / "a")
    with pytest.raises(ValueError, match="do not share an alphabet"):
        write(BoltzmannMachine(n_iter=0).fit(np.eye(3)), tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_evcouplings_list_has_its_six_columns(potts, tmp_path):
    write_couplings(potts, tmp_path / "ECs.txt", "evcouplings")
    found = pd.read_csv(tmp_path / "ECs.txt", sep=" ", names=["i", "A_i", "j", "A_j", "fn", "cn"])
    assert list(found.iloc[0, :4]) == [104, "L", 115, "Q"]
    assert found.fn[0] == pytest.approx(potts.coupling_strengths(corrected=False)[1, 11], abs=1e-5)
    assert_allclose(found.cn, coupled_residues(potts).strength, atol=1e-5)


def test_casps_file_counts_within_its_sequence_and_scores_from_0_to_1(potts, tmp_path):
    write_couplings(potts, tmp_path / "a.rr", "casp", min_separation=5)
    lines = (tmp_path / "a.rr").read_text().splitlines()
    assert lines[:2] == ["PFRMAT RR", "TARGET P1/101-118"]
    assert lines[5:8] == ["MODEL 1", RESIDUES, "4 15 0 8 1.000000"]
    assert lines[-1] == "END"
    scores = [float(line.split()[4]) for line in lines[7:-1]]
    assert scores == sorted(scores, reverse=True)
    assert scores[-1] >= 0
