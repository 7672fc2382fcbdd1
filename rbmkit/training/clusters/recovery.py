"""What a run does when it goes wrong: it takes the trajectory, or rolls back and slows down."""

from dataclasses import replace
from math import log

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference import trajectory
from rbmkit.inference.clamping import fill_missing
from rbmkit.inference.components import Components, cluster_labels
from rbmkit.inference.log_z.quick import quick_log_z
from rbmkit.inference.mixing import follow_rows
from rbmkit.training.config import TrainConfig
from rbmkit.training.monitor import Monitor
from rbmkit.training.state import Cursor, TrainState

MAX_ROLLBACKS = 4
# Plain chains often recover from a swing of the shares, and at a lower rate they recover later. So
# a collapse must last this many records.
COLLAPSED_RECORDS = 3
# A rollback divides the rate by the first of these; or by the second, if no record was sound.
SLOWING, FIRST_SLOWING = 2, 4
# Plain chains are tested after these records, of 20. A later change would waste too much of a run.
TESTED_RECORDS = (1, 2, 4)
# A run starts again only while this share of its max_time is left.
RESTART_SHARE = 0.5
TESTED_ROWS, QUICK_SWEEPS = 1000, 20_000
# So many clusters must gain this share of what the model has gained over independent units.
N_CLUSTERS, MIXTURE_SHARE = 12, 0.92
# After a failure, more clusters may instead gain this share. So many would overfit the rows, and
# are cross-validated.
MORE_CLUSTERS, MORE_SHARE, N_FOLDS = 40, 0.9, 5


def review(state: TrainState, config: TrainConfig, monitor: Monitor, cursor: Cursor) -> None:
    """Act on the record that has just been made."""
    has_failed = monitor.has_diverged or monitor.has_collapsed()
    must_roll_back = monitor.has_diverged or monitor.has_collapsed(COLLAPSED_RECORDS)
    is_due = len(state.records) in TESTED_RECORDS and cursor.fraction_done < 1
    has_time = cursor.seconds <= (1 - RESTART_SHARE) * (config.max_time or np.inf)
    if (
        config.may_change_sampler
        and has_time
        and (has_failed or is_due)
        and _needs_trajectory(state, monitor, has_failed)
    ):
        cursor.needs_trajectory = cursor.is_finished = True
    elif must_roll_back and cursor.fraction_done < 1 and config.device != "dask":
        if cursor.n_rollbacks < MAX_ROLLBACKS:
            _roll_back(state, config, monitor, cursor)
        elif monitor.has_diverged:
            cursor.is_finished = True
    elif monitor.pool_is_wrong and not cursor.is_finished:
        # Begin the trajectory afresh, from the particles of annealing.
        objective, state.objective = state.objective, None
        state.use(objective, state.optimizer, monitor.batches)


def _needs_trajectory(state: TrainState, monitor: Monitor, has_failed: bool) -> bool:
    """Whether a few clusters are most of what the model knows, and chains stay within them.

    Among a great many small modes, as on images, the pools of a trajectory cannot keep up either.
    """
    earlier = monitor.best or monitor.sound
    params = earlier[1] if earlier and has_failed else state.result()
    record = monitor.best[0].record if monitor.best else state.records[-1]
    key, batches = fold(monitor.key, state.n_updates + 1), monitor.batches
    model, rates = state.model.viewing(params), batches.base_rates
    rows = fill_missing(model, batches.draw(TESTED_ROWS, key), rates, key)
    values, layer = model.visible.unpack(rows), batches.layer
    independent = float(layer.log_independent(values, layer.fields(rates)).mean())
    log_likelihood = record.log_likelihood
    if np.isnan(log_likelihood):
        log_z = quick_log_z(model, batches, QUICK_SWEEPS, key).value
        log_likelihood = -float(model.free_energy(rows).mean()) - log_z

    def mixture_gains(share: float, n_clusters: int, n_folds: int) -> bool:
        gain = _mixture_score(model, values, rates, n_clusters, n_folds, key) - independent
        return gain >= share * (log_likelihood - independent)

    if mixture_gains(MIXTURE_SHARE, N_CLUSTERS, 1):
        return has_failed or follow_rows(model, rows, rates, key)[1]
    return has_failed and mixture_gains(MORE_SHARE, MORE_CLUSTERS, N_FOLDS)


def _mixture_score(
    model: Model, values: Floats, rates: Floats, n_clusters: int, n_folds: int, key: Key
) -> float:
    """The log-likelihood of the rows, with independent units in each of their k-means clusters.

    With several folds, the rows of each are scored by the means of the others.
    """
    points = Components.of(model, values, n_clusters, key).project(values)
    labels, total = cluster_labels(points, key, n_clusters)[0](points), 0.0
    for own in (values[labels == label] for label in np.unique(labels)):
        total += len(own) * log(len(own) / len(values))
        for scored in np.array_split(own, min(n_folds, len(own))):
            sums, n_rows = own.sum(axis=0), len(own)
            if n_folds > 1:
                sums, n_rows = sums - scored.sum(axis=0), n_rows - len(scored)
            fields = model.visible.fields((sums + rates) / (n_rows + 1))
            total += model.visible.log_independent(scored, fields).sum()
    return float(total / len(values))


def _roll_back(state: TrainState, config: TrainConfig, monitor: Monitor, cursor: Cursor) -> None:
    """Go back to the best model or, if no score is followed, to the last sound one."""
    earlier = monitor.best or monitor.sound
    if not earlier:
        return
    is_start = earlier[0].record.updates == cursor.first_update
    cursor.n_rollbacks, cursor.is_finished = cursor.n_rollbacks + 1, False
    cursor.slowing *= FIRST_SLOWING if is_start else SLOWING
    objective, model = state.objective, state.model.with_params(earlier[1])
    optimizer = replace(state.optimizer, learning_rate=config.learning_rate / cursor.slowing)
    key, start = fold(state.key, state.n_updates), None
    if pool := monitor.best_pool:
        start = trajectory.from_samples(model, pool.rows, pool.log_z, pool.variance**0.5, key)
    state.model, state.objective, state.optimizer = model, None, None
    state.use(objective, optimizer, monitor.batches, start)
    monitor.recent, monitor.has_diverged = [], False
