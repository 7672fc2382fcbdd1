"""`RBM()` and the machine with couplings and hidden units, at their defaults, on all sets of bits.

Each fit has one thread. Finished runs are not repeated. The model `wide` is `RBM("auto")`.
"""

import argparse
import json
import warnings
from functools import partial
from itertools import product
from time import process_time

import numpy as np
from joblib import Parallel, delayed

from benchmarks import report, runs
from benchmarks.likelihood import COSTLY, splits
from rbmkit import RBM, BoltzmannMachine

STORE = report.RESULTS / "defaults"
MODELS = {
    "RBM": RBM,
    "BoltzmannMachine": partial(BoltzmannMachine, n_components="auto"),
    "wide": partial(RBM, "auto"),
}
SETS = [*runs.PUBLISHED, "mnist"]


def run(name, model, seed):
    path = STORE / f"{name}-{model}-{seed}.json"
    if path.exists():
        return
    data = splits(name)
    with warnings.catch_warnings(record=True, action="always") as warned:
        start = process_time()
        fitted = MODELS[model](n_threads=1, random_state=seed).fit(data["train"])
        seconds = process_time() - start
        log_z = fitted.log_partition()
        is_reliable = log_z.reliable
        log_z = log_z if is_reliable else fitted.log_partition(**COSTLY)
        result = {split: fitted.score(data[split], log_z=log_z) for split in ("valid", "test")}
    result |= {"seconds": seconds, "stderr": log_z.stderr, "reliable": is_reliable}
    result["warnings"] = [str(warning.message) for warning in warned]
    path.write_text(json.dumps(result))
    print(name, model, seed, result, flush=True)


def row_of(name):
    row = {"set": name}
    for model in MODELS:
        results = [json.loads(path.read_text()) for path in STORE.glob(f"{name}-{model}-*.json")]
        if results:
            scores = sorted(result["test"] for result in results)
            row[model] = ", ".join(f"{score:.2f}" for score in scores)
            row[model] += "" if all(own["reliable"] for own in results) else " (more annealing)"
            row[f"seconds, {model}"] = f"{np.max([own['seconds'] for own in results]):.0f}"
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:2])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    STORE.mkdir(parents=True, exist_ok=True)
    cases = product(options.sets, options.models, options.seeds)
    Parallel(options.jobs)(delayed(run)(*case) for case in cases)
    report.publish("defaults", report.table(list(map(row_of, SETS))), report.hardware())


if __name__ == "__main__":
    main()
