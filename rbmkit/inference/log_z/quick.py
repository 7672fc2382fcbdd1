"""Rough estimates of log Z at a small, fixed cost, for following the likelihood during training."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.keys import Key, fold, split
from rbmkit.data.batches import Batches
from rbmkit.inference.log_z import modes
from rbmkit.inference.log_z.ais import AisConfig, run_ais
from rbmkit.inference.log_z.bridge import bennett_ratio
from rbmkit.inference.log_z.paths import AnnealingPath, base_for, run_pass
from rbmkit.inference.sampling import find_chain_seeds, sweep_work

N_CHAINS = 32
STEPS = (16, 1024)
THOROUGH_CHAINS = 64
THOROUGH_STEPS = (32, 2048)
PROBE_SWEEPS = 24
# An exact sum's term costs about as much as visiting this many weights.
TERM_WORK = 64
# An exact sum of this many terms takes a few hundredths of a second, and is always preferred.
FREE_TERMS = 2**26


@dataclass(frozen=True)
class QuickLogZ:
    """A rough log Z. The truth is very unlikely to be below ``lower_bound``, whatever the error."""

    value: float
    stderr: float
    lower_bound: float
    forward: float = -np.inf


def thorough_log_z(model: Density, data: Batches, n_sweeps: float, key: Key) -> QuickLogZ:
    """AIS in about ``n_sweeps``, with the full search for modes.

    It gives a second opinion on `quick_log_z`, which can be several nats low if it misses a mode.
    """
    n_steps = int(np.clip(n_sweeps / (8 * THOROUGH_CHAINS), *THOROUGH_STEPS))
    seeds = find_chain_seeds(model, data, np.inf, fold(key, 0))
    config = AisConfig(np.inf, n_steps, THOROUGH_CHAINS)
    log_z = run_ais(model, seeds, config, fold(key, 1)).log_z
    lower_bound = min(log_z.forward - modes.REACHED_NATS, log_z.value)
    return QuickLogZ(log_z.value, log_z.stderr, lower_bound)


def quick_log_z(model: Density, data: Batches, n_sweeps: float, key: Key) -> QuickLogZ:
    """One pass of AIS in each direction, in about ``n_sweeps`` sweeps of one chain in all.

    A small model is summed exactly. Otherwise the mean-field bounds at a few probe chains guard
    against a heavy mode far from the data.
    """
    n_steps = int(np.clip(n_sweeps / (2 * N_CHAINS), *STEPS))
    work = 2 * N_CHAINS * n_steps * sweep_work(model.params)
    if model.count_exact_terms() <= max(work / TERM_WORK, FREE_TERMS):
        value = model.exact_log_z()
        return QuickLogZ(value, 0.0, value, value)
    rows_key, chains_key, pass_key, starts_key, probes_key = split(key, 5)
    rows = model.completed(data.pick(N_CHAINS, rows_key), data.base_rates, rows_key)
    chains = model.gibbs(bits.repeat_to(rows, N_CHAINS), n_steps // 4, chains_key)
    path = AnnealingPath(base_for(model, chains, data.base_rates))
    ais_pass = run_pass(model, [path], chains, n_steps, pass_key)
    bennett = bennett_ratio(ais_pass.forward[None], ais_pass.reverse[None])
    probes = model.gibbs(model.varied_starts(N_CHAINS, starts_key), PROBE_SWEEPS, probes_key)
    bound = float(modes.mean_field(model, probes)[1].max())
    # By Markov's inequality, a forward estimate is seldom many nats too high.
    lower_bound = max(bound, bennett.forward - modes.REACHED_NATS)
    value, forward = max(bennett.value, lower_bound), max(bennett.forward, bound)
    return QuickLogZ(value, bennett.stderr, lower_bound, forward)
