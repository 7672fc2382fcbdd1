"""The user's matrix, in whatever container, read a chunk at a time and never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

from rbmkit import bits
from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.bits import Bits
from rbmkit.data import Indices

# Frames and sparse matrices are slow to slice, so their chunks are larger.
ARRAY_CHUNK_CELLS = 2**19
OTHER_CHUNK_CELLS = 2**22
GLANCE_CELLS = 1024


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value, and whether there is no other."""

    low: float
    high: float
    two_valued: bool

    @property
    def is_bits(self) -> bool:
        return self.two_valued and {self.low, self.high} <= {0, 1}

    def join(self, other: "Extent") -> "Extent":
        ends = {self.low, self.high, other.low, other.high}
        return Extent(min(ends), max(ends), self.two_valued and other.two_valued and len(ends) <= 2)


class Table:
    """A checked two-dimensional input.

    Attributes
    ----------
    extent : Extent
    packed : Bits or None
        The rows, if they are dense and hold only zeros and ones.
    """

    def __init__(self, X: Any, kernels: Kernels, name: str = "X") -> None:
        self._name, self.kernels = name, kernels
        self._is_frame = hasattr(X, "columns") and hasattr(X, "shape") and 0 not in X.shape
        if isinstance(X, np.ma.MaskedArray) and X.mask.any():
            row, column = np.argwhere(np.atleast_2d(X.mask))[0][:2]
            raise self._missing("a masked cell", row, column)
        self._X = X if self._is_frame else self._checked(X)
        self.shape: tuple[int, int] = self._X.shape
        self.is_array = isinstance(self._X, np.ndarray)
        self.is_sparse = not self.is_array and sparse.issparse(self._X)
        self.packed: Bits | None = None
        self.extent = self._scan()

    def _checked(self, X: Any) -> Any:
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
            return X
        if sparse.issparse(X) and X.ndim == 2:
            X = _canonical(X)
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name=self._name)
        if X.dtype.kind not in "biufO":
            raise ValueError(f"{self._name} holds {X.dtype} values. Convert them to numbers.")
        return X.astype(np.float64) if X.dtype == object else X

    def require_width(self, n_units: int, layer: str) -> None:
        if self.shape[1] != n_units:
            raise ValueError(
                f"{self._name} has {self.shape[1]} columns, but the model has {n_units} {layer} "
                "units. Give one column for each."
            )

    def rows(self, index: slice | Indices) -> Any:
        """An array, or a CSR matrix."""
        if not self._is_frame:
            return self._X[index]
        chunk = _safe_indexing(self._X, index)
        try:
            return self._checked(chunk)
        except (TypeError, ValueError):
            self._refuse_other_than_numbers(chunk)
            raise

    def _refuse_other_than_numbers(self, frame: Any) -> None:
        for number, label in enumerate(frame.columns):
            try:
                self._checked(_safe_indexing(frame, [number], axis=1))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Column {label!r} of {self._name} does not hold numbers. Drop it, or encode "
                    "it first, for example with sklearn.preprocessing.OneHotEncoder."
                ) from error

    def parts(self) -> Iterator[slice]:
        n_rows, n_columns = self.shape
        cells = ARRAY_CHUNK_CELLS if self.is_array else OTHER_CHUNK_CELLS
        size = cells // n_columns + 1
        return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))

    def _scan(self) -> Extent:
        packed = None if self.is_sparse else bits.zeros(*self.shape)
        extent = None
        for part in self.parts():
            chunk = self.rows(part)
            self.dtype: np.dtype[Any] = chunk.dtype
            is_candidate = packed is not None and not sparse.issparse(chunk)
            rows = pack_if_binary(chunk, self.kernels) if is_candidate else None
            if packed is None or rows is None:
                packed, found = None, self._extent_of(chunk, part.start)
            else:
                packed[part] = rows
                is_full = np.count_nonzero(chunk[0]) == self.shape[1] and chunk.all()
                found = Extent(float(is_full), float(np.count_nonzero(rows) > 0), True)
            extent = found if extent is None else extent.join(found)
        assert extent is not None
        self.packed = packed
        return extent

    def _extent_of(self, chunk: Any, first_row: int) -> Extent:
        values: NDArray[Any] = chunk
        if sparse.issparse(chunk):
            is_full = chunk.nnz == chunk.shape[0] * chunk.shape[1]
            values = chunk.data if is_full else np.append(chunk.data, 0)
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            dense = chunk.toarray() if sparse.issparse(chunk) else chunk
            row, column = np.argwhere(~np.isfinite(dense))[0]
            what = "NaN" if np.isnan(dense[row, column]) else "infinity"
            raise self._missing(what, first_row + row, column)
        # A glance at the start mostly settles it.
        parts = values.flat[:GLANCE_CELLS], values
        two_valued = all(((part == low) | (part == high)).all() for part in parts)
        return Extent(float(low), float(high), two_valued)

    def _missing(self, what: str, row: int, column: int) -> ValueError:
        label = repr(self._X.columns[column]) if self._is_frame else column
        return ValueError(
            f"{self._name} contains {what} in row {row}, column {label}. Drop the row, or fill in "
            "the cell first, for example with sklearn.impute.SimpleImputer."
        )


def _canonical(X: Any) -> Any:
    """CSR with no duplicates, which are summed in a type wide enough to hold the sum."""
    if X.format == "csr" and X.has_canonical_format:
        return X
    entries = X.tocoo()
    values = entries.data.astype(np.int64) if X.dtype.kind in "iu" else entries.data
    return sparse.csr_array((values, (entries.row, entries.col)), X.shape)
