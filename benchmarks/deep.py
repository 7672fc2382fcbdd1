"""Deep models: their test log-likelihoods and bounds, and the time of a DBM's update."""

import argparse
import warnings
from time import process_time

import numpy as np

from benchmarks import report
from benchmarks.likelihood import splits
from benchmarks.race import lanes, race
from rbmkit import DBM, DBN, plot

_GREY = {"batch_size": 200, "gibbs_steps": 5, "early_stopping": False}
_SILHOUETTES = {"early_stopping": False, "weight_decay": 3e-3}
# Chosen on rows held out of training.
RUNS = {
    "mnist-dbm": (DBM, "grey", _GREY | {"n_iter": 220, "weight_decay": 2e-5}),
    "mnist-dbn": (DBN, "grey", _GREY | {"n_iter": 120, "weight_decay": 1.5e-5}),
    "caltech-dbm": (DBM, "caltech101_silhouettes28", _SILHOUETTES),
    "ocr-dbm": (DBM, "ocr_letters", {}),
    "ocr-dbn": (DBN, "ocr_letters", {}),
}
COSTLY = {"n_steps": 20_000, "n_chains": 128}
N_UPDATES, BATCH_SIZE, N_STEPS, CLAMPED_STEPS, RATE = 60, 100, 6, 4, 0.003


def likelihood(name, seed):
    kind, data_name, settings = RUNS[name]
    data, start = splits(data_name), process_time()
    with warnings.catch_warnings(record=True, action="always") as warned:
        model = kind(random_state=seed, **settings).fit(data["train"])
        fitted = process_time()
        report.RESULTS.mkdir(exist_ok=True)
        model.save(report.RESULTS / f"{name}.rbm")
        log_z = model.log_partition()
        log_z = log_z if log_z.reliable else model.log_partition(**COSTLY)
        score = model.score(data["test"], log_z=log_z.value)
        scored = process_time()
        bound = model.lower_bound(data["test"], log_z=log_z.value).mean()
    if data_name == "grey":
        report.save_figure(plot.filters(model), f"{name}_filters")
    row = {
        "run": name,
        "test log-likelihood": report.with_error(score, log_z),
        "bound": f"{bound:.2f}",
        "processor seconds to fit": f"{fitted - start:.0f}",
        "to score": f"{scored - fitted:.0f}",
        "warnings": " ".join(str(warning.message) for warning in warned),
    }
    report.publish(name, report.hardware(), report.table([row]))


def speed(n_repeats):
    rows = np.float32(splits("mnist")["train"])
    with warnings.catch_warnings(action="ignore"):
        dbm = DBM(n_iter=2, random_state=0).fit(rows)
    params = tuple(np.ascontiguousarray(array) for array in dbm._params().arrays)
    rates = np.float32(dbm._state.seeds.base_rates)
    # On upright digits the steps are mostly noise, and could not show that the sides agree.
    batches = rows[: N_UPDATES * BATCH_SIZE, ::-1].reshape(N_UPDATES, BATCH_SIZE, -1)
    with lanes(**{side: (side, {}) for side in ("rbmkit", "torch", "jax")}) as workers:
        arguments = params, rates, batches, N_STEPS, CLAMPED_STEPS, RATE
        timings = race(workers, "deep_updates", arguments, n_repeats)
    row = {side: f"{1000 * own.median / N_UPDATES:.2f}" for side, own in timings.items()}
    best = min(timings["torch"].median, timings["jax"].median)
    row["ratio"] = f"{best / timings['rbmkit'].median:.1f}"
    text = "Milliseconds for an update of a 784-500-1000 DBM."
    report.publish("deep_speed", report.hardware("torch", "jax"), text, report.table([row]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["speed", *RUNS])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for part in options.parts:
        speed(options.repeats) if part == "speed" else likelihood(part, options.seed)


if __name__ == "__main__":
    main()
