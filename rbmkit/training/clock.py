"""The time of a fit, and its division among the stages."""

import time
from math import inf

from rbmkit.core.resumable import Resumable


class Clock(Resumable):
    """Counts the ``seconds`` of one fit. With no ``max_time``, no result depends on it."""

    STATE = ("seconds", "stage_began")

    def __init__(self, max_time: float | None) -> None:
        self.max_time = max_time or inf
        self.seconds = 0.0
        self.stage_began = 0.0
        self._deadline = self.max_time

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._zero

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self._zero = time.perf_counter() - seconds

    @property
    def is_limited(self) -> bool:
        return self.max_time < inf

    @property
    def seconds_left(self) -> float:
        return self.max_time - self.seconds

    @property
    def stage_seconds(self) -> float:
        """All that the present stage has been given."""
        return max(self._deadline - self.stage_began, 1e-9)

    def begin_stage(self, deadline: float) -> None:
        """The stage must end by this share of ``max_time``."""
        self.stage_began = self.seconds
        self._deadline = deadline * self.max_time

    def share_used(self, reserve: float = 0) -> float:
        """Of the stage's time, less ``reserve`` seconds for its end."""
        usable = max(self.stage_seconds - reserve, self.stage_seconds / 2)
        return (self.seconds - self.stage_began) / usable
