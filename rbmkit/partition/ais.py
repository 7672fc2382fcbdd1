"""Annealed importance sampling (Neal, 2001), run both ways and with the effort that it needs.

The work goes in rounds. Each anneals fresh chains from the base to the model, and a population of
chains from the model back to the base. Short rounds place the temperatures, look for missed modes
and bring the population towards the model's distribution. Once the two directions overlap, rounds
are pooled until the error is small enough.
"""

from dataclasses import dataclass, field, replace
from math import hypot, log

import numpy as np
from scipy.special import logit

from rbmkit import bits
from rbmkit.backends.interface import Model
from rbmkit.bits import Bits
from rbmkit.keys import Key, fold, split
from rbmkit.params import Base, Params
from rbmkit.partition import modes
from rbmkit.partition.bennett import Joined, join, log_mean_exp
from rbmkit.partition.record import LogZ
from rbmkit.partition.routes import Round, Route, exchange, redraw, mixture_weights, play_round
from rbmkit.sampling import Landmarks, guess_landmarks, sweep_work

N_CHAINS = 256
FIRST_STEPS = 64
MAX_ROUTES = 8
MAX_SEARCHES = 4
# The budget is this much work, within these bounds on sweeps of one chain.
BUDGET_WORK = 4e12
BUDGET_SWEEPS = (1_000_000, 16_000_000)
# Rounds are pooled from this overlap on; those that cost next to nothing aim higher.
FAIR_OVERLAP = 0.38
GOOD_OVERLAP = 0.85
CHEAP_WORK = 1e10
LEAST_OVERLAP = 0.1
LEAST_ESS = 20
# A chain whose reverse weight stays this far above log Z has had no check from forward chains.
STUCK_NATS = 10.0
# The most error that passes as reliable when the caller fixes the effort.
LOOSE_TOLERANCE = 0.2
# The chains from the data are found to carry less than e^−this of the mass.
FAR_NATS = 3.0
N_WITNESSES = 16
RATE_SMOOTHING = 1e-3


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


@dataclass
class _Run:
    model: Model
    routes: list[Route]
    population: Bits
    scouts: Bits
    n_steps: int
    pooled: list[Round] = field(default_factory=list)
    n_sweeps: int = 0
    suspect: bool = False
    n_searches: int = 0
    # The mass of the largest mode that was found and has no route.
    left_out: float = -np.inf

    @property
    def round_sweeps(self) -> int:
        return 2 * len(self.routes) * len(self.population) * self.n_steps

    def joined(self) -> Joined:
        forward = np.array([played.forward for played in self.pooled])
        return join(forward, np.array([played.reverse for played in self.pooled]))


def sweep_budget(params: Params) -> int:
    return int(np.clip(BUDGET_WORK / sweep_work(params), *BUDGET_SWEEPS))


def base_for(model: Model, chains: Bits, base_rates: "np.ndarray | None") -> Base:
    """Independent units at the data's rates or, with no data, at those of the chains."""
    hidden = model.hidden_means(chains)
    smooth = lambda means: RATE_SMOOTHING + (1 - 2 * RATE_SMOOTHING) * means.mean(axis=0)
    if base_rates is None:
        base_rates = smooth(model.visible_means(hidden))
    return Base(logit(base_rates), logit(smooth(hidden)))


