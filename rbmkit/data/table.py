"""The user's matrix, in whatever container, read a chunk at a time and never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.params import Indices
from rbmkit.data.cells import title_of, with_nan

# Frames and sparse matrices are slow to slice, so their chunks are larger.
ARRAY_CHUNK_CELLS = 2**19
OTHER_CHUNK_CELLS = 2**22
GLANCE_CELLS = 1024


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value, and whether there is no other. Holes do not count."""

    low: float
    high: float
    two_valued: bool

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Extent":
        low, high = values.min(), values.max()
        if np.isnan(low):
            values = values[~np.isnan(values)]
            return cls.of(values) if len(values) else cls(np.inf, -np.inf, True)
        # A quick_log_z at the start mostly settles it.
        parts = values.flat[:GLANCE_CELLS], values
        return cls(float(low), float(high), all(((p == low) | (p == high)).all() for p in parts))

    @property
    def is_bits(self) -> bool:
        return self.two_valued and {self.low, self.high} <= {0, 1}

    def join(self, other: "Extent") -> "Extent":
        if self.low > self.high or other.low > other.high:
            return other if self.low > self.high else self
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
        self._X = X if self._is_frame else self._checked(X)
        self._is_masked = isinstance(X, np.ma.MaskedArray) and bool(X.mask.any())
        if self._is_masked:
            self._X = np.ma.MaskedArray(self._X, X.mask)
        self.has_missing, self._n_holes = False, np.zeros(1, np.int64)
        self.shape: tuple[int, int] = self._X.shape
        self.is_array = isinstance(self._X, np.ndarray) and not self._is_masked
        self.is_sparse = not self.is_array and sparse.issparse(self._X)
        self.packed: Bits | None = None
        self.extent = self._scan()

    def _checked(self, X: Any) -> Any:
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
            return X
        if sparse.issparse(X) and X.ndim == 2:
            X = _canonical(X)
        if _holds_objects(X):
            X = with_nan(np.asarray(X, object))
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
        if self._is_masked:
            chunk = self._X[index]
            return chunk.astype(np.result_type(chunk.dtype, np.float32)).filled(np.nan)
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
                    f"Column {label!r} of {self._name} does not hold numbers. Drop it, or "
                    "model it as categories, with visible='auto'."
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
        extent = Extent.of(values)
        if extent.low == -np.inf or extent.high == np.inf:
            row, column = np.argwhere(
                np.isinf(chunk.toarray() if sparse.issparse(chunk) else chunk)
            )[0]
            raise ValueError(
                f"{self.title(column)} contains infinity in row {first_row + row}. Replace it by a "
                "number, or by NaN if it is missing."
            )
        if np.isnan(values.min()):
            self.has_missing = True
            self._n_holes = self._n_holes + np.asarray((chunk != chunk).sum(axis=0)).ravel()
        return extent

    @property
    def is_empty(self) -> NDArray[np.bool_]:
        """Whether each column has nothing but holes."""
        return np.broadcast_to(self._n_holes == self.shape[0], self.shape[1])

    def title(self, number: int) -> str:
        return f"Column {title_of(self._X, number)} of {self._name}"

    def take(self, index: Indices) -> "Table":
        return Table(_safe_indexing(self._X, index), self.kernels, self._name)


def _holds_objects(X: Any) -> bool:
    if isinstance(X, list):
        return bool(np.asarray(X).dtype == object)
    dtypes = X.dtypes if hasattr(X, "columns") else [getattr(X, "dtype", None)]
    return any(isinstance(dtype, np.dtype) and dtype.kind == "O" for dtype in dtypes)


def _canonical(X: Any) -> Any:
    """CSR with no duplicates, which are summed in a type wide enough to hold the sum."""
    if X.format == "csr" and X.has_canonical_format:
        return X
    entries = X.tocoo()
    values = entries.data.astype(np.int64) if X.dtype.kind in "iu" else entries.data
    # In SciPy 1.13.0, the constructor of CSR does not sum them.
    return sparse.coo_array((values, (entries.row, entries.col)), X.shape).tocsr()
