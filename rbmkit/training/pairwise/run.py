"""One fit of a fully visible Boltzmann machine.

The pseudolikelihood is convex, and is maximised on all rows at once. With an l1 penalty it also
chooses the graph, on which any other method then fits the couplings. SML, CD and NCE are a `Run`.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from math import ceil, log
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.pairwise import PairwiseModel, between_columns, pairwise_params
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import progress_bar, warn
from rbmkit.core.params import Params, check_range
from rbmkit.inference.clamping import fill_missing
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.training.config import TrainConfig
from rbmkit.training.monitor import Record
from rbmkit.training.pairwise.ebic import ebic_penalty
from rbmkit.training.pairwise.lbfgs import minimize
from rbmkit.training.pairwise.mean_field import set_mean_field
from rbmkit.training.pairwise.problem import PseudolikelihoodProblem
from rbmkit.training.run import Hook, Run, TrainingData
from rbmkit.training.state import CHAIN_SEEDS, TRAINING, FittedState

# The pseudolikelihood has converged when it can rise by no more than this share of itself. Fits
# that only prepare a later one stop at the second share.
TOLERANCE, ROUGH_TOLERANCE, MAX_ITERATIONS = 1e-6, 1e-3, 2000
# The decay is updated at most so often, until its log changes by less than this. It is at least the
# first bound over the number of rows, and at most the second.
MAX_DECAY_UPDATES, SETTLED_DECAY, MIN_PRECISION, MAX_DECAY = 4, 0.2, 1.0, 10.0
# That estimate treats the couplings as uncorrelated, and held-out rows prefer this share of it. The
# likelihood counts each coupling once, and so takes half as much again.
DECAY_SHARE, CHAINS_DECAY = 0.5, 0.5
# Beside an l1 penalty, the decay is this over the number of rows.
SPARSE_PRECISION = 1.0
# Missing values are drawn anew between fits: once, and once more for each such share of the cells.
# The last fit takes up to so many draws of each.
SHARE_PER_ROUND, MAX_DRAWS = 0.04, 4
# The search for the best extended BIC multiplies l1 by this factor, until so many strengths in a
# row have been no better than the best.
L1_FACTOR, PATIENCE, MAX_STRENGTHS = 0.8, 3, 40
NOT_CONVERGED = (
    "The pseudolikelihood had not converged after {} iterations. Raise n_iter, or weight_decay."
)


class OutOfTime(Exception):
    """``max_time`` has passed."""


class PairwiseRun:
    """One call of ``fit``, with the interface of `Run`. With ``selects_l1``, EBIC chooses l1."""

    def __init__(
        self,
        config: TrainConfig,
        data: TrainingData,
        key: Key,
        kernels: Kernels,
        start: Params | None,
        selects_l1: bool,
    ) -> None:
        self._config, self._data, self._key, self._selects_l1 = config, data, key, selects_l1
        self._batches = batches = data.batches
        layer = batches.layer
        if layer.has_continuous:
            raise ValueError(
                f"Column {int(layer.columns_of('gaussian').argmax())} is Gaussian, and a "
                "BoltzmannMachine takes bits and categories. Make it 'ordinal' in visible, or use "
                "an RBM."
            )
        zeros = np.broadcast_to(np.float32(0), (layer.n_units, layer.n_units))
        self._start = start or pairwise_params(zeros, layer.fields(batches.base_rates))
        self._model = PairwiseModel(PaddedParams.copy_of(self._start), kernels, layer)
        self._is_coupled, self._l1 = between_columns(layer), config.l1
        self._decay, self._chooses_decay = config.weight_decay, False
        if "weight_decay" in config.automatic and config.method != "mean_field":
            self._chooses_decay = not (self._l1 or selects_l1)
            precision = len(layer.sizes) if self._chooses_decay else SPARSE_PRECISION
            self._decay = precision / batches.counts.n_rows
        self._run: Run | None = None
        self._show: Callable[[float, str], None]
        self._records: list[Record] = []
        self._warnings: list[str] = []
        self._interruption: KeyboardInterrupt | None = None

    def train(self, resume: Hook = lambda run: None, save: Hook = lambda run: None) -> None:
        config, self._began = self._config, time.perf_counter()
        has_chains = config.method not in ("pseudolikelihood", "mean_field")
        try:
            if not has_chains or self._l1 or self._selects_l1 or self._chooses_decay:
                with progress_bar(config.verbose) as show:
                    self._show = show
                    self._fit_all_rows()
                    show(1, f"{len(self._records)} iterations")
        except KeyboardInterrupt as error:
            self._interruption = error
            return
        except OutOfTime:
            message = f"max_time={config.max_time:g} ended the fit before it had converged."
            self._warnings.append(f"{message} Raise it.")
        if has_chains:
            self._run = self._with_chains()
            self._run.train()

    def _with_chains(self) -> Run:
        """It starts afresh, as the pseudolikelihood may leave modes that no chain would find."""
        config, (J, b, _) = self._config, self._start.arrays
        left = config.max_time and max(config.max_time - self._seconds, config.max_time / 10)
        decay = self._decay * (CHAINS_DECAY if self._chooses_decay else 1)
        config = replace(config, l1=0.0, max_time=left, connections=bits.pack(self._is_coupled))
        config = replace(config, weight_decay=decay, chosen=frozenset({"weight_decay"}))
        start = pairwise_params(J * self._is_coupled, b)
        return Run(config, self._data, self._key, self._model.kernels, start, None)

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._began

    def _fit_all_rows(self) -> None:
        """Missing values are handled by stochastic EM: they are drawn given the model so far."""
        counts = self._batches.counts
        share = 1 - float(counts.observed[counts.layer.starts].mean()) / counts.total_weight
        n_rounds = ceil(share / SHARE_PER_ROUND) if counts.has_missing else 0
        for number in range(n_rounds):
            self._take_rows(1, number)
            self._minimize(self._problem(), ROUGH_TOLERANCE, 0 if self._selects_l1 else self._l1)
        self._take_rows(min(max(n_rounds, 1), MAX_DRAWS), n_rounds)
        if self._chooses_decay:
            self._choose_decay()
        if self._selects_l1:
            self._select_l1()
        elif self._l1 or self._config.method == "pseudolikelihood":
            self._minimize(self._problem(), TOLERANCE, self._l1)
        if self._l1:
            self._is_coupled = self._model.params.weights != 0
        if self._config.method == "mean_field":
            set_mean_field(self._model, self._rows, self._weights, counts.n_rows, self._is_coupled)

    def _take_rows(self, n_draws: int, number: int) -> None:
        """Complete rows as bits, with weights that sum to 1."""
        batches, key = self._batches, fold(fold(self._key, TRAINING), number)
        used = np.arange(batches.n_rows) if batches.subset is None else batches.subset
        used, size = np.tile(used, n_draws), len(used[batches.dataset.chunks()[0]])
        parts = []
        for part in bits.slices(len(used), size):
            rows = batches.dataset.states(used[part], own := fold(key, part.start))
            parts.append(fill_missing(self._model, rows, batches.base_rates, own))
        weights = np.ones(len(used)) if batches.weights is None else batches.weights[used]
        self._rows, self._weights = np.concatenate(parts), weights / weights.sum()

    def _problem(self, is_coupled: Any = None) -> PseudolikelihoodProblem:
        pairs = np.triu(self._is_coupled if is_coupled is None else is_coupled)
        rates, n_rows = self._batches.base_rates, self._batches.counts.n_rows
        return PseudolikelihoodProblem(
            self._model, self._rows, self._weights, rates, n_rows, pairs, self._decay
        )

    def _minimize(self, problem: PseudolikelihoodProblem, tolerance: float, l1: float = 0) -> float:
        """Go on from the present model, and leave the result in it. Returns the loss."""
        config, x = self._config, problem.vector()
        is_limited = config.n_iter is not None and config.method == "pseudolikelihood"
        limit, first_gap = config.n_iter if is_limited else MAX_ITERATIONS, 0.0
        try:
            for number, iterate in enumerate(minimize(problem, x, problem.l1(l1) if l1 else None)):
                x, goal = iterate.x, tolerance * abs(iterate.value)
                if number:
                    count = len(self._records) + 1
                    self._records.append(Record(count, count, self._seconds, -iterate.value))
                if iterate.gap <= goal:
                    break
                if number == limit:
                    if limit:
                        self._warnings = [NOT_CONVERGED.format(limit)]
                    break
                if config.max_time and self._seconds > config.max_time:
                    raise OutOfTime
                first_gap = max(first_gap, iterate.gap)
                self._show(
                    log(first_gap / iterate.gap) / log(first_gap / goal), f"iteration {number}"
                )
        finally:
            problem.set_model(x)
        return iterate.value

    def _choose_decay(self) -> None:
        """Empirical Bayes: alternate between the couplings and the variance of their prior."""
        for _ in range(MAX_DECAY_UPDATES if self._config.n_iter != 0 else 0):
            self._minimize(problem := self._problem(), ROUGH_TOLERANCE)
            old, new = self._decay, min(problem.likeliest_decay(), MAX_DECAY)
            self._decay = max(new, MIN_PRECISION / self._batches.counts.n_rows)
            if abs(log(self._decay / old)) < SETTLED_DECAY:
                break
        self._decay *= DECAY_SHARE

    def _select_l1(self) -> None:
        """Lower l1 from where the first coupling appears, and keep the graph of the best EBIC.

        Each graph is refitted without the penalty. Shrunken couplings would leave correlations
        unexplained, for false edges to take up.
        """
        model, full = self._model, self._problem()
        x = np.zeros(len(full.scales), np.float32)
        l1 = float(abs(full(x)[1] * full.scales)[: full.n_pairs].max(initial=0))
        best = self._minimize(self._problem(np.zeros_like(self._is_coupled)), TOLERANCE)
        kept, self._l1, n_worse, n_before = model.adopt(model.params), l1, 0, 0
        try:
            for _ in range(MAX_STRENGTHS if l1 else 0):
                full.set_model(x)
                self._minimize(full, 10 * TOLERANCE, l1 := l1 * L1_FACTOR)
                x, is_coupled = full.vector(), model.params.weights != 0
                if (n_couplings := int(is_coupled.sum()) // 2) == n_before:
                    continue
                loss, n_before = self._minimize(self._problem(is_coupled), TOLERANCE), n_couplings
                if (criterion := loss + ebic_penalty(self._batches.counts, is_coupled)) < best:
                    best, kept, self._l1, n_worse = criterion, model.adopt(model.params), l1, 0
                elif (n_worse := n_worse + 1) == PATIENCE:
                    break
        finally:
            self._model = model.with_params(kept)

    def report_problems(self) -> None:
        if self._interruption:
            raise self._interruption
        for message in self._warnings:
            warn(message, ConvergenceWarning)
        if self._run:
            self._run.report_problems()

    @property
    def params(self) -> Params:
        if not self._run:
            check_range(self._model.params)
            return self._model.params
        J, b, _ = self._run.params.arrays
        return pairwise_params((J + J.T) / 2, b)

    @property
    def fitted_state(self) -> FittedState:
        model, key = self._model.viewing(self.params), fold(self._key, CHAIN_SEEDS)
        seeds = find_chain_seeds(model, self._batches, np.inf, key)
        return FittedState(self._data.schema, self._key, seeds, self._batches.counts)

    @property
    def attributes(self) -> dict[str, Any]:
        records = self._run.state.records if self._run else self._records
        own = {"n_iter_": len(records), "n_updates_": len(records), "weight_decay_": self._decay}
        history = FittedState(self._data.schema, 0, None, self._batches.counts).history(records)
        return (self._run.attributes if self._run else own) | {"l1_": self._l1, "history_": history}
