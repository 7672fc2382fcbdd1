"""A layer of a model: columns of any types, whose units lie side by side."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Keys
from rbmkit.core.params import Extras, Floats, Params
from rbmkit.units.bernoulli import Bernoulli
from rbmkit.units.categorical import Categorical
from rbmkit.units.drelu import DoubleRelu
from rbmkit.units.gaussian import Gaussian
from rbmkit.units.ordinal import Levels, Ordinals
from rbmkit.units.protocol import UnitType, select

# In the order of the list in `backends/kernels/units/types.h`.
UNIT_TYPES: dict[str, type[UnitType]] = {
    "bernoulli": Bernoulli,
    "categorical": Categorical,
    "gaussian": Gaussian,
    "drelu": DoubleRelu,
}
KINDS = tuple(UNIT_TYPES)
VISIBLE_KINDS = ("bernoulli", "categorical", "gaussian")
HIDDEN_KINDS = ("bernoulli", "gaussian", "drelu")


class Layer:
    """The type and the number of units of each column.

    A continuous unit has a value, which rows and means hold, and an input, which the weights
    multiply. The value is the input times a scale that its type may learn.

    ``stds`` has, for each continuous unit, the standard deviation by which the user's column
    was divided. ``log_widths`` is each unit's log of scale times that standard deviation. Energies
    include it, so that densities are on the user's scale.

    ``levels`` describes the ordinal columns, by their numbers.
    """

    def __init__(
        self,
        kinds: Sequence[str],
        sizes: Sequence[int],
        stds: Sequence[float] = (),
        levels: Mapping[int, Levels] | None = None,
    ):
        self.ordinals = Ordinals(levels or {}, list(sizes))
        self.kinds = tuple(kinds)
        self.stds = tuple(stds)
        self.sizes = np.array(sizes, np.intp)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.n_units = int(self.sizes.sum())
        # To chains and to annealing, an ordinal column is a softmax group like any other.
        kinds = ["categorical" if kind == "ordinal" else kind for kind in kinds]
        self.type_numbers = np.array([KINDS.index(kind) for kind in kinds])
        self.is_continuous = np.zeros(self.n_units, bool)
        types = {}
        for kind in sorted(set(kinds), key=KINDS.index):
            columns, units = map(np.flatnonzero, (self.columns_of(kind), self.units_of(kind)))
            own = UNIT_TYPES[kind](columns, units, self.sizes[columns])
            types[kind] = replace(own, extras=own.initial_extras())
            self.is_continuous[units] = own.is_continuous
        self.is_binary = set(kinds) == {"bernoulli"}
        self.has_continuous = bool(self.is_continuous.any())
        self._kinds_with_extras = [kind for kind, own in types.items() if own.extras.size]
        self._set_types(types)

    @staticmethod
    @lru_cache(maxsize=16)
    def uniform(kind: str, n_units: int) -> "Layer":
        return Layer([kind] * n_units, [1] * n_units)

    @staticmethod
    def binary(n_units: int) -> "Layer":
        return Layer.uniform("bernoulli", n_units)

    @staticmethod
    def hidden_of(params: Params) -> "Layer":
        """A hidden layer has one type. Only the Bernoulli type has no extras to name it."""
        return Layer.uniform(next(iter(params.hidden_extras), "bernoulli"), params.n_hidden)

    def _set_types(self, types: dict[str, UnitType]) -> None:
        self.types = types
        self.log_widths = np.zeros(self.n_units)
        for own in types.values():
            self.log_widths[own.units] = own.log_scales()
        self._scales = np.exp(self.log_widths).astype(np.float32)
        self.log_widths[self.is_continuous] += np.log(self.stds or 1)

    def initial_extras(self) -> Extras:
        return {kind: self.types[kind].initial_extras() for kind in self._kinds_with_extras}

    def accepts_extras(self, extras: Extras) -> bool:
        """Whether stored extras have the keys, the shapes and the ranges that the types need."""
        shapes = {kind: array.shape for kind, array in self.initial_extras().items()}
        return shapes == {kind: array.shape for kind, array in extras.items()} and all(
            self.types[kind].accepts(array) for kind, array in extras.items()
        )

    def with_extras(self, extras: Extras) -> Self:
        if not (kinds := self._kinds_with_extras):
            return self
        layer = copy.copy(self)
        layer._set_types(self.types | {k: replace(self.types[k], extras=extras[k]) for k in kinds})
        return layer

    def require_binary(self, requirement: str) -> None:
        """Refuse an operation unless all units are Bernoulli. ``requirement`` opens the message."""
        if not self.is_binary:
            kinds = " and ".join(self.types)
            raise ValueError(f"{requirement}, not {kinds} ones. Choose another method or type.")

    def columns_of(self, kind: str) -> NDArray[np.bool_]:
        return np.asarray(self.type_numbers == KINDS.index(kind))

    def units_of(self, kind: str) -> NDArray[np.bool_]:
        return np.repeat(self.columns_of(kind), self.sizes)

    def pack(self, values: NDArray[Any]) -> Rows:
        """Complete states as chains hold them: as bits, unless some unit is continuous."""
        return values.astype(np.float32, copy=False) if self.has_continuous else bits.pack(values)

    def unpack(self, rows: Rows) -> Floats:
        values = bits.unpack(rows, self.n_units) if bits.are_packed(rows) else rows
        return values.astype(np.float32, copy=False)

    def inputs(self, values: Floats) -> Floats:
        return values / self._scales if self.has_continuous else values

    def values(self, inputs: Floats) -> Floats:
        return inputs * self._scales if self.has_continuous else inputs

    def _by_type(self, name: str, array: Floats, *arguments: Any) -> Any:
        """Call each type's method on its units of ``array``, and merge the results."""
        types = self.types.values()
        results = [getattr(own, name)(select(array, own.units), *arguments) for own in types]
        if len(results) == 1:
            return results[0]
        positions = [own.columns if name == "cumulants" else own.units for own in types]
        return np.concatenate(results, axis=-1).take(np.concatenate(positions).argsort(), axis=-1)

    def cumulants(self, fields: Floats) -> Floats:
        """The log normaliser of each column."""
        return np.asarray(self._by_type("cumulants", fields))

    def sample_inputs(self, fields: Floats, keys: Keys) -> NDArray[Any]:
        return np.asarray(self._by_type("sample", fields, keys))

    def mean_inputs(self, fields: Floats) -> Floats:
        return np.asarray(self._by_type("means", fields))

    def means(self, fields: Floats) -> Floats:
        return self.values(self.mean_inputs(fields))

    def fields(self, means: Floats) -> Floats:
        """Fields that give these means."""
        return np.asarray(self._by_type("fields", self.inputs(means)))

    def variances(self, means: Floats) -> Floats:
        """The variance of each unit's input, if the units are independent with these means."""
        return np.asarray(self._by_type("variances", self.inputs(means)))

    def variances_at(self, fields: Floats) -> Floats:
        return np.asarray(self._by_type("variances_at", fields))

    def entropy(self, means: Floats, is_free: Any = True) -> Floats:
        """The term that turns −F(means) into a mean-field bound on the sum over the free units."""
        entropies = self._by_type("entropies", self.inputs(means))
        return np.asarray((entropies + self.log_widths).sum(axis=-1, where=is_free))

    def energy(self, values: Floats) -> Floats:
        """Each row's term of F that involves no weight or bias. Missing values add nothing."""
        total = np.zeros(len(values))
        for own in self.types.values():
            if own.is_continuous:
                inputs = self.inputs(values)[:, own.units].astype(np.float64)
                total += np.nansum(own.energies(inputs) + self.log_widths[own.units], axis=1)
        return total

    def log_independent(self, values: Floats, bias: Floats) -> Floats:
        """The log-probability of each row's observed columns, were they independent."""
        is_observed = ~np.isnan(values[:, self.starts])
        linear = np.einsum("ri,i->r", np.nan_to_num(self.inputs(values)), bias, dtype=np.float64)
        normalisers = np.einsum("rk,k->r", is_observed, self.cumulants(bias.astype(np.float64)))
        return np.asarray(linear - normalisers - self.energy(values))

    def levels(self, params: Params) -> tuple[Floats, Floats]:
        """`UnitType.levels` of every column, for the visible layer of ``params``."""
        counts, first_values = np.empty((2, len(self.sizes)))
        for own in self.types.values():
            counts[own.columns], first_values[own.columns] = own.levels(params)
        return counts, first_values
