"""Keeps the history of a run that has a ``max_time`` from taking the time of its updates."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# The rows of a record may take this share of max_time, and all records this share of the run.
ROWS_SHARE, HISTORY_SHARE = 0.01, 0.2
# The cost of a row is timed on this many.
TIMED_ROWS = 8


def affordable_rows(
    score: Callable[[int], object], max_time: float | None, min_rows: int, max_rows: int
) -> int:
    """How many rows a record can afford to ``score``, which takes their number."""
    if not max_time:
        return max_rows

    def seconds_for(n_rows: int) -> float:
        start = time.perf_counter()
        score(n_rows)
        return time.perf_counter() - start

    # A call has a cost of its own, so go on to more rows while they are cheap.
    n_rows, budget = TIMED_ROWS, ROWS_SHARE * max_time
    while (seconds := seconds_for(n_rows)) < budget / 2 and seconds * max_rows > budget * n_rows:
        n_rows *= 4
    return int(np.clip(n_rows * budget / max(seconds, 1e-9), min(min_rows, max_rows), max_rows))


@dataclass
class HistoryClock:
    """The seconds that the last record took, and all records. Without a limit, nothing is timed."""

    max_time: float | None
    last: float = 0.0
    total: float = 0.0

    def fraction_done(self, seconds: float) -> float:
        """The updates end early enough for one more record."""
        if not self.max_time:
            return 0.0
        return seconds / max(self.max_time - self.last, self.max_time / 2)

    def allows_record(self, seconds: float) -> bool:
        return self.total <= HISTORY_SHARE * seconds

    def count(self, began: float) -> None:
        if self.max_time:
            self.last = time.perf_counter() - began
            self.total += self.last
