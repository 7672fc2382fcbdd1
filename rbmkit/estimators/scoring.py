"""Log-likelihoods from a log Z, with a warning wherever the number should be doubted."""

from dataclasses import replace
from math import hypot, log

import numpy as np

from rbmkit.core.arguments import NUMBER, Rule
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, digest
from rbmkit.data.dataset import Reader
from rbmkit.estimators import holes
from rbmkit.inference.cache import Inference
from rbmkit.inference.log_z.estimate import LogZ

LOG_Z = Rule(lambda x: isinstance(x, LogZ), "the result of log_partition") | NUMBER
# No row has a probability above 1, give or take this many nats and standard errors.
SLACK_NATS, SLACK_ERRORS = 0.01, 4.0
SLACK_SHARE = 1e-5


def checked(inference: Inference, log_z: LogZ | float | None) -> LogZ | float:
    """The log Z to score with. Its message is given as a warning, and so taken off."""
    if log_z is None:
        log_z = inference.log_z()
    LOG_Z.check("log_z", log_z)
    if not isinstance(log_z, LogZ):
        return log_z
    if log_z._owner and log_z._owner != digest(inference.model.params):
        raise ValueError(
            "log_z belongs to another model, or to this one before it changed. Call log_partition "
            "again."
        )
    if log_z.message:
        warn(log_z.message)
    return replace(log_z, message="")


def log_likelihoods(
    inference: Inference, reader: Reader, log_z: LogZ | float | None, weights: Floats | None = None
) -> tuple[Floats, float]:
    """The score of each row, and the standard error of their mean."""
    log_z = checked(inference, log_z)
    slack = (
        SLACK_NATS + SLACK_SHARE * abs(float(log_z)) + SLACK_ERRORS * getattr(log_z, "stderr", 0)
    )
    masses, variance = holes.log_masses(inference, reader, weights)
    is_blank = np.isnan(masses)
    scores = np.where(is_blank, 0, masses - float(log_z))
    share = np.average(~is_blank, weights=weights)
    stderr = hypot(share * getattr(log_z, "stderr", 0), variance**0.5)
    # A density may well be above 1, and a row with holes has an error of its own.
    slack += SLACK_ERRORS * holes.TOLERANCES * inference.tolerance * reader.has_missing
    if scores.max() > slack and not reader.units.has_continuous:
        warn(
            f"Row {scores.argmax()} gets a probability above 1, so log Z is at least "
            f"{scores.max():.3g} nats too low and every score too high. Pass "
            "log_z=model.log_partition(data=X), which starts chains from these rows."
        )
    return scores, stderr


def check_against_coin_flips(inference: Inference, mean_score: float) -> None:
    """A model that came with no data cannot know where it lies, but the rows being scored tell."""
    coin_flips = -inference.model.params.n_visible * log(2)
    if (
        inference.seeds is None
        and inference.model.visible.is_binary
        and mean_score < 10 * coin_flips
    ):
        warn(
            f"The model puts most of its mass far from the data: it scores {mean_score:,.0f}, "
            f"where coin flips score {coin_flips:,.0f}. The score counts this. Train with "
            "method='sml', or with more weight_decay."
        )
