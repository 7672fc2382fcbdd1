"""pandas and polars data frames. Neither library is imported unless the user has brought a frame.

narwhals recognises frames and describes polars' dtypes. pandas columns are read and written by
pandas, to keep what narwhals does not: their exact dtypes and labels, and names that are not text.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_dask_dataframe,
    is_pandas_dataframe,
    is_polars_dataframe,
    is_pyarrow_table,
)
from numpy.typing import NDArray

from rbmkit.core.params import Indices
from rbmkit.data.series import parsed_label

# For the numbers of some columns: the rows to fill, and the values to put there.
Fills = Mapping[int, tuple[Indices, NDArray[Any]]]


def is_frame(X: Any) -> bool:
    return is_pandas_dataframe(X) or is_polars_dataframe(X)


def converted(X: Any) -> Any:
    """A pyarrow table or a Dask data frame as a pandas frame, and anything else as it is."""
    if is_pyarrow_table(X):
        return X.to_pandas(integer_object_nulls=True)
    return X.compute() if is_dask_dataframe(X) else X  # type: ignore[no-untyped-call]


def _kind(dtype: nw.dtypes.DType) -> str:
    if dtype == nw.Boolean:
        return "b"
    return "i" if dtype.is_integer() else "f" if dtype.is_numeric() else "O"


def column_of(X: Any, number: int) -> tuple[NDArray[Any], tuple[Any, ...] | None]:
    """The values of one column, and the categories that its dtype declares, if it does."""
    # Integers beside a null are read as objects, since floats would round the large ones.
    if is_pandas_dataframe(X):
        if (series := X.iloc[:, number]).dtype == "category":
            labels = series.cat.categories.tolist()
            return np.fromiter([*labels, None], object)[series.cat.codes], tuple(labels)
        has_nulls = series.dtype.kind in "iu" and series.hasnans
        return series.to_numpy(object) if has_nulls else np.asarray(series), None
    series = nw.from_native(X.to_series(number), series_only=True)
    has_nulls = (dtype := series.dtype).is_integer() and series.null_count()
    values = np.array(series.to_list(), object) if has_nulls else series.to_native().to_numpy()
    # A polars Categorical declares nothing: its categories are shared with other columns.
    return values, tuple(dtype.categories) if isinstance(dtype, nw.Enum) else None


@dataclass(frozen=True)
class Frame:
    """The library and the column names of a frame. ``kinds`` has NumPy's letter for each dtype."""

    library: str
    names: tuple[Any, ...]
    kinds: str

    @classmethod
    def of(cls, X: Any) -> Self | None:
        if is_pandas_dataframe(X):
            return cls("pandas", tuple(X.columns), "".join(dtype.kind for dtype in X.dtypes))
        if is_polars_dataframe(X):
            schema = nw.from_native(X).schema
            return cls("polars", tuple(schema), "".join(map(_kind, schema.dtypes())))
        return None

    def build(self, columns: Sequence[NDArray[Any]], declared: Mapping[int, Sequence[Any]]) -> Any:
        """A new frame of these columns. ``declared`` has the categories of some, by number."""
        module = import_module(self.library)
        if self.library == "polars":
            enums = {self.names[k]: module.Enum(labels) for k, labels in declared.items()}
            lists = [values.tolist() for values in columns]
            return module.DataFrame(lists, self.names, schema_overrides=enums, orient="col")
        typed = {k: module.Categorical(columns[k], labels) for k, labels in declared.items()}
        return module.DataFrame(dict(enumerate(columns)) | typed).set_axis(list(self.names), axis=1)


def like(X: Any, values: NDArray[Any], names: Sequence[Any]) -> Any:
    """A frame of ``values`` with the library and the index of X."""
    if is_pandas_dataframe(X):
        return nw.get_native_namespace(X).DataFrame(values, X.index, list(names))
    return nw.from_numpy(values, list(map(str, names)), backend="polars").to_native()


def filled(X: Any, fills: Fills) -> Any:
    """A copy of X, in which a column changes its dtype only if it cannot hold its new values."""
    if is_polars_dataframe(X):
        return X.with_columns(_filled_polars(X.to_series(k), *fill) for k, fill in fills.items())
    result = X.copy()
    for number, fill in fills.items():
        result.isetitem(number, _filled_pandas(X.iloc[:, number], *fill))
    return result


def _typed_like(labels: NDArray[Any], known: list[Any]) -> NDArray[Any]:
    """Labels such as "TRUE" and "07030" as Booleans or numbers, if a column's values are those."""
    if not known or not all(isinstance(value, int | float) for value in known):
        return labels
    parsed = [parsed_label(label) for label in labels]
    return np.array(parsed) if all(isinstance(x, int | float) for x in parsed) else labels


def _filled_pandas(series: Any, rows: Indices, values: NDArray[Any]) -> Any:
    pandas, cells = import_module("pandas"), series.to_numpy(object, copy=True)
    known = (
        series.cat.categories if series.dtype == "category" else series.dropna().unique()
    ).tolist()
    if values.dtype == object:
        # A model file keeps a label that JSON has no type for as its text.
        own = {str(label): label for label in known} | {label: label for label in known}
        values = _typed_like(
            np.fromiter((own.get(value, value) for value in values), object), known
        )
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
    if values.dtype == object:
        values = _typed_like(values, series.drop_nulls().unique().to_list())
    cells[rows] = values
    plain = import_module("polars").Series(series.name, cells.tolist(), strict=False)
    typed = plain.cast(series.dtype, strict=False)
    is_same = series.dtype.is_float() and plain.dtype.is_numeric()
    return typed if is_same or typed.gather(rows).to_list() == values.tolist() else plain
