"""A rough log Z at a small and fixed cost, to follow the likelihood during training."""

from dataclasses import dataclass

import numpy as np

from rbmkit import bits
from rbmkit.backends.interface import Model
from rbmkit.clamping import fill_holes
from rbmkit.data import Data
from rbmkit.keys import Key, fold, split
from rbmkit.partition import exact, modes
from rbmkit.partition.ais import Effort, anneal_both_ways
from rbmkit.partition.bennett import join
from rbmkit.partition.routes import Route, base_for, play_round
from rbmkit.sampling import find_landmarks, sweep_work, varied_starts

N_CHAINS = 32
STEPS = (16, 1024)
SECOND_CHAINS, SECOND_STEPS = 64, (32, 2048)
SCOUT_SWEEPS = 24
# An exact sum's term costs about as much as visiting this many weights.
TERM_WORK = 64
# A sum of so many terms takes some hundredths of a second, and is always worth that.
FREE_TERMS = 2**26


@dataclass(frozen=True)
class Glance:
    """``least`` is what log Z can hardly be below, however large the error."""

    value: float
    stderr: float
    least: float


def second_look(model: Model, data: Data, n_sweeps: float, key: Key) -> Glance:
    """With the full search for modes, which a glance can miss by several nats."""
    n_steps = int(min(max(n_sweeps / (8 * SECOND_CHAINS), SECOND_STEPS[0]), SECOND_STEPS[1]))
    landmarks = find_landmarks(model, data, np.inf, fold(key, 0))
    effort = Effort(np.inf, n_steps, SECOND_CHAINS)
    log_z = anneal_both_ways(model, landmarks, effort, fold(key, 1)).log_z
    return Glance(log_z.value, log_z.stderr, min(log_z.forward - modes.SERVED_NATS, log_z.value))


def glance(model: Model, data: Data, n_sweeps: float, key: Key) -> Glance:
    """One round of annealing each way and a look for far modes, in about ``n_sweeps`` in all."""
    n_steps = int(min(max(n_sweeps / (2 * N_CHAINS), STEPS[0]), STEPS[1]))
    work = 2 * N_CHAINS * n_steps * sweep_work(model.params)
    if exact.count_terms(model) <= max(work / TERM_WORK, FREE_TERMS):
        value = model.exact_log_z()
        return Glance(value, 0.0, value)
    rows_key, chains_key, round_key, starts_key, scouts_key = split(key, 5)
    rows = fill_holes(model, data.pick(N_CHAINS, rows_key), data.base_rates, rows_key)
    chains = model.gibbs(bits.repeat_to(rows, N_CHAINS), n_steps // 4, chains_key)
    route = Route(base_for(model, chains, data.base_rates))
    played = play_round(model, [route], chains, n_steps, round_key)
    joined = join(played.forward[None], played.reverse[None])
    scouts = model.gibbs(varied_starts(model, N_CHAINS, starts_key), SCOUT_SWEEPS, scouts_key)
    bound = float(modes.mean_field(model, scouts)[1].max())
    # By Markov's inequality, a forward estimate is seldom many nats too high.
    least = max(bound, joined.forward - modes.SERVED_NATS)
    return Glance(max(joined.value, least), joined.stderr, least)
