"""The mean-field estimate of couplings: minus the inverse covariance (Morcos et al., 2011)."""

from math import log, sqrt

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from rbmkit.backends.protocols import WeightedRows
from rbmkit.core.bits import Bits, slices
from rbmkit.core.params import Floats
from rbmkit.models.boltzmann.free import Graph
from rbmkit.models.boltzmann.grades import Grades, expanded
from rbmkit.models.boltzmann.model import PairwiseModel, between_columns

# Where columns have many categories, the rows are mixed with uniform ones in this share.
PSEUDOCOUNT = 0.5
SLICE_ROWS = 1024


def set_mean_field(
    model: PairwiseModel, rows: Bits, weights: Floats, n_rows: float, grades: Grades, graph: Graph
) -> None:
    """Give ``model`` the estimate from weighted rows, for the pairs of columns in the ``graph``."""
    layer = model.visible
    total = model.dense(WeightedRows(rows[:1], layer.unpack(rows[:1]), np.zeros(1)))
    for part in slices(len(rows), SLICE_ROWS):
        model.add_gradient(
            total, WeightedRows(rows[part], layer.unpack(rows[part]), weights[part]), -1
        )
    are_bits = grades.sizes.max() <= 2
    share = 1 / (n_rows + 1) if are_bits else PSEUDOCOUNT
    uniform = layer.means(np.zeros(layer.n_units))
    means = (1 - share) * total.visible_bias + share * uniform
    moments = (1 - share) * total.weights + share * np.outer(uniform, uniform) * between_columns(
        layer
    )
    np.fill_diagonal(moments, means)
    # A group's units sum to 1, so its first one is left out, and has no couplings.
    is_kept = np.ones(grades.sizes.sum(), bool)
    is_kept[grades.starts[layer.columns_of("categorical") & ~grades.is_graded]] = False
    covariance = grades.summed(moments - np.outer(means, means))[np.ix_(is_kept, is_kept)]
    if are_bits:
        # Without a floor, one row in which two rare bits meet would couple them without bound.
        variances = np.maximum(covariance.diagonal(), min(1 / sqrt(n_rows), 0.25))
        np.fill_diagonal(covariance, variances * (1 + min(len(layer.sizes) / n_rows, 1)))
    theta = np.zeros((len(is_kept), len(is_kept)), np.float32)
    if is_kept.any():
        inverse = cho_solve(cho_factor(covariance, overwrite_a=True), np.eye(len(covariance)))
        theta[np.ix_(is_kept, is_kept)] = -(inverse + inverse.T) / 2
    theta *= expanded(graph, grades.sizes)
    if are_bits:
        # No two-by-two table of so many rows has a larger log odds ratio.
        theta.clip(-2 * log(n_rows + 1), 2 * log(n_rows + 1), out=theta)
    J, b, _ = model.params.arrays
    J[...] = grades.of_units(theta)
    b[...] = layer.fields(means) - model.weighted_sums(means.astype(np.float32)[None])[0]
