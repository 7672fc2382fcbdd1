"""Estimates from log weights: one-sided, and joined by Bennett's (1976) acceptance ratio.

A log weight is log f(x) − log q(x), for an unnormalised target f and a proposal q. Forward
weights are those of draws from q, and reverse weights those of draws from the target.
"""

from dataclasses import dataclass
from math import hypot, log, sqrt

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, softmax

from rbmkit.core.params import Floats

# Weights are sums of float32 terms, so their error is never below this share of their size.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Joined:
    """``overlap`` is 1 when proposal and target coincide, and 0 when they never meet."""

    value: float
    stderr: float
    forward: float
    reverse: float
    overlap: float
    ess: float


def log_mean_exp(log_weights: Floats) -> float:
    return float(logsumexp(log_weights) - log(log_weights.size))


def effective_size(log_weights: Floats) -> float:
    return float(1 / np.sum(softmax(log_weights) ** 2))


def with_rounding(stderr: float, value: float) -> float:
    return hypot(stderr, ROUNDING * (abs(value) + 10))


def join(forward: Floats, reverse: Floats) -> Joined:
    """Solve Σ σ(forward − log Z) = Σ σ(log Z − reverse), for arrays of rounds × chains.

    This is the optimal bridge of Meng & Wong (1996). The rounds of one chain may depend on each
    other, so the error comes from the spread between chains.
    """

    def imbalance(value: float) -> float:
        return float(logsumexp(log_expit(forward - value)) - logsumexp(log_expit(value - reverse)))

    low, high = min(forward.min(), reverse.min()), max(forward.max(), reverse.max())
    margin = 1 + ROUNDING * max(abs(low), abs(high))
    value = float(brentq(imbalance, low - margin, high + margin, xtol=1e-9, disp=False))
    up, down = log_expit(forward - value), log_expit(value - reverse)
    overlap = 2 * float(np.exp(log_mean_exp(up)))
    shares = (softmax(up) - softmax(down)).sum(axis=0)
    observed = float(np.sum(shares**2)) * len(shares) / (len(shares) - 1)
    # Without overlap a few chains carry each sum, and their spread understates the error.
    predicted = 2 / forward.size * (1 / max(overlap, 1e-300) - 1)
    # The truth cannot lie far outside the range of the weights.
    stderr = min(sqrt(max(observed, predicted if overlap < 0.5 else 0)), high - low)
    return Joined(
        value=value,
        stderr=with_rounding(float(stderr), value),
        forward=log_mean_exp(forward),
        reverse=-log_mean_exp(-reverse),
        overlap=overlap,
        ess=min(effective_size(up), effective_size(down)),
    )
