"""The cheap check that ends a fit: do samples have the shares of the data's clusters?"""

import time
from typing import NamedTuple

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.core.advice import Advice
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.inference import fit_check
from rbmkit.inference.log_z.ais import AisConfig, run_ais
from rbmkit.inference.mixing import follow_rows
from rbmkit.inference.sampling import ChainSeeds
from rbmkit.inference.trajectory import Pool, contradicts
from rbmkit.training.clock import Clock
from rbmkit.training.descent import Descent
from rbmkit.training.settings import MIN_UPDATES_TO_STOP

N_ROWS = 2000
# Annealing gets this share of the sweeps that training made, within these bounds.
SWEEP_SHARE = 0.05
SWEEPS = (150_000, 1_000_000)
TOLERANCE = 0.15
# The check gets this share of max_time, and at most these seconds.
TIME_SHARE = 0.1
MAX_SECONDS = 10.0
# It costs as much as so many plain sweeps for each one of annealing. Those are timed on so many.
SWEEP_COST = 20
TIMED_SWEEPS = 4
# Only a gross fault is worth a warning that nobody asked for.
SHARE_TOLERANCE = 0.25
SHARE_FACTOR = 8.0


class Verdict(NamedTuple):
    """``pool`` is the trajectory's, unless annealing contradicts it. ``problem`` may be empty."""

    pool: Pool | None
    problem: str = ""
    is_trapped: bool = False

    def warnings(self, descent: Descent, advice: Advice) -> list[str]:
        length = "n_iter" if descent.settings.n_iter else "max_time"
        cure = advice.for_modes if self.is_trapped else f"Raise n_components or {length}."
        cause = f"The model does not fit the data's clusters: {self.problem}."
        return [f"{cause} {cure} RBM.check_fit says more."] if self.problem else []


def deadline(clock: Clock) -> float:
    """The share of the time by which training must end."""
    return 1 - min(TIME_SHARE, MAX_SECONDS / clock.max_time)


def check(descent: Descent, seeds: ChainSeeds, clock: Clock, key: Key) -> Verdict:
    model = descent.result.model
    batches = descent.updater.batches
    pool = descent.pool
    if descent.updater.n_made < MIN_UPDATES_TO_STOP:
        return Verdict(pool)
    if (n_sweeps := _n_sweeps(model, descent, seeds, clock)) < SWEEPS[0]:
        return Verdict(pool)
    rows = batches.draw(N_ROWS, fold(key, 0))
    samples, is_trapped = (
        (pool.rows, True) if pool else follow_rows(model, rows, batches.base_rates, fold(key, 1))
    )
    if is_trapped:
        annealed = run_ais(model, seeds, AisConfig(TOLERANCE, max_sweeps=n_sweeps), fold(key, 2))
        log_z = annealed.log_z
        if not pool or contradicts(
            pool.log_z, pool.variance, log_z.forward, log_z.value, log_z.stderr
        ):
            samples = annealed.particles
            pool = None
    return Verdict(pool, _wrong_share(model, rows, samples, key), is_trapped)


def _n_sweeps(model: Density, descent: Descent, seeds: ChainSeeds, clock: Clock) -> int:
    """What annealing may spend. Only ``max_time`` can bring it below the lower bound."""
    settings = descent.settings
    n_trained = descent.updater.n_made * settings.n_chains * max(settings.gibbs_steps, 1)
    n_sweeps = float(np.clip(SWEEP_SHARE * n_trained, *SWEEPS))
    if clock.is_limited:
        began = time.perf_counter()
        model.gibbs(seeds.chains, TIMED_SWEEPS, 0)
        seconds = (time.perf_counter() - began) / (TIMED_SWEEPS * len(seeds.chains))
        n_sweeps = min(n_sweeps, clock.seconds_left / max(SWEEP_COST * seconds, 1e-12))
    return int(n_sweeps)


def _wrong_share(model: Density, rows: Rows, samples: Rows, key: Key) -> str:
    if len(rows) < 2 * fit_check.MIN_ROWS:
        return ""
    values = model.visible.unpack(rows)
    drawn = model.visible.unpack(np.random.default_rng(key).permutation(samples)[:N_ROWS])
    drawn = fit_check.with_missing_like(drawn, values, fold(key, 3))
    shares = fit_check.cluster_shares(model, values, drawn, fold(key, 4))
    return shares.problem(SHARE_TOLERANCE, SHARE_FACTOR)
