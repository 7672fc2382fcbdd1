"""Pooled passes of AIS: their estimate of log Z, its standard error, and its convergence checks.

The estimate is Bennett's ratio of the forward and reverse weights. It is only as good as the
particles from which the reverse chains start, so most checks look for signs that those do not
follow the model.
"""

from dataclasses import dataclass
from functools import cached_property
from math import hypot, log, sqrt

import numpy as np

from rbmkit.core.params import Floats
from rbmkit.inference.log_z.bridge import BennettEstimate, bennett_ratio
from rbmkit.inference.log_z.estimate import ess_of, log_mean_exp, with_rounding
from rbmkit.inference.log_z.paths import AisPass

# Below the minimum overlap a pass is useless. From the fair overlap on, passes are pooled and no
# longer lengthened.
MIN_OVERLAP = 0.1
FAIR_OVERLAP = 0.38
MIN_ESS = 20
# A particle is stuck if its reverse weight always stays this far above log Z: no forward chain goes
# there to check its mass. Over few passes that can happen by accident, so the limit starts higher.
STUCK_NATS = 5.0
FIRST_STUCK_NATS = 10.0
# Forward weights above this quantile of the reverse ones should carry almost none of Z.
TAIL_QUANTILE = 0.98
MAX_TAIL_SHARE = 0.5
MAX_DRIFT_ERRORS = 3.0
# Forward weights do not depend on the particles. With this effective sample size, both as a number
# and as a fraction, they are an independent check on the estimate.
CHECK_ESS = 100
CHECK_ESS_SHARE = 0.05
MAX_DISAGREEMENT_ERRORS = 2.5
# Forward weights count as nearly equal if their effective sample size is this fraction of all.
EVEN_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class PooledPasses:
    """Passes that used the same paths and the same number of steps."""

    passes: tuple[AisPass, ...]

    @cached_property
    def forward(self) -> Floats:
        return np.array([ais_pass.forward for ais_pass in self.passes])

    @cached_property
    def reverse(self) -> Floats:
        return np.array([ais_pass.reverse for ais_pass in self.passes])

    @cached_property
    def bennett(self) -> BennettEstimate:
        return bennett_ratio(self.forward, self.reverse)

    @property
    def stuck_nats(self) -> float:
        """How much lower log Z would be if the stuck particles were in modes of no mass."""
        lowest = self.reverse.min(axis=0)
        limit = max(FIRST_STUCK_NATS / sqrt(len(self.passes)), STUCK_NATS)
        free = np.count_nonzero(lowest < self.bennett.value + limit)
        return log(len(lowest) / max(int(free), 1))

    @property
    def stderr(self) -> float:
        """Bennett's standard error, widened for stuck particles and for their bias."""
        # Nearly equal forward weights give a good estimate alone. Its distance from the two-sided
        # estimate then measures the bias of the particles.
        is_even = ess_of(self.forward) > EVEN_SHARE * self.forward.size
        gap = self.bennett.forward - self.bennett.value if is_even else 0
        return hypot(self.bennett.stderr, self.stuck_nats / 2, gap / 2)

    @property
    def overlaps(self) -> bool:
        return self.bennett.overlap >= MIN_OVERLAP and self.bennett.ess >= MIN_ESS

    @property
    def misses_mass(self) -> bool:
        """Whether forward chains found much mass where there are hardly any particles."""
        in_tail = self.forward > np.quantile(self.reverse, TAIL_QUANTILE)
        tail = log_mean_exp(np.where(in_tail, self.forward, -np.inf)) if in_tail.any() else -np.inf
        value = self.bennett.value
        return tail > value + log(MAX_TAIL_SHARE) or self.bennett.forward > value + 2

    @property
    def drifts(self) -> bool:
        """Whether early and late passes disagree, as they do until the particles converge."""
        half = len(self.passes) // 2
        if not half:
            return False
        early = bennett_ratio(self.forward[:half], self.reverse[:half])
        late = bennett_ratio(self.forward[half:], self.reverse[half:])
        return abs(early.value - late.value) > MAX_DRIFT_ERRORS * hypot(early.stderr, late.stderr)

    def has_moved_to(self, energies: Floats) -> bool:
        """Whether the particles' free energies now differ from those at the first pass.

        That shows particles that are still settling long before the estimate's own drift does.
        """
        changes = energies - self.passes[0].energies
        error = with_rounding(changes.std() / sqrt(len(changes)), float(energies.mean()))
        return bool(len(self.passes) > 1 and abs(changes.mean()) > MAX_DRIFT_ERRORS * error)

    @property
    def disagrees(self) -> bool:
        """Whether the forward estimate is precise by itself, and differs from the two-sided one."""
        ess = ess_of(self.forward)
        size = self.forward.size
        if ess < max(CHECK_ESS, CHECK_ESS_SHARE * size):
            return False
        error = hypot(sqrt(max(1 / ess - 1 / size, 0)), self.bennett.stderr)
        return abs(self.bennett.forward - self.bennett.value) > MAX_DISAGREEMENT_ERRORS * error

    def warning(self, tolerance: float) -> str:
        """Describe the first check that fails, or return an empty string if all pass."""
        if not self.overlaps:
            gap = self.bennett.reverse - self.bennett.forward
            return f"the forward and reverse estimates are {gap:.3g} apart, with hardly any overlap"
        if self.misses_mass:
            return "forward chains found mass that the reverse chains do not account for"
        if self.drifts:
            return "the estimate was still drifting"
        if self.disagrees:
            return "forward and reverse chains weigh the model's modes differently"
        if self.stderr > tolerance:
            return f"its standard error of {self.stderr:.2g} is above {tolerance:g}"
        return ""
