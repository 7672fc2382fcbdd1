"""A rough log Z at a small and fixed cost, to follow the likelihood during training."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold, split
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import fill_missing
from rbmkit.inference.log_z import exact, modes
from rbmkit.inference.log_z.ais import Effort, anneal_both_ways
from rbmkit.inference.log_z.bennett import join
from rbmkit.inference.log_z.paths import AnnealingPath, base_for, run_pass
from rbmkit.inference.sampling import find_chain_seeds, sweep_work, varied_starts

N_CHAINS = 32
STEPS = (16, 1024)
SECOND_CHAINS, SECOND_STEPS = 64, (32, 2048)
SCOUT_SWEEPS = 24
# An exact sum's term costs about as much as visiting this many weights.
TERM_WORK = 64
# A sum of so many terms takes some hundredths of a second, and is always worth that.
FREE_TERMS = 2**26


@dataclass(frozen=True)
class QuickLogZ:
    """``lower_bound`` is what log Z can hardly be below, however large the error."""

    value: float
    stderr: float
    lower_bound: float


def thorough_log_z(model: Model, data: Batches, n_sweeps: float, key: Key) -> QuickLogZ:
    """With the full search for modes, which a quick_log_z can miss by several nats."""
    n_steps = int(min(max(n_sweeps / (8 * SECOND_CHAINS), SECOND_STEPS[0]), SECOND_STEPS[1]))
    seeds = find_chain_seeds(model, data, np.inf, fold(key, 0))
    effort = Effort(np.inf, n_steps, SECOND_CHAINS)
    log_z = anneal_both_ways(model, seeds, effort, fold(key, 1)).log_z
    return QuickLogZ(log_z.value, log_z.stderr, min(log_z.forward - modes.SERVED_NATS, log_z.value))


def quick_log_z(model: Model, data: Batches, n_sweeps: float, key: Key) -> QuickLogZ:
    """One round of annealing each way and a look for far modes, in about ``n_sweeps`` in all."""
    n_steps = int(min(max(n_sweeps / (2 * N_CHAINS), STEPS[0]), STEPS[1]))
    work = 2 * N_CHAINS * n_steps * sweep_work(model.params)
    if exact.count_terms(model) <= max(work / TERM_WORK, FREE_TERMS):
        value = model.exact_log_z()
        return QuickLogZ(value, 0.0, value)
    rows_key, chains_key, round_key, starts_key, scouts_key = split(key, 5)
    rows = fill_missing(model, data.pick(N_CHAINS, rows_key), data.base_rates, rows_key)
    chains = model.gibbs(bits.repeat_to(rows, N_CHAINS), n_steps // 4, chains_key)
    route = AnnealingPath(base_for(model, chains, data.base_rates))
    played = run_pass(model, [route], chains, n_steps, round_key)
    joined = join(played.forward[None], played.reverse[None])
    scouts = model.gibbs(varied_starts(model, N_CHAINS, starts_key), SCOUT_SWEEPS, scouts_key)
    bound = float(modes.mean_field(model, scouts)[1].max())
    # By Markov's inequality, a forward estimate is seldom many nats too high.
    lower_bound = max(bound, joined.forward - modes.SERVED_NATS)
    return QuickLogZ(max(joined.value, lower_bound), joined.stderr, lower_bound)
