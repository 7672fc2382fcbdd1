"""The schema of a model that was given by its parameters, and never fitted."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rbmkit.data.columns import Column, LabelColumn
from rbmkit.data.encoding import Encoding
from rbmkit.data.frames import Frame
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table

Labels = Collection[Any] | None
Categories = Sequence[Labels] | Mapping[Any, Labels]


def declared_schema(
    n_units: int, categories: Categories | None, data: Table | None, binarize: float | str
) -> Schema:
    """Columns with these ``categories``, or with those that ``data`` declares, or else bits."""
    frame = data.frame if data else None
    if categories is None and data and frame and data.shape[1] != n_units:
        declared = [data.column(k).declared for k in range(data.shape[1])]
        categories = declared if any(declared) else None
    if categories is None:
        if not data:
            return Schema(n_units, Encoding.for_setting(binarize))
        data.require_width(n_units, "visible units")
        return Schema.learn([data], "bernoulli", binarize)
    if isinstance(categories, Mapping):
        names = tuple(categories)
        categories = list(categories.values())
        if frame and frame.names != names:
            raise ValueError("data and categories name other columns. Give both the same order.")
        frame = frame or Frame("pandas", names, "O" * len(names))
    columns = _columns(categories, n_units)
    if data:
        data.require_width(len(columns), "columns in categories")
    return Schema(len(columns), Encoding.for_setting(binarize), columns, frame)


def _columns(categories: Sequence[Labels], n_units: int) -> tuple[Column, ...]:
    """Two labels have a unit each or, if the number of units says so, share a Bernoulli one."""
    if isinstance(categories, str) or not isinstance(categories, Collection):
        raise ValueError(
            "categories must list each column's labels. For an alignment, pass [alphabet] * length."
        )
    for number, own in enumerate(categories):
        if own is not None and not (isinstance(own, Collection) and 0 < len(set(own)) == len(own)):
            raise ValueError(
                f"categories has {own!r:.60} for column {number}. List each label once."
            )

    def column(labels: Labels, kind_of_two: str) -> Column:
        if labels is None:
            return LabelColumn("bernoulli", (0, 1))
        plain = tuple(x.item() if hasattr(x, "item") else x for x in labels)
        return LabelColumn(kind_of_two if len(plain) == 2 else "categorical", plain, True)

    for kind in ("bernoulli", "categorical"):
        columns = tuple(column(own, kind) for own in categories)
        if (total := sum(own.n_units for own in columns)) == n_units:
            return columns
    raise ValueError(
        f"The categories make {total} visible units, and the parameters have {n_units}. List every "
        "label of every column, a gap too."
    )
