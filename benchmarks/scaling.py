"""How time and memory grow with threads, neighbours, rows and sparse input."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from timeit import timeit

import numpy as np
from scipy import sparse
from sklearn.model_selection import GridSearchCV

from benchmarks import report
from benchmarks.hard_models import estimator
from benchmarks.memory import with_peak_memory
from rbmkit import RBM
from rbmkit.datasets import load_binarized_digits, load_binarized_mnist

N_TURNS = 7
SPAWN = multiprocessing.get_context("spawn")
SPARSE_SHAPE, SPARSE_DENSITY, SPARSE_HIDDEN = (100_000, 50_000), 0.001, 64


def in_turns(*calls, n_turns=N_TURNS):
    """Each call's median seconds."""
    return np.median([[timeit(call, number=1) for call in calls] for _ in range(n_turns)], axis=0)


def _spin(has_started):
    has_started.set()
    while True:
        pass


@contextmanager
def busy_neighbour():
    process = SPAWN.Process(target=_spin, args=[has_started := SPAWN.Event()], daemon=True)
    process.start()
    has_started.wait()
    yield
    process.kill()
    process.join()


def threads(X):
    params, rows = report.published_params("mnist_cd25"), []
    works = {
        "Gibbs sweeps": lambda n: estimator(params).set_params(n_threads=n).gibbs(X[:200], 1000),
        "annealing": lambda n: (
            estimator(params, X[:1000]).set_params(n_threads=n).log_partition(n_steps=256)
        ),
        "SML epoch with Adam": lambda n: RBM(500, n_iter=1, early_stopping=False, n_threads=n).fit(
            X
        ),
    }
    for title, work in works.items():
        one, two = in_turns(partial(work, 1), partial(work, 2))
        with busy_neighbour():
            (shared,) = in_turns(partial(work, 2))
        rows.append(
            {
                "work": title,
                "two threads against one": f"{one / two:.2f}×",
                "time beside a busy process (a fair share is 1.5 to 2×)": f"{shared / two:.2f}×",
            }
        )
    return report.table(rows)


def grid_search():
    grid, digits = {"method": report.METHODS}, load_binarized_digits().train
    searches = [GridSearchCV(RBM(64, n_iter=100), grid, cv=3, n_jobs=n) for n in (1, 2)]
    one, two = in_turns(*(partial(search.fit, digits) for search in searches), n_turns=3)
    return f"GridSearchCV on the digits takes {one:.1f} s with n_jobs=1 and {two:.1f} s with 2."


def _epoch(X, n_hidden=500, **settings):
    return RBM(n_hidden, n_iter=1, early_stopping=False, random_state=0, **settings).fit(X)


def more_rows(X):
    few, many = in_turns(partial(_epoch, X), partial(_epoch, np.tile(X, (10, 1))), n_turns=3)
    return f"An epoch of {10 * len(X):,} rows takes {many / few:.1f} times that of {len(X):,}."


def _dense_memory(optimizer):
    X = np.tile(load_binarized_mnist().train, (4, 1))
    _, mebibytes = with_peak_memory(partial(_epoch, X, 2000, optimizer=optimizer))
    return _memory_row(f"{len(X):,} × 784 bytes, 2,000 hidden, {optimizer}", X, 2000, mebibytes)


def _sparse_memory():
    rng, (n_rows, n_units) = np.random.default_rng(0), SPARSE_SHAPE
    cells = rng.choice(n_rows * n_units, int(SPARSE_DENSITY * n_rows * n_units), replace=False)
    X = sparse.csr_array((np.ones(len(cells), np.uint8), np.divmod(cells, n_units)), SPARSE_SHAPE)
    seconds, mebibytes = with_peak_memory(
        partial(timeit, partial(_epoch, X, SPARSE_HIDDEN), number=1)
    )
    title = f"{n_rows:,} × {n_units:,} sparse, {SPARSE_HIDDEN} hidden ({seconds:.0f} s)"
    return _memory_row(title, X, SPARSE_HIDDEN, mebibytes)


def _memory_row(title, X, n_hidden, mebibytes):
    return {
        "an epoch on": title,
        "MiB beyond the input": f"{mebibytes:.0f}",
        "the rows as bits": f"{X.shape[0] * X.shape[1] / 8 / 2**20:.0f}",
        "the weights": f"{4 * X.shape[1] * n_hidden / 2**20:.0f}",
    }


def memory():
    """Each in a new process, which has no freed memory to use again."""
    works = [partial(_dense_memory, "sgd"), partial(_dense_memory, "adam"), _sparse_memory]
    with ProcessPoolExecutor(1, SPAWN, max_tasks_per_child=1) as pool:
        return report.table([pool.submit(work).result() for work in works])


def main():
    X = load_binarized_mnist().train
    report.publish("scaling", report.hardware(), threads(X), grid_search(), more_rows(X), memory())


if __name__ == "__main__":
    main()
