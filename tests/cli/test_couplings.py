"""The signs and the intervals of `rbmkit couplings`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd


def test_couplings_have_signs_the_labels_that_are_on_and_intervals(run, rng):
    a = rng.random(400) < 0.5
    b = a ^ (rng.random(400) < 0.2)
    c = b ^ (rng.random(400) < 0.8)
    table = {"a": np.where(a, "Yes", "No"), "b": b.astype(int), "c": c.astype(int)}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    run("fit t.csv -o m --model bm --l1 ebic --holdout 0")
    plain = pd.read_csv(io.StringIO(run("couplings m")[0])).set_index(["i", "j"])
    assert plain.weight["a", "b"] > 2 > -2 > plain.weight["b", "c"]
    assert plain.i_on["a", "b"] == "Yes"
    found = pd.read_csv(io.StringIO(run("couplings m t.csv --bootstrap 50 --top 2")[0]))
    assert ((found.low < found.weight) & (found.weight < found.high) & (found.selected == 1)).all()
    assert (found.high - found.low).between(0.5, 2.2).all()
    assert "Give both" in run("couplings m --bootstrap 50", status=2)[1]


def test_columns_with_no_order_have_no_labels_that_are_on(run, rng):
    rows = rng.choice(list("ACGU"), (100, 3))
    rows[:, 2] = rows[:, 0]
    Path("a.fa").write_text("".join(f">s{k}\n{''.join(row)}\n" for k, row in enumerate(rows)))
    run("fit a.fa -o m --model bm --holdout 0 --identity 0")
    found = pd.read_csv(io.StringIO(run("couplings m a.fa --bootstrap 40 --columns --top 1")[0]))
    assert list(found) == ["i", "j", "strength", "weight", "low", "high", "selected"]
    assert found.notna().all(axis=None)
