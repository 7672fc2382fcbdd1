"""A table seen through an encoding: the rows as the kernels take them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from rbmkit import bits
from rbmkit.backends.native import count_bits, draw_bits
from rbmkit.bits import WORD_BITS, Bits
from rbmkit.data import Counts, Indices
from rbmkit.estimators.encoding import Encoding
from rbmkit.estimators.table import Table
from rbmkit.keys import Key, Keys, fold, row_keys
from rbmkit.params import Floats

# Fixed for good: changing it would change every score of rows that hold probabilities.
SCORING_KEY = 0x5C09E
# What is passed to a kernel at once. Too few rows would not repay fetching the weights.
MAPPED_CELLS = 2**20
LEAST_MAPPED_ROWS = 192
# Squares of weights must neither overflow nor vanish.
WEIGHT_RANGE = 1e100


class Reader:
    """A `Source` of rows. Dense rows that leave nothing to chance are packed once."""

    def __init__(self, table: Table, encoding: Encoding) -> None:
        self.shape, self.kernels = table.shape, table.kernels
        self.output_dtype = np.float64 if table.dtype == np.float64 else np.float32
        self._table, self._encoding = table, encoding
        self._is_binary = encoding.gives_bits(table.extent)
        self._packed = table.packed if encoding.keeps_bits else None
        if self._packed is None and self._is_binary and not table.is_sparse:
            packed = bits.zeros(*self.shape)
            for part in table.parts():
                packed[part] = self._certain_bits(part)
            self._packed = packed

    def _probabilities(self, index: slice | Indices) -> Floats:
        rows = self._table.rows(index)
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if self._encoding.leaves_alone(self._table.extent):
            return np.asarray(rows, np.float32)
        return self._encoding.probabilities(rows)

    def _certain_bits(self, index: slice | Indices) -> Bits:
        if self._packed is not None:
            return self._packed[index] if isinstance(index, slice) else self._packed.take(index, 0)
        if not self._table.is_sparse or self._encoding.probabilities(np.zeros(1))[0]:
            return bits.pack(self._probabilities(index))
        entries = self._table.rows(index).tocoo()
        on = self._encoding.probabilities(entries.data) > 0
        word, bit = np.divmod(entries.col[on].astype(np.uint64), np.uint64(WORD_BITS))
        packed = bits.zeros(*entries.shape)
        np.add.at(packed, (entries.row[on], word), np.uint64(1) << bit)
        return packed

    def bits(self, index: slice | Indices, key: Key) -> Bits:
        if self._is_binary:
            return self._certain_bits(index)
        probabilities = self._probabilities(index)
        return draw_bits(probabilities, row_keys(key, len(probabilities)))

    def _scoring_bits(self, index: slice) -> Bits:
        if self._is_binary:
            return self._certain_bits(index)
        probabilities = self._probabilities(index)
        return draw_bits(probabilities, _keys_from_values(probabilities))

    def _parts(self) -> list[slice]:
        size = max(MAPPED_CELLS // self.shape[1], LEAST_MAPPED_ROWS)
        return [slice(start, start + size) for start in range(0, self.shape[0], size)]

    def _needs_no_copy(self) -> bool:
        table = self._table
        is_ready = table.is_array and table.dtype == np.float32 and not self._is_binary
        return self._packed is not None or (is_ready and self._encoding.leaves_alone(table.extent))

    def _map(self, function: Callable[[slice], Floats], dtype: DTypeLike) -> Floats:
        if dtype == np.float32 and self._needs_no_copy():
            return function(slice(None))
        first, *others = self._parts()
        head = function(first)
        if not others:
            return head.astype(dtype, copy=False)
        result = np.empty((self.shape[0], *head.shape[1:]), dtype)
        result[first] = head
        for part in others:
            result[part] = function(part)
        return result

    def map_values(self, function: Callable[[Bits | Floats], Floats], dtype: DTypeLike) -> Floats:
        """Apply ``function`` to the rows, with probabilities as they are."""
        read = self._certain_bits if self._is_binary else self._probabilities
        return self._map(lambda part: function(read(part)), dtype)

    def map_bits(self, function: Callable[[Bits], Floats]) -> Floats:
        """Apply ``function`` to bits that depend on each row's values alone."""
        return self._map(lambda part: function(self._scoring_bits(part)), np.float64)

    def all_bits(self, key: Key) -> Bits:
        return np.concatenate([self.bits(part, fold(key, part.start)) for part in self._parts()])

    def scoring_bits(self) -> Bits:
        return np.concatenate([self._scoring_bits(part) for part in self._parts()])

    def counts(self, weights: Floats | None) -> Counts:
        sums = np.zeros(self.shape[1])
        for part in self._parts():
            shares = None if weights is None else weights[part]
            if self._is_binary:
                sums += count_bits(self._certain_bits(part), len(sums), shares)
            elif shares is None:
                sums += self._probabilities(part).sum(axis=0, dtype=np.float64)
            else:
                sums += np.einsum("r,ri->i", shares, self._probabilities(part))
        return Counts.of(sums, weights, self.shape[0])


def _keys_from_values(probabilities: Floats) -> Keys:
    patterns = (probabilities + np.float32(0)).view(np.uint32)  # Adding 0 turns −0 into 0.
    multipliers = row_keys(SCORING_KEY, probabilities.shape[1]) | np.uint64(1)
    sums: Keys = np.einsum("ri,i->r", patterns, multipliers)
    return fold(SCORING_KEY, sums)


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """The weights; or None if they are all 1."""
    if sample_weight is None:
        return None
    weights: Any = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape not in [(), (n_rows,)]:
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one for each of the {n_rows} rows."
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("sample_weight holds a negative or non-finite value. Use 0 to drop a row.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    if not 1 / WEIGHT_RANGE < weights.max() < WEIGHT_RANGE:
        raise ValueError(f"The largest sample_weight is {weights.max():g}. Scale it nearer to 1.")
    return None if (weights == 1).all() else np.broadcast_to(weights, n_rows).copy()
