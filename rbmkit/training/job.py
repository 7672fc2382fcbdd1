"""One call of ``fit``, as a model's recipe gets it."""

from dataclasses import dataclass

from rbmkit.backends._kernels import Kernels
from rbmkit.core.advice import Advice
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.training.clock import Clock
from rbmkit.training.settings import Asked
from rbmkit.training.state import VALIDATION

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 1000
MIN_ROWS_TO_SPLIT = 250


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The encoded arguments of ``fit``."""

    schema: Schema
    batches: Batches
    validation: Dataset | None = None
    unlabeled: Batches | None = None


@dataclass(frozen=True, eq=False)
class Job:
    asked: Asked
    data: TrainingData
    key: Key
    kernels: Kernels
    clock: Clock
    advice: Advice

    def split(self, batches: Batches, can_spare_rows: bool = True) -> tuple[Batches, Rows | None]:
        """The rows to train on, and any that decide early stopping: the user's, or a tenth."""
        asked = self.asked
        if self.data.validation:
            return batches, self.data.validation.all_states()
        n_rows = min(int(VALIDATION_SHARE * batches.n_observations), MAX_VALIDATION_ROWS)
        if asked.early_stopping and not batches.can_split:
            raise ValueError("On a cluster, early_stopping=True cannot hold rows out. Pass X_val.")
        if asked.early_stopping and not n_rows:
            raise ValueError(
                "early_stopping=True holds out a tenth of the rows, and X has too few with any "
                "weight. Set early_stopping=False."
            )
        holds_out = asked.early_stopping
        if holds_out is None:
            has_enough = min(batches.n_observations, batches.counts.n_rows) >= MIN_ROWS_TO_SPLIT
            may_stop = asked.n_iter is None and not asked.l1
            holds_out = may_stop and has_enough and can_spare_rows and batches.can_split
        return (
            batches.hold_out(n_rows, fold(self.key, VALIDATION)) if holds_out else (batches, None)
        )