def anneal_both_ways(
    model: Model, landmarks: Landmarks | None, effort: Effort, key: Key
) -> Annealed:
    start_key, scout_key, rounds_key, witness_key = split(key, 4)
    rates = landmarks.base_rates if landmarks else None
    chains = landmarks.chains if landmarks else guess_landmarks(model, start_key).chains
    n_chains = effort.n_chains or N_CHAINS
    run = _Run(
        model,
        routes=[Route(base_for(model, chains, rates))],
        population=bits.repeat_to(chains, n_chains),
        scouts=modes.send_scouts(model, scout_key),
        n_steps=min(FIRST_STEPS, effort.n_steps or FIRST_STEPS),
    )
    budget = sweep_budget(model.params) * max(n_chains / N_CHAINS, 1)
    home = run.routes[0]
    for index in range(10**9):
        play_key, search_key, exchange_key, settle_key = split(fold(rounds_key, index), 4)
        played = play_round(model, run.routes, run.population, run.n_steps, play_key)
        run.n_sweeps += run.round_sweeps
        run.pooled.append(played)
        joined = run.joined()
        found = _search(run, played, joined, search_key)
        is_wrong = run.suspect or joined.forward > joined.value + 2
        if is_wrong:
            run.population = redraw(run.population, played, max(joined.forward, joined.value), exchange_key)
        else:
            run.population = exchange(run.population, played, exchange_key)
        run.suspect = bool(found)
        run.population = model.gibbs(run.population, run.n_steps // 4 + 1, settle_key)
        n_steps = run.n_steps if found else _next_length(run, joined, effort, budget)
        if TRACE and index<12: print(index, len(run.routes), run.n_steps, len(run.scouts), *[round(float(x),2) for x in (*vars(joined).values(), _stuck(run, joined))], [round(m.log_mass,1) for m in found], is_wrong)
        if found or n_steps > run.n_steps or index == 0 or is_wrong and index < 20:
            _replan(run, played, found, rates)
            run.n_steps = n_steps
        elif effort.n_steps or not _doubt(run, joined, effort.tolerance) and len(run.pooled) > 1:
            break
        elif run.n_sweeps + run.round_sweeps > budget or joined.overlap < LEAST_OVERLAP:
            break
    tolerance = max(effort.tolerance, LOOSE_TOLERANCE) if effort.n_steps else effort.tolerance
    doubt = _doubt(run, joined, tolerance)
    log_z = LogZ(
        value=joined.value, stderr=_stderr(run, joined), forward=joined.forward, reverse=joined.reverse,
        ess=joined.ess, method="ais", reliable=not doubt, message=doubt,
    )
    return Annealed(log_z, run.population, tuple(run.routes), run.n_steps)

TRACE = False

def _search(run: _Run, played: Round, joined: Joined, key: Key) -> list[modes.Mode]:
    limit = joined.forward + modes.STRANDED_NATS
    if len(run.scouts):
        weights = mixture_weights(run.model, run.routes, run.scouts, run.n_steps, fold(key, 0))
        run.scouts = run.scouts[weights > limit]
    lucky = played.ends[played.forward > min(joined.value, joined.forward) + modes.STRANDED_NATS]
    stranded = np.concatenate([run.scouts, lucky, run.population[played.reverse > limit]])
    least = joined.forward + 2
    if run.n_steps >= 512 or joined.overlap > FAIR_OVERLAP:
        least = min(joined.value, least) - 3
    found = modes.weigh_modes(run.model, stranded, joined.forward, least, fold(key, 1))
    if joined.overlap > FAIR_OVERLAP and not found:
        run.scouts = run.scouts[:0]
    alive = np.count_nonzero(played.log_masses > max([joined.forward] + [m.log_mass for m in found]) - 20)
    room = min(MAX_ROUTES, len(run.population) // 2) - alive if run.n_searches < MAX_SEARCHES else 0
    room = max(room, 0)
    found.sort(key=lambda mode: -mode.log_mass)
    run.left_out = max((mode.log_mass for mode in found[room:]), default=-np.inf)
    return found[:room]


def _replan(run, played, found, rates):
    best = played.log_masses.max()
    kept = [
        route.adapted(variances)
        for route, variances, log_mass in zip(run.routes, played.variances, played.log_masses)
        if log_mass > best - 20
    ]
    if len(run.routes) == 1 and run.n_searches == 0 and not found:
        kept = [replace(kept[0], base=base_for(run.model, run.population, rates))]
    run.routes = kept + [mode.route for mode in found]
    run.n_searches += bool(found)
    run.pooled = []


def _next_length(run: _Run, joined: Joined, effort: Effort, budget: float) -> int:
    if effort.n_steps:
        return effort.n_steps if 16 * run.n_steps > effort.n_steps else 4 * run.n_steps
    is_cheap = run.round_sweeps * sweep_work(run.model.params) < CHEAP_WORK
    wanted = GOOD_OVERLAP if is_cheap else FAIR_OVERLAP
    is_stuck = len(run.pooled) > 1 and _stuck(run, joined) > effort.tolerance
    if joined.overlap >= wanted and not is_stuck:
        return run.n_steps
    factor = 4 if joined.overlap < 0.75 * wanted else 2
    # Leave enough for three rounds.
    affordable = (budget - run.n_sweeps) / (3 * run.round_sweeps)
    return int(run.n_steps * min(factor, affordable)) if affordable > 1.5 else run.n_steps


def _stuck(run: _Run, joined: Joined) -> float:
    least = np.min([played.reverse for played in run.pooled], axis=0)
    return -log(max(float(np.mean(least < joined.value + STUCK_NATS)), 1 / len(least)))


def _stderr(run: _Run, joined: Joined) -> float:
    return hypot(joined.stderr, _stuck(run, joined) / 2)


def _doubt(run: _Run, joined: Joined, tolerance: float) -> str:
    if joined.overlap < LEAST_OVERLAP or joined.ess < LEAST_ESS:
        return "overlap"
    if run.left_out > joined.value - 2:
        return "left out"
    if joined.forward > joined.value + 1:
        return "forward"
    if _stderr(run, joined) > tolerance:
        return "stderr"
    return ""
