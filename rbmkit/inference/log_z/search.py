"""Which modes get a route during a run of annealing, and how much mass is left without one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.inference.log_z import modes
from rbmkit.inference.log_z.paths import AisPass, AnnealingPath, base_for, mixture_weights
from rbmkit.inference.log_z.pooling import FAIR_OVERLAP, LEAST_OVERLAP, STUCK_NATS, PooledPasses

MAX_ROUTES = 12
MAX_SEARCHES = 6
# A reverse weight this far above log Z is out of reach. Where rounds are dear, only those count.
LOST_NATS = 10.0
TRAPPED_SHARE = 0.05
MANY_MODES = 4
# Where modes with this much mass were seen and left out, there are likely more.
MAX_MISSING_NATS = 0.05
# From this length on, a round's estimate is good enough to tell which minor modes matter.
SETTLED_STEPS = 512
# The first route is dropped this far below the best. Any other goes sooner, as it dilutes the rest.
DEAD_NATS, LIGHT_NATS = 20.0, 7.0
IDLE_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Situation:
    """A run, just after the last round of ``tally``."""

    routes: Sequence[AnnealingPath]
    population: Rows
    n_steps: int
    tally: PooledPasses
    is_cheap: bool
    is_stuck: bool
    has_budget: bool


class Search:
    def __init__(self, model: Model, population: Rows, key: Key) -> None:
        self.model = model
        self.scouts = modes.send_scouts(model, population, key)
        self.n_successes = 0
        self.has_new_routes = self.has_broad_route = self.was_full = False
        # The heaviest set of modes that one round found out of reach, and gave no route.
        self.unrouted: list[modes.Mode] = []

    @property
    def left_out(self) -> float:
        return _log_mass(self.unrouted)

    def missing_nats(self, log_z: float) -> float:
        """How much higher log Z would be with the modes that have no route."""
        return float(np.logaddexp(0, self.left_out - log_z))

    def is_overwhelmed(self, log_z: float) -> bool:
        return self.was_full or self.missing_nats(log_z) > MAX_MISSING_NATS

    def useful_routes(self, played: AisPass) -> list[int]:
        # Among modes that combine, each one alone is light, and few chains are in it.
        is_idle = (played.shares < IDLE_SHARE) & (not self.has_broad_route)
        limits = np.where(is_idle, modes.NEGLIGIBLE_NATS, LIGHT_NATS)
        limits[0] = DEAD_NATS
        below = played.log_masses.max() - played.log_masses
        return [int(k) for k in np.flatnonzero(below < limits)]

    def new_routes(self, now: Situation, key: Key) -> list[AnnealingPath]:
        joined = now.tally.joined
        self.was_full |= self.has_broad_route and len(now.routes) >= MAX_ROUTES
        stranded = self._stranded(now, fold(key, 0))
        seen = modes.weigh_modes(self.model, stranded, joined.forward, fold(key, 1))
        best = max([joined.forward, *(mode.log_mass for mode in seen)])
        least = max(_least_mass(now), best - modes.NEGLIGIBLE_NATS)
        found, room = [mode for mode in seen if mode.log_mass > least], self._room(now, best)

        lost = self._out_of_reach(now, seen, fold(key, 3))
        if len(now.tally.rounds) == 1:
            # Longer rounds or new routes may reach what earlier ones did not.
            self.unrouted = self._out_of_reach(now, self.unrouted, fold(key, 4))
        unrouted = [mode for mode in lost if mode not in found[:room]]
        self.unrouted = max(self.unrouted, unrouted, key=_log_mass)

        routes = [mode.route for mode in found]
        n_notable = sum(mode.log_mass > best - DEAD_NATS for mode in lost)
        if joined.overlap > FAIR_OVERLAP and n_notable >= MANY_MODES and not self.has_broad_route:
            # Modes that combine are too many to follow, but a base between them may lead to all.
            self.has_broad_route = True
            routes.insert(0, AnnealingPath(base_for(self.model, stranded, None)))
        if joined.overlap > FAIR_OVERLAP and not routes:
            self.scouts = self.scouts[:0]
        if not routes and (now.is_cheap or now.is_stuck):
            routes = [mode.route for mode in self._traps(now, fold(key, 2))]
        self.has_new_routes = bool(routes[:room])
        self.n_successes += self.has_new_routes
        return routes[:room]

    def _stranded(self, now: Situation, key: Key) -> Rows:
        """The states at hand that forward chains seldom reach."""
        joined, played = now.tally.joined, now.tally.rounds[-1]
        limit = joined.forward + (modes.STRANDED_NATS if now.is_cheap else LOST_NATS)
        if len(self.scouts):
            weights = mixture_weights(self.model, now.routes, self.scouts, now.n_steps, key)
            self.scouts = self.scouts[weights > limit]
        stranded = [self.scouts, now.population[played.reverse > limit]]
        if now.is_cheap or now.tally.misses_mass:
            is_lucky = played.forward > min(joined.value, joined.forward) + modes.STRANDED_NATS
            stranded.append(played.ends[is_lucky])
        return np.concatenate(stranded)

    def _room(self, now: Situation, best: float) -> int:
        if self.n_successes >= MAX_SEARCHES or not now.has_budget:
            return 0
        n_alive = int(np.count_nonzero(now.tally.rounds[-1].log_masses > best - DEAD_NATS))
        return max(min(MAX_ROUTES, len(now.population) // 2) - n_alive, 0)

    def _out_of_reach(self, now: Situation, seen: list[modes.Mode], key: Key) -> list[modes.Mode]:
        """Forward chains get to the others now and then, which counts their mass."""
        if not seen:
            return []
        states = np.stack([mode.state for mode in seen])
        weights = mixture_weights(self.model, now.routes, states, now.n_steps, key)
        limit = now.tally.joined.value + LOST_NATS
        return [mode for mode, weight in zip(seen, weights, strict=True) if weight > limit]

    def _traps(self, now: Situation, key: Key) -> list[modes.Mode]:
        """Modes that hold many chains of the population. However light, they need a way out."""
        joined = now.tally.joined
        depth = modes.SERVED_NATS if now.is_cheap else STUCK_NATS if self.n_successes else LOST_NATS
        is_trapped = now.tally.reverse.min(axis=0) > joined.forward + depth
        if is_trapped.mean() < TRAPPED_SHARE or joined.overlap < LEAST_OVERLAP:
            return []
        return modes.weigh_modes(self.model, now.population[is_trapped], joined.forward, key)


def _log_mass(some: list[modes.Mode]) -> float:
    return float(logsumexp([-np.inf, *(mode.log_mass for mode in some)]))


def _least_mass(now: Situation) -> float:
    """The log mass that earns a mode its route."""
    joined = now.tally.joined
    if now.n_steps >= SETTLED_STEPS or joined.overlap > FAIR_OVERLAP:
        return min(joined.value, joined.forward + modes.SERVED_NATS) - modes.NEGLIGIBLE_NATS
    # While the estimate is rough, longer rounds are the better cure for all but overwhelming modes.
    return joined.forward + LOST_NATS
