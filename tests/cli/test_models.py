"""The command on deep and fully visible models, and on alignments."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from rbmkit import load
from rbmkit.cli import main
from rbmkit.estimators.inspection import method_of
from rbmkit.sequences import read_alignment, sequence_weights, write_fasta
from tests.sequences.test_sequences import family  # noqa: F401
from tests.typed_truth import table, with_missing


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, family):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    table("bcc").to_csv("t.csv", index=False)
    write_fasta(pd.concat([family, family[:100]], ignore_index=True), "a.fasta.gz")

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--model dbm --hidden 4,3 --epochs 3", "DBM"),
        ("--model dbn --hidden 4,3,2 --epochs 3", "DBN"),
        ("--model bm --l1 ebic", "BoltzmannMachine"),
        ("--model bm --hidden auto --epochs 3", "BoltzmannMachine"),
        ("--hidden-type drelu --hidden 2 --epochs 3 --l1 0.01", "RBM"),
    ],
)
def test_each_model_is_fitted_scored_sampled_compared_and_reported(run, options, name, tmp_path):
    run(f"fit t.csv -o m.rbm -q --report r.html {options}")
    assert type(model := load("m.rbm")).__name__ == name
    assert not list(tmp_path.glob("*.checkpoint"))
    score = json.loads(run("score m.rbm t.csv --json").out)["log_likelihood"]
    assert score == pytest.approx(model.score(pd.read_csv("t.csv")))
    assert pd.read_csv(io.StringIO(run("sample m.rbm -n 4").out)).shape == (4, 3)
    run("fit t.csv -o plain.rbm -q --hidden 2 --epochs 1")
    assert json.loads(run("compare m.rbm plain.rbm t.csv --json").out)["reliable"]


@pytest.mark.parametrize("data", ["t.csv", "a.fasta.gz"])
@pytest.mark.parametrize("option", ["--l1 ebic", "--method mean_field"])
def test_a_value_that_only_a_machine_takes_chooses_it(run, data, option):
    run(f"fit {data} -o chosen.rbm -q --holdout 0 {option}")
    run(f"fit {data} -o named.rbm -q --holdout 0 {option} --model bm")
    assert np.array_equal(load("chosen.rbm").couplings_, load("named.rbm").couplings_)


def test_a_deep_model_transforms_to_a_layer_and_only_a_machine_imputes(run):
    with_missing(table("bcc"), 0.2).to_csv("holes.csv", index=False, na_rep="NaN")
    for kind in ("dbm", "dbn"):
        run(f"fit t.csv -o {kind}.rbm -q --model {kind} --hidden 4,3 --epochs 1")
    assert run("transform dbn.rbm t.csv").out.startswith("dbn0,dbn1,dbn2\n")
    assert run("transform dbm.rbm t.csv --layer 1").out.startswith("dbm0,dbm1,dbm2,dbm3\n")
    assert pd.read_csv(io.StringIO(run("impute dbm.rbm holes.csv").out)).notna().all(axis=None)
    assert "takes RBM, BoltzmannMachine or DBM" in run("impute dbn.rbm holes.csv", 1).err
    assert "takes RBM or BoltzmannMachine" in run("couplings dbm.rbm", 1).err


def test_a_machine_transforms_if_it_has_hidden_units(run):
    run("fit t.csv -o m.rbm -q --model bm --hidden 2 --epochs 1")
    assert run("transform m.rbm t.csv").out.startswith("boltzmannmachine0,boltzmannmachine1\n")
    run("fit t.csv -o m.rbm -q --model bm")
    assert "has no hidden units" in run("transform m.rbm t.csv", 1).err


@pytest.mark.slow
def test_an_alignment_is_weighed_fitted_sampled_and_its_couplings_listed(run):
    told = run("fit a.fasta.gz -o m.rbm -q --model bm --identity 1 --report r.html").err
    X, model = read_alignment("a.fasta.gz"), load("m.rbm")
    assert f"count as {sequence_weights(X, 1).sum():.0f} sequences" in told
    assert method_of(model) == "pseudolikelihood"
    score = json.loads(run("score m.rbm a.fasta.gz --json").out)["log_likelihood"]
    assert score == pytest.approx(model.score(X))
    pairs = pd.read_csv(io.StringIO(run("couplings m.rbm --top 2 --min-separation 5").out))
    assert set(zip(pairs.i, pairs.j, strict=True)) == {(1, 8), (2, 7)}
    assert pairs.strength[0] == pytest.approx(model.coupling_strengths().max())
    lines = run("sample m.rbm -n 3 --given 2=C").out.splitlines()
    assert lines[::2] == [">sequence_1", ">sequence_2", ">sequence_3"]
    assert all(len(line) == 8 and line[1] == "C" for line in lines[1::2])
    run("sample m.rbm -n 3 -o s.fa")
    assert read_alignment("s.fa").shape == (3, 8)
    write_fasta(X[:2].mask(np.eye(2, 8, dtype=bool)), "holes.fa")
    filled = run("impute m.rbm holes.fa").out.splitlines()
    assert filled[0] == ">sequence_1"
    assert "N" not in filled[1]
    run("fit a.fasta.gz -o r.rbm -q --hidden-type drelu --hidden 2 --epochs 2 --report r.html")
    assert run("transform r.rbm a.fasta.gz").out.startswith("rbm0,rbm1\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hidden 4,3", "use --model dbm"),
        ("--model dbm --hidden 4,x", "such as 500,1000"),
        ("--model bm --hidden 4,3", "one hidden layer"),
        ("--model dbm --hidden auto", "takes no --hidden auto"),
        ("--model dbn --method cd", "takes no --method"),
        ("--model dbm --hidden-type drelu", "takes no --hidden-type"),
        ("--model rbm --l1 ebic", "needs --model bm"),
    ],
)
def test_an_option_that_the_model_lacks_is_refused(run, options, message):
    assert message in run(f"fit t.csv -o m.rbm {options}", 2).err
