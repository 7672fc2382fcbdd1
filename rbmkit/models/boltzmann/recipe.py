"""The training of a Boltzmann machine.

The pseudolikelihood is convex, and is maximised on all rows at once. It chooses the weight decay
and, with an l1 penalty, the graph. Any other method then fits the couplings with those. With
hidden units it chooses only the graph, and `hidden` does the rest.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf, log

import numpy as np
from scipy import sparse

from rbmkit.core.keys import fold
from rbmkit.core.params import Params, check_range
from rbmkit.inference.sampling import ChainSeeds, find_chain_seeds
from rbmkit.models.boltzmann import hidden
from rbmkit.models.boltzmann.chains import chain_descent
from rbmkit.models.boltzmann.coupled import pairwise_params
from rbmkit.models.boltzmann.ebic import GraphSearch
from rbmkit.models.boltzmann.fits import WITHOUT_CHAINS, Fits
from rbmkit.models.boltzmann.free import Graph, graph_of
from rbmkit.models.boltzmann.general import density_of, general_params, machine_of, parts_of
from rbmkit.models.boltzmann.gpu.fits import GpuFits
from rbmkit.models.boltzmann.grades import expanded
from rbmkit.models.boltzmann.inverse_covariance import set_mean_field
from rbmkit.models.boltzmann.minimization import EXACT, ROUGH
from rbmkit.models.boltzmann.missing import StochasticEm, unseen_pairs
from rbmkit.models.boltzmann.sparse import dense, in_best_storage
from rbmkit.training.descent import Descent
from rbmkit.training.diagnostics import diagnose
from rbmkit.training.job import Job
from rbmkit.training.loop import Recipe, Stage
from rbmkit.training.settings import given_or
from rbmkit.training.state import CHAIN_SEEDS, INITIAL, FittedState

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
# Beside an l1 penalty, the decay is this over the number of rows. Scores can be far more closely
# coupled than bits or labels, and take the second.
SPARSE_PRECISIONS = (1.0, 0.1)


def _independent_params(job: Job) -> Params:
    batches = job.data.batches
    layer = batches.layer
    shape = layer.n_units, layer.n_units
    # Neither form takes any memory.
    repeated = np.broadcast_to(np.float32(0), shape)
    zeros = sparse.csr_array(shape, dtype=np.float32) if layer.is_binary else repeated
    return in_best_storage(pairwise_params(zeros, layer.fields(batches.base_rates)), layer)


def _initial_params(job: Job, n_hidden: int | None) -> Params:
    if n_hidden == 0:
        return _independent_params(job)
    batches = job.data.batches
    n_units = n_hidden or hidden.usual_units(batches)
    return hidden.initial_params(batches, n_units, fold(job.key, INITIAL))


class BoltzmannRecipe(Recipe):
    """A series of phases. Each changes the state only once a stage of it has ended."""

    STATE = ("_n_phases_done", "_fits", "_em", "_search", "_n_decay_updates")

    def __init__(
        self,
        job: Job,
        method: str,
        n_hidden: int | None,
        *,
        selects_l1: bool = False,
        graph: Graph = None,
        start: Params | None = None,
        tuning: hidden.Tuning = hidden.usual_tuning,
        uses_gpu: bool = False,
    ) -> None:
        """With no ``n_hidden``, it is that of ``start`` or else the usual number.

        By default the ``graph`` is complete. A sparse one is for the pseudolikelihood of bits.
        """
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
        self._start = start or _initial_params(job, n_hidden)
        W = parts_of(self._start)[2]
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
        n_columns = len(layer.sizes)
        graph = ~np.eye(n_columns, dtype=bool) if graph is None else graph
        # A penalty may leave out edges, even those of which the rows say nothing.
        self._allowed_graph = graph
        self._l1 = job.asked.l1 or 0.0
        self._has_l1 = bool(self._l1) or selects_l1
        is_free = job.asked.weight_decay is None and method != "mean_field"
        self._chooses_decay = is_free and not (self._has_l1 or self._has_hidden)
        precision = 1 + float(graph.sum()) / n_columns
        if self._has_l1:
            precision = SPARSE_PRECISIONS[bool(layer.ordinals.smooth)]
        decay = precision / batches.counts.n_rows if is_free else job.asked.weight_decay or 0.0
        # The pseudolikelihood knows nothing of hidden units, and starts without their model.
        self._first = _independent_params(job) if self._has_hidden else self._start
        self._fits = (GpuFits if uses_gpu else Fits)(job, method, self._first, graph, decay)
        self._em = StochasticEm()
        self._search = GraphSearch()
        self._n_phases_done = self._n_decay_updates = 0
        self._descent: Descent | None = None
        self._seeds: ChainSeeds | None = None

    @property
    def _has_chains(self) -> bool:
        return self._method not in WITHOUT_CHAINS

    def _phases(self) -> Iterator[Callable[[], Iterator[Stage]]]:
        fits = self._fits
        has_missing = fits.counts.has_missing
        chooses = self._chooses_decay or self._selects_l1
        if has_missing and (chooses or (self._has_l1 and self._has_chains)):
            yield partial(self._em.stages, fits, self._l1, is_final=False)
        if self._chooses_decay:
            yield self._choose_decay
        if self._selects_l1:
            old = graph_of(dense(self._first.weights), fits.grades) & fits.graph
            yield partial(self._search.stages, fits, old)
        if has_missing and not self._has_chains:
            yield partial(self._em.stages, fits, self._l1, is_final=True)
        is_fitted = self._selects_l1 and not has_missing
        if self._l1 or (self._method == "pseudolikelihood" and not is_fitted):
            yield self._maximize
        if self._selects_l1 and self._job.asked.n_iter != 0:
            yield partial(self._search.pruning_stages, fits)

    def stages(self) -> Iterator[Stage]:
        for phase in list(self._phases())[self._n_phases_done :]:
            yield from phase()
            self._n_phases_done += 1
        fits = self._fits
        if self._method == "mean_field":
            J = np.zeros(fits.params.weights.shape, np.float32)
            params = pairwise_params(J, fits.params.visible_bias)
            model = machine_of(params, self._job.kernels, self._batches.layer)
            set_mean_field(model, *fits.rows, fits.counts.n_rows, fits.grades, fits.graph)
            fits.params = model.params
        elif self._has_chains:
            self._descent = self._with_chains()
            yield Stage(self._descent)

    def _choose_decay(self) -> Iterator[Stage]:
        """Empirical Bayes: alternate between the couplings and the variance of their prior."""
        fits = self._fits
        while self._n_decay_updates < MAX_DECAY_UPDATES and self._job.asked.n_iter != 0:
            if not (yield from fits.improve(ROUGH)):
                break
            old = fits.decay
            new = min(fits.problem(fits.params).likeliest_decay(), MAX_DECAY)
            fits.decay = max(new, MIN_PRECISION / fits.counts.n_rows)
            self._n_decay_updates += 1
            if abs(log(fits.decay / old)) < SETTLED_DECAY:
                break
        fits.decay *= DECAY_SHARE

    def _maximize(self) -> Iterator[Stage]:
        fits = self._fits
        yield from fits.improve(EXACT, self._l1)
        if self._l1:
            fits.graph = graph_of(fits.params.weights, fits.grades)

    def _with_chains(self) -> Descent:
        """It starts afresh, as the pseudolikelihood may leave modes that no chain would find."""
        fits = self._fits
        if self._has_hidden:
            is_coupled = expanded(fits.graph, self._batches.layer.sizes)
            return hidden.hidden_descent(
                self._job, self._method, self._start, is_coupled, self._tuning
            )
        start = pairwise_params(dense(self._start.weights), self._start.visible_bias)
        decay = fits.decay * (CHAINS_DECAY if self._chooses_decay else 1)
        return chain_descent(self._job, self._method, start, fits.grades, fits.graph, decay)

    def seed_chains(self) -> None:
        model = density_of(self.params, self._job.kernels, self._batches.layer)
        self._seeds = find_chain_seeds(model, self._batches, inf, fold(self._job.key, CHAIN_SEEDS))

    def check(self) -> list[str]:
        job = self._job
        unseen = [] if self._has_hidden else unseen_pairs(job.data, self._allowed_graph)
        warnings = [*self._fits.warnings, *unseen]
        if self._descent:
            return [*warnings, *diagnose(self._descent, job, job.advice)]
        if not self._fits.uses_all_rows:
            cause = f"max_time={job.asked.max_time:g} allowed the missing values"
            return [f"{cause} of only some rows to be drawn, and the fit has no others. Raise it."]
        if self._em.n_rounds and not (self._em.has_converged or warnings or job.asked.n_iter == 0):
            is_limited = job.asked.n_iter or job.asked.max_time
            cure = "n_iter or max_time" if is_limited else "weight_decay"
            cause = (
                f"The couplings still grew after {self._em.n_rounds} draws of the missing values"
            )
            return [f"{cause}, so they are too small. Raise {cure}."]
        return warnings

    @property
    def params(self) -> Params:
        """During the search for a graph, it is the best so far."""
        if self._descent:
            J, b, W, c = parts_of(self._descent.params)
            return in_best_storage(general_params((J + J.T) / 2, b, W, c), self._batches.layer)
        if self._has_hidden:
            return self._start
        fits = self._fits
        params = fits.current.params if fits.current and not self._search.has_graph else fits.params
        check_range(params)
        return in_best_storage(params, self._batches.layer)

    @property
    def fitted_state(self) -> FittedState:
        return FittedState(self._job.data.schema, self._job.key, self._seeds, self._batches.counts)

    @property
    def attributes(self) -> dict[str, object]:
        fits = self._fits
        records = self._descent.state.records if self._descent else fits.records
        own = {"n_iter_": len(records), "n_updates_": len(records), "weight_decay_": fits.decay}
        l1 = self._search.chosen_l1 if self._selects_l1 else self._l1
        last = {"l1_": l1, "history_": self.fitted_state.history(records)}
        return (self._descent.attributes if self._descent else own) | last
