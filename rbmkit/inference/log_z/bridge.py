"""Bridge sampling with the optimal bridge (Meng & Wong, 1996), or Bennett's (1976) ratio.

It estimates log Z from forward and reverse weights together. AIS uses it to combine its two
directions, and `bridge_sampling` applies it to draws with no annealing between them.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp, softmax

from rbmkit.core.params import Floats
from rbmkit.inference.log_z.estimate import LogZ, Weights, ess_of, log_mean_exp, with_rounding

# The fewest draws from each side that must lie where the two distributions overlap.
MIN_SHARED_DRAWS = 20


@dataclass(frozen=True)
class BennettEstimate:
    """The two-sided estimate ``value``, beside the one-sided ``forward`` and ``reverse``.

    ``overlap`` is 1 when proposal and target coincide, and 0 when they are disjoint. ``ess`` is the
    smaller of the two sides' effective sample sizes.
    """

    value: float
    stderr: float
    forward: float
    reverse: float
    overlap: float
    ess: float


def bennett_ratio(forward: Floats, reverse: Floats) -> BennettEstimate:
    """Solve Σ σ(forward − log Z) = Σ σ(log Z − reverse), for log weights of passes × chains.

    The passes of one chain may be correlated, so the standard error comes from the variance between
    chains.
    """

    def imbalance(value: float) -> float:
        return float(logsumexp(log_expit(forward - value)) - logsumexp(log_expit(value - reverse)))

    low, high = min(forward.min(), reverse.min()), max(forward.max(), reverse.max())
    # Relative to the weights too, or rounding would swallow the margin.
    margin = 1 + 1e-6 * max(abs(low), abs(high))
    value = float(brentq(imbalance, low - margin, high + margin, xtol=1e-9, disp=False))
    up, down = log_expit(forward - value), log_expit(value - reverse)
    overlap = 2 * float(np.exp(log_mean_exp(up)))
    influences = (softmax(up) - softmax(down)).sum(axis=0)
    observed = float(np.sum(influences**2)) * len(influences) / (len(influences) - 1)
    # With little overlap a few chains carry each sum, and their variance understates the error. The
    # asymptotic variance is then the safer one.
    predicted = 2 / forward.size * (1 / max(overlap, 1e-300) - 1)
    # The truth cannot lie far outside the range of the weights.
    stderr = min(sqrt(max(observed, predicted if overlap < 0.5 else 0)), high - low)
    ess = min(ess_of(up), ess_of(down))
    one_sided = log_mean_exp(forward), -log_mean_exp(-reverse)
    return BennettEstimate(value, with_rounding(float(stderr), value), *one_sided, overlap, ess)


def bridge_sampling(forward: Weights, reverse: Weights) -> LogZ:
    """Estimate log Z from draws of the proposal and of the target, and check their overlap."""
    bennett = bennett_ratio(forward.values[None], reverse.values[None])
    shared = min(bennett.overlap * len(forward.values), bennett.ess)
    warning = forward.warning or reverse.warning
    if shared < MIN_SHARED_DRAWS:
        warning = f"the two sets of {len(forward.values):,} draws have about {shared:.0f} in common"
    # Copies of a draw add no information, so the error is that of the independent draws.
    repeats = len(forward.values) / min(forward.n_independent, reverse.n_independent)
    return LogZ(
        value=bennett.value,
        stderr=bennett.stderr * repeats**0.5,
        forward=bennett.forward,
        reverse=bennett.reverse,
        ess=bennett.ess / repeats,
        method="bridge",
        reliable=not warning,
        message=warning and f"Bridge sampling has failed: {warning}. Use method='ais'.",
    )
