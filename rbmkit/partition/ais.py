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
from scipy.special import logsumexp

from rbmkit.backends.interface import Model
from rbmkit.bits import Bits
from rbmkit.keys import Key, fold, split
from rbmkit.params import Params
from rbmkit.partition import modes
from rbmkit.partition.record import LogZ
from rbmkit.partition.routes import (
    Round,
    Route,
    base_for,
    exchange,
    mixture_weights,
    play_round,
    redraw,
)
from rbmkit.partition.tally import LEAST_OVERLAP, STUCK_NATS, Tally
from rbmkit.sampling import Landmarks, starting_chains, sweep_work

N_CHAINS = 256
FIRST_STEPS = 64
# The budget is this much work, within these bounds on sweeps of one chain.
BUDGET_WORK = 8e12
BUDGET_SWEEPS = (1_000_000, 16_000_000)
MAX_ROUNDS = 1000
# Rounds are pooled from this overlap on; those that cost next to nothing aim higher.
FAIR_OVERLAP = 0.38
GOOD_OVERLAP = 0.85
CHEAP_WORK = 1e10
# So many cheap rounds are thrown away, while the population finds its share in each mode.
CHEAP_WARMUPS = 4
# The most error that passes as reliable when the caller fixes the effort.
LOOSE_TOLERANCE = 0.2

MAX_ROUTES = 12
# A reverse weight this far above log Z is out of reach. Where rounds are dear, only those count.
LOST_NATS = 10.0
MAX_SEARCHES = 6
TRAPPED_SHARE = 0.05
MANY_MODES = 4
# Where modes with this much mass were seen and left out, there are likely more.
MAX_MISSING_NATS = 0.05
MAX_REDRAWS = 8
# From this length on, a round's estimate is good enough to tell which minor modes matter.
SETTLED_STEPS = 512
# A route this far below the best is dropped.
DEAD_NATS = 20.0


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
    population: Bits
    routes: tuple[Route, ...]
    n_steps: int


def sweep_budget(params: Params) -> int:
    return int(np.clip(BUDGET_WORK / sweep_work(params), *BUDGET_SWEEPS))


def anneal_both_ways(
    model: Model, landmarks: Landmarks | None, effort: Effort, key: Key
) -> Annealed:
    run = _Run(model, landmarks, effort, fold(key, 0))
    for index in count():
        if run.play(is_first=index == 0, key=fold(key, index + 1)):
            break
    return Annealed(run.estimate(), run.population, tuple(run.routes), run.n_steps)


