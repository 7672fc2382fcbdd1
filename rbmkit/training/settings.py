"""From what the user asked for, and a model's defaults, to the settings of minibatch training.

A default depends on the data and the model, and a value of the user's own replaces that one alone.
Only the number of updates follows from others, as it fills a budget of work.
"""

from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Self, TypeVar

import numpy as np

from rbmkit.data.batches import Batches

T = TypeVar("T")

BATCH_SIZE = 100
# A run of fewer updates has no time to overfit or to collapse, and is not watched for either.
MIN_UPDATES_TO_STOP = 500


@dataclass(frozen=True, kw_only=True)
class Asked:
    """An estimator's parameters, as `rbmkit.RBM` documents them. None stands for "auto".

    One pass over a chunk of a stream ``is_stream``, and its rate must not fall to 0.
    """

    n_iter: int | None = None
    max_time: float | None = None
    batch_size: int | None = None
    n_chains: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    l1: float | None = None
    gibbs_steps: int | None = None
    early_stopping: bool | None = None
    is_stream: bool = False


@dataclass(frozen=True, kw_only=True)
class Length:
    """A run makes from ``fewest`` to ``most`` updates: as many as its ``work`` pays for.

    Work is counted in passes of a row through the weights. Each row of an update costs
    ``passes``, and ``passes_per_sweep`` more for each Gibbs sweep.
    """

    fewest: float
    most: float
    work: float = inf
    passes: float = 1
    passes_per_sweep: float = 0
    max_epochs: float = inf

    @classmethod
    def of(cls, n_updates: float, max_epochs: float = inf) -> Self:
        return cls(fewest=n_updates, most=n_updates, max_epochs=max_epochs)

    def times(self, factor: float) -> Self:
        return replace(
            self, fewest=factor * self.fewest, most=factor * self.most, work=factor * self.work
        )

    def n_epochs(self, n_batches: int, batch_size: int, n_sweeps: int) -> int:
        cost = batch_size * (self.passes + self.passes_per_sweep * n_sweeps)
        n_updates = float(np.clip(self.work / cost, self.fewest, self.most))
        return ceil(min(n_updates / n_batches, self.max_epochs))


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """What "auto" stands for, in one model on one set of rows."""

    learning_rate: float
    weight_decay: float
    length: Length
    batch_size: int = BATCH_SIZE
    gibbs_steps: int = 0
    l1: float = 0.0
    hidden_bias_gain: float = 1.0
    watches_for_collapse: bool = True


@dataclass(frozen=True, kw_only=True)
class Settings:
    """With no ``n_iter``, training fills its time.

    A run that ``follows_score`` is scored in its course, also within epochs. One that
    ``is_open_ended`` has no limit of the user's, so it repeats the updates that a rollback undoes.
    If the rate and the decay are both defaults, it ``can_smooth``: a rollback raises the decay too.
    """

    n_iter: int | None
    batch_size: int
    n_chains: int
    learning_rate: float
    weight_decay: float
    l1: float
    gibbs_steps: int
    early_stopping: bool
    follows_score: bool
    is_long: bool
    is_open_ended: bool
    can_smooth: bool
    is_stream: bool

    @property
    def can_roll_back(self) -> bool:
        """Whether the run makes any record before its last."""
        return self.n_iter not in (0, 1) or self.follows_score


def given_or(asked: T | None, default: T) -> T:
    return default if asked is None else asked


def resolve(asked: Asked, defaults: Defaults, batches: Batches, has_validation: bool) -> Settings:
    nominal_size = given_or(asked.batch_size, defaults.batch_size)
    # A stream's first chunk may be short, and must not set the size of later batches.
    batch_size = nominal_size if asked.is_stream else min(nominal_size, batches.n_rows)
    n_batches = batches.n_batches(batch_size)
    gibbs_steps = given_or(asked.gibbs_steps, defaults.gibbs_steps)
    n_iter = asked.n_iter
    if n_iter is None and not asked.max_time:
        n_iter = defaults.length.n_epochs(n_batches, batch_size, gibbs_steps)
    is_long = n_iter is None or n_iter * n_batches >= MIN_UPDATES_TO_STOP
    # A user's l1 penalty gives up likelihood on purpose, which early stopping would undo.
    is_watched = is_long and defaults.watches_for_collapse and not asked.l1
    early_stopping = given_or(asked.early_stopping, has_validation or is_watched)
    return Settings(
        n_iter=n_iter,
        batch_size=batch_size,
        n_chains=given_or(asked.n_chains, nominal_size),
        learning_rate=given_or(asked.learning_rate, defaults.learning_rate),
        weight_decay=given_or(asked.weight_decay, defaults.weight_decay),
        l1=given_or(asked.l1, defaults.l1),
        gibbs_steps=gibbs_steps,
        early_stopping=early_stopping,
        follows_score=early_stopping or has_validation,
        is_long=is_long,
        is_open_ended=asked.n_iter is None and not asked.max_time,
        can_smooth=asked.learning_rate is None and asked.weight_decay is None,
        is_stream=asked.is_stream,
    )
