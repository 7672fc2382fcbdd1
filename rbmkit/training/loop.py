"""The one loop, which runs every fit.

A model's `Recipe` turns what the user asked for into stages, each with a `Learner` whose settings
are all resolved. The loop gives each its time, shows the progress, saves checkpoints, and keeps the
model so far at Ctrl-C.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from sklearn.exceptions import ConvergenceWarning

from rbmkit.backends.protocols import Density
from rbmkit.core.messages import Show, progress_bar, warn
from rbmkit.core.resumable import Resumable
from rbmkit.training.clock import Clock
from rbmkit.training.state import FittedState

REPORT_SECONDS = 0.1


class Learner(Resumable, ABC):
    """One optimisation, which owns all of its state."""

    @abstractmethod
    def steps(self, clock: Clock) -> Generator[None, None, None]:
        """Work until `is_finished`. Whenever it yields, its state can be saved."""

    @property
    @abstractmethod
    def model(self) -> Density: ...

    @property
    @abstractmethod
    def is_finished(self) -> bool: ...

    @property
    @abstractmethod
    def fraction_done(self) -> float: ...

    @abstractmethod
    def describe(self) -> str:
        """For the progress bar."""

    @property
    def users_part(self) -> object:
        """An argument of the user's within the state, which a checkpoint need not hold."""
        return None


@dataclass(frozen=True)
class Stage:
    """At its end, the share ``until`` of the fit is done, and at most ``deadline`` of the time.

    A stage that is short, and gives no model of its own, ``is_saved`` by no checkpoint.
    """

    learner: Learner
    until: float = 1.0
    deadline: float = 1.0
    name: str = ""
    is_saved: bool = True


class Recipe(Resumable, ABC):
    """How one model is trained. Its results are those of the model so far, at any time."""

    @abstractmethod
    def stages(self) -> Iterator[Stage]:
        """Each stage once the last has ended. It leaves out those that its state has behind it."""

    @abstractmethod
    def seed_chains(self) -> None:
        """Give `fitted_state` the chains from which scoring and sampling will start."""

    @abstractmethod
    def check(self) -> list[str]:
        """Warnings about a fit that has run to its end."""

    @property
    @abstractmethod
    def params(self) -> object:
        """In the model's own form, which its estimator takes."""

    @property
    @abstractmethod
    def fitted_state(self) -> FittedState: ...

    @property
    @abstractmethod
    def attributes(self) -> dict[str, object]:
        """The estimator's fitted attributes that describe the training, by name."""


class Checkpoints(Protocol):
    def resume_recipe(self, recipe: Recipe, clock: Clock) -> None: ...

    def resume_stage(self, learner: Learner, clock: Clock) -> None:
        """The first call restores the stage that was saved, if any."""

    def save_if_due(self, recipe: Recipe, learner: Learner, clock: Clock) -> None: ...

    def save(self, recipe: Recipe, learner: Learner | None, clock: Clock) -> None: ...


@dataclass
class Outcome:
    """What the user is to be told, once the estimator has kept the model."""

    warnings: list[str] = field(default_factory=list)
    interruption: KeyboardInterrupt | None = None

    @contextmanager
    def deferring_interruption(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as interruption:
            self.interruption = interruption

    def report(self) -> None:
        if self.interruption:
            raise self.interruption
        for message in self.warnings:
            warn(message, ConvergenceWarning)


def train(
    recipe: Recipe, clock: Clock, checkpoints: Checkpoints | None, is_verbose: bool
) -> Outcome:
    outcome = Outcome()
    if checkpoints:
        checkpoints.resume_recipe(recipe, clock)
    learner = None
    with progress_bar(is_verbose) as bar:
        with outcome.deferring_interruption():
            for stage in recipe.stages():
                learner = stage.learner
                _run(stage, recipe, clock, checkpoints if stage.is_saved else None, bar.part)
        with outcome.deferring_interruption():
            recipe.seed_chains()
            if not outcome.interruption:
                outcome.warnings = recipe.check()
                if checkpoints:
                    checkpoints.save(recipe, learner, clock)
                bar.finish()
    return outcome


def _run(
    stage: Stage,
    recipe: Recipe,
    clock: Clock,
    checkpoints: Checkpoints | None,
    part_of_bar: Callable[[float], Show],
) -> None:
    learner = stage.learner
    show = part_of_bar(stage.until)
    clock.begin_stage(stage.deadline)
    if checkpoints:
        checkpoints.resume_stage(learner, clock)
    report_is_due = 0.0
    with closing(learner.steps(clock)) as steps:
        for _ in steps:
            if learner.is_finished or clock.seconds >= report_is_due:
                report_is_due = clock.seconds + REPORT_SECONDS
                show(
                    learner.fraction_done, ", ".join(filter(None, [stage.name, learner.describe()]))
                )
                if checkpoints:
                    checkpoints.save_if_due(recipe, learner, clock)
