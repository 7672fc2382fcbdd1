"""What a model says of rows with holes: their mass, the means given what is seen, and draws.

Each row is summed exactly if its holes have few states or the hidden layer is small, and else
annealed. Its mass and means depend on its own values alone.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.backends import sums
from rbmkit.backends.native import draw_bits
from rbmkit.backends.protocols import Clamp, Model
from rbmkit.backends.sums import Query
from rbmkit.core import bits
from rbmkit.core.keys import Key, Keys, fold, keys_from_values, row_keys
from rbmkit.core.params import Floats, Indices
from rbmkit.inference.clamping import Clamped, anneal_missing

# A row's exact sum may take about as long as annealing it would.
MAX_COMPLETIONS, MAX_HIDDEN_TERMS = 4096, 2**26
# One term for a hidden state is a multiply-add, and a completion costs this many.
COMPLETION_TERMS = 20_000
N_CHAINS, MAX_CHAINS, CHAINS_PER_DRAW = 64, 4096, 4
STEPS = (16, 64, 256, 1024, 4096)
# The standard error of a row's log mass that ends its annealing, if only means or draws are wanted.
LOOSE_TOLERANCE = 0.2
# Means are averaged over this many further turns of so many sweeps.
N_TURNS, TURN_SWEEPS = 4, 4
PARTING_SWEEPS = 32
CHAIN_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Answer:
    """``log_masses`` is log Σ exp(−F), and ``draws`` is rows × draws × units.

    A row ``is_unreliable`` if the longest annealing left it short of the tolerance.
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


