"""The extended BIC (Chen & Chen, 2008) of a graph of couplings."""

from math import log

import numpy as np
from numpy.typing import NDArray

from rbmkit.data.counts import Counts

GAMMA = 0.5


def ebic_penalty(counts: Counts, is_coupled: NDArray[np.bool_]) -> float:
    """What the criterion adds to minus the mean pseudo-log-likelihood, for these couplings.

    Each coupling is in two conditionals, whose criteria are summed. It is judged by the rows in
    which both its columns are observed, since drawn values only repeat the noise of those.
    """
    shares = counts.observed / counts.total_weight
    (i, j) = np.nonzero(np.triu(is_coupled))
    n_rows = np.maximum(counts.n_rows * shares[i] * shares[j], 1)
    return float(np.sum((log(counts.n_rows) + 2 * GAMMA * log(len(counts.layer.sizes))) / n_rows))
