"""Annealed importance sampling (Neal, 2001), run both ways and with the effort that it needs.

The work goes in rounds. Each anneals fresh chains from the base to the model, and a population of
chains from the model back to the base. Short rounds place the temperatures, look for missed modes
and bring the population towards the model's distribution. Once the two directions overlap, rounds
are pooled until the error is small enough.
"""

from dataclasses import dataclass, replace
from itertools import count
from math import hypot

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Params
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.log_z.paths import (
    AisPass,
    AnnealingPath,
    base_for,
    exchange,
    redraw,
    run_pass,
)
from rbmkit.inference.log_z.pooling import FAIR_OVERLAP, LEAST_OVERLAP, PooledPasses
from rbmkit.inference.log_z.search import SETTLED_STEPS, Search, Situation
from rbmkit.inference.sampling import ChainSeeds, starting_chains, sweep_work

N_CHAINS = 256
FIRST_STEPS = 64
# The budget is this much work, within these bounds on sweeps of one chain.
BUDGET_WORK = 8e12
BUDGET_SWEEPS = (1_000_000, 32_000_000)
MAX_ROUNDS = 1000
# Rounds that cost next to nothing aim for this overlap.
GOOD_OVERLAP = 0.85
LEAST_GAIN = 1.2
CHEAP_WORK = 1e10
# So many cheap rounds are thrown away, while the population finds its share in each mode.
CHEAP_WARMUPS = 4
# The most error that passes as reliable when the caller fixes the effort.
LOOSE_TOLERANCE = 0.2
MAX_REDRAWS = 8


@dataclass(frozen=True)
class Effort:
    """A standard error to reach; or, if ``n_steps`` is given, one round of that length."""

    tolerance: float
    n_steps: int | None = None
    n_chains: int | None = None


@dataclass(frozen=True, eq=False)
class Annealed:
    """An estimate, with chains that follow the model if it is reliable, and the way to them."""

    log_z: LogZ
    population: Rows
    routes: tuple[AnnealingPath, ...]
    n_steps: int


def sweep_budget(params: Params) -> int:
    return int(np.clip(BUDGET_WORK / sweep_work(params), *BUDGET_SWEEPS))


def anneal_both_ways(model: Model, seeds: ChainSeeds | None, effort: Effort, key: Key) -> Annealed:
    run = _Run(model, seeds, effort, fold(key, 0))
    for index in count():
        if run.play(is_first=index == 0, key=fold(key, index + 1)):
            break
    return Annealed(run.estimate(), run.population, tuple(run.routes), run.n_steps)


