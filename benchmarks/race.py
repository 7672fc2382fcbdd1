"""Time the sides in turn on the same work, each in its own process, and check their results."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module

import numpy as np

from benchmarks.agreement import check
from benchmarks.memory import with_peak_memory

PEERS = ("sklearn", "torch", "jax")
# Thread pools spin for a while after their work, and would slow the next side. rbmkit's spins
# for 0.2 ms.
SETTLING_SECONDS, OWN_SETTLING_SECONDS = 0.12, 0.005
MIN_TIMED_SECONDS = 0.05
STRAGGLING = 1.3
# scikit-learn compiles nothing, so a first call that takes this long can count as its first turn.
MIN_COLD_SECONDS = 0.25

_prepared = None


@dataclass(frozen=True)
class Timing:
    seconds: np.ndarray
    mebibytes: float

    @property
    def median(self):
        return float(np.median(self.seconds))

    @property
    def spread(self):
        """The interquartile range, as a share of the median."""
        return float(np.ptp(np.percentile(self.seconds, [25, 75]))) / self.median


def _prepare(side, work, arguments):
    global _prepared
    _prepared = None
    module = import_module(f"benchmarks.sides.{side}")
    if not hasattr(module, work):
        return None
    _prepared = getattr(module, work)(*arguments)
    start = time.perf_counter()
    return *with_peak_memory(_prepared), time.perf_counter() - start


def _time():
    start, n_calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < MIN_TIMED_SECONDS:
        _prepared()
        n_calls += 1
    return elapsed / n_calls


@contextmanager
def lanes(**sides):
    """A worker for each ``label=(side, environment)``."""
    with ExitStack() as stack:
        workers = {}
        for label, (side, environment) in sides.items():
            context = multiprocessing.get_context("spawn")
            worker = ProcessPoolExecutor(1, context, _set_environment, [environment])
            workers[label] = side, stack.enter_context(worker)
        yield workers


def _set_environment(environment):
    os.environ.update(environment)


def race(workers, work, arguments, n_repeats, *, may_drop=()):
    """A `Timing` for each side that has this work. The first side's result is the standard.

    A peer in ``may_drop`` gets a single turn if it is far behind the best peer.
    """
    first_runs = {}
    for label, (side, worker) in workers.items():
        if outcome := worker.submit(_prepare, side, work, arguments).result():
            first_runs[label] = outcome
            check(work, arguments, next(iter(first_runs.values()))[0], outcome[0], label)
    seconds = {label: [] for label in first_runs}
    if "sklearn" in first_runs and first_runs["sklearn"][2] >= MIN_COLD_SECONDS:
        seconds["sklearn"].append(first_runs["sklearn"][2])
    previous = list(first_runs)[-1]
    for turn in range(n_repeats):
        best = min((own for peer in PEERS for own in seconds.get(peer, ())), default=np.inf)
        for label in first_runs:
            is_behind = min(seconds[label], default=0) > STRAGGLING * best
            if len(seconds[label]) > turn or (is_behind and label in may_drop):
                continue
            time.sleep(SETTLING_SECONDS if previous in PEERS else OWN_SETTLING_SECONDS)
            previous = label
            seconds[label].append(workers[label][1].submit(_time).result())
    return {label: Timing(np.array(seconds[label]), first_runs[label][1]) for label in seconds}
