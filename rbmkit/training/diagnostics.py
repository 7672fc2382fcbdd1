"""Warnings about what went wrong in a finished run, each with a cure that fits its settings."""

from collections.abc import Iterator

from rbmkit.core.messages import TRAJECTORY_SETTINGS
from rbmkit.core.params import MAX_MAGNITUDE
from rbmkit.inference.tempering import Ladder
from rbmkit.objectives import nce
from rbmkit.training.config import TrainConfig
from rbmkit.training.monitor import Monitor
from rbmkit.training.state import Cursor, TrainState

MIN_TIMED_UPDATES = 20


def diagnose(
    state: TrainState, config: TrainConfig, monitor: Monitor, cursor: Cursor
) -> Iterator[str]:
    if config.n_iter == 0 or not state.records:
        return
    if problem := _instability(state, config, monitor, cursor):
        yield problem
    n_updates = state.n_updates - cursor.first_update
    if config.n_iter is None and n_updates < MIN_TIMED_UPDATES and config.stage:
        yield (
            f"max_time allowed only {n_updates} updates of {config.stage}, so the model has "
            "learned little. Raise max_time, or lower n_components."
        )
    elif config.n_iter is None and n_updates < MIN_TIMED_UPDATES:
        yield (
            f"max_time={config.max_time:g} allowed only {n_updates} updates of this model's "
            f"{state.model.params.weights.size:,} weights, so it has learned little. Raise "
            "max_time; or lower n_components, or the number of labels."
        )
    chains = state.objective_state
    if isinstance(chains, nce.NceState) and chains.overlap < nce.MIN_OVERLAP:
        is_adaptive = config.noise == "adaptive"
        yield (
            "NCE's classes have separated, and learning has stopped: the model tells data from "
            f"noise with {chains.overlap:.2%} of the error of a guess. "
            + (
                f"Lower learning_rate from {config.learning_rate:.2g}."
                if is_adaptive
                else "Use noise that is closer to the data, such as noise='adaptive'."
            )
        )
    if isinstance(chains, Ladder) and chains.warning:
        yield f"Tempering did not help: {chains.warning}. Raise n_temperatures."


def _instability(state: TrainState, config: TrainConfig, monitor: Monitor, cursor: Cursor) -> str:
    last = monitor.recent[-1].record if monitor.recent else state.records[-1]
    better, rate = monitor.better_than_last, config.learning_rate / cursor.slowing
    if monitor.has_diverged and better:
        return (
            f"Training diverged, so the model after {better[0].record.updates:,} updates was kept. "
            f"Lower learning_rate from {rate:g}."
        )
    if not state.result().is_in_range():
        raise ValueError(
            f"Training diverged: a parameter passed {MAX_MAGNITUDE:g} by epoch {state.n_epochs}. "
            "Lower learning_rate or weight_decay, or leave them at 'auto'."
        )
    if monitor.has_diverged:
        return (
            f"Training diverged: the pseudo-log-likelihood is {last.pseudo_log_likelihood:.4g}, "
            f"far below the {last.independent_log_likelihood:.4g} of independent units. Lower "
            f"learning_rate from {rate:g}."
        )
    kept = better[0].record if better else last
    if last.log_likelihood < kept.log_likelihood - monitor.collapse_nats(kept):
        return (
            f"Training collapsed: the log-likelihood fell from {kept.log_likelihood:.4g} after "
            f"{kept.updates:,} updates to {last.log_likelihood:.4g} after {last.updates:,}, so the "
            f"earlier model was kept. Lower learning_rate from {rate:.2g}; or "
            f"raise weight_decay from {config.weight_decay:.2g}"
            + (f", or gibbs_steps from {config.gibbs_steps}." if config.gibbs_steps else ".")
            + (
                f" If the rows form sharp clusters, try {TRAJECTORY_SETTINGS}."
                if config.could_use_trajectory
                else ""
            )
        )
    if cursor.n_rollbacks and "learning_rate" not in config.automatic:
        return (
            f"Training diverged or collapsed at learning_rate={config.learning_rate:g}. It went "
            f"back to an earlier model, and finished at {rate:g}. Set that or less, or 'auto'."
        )
    return ""
