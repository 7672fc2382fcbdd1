"""A model's visible layer: columns of any types, whose units lie side by side."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.params import Extras, Floats, Indices, Params
from rbmkit.units import bernoulli, categorical, gaussian

_TYPES: dict[str, Any] = {"bernoulli": bernoulli, "categorical": categorical, "gaussian": gaussian}
KINDS = tuple(_TYPES)


@dataclass(frozen=True, eq=False)
class Levels:
    """The states of each column. In a group each level turns on the next unit; else it adds 1."""

    counts: Floats
    first_values: Floats


@dataclass(frozen=True, eq=False)
class _Part:
    kind: str
    columns: Indices
    units: Indices


class Layer:
    """Values and means are those of rows, where a Gaussian column is its unit times its scale.

    ``spreads`` has what the user's Gaussian columns were divided by. Energies count it, so that
    densities are on the user's scale.
    """

    def __init__(self, kinds: Sequence[str], sizes: Sequence[int], spreads: Sequence[float] = ()):
        self.kinds, self.sizes, self.spreads = (
            tuple(kinds),
            np.array(sizes, np.intp),
            tuple(spreads),
        )
        self.starts, self.n_units = np.cumsum(self.sizes) - self.sizes, int(self.sizes.sum())
        self._kind_numbers = np.array([KINDS.index(kind) for kind in kinds])
        self._parts = [
            _Part(kind, np.flatnonzero(self.columns_of(kind)), np.flatnonzero(self.units_of(kind)))
            for kind in KINDS
            if kind in self.kinds
        ]
        self.is_binary = set(self.kinds) == {"bernoulli"}
        self.is_continuous = self.units_of("gaussian")
        self.reals = np.flatnonzero(self.is_continuous)
        self.has_continuous = bool(len(self.reals))
        self._set_scales(np.zeros(len(self.reals)))

    @staticmethod
    @lru_cache(maxsize=16)
    def binary(n_units: int) -> "Layer":
        return Layer(["bernoulli"] * n_units, [1] * n_units)

    def _set_scales(self, log_scales: Floats) -> None:
        self._scales, self.log_widths = np.ones(self.n_units, np.float32), np.zeros(self.n_units)
        self._scales[self.reals] = np.exp(log_scales)
        self.log_widths[self.reals] = log_scales + np.log(self.spreads)

    def with_extras(self, extras: Extras) -> Self:
        twin = copy.copy(self)
        twin._set_scales(extras.get("gaussian", np.zeros(0)))
        return twin

    def initial_extras(self) -> Extras:
        return {"gaussian": np.zeros(len(self.reals))} if self.has_continuous else {}

    def accepts_extras(self, extras: Extras) -> bool:
        shapes = {kind: array.shape for kind, array in self.initial_extras().items()}
        return shapes == {kind: array.shape for kind, array in extras.items()} and all(
            (abs(array) <= 2 * max(gaussian.LOG_SCALES)).all() for array in extras.values()
        )

    def variances(self, means: Floats) -> Floats:
        return np.where(self.is_continuous, 1, means * (1 - means))

    def columns_of(self, kind: str) -> NDArray[np.bool_]:
        return np.asarray(self._kind_numbers == KINDS.index(kind))

    def units_of(self, kind: str) -> NDArray[np.bool_]:
        return np.repeat(self.columns_of(kind), self.sizes)

    def pack(self, values: NDArray[Any]) -> Rows:
        """Whole states as chains hold them: as bits, unless some unit is Gaussian."""
        return values.astype(np.float32, copy=False) if len(self.reals) else bits.pack(values)

    def unpack(self, rows: Rows) -> Floats:
        values = bits.unpack(rows, self.n_units) if bits.are_packed(rows) else rows
        return values.astype(np.float32, copy=False)

    def inputs(self, values: Floats) -> Floats:
        """What the weights multiply."""
        return values / self._scales if len(self.reals) else values

    def outputs(self, inputs: Floats) -> Floats:
        return inputs * self._scales if len(self.reals) else inputs

    def _by_type(self, name: str, array: Floats, *, per_column: bool = False) -> Floats:
        def apply(part: _Part, own: Floats) -> Floats:
            function: Callable[..., Floats] = getattr(_TYPES[part.kind], name)
            takes_sizes = name in ("cumulants", "means")
            return function(own, self.sizes[part.columns]) if takes_sizes else function(own)

        if len(self._parts) == 1:
            return apply(self._parts[0], array)
        width = len(self.sizes) if per_column else self.n_units
        result = np.empty((*array.shape[:-1], width), array.dtype)
        for part in self._parts:
            result[..., part.columns if per_column else part.units] = apply(
                part, array[..., part.units]
            )
        return result

    def cumulants(self, fields: Floats) -> Floats:
        """The log normaliser of each column."""
        return self._by_type("cumulants", fields, per_column=True)

    def means(self, fields: Floats) -> Floats:
        return self.outputs(self._by_type("means", fields))

    def fields(self, means: Floats) -> Floats:
        """Fields that give these means."""
        return self._by_type("fields", self.inputs(means))

    def energy(self, values: Floats) -> Floats:
        """Each row's part of F that no weight or bias makes. Holes add nothing."""
        if not len(self.reals):
            return np.zeros(len(values))
        reals = self.inputs(values)[:, self.reals].astype(np.float64)
        return np.asarray(np.nansum(gaussian.energies(reals) + self.log_widths[self.reals], axis=1))

    def entropy(self, means: Floats) -> Floats:
        """What −F(means) needs added to be a mean-field bound on log Z."""
        return np.asarray((self._by_type("entropies", means) + self.log_widths).sum(axis=-1))

    def log_independent(self, values: Floats, bias: Floats) -> Floats:
        """Each row's log-probability under independent columns in these fields, without holes."""
        is_seen = ~np.isnan(values[:, self.starts])
        linear = np.einsum("ri,i->r", np.nan_to_num(self.inputs(values)), bias, dtype=np.float64)
        normalisers = np.einsum("rk,k->r", is_seen, self.cumulants(bias.astype(np.float64)))
        return np.asarray(linear - normalisers - self.energy(values))

    def levels(self, params: Params) -> Levels:
        counts, first_values = np.empty((2, len(self.sizes)))
        for part in self._parts:
            units = part.units if part.kind == "gaussian" else slice(0)
            counts[part.columns], first_values[part.columns] = _TYPES[part.kind].levels(
                self.sizes[part.columns], params.weights[units], params.visible_bias[units]
            )
        return Levels(counts, first_values)
