"""The training of a Boltzmann machine.

The pseudolikelihood is convex, and is maximised on all rows at once. It chooses the weight decay
and, with an l1 penalty, the graph. Any other method then fits the couplings with those. With
hidden units it chooses only the graph, and `hidden` does the rest.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, inf, log

import numpy as np

from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import fold
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.core.resumable import Resumable
from rbmkit.inference.sampling import ChainSeeds, find_chain_seeds
from rbmkit.models.boltzmann import hidden
from rbmkit.models.boltzmann.chains import chain_descent
from rbmkit.models.boltzmann.ebic import ebic_penalty
from rbmkit.models.boltzmann.general import general_params, machine_of, parts_of
from rbmkit.models.boltzmann.inverse_covariance import set_mean_field
from rbmkit.models.boltzmann.minimization import Minimization
from rbmkit.models.boltzmann.model import Pairs, PairwiseModel, between_columns, pairwise_params
from rbmkit.models.boltzmann.problem import PseudolikelihoodProblem
from rbmkit.training.descent import Descent
from rbmkit.training.diagnostics import diagnose
from rbmkit.training.job import Job
from rbmkit.training.loop import Recipe, Stage
from rbmkit.training.records import Record
from rbmkit.training.settings import given_or
from rbmkit.training.state import CHAIN_SEEDS, INITIAL, TRAINING, FittedState

# The pseudolikelihood has converged when it can rise by no more than this share of itself. Fits
# that only prepare a later one stop at the second share.
TOLERANCE = 1e-6
ROUGH_TOLERANCE = 1e-3
MAX_ITERATIONS = 2000
# Those rough fits get this share of max_time and of n_iter. Before chains they get less, and a fit
# that chooses the graph gets the third share.
ROUGH_SHARE = 0.5
ROUGH_SHARE_BEFORE_CHAINS = 0.15
GRAPH_SHARE = 0.5
# The decay is updated at most so often, until its log changes by less than this. It is at least the
# first bound over the number of rows, and at most the second.
MAX_DECAY_UPDATES = 4
SETTLED_DECAY = 0.2
MIN_PRECISION = 1.0
MAX_DECAY = 10.0
# That estimate treats the couplings as uncorrelated, and held-out rows prefer this share of it. The
# likelihood counts each coupling once, and so takes half as much again.
DECAY_SHARE = 0.5
CHAINS_DECAY = 0.5
# Beside an l1 penalty, the decay is this over the number of rows.
SPARSE_PRECISION = 1.0
# Missing values are drawn anew between fits: once, and once more for each such share of the cells.
# The last fit takes up to so many draws of each.
SHARE_PER_ROUND = 0.04
MAX_DRAWS = 4
# Drawing them takes at most this share of the time that is left, looked at after so many rows.
DRAWING_SHARE = 0.25
TIMED_ROWS = 512
# The search for the best extended BIC multiplies l1 by this factor, until so many strengths in a
# row have been no better than the best.
L1_FACTOR = 0.8
PATIENCE = 3
MAX_STRENGTHS = 40

WeightedStates = tuple[Bits, Floats]


@dataclass
class GraphSearch(Resumable):
    """How far l1 has been lowered. ``shrunk`` is the fit at that strength.

    ``best`` is the lowest criterion so far, and ``at_start`` that of a warm start's graph.
    """

    l1: float = 0.0
    shrunk: Params | None = None
    best: float = inf
    at_start: float = inf
    n_strengths: int = 0
    n_refitted: int = 0
    n_worse: int = 0

    STATE = ("l1", "shrunk", "best", "at_start", "n_strengths", "n_refitted", "n_worse")


def _initial_params(job: Job, n_hidden: int | None) -> Params:
    batches = job.data.batches
    if n_hidden != 0:
        n_units = n_hidden or hidden.usual_units(batches)
        return hidden.initial_params(batches, n_units, fold(job.key, INITIAL))
    layer = batches.layer
    zeros = np.broadcast_to(np.float32(0), (layer.n_units, layer.n_units))
    return pairwise_params(zeros, layer.fields(batches.base_rates))


class BoltzmannRecipe(Recipe):
    """A series of phases. Each changes ``_params`` only once a stage of it has ended."""

    STATE = (
        *("_n_phases_done", "_params", "_filler", "_is_coupled", "_l1", "_decay"),
        *("_n_decay_updates", "_search", "_records", "_warnings"),
    )

    def __init__(
        self,
        job: Job,
        method: str,
        n_hidden: int | None,
        selects_l1: bool,
        start: Params | None,
        tuning: hidden.Tuning = hidden.usual_tuning,
    ) -> None:
        """With no ``n_hidden``, it is that of ``start`` or else the usual number."""
        self._job = job
        self._method = method
        self._tuning = tuning
        self._selects_l1 = selects_l1
        self._batches = batches = job.data.batches
        layer = batches.layer
        if layer.has_continuous:
            raise ValueError(
                f"Column {int(layer.columns_of('gaussian').argmax())} is Gaussian, and a "
                "BoltzmannMachine takes bits and categories. Make it 'ordinal' in visible, or use "
                "an RBM."
            )
        self._whole_start = start or _initial_params(job, n_hidden)
        J, b, W, _ = parts_of(self._whole_start)
        if n_hidden != W.shape[1] and not (n_hidden is None and W.size):
            raise ValueError(
                f"n_components is {given_or(n_hidden, 'auto')}, but the model to continue from "
                f"has {W.shape[1]}. Set it back, or start afresh with warm_start=False."
            )
        self._has_hidden = bool(W.size)
        if self._has_hidden and not self._has_chains:
            raise ValueError(
                f"method={method!r} fits no hidden units. Use method='sml', or n_components=0."
            )
        # The pseudolikelihood knows nothing of hidden units, and starts without their model.
        self._start = _initial_params(job, 0) if self._has_hidden else pairwise_params(J, b)
        self._n_phases_done = 0
        self._params = self._start
        # The model that draws the missing values for the last fits.
        self._filler: Params | None = None
        self._is_coupled = between_columns(layer)
        self._l1 = job.asked.l1 or 0.0
        self._is_sparse = bool(self._l1) or selects_l1
        is_free = job.asked.weight_decay is None and method != "mean_field"
        self._chooses_decay = is_free and not (self._is_sparse or self._has_hidden)
        precision = SPARSE_PRECISION if self._is_sparse else len(layer.sizes)
        self._decay = (
            precision / batches.counts.n_rows if is_free else job.asked.weight_decay or 0.0
        )
        self._n_decay_updates = 0
        self._search = GraphSearch()
        self._records: list[Record] = []
        self._warnings: list[str] = []
        self._uses_all_rows = True
        self._current: Minimization | None = None
        self._descent: Descent | None = None
        self._seeds: ChainSeeds | None = None

    @property
    def _has_chains(self) -> bool:
        return self._method not in ("pseudolikelihood", "mean_field")

    @property
    def _n_rounds(self) -> int:
        """Of stochastic EM, in which missing values are drawn given the model so far."""
        counts = self._batches.counts
        share = 1 - float(counts.observed[counts.layer.starts].mean()) / counts.total_weight
        return ceil(share / SHARE_PER_ROUND) if counts.has_missing else 0

    def stages(self) -> Iterator[Stage]:
        phases: list[Callable[[], Iterator[Stage]]] = []
        if self._is_sparse or self._chooses_decay or not self._has_chains:
            phases += [partial(self._redraw, number) for number in range(self._n_rounds)]
        if self._chooses_decay:
            phases.append(self._choose_decay)
        if self._selects_l1:
            phases.append(self._select_l1)
        elif self._is_sparse or self._method == "pseudolikelihood":
            phases.append(self._maximize)
        for phase in phases[self._n_phases_done :]:
            yield from phase()
            self._n_phases_done += 1
        if self._method == "mean_field":
            model = self._model(self._params)
            set_mean_field(model, *self._last_rows, self._batches.counts.n_rows, self._is_coupled)
            self._params = model.params
        elif self._has_chains:
            self._descent = self._with_chains()
            yield Stage(self._descent)

    def _model(self, params: Params) -> PairwiseModel:
        return machine_of(params, self._job.kernels, self._batches.layer)

    def _drawn_rows(self, params: Params, n_draws: int, number: int) -> WeightedStates:
        """Complete rows as bits, with weights that sum to 1. A short time allows only some."""
        batches = self._batches
        model = self._model(params)
        key = fold(fold(self._job.key, TRAINING), number)
        used = np.arange(batches.n_rows) if batches.subset is None else batches.subset
        size = len(used[batches.dataset.chunks()[0]])
        clock = self._job.clock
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
        self._uses_all_rows = len(used) >= batches.n_rows
        weights = np.ones(len(used)) if batches.weights is None else batches.weights[used]
        return np.concatenate(parts), weights / weights.sum()

    @cached_property
    def _last_rows(self) -> WeightedStates:
        n_draws = min(max(self._n_rounds, 1), MAX_DRAWS)
        return self._drawn_rows(self._filler or self._start, n_draws, self._n_rounds)

    def _problem(
        self, params: Params, rows: WeightedStates | None = None, is_coupled: Pairs | None = None
    ) -> PseudolikelihoodProblem:
        pairs = np.triu(self._is_coupled if is_coupled is None else is_coupled)
        rates = self._batches.base_rates
        n_rows = self._batches.counts.n_rows
        states, weights = rows or self._last_rows
        return PseudolikelihoodProblem(
            self._model(params), states, weights, rates, n_rows, pairs, self._decay
        )

    def _share(self, is_rough: bool) -> float:
        """Of the time and the iterations, by which a fit of the pseudolikelihood must end."""
        if self._has_chains:
            return ROUGH_SHARE_BEFORE_CHAINS if is_rough else GRAPH_SHARE
        return ROUGH_SHARE if is_rough else 1.0

    def _minimize(
        self, problem: PseudolikelihoodProblem, tolerance: float, l1: float = 0, done: float = 1
    ) -> Generator[Stage, None, Minimization]:
        """One stage, after which ``done`` of its phase is done."""
        is_rough = tolerance == ROUGH_TOLERANCE
        share = self._share(is_rough)
        n_iter = self._job.asked.n_iter if self._method == "pseudolikelihood" else None
        limit = len(self._records) + MAX_ITERATIONS if n_iter is None else int(share * n_iter)
        self._current = fit = Minimization(problem, l1, tolerance, self._records, limit)
        begin = self._share(is_rough=True) / 2
        until = done * begin if is_rough else begin + done * (share - begin)
        yield Stage(fit, until, share)
        self._current = None
        if not (is_rough or fit.has_converged or n_iter == 0):
            if fit.is_out_of_time:
                cause = f"max_time={self._job.asked.max_time:g} ended the fit"
                self._warnings = [f"{cause} before it had converged. Raise it."]
            else:
                cause = f"The pseudolikelihood had not converged after {len(self._records)}"
                cure = "weight_decay" if n_iter is None else "n_iter, or weight_decay"
                self._warnings = [f"{cause} iterations. Raise {cure}."]
        return fit

    def _is_spent(self, is_rough: bool) -> bool:
        clock = self._job.clock
        n_iter = self._job.asked.n_iter
        is_counted = n_iter is not None and self._method == "pseudolikelihood"
        used = (len(self._records) + 1) / (n_iter or 1e-9) if is_counted else 0
        return max(used, clock.seconds / clock.max_time) > self._share(is_rough)

    def _redraw(self, number: int) -> Iterator[Stage]:
        if number and self._is_spent(is_rough=True):
            return
        problem = self._problem(self._params, self._drawn_rows(self._params, 1, number))
        done = (number + 1) / (self._n_rounds + 1)
        fit = yield from self._minimize(problem, ROUGH_TOLERANCE, self._l1, done)
        self._params = self._filler = fit.params

    def _choose_decay(self) -> Iterator[Stage]:
        """Empirical Bayes: alternate between the couplings and the variance of their prior."""
        while self._n_decay_updates < MAX_DECAY_UPDATES and self._job.asked.n_iter != 0:
            problem = self._problem(self._params)
            fit = yield from self._minimize(problem, ROUGH_TOLERANCE)
            self._params = fit.params
            if not fit.has_converged:
                break
            old = self._decay
            new = min(problem.likeliest_decay(), MAX_DECAY)
            self._decay = max(new, MIN_PRECISION / self._batches.counts.n_rows)
            self._n_decay_updates += 1
            if abs(log(self._decay / old)) < SETTLED_DECAY:
                break
        self._decay *= DECAY_SHARE

    def _maximize(self) -> Iterator[Stage]:
        fit = yield from self._minimize(self._problem(self._params), TOLERANCE, self._l1)
        self._params = fit.params
        if self._l1:
            self._is_coupled = self._params.weights != 0

    def _select_l1(self) -> Iterator[Stage]:
        """Lower l1 from where the first coupling appears, and keep the graph of the best EBIC.

        Each graph is refitted without the penalty. Shrunken couplings would leave correlations
        unexplained, for false edges to take up.
        """
        search = self._search
        if search.at_start == inf and (old_graph := self._start.weights != 0).any():
            fit = yield from self._minimize(
                self._problem(self._start, None, old_graph), TOLERANCE, done=0
            )
            self._params = fit.params
            search.at_start = fit.state.value + ebic_penalty(self._batches.counts, old_graph)
        if search.shrunk is None:
            first_l1, independent = self._problem(self._params).first_l1()
            no_graph = self._problem(independent, None, np.zeros_like(self._is_coupled))
            fit = yield from self._minimize(no_graph, TOLERANCE, done=0)
            search.shrunk = independent
            search.l1 = first_l1
            self._consider(fit.params, fit.state.value)
        while search.l1 and search.n_worse < PATIENCE and not self._warnings:
            is_coupled = search.shrunk.weights != 0
            done = 1 - L1_FACTOR ** (search.n_strengths / 2)
            if (n_couplings := int(is_coupled.sum()) // 2) != search.n_refitted:
                refit = self._problem(search.shrunk, None, is_coupled)
                fit = yield from self._minimize(refit, TOLERANCE, done=done)
                criterion = fit.state.value + ebic_penalty(self._batches.counts, is_coupled)
                search.n_refitted = n_couplings
                self._consider(fit.params, criterion)
            elif search.n_strengths < MAX_STRENGTHS:
                l1 = search.l1 * L1_FACTOR
                fit = yield from self._minimize(
                    self._problem(search.shrunk), 10 * TOLERANCE, l1, done
                )
                search.shrunk = fit.params
                search.l1 = l1
                search.n_strengths += 1
            else:
                break
        if self._l1:
            self._is_coupled = self._params.weights != 0

    def _consider(self, params: Params, criterion: float) -> None:
        search = self._search
        search.n_worse += 1
        if criterion < search.best:
            search.best = criterion
            search.n_worse = 0
            self._l1 = search.l1
            if criterion < search.at_start:
                self._params = params

    def _with_chains(self) -> Descent:
        """It starts afresh, as the pseudolikelihood may leave modes that no chain would find."""
        if self._has_hidden:
            return hidden.hidden_descent(
                self._job, self._method, self._whole_start, self._is_coupled, self._tuning
            )
        J, b, _ = self._start.arrays
        model = self._model(pairwise_params(J * self._is_coupled, b))
        model.connections = bits.pack(self._is_coupled)
        decay = self._decay * (CHAINS_DECAY if self._chooses_decay else 1)
        return chain_descent(self._job, self._method, model, decay)

    def seed_chains(self) -> None:
        key = fold(self._job.key, CHAIN_SEEDS)
        self._seeds = find_chain_seeds(self._model(self.params), self._batches, inf, key)

    def check(self) -> list[str]:
        job = self._job
        warnings = self._warnings
        if not (self._uses_all_rows or self._has_chains):
            cause = f"max_time={job.asked.max_time:g} allowed the missing values"
            warnings = [
                f"{cause} of only some rows to be drawn, and the fit has no others. Raise it."
            ]
        return [*warnings, *(diagnose(self._descent, job, job.advice) if self._descent else ())]

    @property
    def params(self) -> Params:
        """During the search for a graph, it is the best so far."""
        if self._descent:
            J, b, W, c = parts_of(self._descent.params)
            return general_params((J + J.T) / 2, b, W, c)
        if self._has_hidden:
            return self._whole_start
        has_graph = min(self._search.best, self._search.at_start) < inf
        params = self._current.params if self._current and not has_graph else self._params
        check_range(params)
        return params

    @property
    def fitted_state(self) -> FittedState:
        return FittedState(self._job.data.schema, self._job.key, self._seeds, self._batches.counts)

    @property
    def attributes(self) -> dict[str, object]:
        records = self._descent.state.records if self._descent else self._records
        own = {"n_iter_": len(records), "n_updates_": len(records), "weight_decay_": self._decay}
        last = {"l1_": self._l1, "history_": self.fitted_state.history(records)}
        return (self._descent.attributes if self._descent else own) | last
