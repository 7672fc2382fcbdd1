"""Tells when plain chains are failing among clusters, so that training had better start again."""

from math import log

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference.components import Components, cluster_labels
from rbmkit.inference.log_z.quick import quick_log_z
from rbmkit.inference.mixing import follow_rows
from rbmkit.training.descent import Descent
from rbmkit.training.job import Job

# Plain chains are tested after these records, of 20. A later change would waste too much of a run.
TESTED_RECORDS = (1, 2, 4)
# A run starts again only while this share of its max_time and of its n_iter is left.
RESTART_SHARE = 0.5
TESTED_ROWS = 1000
QUICK_SWEEPS = 20_000
# So many clusters must gain this share of what the model has gained over independent units.
N_CLUSTERS = 12
MIXTURE_SHARE = 0.92
# After a failure, more clusters may instead gain this share. So many would overfit the rows, and
# are cross-validated.
MORE_CLUSTERS = 40
MORE_SHARE = 0.9
N_FOLDS = 5


def is_due(job: Job, descent: Descent) -> bool:
    """Whether to give up ``descent``, after the record that it has just made."""
    monitor = descent.monitor
    state = descent.state
    has_failed = monitor.has_diverged or monitor.has_collapsed()
    is_tested = len(state.records) in TESTED_RECORDS and descent.fraction_done < 1
    used = max(
        job.clock.seconds / job.clock.max_time, state.n_epochs / (job.asked.n_iter or np.inf)
    )
    has_room = used <= 1 - RESTART_SHARE
    return has_room and (has_failed or is_tested) and _needs_trajectory(descent, has_failed)


def _needs_trajectory(descent: Descent, has_failed: bool) -> bool:
    """Whether a few clusters are most of what the model knows, and chains stay within them.

    Among a great many small modes, as on images, the pools of a trajectory cannot keep up either.
    """
    monitor = descent.monitor
    state = descent.state
    batches = descent.updater.batches
    params = monitor.refuge.params if monitor.refuge and has_failed else state.result()
    record = monitor.best.record if monitor.best else state.records[-1]
    key = fold(monitor.judge.key, state.n_updates + 1)
    model = state.model.viewing(params)
    rates = batches.base_rates
    rows = model.completed(batches.draw(TESTED_ROWS, key), rates, key)
    values = model.visible.unpack(rows)
    layer = batches.layer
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
    model: Density, values: Floats, rates: Floats, n_clusters: int, n_folds: int, key: Key
) -> float:
    """The log-likelihood of the rows, with independent units in each of their k-means clusters.

    With several folds, the rows of each are scored by the means of the others.
    """
    points = Components.of(model, values, n_clusters, key).project(values)
    labels = cluster_labels(points, key, n_clusters)[0](points)
    total = 0.0
    for own in (values[labels == label] for label in np.unique(labels)):
        total += len(own) * log(len(own) / len(values))
        for scored in np.array_split(own, min(n_folds, len(own))):
            sums = own.sum(axis=0)
            n_rows = len(own)
            if n_folds > 1:
                sums = sums - scored.sum(axis=0)
                n_rows -= len(scored)
            fields = model.visible.fields((sums + rates) / (n_rows + 1))
            total += model.visible.log_independent(scored, fields).sum()
    return float(total / len(values))
