"""Simple importance sampling: the mean of f(v) / q(v) over draws from q.

It works only where q covers the target, which rules out any large trained model. The weights of
draws from q cannot show what q misses, so draws from the target are used as a check.
"""

from collections.abc import Callable
from math import log, sqrt

import numpy as np

from rbmkit.inference.log_z.bennett import effective_size, log_mean_exp, with_rounding
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.samples import Weights

LEAST_ESS = 50
# The share of the target that may lie where q is expected to put fewer draws than this.
MAX_UNSEEN_SHARE = 0.02
SEEN_DRAWS = 10


def importance_sampling(forward: Weights, reverse: Callable[[], Weights]) -> LogZ:
    """``reverse`` gives the weights of draws from the target; it is called only if need be."""
    n_draws = forward.n_independent
    value = log_mean_exp(forward.values)
    ess = effective_size(forward.values) * n_draws / len(forward.values)
    stderr = with_rounding(sqrt(max(1 / ess - 1 / n_draws, 0)), value)
    doubt = f"only {ess:.1f} of its {len(forward.values):,} draws count"
    if ess >= LEAST_ESS:
        check = reverse()
        unseen = np.mean(check.values > value + log(n_draws / SEEN_DRAWS))
        missed = f"its draws miss {unseen:.0%} of the mass" if unseen > MAX_UNSEEN_SHARE else ""
        doubt = missed or forward.warning or check.warning
    return LogZ(
        value=value,
        stderr=stderr,
        forward=value,
        reverse=None,
        ess=ess,
        method="importance",
        reliable=not doubt,
        message=doubt and f"Importance sampling has failed: {doubt}. Use method='ais'.",
    )
