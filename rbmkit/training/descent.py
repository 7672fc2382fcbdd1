"""The learner of minibatch training: updates, records, early stopping and rollback."""

from abc import ABC
from collections.abc import Callable, Generator

from rbmkit.backends.protocols import Trainable
from rbmkit.core.params import MAX_MAGNITUDE, Params
from rbmkit.inference.trajectory import Pool
from rbmkit.training.clock import Clock
from rbmkit.training.judges import Judge, Subject
from rbmkit.training.loop import Learner, Recipe
from rbmkit.training.monitor import Candidate, Monitor
from rbmkit.training.records import Record
from rbmkit.training.updates import MAX_RECORDS, Updater

# With a max_time, all records may take this share of it.
HISTORY_SHARE = 0.2
# A thorough estimate costs as much as so many records, or at its least effort as the second number.
THOROUGH_RECORDS = 30
MIN_THOROUGH_RECORDS = 6
MAX_ROLLBACKS = 4
# Plain chains often recover from a swing of the shares, and at a lower rate they recover later. So
# a collapse must last this many records.
COLLAPSED_RECORDS = 3
# A rollback divides the rate by the first of these; or by the second, if no record was sound.
SLOWING = 2
FIRST_SLOWING = 4
# A model from this share of the run on has little left to learn.
LATE_SHARE = 0.85


