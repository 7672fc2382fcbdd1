"""Keeps the best model of a run, and tells when the run has overfitted, collapsed or diverged."""

from dataclasses import dataclass, replace

import numpy as np

from rbmkit.core.params import Params
from rbmkit.core.resumable import Resumable
from rbmkit.training.judges import Judge, Subject
from rbmkit.training.records import Evaluation, Record
from rbmkit.training.settings import Settings
from rbmkit.training.updates import L1_WARM_UP
from rbmkit.units import Layer

# Training stops after this many scores in a row that are clearly below the best.
PATIENCE = 6
# Training has diverged if the pseudolikelihood is this much worse than that of independent units.
# A chunk of a stream may be unlike all before it, so it gets more slack.
WORSE_SHARE = 0.25
WORSE_STREAM_SHARE = 3.0
WORSE_NATS = 1.0
# A run has collapsed, and not just overfitted, if training rows too have lost this share. It rolls
# back only if they have lost so many nats more.
COLLAPSED_SHARE = 0.05
COLLAPSED_SLACK = 0.5


@dataclass(frozen=True, eq=False)
class Candidate:
    """A copy of the parameters of a `Subject`: those of its model, and those of the others."""

    evaluation: Evaluation
    params: Params
    others: list[Params]

    @classmethod
    def of(cls, subject: Subject, evaluation: Evaluation) -> "Candidate":
        others = [model.adopt(model.params) for model in subject.others]
        return cls(evaluation, subject.model.adopt(subject.model.params), others)

    @property
    def record(self) -> Record:
        return self.evaluation.record

    def in_place_of(self, subject: Subject) -> Subject:
        others = [
            model.viewing(own) for model, own in zip(subject.others, self.others, strict=True)
        ]
        return replace(subject, model=subject.model.viewing(self.params), others=others)


class Monitor(Resumable):
    """Until there is a ``best`` model, a run that can roll back keeps its last ``sound`` one."""

    STATE = ("judge", "recent", "last", "best", "sound", "n_trained", "has_diverged", "is_smoothed")

    def __init__(self, judge: Judge, settings: Settings, layer: Layer) -> None:
        self.judge = judge
        self._settings = settings
        self._layer = layer
        self.recent: list[Evaluation] = []
        self.last: Evaluation | None = None
        self.best: Candidate | None = None
        self.sound: Candidate | None = None
        self.n_trained = 0
        self.has_diverged = self.is_smoothed = False

    def begin(self, subject: Subject, record: Record, is_trained: bool) -> None:
        """Note the first model as one to go back to. An untrained one has no scores."""
        if not self._settings.can_roll_back:
            return
        # A model that learned other data may look diverged on these, and is no refuge.
        if is_trained and self._is_diverged(self.judge.with_pseudolikelihood(subject, record)):
            return
        self.sound = Candidate.of(subject, Evaluation(record, np.zeros(int(is_trained))))

    def measure(self, subject: Subject, record: Record, n_trained: int, seconds: float) -> Record:
        """Fill in ``record``, after updates on ``n_trained`` rows, in a stage of ``seconds``."""
        self.last = None
        self.has_diverged = not subject.model.params.is_in_range()
        if self.has_diverged:
            return record
        is_scored = self._settings.follows_score or subject.trajectory is not None
        if not self.judge.n_rows:
            self.judge.plan(subject, n_trained, is_scored, seconds)
        record = self.judge.with_pseudolikelihood(subject, record)
        self.has_diverged = self._is_diverged(record)
        if is_scored:
            latest = self.judge.evaluate(subject, record, n_trained)
        else:
            latest = Evaluation(record, np.zeros(1))
        if self._settings.follows_score:
            self.n_trained += n_trained
            self.recent = [*self.recent, replace(latest, pool=None)][-PATIENCE:]
        if not self.has_diverged:
            self.last = latest
            self._keep(subject, latest)
        return latest.record

    def _keep(self, subject: Subject, latest: Evaluation) -> None:
        # A model that the l1 penalty has yet to shrink would beat the sparse ones that follow it.
        is_too_early = self._settings.l1 and latest.record.updates < 2 * L1_WARM_UP
        if not self._settings.early_stopping or is_too_early:
            if self._settings.can_roll_back:
                self.sound = Candidate.of(subject, replace(latest, pool=None))
        elif self.best is None or latest.lower_bound > self.best.evaluation.lower_bound:
            self.best = Candidate.of(subject, latest)
            self.sound = None

    def forget_failure(self) -> None:
        self.recent = []
        self.has_diverged = False
        self.is_smoothed = self._settings.can_smooth

    def _size_of(self, score: float) -> float:
        """The user's scale of a continuous column shifts all scores, but must not shift shares."""
        return abs(score + float(self._layer.log_widths.sum()))

    def _is_diverged(self, record: Record) -> bool:
        share = WORSE_STREAM_SHARE if self._settings.is_stream else WORSE_SHARE
        slack = share * self._size_of(record.independent_log_likelihood) + WORSE_NATS
        return record.pseudo_log_likelihood < record.independent_log_likelihood - slack

    def collapse_nats(self, best: Record) -> float:
        """How far the likelihood of the training rows must fall to count as a collapse."""
        n_continuous = int(self._layer.is_continuous.sum())
        return COLLAPSED_SHARE * max(self._size_of(best.log_likelihood), n_continuous)

    def has_collapsed(self, n_records: int = 1) -> bool:
        """Whether the latest models have lost far more than the errors of log Z could explain."""
        if not self.best or len(self.recent) < n_records:
            return False
        best = self.best.evaluation
        limit = best.record.log_likelihood - self.collapse_nats(best.record) - COLLAPSED_SLACK
        return all(
            own.record.log_likelihood + 2 * (best.error_below + own.error_above) < limit
            for own in self.recent[-n_records:]
        )

    def confirm(self, last: Subject, effort: float) -> None:
        """Score the best model and the last again, since the best quick estimate is often lucky."""
        best = self.better_than_last
        if (
            not best
            or not best.record.log_z_stderr > 0
            or best.evaluation.pool
            or self.has_diverged
        ):
            return
        n_trained = effort * self.n_trained
        again = self.judge.evaluate_thoroughly(best.in_place_of(last), best.evaluation, n_trained)
        self.best = replace(best, evaluation=again)
        self.recent[-1] = self.judge.evaluate_thoroughly(last, self.recent[-1], n_trained)

    def _is_past_best(self, n_scores: int) -> bool:
        if not self.best or len(self.recent) < n_scores:
            return False
        if self.is_smoothed and np.isnan(self.best.record.validation_log_likelihood):
            # More decay costs the training rows something, and that is no reason to go back.
            return self.has_collapsed(n_scores)
        return all(map(self.best.evaluation.is_clearly_above, self.recent[-n_scores:]))

    @property
    def should_stop(self) -> bool:
        return self._is_past_best(PATIENCE)

    @property
    def refuge(self) -> Candidate | None:
        """The model to go back to."""
        return self.best or self.sound

    @property
    def better_than_last(self) -> Candidate | None:
        """An earlier model, if it is clearly better than the last."""
        if self.has_diverged:
            return self.refuge if self.refuge and self.refuge.evaluation.scores.size else None
        return self.best if self._is_past_best(1) else None