@dataclass(frozen=True, eq=False)
class Posterior:
    """``rates`` are the visible means where annealing starts, and ``key`` seeds it."""

    model: Model
    rates: Floats
    key: Key
    tolerance: float = LOOSE_TOLERANCE

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        if query.n_draws:
            answer = self._answer(rows, query)
            np.copyto(answer.draws, rows[:, None], where=~np.isnan(rows[:, None]))
            return answer
        whole_rows = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
        _, firsts, places = np.unique(whole_rows, return_index=True, return_inverse=True)
        answer = self._answer(rows[firsts], query).take(places)
        if query.means_of == "visible":
            np.copyto(answer.means, rows, where=~np.isnan(rows))
        return answer

    def _blank(self, n_rows: int, query: Query) -> Answer:
        means = np.empty((n_rows, query.width(self.model)))
        draws = np.empty((n_rows, query.n_draws, self.model.params.n_visible), np.float32)
        return Answer(np.empty(n_rows), np.zeros(n_rows), np.zeros(n_rows), means, draws)

    @cached_property
    def _hidden_terms(self) -> int:
        return sums.count_terms(self.model)[1]

    def _answer(self, rows: Floats, query: Query) -> Answer:
        answer, counts = self._blank(len(rows), query), sums.count_completions(self.model, rows)
        is_small = self._hidden_terms <= MAX_HIDDEN_TERMS
        most = max(self._hidden_terms / COMPLETION_TERMS, 1) if is_small else MAX_COMPLETIONS
        counts[counts > most] = 0
        for count in np.unique(counts):
            own = np.flatnonzero(counts == count)
            way = self._over_missing if count else self._over_hidden if is_small else self._annealed
            answer.put(own, way(rows[own], replace(query, key=fold(query.key, int(count)))))
        return answer

    def _exact(self, found: sums.Sums, states: Floats) -> Answer:
        zeros = np.zeros(len(found.log_masses))
        draws = states.reshape(*found.drawn.shape, self.model.params.n_visible)
        return Answer(found.log_masses, zeros, zeros, found.means, draws)

    def _over_missing(self, rows: Floats, query: Query) -> Answer:
        model, found = self.model, sums.over_missing(self.model, rows, query)
        states = sums.completions(model, rows, found.drawn).reshape(-1, rows.shape[1])
        if query.n_draws and len(model.visible.reals):
            # The grid gives the hidden layer its exact distribution, and one sweep then the holes.
            free = np.repeat(bits.pack(np.isnan(rows)), query.n_draws, axis=0)
            states = model.gibbs(states, 1, 0, clamp=Clamp(free, row_keys(query.key, len(free))))
        return self._exact(found, states)

    def _over_hidden(self, rows: Floats, query: Query) -> Answer:
        model, found = self.model, sums.over_hidden(self.model, rows, query)
        hidden = found.drawn.astype(np.uint64).reshape(-1, 1)
        states = model.gibbs(hidden, 1, query.key, from_hidden=True)
        return self._exact(found, model.visible.unpack(states))

    def _annealed(self, rows: Floats, query: Query) -> Answer:
        """With more and more steps, for the rows whose weights are still uneven."""
        answer, waiting = self._blank(len(rows), query), np.arange(len(rows))
        # Equal rows must get different draws.
        keys = row_keys(query.key, len(rows)) if query.n_draws else keys_from_values(rows)
        n_chains = min(max(CHAINS_PER_DRAW * query.n_draws, N_CHAINS), MAX_CHAINS)
        width = self.model.params.n_visible + self.model.params.n_hidden
        size = CHAIN_CELLS // (max(n_chains, query.n_draws) * width) + 1
        for n_steps in STEPS:
            for start in range(0, len(waiting), size):
                own = waiting[start : start + size]
                own_keys = fold(fold(self.key, n_steps), keys[own])
                answer.put(own, self._round(rows[own], own_keys, n_chains, n_steps, query))
            waiting = waiting[answer.is_unreliable[waiting] > 0]
        return answer

    def _round(self, rows: Floats, keys: Keys, n_chains: int, n_steps: int, query: Query) -> Answer:
        found = anneal_missing(self.model, rows, self.rates, keys, n_chains, n_steps)
        shares, answer = softmax(found.log_weights, axis=1), self._blank(len(rows), query)
        unevenness = np.maximum(n_chains * np.sum(shares**2, axis=1) - 1, 0)
        answer.log_masses[:] = logsumexp(found.log_weights, axis=1, b=1 / n_chains)
        answer.stderrs[:] = np.sqrt(unevenness / (n_chains - 1))
        answer.is_unreliable[:] = np.sqrt(unevenness / (N_CHAINS - 1)) > self.tolerance
        if query.means_of:
            answer.means[:] = self._means(found, shares, query)
        if query.n_draws:
            answer.draws[:] = self._draws(found, shares, query.n_draws).reshape(answer.draws.shape)
        return answer

    def _means(self, found: Clamped, shares: Floats, query: Query) -> Floats:
        """Further sweeps leave the weights right. Each layer's means are given the other."""
        model, states, total = self.model, found.states, 0.0
        for turn in range(N_TURNS):
            states = model.gibbs(states, TURN_SWEEPS, fold(1, turn), clamp=found.clamp)
            if query.means_of == "visible":
                means = model.visible_means(
                    draw_bits(model.hidden_means(states), fold(turn, found.clamp.keys))
                )
            else:
                means = model.hidden_means(states)
            total += np.einsum(
                "rc,rci->ri", shares.astype(np.float32), means.reshape(*shares.shape, -1)
            )
        return np.asarray(total / N_TURNS)

    def _draws(self, found: Clamped, shares: Floats, n_draws: int) -> Floats:
        key, (n_rows, n_chains) = int(found.clamp.keys[0]), shares.shape
        chosen = sums.choose(shares, n_draws, np.random.default_rng(key))
        chosen = (chosen + n_chains * np.arange(n_rows)[:, None]).ravel()
        clamp = Clamp(found.clamp.free[chosen], row_keys(key, len(chosen)))
        states = self.model.gibbs(found.states[chosen], PARTING_SWEEPS, 0, clamp=clamp)
        return self.model.visible.unpack(states)
