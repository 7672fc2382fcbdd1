"""The way out: from values of units back to the user's own labels, scale and container."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.data import frames
from rbmkit.data.frames import Fills
from rbmkit.data.schema import Schema
from rbmkit.data.table import as_array
from rbmkit.units import Layer

# Separates the draws within bins from other uses of the same key.
_WITHIN_BINS = 0xB175
# For some columns of bins, what is added to the expectation in each row.
Shifts = Mapping[int, Floats]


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


def drawn_codes(schema: Schema, states: Floats, key: Key) -> Floats:
    """The codes of states of the units, with a number drawn from each ordinal column's bin."""
    codes = likeliest_codes(schema.layer, states)
    codes = codes.astype(np.float64) if schema.binned else codes
    for k, column in schema.binned.items():
        uniforms = np.random.default_rng(fold(fold(key, _WITHIN_BINS), k)).random(codes.shape[:-1])
        codes[..., k] = column.bins.draw_with_heaps(codes[..., k].astype(np.intp), uniforms)
        # Mean field may place a draw between two levels.
        is_shared = (own := states[..., schema.units(k)]).max(axis=-1) < 1
        codes[..., k][is_shared] = column.expectation(own[is_shared], is_interpolated=True)
    return codes


def best_codes(schema: Schema, means: Floats, is_interpolated: bool) -> Floats:
    """From the means of units to each label's likeliest code, and each number's expectation."""
    codes = likeliest_codes(schema.layer, means).astype(np.float64)
    for k in schema.binned:
        codes[..., k] = best_code(schema, k, means, is_interpolated)
    return codes


def best_code(schema: Schema, number: int, means: Floats, is_interpolated: bool) -> Floats:
    """The same for one column."""
    own = means[..., schema.units(number)]
    if column := schema.binned.get(number):
        if column.is_ordered:
            return column.expectation(own, is_interpolated)
        return np.asarray(np.take(column.bins.lows, own.argmax(axis=-1)))
    kind = schema.column(number).kind
    if kind in ("bernoulli", "gaussian"):
        return np.asarray(own[..., 0] if kind == "gaussian" else own[..., 0] > 0.5, np.float64)
    return np.asarray(own.argmax(axis=-1), np.float64)


def to_table(
    schema: Schema, states: Floats, key: Key, given: dict[int, NDArray[Any]] | None = None
) -> Any:
    """A table like the one that the model was fitted on. ``key`` draws numbers within their bins.

    ``given`` has the values of some columns by their numbers, which the units would round: one for
    all rows, or one for each.
    """
    frame = schema.frame
    codes = drawn_codes(schema, states, key)
    if not (schema.columns or frame):
        return schema.encoding.decode(codes)
    columns = [schema.column(k).decode(codes[:, k]) for k in range(schema.n_columns)]
    for number, value in (given or {}).items():
        columns[number] = np.resize(value, len(codes))
    if not frame:
        # Floats would round the integers that are counted from an origin.
        is_numeric = all(values.dtype != object for values in columns) and not any(
            column.origin for column in schema.binned.values()
        )
        return np.stack(columns, axis=1, dtype=np.float64 if is_numeric else object)
    for number, kind in enumerate(frame.kinds):
        if schema.column(number).encoding and kind in "biu" and not (columns[number] % 1).any():
            columns[number] = columns[number].astype(bool if kind == "b" else np.int64)
    declared = {k: column.labels for k, column in enumerate(schema.columns) if column.is_declared}
    typed = {k for k, column in enumerate(schema.columns) if column.labels or k in schema.binned}
    # A given float comes back as it was, even to a column of float32.
    typed -= {k for k, value in (given or {}).items() if value.dtype.kind == "f"}
    return frame.build(columns, declared, typed)


def column_means(
    schema: Schema,
    means: Floats,
    is_interpolated: bool,
    known: Mapping[int, Floats],
    shifts: Shifts,
) -> Floats:
    """From the means of units to a probability for each category, and a mean for each number.

    ``known`` has numbers that are certain, by column, with NaN for the others.
    """
    parts = []
    for k, column in enumerate(schema.columns):
        own = means[:, schema.units(k)]
        if k in schema.binned and not column.categories:
            mean = (binned := schema.binned[k]).expectation(own, is_interpolated)
            mean = binned.within_range(mean + shifts.get(k, 0))
            mean = np.where(np.isnan(known[k]), mean, known[k]) if k in known else mean
            own = mean[:, None] + float(binned.origin)
        parts.append(column.decode(own) if column.is_continuous else own)
    return np.hstack(parts, dtype=means.dtype) if parts else means


def mean_names(schema: Schema, names: list[Any]) -> list[Any]:
    """From the names of columns to those of `column_means`."""
    columns = map(schema.column, range(len(names)))
    return _names(names, [() if c.kind == "bernoulli" else c.categories for c in columns])


def unit_names(schema: Schema, names: list[Any]) -> list[Any]:
    """From the names of columns to those of units: one for each label, or for each bin."""
    columns = map(schema.column, range(len(names)))
    labels = [() if column.kind == "bernoulli" else column.labels for column in columns]
    for k, column in schema.binned.items():
        labels[k] = column.bin_names()
    return _names(names, labels)


def _names(names: list[Any], labels: list[tuple[Any, ...]]) -> list[Any]:
    pairs = zip(names, labels, strict=True)
    return [x for name, own in pairs for x in [f"{name}={label}" for label in own] or [name]]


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
        if result.dtype.kind in "Mm":
            values = values.astype(result.dtype)
        elif values.dtype == object or result.dtype.kind in "US":
            result = result.astype(object, copy=False)
        elif result.dtype.kind in "biu" and (values.astype(result.dtype) != values).any():
            result = result.astype(np.float64)
        result[rows, number] = values
    return result
