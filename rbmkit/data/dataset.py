"""A table as the model sees it: rows of units, a part at a time."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import count_bits, draw_bits
from rbmkit.core import bits
from rbmkit.core.bits import WORD_BITS, Bits, Rows
from rbmkit.core.keys import Key, Keys, fold, keys_from_values, row_keys
from rbmkit.core.params import Floats, Indices
from rbmkit.data.batches import Batches, Counts
from rbmkit.data.encoding import Encoding
from rbmkit.data.table import Table
from rbmkit.units import Layer

# What is passed to a kernel at once. Too few rows would not repay fetching the weights.
MAPPED_CELLS = 2**20
LEAST_MAPPED_ROWS = 192


class Reader(ABC):
    """A `Source` of rows. It ``has_probabilities`` if some cells may be probabilities."""

    has_missing: bool
    has_probabilities: bool

    def __init__(self, n_rows: int, units: Layer, kernels: Kernels, dtype: DTypeLike) -> None:
        self.shape, self.units = (n_rows, units.n_units), units
        self.kernels, self.output_dtype = kernels, dtype

    @abstractmethod
    def values(self, index: slice | Indices) -> Floats:
        """Each unit's value or probability in float32, or NaN."""

    def gaps(self, index: slice) -> NDArray[np.bool_]:
        """The cells that the user left empty."""
        return np.isnan(self.values(index))

    def _drawn(self, index: slice | Indices, keys_for: Callable[[Floats], Keys]) -> Rows:
        values, units = self.values(index), self.units
        is_bits = not (self.has_missing or units.has_continuous)
        if not self.has_probabilities:
            return bits.pack(values) if is_bits else values
        drawn = draw_bits(values, keys_for(values))
        if is_bits:
            return drawn
        return np.where(units.is_continuous | np.isnan(values), values, units.unpack(drawn))

    def states(self, index: slice | Indices, key: Key) -> Rows:
        return self._drawn(index, lambda values: row_keys(key, len(values)))

    def scoring_states(self, index: slice | Indices) -> Rows:
        """States that depend on each row's values alone."""
        return self._drawn(index, keys_from_values)

    def inputs(self, index: slice) -> Rows:
        """With probabilities as they are."""
        return self.values(index) if self.has_probabilities else self.scoring_states(index)

    def parts(self) -> list[slice]:
        size = max(MAPPED_CELLS // self.shape[1], LEAST_MAPPED_ROWS)
        return [slice(start, start + size) for start in range(0, self.shape[0], size)]

    def map(self, function: Callable[[slice], Floats], dtype: DTypeLike = np.float64) -> Floats:
        first, *others = self.parts()
        head = function(first)
        if not others:
            return head.astype(dtype, copy=False)
        result = np.empty((self.shape[0], *head.shape[1:]), dtype)
        result[first] = head
        for part in others:
            result[part] = function(part)
        return result

    def map_inputs(self, function: Callable[[Rows], Floats], dtype: DTypeLike) -> Floats:
        return self.map(lambda part: function(self.inputs(part)), dtype)

    def all_states(self, key: Key) -> Rows:
        return np.concatenate([self.states(part, fold(key, part.start)) for part in self.parts()])

    def all_scoring_states(self) -> Rows:
        return np.concatenate([self.scoring_states(part) for part in self.parts()])

    def data(self, weights: Floats | None, base_rates: Floats) -> Batches:
        return Batches.of(self, weights, base_rates)

    def digest(self) -> bytes:
        summary = hashlib.sha256()
        for part in self.parts():
            summary.update(self.inputs(part).tobytes())
        return summary.digest()

    def counts(self, weights: Floats | None) -> Counts:
        sums, unseen = np.zeros((2, self.shape[1]))
        for part in self.parts():
            rows, shares = self.inputs(part), None if weights is None else weights[part]
            if bits.are_packed(rows):
                sums += count_bits(rows, len(sums), shares)
                continue
            if self.has_missing:
                unseen += count_bits(bits.pack(np.isnan(rows)), len(sums), shares)
                rows = np.nan_to_num(rows)
            sums += (
                rows.sum(0, np.float64) if shares is None else np.einsum("r,ri->i", shares, rows)
            )
        return Counts.of(sums, unseen, self.units, weights, self.shape[0])


class MatrixReader(Reader):
    """Numbers through one encoding. Dense rows that leave nothing to chance are packed once."""

    def __init__(self, table: Table, encoding: Encoding) -> None:
        dtype = np.float64 if table.dtype == np.float64 else np.float32
        super().__init__(table.shape[0], Layer.binary(table.shape[1]), table.kernels, dtype)
        self._table, self._encoding = table, encoding
        self.has_missing, self.has_probabilities = (
            table.has_missing,
            not encoding.gives_bits(table.extent),
        )
        self._is_binary = not (self.has_missing or self.has_probabilities)
        self._packed = table.packed if encoding.keeps_bits else None
        if self._packed is None and self._is_binary and not table.is_sparse:
            packed = bits.zeros(*self.shape)
            for part in table.parts():
                packed[part] = self._certain_bits(part)
            self._packed = packed

    def values(self, index: slice | Indices) -> Floats:
        rows = self._table.rows(index)
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if self._encoding.leaves_alone(self._table.extent):
            return np.asarray(rows, np.float32)
        return self._encoding.probabilities(rows)

    def _certain_bits(self, index: slice | Indices) -> Bits:
        if self._packed is not None:
            return self._packed[index] if isinstance(index, slice) else self._packed.take(index, 0)
        if not self._table.is_sparse or self._encoding.probabilities(np.zeros(1))[0]:
            return bits.pack(self.values(index))
        entries = self._table.rows(index).tocoo()
        on = self._encoding.probabilities(entries.data) > 0
        word, bit = np.divmod(entries.col[on].astype(np.uint64), np.uint64(WORD_BITS))
        packed = bits.zeros(*entries.shape)
        np.add.at(packed, (entries.row[on], word), np.uint64(1) << bit)
        return packed

    def _drawn(self, index: slice | Indices, keys_for: Callable[[Floats], Keys]) -> Rows:
        return self._certain_bits(index) if self._is_binary else super()._drawn(index, keys_for)

    def map_inputs(self, function: Callable[[Rows], Floats], dtype: DTypeLike) -> Floats:
        table = self._table
        is_ready = table.is_array and table.dtype == np.float32 and not self._is_binary
        is_ready = is_ready and self._encoding.leaves_alone(table.extent)
        if dtype == np.float32 and (self._packed is not None or is_ready):
            return function(self.inputs(slice(None)))
        return super().map_inputs(function, dtype)
