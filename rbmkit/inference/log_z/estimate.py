"""The result of every estimator of log Z, and the statistics of importance weights.

A log weight is log f(x) − log q(x), for an unnormalised target f and a proposal q. Forward weights
are those of draws from q, and reverse weights are those of draws from the target.
"""

from dataclasses import dataclass, field
from math import hypot, log

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.core.params import Floats

# Log weights are sums of float32 terms, so their relative error is never below this.
ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class LogZ:
    """An estimate of the log partition function, in nats.

    Attributes
    ----------
    value : float
    stderr : float
        The standard error of ``value``; 0 for an exact sum. Believe it only if ``reliable``.
    forward : float
        The estimate from chains that anneal from the base to the model. It tends to be low.
    reverse : float or None
        The estimate from chains that anneal from the model to the base. It tends to be high.
    ess : float
        The effective sample size; infinite for an exact sum.
    method : str
        ``"exact"``, ``"ais"``, ``"importance"`` or ``"bridge"``.
    reliable : bool
        Whether the estimate passed every check.
    message : str
        What went wrong and what to do, or what is unusual about the model. Usually empty.
    """

    __module__ = "rbmkit"

    value: float
    stderr: float
    forward: float
    reverse: float | None
    ess: float
    method: str
    reliable: bool
    message: str = ""
    # A digest of the parameters, so that one model cannot be scored with another's log Z.
    _owner: bytes | None = field(default=None, repr=False, compare=False)

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, eq=False)
class Weights:
    """The log weights of some draws, of which ``n_independent`` are independent.

    ``warning`` is empty, or says why the draws may not follow their distribution.
    """

    values: Floats
    n_independent: int
    warning: str = ""


def log_mean_exp(log_weights: Floats) -> float:
    return float(logsumexp(log_weights) - log(log_weights.size))


def ess_of(log_weights: Floats) -> float:
    """The effective sample size, (Σ w)² / Σ w²."""
    return float(1 / np.sum(softmax(log_weights) ** 2))


def with_rounding(stderr: float, value: float) -> float:
    """Add to the standard error of ``value`` the error of float32 arithmetic."""
    return hypot(stderr, ROUNDING * (abs(value) + 10))
