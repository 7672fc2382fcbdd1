"""How a model is scored in the course of training: quickly, and on a few rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf, nan
from typing import ClassVar

import numpy as np

from rbmkit.backends.native import count_bits
from rbmkit.backends.protocols import Trainable
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.core.resumable import Resumable
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import ROUGH_CHAINS, ROUGH_STEPS
from rbmkit.inference.log_z.quick import QuickLogZ, quick_log_z, thorough_log_z
from rbmkit.inference.sampling import sweep_work
from rbmkit.inference.trajectory import Pool, Trajectory, contradicts, samples_of
from rbmkit.training.records import MARGIN_ERRORS, Evaluation, Record

# The pseudolikelihood is taken of one row for so many that are trained on, within these bounds.
TRAINED_ROWS_PER_PSEUDO_ROW = 32
MIN_PSEUDO_ROWS = 8
MAX_PSEUDO_ROWS = 128
MIN_LIKELIHOOD_ROWS = 50
MAX_LIKELIHOOD_ROWS = 1000
# An update costs five sweeps a row or more, so annealing for this long adds under a tenth.
SWEEPS_PER_TRAINED_ROW = 0.4
# A row with missing values is scored by annealing. One is for so many that are trained on, or as
# many as this little work pays for, but no fewer than these.
TRAINED_ROWS_PER_ANNEALED_ROW = 64
FREE_WORK = 4e9
MIN_ANNEALED_ROWS = 100
# The rows of a record may take this share of a stage's time. Their cost is timed on so many.
ROWS_SHARE = 0.01
TIMED_ROWS = 8


@dataclass(frozen=True, eq=False)
class Subject:
    """What is judged: the ``model`` that has a log Z, and any ``others`` that are trained with it.

    ``batches`` are the training rows as visible states of ``model``.
    """

    model: Trainable
    batches: Batches
    others: Sequence[Trainable] = ()
    trajectory: Trajectory | None = None


class Judge(Resumable):
    """The pseudolikelihood of training ``rows`` shows divergence, and a score chooses the model.

    That score is of the ``validation`` rows. Here it is their pseudolikelihood too.
    """

    STATE: ClassVar[tuple[str, ...]] = ("n_rows", "n_pseudo_rows")

    def __init__(self, rows: Batches, validation: Rows | None, key: Key) -> None:
        self._batches = rows
        self._validation = validation
        self.key = key
        self.n_rows = 0
        self.n_pseudo_rows = MAX_PSEUDO_ROWS

    @cached_property
    def _rows(self) -> Rows:
        return self._batches.draw(self.n_rows, fold(self.key, 0))

    def plan(self, subject: Subject, n_trained: int, is_scored: bool, seconds: float) -> None:
        """Choose the rows, for a record after each ``n_trained`` in a stage of ``seconds``."""
        n_few = np.clip(n_trained / TRAINED_ROWS_PER_PSEUDO_ROW, MIN_PSEUDO_ROWS, MAX_PSEUDO_ROWS)
        self.n_rows = MAX_LIKELIHOOD_ROWS if is_scored else int(n_few)
        self.n_pseudo_rows = _affordable_rows(
            lambda n_rows: self.pseudolikelihoods(subject, self._rows[:n_rows]),
            seconds,
            (MIN_PSEUDO_ROWS, MAX_PSEUDO_ROWS),
        )

    def with_pseudolikelihood(self, subject: Subject, record: Record) -> Record:
        """Before there is a `plan`, it takes the fewest rows."""
        if self.n_rows:
            rows = self._rows[: self.n_pseudo_rows]
        else:
            rows = self._batches.draw(MIN_PSEUDO_ROWS, fold(self.key, 0))
        own, independent = self.pseudolikelihoods(subject, rows)
        return replace(record, pseudo_log_likelihood=own, independent_log_likelihood=independent)

    def pseudolikelihoods(self, subject: Subject, rows: Rows) -> tuple[float, float]:
        """The mean of the model's, and of that of independent units. NaN, if it has none."""
        layer, rates = subject.batches.layer, subject.batches.base_rates
        rows = subject.model.completed(rows, rates, self.key)
        own = subject.model.pseudo_log_likelihood(rows).mean()
        if bits.are_packed(rows):
            # The independent score is linear in bits, so their mean serves for all rows.
            rows = count_bits(rows, layer.n_units, None)[None] / len(rows)
        return float(own), float(layer.log_independent(rows, layer.fields(rates)).mean())

    def evaluate(self, subject: Subject, record: Record, n_trained: int) -> Evaluation:
        """``n_trained`` counts the rows of the updates since the last record."""
        assert self._validation is not None
        return Evaluation(record, self.scores(subject, self._validation))

    def scores(self, subject: Subject, rows: Rows) -> Floats:
        rows = subject.model.completed(rows, subject.batches.base_rates, self.key)
        return subject.model.pseudo_log_likelihood(rows)

    def evaluate_thoroughly(
        self, subject: Subject, old: Evaluation, n_trained: float
    ) -> Evaluation:
        return old

    def describe(self, record: Record) -> str:
        return str(record)


