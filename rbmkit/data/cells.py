"""The user's table as columns of any values: numbers, text and holes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

from rbmkit.backends._kernels import Kernels
from rbmkit.core.params import Floats, Indices
from rbmkit.data import frames

MISSING = -1


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(value, Real | Decimal) and value != value


def with_nan(objects: NDArray[Any]) -> NDArray[Any]:
    """NaN in the place of None, pandas' NA and their like."""
    return np.where(np.frompyfunc(_is_missing, 1, 1)(objects).astype(bool), np.nan, objects)


def has_missing(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "fO" and any(map(_is_missing, values.ravel().tolist()))


def title_of(X: Any, number: int) -> str:
    return repr(X.columns[number]) if frames.library_of(X) else str(number)


@dataclass(frozen=True, eq=False)
class Series:
    """One column. ``title`` names it in messages, and ``declared`` is its type's own categories."""

    title: str
    values: NDArray[Any]
    declared: tuple[Any, ...] | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        is_text = any(part.values.dtype.kind not in "biuf" for part in parts)
        values = np.concatenate([p.values for p in parts], dtype=object if is_text else None)
        return parts[0] if len(parts) == 1 else cls(parts[0].title, values, parts[0].declared)

    @cached_property
    def distinct(self) -> tuple[list[Any], Indices]:
        """The values in order, as Python's own objects, and each cell's place among them."""
        if self.values.dtype.kind in "biuf":
            numbers, places = np.unique(self.values, return_inverse=True)
            found = numbers.tolist()
        else:
            found, places = self._distinct_objects()
        labels = _plain([value for value in found if not _is_missing(value)])
        order = {label: place for place, label in enumerate(labels)}
        return labels, np.array([MISSING if _is_missing(v) else order[v] for v in found])[places]

    def _distinct_objects(self) -> tuple[list[Any], Indices]:
        cells = self.values.tolist()
        for kind in set(map(type, cells)):
            if not issubclass(kind, Hashable):
                raise TypeError(
                    f"{self.title} holds a {kind.__name__}. Each cell of the argument must be a "
                    "string or a number."
                )
        places = {value: place for place, value in enumerate(dict.fromkeys(cells))}
        return list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))

    @cached_property
    def is_numeric(self) -> bool:
        if self.values.dtype.kind in "biuf":
            return True
        return all(isinstance(label, Real | Decimal) for label in self.distinct[0])

    def numbers(self) -> Floats:
        if not self.is_numeric:
            text = next(x for x in self.distinct[0] if not isinstance(x, Real | Decimal))
            raise ValueError(
                f"{self.title} must hold numbers, but has {text!r}. Replace that by a number, or "
                "by NaN if it is missing."
            )
        if self.values.dtype.kind in "biuf":
            values = self.values.astype(np.float64)
        else:
            values = np.array([*self.distinct[0], np.nan], np.float64)[self.distinct[1]]
        if np.isinf(values).any():
            raise ValueError(
                f"{self.title} contains infinity in row {np.isinf(values).argmax()}. Replace it by "
                "a number, or by NaN if it is missing."
            )
        return values


def _plain(values: list[Any]) -> list[Any]:
    """Sorted, with no NumPy scalars. Whole floats are integers that stood beside holes."""
    labels = [value.item() if isinstance(value, np.generic) else value for value in values]
    if all(
        isinstance(label, float) and label.is_integer() and abs(label) < 2**53 for label in labels
    ):
        labels = [int(label) for label in labels]
    return sorted(labels, key=lambda x: (0, x) if isinstance(x, Real) else (1, str(x)))


def as_array(X: Any) -> Any:
    """Lists may mix text and numbers, which NumPy would all turn into text."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X
    array = np.asarray(X)
    return np.asarray(X, object) if array.dtype.kind in "US" else array


class Cells:
    """A checked two-dimensional input."""

    def __init__(self, X: Any, kernels: Kernels, name: str = "X") -> None:
        self._name, self.kernels = name, kernels
        if not frames.library_of(X) or 0 in X.shape:
            X = as_array(X)
            checked = check_array(X, "csc", dtype=None, ensure_all_finite=False, input_name=name)
            X = X if isinstance(X, np.ma.MaskedArray) else checked
        self._X, self.shape = X, X.shape
        self.is_float32 = getattr(X, "dtype", None) == np.float32

    def take(self, index: Indices) -> "Cells":
        return Cells(_safe_indexing(self._X, index), self.kernels, self._name)

    def title(self, number: int) -> str:
        return f"Column {title_of(self._X, number)} of {self._name}"

    def column(self, number: int) -> Series:
        values, declared = self._values(number)
        if values.dtype.kind in "Mmc" or values.ndim > 1:
            kind = values.dtype if values.ndim == 1 else "nested"
            raise ValueError(
                f"{self.title(number)} holds {kind} values. Drop it, or turn it into "
                "numbers or categories."
            )
        return Series(self.title(number), values, declared)

    def _values(self, number: int) -> tuple[NDArray[Any], tuple[Any, ...] | None]:
        if frames.library_of(self._X):
            return frames.column_of(self._X, number)
        if sparse.issparse(self._X):
            return self._X[:, [number]].toarray()[:, 0], None
        values = self._X[:, number]
        if np.ma.is_masked(values):
            values = values.astype(float if values.dtype.kind in "iuf" else object).filled(np.nan)
        return np.asarray(values), None
