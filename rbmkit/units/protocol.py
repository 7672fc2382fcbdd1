"""What a unit type provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats, Indices, Params

# An array of the array-API namespace ``xp``, which is NumPy unless it is given.
Array = Any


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
    def cumulants(self, fields: Array, xp: Any = np) -> Array:
        """The log normaliser of each column."""

    @abstractmethod
    def means(self, fields: Array, xp: Any = np) -> Array:
        """The mean of each unit, which is the derivative of the cumulant function."""

    @abstractmethod
    def sample(self, fields: Array, keys: Keys, xp: Any = np) -> Array:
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


def take(array: Array, positions: Indices, xp: Any) -> Array:
    """``array[..., positions]``, for any array library."""
    return xp.take(array, xp.asarray(positions, device=array.device), axis=array.ndim - 1)


def select(array: Array, positions: Indices, xp: Any) -> Array:
    """`take` for increasing positions, with no copy if they are all there are."""
    return array if len(positions) == array.shape[-1] else take(array, positions, xp)


def uniform(keys: Keys, positions: Indices, device: Any, xp: Any) -> Array:
    """`core.keys.uniform` at these positions, in int64: some libraries lack unsigned products."""
    low_bits = 2**32 - 1
    halves = xp.asarray(keys.view(np.uint32).astype(np.int64).reshape(-1, 2), device=device)
    counters = select(xp.arange(int(positions[-1]) + 1, device=device), positions, xp)
    x = (halves[:, :1] + counters * 0x9E3779B9) & low_bits
    x = ((x ^ (x >> 16)) * 0x7FEB352D) & low_bits
    x = ((x ^ (x >> 15) ^ halves[:, 1:]) * (0x846CA68B - 2**32)) & low_bits
    return xp.astype((x >> 1) | 1, xp.float32) * 2.0**-31


def exponential(keys: Keys, positions: Indices, device: Any, xp: Any) -> Array:
    """Standard exponential variates, as `next_exponential` of `kernels/vectors/random.h`."""
    return 3e-8 - xp.log(uniform(keys, positions, device, xp))
