"""What each rule of the defaults gains: the validation score with it, less that without it.

A rule is tried on the sets whose settings it changes most. Finished runs are not repeated.
"""

import argparse
import json
import warnings
from contextlib import ExitStack
from dataclasses import replace
from time import process_time
from unittest.mock import patch

import numpy as np
from joblib import Parallel, delayed

from benchmarks import report
from benchmarks.likelihood import splits
from rbmkit import RBM
from rbmkit.data import dependence
from rbmkit.models.rbm import defaults
from rbmkit.training import rules

STORE = report.RESULTS / "ablation"
SILHOUETTES = "caltech101_silhouettes28"


def measuring(**fixed):
    return lambda *arguments: replace(dependence.measure(*arguments), **fixed)


# For each rule: the sets, the estimator's arguments, and what takes the rule's place.
RULES = {
    "rate falls with correlation": (
        [SILHOUETTES], {}, [(rules, "measure", measuring(top_share=1e-9))],
    ),
    "rate falls with variance": (
        ["adult", "connect4"], {}, [(rules, "CEILINGS", (0.05, 0.05))],
    ),
    "decay follows the tree's entropy": (
        ["plants", "nips", "dna"], {}, [(rules, "measure", measuring(tree_share=0.7))],
    ),
    "small models get more sweeps": (
        ["adult", "connect4"], {}, [(defaults, "SWEEPS", (3, 3))],
    ),
    "large models of many rows get fast biases": (
        ["mnist"], {}, [(defaults, "ROWS", (1e9, 2e9)), (defaults, "WORK", defaults.WORK[1:] * 2)],
    ),
    "local methods get more decay": (
        ["plants"], {"method": "pseudolikelihood"}, [(defaults, "LOCAL_DECAY", 0)],
    ),
}  # fmt: skip


def run(rule, name, seed, is_on):
    _, arguments, changes = RULES[rule]
    variant = arguments.get("method", "sml") if is_on else rule
    path = STORE / f"{name}, {variant}, {seed}.json"
    if not path.exists():
        data = splits(name)
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            for change in [] if is_on else changes:
                stack.enter_context(patch.object(*change))
            start = process_time()
            rbm = RBM(n_threads=1, random_state=seed, **arguments).fit(data["train"])
            seconds = process_time() - start
            path.write_text(json.dumps([rbm.score(data["valid"]), seconds]))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    STORE.mkdir(parents=True, exist_ok=True)
    rows = []
    for rule, (names, *_) in RULES.items():
        for name in names:
            cases = [(rule, name, seed, is_on) for is_on in (True, False) for seed in options.seeds]
            found = Parallel(options.jobs)(delayed(run)(*case) for case in cases)
            scores, seconds = np.reshape(found, (2, -1, 2)).transpose(2, 0, 1)
            row = {
                "rule": rule,
                "set": name,
                "gain": f"{scores[0].mean() - scores[1].mean():.2f}",
                "deviation between seeds": f"{np.sqrt(scores.var(axis=1, ddof=1).mean()):.2f}",
                "time, with over without": f"{seconds[0].mean() / seconds[1].mean():.1f}",
            }
            print(*row.values(), flush=True)
            rows.append(row)
    report.publish("ablation", report.table(rows))


if __name__ == "__main__":
    main()
