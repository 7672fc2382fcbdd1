"""The cheap check that ends a fit: do samples have the shares of the data's clusters?"""

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.inference import fit_check
from rbmkit.inference.log_z.ais import AisConfig, run_ais
from rbmkit.inference.mixing import follow_rows
from rbmkit.inference.sampling import ChainSeeds
from rbmkit.inference.trajectory import Pool, contradicts
from rbmkit.training.config import TrainConfig

N_ROWS = 2000
# Annealing gets this share of the sweeps that training made, within these bounds.
SWEEP_SHARE, SWEEPS, TOLERANCE = 0.05, (150_000, 1_000_000), 0.15
# Only a gross fault is worth a warning that nobody asked for.
SHARE_TOLERANCE, SHARE_FACTOR = 0.25, 8.0


def check_shares(
    model: Model,
    config: TrainConfig,
    batches: Batches,
    seeds: ChainSeeds,
    pool: Pool | None,
    n_updates: int,
    key: Key,
) -> tuple[bool, str]:
    """Returns whether annealing agrees with the trajectory's ``pool``; and a warning, or ""."""
    rows, layer = batches.draw(N_ROWS, fold(key, 0)), batches.layer
    samples, is_trapped = (
        (pool.rows, True) if pool else follow_rows(model, rows, batches.base_rates, fold(key, 1))
    )
    if is_trapped:
        n_sweeps = SWEEP_SHARE * n_updates * config.n_chains * max(config.gibbs_steps, 1)
        effort = AisConfig(TOLERANCE, max_sweeps=int(np.clip(n_sweeps, *SWEEPS)))
        annealed = run_ais(model, seeds, effort, fold(key, 2))
        log_z = annealed.log_z
        if not pool or contradicts(
            pool.log_z, pool.variance, log_z.forward, log_z.value, log_z.stderr
        ):
            samples, pool = annealed.particles, None
    if len(rows) < 2 * fit_check.MIN_ROWS:
        return pool is not None, ""
    rows = layer.unpack(rows)
    samples = np.random.default_rng(key).permutation(samples)[:N_ROWS]
    samples = fit_check.with_missing_like(layer.unpack(samples), rows, fold(key, 3))
    shares = fit_check.cluster_shares(model, rows, samples, fold(key, 4))
    if not (problem := shares.problem(SHARE_TOLERANCE, SHARE_FACTOR)):
        return pool is not None, ""
    cure = config.cure if is_trapped else "Raise n_components or n_iter."
    return (
        pool is not None,
        f"The model does not fit the data's clusters: {problem}. {cure} check_fit says more.",
    )
