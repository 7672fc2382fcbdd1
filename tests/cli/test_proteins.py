"""From an alignment to residues, mutants and the files of other programs."""

import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rbmkit import load
from rbmkit.sequences import mutant_scores
from tests.sequences.conftest import COLUMNS, RESIDUES, family_text

FIT = "fit a.a3m -o m.rbm --model bm --holdout 0 -q"
NAMES = ["L104K", "L104K:Q115D", "W108A"]


@pytest.fixture
def table_of(run):
    Path("a.a3m").write_text(family_text())
    run(FIT)
    return lambda line: pd.read_csv(io.StringIO(run(line)[0]))


def test_couplings_are_numbered_by_the_focus(run, table_of):
    def best(options=""):
        return list(table_of(f"couplings m.rbm --top 1 {options}").drop(columns="strength").iloc[0])

    assert best() == [104, 115, "L", "Q", 2, 12]
    assert best("--columns") == [2, 12]
    assert run("couplings m.rbm --top 1 --format evcouplings")[0].startswith("104 L 115 Q ")
    run("couplings m.rbm --top 1 -o top.rr")
    assert Path("top.rr").read_text().endswith("\n4 15 0 8 1.000000\nEND\n")
    assert "The focus is P2/7-21" in run(f"{FIT} --focus P2 --drop 1 --ambiguous gap")[1]
    assert best() == [8, 18, "K", "D", 2, 12]


def test_all_single_mutants_are_listed_by_name(table_of):
    found = table_of("mutations m.rbm")
    assert len(found) == 14 * 19
    assert list(found.iloc[0, :4]) == ["V103A", 103, "V", "A"]
    assert_allclose(found.score, mutant_scores(load("m.rbm"), found), atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "mutant,DMS_score\n" + "".join(f"{name},0.5\n" for name in NAMES),
        "score;variant\r\n" + "".join(f"0,5;{name}\r\n" for name in NAMES),
        "mutant\n" + "\n".join(NAMES),
        "\n \n".join(NAMES),
        "mutant,DMS_score\nL104K,<0.1\nL104K:Q115D,0.5\nW108A,0.7\n",
        "".join(f"{name},{k}\n" for k, name in enumerate(NAMES)),
    ],
    ids=["proteingym", "semicolons", "one column", "list", "a word first", "no header"],
)
def test_a_table_of_names_comes_back_with_their_scores(table_of, text):
    Path("t.csv").write_text(text, newline="")
    found = table_of("mutations m.rbm t.csv")
    assert list(found.iloc[:, -1]) == pytest.approx(list(mutant_scores(load("m.rbm"), NAMES)))
    assert NAMES in found.T.to_numpy().tolist()


@pytest.mark.parametrize("format", ["plmc a.a3m", "plmc", "adabmdca", "rbmkit"])
def test_a_converted_model_scores_mutants_alike(run, table_of, format):
    run(f"convert m.rbm -o other --format {format}")
    Path("wild.fa").write_text(">P1/101-118\nmkVLA-DEWgsHPYFQRCN\n")
    found = table_of("mutations other" + " --sequence wild.fa" * (format == "adabmdca"))
    expected = table_of(f"mutations m.rbm --sequence {RESIDUES}")
    assert list(found.mutant) == list(expected.mutant)
    assert_allclose(found.score, expected.score, atol=1e-4)


def test_with_no_rows_held_out_there_is_no_log_z(run, monkeypatch):
    Path("a.a3m").write_text(family_text())
    monkeypatch.setattr("rbmkit.inference.cache.Inference.log_z", None)
    out, err = run(f"{FIT} --json")
    assert json.loads(out).keys() == {"model", "held_out", "columns"}
    assert "not scored" in err


def test_a_long_protein_keeps_no_checkpoint(run, monkeypatch):
    Path("a.a3m").write_text(family_text())
    monkeypatch.setattr("rbmkit.cli.learning.MAX_CHECKPOINT_COUPLINGS", 1000)
    monkeypatch.setattr("rbmkit.persistence.checkpoints.Checkpoint.save", None)
    assert "keeps no checkpoint" in run(FIT)[1]


def test_wrong_inputs_are_named(run, table_of):
    Path("t.csv").write_text("a,b\n1,2\n3,4\n")
    assert "are for alignments" in run("fit t.csv --focus a", 1)[1]
    assert "no columns of names" in run("mutations m.rbm t.csv", 1)[1]
    assert "in use" in run("convert m.rbm -o m.rbm --format plmc", 1)[1]
    assert "own columns" in run("couplings m.rbm --format casp --json", 2)[1]


def test_an_alignment_of_another_width_is_refused(run, table_of):
    run("convert m.rbm -o m.model --format plmc")
    assert "has 15 columns, and the model's alignment 14" in run("score m.model a.a3m", 1)[1]
    run("convert m.rbm -o m.dat --format adabmdca")
    Path("wide.fa").write_text(">a\nTVLA-DEWHPYFQRCN\n")
    for model in "m.rbm", "m.dat":
        assert "has 16 columns, and the model's alignment 15" in run(f"score {model} wide.fa", 1)[1]
    run(f"{FIT} --drop 15")
    assert len(table_of("score m.rbm a.a3m --rows")) == 402


@pytest.mark.parametrize("format", ["plmc", "adabmdca"])
def test_parameters_replace_only_parameters(run, table_of, format):
    assert "would be lost" in run(f"convert m.rbm -o a.a3m --format {format}", 1)[1]
    assert Path("a.a3m").read_text() == family_text()
    for _ in range(2):
        run(f"convert m.rbm -o params.dat --format {format}")
    content = Path("params.dat").read_bytes()
    for command in "mutations m.rbm", "couplings m.rbm --format evcouplings":
        assert "holds a model" in run(f"{command} -o params.dat", 1)[1]
    assert Path("params.dat").read_bytes() == content


def test_earlier_scores_are_kept(table_of):
    Path("t.csv").write_text("mutant,score,rbmkit_score\nL104L,1,2\n")
    found = table_of("mutations m.rbm t.csv").iloc[0].to_dict()
    assert found == {"mutant": "L104L", "score": 1, "rbmkit_score": 2, "rbmkit_score_2": 0}


def test_one_name_is_a_list(table_of):
    Path("t.txt").write_text("L104L\n")
    assert table_of("mutations m.rbm t.txt").to_dict("list") == {"mutant": ["L104L"], "score": [0]}


def test_a_wild_type_that_lacks_residues_of_its_range_is_doubted(run, table_of):
    Path("wild.fa").write_text(">P2/7-25\nVKAGDEWHPYFDRCN\n")
    assert "spans 19 residues" in run("mutations m.rbm --sequence wild.fa")[1]


def test_a_focus_with_an_unknown_residue_is_completed_by_the_option_that_the_error_names(run):
    Path("a.a3m").write_text(family_text().replace("DEWgs", "DEXgs"))
    run(FIT)
    assert re.search("'X' in column 7.*--sequence", run("mutations m.rbm", 1)[1])
    found = pd.read_csv(io.StringIO(run(f"mutations m.rbm --sequence {RESIDUES}")[0]))
    energies = load("m.rbm").free_energy([COLUMNS, COLUMNS.replace("W", "A")])
    score = found.set_index("mutant").score["W108A"]
    assert score == pytest.approx(energies[0] - energies[1], abs=1e-4)
