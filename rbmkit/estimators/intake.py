"""From the arguments of ``fit`` to the rows that it trains on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from rbmkit.backends._kernels import Kernels
from rbmkit.data import Data
from rbmkit.estimators.frames import Frame
from rbmkit.estimators.reader import Reader
from rbmkit.estimators.schema import Opened, Schema, open_new
from rbmkit.estimators.weights import check_weights
from rbmkit.params import Floats, Indices

# Up to this many rows, whole weights are written out as repeats and the rows are sorted. A table of
# counts then gives the very model of its rows in any order, where larger ones give a like one.
MAX_SORTED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Intake:
    schema: Schema
    reader: Reader
    weights: Floats | None
    order: Indices | None
    validation: Reader | None

    def data(self, base_rates: Floats) -> Data:
        data = Data.of(self.reader, self.weights, base_rates)
        return data if self.order is None else replace(data, subset=self.order)


def check_columns(
    estimator: Any, n_columns: int, fitted: Frame | None, X: Any, table: Opened
) -> None:
    """That X has the columns of the first fit. scikit-learn checks only names that are strings."""
    if (
        type(X) is np.ndarray
        and not hasattr(estimator, "feature_names_in_")
        and table.shape[1] == n_columns
    ):
        return
    frame, names = Frame.of(X), fitted.names if fitted else ()
    is_reordered = frame and frame.names != names and set(frame.names) == set(names)
    fact = ""
    if frame and is_reordered and len(frame.names) == len(names):
        found, wanted = next((a, b) for a, b in zip(frame.names, names, strict=True) if a != b)
        fact = f"Column {found!r} stands where {wanted!r} stood. Put the columns back in order."
    try:
        validate_data(estimator, X, reset=False, skip_check_array=True)
    except ValueError as error:
        raise ValueError(f"{error}{fact}") from None
    if fact:
        raise ValueError(fact)


def open_beside(estimator: Any, schema: Schema, X: Any, kernels: Kernels, name: str) -> Opened:
    table = schema.open(X, kernels, name)
    if name != "X" and table.shape[1] != schema.n_columns:
        raise ValueError(
            f"{name} has {table.shape[1]} columns, but the model has {schema.n_columns}. Give the "
            "columns that it is fitted on."
        )
    check_columns(estimator, schema.n_columns, schema.frame, X, table)
    return table


def take_in(
    estimator: Any,
    given: Mapping[str, Any],
    old: Schema | None,
    X: Any,
    sample_weight: ArrayLike | None,
    X_val: Any,
    kernels: Kernels,
    open_ended: bool,
) -> Intake:
    visible, binarize = given["visible"], given["binarize"]
    if old:
        table = open_beside(estimator, old, X, kernels, "X")
        old.check_settings(visible, binarize)
    else:
        table = open_new(X, visible, binarize, kernels)
        validate_data(estimator, X, skip_check_array=True)
    weights = check_weights(sample_weight, table.shape[0])
    if (
        weights is not None
        and weights.sum() <= MAX_SORTED_ROWS
        and not open_ended
        and not (weights % 1).any()
    ):
        table, weights = table.take(np.repeat(np.arange(len(weights)), weights.astype(int))), None
    schema = old or Schema.learn([table], Frame.of(X), visible, binarize)
    reader = schema.read(table, is_new=old is not None)
    weights, order = _without_blank_rows(reader, weights), None
    if reader.shape[0] <= MAX_SORTED_ROWS and weights is None and not open_ended:
        contents = [row.tobytes() for k in reader.parts() for row in reader.inputs(k)]
        order = np.array(sorted(range(len(contents)), key=contents.__getitem__))
    if X_val is None:
        return Intake(schema, reader, weights, order, None)
    validation = open_beside(estimator, schema, X_val, kernels, "X_val")
    return Intake(schema, reader, weights, order, schema.read(validation, forgives=True))


def _without_blank_rows(reader: Reader, weights: Floats | None) -> Floats | None:
    """A row of nothing but holes has the likelihood 1 in every model."""
    if not reader.has_holes:
        return weights
    is_used = reader.map(lambda part: np.asarray(~np.isnan(reader.values(part)).all(axis=1)))
    used = is_used if weights is None else is_used * weights
    if not used.any():
        raise ValueError("Every cell of X is missing. Pass some rows that hold values.")
    return weights if is_used.all() else used
