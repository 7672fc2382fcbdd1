"""Multiple imputation, odd cells, and ranges from the command."""

import io

import numpy as np
import pandas as pd
import pytest

from rbmkit import BoltzmannMachine, load
from rbmkit.cli.fill_quality import FillQuality, verdict


@pytest.fixture
def table(run, rng):
    age = rng.integers(20, 70, 200)
    X = pd.DataFrame({"age": age, "pay": np.round(age + rng.normal(size=200), 1)})
    X["town"] = rng.choice(list("abc"), 200)
    X = X.mask(rng.random(X.shape) < [0, 0.2, 0.1])
    X.to_csv("t.csv", index=False)
    return X


@pytest.mark.parametrize("has_model", [False, True])
def test_draws_are_one_long_table_that_begins_with_the_data(run, table, has_model):
    if has_model:
        run("fit t.csv -o m --epochs 20")
    run(f"impute {'m' * has_model} t.csv --draws 3 -o long.csv")
    long = pd.read_csv("long.csv", keep_default_na=False, na_values="NA")
    assert list(long) == [".imp", ".id", *table]
    first, *others = (own.set_index(".id")[list(table)] for _, own in long.groupby(".imp"))
    pd.testing.assert_frame_equal(first, table.set_axis(first.index))
    assert list(first.index) == list(range(1, 201))
    assert len(others) == 3
    for own in others:
        assert own.notna().all(axis=None)
        pd.testing.assert_frame_equal(own.where(first.notna()), first)
    assert not others[0].equals(others[1])


def test_a_table_gets_the_general_machine_which_names_odd_cells_and_takes_ranges(run, table):
    run("fit t.csv -o m --epochs 150")
    assert isinstance(load("m"), BoltzmannMachine)
    pd.DataFrame({"age": [45], "pay": [450.5], "town": ["a"]}).to_csv("odd.csv", index=False)
    [row] = pd.read_csv(io.StringIO(run("score m odd.csv --rows")[0])).itertuples()
    assert (row.oddest, row.value) == ("pay", 450.5)
    assert row.expected == pytest.approx(45, abs=6)
    run("sample m -n 80 --given age=30..40 --given town=a --given town=b -o s.csv")
    drawn = pd.read_csv("s.csv")
    assert drawn.age.between(30, 40).all()
    assert set(drawn.town) == {"a", "b"}


def test_an_error_far_above_a_constants_is_called_worse():
    found = [FillQuality(name, 9, "RMSE", error, 1) for name, error in [("a", 1), ("b", 12_000)]]
    assert verdict(found) == (
        "The model does little or no better than that for 'a'. "
        "The model does worse than that for 'b'."
    )