class LikelihoodJudge(Judge):
    """With no validation rows, the training rows decide. They show a collapse, but no overfit."""

    STATE = (*Judge.STATE, "max_scored_rows")
    max_scored_rows = 0

    def plan(self, subject: Subject, n_trained: int, is_scored: bool, seconds: float) -> None:
        super().plan(subject, n_trained, is_scored, seconds)
        if is_scored:
            most = min(len(self._rows), self._most_rows(subject, n_trained))
            n_rows = _affordable_rows(
                lambda n_rows: self.log_masses(subject, self._rows[:n_rows]),
                seconds,
                (MIN_LIKELIHOOD_ROWS, most),
            )
            self.max_scored_rows = n_rows if n_rows < len(self._rows) else 0

    def _most_rows(self, subject: Subject, n_trained: int) -> int:
        if not self._batches.counts.has_missing:
            return MAX_LIKELIHOOD_ROWS
        n_free = FREE_WORK / (ROUGH_CHAINS * ROUGH_STEPS * sweep_work(subject.model.params))
        return int(max(n_trained / TRAINED_ROWS_PER_ANNEALED_ROW, n_free, MIN_ANNEALED_ROWS))

    def log_masses(self, subject: Subject, rows: Rows) -> Floats:
        """Each row's log-likelihood plus log Z."""
        return subject.model.rough_log_masses(rows, subject.batches.base_rates, self.key)

    def evaluate(self, subject: Subject, record: Record, n_trained: int) -> Evaluation:
        key = fold(self.key, record.updates)
        n_sweeps = SWEEPS_PER_TRAINED_ROW * n_trained
        log_z = quick_log_z(subject.model, subject.batches, n_sweeps, key)
        if not subject.trajectory:
            return self._with_log_z(subject, record, log_z)
        pool = samples_of(subject.trajectory, subject.model, key)
        if contradicts(pool.log_z, pool.variance, log_z.forward, log_z.value, log_z.stderr):
            return self._with_log_z(subject, record, log_z)
        if log_z.stderr:
            # The pool's log Z is the more precise.
            log_z = QuickLogZ(pool.log_z, pool.variance**0.5, log_z.lower_bound)
        return self._with_log_z(subject, record, log_z, pool)

    def evaluate_thoroughly(
        self, subject: Subject, old: Evaluation, n_trained: float
    ) -> Evaluation:
        n_sweeps = SWEEPS_PER_TRAINED_ROW * n_trained
        log_z = thorough_log_z(subject.model, subject.batches, n_sweeps, fold(self.key, 1))
        return self._with_log_z(subject, old.record, log_z, old.pool)

    def _with_log_z(
        self, subject: Subject, record: Record, log_z: QuickLogZ, pool: Pool | None = None
    ) -> Evaluation:
        def scores_of(rows: Rows) -> Floats:
            step = ceil(len(rows) / (self.max_scored_rows or len(rows)))
            return self.log_masses(subject, rows[::step].copy()) - log_z.value

        training = scores_of(self._rows)
        scores = training if self._validation is None else scores_of(self._validation)
        record = replace(
            record,
            log_likelihood=float(training.mean()),
            validation_log_likelihood=nan if self._validation is None else float(scores.mean()),
            log_z_stderr=log_z.stderr,
        )
        margin = MARGIN_ERRORS * log_z.stderr
        error_above = min(margin, max(log_z.value - log_z.lower_bound, 0))
        return Evaluation(record, scores, margin, error_above, pool)


class SparingJudge(LikelihoodJudge):
    """For a model in which a row's pseudolikelihood costs about as much as F for each unit."""

    def plan(self, subject: Subject, n_trained: int, is_scored: bool, seconds: float) -> None:
        super().plan(subject, n_trained, is_scored, seconds)
        n_rows = max(n_trained // subject.model.visible.n_units, MIN_PSEUDO_ROWS)
        self.n_pseudo_rows = min(self.n_pseudo_rows, n_rows)


def _affordable_rows(
    score: Callable[[int], object], stage_seconds: float, bounds: tuple[int, int]
) -> int:
    """How many rows a record can afford to ``score``, which takes their number."""
    fewest, most = bounds
    if stage_seconds == inf:
        return most

    def seconds_for(n_rows: int) -> float:
        start = time.perf_counter()
        score(n_rows)
        return time.perf_counter() - start

    # A call has a cost of its own, so go on to more rows while they are cheap.
    n_rows = TIMED_ROWS
    budget = ROWS_SHARE * stage_seconds
    while (seconds := seconds_for(n_rows)) < budget / 2 and seconds * most > budget * n_rows:
        n_rows *= 4
    return int(np.clip(n_rows * budget / max(seconds, 1e-9), min(fewest, most), most))
