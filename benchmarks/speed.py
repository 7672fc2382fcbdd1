"""rbmkit's speed beside scikit-learn, PyTorch and JAX, on binarized MNIST and on proteins."""

import argparse
import gzip
from dataclasses import dataclass
from textwrap import fill

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logit

from benchmarks import report
from benchmarks.race import PEERS, lanes, race
from benchmarks.roofline import roofline
from benchmarks.sides.rbmkit import every_category
from rbmkit import RBM
from rbmkit.backends._kernels import instruction_sets
from rbmkit.datasets import load_binarized_mnist
from rbmkit.models.rbm.starting import initial_params
from rbmkit.units import Layer

NAMES = {"sklearn": "scikit-learn", "torch": "PyTorch", "jax": "JAX"}
N_STEPS = 200
RATE = 0.05
# The gap and the 20 amino acids.
RESIDUES = "-ACDEFGHIKLMNPQRSTVWY"


@dataclass(frozen=True)
class Task:
    """``n_units`` counts the sweeps, steps or updates in one call."""

    title: str
    work: str
    arguments: tuple
    n_units: int = 1


def first_params(rows, n_hidden):
    rates = (rows.sum(axis=0, dtype=float) + 0.5) / (len(rows) + 1)
    return tuple(
        np.float32(array)
        for array in initial_params(Layer.binary(len(rates)), rates, n_hidden, 0).arrays
    )


def protein_task():
    """Sweeps of a model that is fitted here, briefly, to 80 columns of the PDZ alignment."""
    with gzip.open(report.data_file("sequences/pdz.fasta.gz"), "rt") as file:
        sequences = ["".join(record.splitlines()[1:]) for record in file.read().split("\n>")]
    codes = np.array([[RESIDUES.index(letter) for letter in row[:80]] for row in sequences])
    rbm = RBM(
        100, visible="categorical", n_iter=3, batch_size=100, n_chains=100, gibbs_steps=1,
        learning_rate=0.005, early_stopping=False, random_state=0,
    ).fit(np.vstack([codes, every_category(80, len(RESIDUES))]))  # fmt: skip
    params = rbm.components_.T.copy(), rbm.intercept_visible_, rbm.intercept_hidden_
    title = "sweep of 80 columns of 21 categories × 100 hidden"
    return Task(title, "categorical_gibbs", (params, codes[:200], N_STEPS), N_STEPS)


def tasks(X, trained):
    rates = (X.sum(axis=0) + 0.5) / (len(X) + 1)
    from_base = np.float32(np.random.default_rng(0).random((100, len(rates))) < rates)
    first, annealing = first_params(X, 500), (trained, logit(rates), from_base, N_STEPS)
    return [
        Task("Gibbs sweep, 200 chains", "gibbs", (trained, X[:200], N_STEPS), N_STEPS),
        Task("annealing step, 100 chains", "anneal", annealing, N_STEPS),
        protein_task(),
        Task("SML-1 epoch, batch 100", "epoch", (first, X, 100, RATE)),
        Task("SML-1 epoch, batch 10", "epoch", (first, X, 10, RATE)),
        Task("pseudolikelihood gradient, 100 rows", "pseudolikelihood", (trained, X[:100])),
        Task("transform, 10,000 rows", "transform", (trained, X[:10_000])),
    ]


def summary(task, timings):
    row = {"work": task.title}
    for label, timing in timings.items():
        spread = f" ± {timing.spread:.0%}" if len(timing.seconds) > 1 else ""
        row[NAMES.get(label, label)] = f"{1e3 * timing.median / task.n_units:.4g}{spread}"
    return row


def ratios(task, timings):
    ours = timings["rbmkit"].median
    framework = min(timings["torch"].median, timings["jax"].median)
    return {
        "work": task.title,
        "against scikit-learn": f"{timings['sklearn'].median / ours:.1f}×"
        if "sklearn" in timings
        else "",
        "against the faster of PyTorch and JAX": f"{framework / ours:.1f}×",
        "all threads against one": f"{timings['one thread'].median / ours:.2f}×",
    }


def draw(results):
    figure, axes = plt.subplots(2, 4, figsize=(14, 4), layout="constrained")
    for axis in axes.flat[len(results) :]:
        axis.set_visible(False)
    for axis, (task, timings) in zip(axes.flat[: len(results)], results, strict=True):
        labels = [label for label in ("rbmkit", *PEERS) if label in timings]
        times = [1e3 * timings[label].median / task.n_units for label in labels]
        colours = ["tab:blue"] + ["silver"] * (len(labels) - 1)
        bars = axis.barh([NAMES.get(label, label) for label in labels], times, color=colours)
        axis.bar_label(
            bars, [f"{t:.3g} ms" if t < 1000 else f"{t / 1e3:.3g} s" for t in times], padding=3
        )
        axis.set(xlim=(0, 1.4 * max(times)), ylim=(3.5, -0.5), xticks=[])
        axis.set_title(fill(task.title, 36), loc="left", fontsize=10)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    report.save_figure(figure, "speed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    n_repeats = parser.parse_args().repeats
    X, trained = np.float32(load_binarized_mnist().train), report.published_params("mnist_cd25")
    sides = {"rbmkit": ("rbmkit", {}), "one thread": ("rbmkit", {"OMP_NUM_THREADS": "1"})}
    if instruction_sets()[0] == "avx512":
        sides["AVX2 forced"] = "rbmkit", {"RBMKIT_ISA": "avx2"}
    results = []
    with lanes(**sides, **{peer: (peer, {}) for peer in PEERS}) as workers:
        for task in tasks(X, trained):
            timings = race(workers, task.work, task.arguments, n_repeats, may_drop=["sklearn"])
            results.append((task, timings))
            print(summary(*results[-1]), flush=True)
    memory = [
        {"work": task.title}
        | {NAMES.get(s, s): f"{t[s].mebibytes:.0f}" for s in ("rbmkit", *PEERS) if s in t}
        for task, t in results
    ]
    report.publish(
        "speed",
        report.hardware("torch", "jax"),
        f"Milliseconds: the median of {n_repeats} turns ± their interquartile range. "
        "scikit-learn has a single turn where it is far behind.",
        report.table([summary(*result) for result in results]),
        report.table([ratios(*result) for result in results]),
        "MiB that the first call adds to the process; for JAX that includes compiling.",
        report.table(memory),
        *roofline(trained, X),
    )
    draw(results)


if __name__ == "__main__":
    main()
