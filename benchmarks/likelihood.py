"""Test log-likelihoods beside the published ones. Finished runs are not repeated."""

import argparse
import json
import warnings
from hashlib import sha256
from time import perf_counter

import numpy as np
from sklearn.neural_network import BernoulliRBM

from benchmarks import report, runs
from benchmarks.likelihood_report import write_report
from benchmarks.mnist import as_ours
from benchmarks.pictures import tiles_of
from rbmkit import RBM, image_windows
from rbmkit.datasets import load_binarized_mnist, load_mnist

STORE = report.RESULTS / "runs"
GROUPS = list(dict.fromkeys(run.group for run in runs.RUNS))
RESOLVED = ("batch_size", "learning_rate", "weight_decay", "gibbs_steps", "n_updates")
ROUGH = {"n_steps": 1000, "n_chains": 64}
COSTLY = {"n_steps": 10_000, "n_chains": 128}


def splits(name):
    if name not in ("mnist", "grey"):
        return report.density_set(name)
    binarized = vars(load_binarized_mnist())
    return (
        binarized | {"train": load_mnist().train / np.float32(255)} if name == "grey" else binarized
    )


def path_of(run, seed):
    """Named for all that defines the run, so that an edited one is not taken for done."""
    definition = json.dumps([run.group, run.data, run.settings], sort_keys=True)
    return STORE / f"{run.data}-{sha256(definition.encode()).hexdigest()[:10]}-{seed}.json"


def fit_ours(run, data, seed):
    settings = dict(run.settings)
    if windows := settings.pop("windows", None):
        settings["blocks"] = image_windows((28, 28), windows, stride=windows)
    rbm = RBM(random_state=seed, **settings).fit(data["train"])
    return rbm, {name: getattr(rbm, f"{name}_") for name in RESOLVED}


def fit_sklearn(run, data, seed):
    train, candidates = np.float32(data["train"]), []
    n_iter = -(-runs.SKLEARN_UPDATES * runs.SKLEARN_BATCH // len(train))
    for rate in runs.SKLEARN_RATES:
        settings = {"learning_rate": rate, "batch_size": runs.SKLEARN_BATCH, "n_iter": n_iter}
        rbm = as_ours(BernoulliRBM(random_state=seed, **settings).fit(train), train)
        score = rbm.score(data["valid"], log_z=rbm.log_partition(**ROUGH).value)
        candidates.append((score, rbm, settings))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def carry_out(run, seed):
    data, fit = splits(run.data), fit_sklearn if run.group == "sklearn" else fit_ours
    with warnings.catch_warnings(record=True, action="always") as warned:
        start = perf_counter()
        rbm, resolved = fit(run, data, seed)
        seconds, log_z = perf_counter() - start, rbm.log_partition()
        log_z = log_z if log_z.reliable else rbm.log_partition(**COSTLY)
        result = {split: rbm.score(data[split], log_z=log_z.value) for split in ("valid", "test")}
    result |= {
        "stderr": log_z.stderr,
        "reliable": log_z.reliable,
        "message": log_z.message,
        "warnings": [str(warning.message) for warning in warned],
        "seconds": seconds,
        "resolved": resolved,
        "hardware": report.hardware(),
    }
    if run.group in ("mnist", "small", "grey"):
        result["tiles"] = [tiles.round(2).tolist() for tiles in tiles_of(rbm, data["valid"])]
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="*", choices=GROUPS, default=GROUPS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    STORE.mkdir(parents=True, exist_ok=True)
    for seed in options.seeds:
        for run in runs.RUNS:
            if run.group in options.groups and not (path := path_of(run, seed)).exists():
                result = carry_out(run, seed)
                print(run.group, run.title, f"seed {seed}: {result['test']:.2f}", flush=True)
                path.with_suffix(".part").write_text(json.dumps(result), encoding="utf-8")
                path.with_suffix(".part").replace(path)
    done = []
    for run in runs.RUNS:
        paths = sorted(STORE.glob(path_of(run, "*").name))
        if paths:
            done.append((run, [json.loads(path.read_bytes()) for path in paths]))
    write_report(done)


if __name__ == "__main__":
    main()
