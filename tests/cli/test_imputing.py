"""``rbmkit impute`` with no model, and what it and the report say about each column."""

import json
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

from rbmkit import RBM, plot
from rbmkit.cli import main
from rbmkit.cli.differences import differences


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = rng.integers(0, 300, 400)
    return pd.DataFrame(
        {
            "id": np.arange(400),
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y"),
            "price": [f"${x:.2f}" for x in days + rng.normal(50, 5, 400)],
            "<b>season": np.where(days < 150, "early", "late"),
            "noise": rng.normal(0, 10, 400).round().astype(int).astype(str),
        }
    )


def test_impute_needs_no_model_and_says_how_well_it_fills(table, rng, capsys):
    is_hidden = (rng.random(table.shape) < 0.1) & (table.columns != "id")
    table.mask(is_hidden).to_csv("t.csv", index=False)
    assert main(["impute", "t.csv", "-o", "out.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    filled = pd.read_csv("out.csv", dtype=str)
    assert filled.mask(is_hidden).equals(table.astype(str).mask(is_hidden))
    assert filled.price.str.fullmatch(r"\$\d+\.\d\d").all()
    assert pd.to_datetime(filled.day, format="%d.%m.%Y").notna().all()
    day, price, season, noise = json.loads(out)["columns"]
    assert day["baseline"] == pytest.approx(86_400 * 300 / 12**0.5, rel=0.3)
    assert all(own["error"] < own["baseline"] / 2 for own in (day, price, season))
    assert noise["error"] == pytest.approx(10, rel=0.3)
    assert "no better than that for 'noise'." in err


def test_a_model_with_no_table_and_options_for_training_with_one_are_refused(table, capsys):
    RBM(2, n_iter=0).fit(np.eye(3)).save("m")
    table.to_csv("t.csv")
    assert main(["impute", "m"]) == main(["impute", "m", "t.csv", "--drop", "id"]) == 2
    assert "name the table after it" in capsys.readouterr().err


def test_the_report_names_a_tie_that_the_model_has_not_learned(table):
    table.to_csv("t.csv", index=False)
    assert main(["fit", "t.csv", "-o", "m", "--epochs", "0", "--hidden", "2", "-q"]) == 0
    assert main(["report", "m", "t.csv", "-o", "r.html"]) == 0
    with open("r.html", encoding="utf-8") as file:
        page = file.read()
    assert "<b>" not in page
    assert "correlation of 'day' with 'price'" in unescape(page)
    assert "with 'noise'" not in unescape(page)
    assert "<td>price</td><td>40</td><td>RMSE</td>" in page


def test_a_shifted_column_is_named_and_every_column_is_drawn(rng):
    # Fresh rows would differ from the training rows by chance, and the model with them.
    X = rng.integers(0, 50, (4000, 14))
    other = X.copy()
    rbm = RBM(2, visible="auto", n_iter=0, random_state=0).fit(X)
    assert differences(rbm, other) == []
    other[:, 13] //= 2
    [sentence] = differences(rbm, other)
    assert sentence.startswith("Column '14' is at most 24 in")
    assert sentence.endswith("but in 100% of the rows.")
    figure = plot.samples(rbm, X)
    assert len(figure.axes) == 14
    plt.close(figure)


@pytest.mark.parametrize("base", [2**60, 2**70])
def test_a_saved_model_fills_long_integers_exactly_and_says_how_well(base, table, capsys):
    counts = np.arange(100) % 40
    cells = [str(base + int(x)) if row % 9 else "" for row, x in enumerate(counts)]
    pd.DataFrame({"long": cells, "count": counts}).to_csv("t.csv", index=False)
    assert main(["fit", "t.csv", "-o", "m", "--epochs", "300", "--hidden", "8", "-q"]) == 0
    capsys.readouterr()
    assert main(["impute", "m", "t.csv", "-o", "out.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    filled = np.array([int(x) - base for x in pd.read_csv("out.csv", dtype=str)["long"]])
    assert np.mean(abs(filled - counts)[::9]) < 6
    long, count = json.loads(out)["columns"]
    assert (long["cells"], count["cells"]) == (32, 40)
    assert long["error"] < long["baseline"] / 2
    assert "mean or mode" in err
