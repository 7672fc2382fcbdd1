"""An encoded data set: the rows of a table as values of the model's visible units."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rbmkit.backends.native import draw_bits
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, Keys, fold, keys_from_values, row_keys
from rbmkit.core.params import Floats, Indices
from rbmkit.units import Layer

# A chunk is what a kernel gets at once. Too few rows would not repay fetching the weights.
CHUNK_CELLS = 2**20
MIN_CHUNK_ROWS = 192


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows that can be read in any order, wherever they are kept.

    Attributes
    ----------
    fetch : callable
        Gives the rows of a slice or an array of indices: as packed bits if they are bits, and else
        in float32, where a value may be a probability, or NaN if it is missing.
    dtype : dtype
        That of results for these rows. It is float64 only if the user's numbers were.
    is_view : bool
        Whether fetching a slice copies nothing, so that there is no need for chunks.
    find_empty_cells : callable, optional
        Finds the cells that the user left empty. An unknown label is NaN too, but is not filled in.
    block_rows : int
        For rows on disk, how many neighbouring ones are best read together.
    numbers : dict
        The values of the ordinal columns of numbers, by column. The units know only their bins.
    """

    n_rows: int
    layer: Layer
    fetch: Callable[[slice | Indices], Rows]
    has_missing: bool = False
    has_probabilities: bool = False
    dtype: DTypeLike = np.float32
    is_view: bool = False
    find_empty_cells: Callable[[slice], NDArray[np.bool_]] | None = None
    block_rows: int = 0
    numbers: Mapping[int, Floats] = field(default_factory=dict)

    @property
    def is_random(self) -> bool:
        """Whether a row's `states` differ from one draw to the next."""
        return self.has_probabilities

    def values(self, index: slice | Indices) -> Floats:
        """The rows in float32, even if they are bits."""
        return self.layer.unpack(self.fetch(index))

    def empty_cells(self, index: slice) -> NDArray[np.bool_]:
        """For each row and column of the table, whether the user left that cell empty."""
        if self.find_empty_cells:
            return self.find_empty_cells(index)
        return np.isnan(self.values(index))

    def _draw(self, rows: Rows, keys_for: Callable[[Floats], Keys]) -> Rows:
        if not self.has_probabilities or bits.are_packed(rows):
            return rows
        drawn = draw_bits(rows, keys_for(rows))
        if not (self.has_missing or self.layer.has_continuous):
            return drawn
        return np.where(self.layer.is_continuous | np.isnan(rows), rows, self.layer.unpack(drawn))

    def states(self, index: slice | Indices, key: Key) -> Rows:
        """The rows, with a random bit in the place of each probability."""
        return self._draw(self.fetch(index), lambda rows: row_keys(key, len(rows)))

    def scoring_states(self, index: slice | Indices) -> Rows:
        """The same, with each row's draws seeded by its own values, so that scores repeat."""
        return self._draw(self.fetch(index), keys_from_values)

    def chunks(self) -> list[slice]:
        size = max(CHUNK_CELLS // self.layer.n_units, MIN_CHUNK_ROWS)
        return [slice(start, start + size) for start in range(0, self.n_rows, size)]

    def all_states(self, key: Key | None = None) -> Rows:
        """The `states` of every row or, with no key, their `scoring_states`."""
        if self.is_view and not self.has_probabilities:
            return self.fetch(slice(None)).copy()
        return np.concatenate(
            [
                self.scoring_states(c) if key is None else self.states(c, fold(key, c.start))
                for c in self.chunks()
            ]
        )

    def map_chunks(self, function: Callable[[slice], Floats], dtype: DTypeLike = float) -> Floats:
        """The results of ``function`` for each chunk, in one array."""
        first, *others = self.chunks()
        head = function(first)
        if not others:
            return head.astype(dtype, copy=False)
        result = np.empty((self.n_rows, *head.shape[1:]), dtype)
        result[first] = head
        for chunk in others:
            result[chunk] = function(chunk)
        return result

    def map_rows(self, function: Callable[[Rows], Floats], dtype: DTypeLike) -> Floats:
        """The results of a kernel for the rows as they are fetched."""
        if self.is_view and dtype == np.float32:
            return function(self.fetch(slice(None)))
        return self.map_chunks(lambda chunk: function(self.fetch(chunk)), dtype)

    def with_labels(self, layer: Layer, labels: Indices | None) -> Self:
        """With the last column of ``layer`` added: these class indices, or missing values."""
        one_hot = np.eye(layer.sizes[-1], dtype=np.float32)

        def fetch(index: slice | Indices) -> Rows:
            rows = self.fetch(index)
            if labels is None:
                missing = np.full((len(rows), len(one_hot)), np.nan, np.float32)
                return np.hstack([self.layer.unpack(rows), missing])
            values = np.hstack([self.layer.unpack(rows), one_hot[labels[index]]])
            return bits.pack(values) if bits.are_packed(rows) else values

        has_missing = self.has_missing or labels is None
        return replace(self, layer=layer, fetch=fetch, has_missing=has_missing, is_view=False)

    def digest(self) -> bytes:
        summary = hashlib.sha256()
        for chunk in self.chunks():
            summary.update(self.fetch(chunk).tobytes())
        return summary.digest()
