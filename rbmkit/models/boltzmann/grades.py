"""The features through which columns are coupled: bits, labels, and an ordinal column's score.

A unit belongs to one feature, and gives it a value s. Two units have the coupling θ·s·s′, where θ
is that of their features. So two ordinal columns share one signed number, whatever their levels.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.core.params import Floats
from rbmkit.units import Layer

# That of a bit which is on in half of the rows. With it, couplings of either kind can be compared.
SCORE_DEVIATION = 0.5


class Grades:
    """``rates`` are the units' means. Without them, a column's levels have their own counts.

    ``scores`` has each unit's s, ``shares`` its share of an ordinal column or else 1, and ``sizes``
    the number of features of each column.
    """

    def __init__(self, layer: Layer, rates: Floats | None = None) -> None:
        self.layer = layer
        self.scores = np.ones(layer.n_units, np.float32)
        self.shares = np.ones(layer.n_units, np.float32)
        self.is_graded = np.zeros(len(layer.sizes), bool)
        for k, levels in layer.ordinals.smooth.items():
            units = slice(layer.starts[k], layer.starts[k] + layer.sizes[k])
            counts = np.array(levels.counts) if rates is None else rates[units]
            self.shares[units] = shares = counts / counts.sum()
            trend = replace(levels, counts=shares.tolist()).coupled_functions()[:, 0]
            self.scores[units] = SCORE_DEVIATION * trend / np.sqrt(np.sum(shares * trend**2))
            self.is_graded[k] = True
        self.sizes = np.where(self.is_graded, 1, layer.sizes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        begins_feature = ~self.is_graded.repeat(layer.sizes)
        begins_feature[layer.starts] = True
        self.first_units = np.flatnonzero(begins_feature)
        self._features = begins_feature.cumsum() - 1

    @property
    def level_shares(self) -> Floats:
        """Each unit's share of its column, in which labels with no order count alike."""
        sizes = self.layer.sizes
        return np.where(self.is_graded.repeat(sizes), self.shares, 1 / sizes.repeat(sizes))

    def variances(self, rates: Floats) -> Floats:
        """Of the features, where the units have these means."""
        of_units = self.layer.variances(rates)[self.first_units]
        return np.where(self.is_graded.repeat(self.sizes), SCORE_DEVIATION**2, of_units)

    @cached_property
    def _products(self) -> Floats:
        return np.outer(self.scores, self.scores)

    def functions(self) -> Any:
        """Each unit's s, in a sparse matrix of units × features."""
        starts = np.arange(len(self.scores) + 1, dtype=np.int32)
        return sparse.csr_array((self.scores, self._features.astype(np.int32), starts))

    def of_units(self, theta: Floats) -> Floats:
        """The couplings of the units, from those of the features."""
        if not self.is_graded.any():
            return theta
        return np.asarray(theta[self._features].take(self._features, axis=1) * self._products)

    def of_features(self, J: Floats) -> Floats:
        """The θ that is nearest to any couplings of units, in the mean square over rows."""
        if not self.is_graded.any():
            return J
        variances = np.where(self.is_graded, SCORE_DEVIATION**2, 1).repeat(self.layer.sizes)
        factors = np.float32(self.shares / variances)
        return self.summed(J * np.outer(factors, factors))

    def summed(self, by_units: Floats) -> Floats:
        """From the units' second moments, or a gradient by their couplings, to the features'."""
        if not self.is_graded.any():
            return by_units
        by_rows = np.add.reduceat(by_units * self._products, self.first_units, axis=1)
        return np.asarray(np.add.reduceat(by_rows, self.first_units, axis=0))


def expanded(graph: Any, sizes: Any) -> Any:
    """A matrix over columns, as one over so many units or features of each."""
    return graph.repeat(sizes, axis=0).repeat(sizes, axis=1)
