"""The training step on binarized MNIST: beside JAX, on two threads, and with large batches."""

import argparse
import warnings
from time import perf_counter

import numpy as np

from benchmarks import report
from benchmarks.race import lanes, race
from benchmarks.roofline import step_roofline
from benchmarks.speed import RATE, first_params
from rbmkit import RBM
from rbmkit.datasets import load_binarized_mnist

N_HIDDEN = 500
N_EPOCHS = 2
N_TURNS = 10
N_JAX_TURNS = 3
LONG_EPOCHS = 20
BATCH_SIZES = (100, 1000)
SETS = (
    "accidents", "adult", "baudio", "caltech101_silhouettes28", "connect4", "dna", "genomes",
    "jester", "mushrooms", "nips", "nltcs", "ocr_letters", "plants",
)  # fmt: skip


def _arguments(X, batch_size):
    return first_params(X, N_HIDDEN), X, batch_size, RATE, N_EPOCHS


def against_jax():
    X = np.float32(load_binarized_mnist().train)
    half_on = np.float32(np.random.default_rng(0).random(X.shape, np.float32) < 0.5)
    cases = {"batch 100": (X, 100), "batch 10": (X, 10), "half on, batch 100": (half_on, 100)}
    with lanes(rbmkit=("rbmkit", {}), jax=("jax", {})) as workers:
        for title, case in cases.items():
            ours, theirs = race(workers, "epoch", _arguments(*case), N_JAX_TURNS).values()
            yield {
                "rows": title,
                "rbmkit": f"{ours.median:.2f} s",
                "JAX": f"{theirs.median:.2f} s",
                "ratio": f"{theirs.median / ours.median:.1f}",
            }


def threads():
    X = np.float32(load_binarized_mnist().train)
    sides = {str(n): ("rbmkit", {"OMP_NUM_THREADS": str(n)}) for n in (1, 2)}
    with lanes(**sides) as workers:
        for batch_size in 10, 100, 1000:
            one, two = race(workers, "epoch", _arguments(X, batch_size), N_TURNS).values()
            gains = one.seconds / two.seconds
            yield {
                "batch": batch_size,
                "two threads against one, median": f"{np.median(gains):.2f}",
                f"worst of {N_TURNS}": f"{gains.min():.2f}",
            }


def _fit(data, n_hidden, batch_size, effort):
    rbm = RBM(n_hidden, n_iter=LONG_EPOCHS, batch_size=batch_size, random_state=0)
    with warnings.catch_warnings(record=True, action="always") as warned:
        start = perf_counter()
        rbm.fit(data["train"])
        seconds = perf_counter() - start
    with warnings.catch_warnings(action="ignore"):
        log_z = rbm.log_partition(**effort)
        score = report.with_error(rbm.score(data["test"], log_z=log_z), log_z)
    return "; ".join([f"{score} in {seconds:.0f} s", *(str(w.message)[:20] for w in warned)])


def _by_batch(data, n_hidden, **effort):
    return {f"batch {size}": _fit(data, n_hidden, size, effort) for size in BATCH_SIZES}


def large_batches():
    mnist = load_binarized_mnist()
    data = {"train": mnist.train, "test": mnist.test}
    for n_hidden in 256, N_HIDDEN:
        yield {"hidden units": n_hidden} | _by_batch(data, n_hidden)


def other_sets():
    for name in SETS:
        yield {"set": name} | _by_batch(report.density_set(name), 256, n_steps=500, n_chains=32)


PARTS = {
    "jax": against_jax,
    "threads": threads,
    "roofline": step_roofline,
    "large": large_batches,
    "sets": other_sets,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    tables = []
    for part in parser.parse_args().parts:
        tables.append(report.table(list(PARTS[part]())))
        print(tables[-1], flush=True)
    report.publish("training", report.hardware("jax"), *tables)


if __name__ == "__main__":
    main()
