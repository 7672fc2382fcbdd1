"""The learner of a fully visible model: L-BFGS on its pseudolikelihood over all rows."""

from collections.abc import Generator
from math import log

from rbmkit.core.params import Params
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.problem import PseudolikelihoodProblem
from rbmkit.training.clock import Clock
from rbmkit.training.loop import Learner
from rbmkit.training.optimizers.lbfgs import Lbfgs, LbfgsState
from rbmkit.training.records import Record


class Minimization(Learner):
    """From the problem's present model, until the loss can fall by only ``tolerance`` of itself.

    It adds to ``records`` until they number ``max_records``.
    """

    STATE = ("state", "_first_gap", "_is_stuck", "is_out_of_time")

    def __init__(
        self,
        problem: PseudolikelihoodProblem,
        l1: float,
        tolerance: float,
        records: list[Record],
        max_records: float,
    ) -> None:
        self._problem = problem
        self._lbfgs = Lbfgs(problem, problem.l1(l1) if l1 else None)
        self._tolerance = tolerance
        self._records = records
        self._max_records = max_records
        self.state: LbfgsState = self._lbfgs.init(problem.vector())
        self._first_gap = self.state.gap
        self._is_stuck = self.is_out_of_time = False

    def steps(self, clock: Clock) -> Generator[None, None, None]:
        yield
        seconds = 0.0
        while not self.is_finished:
            began = clock.seconds
            if clock.share_used(reserve=seconds) >= 1:
                self.is_out_of_time = True
            elif state := self._lbfgs.step(self.state):
                self.state = state
                self._first_gap = max(self._first_gap, state.gap)
                number = len(self._records) + 1
                self._records.append(Record(number, number, clock.seconds, -state.value))
            else:
                self._is_stuck = True
            seconds = clock.seconds - began
            yield

    @property
    def _goal(self) -> float:
        return self._tolerance * abs(self.state.value)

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
    def model(self) -> PairwiseModel:
        return self._problem.model

    @property
    def params(self) -> Params:
        """Those of the latest iterate, which are the model's own until the next step."""
        self._problem.set_model(self.state.x)
        return self.model.params
