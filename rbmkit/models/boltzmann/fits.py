"""The fits of the pseudolikelihood within one training: their rows, their time and their model."""

from collections.abc import Generator
from math import ceil, inf

import numpy as np

from rbmkit.core import bits
from rbmkit.core.keys import fold
from rbmkit.core.params import Params
from rbmkit.core.resumable import Resumable
from rbmkit.models.boltzmann.free import FreeCouplings, Graph, WeightedStates, free_couplings
from rbmkit.models.boltzmann.general import density_of
from rbmkit.models.boltzmann.grades import Grades
from rbmkit.models.boltzmann.minimization import Minimization, Precision
from rbmkit.models.boltzmann.problem import PseudolikelihoodProblem
from rbmkit.training.job import Job
from rbmkit.training.loop import Stage
from rbmkit.training.records import Record
from rbmkit.training.state import TRAINING

WITHOUT_CHAINS = ("pseudolikelihood", "mean_field")
MAX_ITERATIONS = 2000
# Rough fits only prepare a later one, and get this share of max_time and of n_iter. Before chains
# they get less, and a fit that chooses the graph gets the third share.
ROUGH_SHARE = 0.5
ROUGH_SHARE_BEFORE_CHAINS = 0.15
GRAPH_SHARE = 0.5
# Other fits take one draw of the missing values for each such share of the cells, up to so many.
SHARE_PER_DRAW = 0.04
MAX_DRAWS = 4
# Drawing them takes at most this share of the time that is left, looked at after so many rows.
DRAWING_SHARE = 0.25
TIMED_ROWS = 512


class Fits(Resumable):
    """``params`` are the best so far, on this ``graph`` and with this ``decay``.

    ``filler`` is the model that draws the missing values of `rows`, and ``n_fillers`` counts those.
    """

    STATE = ("_params", "filler", "n_fillers", "graph", "decay", "records", "warnings")

    def __init__(self, job: Job, method: str, start: Params, graph: Graph, decay: float) -> None:
        self._job = job
        self._n_iter = job.asked.n_iter if method == "pseudolikelihood" else None
        self._has_chains = method not in WITHOUT_CHAINS
        self.counts = job.data.batches.counts
        self.grades = Grades(self.counts.layer, self.counts.base_rates)
        self._start = self.filler = start
        self._params: Params | None = None
        self.n_fillers = 0
        self.graph = graph
        self.decay = decay
        self.records: list[Record] = []
        self.warnings: list[str] = []
        self.uses_all_rows = True
        self.current: Minimization | None = None
        self._rows: tuple[int, WeightedStates] | None = None

    @property
    def params(self) -> Params:
        return self._params or (self.current.params if self.current else self._start)

    @params.setter
    def params(self, params: Params) -> None:
        self._params = params

    def draw_rows(self, params: Params, n_draws: int, number: int) -> WeightedStates:
        """With missing values drawn from this model. A short time allows only some rows."""
        job = self._job
        batches = job.data.batches
        model = density_of(params, job.kernels, batches.layer)
        key = fold(fold(job.key, TRAINING), number)
        used = np.arange(batches.n_rows) if batches.subset is None else batches.subset
        size = len(used[batches.dataset.chunks()[0]])
        clock = job.clock
        is_timed = clock.is_limited and batches.counts.has_missing
        deadline = clock.seconds + DRAWING_SHARE * clock.seconds_left if is_timed else inf
        if is_timed:
            used = np.random.default_rng(key).permutation(used)
            size = min(size, TIMED_ROWS)
        used = np.tile(used, n_draws)
        parts = []
        for part in bits.slices(len(used), size):
            own_key = fold(key, part.start)
            rows = batches.dataset.states(used[part], own_key)
            parts.append(model.completed(rows, batches.base_rates, own_key))
            if clock.seconds > deadline:
                used = used[: part.stop]
                break
        self.uses_all_rows = len(used) >= batches.n_rows
        weights = np.ones(len(used)) if batches.weights is None else batches.weights[used]
        return np.concatenate(parts), weights / weights.sum()

    @property
    def rows(self) -> WeightedStates:
        if not self._rows or self._rows[0] != self.n_fillers:
            share = 1 - float(self.counts.observed_shares.mean())
            n_draws = min(max(ceil(share / SHARE_PER_DRAW), 1), MAX_DRAWS)
            self._rows = self.n_fillers, self.draw_rows(self.filler, n_draws, 2 * self.n_fillers)
        return self._rows[1]

    def free_couplings(self, graph: Graph) -> FreeCouplings:
        return free_couplings(self._job.kernels, self.grades, graph)

    def problem(
        self, params: Params, graph: Graph = None, rows: WeightedStates | None = None
    ) -> PseudolikelihoodProblem:
        free = self.free_couplings(self.graph if graph is None else graph)
        return PseudolikelihoodProblem(free, params, rows or self.rows, self.counts, self.decay)

    def _share(self, is_rough: bool) -> float:
        """Of the time and the iterations, by which a fit must end."""
        if self._has_chains:
            return ROUGH_SHARE_BEFORE_CHAINS if is_rough else GRAPH_SHARE
        return ROUGH_SHARE if is_rough else 1.0

    @property
    def rough_share_is_spent(self) -> bool:
        clock = self._job.clock
        used = 0 if self._n_iter is None else (len(self.records) + 1) / (self._n_iter or 1e-9)
        return max(used, clock.seconds / clock.max_time) > self._share(is_rough=True)

    def minimize(
        self, problem: PseudolikelihoodProblem, precision: Precision, l1: float = 0, done: float = 1
    ) -> Generator[Stage, None, Minimization]:
        """One stage, after which ``done`` of its phase is done."""
        fit = self._begin(problem, precision, l1)
        yield self._stage(fit, precision, done)
        self._end(fit, precision)
        return fit

    def improve(self, precision: Precision, l1: float = 0) -> Generator[Stage, None, bool]:
        """Minimise from `params`, and replace them. Returns whether the fit has converged."""
        fit = self._begin(self.problem(self.params), precision, l1)
        # The fit's vector stands for them meanwhile, which saves a matrix of couplings.
        self._params = None
        yield self._stage(fit, precision, done=1)
        self.params = fit.params
        self._end(fit, precision)
        return fit.has_converged

    def _begin(
        self, problem: PseudolikelihoodProblem, precision: Precision, l1: float
    ) -> Minimization:
        n_iter = self._n_iter
        share = self._share(precision.is_rough)
        limit = len(self.records) + MAX_ITERATIONS if n_iter is None else int(share * n_iter)
        self.current = Minimization(problem, l1, precision, self.records, limit)
        return self.current

    def _stage(self, fit: Minimization, precision: Precision, done: float) -> Stage:
        share = self._share(precision.is_rough)
        begin = self._share(is_rough=True) / 2
        until = done * begin if precision.is_rough else begin + done * (share - begin)
        return Stage(fit, until, share)

    def _end(self, fit: Minimization, precision: Precision) -> None:
        self.current = None
        if precision.is_rough or fit.has_converged or self._n_iter == 0:
            return
        if fit.is_out_of_time:
            cause = f"max_time={self._job.asked.max_time:g} ended the fit"
            self.warnings = [f"{cause} before it had converged. Raise it."]
        else:
            cause = f"The pseudolikelihood had not converged after {len(self.records)}"
            cure = "weight_decay" if self._n_iter is None else "n_iter, or weight_decay"
            self.warnings = [f"{cause} iterations. Raise {cure}."]
