"""Finds assemblies: groups of units that a rare, hidden cause turns on together.

From small random weights, each hidden unit learns a mixture of them, and the likelihood hardly
pulls those apart. The independent components of the rows do.
"""

from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, rel_entr

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import draw_bits
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.independent_components import (
    StandardizedBits,
    independent_components,
    principal_axes,
)

# Causes that only raise rates give no negative correlations, or slight ones if they take turns. A
# glance at so many rows and units thus spares images and tables the search.
GLANCE_ROWS = 1000
GLANCE_UNITS = 128
MAX_ANTICORRELATION = 0.032
# The search holds at most so many rows, and bytes of them.
MAX_ROWS = 20_000
MAX_BYTES = 2**28
# The skew that tells causes apart fades as they get common. So most must be rarer than this.
MAX_SHARE = 0.125
# Overlapping features of one cause, as in images, predict the correlations badly. Planted
# assemblies leave at most a quarter of them unexplained, and MNIST's strokes about a half.
MAX_UNEXPLAINED = 0.3


@dataclass(frozen=True, eq=False)
class Assemblies:
    """Each is active in a share of the rows. The strongest come first.

    ``rates_on`` and ``rates_off`` are units × assemblies, and differ only for members.
    """

    shares: Floats
    rates_on: Floats
    rates_off: Floats

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def curvatures(self) -> Floats:
        """Of the mean log-likelihood, by each unit's log-odds while an assembly is active."""
        return self.shares * self.rates_on * (1 - self.rates_on)

    def strongest(self, n_assemblies: int) -> "Assemblies":
        own = slice(n_assemblies)
        return Assemblies(self.shares[own], self.rates_on[:, own], self.rates_off[:, own])


@dataclass(frozen=True, eq=False)
class Finding:
    """The ``assemblies`` leave this share of the units' squared correlations ``unexplained``."""

    assemblies: Assemblies
    unexplained: float


def find_assemblies(
    batches: Batches, max_assemblies: int, max_rows: int, kernels: Kernels, key: Key
) -> Finding | None:
    """Search random rows of Bernoulli units. None, unless assemblies are most of what they show."""
    rates = batches.base_rates
    glance = _pick_bits(batches, min(GLANCE_ROWS, max_rows), fold(key, 0))
    if _anticorrelation(glance, rates) > MAX_ANTICORRELATION:
        return None
    are_floats = batches.dataset.has_missing or batches.dataset.has_probabilities
    row_bytes = rates.astype(np.float32).nbytes if are_floats else glance[0].nbytes
    rows = _pick_bits(batches, min(max_rows, MAX_ROWS, MAX_BYTES // row_bytes), fold(key, 1))
    matrix = StandardizedBits(rows, len(rates), kernels)
    axes = principal_axes(matrix, max_assemblies, fold(key, 2))
    if not axes.size:
        return None
    sources = independent_components(matrix, axes, fold(key, 3))
    assemblies = _supported(matrix, np.column_stack([_is_high(own) for own in sources.T]), rates)
    if not assemblies or np.median(assemblies.shares) > MAX_SHARE:
        return None
    unexplained = _unexplained(assemblies, matrix, axes)
    return Finding(assemblies, unexplained) if unexplained <= MAX_UNEXPLAINED else None


def _pick_bits(batches: Batches, n_rows: int, key: Key) -> Bits:
    """A missing value is drawn at its unit's rate. That weakens an assembly, but invents none."""
    rows = batches.pick(n_rows, key)
    if bits.are_packed(rows):
        return rows
    filled = np.where(np.isnan(rows), batches.base_rates.astype(np.float32), rows)
    return draw_bits(filled, row_keys(fold(key, 1), len(rows)))


def _anticorrelation(rows: Bits, rates: Floats) -> float:
    """The root mean square of the negative correlations of the most variable units, less chance."""
    chosen = np.argsort(abs(rates - 0.5), kind="stable")[:GLANCE_UNITS]
    states = bits.unpack(rows, len(rates))[:, chosen].astype(np.float32)
    # Counts are small integers, so the product is exact on any number of threads.
    moments = (states.T @ states).astype(np.float64) / len(rows)
    means = moments.diagonal()
    variances = np.maximum(means * (1 - means), np.finfo(np.float32).tiny)
    negatives = np.minimum(moments - np.outer(means, means), 0)
    excess = np.mean(negatives**2 / np.outer(variances, variances)) - 0.5 / len(rows)
    return float(np.sqrt(max(excess, 0)))


def _is_high(source: Floats) -> NDArray[np.bool_]:
    """Split centred values into the two groups with the least variance within them."""
    ordered = np.sort(source)[::-1]
    sizes = np.arange(1, len(source))
    between = np.cumsum(ordered[:-1], dtype=float) ** 2 / (sizes * sizes[::-1])
    return np.asarray(source > ordered[between.argmax() + 1])


def _supported(matrix: StandardizedBits, is_active: NDArray[np.bool_], rates: Floats) -> Assemblies:
    """The candidates and members that shorten the description of the rows, counted in nats.

    A member costs its index and its rate, and an assembly the list of the rows where it is active.
    """
    n_rows = matrix.n_rows
    n_on = is_active.sum(axis=0)
    n_off = n_rows - n_on
    shares = n_on / n_rows
    # The base rates count as one more row, so that no rate is 0 or 1.
    prior = rates[:, None]
    ones = matrix.sums_over_ones(is_active.astype(np.float32))
    on = (ones + prior) / (n_on + 1)
    off = (np.round(n_rows * matrix.rates)[:, None] - ones + prior) / (n_off + 1)
    overall = shares * on + (1 - shares) * off
    gains = n_on * _divergence(on, overall) + n_off * _divergence(off, overall)
    gains -= log(matrix.n_units) + log(n_rows) / 2
    is_member = (gains > 0) & (on > off)
    savings = np.sum(is_member * gains, axis=0) - n_rows * (entr(shares) + entr(1 - shares))
    kept = np.argsort(-savings, kind="stable")[: np.count_nonzero(savings > 0)]
    on = np.where(is_member, on, prior)
    off = np.where(is_member, off, prior)
    return Assemblies(shares[kept], on[:, kept], off[:, kept])


def _divergence(p: Floats, q: Floats) -> Floats:
    return np.asarray(rel_entr(p, q) + rel_entr(1 - p, 1 - q))


def _unexplained(assemblies: Assemblies, matrix: StandardizedBits, axes: Floats) -> float:
    """Independent causes give the correlations L Lᵀ. Compare those with the data's, on ``axes``."""
    shares = assemblies.shares
    effects = (assemblies.rates_on - assemblies.rates_off) / matrix.deviations
    L = effects * np.sqrt(shares * (1 - shares))
    predicted = np.einsum("ij,jk->ik", L, np.einsum("ij,ik->jk", L, axes))
    # A unit's correlation with itself says nothing, so both diagonals are left out.
    predicted -= np.sum(L**2, axis=1, keepdims=True) * axes
    observed = matrix.covariance_times(axes) - matrix.variances * axes
    return float(np.sum((observed - predicted) ** 2) / np.sum(observed**2))
