"""Conditionals of rows with missing values: marginal likelihoods, means and draws.

The missing values of a row are summed out exactly if they have few completions. Otherwise they
are annealed, unless the model knows a better way. A row's marginal and its means depend on its own
values alone, and not on the rows beside it.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from rbmkit.backends import sums
from rbmkit.backends.protocols import Clamp, Density
from rbmkit.backends.sums import Query
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, Keys, fold, keys_from_values, row_keys
from rbmkit.core.params import Floats, Indices
from rbmkit.inference.clamping import Clamped, anneal_missing

# This limit lets a row's exact sum take about as long as annealing it would.
MAX_COMPLETIONS = 4096
N_CHAINS = 64
MAX_CHAINS = 4096
CHAINS_PER_DRAW = 4
STEPS = (4, 16, 64, 256, 1024, 4096)
# If only means or draws are wanted, annealing stops at this standard error of a row's log mass.
LOOSE_TOLERANCE = 0.2
# After annealing, means are averaged over this many further states, so many sweeps apart.
N_RECORDS = 4
RECORD_SWEEPS = 4
# Sweeps that decorrelate draws which were resampled from the same chain.
DECORRELATION_SWEEPS = 32
# Rows are annealed in chunks whose chains have about this many units in all.
CHAIN_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Answer:
    """The results of a `Query`, with one entry for each row.

    ``log_masses`` is log Σ exp(−F) over the missing values, and ``stderrs`` is its standard error.
    A row ``is_unreliable`` if the longest annealing did not reach the tolerance. ``means`` is rows
    × units of the layer that was asked for, and ``draws`` is rows × draws × visible units.
    """

    log_masses: Floats
    stderrs: Floats
    is_unreliable: Floats
    means: Floats
    draws: Floats

    def take(self, index: Indices) -> "Answer":
        return Answer(*(array[index] for array in vars(self).values()))

    def put(self, index: Indices, part: "Answer") -> None:
        for name, array in vars(self).items():
            array[index] = vars(part)[name]


class Imputer(Protocol):
    """Infers missing values. If it ``interpolates``, it shares each number between two levels."""

    interpolates: ClassVar[bool]

    @property
    def model(self) -> Density: ...

    def ask(self, rows: Floats, query: Query) -> Answer: ...


@dataclass(frozen=True, eq=False)
class Posterior:
    """The distribution of missing values and hidden units, given a row's observed values.

    ``rates`` are the visible means from which annealing starts, and ``key`` seeds it.
    """

    model: Density
    rates: Floats
    key: Key
    tolerance: float = LOOSE_TOLERANCE

    interpolates: ClassVar[bool] = False
    # The length of the first run of AIS.
    first_steps: ClassVar[int] = 16

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        """Answer ``query`` for rows of visible units, in which NaN marks a missing value.

        Observed values are returned unchanged. Equal rows are computed once, unless draws are
        wanted.
        """
        if query.n_draws:
            answer = self._answer(rows, query)
            np.copyto(answer.draws, rows[:, None], where=~np.isnan(rows[:, None]))
            return answer
        whole_rows = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
        _, firsts, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
        answer = self._answer(rows[firsts], query).take(inverse)
        if query.means_of == "visible":
            np.copyto(answer.means, rows, where=~np.isnan(rows))
        return answer

    def _empty_answer(self, n_rows: int, query: Query) -> Answer:
        means = np.empty((n_rows, query.width(self.model)))
        draws = np.empty((n_rows, query.n_draws, self.model.params.n_visible), np.float32)
        return Answer(np.empty(n_rows), np.zeros(n_rows), np.zeros(n_rows), means, draws)

    def _max_completions(self) -> float:
        return MAX_COMPLETIONS

    def _counts(self, rows: Floats) -> Floats:
        """The number of completions of each row, or 0 if it is better not to enumerate them."""
        counts = sums.count_completions(self.model, rows)
        return np.where(counts > self._max_completions(), 0, counts)

    def can_enumerate(self, rows: Floats) -> NDArray[np.bool_]:
        """For each row, whether its answer is exact."""
        return self._counts(rows) > 0

    def _answer(self, rows: Floats, query: Query) -> Answer:
        """Group the rows by their number of completions, and use the cheapest method for each."""
        answer = self._empty_answer(len(rows), query)
        counts = self._counts(rows)
        for count in np.unique(counts):
            index = np.flatnonzero(counts == count)
            method = self._over_missing if count else self._with_many_completions
            answer.put(index, method(rows[index], replace(query, key=fold(query.key, int(count)))))
        return answer

    def _exact(self, result: sums.Sums, states: Floats) -> Answer:
        zeros = np.zeros(len(result.log_masses))
        draws = states.reshape(*result.drawn.shape, self.model.params.n_visible)
        return Answer(result.log_masses, zeros, zeros, result.means, draws)

    def _over_missing(self, rows: Floats, query: Query) -> Answer:
        model = self.model
        result = sums.over_missing(self.model, rows, query)
        states = sums.completions(model, rows, result.drawn).reshape(-1, rows.shape[1])
        if query.n_draws and model.visible.has_continuous:
            # A continuous value was drawn on a grid. That gives the hidden layer its exact
            # distribution, so one more sweep gives an exact draw off the grid.
            free = np.repeat(bits.pack(np.isnan(rows)), query.n_draws, axis=0)
            states = model.gibbs(states, 1, 0, clamp=Clamp(free, row_keys(query.key, len(free))))
        return self._exact(result, states)

    def _with_many_completions(self, rows: Floats, query: Query) -> Answer:
        """Run AIS, and repeat it with more steps for the rows that have missed the tolerance."""
        answer = self._empty_answer(len(rows), query)
        # Equal rows must get different draws.
        keys = row_keys(query.key, len(rows)) if query.n_draws else keys_from_values(rows)
        n_chains = min(max(CHAINS_PER_DRAW * query.n_draws, N_CHAINS), MAX_CHAINS)
        width = sum(self.model.params.weights.shape)
        size = CHAIN_CELLS // (max(n_chains, query.n_draws) * width) + 1
        answer.is_unreliable[:] = 1
        for n_steps in STEPS[STEPS.index(self.first_steps) :]:
            pending = np.flatnonzero(answer.is_unreliable)
            for start in range(0, len(pending), size):
                index = pending[start : start + size]
                chunk_keys = fold(fold(self.key, n_steps), keys[index])
                answer.put(index, self._ais(rows[index], chunk_keys, n_chains, n_steps, query))
        return answer

    def _ais(self, rows: Floats, keys: Keys, n_chains: int, n_steps: int, query: Query) -> Answer:
        """One run of AIS for each row, with errors from the variance of its weights."""
        result = anneal_missing(self.model, rows, self.rates, keys, n_chains, n_steps)
        weights = softmax(result.log_weights, axis=1)
        answer = self._empty_answer(len(rows), query)
        variance = np.maximum(n_chains * np.sum(weights**2, axis=1) - 1, 0)
        answer.log_masses[:] = logsumexp(result.log_weights, axis=1, b=1 / n_chains)
        answer.stderrs[:] = np.sqrt(variance / (n_chains - 1))
        answer.is_unreliable[:] = np.sqrt(variance / (N_CHAINS - 1)) > self.tolerance
        if query.means_of:
            answer.means[:] = self._means(result, weights, query)
        if query.n_draws:
            answer.draws[:] = self._draws(result, weights, query.n_draws)
        return answer

    def _means(self, result: Clamped, weights: Floats, query: Query) -> Floats:
        """Weighted, Rao-Blackwellised means. Further Gibbs sweeps keep the AIS weights valid."""
        model = self.model
        states = result.states
        total = 0.0
        for record in range(N_RECORDS):
            states = model.gibbs(states, RECORD_SWEEPS, fold(1, record), clamp=result.clamp)
            means = self._conditional_means(states, query, fold(record, result.clamp.keys))
            means = means.reshape(*weights.shape, -1)
            total += np.einsum("rc,rci->ri", weights.astype(np.float32), means)
        return np.asarray(total / N_RECORDS)

    def _conditional_means(self, states: Rows, query: Query, keys: Keys) -> Floats:
        if query.means_of == "hidden":
            return self.model.features(states)
        return self.model.conditional_means(states, keys)

    def _draws(self, result: Clamped, weights: Floats, n_draws: int) -> Floats:
        """Resample each row's chains by their weights, and let the copies decorrelate."""
        key = int(result.clamp.keys[0])
        (n_rows, n_chains) = weights.shape
        chosen = sums.choose(weights, n_draws, np.random.default_rng(key))
        chosen = (chosen + n_chains * np.arange(n_rows)[:, None]).ravel()
        clamp = Clamp(result.clamp.free[chosen], row_keys(key, len(chosen)))
        states = self.model.gibbs(result.states[chosen], DECORRELATION_SWEEPS, 0, clamp=clamp)
        return self.model.visible.unpack(states).reshape(n_rows, n_draws, -1)
