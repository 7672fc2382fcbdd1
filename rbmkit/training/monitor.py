"""Scores the model now and then during training, and keeps the best for early stopping."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import ceil, nan, sqrt
from typing import Any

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
from rbmkit.inference.trajectory import Pool, Trajectory, contradicts, samples_of
from rbmkit.objectives.masked import held_out_scores, masked_scores
from rbmkit.training.config import L1_WARM_UP, TrainConfig
from rbmkit.training.timing import affordable_rows
from rbmkit.units import Layer

# The pseudolikelihood is taken of one row for so many that are trained on, within these bounds.
PSEUDO_ROWS, TRAINED_ROWS_PER_PSEUDO_ROW = (8, 128), 32
LIKELIHOOD_ROWS, MIN_LIKELIHOOD_ROWS = 1000, 50
# An update costs five sweeps a row or more, so annealing for this long adds under a tenth.
SWEEPS_PER_TRAINED_ROW = 0.4
# One score is clearly above another by this many standard errors, plus this many nats.
MARGIN_ERRORS, MARGIN_NATS = 1.5, 0.01
# Training stops after this many scores in a row that are clearly below the best.
PATIENCE = 6
# Training has diverged if the pseudolikelihood is this much worse than that of independent units.
# A chunk of a stream may be unlike all before it, so it gets more slack.
WORSE_SHARE, WORSE_STREAM_SHARE, WORSE_NATS = 0.25, 3.0, 1.0
# A run has collapsed, and not just overfitted, if training rows too have lost this share. It rolls
# back only if they have lost so many nats more.
COLLAPSED_SHARE, COLLAPSED_SLACK = 0.05, 0.5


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


def history_of(records: list[Record]) -> dict[str, Any]:
    return {f.name: np.array([getattr(r, f.name) for r in records]) for f in fields(Record)}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of the rows that decide early stopping, and how far log Z may have moved them."""

    record: Record
    scores: Floats
    error_below: float = 0.0
    error_above: float = 0.0

    @property
    def lower_bound(self) -> float:
        return float(self.scores.mean()) - self.error_below

    def is_clearly_above(self, other: "Evaluation") -> bool:
        gaps = self.scores - other.scores
        row_error = MARGIN_ERRORS * gaps.std() / sqrt(len(gaps))
        return bool(gaps.mean() > self.error_below + other.error_above + row_error + MARGIN_NATS)


def _independent_score(layer: Layer, rows: Rows, rates: Floats) -> float:
    if bits.are_packed(rows):
        # The score is linear in bits, so their mean serves for all rows.
        rows = count_bits(rows, layer.n_units, None)[None] / len(rows)
    return float(layer.log_independent(rows, layer.fields(rates)).mean())