class _Run:
    """The state between rounds."""

    def __init__(self, model: Model, seeds: ChainSeeds | None, effort: Effort, key: Key) -> None:
        self.model, self.effort = model, effort
        self.base_rates = seeds.base_rates if seeds else None
        self.population = starting_chains(model, seeds, effort.n_chains or N_CHAINS, fold(key, 0))
        self.routes = [AnnealingPath(base_for(model, self.population, self.base_rates))]
        self.search = Search(model, self.population, fold(key, 1))
        self.n_steps = min(FIRST_STEPS, effort.n_steps or FIRST_STEPS)
        self.budget = sweep_budget(model.params) * max(len(self.population) / N_CHAINS, 1)
        self.tally = PooledPasses(())
        self.n_sweeps = self.n_redraws = self.n_warmups = 0
        self.has_new_routes = False
        # The overlap that the last lengthening of the rounds should have reached.
        self.stall = 0.0

    @property
    def round_sweeps(self) -> int:
        return 2 * len(self.routes) * len(self.population) * self.n_steps

    @property
    def is_cheap(self) -> bool:
        return self.round_sweeps * sweep_work(self.model.params) < CHEAP_WORK

    @property
    def is_stuck(self) -> bool:
        return len(self.tally.rounds) > 1 and self.tally.stuck_nats > self.effort.tolerance

    def play(self, is_first: bool, key: Key) -> bool:
        """Play one round, and say whether it was the last."""
        play_key, search_key, move_key = split(key, 3)
        played = run_pass(self.model, self.routes, self.population, self.n_steps, play_key)
        self.n_sweeps += self.round_sweeps
        self.tally = PooledPasses((*self.tally.rounds, played))
        found = self.search.new_routes(self._situation(), search_key)
        was_wrong = self._move_population(played, move_key)
        self.has_new_routes = bool(found)
        n_steps = self.n_steps if found else self._next_length()
        if is_first or found or was_wrong or n_steps > self.n_steps:
            if found or n_steps > self.n_steps:
                self.stall = 0.0 if found else LEAST_GAIN * self.tally.joined.overlap
            self._replan(played, found)
            self.n_steps = n_steps
            return False
        if self.effort.n_steps:
            return True
        if self.is_cheap and self.n_warmups < CHEAP_WARMUPS:
            self.n_warmups, self.tally = self.n_warmups + 1, PooledPasses(())
            return False
        if len(self.tally.rounds) > 1 and not self._tally_doubt():
            return True
        is_spent = self.n_sweeps + self.round_sweeps > self.budget
        if is_spent or not self.tally.overlaps or len(self.tally.rounds) >= MAX_ROUNDS:
            return True
        if self.tally.drifts or self.tally.disagrees:
            self.tally = PooledPasses(self.tally.rounds[len(self.tally.rounds) // 2 :])
        return False

    def _situation(self) -> Situation:
        has_budget = self.n_sweeps + 2 * self.round_sweeps < self.budget
        return Situation(
            self.routes,
            self.population,
            self.n_steps,
            self.tally,
            is_cheap=self.is_cheap,
            is_stuck=self.is_stuck,
            has_budget=has_budget or self.effort.n_steps is not None,
        )

    def _move_population(self, played: AisPass, key: Key) -> bool:
        """Move it towards the model, and say whether it had to be drawn anew."""
        joined = self.tally.joined
        is_wrong = self.has_new_routes or (self.tally.misses_mass and self.n_redraws < MAX_REDRAWS)
        if is_wrong:
            self.n_redraws += 1
            moved = redraw(self.population, played, max(joined.forward, joined.value), fold(key, 0))
        else:
            moved = exchange(self.population, played, fold(key, 0))
        self.population = self.model.gibbs(moved, self.n_steps // 4 + 1, fold(key, 1))
        return is_wrong

    def _next_length(self) -> int:
        if self.effort.n_steps:
            is_near = 16 * self.n_steps > self.effort.n_steps
            return self.effort.n_steps if is_near else 4 * self.n_steps
        overlap, wanted = self.tally.joined.overlap, GOOD_OVERLAP if self.is_cheap else FAIR_OVERLAP
        # Across a sharp transition longer rounds gain nothing, and many short ones are better.
        has_stalled = self.n_steps >= SETTLED_STEPS and 2 * LEAST_OVERLAP < overlap < self.stall
        if (overlap >= wanted or has_stalled) and not self.is_stuck:
            return self.n_steps
        factor = 4 if overlap < 0.75 * wanted else 2
        # Leave enough for three rounds.
        affordable = (self.budget - self.n_sweeps) / (3 * self.round_sweeps)
        return int(self.n_steps * min(factor, affordable)) if affordable > 1.5 else self.n_steps

    def _replan(self, played: AisPass, found: list[AnnealingPath]) -> None:
        useful = self.search.useful_routes(played)
        kept = [self.routes[k].adapted(played.variances[k]) for k in useful]
        if not self.search.n_successes:
            kept = [replace(kept[0], base=base_for(self.model, self.population, self.base_rates))]
        self.routes = kept + found
        self.tally, self.n_warmups = PooledPasses(()), 0

    def _tally_doubt(self) -> str:
        is_fixed = self.effort.n_steps is not None
        return self.tally.doubt(max(self.effort.tolerance, LOOSE_TOLERANCE if is_fixed else 0))

    def estimate(self) -> LogZ:
        joined, doubt = self.tally.joined, self._tally_doubt()
        if self.search.is_overwhelmed(joined.value):
            doubt = "the model has more separate modes than annealing can follow"
        message = (
            f"log Z is not reliable after {self.n_sweeps:,} sweeps: {doubt}. Spend more, with "
            f"log_z=model.log_partition('ais', n_steps={10 * self.n_steps}); or train a smoother "
            "model, with method='sml' or more weight_decay."
        )
        return LogZ(
            value=max(joined.value, self.search.left_out),
            stderr=hypot(self.tally.stderr, self.search.missing_nats(joined.value)),
            forward=joined.forward,
            reverse=joined.reverse,
            ess=joined.ess,
            method="ais",
            reliable=not doubt,
            message=message if doubt else "",
        )
