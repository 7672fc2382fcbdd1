"""Rounds of annealing taken together: their estimate, its error, and the reasons to doubt it."""

from dataclasses import dataclass
from functools import cached_property
from math import hypot, log, sqrt

import numpy as np

from rbmkit.core.params import Floats
from rbmkit.inference.log_z.bennett import Joined, effective_size, join, log_mean_exp
from rbmkit.inference.log_z.paths import AisPass

# Rounds are pooled from the fair overlap on, and are of no use below the least.
LEAST_OVERLAP, FAIR_OVERLAP = 0.1, 0.38
LEAST_ESS = 20
# A chain whose reverse weight stays this far above log Z has had no check from forward chains.
# In the first rounds a weight may be that high by chance, so the limit starts higher.
STUCK_NATS, FIRST_STUCK_NATS = 5.0, 10.0
# Forward weights above this quantile of the reverse ones should carry next to none of Z.
TAIL_QUANTILE = 0.98
MAX_TAIL_SHARE = 0.5
MAX_DRIFT_ERRORS = 3.0
# Forward weights owe nothing to the population. From this effective size on, they can check it.
WITNESS_ESS, WITNESS_SHARE, MAX_DISAGREEMENT_ERRORS = 100, 0.05, 2.5
EVEN_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class PooledPasses:
    """Rounds that used the same routes and as many steps."""

    rounds: tuple[AisPass, ...]

    @cached_property
    def forward(self) -> Floats:
        return np.array([played.forward for played in self.rounds])

    @cached_property
    def reverse(self) -> Floats:
        return np.array([played.reverse for played in self.rounds])

    @cached_property
    def joined(self) -> Joined:
        return join(self.forward, self.reverse)

    @property
    def stuck_nats(self) -> float:
        """How much lower log Z would be if the stuck chains sat in modes of no weight."""
        least = self.reverse.min(axis=0)
        limit = max(FIRST_STUCK_NATS / sqrt(len(self.rounds)), STUCK_NATS)
        free = np.count_nonzero(least < self.joined.value + limit)
        return log(len(least) / max(int(free), 1))

    @property
    def stderr(self) -> float:
        # Where forward weights are nearly even, their gap to the estimate is the population's bias.
        is_even = effective_size(self.forward) > EVEN_SHARE * self.forward.size
        gap = self.joined.forward - self.joined.value if is_even else 0
        return hypot(self.joined.stderr, self.stuck_nats / 2, gap / 2)

    @property
    def overlaps(self) -> bool:
        return self.joined.overlap >= LEAST_OVERLAP and self.joined.ess >= LEAST_ESS

    @property
    def misses_mass(self) -> bool:
        """Whether forward chains found much mass where the population hardly goes."""
        in_tail = self.forward > np.quantile(self.reverse, TAIL_QUANTILE)
        tail = log_mean_exp(np.where(in_tail, self.forward, -np.inf)) if in_tail.any() else -np.inf
        value = self.joined.value
        return tail > value + log(MAX_TAIL_SHARE) or self.joined.forward > value + 2

    @property
    def drifts(self) -> bool:
        """Whether the population is still on its way, so that early and late rounds disagree."""
        half = len(self.rounds) // 2
        if not half:
            return False
        early, late = (
            PooledPasses(self.rounds[:half]).joined,
            PooledPasses(self.rounds[half:]).joined,
        )
        return abs(early.value - late.value) > MAX_DRIFT_ERRORS * hypot(early.stderr, late.stderr)

    @property
    def disagrees(self) -> bool:
        """Whether forward chains, good enough to stand alone, give another value."""
        ess, size = effective_size(self.forward), self.forward.size
        if ess < max(WITNESS_ESS, WITNESS_SHARE * size):
            return False
        error = hypot(sqrt(max(1 / ess - 1 / size, 0)), self.joined.stderr)
        return abs(self.joined.forward - self.joined.value) > MAX_DISAGREEMENT_ERRORS * error

    def doubt(self, tolerance: float) -> str:
        if not self.overlaps:
            gap = self.joined.reverse - self.joined.forward
            return (
                f"forward and reverse chains hardly overlap (their estimates are {gap:.3g} apart)"
            )
        if self.misses_mass:
            return "forward chains found mass that the reverse chains do not account for"
        if self.drifts:
            return "the estimate was still drifting"
        if self.disagrees:
            return "forward and reverse chains weigh the model's modes differently"
        if self.stderr > tolerance:
            return f"its standard error of {self.stderr:.2g} is above {tolerance:g}"
        return ""