class Descent(Learner):
    """Takes updates until ``n_iter``, its time or early stopping ends the run.

    After each record it asks ``should_abandon`` whether its recipe would rather start again.
    ``kept`` is an earlier model that has turned out better than the last. ``cure`` is the
    recipe's own advice for a run that keeps failing.
    """

    STATE = (
        *("updater", "monitor", "n_records", "n_unrecorded", "n_rollbacks", "_last_rollback"),
        *("_is_finished", "is_abandoned"),
    )

    def __init__(
        self,
        updater: Updater,
        judge: Judge,
        is_trained: bool,
        should_abandon: Callable[["Descent"], bool] = lambda descent: False,
        cure: str = "",
    ) -> None:
        self.updater = updater
        self.state = state = updater.state
        self.settings = updater.settings
        self.monitor = Monitor(judge, self.settings, updater.batches.layer)
        self.monitor.begin(
            updater.subject(), Record(state.n_epochs, state.n_updates, 0), is_trained
        )
        self.kept: Candidate | None = None
        self.n_records = self.n_unrecorded = self.n_rollbacks = self._last_rollback = 0
        self.is_abandoned = False
        self._is_finished = self.settings.n_iter == 0
        self._should_abandon = should_abandon
        self._cure = cure
        self._earlier_seconds = state.records[-1].seconds if state.records else 0.0
        # What the last record took, and all of them.
        self._record_seconds = self._history_seconds = 0.0

    def steps(self, clock: Clock) -> Generator[None, None, None]:
        updater = self.updater
        updater.adjust_optimizer()
        with updater.running() as updates:
            yield
            while True:
                while not self._is_finished and (made := next(updates, None)):
                    self._review(clock, *made)
                    yield
                if not self.is_abandoned and (effort := self._affordable_effort(clock)):
                    self.monitor.confirm(updater.subject(), effort)
                if not self._goes_back_at_end():
                    break
        self.kept = self.monitor.better_than_last

    def _review(self, clock: Clock, n_rows: int, ends_epoch: bool) -> None:
        updater = self.updater
        self.n_unrecorded += n_rows
        # The updates end early enough for one more record.
        done = max(updater.n_counted / updater.n_planned, clock.share_used(self._record_seconds))
        updater.fraction_done = done
        is_affordable = self._history_seconds <= HISTORY_SHARE * (clock.seconds - clock.stage_began)
        may_record = done >= 1 or (is_affordable and (self.settings.follows_score or ends_epoch))
        if may_record and int(done * MAX_RECORDS) > self.n_records:
            self.n_records = int(done * MAX_RECORDS)
            self._record(clock)
            self._is_finished = done >= 1 or self.monitor.should_stop
            self._recover()

    def _record(self, clock: Clock) -> None:
        began = clock.seconds
        record = Record(self.state.n_epochs, self.state.n_updates, self._earlier_seconds + began)
        self.state.records.append(
            self.monitor.measure(
                self.updater.subject(), record, self.n_unrecorded, clock.stage_seconds
            )
        )
        self.n_unrecorded = 0
        if clock.is_limited:
            self._record_seconds = clock.seconds - began
            self._history_seconds += self._record_seconds

    def _recover(self) -> None:
        """Act on the record that has just been made."""
        monitor = self.monitor
        has_failed = monitor.has_diverged or monitor.has_collapsed(COLLAPSED_RECORDS)
        if self._should_abandon(self):
            self.is_abandoned = self._is_finished = True
        elif has_failed and self.fraction_done < 1 and self.updater.can_reset:
            if self.n_rollbacks == MAX_ROLLBACKS:
                self._is_finished |= monitor.has_diverged
            elif monitor.refuge:
                self._roll_back(monitor.refuge)
        elif (
            self.state.trajectory and monitor.last and not (monitor.last.pool or self._is_finished)
        ):
            # Annealing has found mass that the pools lack, so they begin again from its particles.
            self.state.start_chains(self.updater.batches)

    def _goes_back_at_end(self) -> bool:
        """An open-ended run does not end on a failure, unless it has a sound model from late on."""
        monitor = self.monitor
        refuge = monitor.refuge
        has_failed = monitor.has_diverged or monitor.has_collapsed()
        can_repeat = self.settings.is_open_ended and self.updater.can_reset
        if self.is_abandoned or not (has_failed and can_repeat and refuge):
            return False
        n_sound = self.updater.n_counted - self._n_updates_since(refuge)
        if n_sound >= LATE_SHARE * self.updater.n_planned:
            return False
        if self.n_rollbacks == MAX_ROLLBACKS:
            failure = "diverged" if monitor.has_diverged else "collapsed"
            raise ValueError(
                f"Training {failure} again after going back {MAX_ROLLBACKS} times. Lower "
                f"learning_rate from {self.updater.learning_rate:.2g}, or raise weight_decay from "
                f"{self.updater.weight_decay:.2g}. {self._cure}With n_iter set, an earlier model "
                "is kept."
            )
        self._roll_back(refuge)
        return True

    def _n_updates_since(self, refuge: Candidate) -> int:
        return self.state.n_updates - max(refuge.record.updates, self._last_rollback)

    def _roll_back(self, refuge: Candidate) -> None:
        updater = self.updater
        is_start = refuge.record.updates == updater.first_update
        updater.slowing *= FIRST_SLOWING if is_start else SLOWING
        if self.settings.is_open_ended:
            updater.n_undone += self._n_updates_since(refuge)
            updater.fraction_done = updater.n_counted / updater.n_planned
            self.n_records = int(updater.fraction_done * MAX_RECORDS)
        updater.reset(refuge.params, refuge.others, refuge.evaluation.pool)
        self.monitor.forget_failure()
        self.n_rollbacks += 1
        self._last_rollback = self.state.n_updates
        self._is_finished = False

    def _affordable_effort(self, clock: Clock) -> float:
        """The share of the usual effort that two thorough estimates can have, or 0."""
        n_records = clock.seconds_left / 2 / max(self._record_seconds, 1e-9)
        return min(n_records / THOROUGH_RECORDS, 1) if n_records >= MIN_THOROUGH_RECORDS else 0

    @property
    def model(self) -> Trainable:
        return self.state.model

    @property
    def users_part(self) -> object:
        return getattr(self.state.objective, "fixed", None)

    @property
    def is_finished(self) -> bool:
        return self._is_finished

    @property
    def fraction_done(self) -> float:
        return self.updater.fraction_done

    def describe(self) -> str:
        scores = map(self.monitor.judge.describe, self.state.records[-1:])
        return ", ".join(filter(None, [f"epoch {self.state.n_epochs}", *scores]))

    @property
    def result(self) -> Subject:
        """The last model, or the one that early stopping has chosen."""
        subject = self.updater.subject()
        subject = self.kept.in_place_of(subject) if self.kept else subject
        if not subject.model.params.is_in_range():
            raise ValueError(
                f"Training diverged: a parameter passed {MAX_MAGNITUDE:g} by epoch "
                f"{self.state.n_epochs}. Lower learning_rate or weight_decay, or leave them at "
                "'auto'."
            )
        return subject

    @property
    def params(self) -> Params:
        return self.result.model.params

    @property
    def pool(self) -> Pool | None:
        """The trajectory's samples of the result."""
        evaluation = self.kept.evaluation if self.kept else self.monitor.last
        return evaluation.pool if evaluation else None

    @property
    def attributes(self) -> dict[str, object]:
        return {
            "batch_size_": self.settings.batch_size,
            "learning_rate_": float(self.updater.learning_rate),
            "weight_decay_": float(self.updater.weight_decay),
            "l1_": float(self.settings.l1),
            "gibbs_steps_": self.settings.gibbs_steps,
            "n_chains_": self.settings.n_chains,
            "n_iter_": self.state.n_epochs,
            "n_updates_": self.kept.record.updates if self.kept else self.state.n_updates,
        }


class DescentRecipe(Recipe, ABC):
    """A recipe whose model so far is always that of its latest `Descent`."""

    _descent: Descent | None = None

    @property
    def descent(self) -> Descent:
        if not self._descent:
            # Only Ctrl-C asks for a model before there is any.
            raise KeyboardInterrupt
        return self._descent
