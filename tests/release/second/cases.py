"""How each of the second release's files was made. The files depend on these values."""

import pickle
from functools import partial

import numpy as np
import pandas as pd

from rbmkit import DBM, DBN, RBM, BernoulliRBM, BoltzmannMachine, RBMClassifier, RBMImputer, load
from rbmkit.words import LanguageModel
from tests.release import inputs
from tests.release.inputs import BITS, FRAME, GROUPS, LABELS, REALS, TEXT, with_missing
from tests.release.pickled import answers_of

FILES = inputs.FILES.parent / "second_release"

_ROWS = np.arange(len(FRAME))
DAYS = pd.Timestamp("2021-03-01") + pd.to_timedelta(GROUPS * 100 + _ROWS % 50, "D")
TABLE = FRAME.assign(day=DAYS, count=pd.array(GROUPS * 9 + _ROWS % 17, "Int64"), constant="no")
CLUSTERS = (GROUPS[:, None] == 0) ^ (_ROWS[:, None] % 40 == np.arange(30))
LETTERS = pd.DataFrame(np.array(list("ACGU"))[inputs.CODES], columns=range(1, 5))
LETTERS = LETTERS.astype(pd.CategoricalDtype(list("-ACGU")))
# As `pandas.read_csv` reads the file that the command was given.
SPELLED = pd.DataFrame(
    {
        "day": DAYS.strftime("%d.%m.%Y"),
        "share": [f"{x:.1%}" for x in REALS[:, 0] / 10],
        "zip": np.array([7030, 10115, 80331])[GROUPS],
        "member": BITS[:, 0] > 0,
    }
)

_usual = {"n_iter": 12, "random_state": 0}
# For each case: its rows, and a function that makes the estimator.
CASES = {
    "bits": (BITS, partial(RBM, 4, **_usual)),
    "typed": (with_missing(TABLE), partial(RBM, 4, visible="auto", **_usual)),
    "gaussian": (REALS, partial(RBM, 4, visible="gaussian", **_usual)),
    "natural": (BITS, partial(RBM, 4, optimizer="natural", **_usual)),
    "trajectory": (CLUSTERS, partial(RBM, 3, sampler="trajectory", **_usual)),
    "tempered": (BITS, partial(RBM, 4, n_temperatures=3, **_usual)),
    "pcd": (BITS, partial(RBM, 4, method="pcd", l1=0.01, **_usual)),
    "nce": (BITS, partial(RBM, 4, method="nce", **_usual)),
    "drelu": (LETTERS, partial(RBM, 2, hidden="drelu", **_usual)),
    "gaussian-hidden": (BITS, partial(RBM, 2, hidden="gaussian", **_usual)),
    "imputer": (with_missing(TABLE), partial(RBMImputer, 4, **_usual)),
    "imputer-bits": (with_missing(BITS), partial(RBMImputer, 4, **_usual)),
    "classifier": (TABLE, partial(RBMClassifier, 4, **_usual)),
    "dbm": (TABLE, partial(DBM, (4, 3, 2), visible="auto", **_usual)),
    "dbn": (TABLE, partial(DBN, (4, 3, 2), visible="auto", **_usual)),
    "machine": (TABLE, BoltzmannMachine),
    "machine-ebic": (BITS, partial(BoltzmannMachine, l1="ebic")),
    "machine-sml": (LETTERS, partial(BoltzmannMachine, "sml", **_usual)),
    "bernoulli": (BITS, partial(BernoulliRBM, 4, **_usual)),
    "words": (TEXT, partial(LanguageModel, 4, **_usual)),
}
WITH_CHECKPOINT = [case for case in CASES if (FILES / f"{case}.checkpoint").exists()]
# The command's options. It was given `SPELLED` as a CSV file.
COMMANDS = {
    "command": "--hidden 3 --epochs 20",
    "command-dbm": "--model dbm --hidden 3,2 --epochs 20",
    "command-machine": "--model bm",
}
STORED = [f"{case}.{ending}" for case in [*CASES, *COMMANDS] for ending in ("rbm", "pkl")]
STORED += [f"{case}.checkpoint" for case in WITH_CHECKPOINT]


def rows_of(name):
    case = name.partition(".")[0]
    return SPELLED if case in COMMANDS else CASES[case][0]


def fit(case, **settings):
    X, make = CASES[case]
    return make(**settings).fit(X, LABELS[: len(X)])


def opened(name):
    path = FILES / name
    return pickle.loads(path.read_bytes()) if name.endswith(".pkl") else load(path)


def answers(model, name):
    X = rows_of(name)
    if isinstance(model, RBMImputer):
        return {"transform": pd.DataFrame(model.transform(X[:8])).astype(str)}
    if pd.DataFrame(X[:4]).isna().any(axis=None):
        return {method: getattr(model, method)(X[:4]) for method in ("score_samples", "transform")}
    return answers_of(model, X)
