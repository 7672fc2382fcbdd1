"""The way out: from values of units back to the user's own labels, scale and container."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rbmkit.core.params import Floats
from rbmkit.data import frames
from rbmkit.data.frames import Fills
from rbmkit.data.schema import Schema
from rbmkit.data.table import as_array
from rbmkit.units import Layer


def likeliest_codes(layer: Layer, means: Floats) -> Floats:
    """From the means of units to the likeliest level of each column, or a continuous one's mean."""
    if layer.is_binary:
        return (means > 0.5).astype(np.float32)
    is_best = means == np.repeat(np.maximum.reduceat(means, layer.starts, -1), layer.sizes, -1)
    best_units = np.where(is_best, np.arange(layer.n_units), layer.n_units)
    levels = np.minimum.reduceat(best_units, layer.starts, -1) - layer.starts
    firsts = means[..., layer.starts]
    numbers = np.where(layer.is_continuous[layer.starts], firsts, firsts > 0.5)
    return np.where(layer.columns_of("categorical"), levels, numbers)


def to_table(schema: Schema, states: Floats, given: dict[int, Any] | None = None) -> Any:
    """A table like the one that the model was fitted on.

    ``given`` has the values of constant columns by their numbers, which float32 would round.
    """
    frame, codes = schema.frame, likeliest_codes(schema.layer, states)
    if not (schema.columns or frame):
        return schema.encoding.decode(codes)
    columns = [schema.column(k).decode(codes[:, k]) for k in range(schema.n_columns)]
    for number, value in (given or {}).items():
        columns[number] = np.full(len(codes), float(value))
    if not frame:
        is_numeric = all(values.dtype != object for values in columns)
        return np.stack(columns, axis=1, dtype=np.float64 if is_numeric else object)
    for number, kind in enumerate(frame.kinds):
        if schema.column(number).encoding and kind in "biu" and not (columns[number] % 1).any():
            columns[number] = columns[number].astype(bool if kind == "b" else np.int64)
    declared = {k: column.labels for k, column in enumerate(schema.columns) if column.is_declared}
    return frame.build(columns, declared)


def unstandardize(schema: Schema, means: Floats) -> Floats:
    """Put the means of continuous units on the user's scale, in place. Probabilities stay."""
    for column, start in zip(schema.columns, schema.layer.starts, strict=False):
        if column.is_continuous:
            means[:, start] = column.decode(means[:, start])
    return means


def unit_names(schema: Schema, names: list[Any]) -> list[Any]:
    """From the names of columns to those of units. A categorical column has one for each label."""
    return [
        f"{name}={label}" if schema.column(k).kind == "categorical" else name
        for k, name in enumerate(names)
        for label in schema.column(k).labels[: schema.column(k).n_units] or [None]
    ]


def filled(X: Any, fills: Fills) -> Any:
    """A copy of X, whose dtype widens only if it cannot hold the new values."""
    if frames.is_frame(X := frames.converted(X)):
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
