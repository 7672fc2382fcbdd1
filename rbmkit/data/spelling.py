"""Lets a model that the command fitted take what ``pandas.read_csv`` makes of the same file."""

from collections.abc import Mapping, Sequence
from typing import Any

from rbmkit.data.columns import BLANK, Column
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.io import notation


def with_text_parsed(X: Any, columns: Sequence[Column], date_layouts: Mapping[str, str]) -> Any:
    """Text such as 24% or 3/6/2024 becomes a value. Any other is left for the encoder to name."""
    X = with_blanks_as_answers(X, columns)
    for k, (column, dtype) in enumerate(zip(columns, X.dtypes, strict=True)):
        if dtype.kind == "O" and set(getattr(dtype, "categories", [None])) != set(column.labels):
            cells = X.iloc[:, k].astype(object)
            texts = {x: " ".join(x.split()) for x in cells.unique() if isinstance(x, str)}
            if values := _values(texts, column, date_layouts.get(str(X.columns[k]))):
                X.isetitem(k, cells.where(~cells.isin(list(values)), cells.map(values)))
    return X


def with_blanks_as_answers(X: Any, columns: Sequence[Column]) -> Any:
    """A copy of the frame in which no tick box has a missing value."""
    X = X.copy(deep=False)
    for k, column in enumerate(columns):
        if column.is_tick_box:
            X.isetitem(k, X.iloc[:, k].astype(object).where(X.iloc[:, k].notna(), BLANK))
    return X


def middle_year(column: Column | None) -> int | None:
    """Of a column of dates. It tells the century of a year that is written with two digits."""
    if not (isinstance(column, OrdinalColumn) and column.clock and column.clock.kind == "date"):
        return None
    return int(column.clock.time_at((column.bins.lows[0] + column.bins.highs[-1]) / 2).year)


def _values(texts: dict[str, str], column: Column, layout: str | None) -> dict[str, Any]:
    errors = filter(notation.SPREADSHEET_ERROR.fullmatch, set(texts) - set(column.labels))
    values: dict[str, Any] = dict.fromkeys(errors)
    if layout:
        days = notation.parse_dates(texts.values(), layout, middle_year(column))
        return values | {raw: day for raw, day in zip(texts, days, strict=True) if day == day}
    if any(isinstance(label, str) for label in column.labels):
        return values
    return values | _numbers(texts, abs(getattr(column, "center", 0)))


def _numbers(texts: dict[str, str], scale: float) -> dict[str, float]:
    """Where the column does not show its decimal mark, the model's scale must."""
    mark = notation.decimal_mark(texts.values())
    if not mark and (unclear := list(filter(notation.is_ambiguous, texts.values()))):
        mark = notation.mark_by_scale(unclear, scale) if scale > 1 else None
        if not mark:
            return {}
    numbers = {raw: notation.number(text, mark or ".") for raw, text in texts.items()}
    return {raw: x for raw, x in numbers.items() if x is not None}
