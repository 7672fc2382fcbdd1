"""Simple importance sampling: the mean of f(v) / q(v) over draws from q.

It works only where q covers the target, which rules out any large trained model. The weights of
draws from q cannot show what q misses, so draws from the target are used as a check.
"""

from collections.abc import Callable
from math import log, sqrt

import numpy as np

from rbmkit.inference.log_z.estimate import LogZ, Weights, ess_of, log_mean_exp, with_rounding

MIN_ESS = 50
# At most this fraction of the target's mass may lie where q is expected to put fewer than so many
# draws.
MAX_UNSEEN_SHARE = 0.02
SEEN_DRAWS = 10


def importance_sampling(forward: Weights, reverse: Callable[[], Weights]) -> LogZ:
    """Estimate log Z from ``forward``, the log weights of draws from q.

    ``reverse`` returns the log weights of draws from the target. They are costly, so it is called
    only if the effective sample size is large enough to be worth checking.
    """
    n_draws = forward.n_independent
    value = log_mean_exp(forward.values)
    ess = ess_of(forward.values) * n_draws / len(forward.values)
    stderr = with_rounding(sqrt(max(1 / ess - 1 / n_draws, 0)), value)
    warning = f"its {len(forward.values):,} draws have an effective sample size of only {ess:.1f}"
    if ess >= MIN_ESS:
        check = reverse()
        unseen = np.mean(check.values > value + log(n_draws / SEEN_DRAWS))
        missed = f"its draws miss {unseen:.0%} of the mass" if unseen > MAX_UNSEEN_SHARE else ""
        warning = missed or forward.warning or check.warning
    return LogZ(
        value=value,
        stderr=stderr,
        forward=value,
        reverse=None,
        ess=ess,
        method="importance",
        reliable=not warning,
        message=warning and f"Importance sampling has failed: {warning}. Use method='ais'.",
    )
