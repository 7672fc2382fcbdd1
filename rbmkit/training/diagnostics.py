"""Warnings about what went wrong in a finished run, each with its cure."""

from collections.abc import Iterator

from rbmkit.inference.tempering import Ladder
from rbmkit.objectives import nce
from rbmkit.training.config import TrainConfig
from rbmkit.training.monitor import Monitor
from rbmkit.training.state import TrainState

# Training has diverged if the pseudolikelihood is this much worse than that of independent units.
# A chunk of a stream may be unlike all before it, so it gets more slack.
WORSE_SHARE, WORSE_STREAM_SHARE, WORSE_NATS = 0.25, 3.0, 1.0
# A run has collapsed, and not just overfitted, if training rows too have lost this share.
COLLAPSED_SHARE = 0.05


def diagnose(state: TrainState, config: TrainConfig, monitor: Monitor) -> Iterator[str]:
    if config.n_iter == 0 or not state.records:
        return
    last = monitor.recent[-1].record if monitor.recent else state.records[-1]
    chains, better, layer = state.objective_state, monitor.better_than_last, monitor.batches.layer
    kept = better[0].record if better else last
    # The user's scale of a continuous column shifts all scores, and must not shift these shares.
    shift = float(layer.log_widths.sum())
    share = WORSE_STREAM_SHARE if config.streaming else WORSE_SHARE
    slack = share * abs(kept.independent_log_likelihood + shift) + WORSE_NATS
    loss = COLLAPSED_SHARE * max(abs(kept.log_likelihood + shift), layer.is_continuous.sum())
    if kept.pseudo_log_likelihood < kept.independent_log_likelihood - slack:
        yield (
            f"Training diverged: the pseudo-log-likelihood is {kept.pseudo_log_likelihood:.4g}, "
            f"far below the {kept.independent_log_likelihood:.4g} of independent units. Lower "
            f"learning_rate from {config.learning_rate:g}."
        )
    elif last.log_likelihood < kept.log_likelihood - loss and better:
        is_plain_sml = config.method == "sml" and config.n_temperatures == 1
        yield (
            f"Training collapsed: the log-likelihood fell from {kept.log_likelihood:.4g} after "
            f"{kept.updates:,} updates to {last.log_likelihood:.4g} after {last.updates:,}, so the "
            f"earlier model was kept. Lower learning_rate from {config.learning_rate:.2g}; or "
            f"raise weight_decay from {config.weight_decay:.2g}"
            + (f", or gibbs_steps from {config.gibbs_steps}." if config.gibbs_steps else ".")
            + (" If the rows form sharp clusters, try n_temperatures=5." if is_plain_sml else "")
        )
    if isinstance(chains, nce.NceState) and chains.overlap < nce.MIN_OVERLAP:
        yield (
            "NCE's classes have separated, and learning has stopped: the model tells data from "
            f"noise with {chains.overlap:.2%} of the error of a guess. Use noise that is closer to "
            "the data, such as noise='adaptive'."
        )
    if isinstance(chains, Ladder) and chains.warning:
        yield f"Tempering did not help: {chains.warning}. Raise n_temperatures."
