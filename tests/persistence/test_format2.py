"""Files of format 2 give the answers that they gave when they were written."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rbmkit import DBM, DBN, RBM, BoltzmannMachine, RBMImputer, load
from tests.persistence import test_files
from tests.persistence.test_files import FILES, NUMBERS, TABLE

DATED = pd.DataFrame(
    {
        "day": pd.Timestamp("2020-02-01") + pd.to_timedelta(NUMBERS, "D"),
        "count": pd.array(np.where(NUMBERS % 9, NUMBERS**2 // 7, None), "Int64"),
        "price": np.where(NUMBERS % 4, (NUMBERS / 3).round(2), 0),
        "size": pd.Categorical.from_codes(NUMBERS // 20, ["S", "M", "L"], ordered=True),
    }
)
LABELS = TABLE[["colour", "on"]]
CLUSTERS = (NUMBERS[:, None] % 3 == 0) ^ (NUMBERS[:, None] == np.arange(30))
# How each file was made, and the answers that are kept of it.
CASES = test_files.CASES | {
    "ordinal": (
        lambda: RBM(3, visible="auto", n_iter=40).fit(DATED),
        lambda m: m.score_samples(DATED),
    ),
    "masked": (
        lambda: RBMImputer(3, n_iter=40).fit(DATED),
        lambda m: m.transform(DATED)["count"][::9].astype(float),
    ),
    "trajectory": (
        lambda: RBM(3, sampler="trajectory", n_iter=20).fit(CLUSTERS),
        lambda m: [m.score(CLUSTERS), (kept := m._inference().fair_samples).log_z, len(kept.rows)],
    ),
    "dbm": (
        lambda: DBM((4, 3, 2), visible="auto", n_iter=200).fit(TABLE),
        lambda m: m.score_samples(TABLE),
    ),
    "dbn": (
        lambda: DBN((4, 3, 2), visible="auto", n_iter=200).fit(TABLE.dropna()),
        lambda m: np.stack([m.score_samples(TABLE.dropna()), m.lower_bound(TABLE.dropna())], 1),
    ),
    "pairwise": (lambda: BoltzmannMachine().fit(DATED), lambda m: m.score_samples(DATED)),
    "drelu": (
        lambda: RBM(2, hidden="drelu", visible="auto", n_iter=200).fit(LABELS),
        lambda m: m.score_samples(LABELS),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_files_of_format_2_give_the_answers_that_they_gave(case):
    expected = json.loads((FILES / "format2.json").read_text())[case]
    assert_allclose(CASES[case][1](load(FILES / f"format2_{case}.rbm"))[:5], expected, atol=1e-4)
