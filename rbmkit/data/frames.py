"""pandas and polars frames, in and out. Neither is imported unless the user has brought one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Indices

# For some columns' numbers: rows, and the values to put there.
Fills = Mapping[int, tuple[Indices, NDArray[Any]]]


def library_of(X: Any) -> str | None:
    names = {kind.__module__.partition(".")[0] for kind in type(X).__mro__}
    is_frame = hasattr(type(X), "columns") and hasattr(type(X), "shape")
    return next(iter(names & {"pandas", "polars"}), None) if is_frame else None


def _kind(dtype: Any) -> str:
    if hasattr(dtype, "kind"):
        return str(dtype.kind)
    if dtype == import_module("polars").Boolean:
        return "b"
    return "i" if dtype.is_integer() else "f" if dtype.is_numeric() else "O"


def column_of(X: Any, number: int) -> tuple[NDArray[Any], tuple[Any, ...] | None]:
    """Its values, and the categories that its type declares."""
    if library_of(X) == "pandas":
        series = X.iloc[:, number]
        if series.dtype == "category":
            return series.to_numpy(object), tuple(series.cat.categories.tolist())
        # Floats would round large integers.
        has_nulls = series.dtype.kind in "iu" and series.hasnans
        return series.to_numpy(object) if has_nulls else np.asarray(series), None
    series = X.to_series(number)
    is_enum = isinstance(series.dtype, import_module("polars").Enum)
    has_nulls = series.dtype.is_integer() and series.has_nulls()
    values = np.array(series.to_list(), object) if has_nulls else series.to_numpy()
    return values, tuple(series.dtype.categories) if is_enum else None


@dataclass(frozen=True)
class Frame:
    """What a frame looked like. ``kinds`` has NumPy's letter for each column's type."""

    library: str
    names: tuple[Any, ...]
    kinds: str

    @classmethod
    def of(cls, X: Any) -> Self | None:
        if library := library_of(X):
            return cls(library, tuple(X.columns), "".join(map(_kind, X.dtypes)))
        return None

    @property
    def is_numeric(self) -> bool:
        return set(self.kinds) <= set("biuf")

    def build(self, columns: Sequence[NDArray[Any]], declared: Mapping[int, Sequence[Any]]) -> Any:
        module = import_module(self.library)
        if self.library == "polars":
            return module.DataFrame(
                module.Series(
                    name, values.tolist(), module.Enum(declared[k]) if k in declared else None
                )
                for k, (name, values) in enumerate(zip(self.names, columns, strict=True))
            )
        typed = {k: module.Categorical(columns[k], labels) for k, labels in declared.items()}
        return module.DataFrame(dict(enumerate(columns)) | typed).set_axis(list(self.names), axis=1)


def like(X: Any, values: NDArray[Any], names: Sequence[Any]) -> Any:
    """A frame with the library and the index of X."""
    if library_of(X) == "pandas":
        return import_module("pandas").DataFrame(values, X.index, list(names))
    return import_module("polars").DataFrame(values, list(map(str, names)), orient="row")


def filled(X: Any, fills: Fills) -> Any:
    """A copy, in which a column changes its type only if it cannot hold its new values."""
    if library_of(X) == "polars":
        return X.with_columns(_filled_polars(X.to_series(k), *fill) for k, fill in fills.items())
    result = X.copy()
    for number, fill in fills.items():
        result.isetitem(number, _filled_pandas(X.iloc[:, number], *fill))
    return result


def _filled_pandas(series: Any, rows: Indices, values: NDArray[Any]) -> Any:
    pandas, cells = import_module("pandas"), series.to_numpy(object, copy=True)
    known = (
        series.cat.categories if series.dtype == "category" else series.dropna().unique()
    ).tolist()
    if values.dtype == object:
        # A saved model knows an unusual label by its text.
        own = {str(label): label for label in known} | {label: label for label in known}
        values = np.fromiter((own.get(value, value) for value in values), object)
    elif series.dtype.kind == "b" or set(map(type, known)) == {bool}:
        values = values.astype(bool)
    cells[rows] = values
    if series.dtype == "category":
        labels = known + [label for label in dict.fromkeys(values.tolist()) if label not in known]
        return pandas.Categorical(cells, labels, series.cat.ordered)
    if series.dtype.kind not in "iuf" or values.dtype.kind in "iuf":
        with suppress(TypeError, ValueError):
            typed = pandas.array(cells, series.dtype)
            if series.dtype.kind == "f" or np.array_equal(typed[rows].astype(object), values):
                return pandas.Series(typed, series.index)
    return pandas.Series(cells, series.index).infer_objects()


def _filled_polars(series: Any, rows: Indices, values: NDArray[Any]) -> Any:
    cells = np.array(series.to_list(), object)
    cells[rows] = values
    plain = import_module("polars").Series(series.name, cells.tolist(), strict=False)
    typed = plain.cast(series.dtype, strict=False)
    is_same = series.dtype.is_float() and plain.dtype.is_numeric()
    return typed if is_same or typed.gather(rows).to_list() == values.tolist() else plain
