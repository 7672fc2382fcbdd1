"""Lets a model that the command fitted take what ``pandas.read_csv`` makes of the same file."""

from collections.abc import Mapping
from typing import Any

from rbmkit.data.schema import Schema
from rbmkit.io import notation


def with_text_parsed(X: Any, schema: Schema, date_layouts: Mapping[str, str]) -> Any:
    """Text such as 24% or 3/6/2024 becomes a value. Any other is left for the encoder to name."""
    X = X.copy(deep=False)
    for k in (k for k, dtype in enumerate(X.dtypes) if dtype.kind == "O"):
        column, cells = schema.column(k), X.iloc[:, k].astype(object)
        texts = {x: " ".join(x.split()) for x in cells.unique() if isinstance(x, str)}
        if layout := date_layouts.get(str(X.columns[k])):
            days = zip(texts, notation.parse_dates(texts.values(), layout), strict=True)
            values = {raw: day for raw, day in days if day == day}
        else:
            is_text = any(isinstance(label, str) for label in column.labels)
            values = {} if is_text else _numbers(texts, abs(getattr(column, "center", 0)))
        errors = filter(notation.SPREADSHEET_ERROR.fullmatch, set(texts) - set(column.labels))
        if values := values | dict.fromkeys(errors):
            X.isetitem(k, cells.where(~cells.isin(list(values)), cells.map(values)))
    return X


def _numbers(texts: dict[str, str], scale: float) -> dict[str, float]:
    """Where the column does not show its decimal mark, the model's scale must."""
    mark = notation.decimal_mark(texts.values())
    if not mark and (unclear := list(filter(notation.is_ambiguous, texts.values()))):
        mark = notation.mark_by_scale(unclear, scale) if scale > 1 else None
        if not mark:
            return {}
    numbers = {raw: notation.number(text, mark or ".") for raw, text in texts.items()}
    return {raw: x for raw, x in numbers.items() if x is not None}
