"""From rows of units back to the user's own labels, scale and container."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rbmkit.core.params import Floats
from rbmkit.data import frames
from rbmkit.data.cells import as_array
from rbmkit.data.frames import Fills
from rbmkit.data.schema import Schema
from rbmkit.units import Layer


def codes_of(units: Layer, means: Floats) -> Floats:
    """For each column, its likeliest level; or a Gaussian one's mean."""
    if units.is_binary:
        return (means > 0.5).astype(np.float32)
    is_best = means == np.repeat(np.maximum.reduceat(means, units.starts, -1), units.sizes, -1)
    places = np.where(is_best, np.arange(units.n_units), units.n_units)
    levels, own = (
        np.minimum.reduceat(places, units.starts, -1) - units.starts,
        means[..., units.starts],
    )
    numbers = np.where(units.columns_of("gaussian"), own, own > 0.5)
    return np.where(units.columns_of("categorical"), levels, numbers)


def table_of(schema: Schema, states: Floats, exact: dict[int, Any] | None = None) -> Any:
    """A table like the one that the model was fitted on. ``exact`` has values for whole columns."""
    frame, codes = schema.frame, codes_of(schema.units, states)
    if not (schema.columns or frame):
        return schema.encoding.decode(codes)
    columns = [schema.column(k).values(codes[:, k]) for k in range(schema.n_columns)]
    for number, value in (exact or {}).items():
        columns[number] = np.full(len(codes), float(value))
    if not frame:
        is_numeric = all(values.dtype != object for values in columns)
        return np.stack(columns, axis=1, dtype=np.float64 if is_numeric else object)
    for number, kind in enumerate(frame.kinds):
        if schema.column(number).encoding and kind in "biu" and not (columns[number] % 1).any():
            columns[number] = columns[number].astype(bool if kind == "b" else np.int64)
    declared = {k: column.labels for k, column in enumerate(schema.columns) if column.is_declared}
    return frame.build(columns, declared)


def means_on_scale(schema: Schema, means: Floats) -> Floats:
    """Gaussian units go to the user's scale. Probabilities stay what they are."""
    for column, start in zip(schema.columns, schema.units.starts, strict=False):
        if column.kind == "gaussian":
            means[:, start] = column.values(means[:, start])
    return means


def unit_names(schema: Schema, names: list[Any]) -> list[Any]:
    """A categorical column gives one for each label."""
    return [
        f"{name}={label}" if schema.column(k).kind == "categorical" else name
        for k, name in enumerate(names)
        for label in schema.column(k).labels[: schema.column(k).n_units] or [None]
    ]


def filled(X: Any, fills: Fills) -> Any:
    """A copy of X, whose type widens only if it cannot hold the new values."""
    if frames.library_of(X):
        return frames.filled(X, fills)
    if sparse.issparse(X):
        changed = X.tolil(copy=True)
        for number, (rows, values) in fills.items():
            changed[rows, [number] * len(rows)] = values
        return changed.asformat(X.format)
    result: NDArray[Any] = np.array(as_array(X))
    for number, (rows, values) in fills.items():
        if values.dtype == object or result.dtype.kind in "US":
            result = result.astype(object, copy=False)
        elif result.dtype.kind in "biu" and (values.astype(result.dtype) != values).any():
            result = result.astype(np.float64)
        result[rows, number] = values
    return result
