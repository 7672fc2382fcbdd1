"""Sequences in the forms in which users hold them."""

from typing import Any

import numpy as np


def as_letters(X: Any) -> Any:
    """Whole sequences, in a list or in a single column, split into letters. Other X is kept."""
    shape = getattr(X, "shape", (0,))
    if shape[1:] not in [(), (1,)] or not hasattr(X, "__len__"):
        return X
    rows = list(np.asarray(X, object).ravel() if shape[1:] else X)
    if not rows or not all(isinstance(row, str) for row in rows):
        return X
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"Sequence {number + 1} has {len(row)} letters, and the first has {len(rows[0])}. "
                "Align the sequences first."
            )
    return np.array([list(row) for row in rows], object)
