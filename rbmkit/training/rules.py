"""The rules that the defaults of several models share, and the facts from which they start.

They see the data's size, base rates and `Dependence`, and no more. Their constants were chosen on
validation splits.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt

import numpy as np

from rbmkit.data.batches import Batches
from rbmkit.data.dependence import Dependence, bit_rates, measure, unit_entropies
from rbmkit.training.settings import BATCH_SIZE, Asked

MEASURED_ROWS = 1000
MIN_VARIANCE = 1e-9

RATE_SCALE = 0.05
# The rate is at most this scale over the total variance, within these bounds.
CEILING_SCALE = 0.16
CEILINGS = (0.015, 0.05)

DECAY_SCALE = 0.2
DECAY_POWER = 1.1
# Decay also keeps chains mixing, so it stops falling at this many rows. With less decay, modes grow
# that no chain visits.
MAX_DECAY_ROWS = 300_000
# A Chow-Liu tree overfits few rows, hence a floor on its entropy.
MIN_TREE_SHARE = 0.4

MAX_EPOCHS = 1000
# A nominal speed, in passes of a row through a weight, so that the settings for a given max_time
# are the same on every machine. An update takes at least as long as it does with so many weights.
WORK_PER_SECOND = 3e11
MIN_WEIGHTS = 30_000
# Time for more updates than these goes to longer chains and larger batches, up to these factors.
ENOUGH_UPDATES = 35_000
MAX_STEP_FACTOR = 8
MAX_BATCH_FACTOR = 5
MIN_BATCHES = 40


@dataclass(frozen=True)
class Facts:
    """About a model of ``n_weights``, its training rows, and what the user has asked for."""

    batches: Batches
    n_weights: int
    asked: Asked

    @property
    def seconds_to_fill(self) -> float:
        return (self.asked.max_time or 0.0) if self.asked.n_iter is None else 0.0

    @property
    def n_rows(self) -> float:
        return self.batches.counts.n_rows

    @cached_property
    def total_variance(self) -> float:
        return float(self.batches.layer.variances(self.batches.base_rates).sum())

    @cached_property
    def dependence(self) -> Dependence:
        # One chunk of a stream says too little about the whole.
        if self.asked.is_stream:
            return Dependence()
        rates = bit_rates(self.batches.layer, self.batches.base_rates)
        return measure(self.batches.pick(MEASURED_ROWS, 0), rates)


def ramp(size: float, ends: tuple[int, int]) -> float:
    """From 0 to 1, as the log of ``size`` goes from one end to the other."""
    return float(np.clip(log(size / ends[0]) / log(ends[1] / ends[0]), 0, 1))


def between(ends: tuple[float, float], share: float) -> float:
    return float(ends[0] ** (1 - share) * ends[1] ** share)


def learning_rate(facts: Facts, scale: float = RATE_SCALE) -> float:
    """Adam moves all weights about equally far, so fields move most where units correlate."""
    variance = max(facts.total_variance, MIN_VARIANCE)
    by_correlation = scale / (facts.dependence.top_share * variance)
    return float(min(by_correlation, np.clip(CEILING_SCALE / variance, *CEILINGS)))


def prior_decay(facts: Facts) -> float:
    """A prior's share of the mean loss falls with the rows, and noisy rows need more of it."""
    share = max(facts.dependence.tree_share, MIN_TREE_SHARE)
    entropy = unit_entropies(bit_rates(facts.batches.layer, facts.batches.base_rates)).sum()
    return float(DECAY_SCALE * share * entropy / min(facts.n_rows, MAX_DECAY_ROWS) ** DECAY_POWER)


def max_epochs(facts: Facts) -> float:
    """A table of counts has short epochs, and so gets more of them."""
    return MAX_EPOCHS * max(facts.n_rows / max(facts.batches.n_rows, BATCH_SIZE), 1)


def batch_and_sweeps(facts: Facts, n_sweeps: float, passes_per_row: float) -> tuple[int, int]:
    """The usual ones, or larger ones if there is time for more than enough updates."""
    work = BATCH_SIZE * passes_per_row * max(facts.n_weights, MIN_WEIGHTS)
    surplus = max(facts.seconds_to_fill * WORK_PER_SECOND / work / ENOUGH_UPDATES, 1)
    max_factor = float(np.clip(facts.n_rows / (MIN_BATCHES * BATCH_SIZE), 1, MAX_BATCH_FACTOR))
    batch_size = BATCH_SIZE * round(min(surplus ** (1 / 3), max_factor))
    return batch_size, round(n_sweeps * min(sqrt(surplus), MAX_STEP_FACTOR))
