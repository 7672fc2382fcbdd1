"""The time and the memory of the pseudolikelihood, on a made-up protein of any length."""

import argparse
import warnings
from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd

from benchmarks import report
from benchmarks.memory import with_peak_memory
from rbmkit import BoltzmannMachine

LETTERS = "-ACDEFGHIKLMNPQRSTVWY"
# A column has a few common letters, and every tenth follows its neighbour.
CONCENTRATION = 0.3
PAIR_SPACING = 10


def made_up_family(n_rows, n_columns):
    rng = np.random.default_rng(0)
    profiles = rng.dirichlet(np.full(len(LETTERS), CONCENTRATION), n_columns)
    codes = [rng.choice(len(LETTERS), n_rows, p=profile) for profile in profiles]
    for k in range(1, n_columns, PAIR_SPACING):
        codes[k] = codes[k - 1]
    column = partial(pd.Categorical.from_codes, categories=list(LETTERS))
    return pd.DataFrame(dict(enumerate(map(column, codes), 1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("columns", type=int)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--iterations", type=int, help="By default, until it has converged.")
    given = parser.parse_args()
    X = made_up_family(given.rows, given.columns)
    model = BoltzmannMachine(n_iter=given.iterations or "auto", random_state=0)
    start = perf_counter()
    with warnings.catch_warnings(action="ignore" if given.iterations else "default"):
        _, mebibytes = with_peak_memory(partial(model.fit, X))
    seconds = perf_counter() - start
    n_couplings = given.columns * (given.columns - 1) // 2 * len(LETTERS) ** 2
    iteration = np.median(np.diff(model.history_["seconds"]))
    row = {
        "columns": given.columns,
        "rows": given.rows,
        "iterations": model.n_iter_,
        "seconds": f"{seconds:.0f}",
        "ns a coupling and iteration": f"{1e9 * iteration / n_couplings:.1f}",
        "GB": f"{mebibytes * 2**20 / 1e9:.2f}",
    }
    report.publish(f"sequences_width_{given.columns}", report.hardware(), report.table([row]))


if __name__ == "__main__":
    main()
