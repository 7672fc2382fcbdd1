"""The skewed independent components of rows of bits.

All sums go through the kernels or einsum, as the rounding of BLAS and LAPACK depends on threads.
"""

from math import sqrt

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import count_bits
from rbmkit.backends.weights import product
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats

# The search for principal components begins with so many axes, and doubles them if all are needed.
FIRST_AXES = 32
POWER_STEPS = 8
# The variances of noise lie around 1. With this taken off them all, weak components emerge sooner.
SHIFT = 0.5
# An even mixture of two components is left so slowly that it would pass a test of convergence.
N_ROTATIONS = 30
# A few coincidences of very rare units would be a component, so each unit counts so many more ones.
PRIOR_ONES = 10
TRANSPOSED_ROWS = 16 * bits.WORD_BITS
# A column that keeps less than this share of its length lies in the span of those before it.
MIN_LENGTH = 1e-4


class StandardizedBits:
    """A matrix of z-scores, kept as bits, so that a product costs only as much as its ones.

    ``deviations`` are what each unit is divided by, and ``variances`` those of the results.
    """

    def __init__(self, rows: Bits, n_units: int, kernels: Kernels) -> None:
        self.n_rows = len(rows)
        self.n_units = n_units
        self.kernels = kernels
        self.rates = count_bits(rows, n_units, None) / len(rows)
        spreads = (self.rates * (1 - self.rates))[:, None]
        self.deviations = np.sqrt(spreads + PRIOR_ONES / len(rows))
        self.variances = spreads / self.deviations**2
        self._rows = rows
        parts = bits.slices(len(rows), TRANSPOSED_ROWS)
        self._columns = np.hstack([bits.pack(bits.unpack(rows[own], n_units).T) for own in parts])

    def times(self, axes: Floats) -> Floats:
        scaled = axes / self.deviations
        offsets = np.einsum("i,ik->k", self.rates, scaled).astype(np.float32)
        return np.asarray(product(self.kernels, self._rows, scaled) - offsets)

    def sums_over_ones(self, scores: Floats) -> Floats:
        """For each unit, the sum of the ``scores`` of the rows in which it is on."""
        return product(self.kernels, self._columns, scores)

    def covariance_times(self, axes: Floats) -> Floats:
        # The scores sum to zero, so the means of the units drop out.
        return np.asarray(self.sums_over_ones(self.times(axes)) / (self.n_rows * self.deviations))


def principal_axes(matrix: StandardizedBits, max_axes: int, key: Key) -> Floats:
    """Those with more variance than independent units would give (Marchenko & Pastur, 1967)."""
    noise_edge = (1 + sqrt(matrix.n_units / matrix.n_rows)) ** 2
    rng = np.random.default_rng(key)
    axes: Floats = np.zeros((matrix.n_units, 0))
    max_axes = min(max_axes, matrix.n_units)
    n_axes = min(FIRST_AXES, max_axes)
    while True:
        axes = np.hstack([axes, rng.normal(size=(matrix.n_units, n_axes - axes.shape[1]))])
        for _ in range(POWER_STEPS):
            axes = orthonormal(matrix.covariance_times(axes) - SHIFT * matrix.variances * axes)
            if not axes.size:
                # No unit varies.
                return axes
        is_signal = matrix.times(axes).var(axis=0) > noise_edge
        if is_signal.sum() < n_axes or n_axes == max_axes:
            return axes[:, is_signal]
        n_axes = min(2 * n_axes, max_axes)


def independent_components(matrix: StandardizedBits, axes: Floats, key: Key) -> Floats:
    """Rows × components in the span of ``axes``, each with mean 0, variance 1 and a positive skew.

    This is FastICA (Hyvärinen, 1999) on the third moment: each direction w becomes E[x (w·x)²].
    """
    kernels = matrix.kernels
    white = orthonormal(matrix.times(axes)) * sqrt(matrix.n_rows)
    transposed = np.ascontiguousarray(white.T)
    rotation = orthonormal(np.random.default_rng(key).normal(size=(len(transposed),) * 2))
    for _ in range(N_ROTATIONS):
        rotation = orthonormal(product(kernels, transposed, product(kernels, white, rotation) ** 2))
        if not rotation.size:
            # No direction has any skew.
            return white
    return product(kernels, white, rotation)


def orthonormal(columns: Floats) -> Floats:
    """By Gram and Schmidt's method. It leaves out a column that adds no direction."""
    basis = np.empty(columns.shape[::-1], np.float32)
    rank = 0
    for column in np.ascontiguousarray(columns.T, np.float32):
        found = basis[:rank]
        rest = column - np.einsum("k,ki->i", np.einsum("ki,i->k", found, column), found)
        length = np.sqrt(np.sum(rest**2))
        if length > MIN_LENGTH * np.sqrt(np.sum(column**2)):
            basis[rank] = rest / length
            rank += 1
    return np.ascontiguousarray(basis[:rank].T)
