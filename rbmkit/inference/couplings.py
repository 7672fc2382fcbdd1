"""From the couplings of units to one strength for each two columns, as in contact prediction."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.protocols import Model
from rbmkit.core.params import Floats, Indices
from rbmkit.inference.sampling import N_KEPT_CHAINS, ChainSeeds, starting_chains
from rbmkit.units import Layer

NO_UNITS = slice(0)


def effective_couplings(model: Model, seeds: ChainSeeds | None) -> Floats:
    """The mean second derivative of an RBM's −F, over rows near its data (Tubiana et al., 2019)."""
    rows = seeds.chains if seeds else starting_chains(model, None, N_KEPT_CHAINS, 0)
    W, _, c = model.params.arrays
    variances = model.hidden.variances_at(c + model.weighted_sums(rows)).mean(axis=0)
    return model.product(W * np.float32(variances), W.T)


def _centred(couplings: Floats, layer: Layer, shares: Floats, n_labels: int) -> Floats:
    """Centre and weigh each group's entries in every row. A bit stands for the two, ∓J / 2."""
    means = np.add.reduceat(couplings * np.float32(shares), layer.starts, axis=1, dtype=np.float64)
    shifts = (means * layer.columns_of("categorical")).astype("f4").repeat(layer.sizes, axis=1)
    factors = np.sqrt(n_labels * np.where(layer.units_of("bernoulli"), 0.25, shares)).astype("f4")
    return np.asarray((couplings - shifts) * factors)


def block_norms(
    couplings: Floats,
    layer: Layer,
    shares: Floats,
    n_labels: int,
    is_omitted: NDArray[np.bool_] | slice = NO_UNITS,
) -> Floats:
    """The root mean square of each two columns' block, once centred, times ``n_labels``.

    The units of a column count by their ``shares``. For two columns of ``n_labels`` equal shares,
    it is the Frobenius norm in the zero-sum gauge.
    """
    centre = partial(_centred, layer=layer, shares=shares, n_labels=n_labels)
    squares = centre(centre(couplings).T) ** 2
    squares[is_omitted] = squares[:, is_omitted] = 0
    sums = np.add.reduceat(squares, layer.starts, axis=1, dtype=np.float64)
    sums = np.add.reduceat(sums, layer.starts, axis=0)
    np.fill_diagonal(sums, 0)
    return np.asarray(np.sqrt((sums + sums.T) / 2))


def without_average_product(strengths: Floats) -> Floats:
    """Subtract what the two columns' mean strengths predict. The diagonal counts for nothing."""
    if not strengths.any():
        return strengths
    means = strengths.sum(axis=1) / (len(strengths) - 1)
    corrected: Floats = strengths - np.outer(means, means) / means.mean()
    np.fill_diagonal(corrected, 0)
    return corrected


def column_positions(names: Sequence[Any], n_columns: int) -> Indices:
    """The columns' names if those are rising integers, as in an alignment; or else 1 and on."""
    are_numbers = bool(names) and all(isinstance(name, Integral) for name in names)
    are_positions = are_numbers and bool((np.diff(names) > 0).all())
    return np.array(names) if are_positions else np.arange(1, n_columns + 1)


def strongest_pairs(
    strengths: Floats, positions: Indices, min_separation: int
) -> tuple[Indices, Indices, Floats]:
    """The two columns and the strength of each pair, the strongest first, but for those at zero."""
    i, j = np.nonzero(strengths * (positions - positions[:, None] >= min_separation))
    order = np.argsort(-strengths[i, j], kind="stable")
    return i[order], j[order], strengths[i, j][order]
