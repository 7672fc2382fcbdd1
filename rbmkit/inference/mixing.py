"""Mixing diagnostics of Gibbs chains: the split R-hat and the integrated autocorrelation time.

Chains start from overdispersed states. Both statistics are computed for the free energy and for the
leading principal components of the chains' states, and the worst value is reported.
"""

from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, rfft

from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import NO_SHOW, Show
from rbmkit.core.params import Floats
from rbmkit.inference.components import Components
from rbmkit.inference.sampling import ChainSeeds, sweep_work

N_CHAINS = 64
# They are chosen among so many more, within this work, so that a rare trap has one of them.
STARTS = (N_CHAINS, 2048)
STARTS_WORK = 3e10
N_RECORDS = 256
N_DIRECTIONS = 3
MAX_R_HAT = 1.05
# The longest window may cost this much work (see `sweep_work`), within these bounds on its sweeps.
WINDOW_WORK = 1.3e11
WINDOW_SWEEPS = (N_RECORDS, 32 * N_RECORDS)
# Chains are trapped if their place along a principal component of the data still has this
# correlation with their start after so many sweeps.
TRAPPED_CORRELATION = 0.7
TRAPPED_SWEEPS = 256
TRAPPED_CHAINS = 256
TRAPPED_AXES = 8
SETTLING_SWEEPS = 8


@dataclass(frozen=True, kw_only=True)
class Mixing:
    """How well Gibbs chains mix, by the worst of the free energy and three principal components.

    Attributes
    ----------
    autocorrelation_time : float
        Sweeps per independent sample. If the chains have not mixed, the truth is larger.
    r_hat : float
        The standard deviation over all chains, divided by that within each half of a chain
        (the split R-hat). It is near 1 if the chains agree.
    mixed : bool
        Whether ``r_hat`` is at most 1.05.
    n_steps : int
        The sweeps of each chain that were measured, after about as many of burn-in.
    swap_rates : tuple of float
        With parallel tempering, how often each pair of neighbouring temperatures swaps, hottest
        first. The other figures are always those of plain Gibbs chains.
    """

    __module__ = "rbmkit"

    autocorrelation_time: float
    r_hat: float
    mixed: bool
    n_steps: int
    swap_rates: tuple[float, ...] = ()


def r_hat(trace: Floats) -> float:
    """Gelman and Rubin's split R-hat of a trace of shape chains × records."""
    halves = trace.reshape(2 * len(trace), -1)
    within = halves.var(axis=1, ddof=1).mean()
    between = halves.mean(axis=1).var(ddof=1)
    if not np.ptp(halves, axis=1).any():
        return np.inf if np.ptp(halves) else 1.0
    return float(np.sqrt(1 - 1 / halves.shape[1] + between / within))


def autocorrelation_time(trace: Floats) -> float:
    """1 + 2 Σ ρ(lag) for a trace of shape chains × records, in records.

    ρ is taken about the mean of all chains, and the sum ends at the first pair of lags that is not
    positive (Geyer's initial positive sequence).
    """
    if not np.ptp(trace):
        return 1.0
    n = trace.shape[1]
    power = abs(rfft(trace - trace.mean(), 2 * n)) ** 2
    covariance = irfft(power.mean(axis=0))[:n] / np.arange(n, 0, -1)
    pairs = covariance.reshape(-1, 2).sum(axis=1) / covariance[0]
    return max(float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1), 1.0)


def _directions(model: Density, chains: Rows) -> Floats:
    """The leading principal axes of the chains' states."""
    states = model.visible.unpack(chains).astype(np.float64)
    states -= states.mean(axis=0)
    # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
    _, axes = np.linalg.eigh(np.einsum("ri,si->rs", states, states))
    return np.asarray(np.einsum("rk,ri->ki", axes[:, -N_DIRECTIONS:], states), np.float32)


def _trace(
    model: Density, chains: Rows, axes: Floats, spacing: int, key: Key
) -> tuple[Rows, Floats]:
    """Advance the chains, and record F and the projections on ``axes`` every ``spacing`` sweeps."""
    traces = np.empty((len(axes) + 1, len(chains), N_RECORDS))
    for record in range(N_RECORDS):
        chains = model.gibbs(chains, spacing, fold(key, record))
        states = model.visible.unpack(chains)
        traces[0, :, record] = model.free_energy(chains)
        traces[1:, :, record] = np.einsum("ki,ri->kr", axes, states)
    return chains, traces


def follow_rows(model: Density, rows: Rows, rates: Floats, key: Key) -> tuple[Rows, bool]:
    """Run chains from these data rows. Returns them, and whether they stay in their clusters."""
    components = Components.of(model, model.visible.unpack(rows), TRAPPED_AXES, key)
    chains = model.completed(rows[:TRAPPED_CHAINS], rates, key)

    def advance(n_sweeps: int, index: int) -> Floats:
        nonlocal chains
        chains = model.gibbs(chains, n_sweeps, fold(key, index))
        places = components.project(model.visible.unpack(chains))
        return np.asarray((places - places.mean(axis=0)) / (places.std(axis=0) + 1e-9))

    start = advance(SETTLING_SWEEPS, 0)
    n_sweeps = 0
    while n_sweeps < TRAPPED_SWEEPS:
        n_more = n_sweeps or SETTLING_SWEEPS
        n_sweeps += n_more
        if (start * advance(n_more, n_sweeps)).mean(axis=0).max() < TRAPPED_CORRELATION:
            return chains, False
    return chains, True


def _overdispersed(model: Density, seeds: ChainSeeds | None, key: Key) -> Rows:
    """Chains that have settled, from those of the lowest free energy to those of the highest."""
    n_starts = int(np.clip(STARTS_WORK / (N_RECORDS * sweep_work(model.params)), *STARTS))
    chains = np.array(model.varied_starts(n_starts, fold(key, 0)))
    if seeds:
        chains[1:-1:2] = bits.repeat_to(seeds.chains, n_starts)[: len(chains[1:-1:2])]
    chains = np.asarray(model.gibbs(chains, N_RECORDS, fold(key, 1)))
    ranks = np.linspace(0, n_starts - 1, N_CHAINS).astype(int)
    return np.asarray(chains[np.argsort(model.free_energy(chains), kind="stable")[ranks]])


def diagnose_mixing(
    model: Density, seeds: ChainSeeds | None, key: Key, show: Show = NO_SHOW
) -> tuple[Mixing, Rows]:
    """Run chains over windows of doubling length, until they agree or the budget is spent.

    Also returns those chains. The verdict holds for them, and not for any other start.
    """
    chains = _overdispersed(model, seeds, key)
    longest = np.clip(WINDOW_WORK / (N_CHAINS * sweep_work(model.params)), *WINDOW_SWEEPS)
    spacing = 1
    while True:
        show(spacing * N_RECORDS / longest / 2, "testing how well chains mix")
        axes = _directions(model, chains)
        # Advance first, since chains are bound to differ along axes that were fitted to them.
        chains = model.gibbs(chains, spacing * N_RECORDS // 8, fold(key, 2 * spacing))
        chains, traces = _trace(model, chains, axes, spacing, fold(key, 2 * spacing + 1))
        worst = max(r_hat(trace) for trace in traces)
        if worst <= MAX_R_HAT or 2 * spacing * N_RECORDS > longest:
            mixing = Mixing(
                autocorrelation_time=spacing * max(autocorrelation_time(t) for t in traces),
                r_hat=worst,
                mixed=worst <= MAX_R_HAT,
                n_steps=spacing * N_RECORDS,
            )
            return mixing, np.asarray(chains)
        spacing *= 2
