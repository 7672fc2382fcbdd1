"""rbmkit against the best peer over shapes, densities and batch sizes."""

import argparse

import numpy as np

from benchmarks import report
from benchmarks.race import PEERS, lanes, race
from benchmarks.speed import NAMES, RATE, Task, first_params

SHAPES = [(64, 16), (200, 100), (784, 500), (10_000, 2000)]
DENSITIES = [0.01, 0.5, 0.9]
# For each batch size, the fewest updates that count as an epoch.
MIN_BATCHES = {1: 40, 10: 30, 100: 10, 2000: 1}
# Sizes are set so that a call is about this many multiplications for a dense peer. A batch counts
# as at least this many rows, as a small one is limited by memory.
WORK = 2e9
MIN_ROWS = 20


def tasks(n_visible, n_hidden, density):
    rng = np.random.default_rng(0)

    def rows(n_rows):
        return np.float32(rng.random((n_rows, n_visible), np.float32) < density)

    def repeats(batch_size, most):
        return int(np.clip(WORK / (max(batch_size, MIN_ROWS) * n_visible * n_hidden), 1, most))

    # Weights that leave half of the hidden units on and flipping: the hardest case for rbmkit.
    params = first_params(rows(500), n_hidden)
    for size in MIN_BATCHES:
        if size in (1, 100):
            yield Task(f"sweep {size}", "gibbs", (params, rows(size), repeats(size, 1000)))
        n_batches = max(repeats(size, min(2000, 100_000 // size)), MIN_BATCHES[size])
        yield Task(f"epoch {size}", "epoch", (params, rows(size * n_batches), size, RATE / 10))
    for size in (1, 2000):
        yield Task(f"transform {size}", "transform", (params, rows(size)))
    grey = rows(2000) * rng.random((2000, n_visible), np.float32)
    yield Task("grey transform 2000", "transform", (params, grey))


def cells(workers, task, n_repeats):
    """The ratio to the best peer; and for one row also to scikit-learn, which checks its input."""
    is_one_row = task.work == "transform" and len(task.arguments[1]) == 1
    may_drop = ("torch", "jax") if is_one_row else PEERS
    timings = race(workers, task.work, task.arguments, n_repeats, may_drop=may_drop)
    ours = timings.pop("rbmkit").median
    best = min(timings, key=lambda side: timings[side].median)
    sides = {task.title: best} | ({f"{task.title}, scikit-learn": "sklearn"} if is_one_row else {})
    return {
        title: f"{timings[side].median / ours:.2f} {NAMES[side][0]}"
        for title, side in sides.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--visible", type=int, nargs="+", help="only shapes of these widths")
    parser.add_argument("--densities", type=float, nargs="+", default=DENSITIES)
    options = parser.parse_args()
    table = []
    with lanes(**{side: (side, {}) for side in ("rbmkit", *PEERS)}) as workers:
        for shape in (s for s in SHAPES if not options.visible or s[0] in options.visible):
            for density in options.densities:
                row = {"shape": f"{shape[0]:,} × {shape[1]:,}", "on": f"{density:.0%}"}
                for task in tasks(*shape, density):
                    row |= cells(workers, task, options.repeats)
                table.append(row)
                print(row, flush=True)
    report.publish(
        "grid",
        report.hardware("torch", "jax"),
        "The best peer's time over rbmkit's, by work and rows at a time. The letter names the "
        "peer: scikit-learn, PyTorch or JAX.",
        report.table(table),
    )


if __name__ == "__main__":
    main()
