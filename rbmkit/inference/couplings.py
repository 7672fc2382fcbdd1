"""From the couplings of units to one strength for each two columns, as in contact prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rbmkit.backends.protocols import Model
from rbmkit.core.memory import require_memory
from rbmkit.core.params import Floats, Indices
from rbmkit.inference.sampling import N_KEPT_CHAINS, ChainSeeds, starting_chains
from rbmkit.units import Layer

ALL = slice(None)
# Couplings are taken in strips of whole columns that have about so many entries.
STRIP_CELLS = 2**21
# The strengths, and what it takes to make them symmetric, in float64.
BYTES_PER_STRENGTH = 24


@dataclass(frozen=True, eq=False)
class EffectiveCouplings:
    """The matrix W · diag(``variances``) · Wᵀ of an RBM. A slice computes only its own rows."""

    model: Model
    variances: Floats

    def __getitem__(self, units: slice) -> Floats:
        W = self.model.params.weights
        return self.model.product(W[units] * np.float32(self.variances), W.T)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.asarray(self[ALL], dtype)


def effective_couplings(model: Model, seeds: ChainSeeds | None) -> EffectiveCouplings:
    """The mean second derivative of an RBM's −F, over rows near its data (Tubiana et al., 2019)."""
    rows = seeds.chains if seeds else starting_chains(model, None, N_KEPT_CHAINS, 0)
    fields = model.params.hidden_bias + model.weighted_sums(rows)
    return EffectiveCouplings(model, model.hidden.variances_at(fields).mean(axis=0))


def _units_of(layer: Layer, columns: slice) -> slice:
    starts = layer.starts[columns]
    return slice(int(starts[0]), int(starts[-1] + layer.sizes[columns][-1]))


def _centred(couplings: Floats, layer: Layer, columns: slice, shares: Floats) -> Floats:
    """In every row, centre the entries of each group among these columns."""
    units = _units_of(layer, columns)
    weighted = couplings * np.float32(shares[units])
    means = np.add.reduceat(weighted, layer.starts[columns] - units.start, 1, np.float64)
    shifts = (means * layer.columns_of("categorical")[columns]).astype(np.float32)
    return np.asarray(couplings - shifts.repeat(layer.sizes[columns], axis=1))


def block_norms(
    couplings: Any,
    layer: Layer,
    shares: Floats,
    n_labels: int,
    is_omitted: NDArray[np.bool_] | bool = False,
) -> Floats:
    """The root mean square of each two columns' block, once centred, times ``n_labels``.

    The units of a column count by their ``shares``. For two columns of ``n_labels`` equal shares,
    it is the Frobenius norm in the zero-sum gauge. ``couplings`` need only give slices of rows.
    """
    n_columns = len(layer.sizes)
    task = f"The strength of each two of {n_columns:,} columns"
    require_memory(BYTES_PER_STRENGTH * n_columns**2, task, "Use fewer columns, or edges")
    # A bit stands for two labels, whose centred couplings are ∓J / 2.
    weights = n_labels * np.where(layer.units_of("bernoulli"), 0.25, shares)
    weights = np.where(is_omitted, 0, weights).astype(np.float32)
    sums = np.empty((n_columns, n_columns))
    strip_numbers = layer.starts // (STRIP_CELLS // layer.n_units + 1)
    firsts = np.unique(strip_numbers, return_index=True)[1].tolist()
    for columns in map(slice, firsts, [*firsts[1:], n_columns]):
        units = _units_of(layer, columns)
        strip = couplings[units].toarray() if sparse.issparse(couplings) else couplings[units]
        centred = _centred(_centred(strip, layer, ALL, shares).T, layer, columns, shares).T
        by_rows = np.add.reduceat(centred**2 * weights, layer.starts, 1, np.float64)
        by_rows *= weights[units, None]
        sums[columns] = np.add.reduceat(by_rows, layer.starts[columns] - units.start)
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
