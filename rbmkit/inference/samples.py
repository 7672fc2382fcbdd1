"""Draws from a model: by plain Gibbs sampling, by way of annealing, or by tempering."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference import tempering
from rbmkit.inference.log_z.ais import Annealed
from rbmkit.inference.log_z.paths import exchange, run_pass
from rbmkit.inference.mixing import Mixing
from rbmkit.inference.sampling import ChainSeeds, sweep_work, varied_starts
from rbmkit.inference.tempering import Ladder

BURN_IN_TIMES = 5
LEAST_BURN_IN = 20
# Copies of an annealed chain go their own ways for this many sweeps.
PARTING_SWEEPS = (100, 1000)
PARTING_WORK = 2e11
# Exchanges with freshly annealed chains that make copies independent, and the work they may take.
N_EXCHANGES = 6
EXCHANGE_WORK = 1e12
# Two sets of samples disagree if a hidden unit's means are this many standard errors apart.
DISAGREEMENT = 6.0
# Chains keep apart if a hidden unit's variance between them passes this share of that within each,
# plus a little. For chains that mix, the share is about one over the number of turns.
APART_RATIO, APART_VARIANCE = 0.5, 0.002
CHECKED_TURNS = 32


@dataclass(frozen=True, eq=False)
class Weights:
    """Log weights of draws, with what `Samples` knows about them."""

    values: Floats
    n_independent: int
    warning: str = ""


@dataclass(frozen=True, eq=False)
class Samples:
    """``warning`` says why the rows may not follow the model, if there is such a reason."""

    rows: Rows
    n_independent: int
    warning: str = ""

    def weighed(self, log_weights: Floats) -> Weights:
        return Weights(log_weights, self.n_independent, self.warning)


def after_burn_in(
    model: Model, seeds: ChainSeeds | None, mixing: Mixing, n_samples: int, key: Key
) -> Samples:
    """One chain for each sample."""
    if seeds:
        seeds = seeds.chains
    else:
        seeds = model.gibbs(varied_starts(model, 256, fold(key, 0)), mixing.n_steps, fold(key, 1))
    starts = bits.repeat_to(np.random.default_rng(key).permutation(seeds), n_samples)
    n_sweeps = max(ceil(BURN_IN_TIMES * mixing.autocorrelation_time), LEAST_BURN_IN)
    return Samples(model.gibbs(starts, n_sweeps, fold(key, 2)), n_samples)


def after_annealing(model: Model, annealed: Annealed, n_samples: int, key: Key) -> Samples:
    """Chains that start from the annealed population, which gives each mode its due."""
    work = sweep_work(model.params)
    pool = np.random.default_rng(key).permutation(annealed.population)
    chain_work = N_EXCHANGES * 2 * len(annealed.routes) * annealed.n_steps * work
    n_affordable = min(n_samples, int(EXCHANGE_WORK / chain_work))
    if n_affordable >= min(n_samples, len(pool)) and annealed.log_z.reliable:
        pool = bits.repeat_to(pool, max(n_affordable, 2 * len(annealed.routes)))
        for turn in range(N_EXCHANGES):
            played = run_pass(model, annealed.routes, pool, annealed.n_steps, fold(key, 2 * turn))
            pool = exchange(pool, played, fold(key, 2 * turn + 1))
    n_sweeps = int(np.clip(PARTING_WORK / (n_samples * work), *PARTING_SWEEPS))
    rows = model.gibbs(bits.repeat_to(pool, n_samples), n_sweeps, fold(key, 2 * N_EXCHANGES))
    warning = "Gibbs chains do not mix, and annealing could not weigh the model's modes"
    return Samples(rows, min(len(pool), n_samples), "" if annealed.log_z.reliable else warning)


def after_tempering(
    model: Model, ladder: Ladder, witnesses: Rows, n_samples: int, key: Key
) -> Samples:
    """The ladder's cold chains.

    Swap rates cannot show a barrier that no rung crosses. Chains that keep apart can, and so can
    ``witnesses``, which were drawn in another way.
    """
    turns = tempering.draw(model, ladder, max(n_samples, CHECKED_TURNS * len(ladder.cold)), key)
    means = np.stack([model.hidden_means(rows) for rows in turns[:CHECKED_TURNS]])
    ours, theirs = means.mean(axis=(0, 1)), model.hidden_means(witnesses).mean(axis=0)
    pooled = (ours + theirs) / 2
    error = np.sqrt((2 * pooled * (1 - pooled) + 1 / len(witnesses)) / len(witnesses))
    between, within = means.mean(axis=0).var(axis=0), means.var(axis=0).mean(axis=0)
    warning = ladder.warning
    if not warning and (between > APART_RATIO * within + APART_VARIANCE).any():
        warning = "each tempered chain keeps to the mode that it began in"
    if not warning and (abs(ours - theirs) > DISAGREEMENT * error).any():
        warning = "tempered chains weigh the model's modes otherwise than annealed ones do"
    rows = np.random.default_rng(key).permutation(np.concatenate(turns))
    return Samples(rows[:n_samples], n_samples, warning)