class _Run:
    """The state between rounds."""

    def __init__(self, model: Model, landmarks: Landmarks | None, effort: Effort, key: Key) -> None:
        self.model, self.effort = model, effort
        self.base_rates = landmarks.base_rates if landmarks else None
        self.population = starting_chains(
            model, landmarks, effort.n_chains or N_CHAINS, fold(key, 0)
        )
        self.routes = [Route(base_for(model, self.population, self.base_rates))]
        self.scouts = modes.send_scouts(model, self.population, fold(key, 1))
        self.n_steps = min(FIRST_STEPS, effort.n_steps or FIRST_STEPS)
        self.budget = sweep_budget(model.params) * max(len(self.population) / N_CHAINS, 1)
        self.tally = Tally(())
        self.n_sweeps = self.n_searches = self.n_redraws = self.n_warmups = 0
        self.has_new_routes = self.has_broad_route = False
        # The mass of the modes that were found, are out of reach and have no route.
        self.left_out = -np.inf

    @property
    def round_sweeps(self) -> int:
        return 2 * len(self.routes) * len(self.population) * self.n_steps

    @property
    def is_cheap(self) -> bool:
        return self.round_sweeps * sweep_work(self.model.params) < CHEAP_WORK

    def play(self, is_first: bool, key: Key) -> bool:
        """Play one round, and say whether it was the last."""
        play_key, search_key, move_key = split(key, 3)
        played = play_round(self.model, self.routes, self.population, self.n_steps, play_key)
        self.n_sweeps += self.round_sweeps
        self.tally = Tally((*self.tally.rounds, played))
        found = self._search(played, search_key)
        was_wrong = self._move_population(played, move_key)
        self.has_new_routes = bool(found)
        n_steps = self.n_steps if found else self._next_length()
        if is_first or found or was_wrong or n_steps > self.n_steps:
            self._replan(played, found)
            self.n_steps = n_steps
            return False
        if self.effort.n_steps:
            return True
        if self.is_cheap and self.n_warmups < CHEAP_WARMUPS:
            self.n_warmups, self.tally = self.n_warmups + 1, Tally(())
            return False
        if len(self.tally.rounds) > 1 and not self._tally_doubt():
            return True
        is_spent = self.n_sweeps + self.round_sweeps > self.budget
        if is_spent or not self.tally.overlaps or len(self.tally.rounds) >= MAX_ROUNDS:
            return True
        if self.tally.drifts or self.tally.disagrees:
            self.tally = Tally(self.tally.rounds[len(self.tally.rounds) // 2 :])
        return False

    def _search(self, played: Round, key: Key) -> list[modes.Mode]:
        """New modes that deserve a route, from the states that forward chains seldom reach."""
        joined = self.tally.joined
        limit = joined.forward + (modes.STRANDED_NATS if self.is_cheap else LOST_NATS)
        self.scouts = modes.still_stranded(
            self.model, self.routes, self.scouts, self.n_steps, limit, fold(key, 0)
        )
        lucky = played.forward > min(joined.value, joined.forward) + modes.STRANDED_NATS
        stranded = [self.scouts, self.population[played.reverse > limit]]
        if self.is_cheap or self.tally.misses_mass:
            stranded.append(played.ends[lucky])
        seen = modes.weigh_modes(self.model, np.concatenate(stranded), joined.forward, fold(key, 1))
        least = joined.forward + modes.SERVED_NATS
        if self.n_steps >= SETTLED_STEPS or joined.overlap > FAIR_OVERLAP:
            least = min(joined.value, least) - modes.NEGLIGIBLE_NATS
        best = max([joined.forward, *(mode.log_mass for mode in seen)])
        found = [mode for mode in seen if mode.log_mass > max(least, best - modes.NEGLIGIBLE_NATS)]
        n_alive = int(np.count_nonzero(played.log_masses > best - DEAD_NATS))
        room = max(min(MAX_ROUTES, len(self.population) // 2) - n_alive, 0)
        room = room if self.n_searches < MAX_SEARCHES else 0
        lost = self._out_of_reach(seen, fold(key, 3))
        left_out = logsumexp([-np.inf, *(m.log_mass for m in lost if m not in found[:room])])
        self.left_out = max(float(left_out), -np.inf if self.has_new_routes else self.left_out)

        n_notable = sum(mode.log_mass > best - DEAD_NATS for mode in lost)
        is_telling = self.is_cheap or joined.overlap > FAIR_OVERLAP
        if is_telling and n_notable >= MANY_MODES and not self.has_broad_route:
            # Modes that combine are too many to follow, but a base between them may lead to all.
            self.has_broad_route = True
            broad = Route(base_for(self.model, np.concatenate(stranded), None))
            found.insert(0, modes.Mode(broad, -np.inf, seen[0].state))
        if joined.overlap > FAIR_OVERLAP and not found:
            self.scouts = self.scouts[:0]
        if not found and (self.is_cheap or (len(self.tally.rounds) > 1 and self._tally_doubt())):
            found = self._traps(fold(key, 2))
        return found[:room]

    def _out_of_reach(self, seen: list[modes.Mode], key: Key) -> list[modes.Mode]:
        """Forward chains get to the others now and then, which counts their mass."""
        if not seen:
            return []
        states = np.stack([mode.state for mode in seen])
        weights = mixture_weights(self.model, self.routes, states, self.n_steps, key)
        limit = self.tally.joined.value + LOST_NATS
        return [mode for mode, weight in zip(seen, weights, strict=True) if weight > limit]

    def _traps(self, key: Key) -> list[modes.Mode]:
        """Modes that hold many chains of the population. However light, they need a way out."""
        joined, least = self.tally.joined, self.tally.reverse.min(axis=0)
        depth = modes.SERVED_NATS if self.is_cheap else STUCK_NATS if self.n_searches else LOST_NATS
        is_trapped = least > joined.forward + depth
        if is_trapped.mean() < TRAPPED_SHARE or joined.overlap < LEAST_OVERLAP:
            return []
        trapped = self.population[is_trapped]
        return modes.weigh_modes(self.model, trapped, joined.forward, key)

    def _move_population(self, played: Round, key: Key) -> bool:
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
        is_stuck = len(self.tally.rounds) > 1 and self.tally.stuck_nats > self.effort.tolerance
        if overlap >= wanted and not is_stuck:
            return self.n_steps
        factor = 4 if overlap < 0.75 * wanted else 2
        # Leave enough for three rounds.
        affordable = (self.budget - self.n_sweeps) / (3 * self.round_sweeps)
        return int(self.n_steps * min(factor, affordable)) if affordable > 1.5 else self.n_steps

    def _replan(self, played: Round, found: list[modes.Mode]) -> None:
        is_alive = played.log_masses > played.log_masses.max() - DEAD_NATS
        kept = [self.routes[k].adapted(played.variances[k]) for k in np.flatnonzero(is_alive)]
        self.n_searches += bool(found)
        if not self.n_searches:
            kept = [replace(kept[0], base=base_for(self.model, self.population, self.base_rates))]
        self.routes = kept + [mode.route for mode in found]
        self.tally, self.n_warmups = Tally(()), 0

    @property
    def _missing_nats(self) -> float:
        """How much higher log Z would be with the modes that have no route."""
        return float(np.logaddexp(0, self.left_out - self.tally.joined.value))

    @property
    def _has_too_many_modes(self) -> bool:
        is_full = self.has_broad_route and len(self.routes) >= MAX_ROUTES
        return is_full or self._missing_nats > MAX_MISSING_NATS

    def _tally_doubt(self) -> str:
        is_fixed = self.effort.n_steps is not None
        return self.tally.doubt(max(self.effort.tolerance, LOOSE_TOLERANCE if is_fixed else 0))

    def estimate(self) -> LogZ:
        joined, doubt = self.tally.joined, self._tally_doubt()
        if self._has_too_many_modes:
            doubt = "the model has more separate modes than annealing can follow"
        message = (
            f"log Z is not reliable after {self.n_sweeps:,} sweeps: {doubt}. Spend more, with "
            f"log_z=model.log_partition('ais', n_steps={10 * self.n_steps}); or train a smoother "
            "model, with method='sml' or more weight_decay."
        )
        return LogZ(
            value=max(joined.value, self.left_out),
            stderr=hypot(self.tally.stderr, self._missing_nats),
            forward=joined.forward,
            reverse=joined.reverse,
            ess=joined.ess,
            method="ais",
            reliable=not doubt,
            message=message if doubt else "",
        )
