"""The user's input, whatever its container: an array, a sparse matrix, a data frame or lists.

A table can be read by columns, of any values, or by chunks of rows, as numbers. A numeric one is
never copied whole.
"""

from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.core.bits import Bits
from rbmkit.core.params import Indices
from rbmkit.data.encoding import Extent
from rbmkit.data.frames import ORDERED, Frame, column_of, converted
from rbmkit.data.letters import aligned_sequences
from rbmkit.data.series import Series, infinity_error, is_missing

# Frames and sparse matrices are slow to slice, so their chunks are larger.
ARRAY_CHUNK_CELLS = 2**19
OTHER_CHUNK_CELLS = 2**22


class Summary(NamedTuple):
    """What one pass over a numeric table finds. ``packed`` is its rows, if they are dense bits."""

    extent: Extent
    n_missing: NDArray[np.int64]
    packed: Bits | None
    dtype: np.dtype[Any]


class Table:
    """A checked two-dimensional input. ``name`` is that of its argument, for messages.

    If the input was a list of ``sequences``, the table has their letters.
    """

    def __init__(self, X: Any, kernels: Kernels, name: str = "X") -> None:
        came_plain = _is_plain(X)
        self.sequences = [] if came_plain else aligned_sequences(X)
        self.source = X = X if came_plain else converted(X)
        self.name = name
        self.kernels = kernels
        self.frame = None if came_plain else Frame.of(X)
        self._X = X if came_plain or (self.frame and 0 not in X.shape) else _checked(X, name)
        self.shape: tuple[int, int] = self._X.shape
        self.is_plain = came_plain or _is_plain(self._X)
        self.is_sparse = not self.is_plain and sparse.issparse(self._X)
        self.dtype = None if self.frame else self._X.dtype

    @property
    def is_numeric(self) -> bool:
        """Whether the dtypes are numeric. Objects are not, even if they all are numbers."""
        return set(self.frame.kinds if self.frame else self._X.dtype.kind) <= set("biuf")

    def title(self, number: int) -> str:
        """How messages name a column."""
        return f"Column {self.frame.names[number] if self.frame else int(number)!r} of {self.name}"

    def require_width(self, n_columns: int, what: str) -> None:
        if self.shape[1] != n_columns:
            raise ValueError(
                f"{self.name} has {self.shape[1]} columns, but the model has {n_columns} {what}. "
                "Give one column for each."
            )

    def check_names(self, estimator: Any, *, reset: bool) -> None:
        """Give an estimator this table's number and names of columns, or check them against it."""
        X = self.source
        if self.frame and self.frame.library == "polars":
            # scikit-learn 1.6 finds no names in a frame of polars 2.
            X = import_module("pandas").DataFrame(columns=list(self.frame.names))
        validate_data(estimator, X, reset=reset, skip_check_array=True)

    def take(self, index: Indices) -> "Table":
        return Table(_safe_indexing(self._X, index), self.kernels, self.name)

    @cached_property
    def _by_columns(self) -> Any:
        return self._X.tocsc() if self.is_sparse else self._X

    def column(self, number: int) -> Series:
        declared = None
        dtype = self.frame.dtypes[number] if self.frame else ""
        if self.frame:
            values, declared = column_of(self._X, number)
        elif self.is_sparse:
            values = self._by_columns[:, [number]].toarray()[:, 0]
        else:
            values = _unmasked(self._X[:, number])
        if values.dtype.kind == "c" or values.ndim > 1:
            raise ValueError(
                f"{self.title(number)} does not hold numbers or labels, but "
                f"{values.dtype if values.ndim == 1 else 'nested'} values. Drop it, or convert it."
            )
        if values.dtype.kind in "Mm":
            # In a finer unit, NumPy would give integers and not dates or durations.
            is_days = values.dtype == "M8[D]"
            values = values.astype(values.dtype if is_days else f"{values.dtype.kind}8[us]")
            values = values.astype(object)
        kind = self.frame.kinds[number] if self.frame else self._X.dtype.kind
        return Series(self.title(number), values, declared, dtype == ORDERED, kind in "biuf")

    @cached_property
    def _by_rows(self) -> Any:
        return self._X if self.is_numeric else self._as_numbers(_unmasked(self._X))

    def rows(self, index: slice | Indices) -> Any:
        """Some rows as numbers, with NaN for missing values: an array, or a CSR matrix."""
        if self.is_plain:
            return self._X[index]
        if self.frame:
            return self._as_numbers(_safe_indexing(self._X, index))
        return _unmasked(self._by_rows[index])

    def _as_numbers(self, chunk: Any) -> Any:
        try:
            return _as_numbers(chunk, self.name)
        except (TypeError, ValueError):
            # Either a column holds text, or scikit-learn does not know its dtype.
            part = Table(chunk, self.kernels, self.name)
        columns = [part.column(number) for number in range(self.shape[1])]
        if text := next((series for series in columns if series.text_labels), None):
            raise ValueError(
                f"{text.title} does not hold numbers. Drop it, make it numeric, or model it as "
                "categories, with visible='auto'."
            )
        return _as_numbers(np.stack([c.values for c in columns], 1, dtype=object), self.name)

    def chunks(self) -> Iterator[slice]:
        size = (ARRAY_CHUNK_CELLS if self.is_plain else OTHER_CHUNK_CELLS) // self.shape[1] + 1
        return (slice(start, start + size) for start in range(0, self.shape[0], size))

    @cached_property
    def summary(self) -> Summary:
        parts: list[Bits] | None = None if self.is_sparse else []
        extent = Extent.EMPTY
        n_missing = np.zeros(1, np.int64)
        for index in self.chunks():
            chunk = self.rows(index)
            may_pack = parts is not None and (self.is_plain or not sparse.issparse(chunk))
            rows = pack_if_binary(chunk, self.kernels) if may_pack else None
            if parts is not None and rows is not None:
                parts.append(rows)
                extent |= _extent_of_bits(rows, self.shape[1])
                continue
            parts = None
            values = _stored_values(chunk)
            complete = _extent_if_complete(values, self.kernels)
            extent |= complete or Extent.of(values)
            if extent.low == -np.inf or extent.high == np.inf:
                row, number = min(zip(*(abs(chunk) == np.inf).nonzero(), strict=True))
                raise infinity_error(self.title(number), index.start + row)
            if not complete:
                n_missing = n_missing + np.asarray((chunk != chunk).sum(axis=0)).ravel()
        packed = None if not parts else parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Summary(extent, n_missing, packed, chunk.dtype)


