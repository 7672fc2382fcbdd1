"""Ordinal columns: softmax groups whose weights are smooth functions of the level.

To chains, annealing and files they are categorical. Only training knows more: it moves the weights
along a basis, in which slow functions of the level take long steps, and single levels short ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from rbmkit.core.params import Floats

MAX_WAVES = 11
# A bias needs a steep parabola where a column is nearly a function of others.
BIAS_TREND = 10.0
# Beyond this many standard deviations, a value's trend grows only as its logarithm.
OUTLIER = 4.0
# The standard deviations of a column's `coupled_functions`. A larger one moves faster.
COUPLED_SIZES = (1.5, 1.5, 0.4, 0.3, 0.3)
N_TRENDS = 2


@dataclass(frozen=True)
class Basis:
    """The sizes of the basis functions. A larger one moves faster, and costs less weight decay.

    Attributes
    ----------
    trend : float
        Of two increasing functions: a level's normal score, and its value.
    spread : float
        Of a parabola, by which hidden units set a column's variance.
    wave : float
        Of the slowest of some cosines. Faster ones are smaller.
    single : float
        Of each level by itself, which lets any shape be learned from enough rows.
    constant : float
        Of all levels together. Only mean field has a use for it: it marks a missing value.
    """

    trend: float
    spread: float
    wave: float
    single: float
    constant: float = 0.0


@dataclass(frozen=True)
class Levels:
    """The value of each level of a column, and the number of training rows at it.

    ``wide`` lists the levels that stand for a range of values, and not for a single one.
    """

    values: Sequence[float]
    counts: Sequence[float]
    is_ordered: bool = True
    wide: Sequence[int] = ()

    def coupled_functions(self) -> Floats:
        """The few through which the column is coupled to others: trends, a parabola and waves.

        The first is halfway between the normal scores and the values. The second leads to either,
        and is nearly 0 in a normal column.
        """
        first, second, *others = self.functions(Basis(1, 1, 1, 0))[0].T[: -len(self.values)]
        trend = first + second
        size = np.sqrt(np.average(trend**2, weights=self.counts))
        smooth = [trend / size, (second - first) / size, *others][: len(COUPLED_SIZES)]
        return np.asarray(np.transpose(smooth) * COUPLED_SIZES[: len(smooth)])

    def functions(self, basis: Basis) -> tuple[Floats, Floats]:
        """The basis functions for the weights and for the biases, as levels × functions."""
        shares = np.divide(self.counts, sum(self.counts))
        values = np.array(self.values)

        def standardized(x: Floats) -> Floats:
            centred = x - np.sum(shares * x)
            return np.asarray(centred / np.sqrt(np.sum(shares * centred**2)))

        ranks = shares.cumsum() - shares / 2
        values = standardized((values - values[0]) / (values[-1] - values[0]))
        trends = standardized(ndtri(ranks)), standardized(np.arcsinh(values / OUTLIER))
        both = standardized(trends[0] + trends[1])
        places = (ranks + (both - both[0]) / (both[-1] - both[0])) / 2
        smooth = [basis.trend * trend for trend in trends] + [basis.spread * standardized(both**2)]
        for k in range(1, min(MAX_WAVES + 1, len(values) - 1)):
            smooth.append(basis.wave * standardized(np.cos(np.pi * (k + 1) * places)) / k**0.5)
        smooth += [np.full(len(values), basis.constant)] * bool(basis.constant)
        parabolas = BIAS_TREND * np.array([both, both**2 / 2, trends[1], trends[1] ** 2 / 2])
        singles = np.eye(len(values))
        return np.c_[*smooth, basis.single * singles], np.c_[*parabolas, singles]


@dataclass(frozen=True, eq=False)
class Ordinals:
    """The `Levels` of some columns of a layer, by their numbers. ``sizes`` are the layer's."""

    columns: Mapping[int, Levels]
    sizes: Sequence[int]
    _matrices: dict[Basis, tuple[Any, ...]] = field(default_factory=dict)

    @cached_property
    def smooth(self) -> dict[int, Levels]:
        return {k: own for k, own in self.columns.items() if own.is_ordered and self.sizes[k] > 2}

    def matrices(self, basis: Basis) -> tuple[Any, ...]:
        """Sparse matrices of units × functions, for the weights and the biases; and transposed."""
        if basis not in self._matrices:
            blocks = [
                map(sparse.coo_array, self.smooth[k].functions(basis))
                if k in self.smooth
                else [sparse.eye_array(size)] * 2
                for k, size in enumerate(self.sizes)
            ]
            both = [sparse.block_diag(own, "csr", np.float32) for own in zip(*blocks, strict=True)]
            self._matrices[basis] = *both, *(matrix.T.tocsr() for matrix in both)
        return self._matrices[basis]
