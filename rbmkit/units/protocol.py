"""What a unit type provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from rbmkit.core.keys import Keys
from rbmkit.core.keys import uniform as uniform_rows
from rbmkit.core.params import Floats, Indices, Params


@dataclass(frozen=True, eq=False)
class UnitType(ABC):
    """All of a layer's columns of one type.

    In the field x, a column's units v have the probability exp(x·v − energy(v) − cumulant(x)).
    The methods take arrays whose last axis holds this type's units alone. The defaults are those
    of a discrete type: units of 0 or 1, with no energy and no parameters beside the bias.

    ``columns`` and ``units`` are positions in the layer, and ``sizes`` counts each column's units.
    """

    columns: Indices
    units: Indices
    sizes: Indices
    extras: Floats = field(default_factory=lambda: np.zeros(0))

    is_continuous: ClassVar[bool] = False

    @abstractmethod
    def cumulants(self, fields: Floats) -> Floats:
        """The log normaliser of each column."""

    @abstractmethod
    def means(self, fields: Floats) -> Floats:
        """The mean of each unit, which is the derivative of the cumulant function."""

    @abstractmethod
    def sample(self, fields: Floats, keys: Keys) -> Floats:
        """A draw for each row, from the random numbers that the kernels take from its key."""

    @abstractmethod
    def fields(self, means: Floats) -> Floats:
        """Fields that give these means."""

    @abstractmethod
    def entropies(self, means: Floats) -> Floats:
        """Each unit's entropy, less the amount by which its mean energy exceeds energy(mean)."""

    @abstractmethod
    def levels(self, params: Params) -> tuple[Floats, Floats]:
        """The support of each visible column, as its number of levels and its first value.

        In a column of several units each level turns on the next unit. Otherwise each adds 1.
        """

    def variances(self, means: Floats) -> Floats:
        return means * (1 - means)

    def variances_at(self, fields: Floats) -> Floats:
        return self.variances(self.means(fields))

    def energies(self, values: Floats) -> Floats:
        return np.zeros_like(values)

    def log_scales(self) -> Floats:
        """The log of the factor from each unit, as the weights see it, to its value in a row."""
        return np.zeros(len(self.units))

    def initial_extras(self) -> Floats:
        return np.zeros(0)

    def accepts(self, extras: Floats) -> bool:
        """Whether stored extras of the right shape are in the range that training can reach."""
        return True

    def step_extras(self, values: Floats, fields: Floats, rate: float) -> Floats:
        """The extras after a step up the likelihood of visible ``values``.

        ``fields`` are the mean fields of those units, given the hidden layer's posterior.
        """
        return self.extras


def select(array: Floats, positions: Indices) -> Floats:
    """``array[..., positions]`` for increasing positions, with no copy if they are all of them."""
    return array if len(positions) == array.shape[-1] else array.take(positions, axis=-1)


def uniform(keys: Keys, positions: Indices) -> Floats:
    """`core.keys.uniform` at these increasing positions."""
    return select(uniform_rows(keys, int(positions[-1]) + 1), positions)


def exponential(keys: Keys, positions: Indices) -> Floats:
    """Standard exponential variates, as `next_exponential` of `kernels/vectors/random.h`."""
    return 3e-8 - np.log(uniform(keys, positions))
