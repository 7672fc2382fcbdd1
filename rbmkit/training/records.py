"""What is measured of a model in the course of training."""

from dataclasses import dataclass, fields
from math import nan, sqrt

import numpy as np

from rbmkit.core.params import Floats
from rbmkit.inference.trajectory import Pool

# One score is clearly above another by this many standard errors, plus this many nats.
MARGIN_ERRORS = 1.5
MARGIN_NATS = 0.01


@dataclass(frozen=True)
class Record:
    """One entry of ``history_``. What was not measured is NaN."""

    epoch: int
    updates: int
    seconds: float
    pseudo_log_likelihood: float = nan
    independent_log_likelihood: float = nan
    log_likelihood: float = nan
    validation_log_likelihood: float = nan
    log_z_stderr: float = nan

    def __str__(self) -> str:
        """For the progress bar: the first of these scores that was measured."""
        scores = {
            "validation log-likelihood": self.validation_log_likelihood,
            "log-likelihood": self.log_likelihood,
            "pseudo-log-likelihood": self.pseudo_log_likelihood,
        }
        return next((f"{name} {x:.2f}" for name, x in scores.items() if not np.isnan(x)), "")


def history_of(records: list[Record]) -> dict[str, Floats]:
    return {f.name: np.array([getattr(r, f.name) for r in records]) for f in fields(Record)}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of the rows that decide early stopping, and how far log Z may have moved them.

    Along a trajectory, ``pool`` has samples of the model, unless annealing has contradicted them.
    """

    record: Record
    scores: Floats
    error_below: float = 0.0
    error_above: float = 0.0
    pool: Pool | None = None

    @property
    def lower_bound(self) -> float:
        return float(self.scores.mean()) - self.error_below

    def is_clearly_above(self, other: "Evaluation") -> bool:
        gaps = self.scores - other.scores
        row_error = MARGIN_ERRORS * gaps.std() / sqrt(len(gaps))
        return bool(gaps.mean() > self.error_below + other.error_above + row_error + MARGIN_NATS)
