"""Score the model now and then during training, and keep the best."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nan, sqrt

import numpy as np

from rbmkit.backends.native import count_bits
from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.clamping import fill_missing, rough_log_masses
from rbmkit.inference.log_z.quick import QuickLogZ, quick_log_z, thorough_log_z
from rbmkit.units import Layer

# Within these bounds, one row's pseudolikelihood is taken for so many rows that are trained on.
PSEUDO_ROWS = (8, 128)
TRAINED_ROWS_PER_PSEUDO_ROW = 32
LIKELIHOOD_ROWS = 1000
# An update costs five sweeps a row or more, so this adds under a tenth.
SWEEPS_PER_TRAINED_ROW = 0.4
# One score is clearly above another by this many errors, of log Z and of the rows, and nats.
ERRORS, NATS = 1.5, 0.01
# Training stops after this many scores in a row that are clearly below the best.
PATIENCE = 6


@dataclass(frozen=True)
class Record:
    """The state of training, and mean scores of some rows. What was not measured is NaN."""

    epoch: int
    updates: int
    seconds: float
    pseudo_log_likelihood: float
    independent_log_likelihood: float
    log_likelihood: float = nan
    validation_log_likelihood: float = nan
    log_z_stderr: float = nan


@dataclass(frozen=True, eq=False)
class Mark:
    """A record, with the scores of the rows that decide, and how far log Z may move them."""

    record: Record
    scores: Floats
    down: float
    up: float

    @property
    def low(self) -> float:
        return float(self.scores.mean()) - self.down

    def is_clearly_above(self, other: "Mark") -> bool:
        gaps = self.scores - other.scores
        luck = ERRORS * gaps.std() / sqrt(len(gaps))
        return bool(gaps.mean() > self.down + other.up + luck + NATS)


def _independent_score(units: Layer, rows: Rows, rates: Floats) -> float:
    if bits.are_packed(rows):
        # The score is linear in bits, so their mean serves for all rows.
        rows = count_bits(rows, units.n_units, None)[None] / len(rows)
    return float(units.log_independent(rows, units.fields(rates)).mean())


@dataclass
class Monitor:
    """Scores one run. The validation rows decide which model is best or, with none, training rows.

    Training rows cannot show overfitting, but they do show a collapse.
    """

    data: Batches
    key: Key
    validation: Rows | None = None
    follows_likelihood: bool = False
    stops_early: bool = False
    marks: list[Mark] = field(default_factory=list)
    best: tuple[Mark, Params] | None = None
    n_trained: int = 0
    n_rows: int = 0

    @cached_property
    def _rows(self) -> Rows:
        return self.data.pick(self.n_rows, fold(self.key, 0))

    def measure(
        self, model: Model, n_trained: int, epoch: int, updates: int, seconds: float
    ) -> Record:
        """``n_trained`` counts the rows of the updates since the last record."""
        if not self.n_rows:
            n_rows = np.clip(n_trained / TRAINED_ROWS_PER_PSEUDO_ROW, *PSEUDO_ROWS)
            self.n_rows = LIKELIHOOD_ROWS if self.follows_likelihood else int(n_rows)
        units, rates = self.data.source.units, self.data.base_rates
        few = fill_missing(model, self._rows[: PSEUDO_ROWS[1]], rates, self.key)
        independent = _independent_score(units, few, rates)
        facts = epoch, updates, seconds, float(model.pseudo_log_likelihood(few).mean()), independent
        if not self.follows_likelihood:
            return Record(*facts)
        log_z = quick_log_z(
            model, self.data, SWEEPS_PER_TRAINED_ROW * n_trained, fold(self.key, updates)
        )
        self.n_trained += n_trained
        mark = self._mark(model, Record(*facts), log_z)
        self.marks = [*self.marks, mark][-PATIENCE:]
        if self.stops_early and (self.best is None or mark.low > self.best[0].low):
            self.best = mark, model.adopt(model.params)
        return mark.record

    def _mark(self, model: Model, record: Record, log_z: QuickLogZ) -> Mark:
        def scores_of(rows: Rows | None) -> Floats:
            if rows is None:
                return np.full(1, nan)
            return rough_log_masses(model, rows, self.data.base_rates, self.key) - log_z.value

        trained, held_out = scores_of(self._rows), scores_of(self.validation)
        record = replace(
            record,
            log_likelihood=float(trained.mean()),
            validation_log_likelihood=float(held_out.mean()),
            log_z_stderr=log_z.stderr,
        )
        scores, margin = trained if self.validation is None else held_out, ERRORS * log_z.stderr
        return Mark(record, scores, margin, min(margin, log_z.value - log_z.lower_bound))

    def confirm(self, last: Model) -> None:
        """Score the best model and the last again, as the best quick_log_z is often a lucky one."""
        if not (best := self.better_than_last) or not best[0].record.log_z_stderr:
            return

        def again(model: Model, mark: Mark) -> Mark:
            n_sweeps = SWEEPS_PER_TRAINED_ROW * self.n_trained
            log_z = thorough_log_z(model, self.data, n_sweeps, fold(self.key, 1))
            return self._mark(model, mark.record, log_z)

        self.best = again(last.viewing(best[1]), best[0]), best[1]
        self.marks[-1] = again(last, self.marks[-1])

    def _is_past_its_best(self, n_marks: int) -> bool:
        recent = self.marks[-n_marks:]
        return self.best is not None and all(map(self.best[0].is_clearly_above, recent))

    @property
    def should_stop(self) -> bool:
        return self._is_past_its_best(PATIENCE)

    @property
    def better_than_last(self) -> tuple[Mark, Params] | None:
        """An earlier model, if it is clearly better."""
        return self.best if self._is_past_its_best(1) else None
