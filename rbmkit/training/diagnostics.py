"""What went wrong in a run that has ended, and the cures."""

from collections.abc import Iterator

from rbmkit.inference.tempering import Ladder
from rbmkit.objectives.nce import MIN_OVERLAP, NceState
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.config import Settings
from rbmkit.training.loop import Plan, TrainState
from rbmkit.training.monitor import Monitor

# Training has gone wrong if the pseudolikelihood is this much worse than that of independent units.
# A piece of a stream may be unlike all before it, so it gets more slack.
WORSE_SHARE, WORSE_STREAM_SHARE, WORSE_NATS = 0.25, 3.0, 1.0
# A run has collapsed, and not just overfitted, if training rows too have lost this share.
COLLAPSED_SHARE = 0.05


def troubles(
    progress: TrainState, plan: Plan, settings: Settings, monitor: Monitor
) -> Iterator[str]:
    if plan.n_epochs == 0 or not progress.records:
        return
    last = monitor.marks[-1].record if monitor.marks else progress.records[-1]
    state, better = progress.objective_state, monitor.better_than_last
    kept = better[0].record if better else last
    # The user's scale of a Gaussian column shifts all scores, and must not shift these shares.
    shift = float(monitor.data.source.units.log_widths.sum())
    share = WORSE_STREAM_SHARE if plan.streaming else WORSE_SHARE
    slack = share * abs(kept.independent_log_likelihood + shift) + WORSE_NATS
    loss = COLLAPSED_SHARE * max(
        abs(kept.log_likelihood + shift), int(progress.model.visible.is_continuous.sum())
    )
    if kept.pseudo_log_likelihood < kept.independent_log_likelihood - slack:
        yield (
            f"Training diverged: the pseudo-log-likelihood is {kept.pseudo_log_likelihood:.4g}, "
            f"far below the {kept.independent_log_likelihood:.4g} of independent units. Lower "
            f"learning_rate from {settings.learning_rate:g}."
        )
    elif last.log_likelihood < kept.log_likelihood - loss and better:
        is_sml = isinstance(plan.objective, StochasticMaximumLikelihood)
        yield (
            f"Training collapsed: the log-likelihood fell from {kept.log_likelihood:.4g} after "
            f"{kept.updates:,} updates to {last.log_likelihood:.4g} after {last.updates:,}, so the "
            f"earlier model was kept. Lower learning_rate from {settings.learning_rate:.2g}; or "
            f"raise weight_decay from {settings.weight_decay:.2g}"
            + (f", or gibbs_steps from {settings.gibbs_steps}." if settings.gibbs_steps else ".")
            + (" If the rows form sharp clusters, try n_temperatures=5." if is_sml else "")
        )
    if isinstance(state, NceState) and state.overlap < MIN_OVERLAP:
        yield (
            "NCE's classes have separated, and learning has stopped: the model tells data from "
            f"noise with {state.overlap:.2%} of the error of a guess. Use noise that is closer to "
            "the data, such as noise='adaptive'."
        )
    if isinstance(state, Ladder) and state.warning:
        yield f"Tempering did not help: {state.warning}. Raise n_temperatures."
