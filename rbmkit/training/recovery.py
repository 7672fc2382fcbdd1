"""What a run does when it goes wrong: it changes to the trajectory, or rolls back and slows down."""

from dataclasses import replace

from rbmkit.core.keys import fold
from rbmkit.inference import trajectory
from rbmkit.inference.mixing import is_trapped
from rbmkit.training.config import TrainConfig
from rbmkit.training.monitor import Monitor
from rbmkit.training.state import Cursor, TrainState

MAX_ROLLBACKS = 4
# A rollback divides the rate by the first of these; or by the second, if no record was sound.
SLOWING, FIRST_SLOWING = 2, 4
# Plain chains are tested after these records, of 20. A later change would waste too much of a run.
TESTED_RECORDS = (1, 2, 4)
TESTED_ROWS = 1000


def review(state: TrainState, config: TrainConfig, monitor: Monitor, cursor: Cursor) -> None:
    """Act on the record that has just been made."""
    has_failed = monitor.has_diverged or monitor.has_collapsed
    if config.may_change_sampler and (has_failed or _chains_are_trapped(state, monitor, cursor)):
        cursor.needs_trajectory = cursor.is_finished = True
    elif has_failed and cursor.fraction_done < 1 and config.device != "dask":
        if cursor.n_rollbacks < MAX_ROLLBACKS:
            _roll_back(state, config, monitor, cursor)
        elif monitor.has_diverged:
            cursor.is_finished = True


def _chains_are_trapped(state: TrainState, monitor: Monitor, cursor: Cursor) -> bool:
    if len(state.records) not in TESTED_RECORDS or cursor.fraction_done >= 1:
        return False
    key, batches = fold(monitor.key, state.n_updates + 1), monitor.batches
    model = state.model.viewing(state.result())
    return is_trapped(model, batches.draw(TESTED_ROWS, key), batches.base_rates, key)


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
