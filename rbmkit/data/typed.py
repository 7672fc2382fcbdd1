"""A table of typed columns, kept as one small number a cell and spread into units as it is read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats, Indices
from rbmkit.data.cells import MISSING, Cells
from rbmkit.data.columns import Column
from rbmkit.data.dataset import Reader
from rbmkit.units import Layer


class TypedReader(Reader):
    def __init__(
        self, cells: Cells, columns: Sequence[Column], units: Layer, unknown_as_missing: bool
    ):
        n_rows = cells.shape[0]
        super().__init__(
            n_rows, units, cells.kernels, np.float32 if cells.is_float32 else np.float64
        )
        self._is_labelled = is_labelled = np.array([bool(column.labels) for column in columns])
        level_type = np.min_scalar_type(-1 - max(len(column.labels) for column in columns))
        self._levels = np.empty((n_rows, np.count_nonzero(is_labelled)), level_type)
        self._numbers = np.empty((n_rows, np.count_nonzero(~is_labelled)), np.float32)
        for place, number in enumerate(np.flatnonzero(is_labelled).tolist()):
            self._levels[:, place] = columns[number].levels(
                cells.column(number), unknown_as_missing
            )
        for place, number in enumerate(np.flatnonzero(~is_labelled).tolist()):
            self._numbers[:, place] = columns[number].numbers(cells.column(number))
        self.has_missing = bool(self._levels.min(initial=0) < 0 or np.isnan(self._numbers).any())
        self.has_probabilities = any(column.encoding for column in columns)
        # For each unit: its column, and the level that turns it on.
        self._owners = np.repeat(np.arange(len(columns)), units.sizes)
        places = np.arange(units.n_units) - units.starts[self._owners]
        self._own_levels = np.where(units.units_of("bernoulli"), 1, places).astype(np.float32)

    def _codes(self, index: slice | Indices) -> Floats:
        levels = self._levels[index]
        codes = np.empty((len(levels), len(self._is_labelled)), np.float32)
        codes[:, self._is_labelled], codes[:, ~self._is_labelled] = levels, self._numbers[index]
        return codes

    def values(self, index: slice | Indices) -> Floats:
        codes, is_labelled = (
            self._codes(index).take(self._owners, 1),
            self._is_labelled[self._owners],
        )
        values = np.where(is_labelled, codes == self._own_levels, codes)
        if self.has_missing:
            values[is_labelled & (codes < 0)] = np.nan
        return values

    def gaps(self, index: slice) -> NDArray[np.bool_]:
        codes = self._codes(index)
        return np.where(self._is_labelled, codes == MISSING, np.isnan(codes))