@dataclass
class Monitor:
    """Follows one run by the score that suits its task.

    The ``validation`` rows decide which model is best. With none, some training rows do: those
    cannot show overfitting, but they do show a collapse. Until there is a ``best``, a run that
    can roll back keeps its last ``sound`` model. ``best_pool`` and ``last_pool`` are the
    trajectory's samples of the best model and the last, unless annealing has contradicted them.
    """

    config: TrainConfig
    batches: Batches
    validation: Rows | None
    key: Key
    recent: list[Evaluation] = field(default_factory=list)
    best: tuple[Evaluation, Params] | None = None
    n_trained: int = 0
    n_scored_rows: int = 0
    best_pool: Pool | None = None
    last_pool: Pool | None = None
    sound: tuple[Evaluation, Params] | None = None
    has_diverged: bool = False
    n_pseudo_rows: int = PSEUDO_ROWS[1]
    max_likelihood_rows: int | None = None
    pool_is_wrong: bool = False
    # In a deep belief net, the directed layers that go with the best top RBM.
    best_lower: list[Params] = field(default_factory=list)

    @cached_property
    def _rows(self) -> Rows:
        return self._draw_rows()

    def _draw_rows(self) -> Rows:
        return self.batches.draw(self.n_scored_rows, fold(self.key, 0))

    def _log_masses(self, model: Model, rows: Rows) -> Floats:
        return rough_log_masses(model, rows, self.batches.base_rates, self.key)

    def begin(self, model: Model, record: Record, is_trained: bool) -> None:
        """Note the first model as one to go back to. An untrained one has no scores."""
        if not self.config.can_roll_back:
            return
        if is_trained and self.config.task != "classification":
            # A model that learned other data may look diverged on these, and is no refuge.
            rows = self.batches.draw(PSEUDO_ROWS[0], fold(self.key, 0))
            if self.is_below_independent(self._with_pseudolikelihood(model, record, rows)):
                return
        self.sound = Evaluation(record, np.zeros(int(is_trained))), model.adopt(model.params)

    def measure(
        self, model: Model, record: Record, n_trained: int, path: Trajectory | None
    ) -> Record:
        """Fill in ``record``. ``n_trained`` counts the rows of the updates since the last one."""
        self.has_diverged = not model.params.is_in_range()
        self.last_pool, self.pool_is_wrong = None, False
        if self.has_diverged:
            return record
        if not self.n_scored_rows:
            n_rows = np.clip(n_trained / TRAINED_ROWS_PER_PSEUDO_ROW, *PSEUDO_ROWS)
            is_scored = self.config.follows_score or path
            self.n_scored_rows = LIKELIHOOD_ROWS if is_scored else int(n_rows)
            self._fit_into_max_time(model)
            if model.hidden.has_continuous:
                # There a row's pseudolikelihood costs a free energy for each visible unit.
                n_rows = max(n_trained // model.visible.n_units, PSEUDO_ROWS[0])
                self.n_pseudo_rows = min(self.n_pseudo_rows, n_rows)
        if self.config.task != "classification":
            record = self._with_pseudolikelihood(model, record, self._rows)
        self.has_diverged = self.is_below_independent(record)
        latest, pool = Evaluation(record, np.zeros(1)), None
        if self.config.follows_likelihood or path:
            key = fold(self.key, record.updates)
            log_z = quick_log_z(model, self.batches, SWEEPS_PER_TRAINED_ROW * n_trained, key)
            if path:
                pool, log_z = self._by_trajectory(samples_of(path, model, key), log_z)
            latest = self._evaluate(model, record, log_z)
        elif self.config.follows_score:
            latest = Evaluation(record, self._conditional_scores(model))
        if self.config.follows_score:
            self.n_trained += n_trained
            self.recent = [*self.recent, latest][-PATIENCE:]
        if not self.has_diverged:
            self._keep(latest, model, pool)
        return latest.record

    def _fit_into_max_time(self, model: Model) -> None:
        """Score fewer rows if they are costly, as with missing values or many labels."""
        rates, rows, config = self.batches.base_rates, self._rows, self.config
        if config.task == "classification" or config.method == "masked":
            return

        def pseudo(n_rows: int) -> object:
            return model.pseudo_log_likelihood(fill_missing(model, rows[:n_rows], rates, self.key))

        def masses(n_rows: int) -> object:
            return self._log_masses(model, rows[:n_rows])

        self.n_pseudo_rows = affordable_rows(pseudo, config.max_time, *PSEUDO_ROWS)
        if config.follows_likelihood or config.sampler == "trajectory":
            n_rows = affordable_rows(masses, config.max_time, MIN_LIKELIHOOD_ROWS, len(rows))
            self.max_likelihood_rows = n_rows if n_rows < len(rows) else None

    def _by_trajectory(self, pool: Pool, quick: QuickLogZ) -> tuple[Pool | None, QuickLogZ]:
        """The pool's log Z is the more precise, unless annealing has found mass that it lacks."""
        self.pool_is_wrong = contradicts(
            pool.log_z, pool.variance, quick.forward, quick.value, quick.stderr
        )
        if self.pool_is_wrong:
            return None, quick
        if not quick.stderr:
            return pool, quick
        return pool, QuickLogZ(pool.log_z, pool.variance**0.5, quick.lower_bound)

    def _with_pseudolikelihood(self, model: Model, record: Record, rows: Rows) -> Record:
        rates = self.batches.base_rates
        if self.config.method == "masked":
            own = masked_scores(model, rows[: PSEUDO_ROWS[1]], rates, self.key)
            pseudo, independent = (float(scores.mean()) for scores in own)
            return replace(
                record, pseudo_log_likelihood=pseudo, independent_log_likelihood=independent
            )
        few = fill_missing(model, rows[: self.n_pseudo_rows], rates, self.key)
        return replace(
            record,
            pseudo_log_likelihood=float(model.pseudo_log_likelihood(few).mean()),
            independent_log_likelihood=_independent_score(self.batches.layer, few, rates),
        )

    def _keep(self, latest: Evaluation, model: Model, pool: Pool | None) -> None:
        self.last_pool = pool
        # A model that the l1 penalty has yet to shrink would beat the sparse ones that follow it.
        is_too_early = self.config.l1 and latest.record.updates < 2 * L1_WARM_UP
        if not self.config.early_stopping or is_too_early:
            if self.config.can_roll_back:
                self.sound = latest, model.adopt(model.params)
        elif self.best is None or latest.lower_bound > self.best[0].lower_bound:
            self.best, self.best_pool, self.sound = (latest, model.adopt(model.params)), pool, None

    @property
    def _shift(self) -> float:
        """The user's scale of a continuous column shifts all scores, but must not shift shares."""
        return float(self.batches.layer.log_widths.sum())

    def is_below_independent(self, record: Record) -> bool:
        share = WORSE_STREAM_SHARE if self.config.streaming else WORSE_SHARE
        slack = share * abs(record.independent_log_likelihood + self._shift) + WORSE_NATS
        return record.pseudo_log_likelihood < record.independent_log_likelihood - slack

    def collapse_nats(self, best: Record) -> float:
        """How far the likelihood of the training rows must fall to count as a collapse."""
        n_continuous = int(self.batches.layer.is_continuous.sum())
        return COLLAPSED_SHARE * max(abs(best.log_likelihood + self._shift), n_continuous)

    def has_collapsed(self, n_records: int = 1) -> bool:
        """Whether the latest models have lost far more than the errors of log Z could explain."""
        if not self.best or len(self.recent) < n_records:
            return False
        best = self.best[0]
        limit = best.record.log_likelihood - self.collapse_nats(best.record) - COLLAPSED_SLACK
        return all(
            own.record.log_likelihood + 2 * (best.error_below + own.error_above) < limit
            for own in self.recent[-n_records:]
        )

    def _conditional_scores(self, model: Model) -> Floats:
        """log p(y | x), or the pseudolikelihood. They may rise while the likelihood falls."""
        assert self.validation is not None
        rates = self.batches.base_rates
        if self.config.method == "masked":
            return held_out_scores(model, self.validation, rates, self.key)
        if self.config.task == "imputation":
            return model.pseudo_log_likelihood(
                fill_missing(model, self.validation, rates, self.key)
            )
        # Missing features take their means, because draws given the label would give it away.
        rows = model.visible.unpack(self.validation)
        logs = model.label_log_probabilities(np.where(np.isnan(rows), rates.astype("f4"), rows))
        return np.asarray(np.sum(logs * rows[:, -logs.shape[1] :], axis=1))

    def _evaluate(self, model: Model, record: Record, log_z: QuickLogZ) -> Evaluation:
        def scores_of(rows: Rows | None) -> Floats:
            if rows is None:
                return np.full(1, nan)
            rows = rows[:: ceil(len(rows) / (self.max_likelihood_rows or len(rows)))].copy()
            return self._log_masses(model, rows) - log_z.value

        training, validation = scores_of(self._rows), scores_of(self.validation)
        record = replace(
            record,
            log_likelihood=float(training.mean()),
            validation_log_likelihood=float(validation.mean()),
            log_z_stderr=log_z.stderr,
        )
        scores = training if self.validation is None else validation
        margin = MARGIN_ERRORS * log_z.stderr
        return Evaluation(
            record, scores, margin, min(margin, max(log_z.value - log_z.lower_bound, 0))
        )

    def confirm(self, last: Model) -> None:
        """Score the best model and the last again, since the best quick estimate is often lucky."""
        if not (best := self.better_than_last) or not best[0].record.log_z_stderr > 0:
            return
        if self.has_diverged or self.best_pool:
            return

        def evaluate(model: Model, old: Evaluation) -> Evaluation:
            n_sweeps = SWEEPS_PER_TRAINED_ROW * self.n_trained
            log_z = thorough_log_z(model, self.batches, n_sweeps, fold(self.key, 1))
            return self._evaluate(model, old.record, log_z)

        self.best = evaluate(last.viewing(best[1]), best[0]), best[1]
        self.recent[-1] = evaluate(last, self.recent[-1])

    def _is_past_best(self, n_scores: int) -> bool:
        latest = self.recent[-n_scores:]
        return (
            self.best is not None
            and len(latest) == n_scores
            and all(map(self.best[0].is_clearly_above, latest))
        )

    @property
    def should_stop(self) -> bool:
        return self._is_past_best(PATIENCE)

    @property
    def better_than_last(self) -> tuple[Evaluation, Params] | None:
        """An earlier model, if it is clearly better than the last."""
        if self.has_diverged:
            return self.best or (self.sound if self.sound and self.sound[0].scores.size else None)
        return self.best if self._is_past_best(1) else None