def _extent_of_bits(rows: Bits, n_columns: int) -> Extent:
    # The first row mostly has both values, which saves looking at the others.
    n_on = int.from_bytes(rows[0].tobytes(), "little").bit_count()
    is_all_on = n_on == n_columns and (rows == rows[0]).all()
    return Extent(float(is_all_on), float(n_on > 0 or rows.any()), True)


def _extent_if_complete(values: NDArray[Any], kernels: Kernels) -> Extent | None:
    """None if any value is NaN. A kernel reads float32 once, where NumPy needs several passes."""
    flags = values.flags
    if not (values.dtype == np.float32 and flags.c_contiguous and flags.aligned):
        return Extent.of_complete(values)
    extent = Extent(*kernels.find_extent(values.reshape(1, -1)))
    return None if isnan(extent.low) else extent


def as_array(X: Any) -> Any:
    """Lists may mix text and numbers, all of which NumPy would turn into text."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X
    array = np.asarray(X)
    return np.asarray(X, object) if array.dtype.kind in "US" else array


def _is_plain(X: Any) -> bool:
    """Whether it is a numeric array that needs no checks. They take longer than one row does."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _checked(X: Any, name: str) -> Any:
    if type(X).__name__ == "LazyFrame":
        raise ValueError(f"{name} is a lazy frame. Pass {name}.collect().")
    X = _canonical(X) if sparse.issparse(X) and X.ndim == 2 else as_array(X)
    checked = check_array(X, "csr", dtype=None, ensure_all_finite=False, input_name=name)
    return X if np.ma.is_masked(X) else checked


def _canonical(X: Any) -> Any:
    """CSR with no duplicate entries, which are summed in a type wide enough to hold the sum."""
    if X.format == "csr" and X.has_canonical_format:
        return X
    entries = X.tocoo()
    values = entries.data.astype(np.int64) if X.dtype.kind in "iu" else entries.data
    # In SciPy 1.13.0, the constructor of CSR does not sum them.
    return sparse.coo_array((values, (entries.row, entries.col)), X.shape).tocsr()


def _unmasked(values: Any) -> Any:
    """With NaN in the masked cells of a masked array."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    is_number = values.dtype.kind in "iuf" or (values.dtype == bool and values.ndim == 2)
    dtype = np.result_type(values, np.float32) if is_number else object
    return np.ma.filled(values.astype(dtype), np.nan)


def _as_numbers(X: Any, name: str) -> Any:
    dtypes = X.dtypes if hasattr(X, "columns") else [X.dtype]
    if any(isinstance(dtype, np.dtype) and dtype.kind == "O" for dtype in dtypes):
        cells = np.asarray(X, object)
        X = np.where(np.frompyfunc(is_missing, 1, 1)(cells).astype(bool), np.nan, cells)
    X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name=name)
    if X.dtype.kind not in "biufO":
        raise ValueError(f"{name} holds {X.dtype} values. Convert them to numbers.")
    return X.astype(np.float64) if X.dtype == object else X


def _stored_values(chunk: Any) -> NDArray[Any]:
    """All cells of an array; or the entries of a sparse matrix, with one zero for the others."""
    if isinstance(chunk, np.ndarray):
        return np.asarray(chunk)
    return np.append(chunk.data, [0] * (chunk.nnz < chunk.shape[0] * chunk.shape[1]))
