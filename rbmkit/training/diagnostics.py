"""Warnings about what went wrong in a finished run, each with a cure that fits its settings."""

from collections.abc import Iterator

import numpy as np

from rbmkit.core.advice import Advice
from rbmkit.inference.tempering import Ladder
from rbmkit.objectives import nce
from rbmkit.training.descent import Descent
from rbmkit.training.job import Job

MIN_TIMED_UPDATES = 20
# Steps leave a weight jittering about zero. So all weights count as zero if none is large enough to
# matter, and their root mean square is under half that of a new model.
ZERO_LARGEST = 0.05
ZERO_TYPICAL = 0.005


def diagnose(descent: Descent, job: Job, advice: Advice) -> Iterator[str]:
    state = descent.state
    settings = descent.settings
    if settings.n_iter == 0 or not state.records:
        return
    if settings.n_iter is None and (n_made := descent.updater.n_made) < MIN_TIMED_UPDATES:
        cure = advice.either(max_time="raise max_time", n_components="lower n_components")
        yield (
            f"max_time={job.asked.max_time:g} allowed only {n_made} updates of this model's "
            f"{state.model.params.weights.size:,} weights, so it has learned little. {cure}"
        )
    elif problem := (
        _instability(descent, advice, job.asked.learning_rate is not None)
        or _zeroed_weights(descent, job, advice)
    ):
        yield problem
    chains = state.objective_state
    if isinstance(chains, nce.NceState) and chains.overlap < nce.MIN_OVERLAP:
        if descent.users_part:
            cure = "Use noise that is closer to the data, such as noise='adaptive'."
        else:
            cure = f"Lower learning_rate from {settings.learning_rate:.2g}."
        yield (
            "NCE's classes have separated, and learning has stopped: the model tells data from "
            f"noise with {chains.overlap:.2%} of the error of a guess. {cure}"
        )
    if isinstance(chains, Ladder) and chains.warning:
        yield f"Tempering did not help: {chains.warning}. Raise n_temperatures."


def _instability(descent: Descent, advice: Advice, is_users_rate: bool) -> str:
    state = descent.state
    settings = descent.settings
    monitor = descent.monitor
    last = monitor.recent[-1].record if monitor.recent else state.records[-1]
    kept = descent.kept.record if descent.kept else last
    rate = descent.updater.learning_rate
    # Such a run has gone back, unless the model that it keeps is from near its end.
    is_cut_short = not (settings.is_open_ended and descent.updater.can_reset and descent.kept)
    if monitor.has_diverged and descent.kept and is_cut_short:
        return (
            f"Training diverged, so the model after {kept.updates:,} updates was kept. "
            f"Lower learning_rate from {rate:g}."
        )
    if monitor.has_diverged and not descent.kept:
        return (
            f"Training diverged: the pseudo-log-likelihood is {last.pseudo_log_likelihood:.4g}, "
            f"far below the {last.independent_log_likelihood:.4g} of independent units. Lower "
            f"learning_rate from {rate:g}."
        )
    if is_cut_short and last.log_likelihood < kept.log_likelihood - monitor.collapse_nats(kept):
        n_sweeps = settings.gibbs_steps
        cure = advice.either(
            learning_rate=f"lower learning_rate from {rate:.2g}",
            weight_decay=f"raise weight_decay from {descent.updater.weight_decay:.2g}",
            gibbs_steps=f"raise gibbs_steps from {n_sweeps}" if n_sweeps else "",
            sampler="among sharp clusters, try sampler='trajectory'" * advice.could_use_trajectory,
        )
        return (
            f"Training collapsed: the log-likelihood fell from {kept.log_likelihood:.4g} after "
            f"{kept.updates:,} updates to {last.log_likelihood:.4g} after {last.updates:,}, so the "
            f"earlier model was kept. {cure}"
        )
    if descent.n_rollbacks and is_users_rate:
        return (
            f"Training diverged or collapsed at learning_rate={settings.learning_rate:g}. It went "
            f"back to an earlier model, and finished at {rate:g}. Set that or less, or 'auto'."
        )
    return ""


def _zeroed_weights(descent: Descent, job: Job, advice: Advice) -> str:
    """The default decay is not blamed: it zeroes the weights only of columns that share nothing."""
    penalties = {"l1": descent.settings.l1, "weight_decay": job.asked.weight_decay}
    used = {name: size for name, size in penalties.items() if size}
    if not used:
        return ""
    weights = np.asarray(descent.params.weights)
    if abs(weights).max() > ZERO_LARGEST or np.sqrt(np.mean(weights**2)) > ZERO_TYPICAL:
        return ""
    cause = " and ".join(f"{name}={size:.2g}" for name, size in used.items())
    cure = advice.either(**{name: f"lower {name}" for name in used})
    return (
        f"The penalty {cause} has shrunk all weights to about zero, so the model takes the columns "
        f"to be independent. {cure}"
    )
