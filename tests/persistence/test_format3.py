"""Files of format 3 give the answers that they gave when they were written."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rbmkit import RBM, BoltzmannMachine, RBMImputer, load
from rbmkit.cli import main
from rbmkit.sequences import mutant_scores
from tests.persistence.test_files import FILES, NUMBERS

DAYS = pd.Timestamp("1961-02-13") + pd.to_timedelta(NUMBERS * 99, "D")
DIGITS = pd.DataFrame({"day": DAYS.strftime("%Y%m%d").astype(int), "k": NUMBERS // 20})
CONSTANT = pd.DataFrame({"a": NUMBERS % 2, "b": NUMBERS % 3 > 0, "c": "no"})
SPELLED = pd.DataFrame(
    {"born": DAYS.strftime("%d/%m/%y"), "box": np.where(NUMBERS < 20, "x", None)}
)
# Every eighth salary is one of 25 round ones, which become heaps.
RANKS = np.arange(600)
PAY = pd.DataFrame({"pay": np.where(RANKS % 8, 97 * RANKS, RANKS // 24 * 2300), "k": RANKS // 200})
BITS = (NUMBERS[:, None] * np.arange(3, 23) % 7 > 3).astype(int)
CHAIN = [(k, k + 1) for k in range(19)]


def fitted_by_the_command():
    SPELLED.to_csv("table.csv", index=False)
    main(["fit", "table.csv", "-o", "model.rbm", "--hidden", "3", "--epochs", "200"])
    return load("model.rbm")


# How each file was made, and its rows.
CASES = {
    "digits": (lambda: RBM(3, visible="auto", n_iter=200).fit(DIGITS), DIGITS),
    "constant": (lambda: BoltzmannMachine().fit(CONSTANT), CONSTANT),
    "hidden": (lambda: BoltzmannMachine(n_components=2, n_iter=200).fit(DIGITS), DIGITS),
    "imputer": (lambda: RBMImputer(2).fit(PAY), PAY[::10]),
    "graph": (lambda: BoltzmannMachine(graph=CHAIN).fit(BITS), BITS),
    "command": (fitted_by_the_command, SPELLED),
}


@pytest.mark.parametrize("case", CASES)
def test_files_of_format_3_give_the_answers_that_they_gave(case):
    expected = json.loads((FILES / "format3.json").read_text())[case]
    model = load(FILES / f"format3_{case}.rbm")
    found = getattr(model, "rbm_", model).score_samples(CASES[case][1])
    assert_allclose(found[::12], expected, atol=1e-4)


def test_a_file_of_format_3_keeps_its_focus():
    """It is of the focus a/11-15, "ACgU-A", beside "AGCCA", with no couplings."""
    scores = mutant_scores(load(FILES / "format3_focus.rbm"))
    assert list(scores.index) == [11, 12, 14, 15]
    assert_allclose(scores.loc[14, ["U", "C", "G"]], [0, 0, -np.log(6)], atol=1e-5)
