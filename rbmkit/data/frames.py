"""pandas and polars data frames. Neither library is imported unless the user has brought a frame.

narwhals recognises frames and describes polars' dtypes. pandas columns are read and written by
pandas, to keep what narwhals does not: their exact dtypes and labels, and names that are not text.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from importlib import import_module
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    is_dask_dataframe,
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_pyarrow_table,
)
from numpy.typing import NDArray

from rbmkit.core.params import Indices
from rbmkit.data.focus import Focus
from rbmkit.data.letters import aligned_sequences
from rbmkit.data.series import parsed_label

# For the numbers of some columns: the rows to fill, and the values to put there.
Fills = Mapping[int, tuple[Indices, NDArray[Any]]]
# The name under which a `Frame` lists the dtype of an ordered categorical.
ORDERED = "ordered"


def is_frame(X: Any) -> bool:
    return is_pandas_dataframe(X) or is_polars_dataframe(X)


def converted(X: Any) -> Any:
    """A pyarrow table, a Dask data frame or sequences as a pandas frame. Other X is kept."""
    if is_pyarrow_table(X):
        return X.to_pandas(integer_object_nulls=True)
    if sequences := aligned_sequences(X):
        index = X.index if is_pandas_series(X) else None
        return import_module("rbmkit.data.residues").frame_of_sequences(sequences, index)
    is_lazy: bool = is_dask_dataframe(X)
    return X.compute() if is_lazy else X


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
    # NumPy has no time zones.
    as_objects = has_nulls or getattr(dtype, "time_zone", None)
    values = np.array(series.to_list(), object) if as_objects else series.to_native().to_numpy()
    # A polars Categorical declares nothing: its categories are shared with other columns.
    return values, tuple(dtype.categories) if isinstance(dtype, nw.Enum) else None


def _pandas_name(dtype: Any) -> str:
    return ORDERED if getattr(dtype, "ordered", False) else str(dtype)


def _polars_name(dtype: Any) -> str:
    """The name of its class, and then any arguments, with spaces between."""
    arguments = (getattr(dtype, x, None) for x in ("time_unit", "time_zone", "precision", "scale"))
    return " ".join([dtype.base_type().__name__, *(str(x) for x in arguments if x is not None)])


def _as_polars(series: Any, name: str) -> Any:
    """In the dtype that `_polars_name` has named, if that holds the values."""
    polars = import_module("polars")
    (class_name, *arguments) = name.split()
    dtype = getattr(polars, class_name, None)
    if not (isinstance(dtype, type) and issubclass(dtype, polars.DataType)):
        return series
    with suppress(TypeError, ValueError):
        typed = _cast_polars(series, dtype(*(int(x) if x.isdigit() else x for x in arguments)))
        return series if typed is None else typed
    return series


def _cast_polars(series: Any, dtype: Any) -> Any:
    """None if the dtype cannot hold the values. A float may round them."""
    with suppress(import_module("polars").exceptions.PolarsError):
        typed = series.cast(dtype)
        is_close = series.dtype.is_numeric() and (dtype.is_float() or dtype.is_decimal())
        if is_close or typed.to_list() == series.to_list():
            return typed
    return None


def _as_pandas(values: NDArray[Any], name: str) -> Any:
    series = import_module("pandas").Series(values)
    # pandas cannot make an Arrow type with arguments of its name.
    with suppress(TypeError, ValueError, OverflowError, ImportError, NotImplementedError):
        if found := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)\[pyarrow]", name):
            kind = getattr(import_module("pyarrow"), found[1])(int(found[2]), int(found[3]))
            decimals = series.map(lambda x: round(Decimal(str(x)), kind.scale))
            return decimals.astype(import_module("pandas").ArrowDtype(kind))
        typed = series.astype(name)
        if typed.dtype.kind in "fMm" or typed.tolist() == series.tolist():
            return typed
    return series


@dataclass(frozen=True)
class Frame:
    """The library and the column names of a frame. ``kinds`` has NumPy's letter for each dtype.

    ``dtypes`` has their names, and is empty in a model that the first release has saved. An
    alignment has a ``focus``.
    """

    library: str
    names: tuple[Any, ...]
    kinds: str
    dtypes: tuple[str, ...] = ()
    focus: Focus | None = None

    @classmethod
    def of(cls, X: Any) -> Self | None:
        if is_pandas_dataframe(X):
            kinds = "".join(dtype.kind for dtype in X.dtypes)
            dtypes = tuple(map(_pandas_name, X.dtypes))
            return cls("pandas", tuple(X.columns), kinds, dtypes, Focus.of_frame(X))
        if is_polars_dataframe(X):
            schema = nw.from_native(X).schema
            kinds = "".join(map(_kind, schema.dtypes()))
            return cls("polars", tuple(schema), kinds, tuple(map(_polars_name, X.dtypes)))
        return None

    def build(
        self,
        columns: Sequence[NDArray[Any]],
        declared: Mapping[int, Sequence[Any]],
        typed: Collection[int] = (),
    ) -> Any:
        """A new frame of these columns. ``declared`` has the categories of some, by number.

        Those whose numbers are in ``typed`` get the dtypes of this frame.
        """
        module = import_module(self.library)
        dtypes = {k: name for k, name in enumerate(self.dtypes) if k in typed and k not in declared}
        if self.library == "polars":
            enums = {k: module.Enum(labels) for k, labels in declared.items()}
            series = [
                module.Series(name, values.tolist(), enums.get(k))
                for k, (name, values) in enumerate(zip(self.names, columns, strict=True))
            ]
            cast = {k: _as_polars(series[k], name) for k, name in dtypes.items()}
            return module.DataFrame([cast.get(k, own) for k, own in enumerate(series)])
        cast = {k: _as_pandas(columns[k], name) for k, name in dtypes.items()}
        for k, labels in declared.items():
            cast[k] = module.Categorical(columns[k], labels, self.dtypes[k : k + 1] == (ORDERED,))
        return module.DataFrame(dict(enumerate(columns)) | cast).set_axis(list(self.names), axis=1)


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


def _numbers_like(values: NDArray[Any], known: list[Any]) -> NDArray[Any]:
    """As decimals beside decimals; and rounded beside integers that a float would change."""
    if values.dtype.kind not in "iuf" or not known:
        return values
    if all(isinstance(x, Decimal) for x in known):
        return np.array([Decimal(str(x)) for x in values.tolist()])
    if values.dtype.kind == "f" and any(isinstance(x, int) and float(x) != x for x in known):
        return np.array([round(x) for x in values.tolist()])
    return values


def _filled_pandas(series: Any, rows: Indices, values: NDArray[Any]) -> Any:
    pandas = import_module("pandas")
    cells = series.to_numpy(object, copy=True)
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
    cells[rows] = values = _numbers_like(values, known)
    if series.dtype == "category":
        labels = known + [label for label in dict.fromkeys(values.tolist()) if label not in known]
        return pandas.Categorical(cells, labels, series.cat.ordered)
    if series.dtype.kind not in "iuf" or values.dtype.kind in "iuf":
        with suppress(TypeError, ValueError, OverflowError):
            typed = pandas.array(cells, series.dtype)
            if series.dtype.kind in "fMm" or np.array_equal(typed[rows].astype(object), values):
                return pandas.Series(typed, series.index)
    return pandas.Series(cells, series.index).infer_objects()


def _filled_polars(series: Any, rows: Indices, values: NDArray[Any]) -> Any:
    polars = import_module("polars")
    known = series.drop_nulls().unique().to_list()
    values = _typed_like(values, known) if values.dtype == object else _numbers_like(values, known)
    new = _cast_polars(polars.Series(values.tolist(), strict=False), series.dtype)
    if new is None or series.dtype == polars.Null:
        cells = np.array(series.to_list(), object)
        cells[rows] = values
        return polars.Series(series.name, cells.tolist(), strict=False)
    order = np.arange(len(series))
    order[rows] = len(series) + np.arange(len(rows))
    return polars.concat([series, new.alias(series.name)]).gather(order)
