"""The network of other rows: of bootstrap samples, and of groups whose members are permuted.

Each is a fit of the pseudolikelihood with all pairs free and hardly any penalty, since a penalty or
a choice of edges would bias it. It starts from the fit of all rows, and takes a few iterations.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import ceil, log

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.messages import progress_bar
from rbmkit.core.params import Floats, Indices, Params
from rbmkit.data.batches import Batches
from rbmkit.data.counts import Counts
from rbmkit.models.boltzmann.free import Graph, WeightedStates, free_couplings
from rbmkit.models.boltzmann.general import density_of
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.models.boltzmann.problem import PseudolikelihoodProblem
from rbmkit.training.optimizers.lbfgs import Lbfgs

# Over the number of rows, this is the decay. It only keeps the couplings finite.
PRECISION = 0.1
# A fit ends when its parameters are off by about this share of their standard errors.
ERROR_SHARE = 0.03
MAX_ITERATIONS = 500
# With missing values, EM goes on until this share of its start is left, or for so many rounds.
START_SHARE = 0.1
MAX_ROUNDS = 50
# Fits are handed to the threads so many at a time, which lets Ctrl-C through.
FITS_PER_THREAD = 8


@dataclass(frozen=True, eq=False)
class Refits:
    """Fits to reweighted ``rows``, within a ``graph``. ``start`` is near all of them."""

    rows: Rows
    counts: Counts
    grades: Grades
    graph: Graph
    start: Params
    kernels: Kernels

    @classmethod
    def of(
        cls,
        batches: Batches,
        grades: Grades,
        graph: Graph,
        fitted: Params,
        kernels: Kernels,
        key: Key,
    ) -> "Refits":
        rows = batches.dataset.all_states(fold(key, 0))
        refits = cls(rows, batches.counts, grades, graph, fitted, kernels)
        weights = batches.row_weights()
        return replace(refits, start=refits.fit(weights, fold(key, 1))[0])

    def for_group(self, counts: Counts) -> "Refits":
        """With scores that are standardised within a group, so that its spread does not count."""
        return replace(self, counts=counts, grades=Grades(counts.layer, counts.base_rates))

    @property
    def _n_rounds(self) -> int:
        """EM is slowest for the two columns that are most often missing, given a third."""
        shares = np.sort(self.counts.observed_shares)
        kept = 1 - float(shares[:2].prod() * shares.mean())
        if kept < START_SHARE:
            return 1
        return min(ceil(log(START_SHARE) / log(min(kept, 0.999))), MAX_ROUNDS)

    def fit(self, weights: Floats, key: Key) -> tuple[Params, WeightedStates]:
        """The mean model of EM's later rounds, and the rows as its last one has completed them."""
        used = np.flatnonzero(weights)
        shares = weights[used] / weights.sum()
        models = [self.start]
        for own_key in split(key, self._n_rounds):
            filler = density_of(models[-1], self.kernels, self.counts.layer)
            rows = filler.completed(self.rows[used], self.counts.base_rates, own_key), shares
            models.append(self.minimized(models[-1], rows, PRECISION / self.counts.n_rows))
        last, *others = models[: self._n_rounds * 2 // 3 : -1]
        return last.map(lambda *arrays: sum(arrays) / len(arrays), *others), rows

    def minimized(self, start: Params, rows: WeightedStates, decay: float, l1: float = 0) -> Params:
        free = free_couplings(self.kernels, self.grades, self.graph)
        problem = PseudolikelihoodProblem(free, start, rows, self.counts, decay)
        lbfgs = Lbfgs(problem, problem.l1(l1) if l1 else None)
        state = lbfgs.init(problem.x)
        # A parameter that is off by one standard error costs about 1 / rows of the mean loss.
        goal = ERROR_SHARE**2 * len(state.x) / self.counts.n_rows
        for _ in range(MAX_ITERATIONS):
            if state.gap <= goal or not lbfgs.step(state):
                break
        return problem.params_at(state.x)


def bootstrap_weights(batches: Batches, key: Key) -> Floats:
    """Whole weights count repeats, which are drawn one by one. Others stay with their rows."""
    rng = np.random.default_rng(key)
    n_rows = batches.dataset.n_rows
    weights = batches.row_weights()
    if batches.counts.has_integer_weights:
        return rng.multinomial(int(weights.sum()), weights / weights.sum()).astype(np.float64)
    used: Indices = np.flatnonzero(weights)
    return np.asarray(np.bincount(rng.choice(used, len(used)), minlength=n_rows) * weights)


def replicated(
    statistic: Callable[[Key], Floats], n_times: int, key: Key, n_threads: int, is_verbose: object
) -> Floats:
    """The statistic for so many keys, which is the same on any number of threads."""
    keys = split(key, n_times)
    results: list[Floats] = []
    with ThreadPoolExecutor(n_threads) as pool, progress_bar(is_verbose) as bar:
        show = bar.part(1)
        while len(results) < n_times:
            results += pool.map(statistic, keys[len(results) :][: FITS_PER_THREAD * n_threads])
            show(len(results) / n_times, f"{len(results):,} fits")
    return np.array(results)
