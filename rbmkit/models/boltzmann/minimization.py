"""The learner of a fully visible model: L-BFGS on its pseudolikelihood over all rows."""

from collections.abc import Generator
from dataclasses import dataclass
from math import log

from rbmkit.core.params import Params
from rbmkit.models.boltzmann.coupled import CoupledUnits
from rbmkit.models.boltzmann.problem import PseudolikelihoodProblem
from rbmkit.training.clock import Clock
from rbmkit.training.loop import Learner
from rbmkit.training.optimizers.lbfgs import Lbfgs, LbfgsState
from rbmkit.training.records import Record


@dataclass(frozen=True)
class Precision:
    """A fit has converged when its loss can fall by only the share ``tolerance`` of itself.

    It must also have closed all but the share ``left`` of its first gap.
    """

    tolerance: float
    left: float = 1.0

    @property
    def is_rough(self) -> bool:
        return self.tolerance >= ROUGH.tolerance


# Rounding hides any smaller gain.
MIN_TOLERANCE = 1e-8
EXACT = Precision(1e-6)
NEARLY_EXACT = Precision(1e-5)
ROUGH = Precision(1e-3)
# A round of EM begins near its end, and would else take no step at all.
ONE_ROUND = Precision(1e-3, left=0.01)


class Minimization(Learner):
    """From the problem's present point, until it has this ``precision``.

    It adds to ``records`` until they number ``max_records``.
    """

    STATE = ("state", "_first_gap", "_is_stuck", "is_out_of_time")

    def __init__(
        self,
        problem: PseudolikelihoodProblem,
        l1: float,
        precision: Precision,
        records: list[Record],
        max_records: float,
    ) -> None:
        self._problem = problem
        self._lbfgs = Lbfgs(problem, problem.l1(l1) if l1 else None)
        self._precision = precision
        self._records = records
        self._max_records = max_records
        self.state: LbfgsState = self._lbfgs.init(problem.x)
        self._first_gap = self.state.gap
        self._is_stuck = self.is_out_of_time = False

    def steps(self, clock: Clock) -> Generator[None, None, None]:
        try:
            yield from self._steps(clock)
        finally:
            # What follows needs the memory, and this learner may outlive its stage.
            self.state.end()

    def _steps(self, clock: Clock) -> Generator[None, None, None]:
        state = self.state
        yield
        seconds = 0.0
        while not self.is_finished:
            began = clock.seconds
            if clock.share_used(reserve=seconds) >= 1:
                self.is_out_of_time = True
            elif self._lbfgs.step(state):
                self._first_gap = max(self._first_gap, state.gap)
                number = len(self._records) + 1
                self._records.append(Record(number, number, clock.seconds, -state.value))
            else:
                self._is_stuck = True
            seconds = clock.seconds - began
            yield

    @property
    def _goal(self) -> float:
        loss = abs(self.state.value)
        by_gap = max(self._precision.left * self._first_gap, MIN_TOLERANCE * loss)
        return min(self._precision.tolerance * loss, by_gap)

    @property
    def has_converged(self) -> bool:
        return self.state.gap <= self._goal or self._is_stuck

    @property
    def is_finished(self) -> bool:
        return self.has_converged or self.is_out_of_time or len(self._records) >= self._max_records

    @property
    def fraction_done(self) -> float:
        if self.is_finished:
            return 1.0
        return log(self._first_gap / self.state.gap) / log(self._first_gap / self._goal)

    def describe(self) -> str:
        return f"iteration {len(self._records)}"

    @property
    def model(self) -> CoupledUnits:
        return self._problem.model_at(self.state.x)

    @property
    def params(self) -> Params:
        """Those of the latest iterate, in new arrays."""
        return self._problem.params_at(self.state.x)
