"""Three samplers of a fixed model, each of which says when its samples cannot be trusted.

They are Gibbs sampling after burn-in, resampling of the particles of AIS, and parallel tempering.
`Inference` chooses among them.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from rbmkit.backends.protocols import Density, Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import ProgressBar
from rbmkit.core.params import Floats
from rbmkit.inference import tempering
from rbmkit.inference.log_z.ais import AisResult
from rbmkit.inference.log_z.estimate import Weights
from rbmkit.inference.log_z.paths import exchange, run_pass
from rbmkit.inference.mixing import Mixing
from rbmkit.inference.sampling import FairSamples, sweep_work
from rbmkit.inference.tempering import Ladder

# Burn-in lasts this many autocorrelation times, and at least this many sweeps.
BURN_IN_TIMES = 5
MIN_BURN_IN = 20
# Copies of one particle are decorrelated by this much work, within these bounds on their sweeps.
DECORRELATION_SWEEPS = (100, 1000)
DECORRELATION_WORK = 2e11
# The number of Metropolis exchanges with new forward chains that makes copies independent, and the
# most work that they may take.
N_EXCHANGES = 6
EXCHANGE_WORK = 1e12
# Two sets of samples disagree if a hidden unit's means are this many standard errors apart.
DISAGREEMENT = 6.0
# Chains have not mixed if a hidden unit's variance between them exceeds this fraction of its
# variance within each, plus this constant. If they mix, the fraction is about 1 / CHECKED_RECORDS.
MAX_VARIANCE_RATIO = 0.5
VARIANCE_SLACK = 0.002
CHECKED_RECORDS = 32
# The share of a draw's progress after the exchanges. It is shown after so much work of sweeps.
EXCHANGED_SHARE = 0.9
SHOWN_WORK = 1e11


@dataclass(frozen=True, eq=False)
class Samples:
    """Visible states on the host, of which ``n_independent`` are independent.

    ``warning`` is empty, or says why the rows may not follow the model.
    """

    rows: Rows
    n_independent: int
    warning: str = ""

    def weighted(self, log_weights: Floats) -> Weights:
        return Weights(log_weights, self.n_independent, self.warning)


def _swept(model: Density, rows: Rows, n_sweeps: int, key: Key, bar: ProgressBar) -> Rows:
    show = bar.part(1)
    for part in bits.slices(n_sweeps, ceil(SHOWN_WORK / (len(rows) * sweep_work(model.params)))):
        show(part.start / n_sweeps, f"sweep {part.start:,} of {n_sweeps:,}")
        rows = model.gibbs(rows, part.stop - part.start, fold(key, part.start))
    return np.asarray(rows)


def after_burn_in(
    model: Density, mixing: Mixing, chains: Rows, n_samples: int, key: Key, bar: ProgressBar
) -> Samples:
    """Run a copy of one of the mixed ``chains`` for each sample, for some autocorrelation times."""
    starts = bits.repeat_to(np.random.default_rng(key).permutation(chains), n_samples)
    n_sweeps = max(ceil(BURN_IN_TIMES * mixing.autocorrelation_time), MIN_BURN_IN)
    return Samples(_swept(model, starts, n_sweeps, fold(key, 2), bar), n_samples)


def from_trajectory(
    model: Density, fair: FairSamples, n_samples: int, key: Key, bar: ProgressBar
) -> Samples:
    """Start chains from the samples that training left, which have each mode's share."""
    starts = bits.repeat_to(np.random.default_rng(key).permutation(fair.rows), n_samples)
    rows = _swept(model, starts, DECORRELATION_SWEEPS[0], fold(key, 0), bar)
    return Samples(rows, min(n_samples, len(fair.rows)))


def after_annealing(
    model: Density, annealed: AisResult, n_samples: int, key: Key, bar: ProgressBar
) -> Samples:
    """Start chains from the particles of AIS, which are in each mode in the right proportion."""
    work = sweep_work(model.params)
    pool = np.random.default_rng(key).permutation(annealed.particles)
    chain_work = N_EXCHANGES * 2 * len(annealed.paths) * annealed.n_steps * work
    n_affordable = min(n_samples, int(EXCHANGE_WORK / chain_work))
    n_sweeps = int(np.clip(DECORRELATION_WORK / (n_samples * work), *DECORRELATION_SWEEPS))
    if n_affordable >= min(n_samples, len(pool)) and annealed.log_z.reliable:
        pool = bits.repeat_to(pool, max(n_affordable, 2 * len(annealed.paths)))
        show = bar.part(EXCHANGED_SHARE)
        for k in range(N_EXCHANGES):
            show(k / N_EXCHANGES, "annealing the chains")
            ais_pass = run_pass(model, annealed.paths, pool, annealed.n_steps, fold(key, 2 * k))
            pool = exchange(pool, ais_pass, fold(key, 2 * k + 1))
        n_sweeps = DECORRELATION_SWEEPS[0]
    starts = bits.repeat_to(pool, n_samples)
    rows = _swept(model, starts, n_sweeps, fold(key, 2 * N_EXCHANGES), bar)
    warning = "Gibbs chains do not mix, and annealing could not weigh the model's modes"
    return Samples(rows, min(len(pool), n_samples), "" if annealed.log_z.reliable else warning)


def after_tempering(
    model: Model, ladder: Ladder, check_chains: Rows, n_samples: int, key: Key
) -> Samples:
    """Collect the states of the ladder's chains at β = 1, and check them.

    Swap rates cannot show a barrier that is crossed at no temperature. So the chains are compared
    with each other, and with ``check_chains``, which were drawn by another method.
    """
    records = tempering.draw(model, ladder, max(n_samples, CHECKED_RECORDS * len(ladder.cold)), key)
    means = np.stack([model.hidden_means(rows) for rows in records[:CHECKED_RECORDS]])
    tempered = means.mean(axis=(0, 1))
    checked = model.hidden_means(check_chains).mean(axis=0)
    pooled = (tempered + checked) / 2
    n_checks = len(check_chains)
    error = np.sqrt((2 * model.hidden.variances(pooled) + 1 / n_checks) / n_checks)
    between, within = means.mean(axis=0).var(axis=0), means.var(axis=0).mean(axis=0)
    warning = ladder.warning
    if not warning and (between > MAX_VARIANCE_RATIO * within + VARIANCE_SLACK).any():
        warning = "each tempered chain stays in the mode that it began in"
    if not warning and (abs(tempered - checked) > DISAGREEMENT * error).any():
        warning = "tempered and annealed chains weigh the model's modes differently"
    rows = np.random.default_rng(key).permutation(np.concatenate(records))
    return Samples(rows[:n_samples], n_samples, warning)
