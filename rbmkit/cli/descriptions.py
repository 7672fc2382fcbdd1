"""How a model reads its columns, in words."""

from typing import Any

import numpy as np

from rbmkit.backends.threads import kernels_for
from rbmkit.data import chunks
from rbmkit.data.alphabets import is_alignment
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table

# More columns of one kind than these are described as one.
MAX_ALIKE = 30


def describe_columns(schema: Schema, X: Any) -> list[dict[str, Any]]:
    """The name, type and values of each column, and its number of missing values in X."""
    missing = np.zeros(schema.n_columns, int)
    for rows in chunks.in_chunks(X):
        dataset = schema.encode(Table(rows, kernels_for(None)), check_scale=False)
        missing += sum(
            dataset.empty_cells(c).sum(0) for c in dataset.chunks() if dataset.has_missing
        )
    names: Any = schema.names or range(1, schema.n_columns + 1)
    if (not schema.columns or is_alignment(schema)) and schema.n_columns > MAX_ALIKE:
        names = [f"all {schema.n_columns:,}"]
        missing = missing.sum(keepdims=True)
    return [
        {
            "name": str(name),
            "type": schema.column(k).kind,
            "values": schema.column(k).describe(),
            "missing": int(missing[k]),
        }
        for k, name in enumerate(names)
    ]
