"""How a model reads its columns, in words."""

from typing import Any

import numpy as np

from rbmkit.backends.threads import kernels_for
from rbmkit.data import chunks
from rbmkit.data.columns import Column
from rbmkit.data.schema import Schema

SHOWN_LABELS = 8
# More columns of one kind than these are described as one.
MAX_ALIKE = 30


def _values(column: Column) -> str:
    if column.kind == "gaussian":
        return f"mean {column.center:.4g}, spread {column.spread:.4g}"
    if encoding := column.encoding:
        if encoding.cut is not None:
            return f"on above {encoding.cut:g}"
        return f"{encoding.off:g} as off and {encoding.on:g} as on"
    n_more = len(column.labels) - SHOWN_LABELS
    return " | ".join(map(str, column.labels[:SHOWN_LABELS])) + f" and {n_more} more" * (n_more > 0)


def describe_columns(schema: Schema, X: Any) -> list[dict[str, Any]]:
    """With the number of holes that each has in X."""
    holes = np.zeros(schema.n_columns, int)
    for piece in chunks.pieces(X) if chunks.is_outsized(X) else [X]:
        reader = schema.read(schema.open(piece, kernels_for(None)), is_new=False)
        holes += sum(reader.gaps(part).sum(axis=0) for part in reader.parts() if reader.has_missing)
    names: Any = schema.names or range(1, schema.n_columns + 1)
    if not schema.columns and schema.n_columns > MAX_ALIKE:
        names, holes = [f"all {schema.n_columns:,}"], holes.sum(keepdims=True)
    return [
        {
            "name": str(name),
            "type": schema.column(k).kind,
            "values": _values(schema.column(k)),
            "missing": int(holes[k]),
        }
        for k, name in enumerate(names)
    ]
