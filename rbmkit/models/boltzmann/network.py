"""One weight for each two columns, on the scale of the log odds ratio of two bits."""

from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.core.params import Floats
from rbmkit.inference.couplings import block_norms
from rbmkit.models.boltzmann.grades import Grades


def edge_weights(couplings: Any, grades: Grades) -> Any:
    """A matrix of columns × columns, which is sparse if the couplings are.

    A column of more than two labels has no direction. Its weights are the sizes of its couplings.
    """
    layer = grades.layer
    if sparse.issparse(couplings) or layer.is_binary:
        return couplings
    theta = grades.of_features(couplings)
    contrasts = np.ones(len(theta), np.float32)
    contrasts[grades.starts[grades.sizes == 2]] = -1
    signed = _block_sums(theta * np.outer(contrasts, contrasts), grades)
    has_sign = (grades.sizes <= 2) & ((layer.sizes > 1) | layer.columns_of("bernoulli"))
    sizes = 2 * block_norms(couplings, layer, shares=grades.level_shares, n_labels=2)
    weights = np.where(np.outer(has_sign, has_sign), signed, sizes)
    upper = np.triu(weights, 1)
    return upper + upper.T


def _block_sums(matrix: Floats, grades: Grades) -> Floats:
    by_rows = np.add.reduceat(matrix, grades.starts, axis=1)
    return np.asarray(np.add.reduceat(by_rows, grades.starts, axis=0))
