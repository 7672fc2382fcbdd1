"""How well each column is filled: on cells that are hidden for the purpose, beside a constant."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.data.columns import Column
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.ordinal.hiding import are_absurd
from rbmkit.data.schema import Schema
from rbmkit.data.series import Series
from rbmkit.estimators.density import ConditionalModel
from rbmkit.estimators.inspection import schema_of, table_of

HEADER = ("column", "cells", "error", "model", "mean or mode")
# A column is filled no better than by a constant if its error is at least this share of that one's.
NO_BETTER = 0.97
WORSE = 1.25
HIDDEN_SHARE = 0.1
MAX_ROWS = 3000
MAX_NAMED = 20
# A fitted model is tried on about this many rows, for which a short table is used several times.
TRIED_ROWS = 400


@dataclass(frozen=True)
class FillQuality:
    """The ``error`` is the RMSE of a number, or the share of wrong labels.

    ``baseline`` is the error of the column's mean or mode. For times both are in seconds.
    """

    column: str
    cells: int
    measure: str
    error: float
    baseline: float

    def row(self) -> tuple[str, ...]:
        """The cells under `HEADER`."""
        errors = [self.error, self.baseline]
        if self.measure == "wrong":
            texts = [f"{x:.0%}" for x in errors]
        elif self.measure == "RMSE":
            texts = [f"{x:,.0f}" if 1000 <= x < 1e12 else f"{x:.3g}" for x in errors]
        else:
            texts = [_duration(x) for x in errors]
        return self.column, f"{self.cells:,}", self.measure.removesuffix(" in seconds"), *texts


def _duration(seconds: float) -> str:
    units = {"days": timedelta(1), "hours": timedelta(hours=1), "minutes": timedelta(minutes=1)}
    counts = {name: seconds / unit.total_seconds() for name, unit in units.items()}
    return next(
        (f"{x:.4g} {name}" for name, x in counts.items() if x >= 2), f"{seconds:.3g} seconds"
    )


def verdict(found: list[FillQuality]) -> str:
    """Sentences that name the columns which a constant fills as well, or better."""
    weak = [own for own in found if own.error >= NO_BETTER * own.baseline > 0]
    worse = [own for own in weak if own.error > WORSE * own.baseline]
    groups = {"little or no better": [own for own in weak if own not in worse], "worse": worse}
    return " ".join(
        f"The model does {words} than that for {_names(own)}."
        for words, own in groups.items()
        if own
    )


def _names(found: list[FillQuality]) -> str:
    more = f" and {len(found) - MAX_NAMED} more" * (len(found) > MAX_NAMED)
    return ", ".join(repr(own.column) for own in found[:MAX_NAMED]) + more


def hide_cells(schema: Schema, X: Any, seed: int, turn: int = 0) -> NDArray[np.bool_]:
    """Choose `HIDDEN_SHARE` of each column's observed cells, among at most `MAX_ROWS` rows.

    Each ``turn`` chooses other cells.
    """
    is_observed = np.array(pd.notna(X))
    rng = np.random.default_rng(seed)
    is_observed[rng.permutation(len(is_observed))[MAX_ROWS:]] = False
    is_observed[:, [k for k, column in enumerate(schema.columns) if column.is_tick_box]] = False
    is_hidden = np.zeros_like(is_observed)
    for number, own in enumerate(is_observed.T):
        n_cells = int(HIDDEN_SHARE * own.sum())
        is_hidden[rng.permutation(np.flatnonzero(own))[turn * n_cells :][:n_cells], number] = True
    return is_hidden


def without(X: Any, is_hidden: NDArray[np.bool_]) -> Any:
    if isinstance(X, pd.DataFrame):
        # Plain Booleans have no missing value.
        kinds = {name: "boolean" for name in X if X[name].dtype == bool}
        return X.astype(kinds).mask(is_hidden)
    return np.where(is_hidden, np.nan, X)


def fill_quality(
    model: ConditionalModel, X: Any, is_hidden: NDArray[np.bool_]
) -> list[FillQuality]:
    """Fill the hidden cells of X, which is an array or a pandas frame."""
    return list(_by_column(model, X, is_hidden)) if is_hidden.any() else []


def quality_in_turns(model: ConditionalModel, X: Any, seed: int) -> list[FillQuality]:
    """The same for a model that is already fitted, which lets the cells be hidden in turns."""
    turns: dict[str, list[FillQuality]] = {}
    for turn in range(min(ceil(TRIED_ROWS / len(X)), round(1 / HIDDEN_SHARE))):
        for own in fill_quality(model, X, hide_cells(schema_of(model), X, seed, turn)):
            turns.setdefault(own.column, []).append(own)
    return list(map(_pooled, turns.values()))


def _pooled(turns: list[FillQuality]) -> FillQuality:
    power = 1 if turns[0].measure == "wrong" else 2
    errors = np.array([(own.error, own.baseline) for own in turns])
    error, baseline = (np.mean(errors**power, axis=0) ** (1 / power)).tolist()
    return replace(turns[0], cells=sum(own.cells for own in turns), error=error, baseline=baseline)


def _by_column(
    model: ConditionalModel, X: Any, is_hidden: NDArray[np.bool_]
) -> Iterator[FillQuality]:
    schema = schema_of(model)
    rows = np.flatnonzero(is_hidden.any(axis=1))
    holed = without(X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows], is_hidden[rows])
    whole, filled = (table_of(model, table) for table in (X, model.impute(holed)))
    for k in np.flatnonzero(is_hidden.any(axis=0)).tolist():
        column = schema.column(k)
        own = is_hidden[:, k]
        truth, fills = (values_of(column, table.column(k)) for table in (whole, filled))
        others = truth[~own & ~np.isnan(truth)]
        truth = truth[own]
        fills = fills[own[rows]]
        if is_number(column):
            is_time = isinstance(column, OrdinalColumn) and column.clock
            measure = "RMSE in seconds" if is_time else "RMSE"
            low, high = _sane_range(np.r_[truth, others])
            guesses = fills, others.clip(low, high).mean()
            errors = [np.sqrt(np.mean((x - truth.clip(low, high)) ** 2)) for x in guesses]
        else:
            values, counts = np.unique(others, return_counts=True)
            measure = "wrong"
            errors = [np.mean(x != truth) for x in (fills, values[counts.argmax()])]
        name = str(schema.names[k] if schema.names else k + 1)
        yield FillQuality(name, len(truth), measure, *map(float, errors))


def _sane_range(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """An outlier would decide both errors, so it counts as the nearest other value."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[~are_absurd(distinct, counts.astype(float))][[0, -1]]


def is_number(column: Column) -> bool:
    return column.is_continuous or (isinstance(column, OrdinalColumn) and column.is_ordered)


def values_of(column: Column, series: Series) -> NDArray[np.float64]:
    """Numbers as they are, times in seconds, labels by their index, and bits. NaN is missing."""
    if column.is_continuous:
        return np.asarray(series.numbers(), np.float64)
    codes = np.asarray(column.encode(series, unknown_as_missing=True), np.float64)
    if isinstance(column, OrdinalColumn):
        return codes * column.clock.unit / 1e6 if column.clock else codes
    return np.where(series.factorized[1] < 0, np.nan, codes.round())
