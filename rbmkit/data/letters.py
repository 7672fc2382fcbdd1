"""Whole sequences, in the forms in which users hold them."""

from typing import Any

import numpy as np

from rbmkit.io.alignments import SYMBOLS


def _strings(X: Any) -> list[str]:
    """The items of a list, an array or a series of one dimension, if all of them are text."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if not (is_flat and isinstance(next(iter(X), None), str)):
        return []
    rows = list(X)
    return rows if all(isinstance(row, str) for row in rows) else []


def _require_aligned(rows: list[str]) -> None:
    for number, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"Sequence {number + 1} has {len(row)} letters, and the first has {len(rows[0])}. "
                "Align the sequences first."
            )


def aligned_sequences(X: Any) -> list[str]:
    """The sequences, if X is a flat list of them; and else none. One letter is no sequence."""
    rows = _strings(X)
    if not (rows and len(rows[0]) > 1 and all(map(SYMBOLS.issuperset, rows))):
        return []
    _require_aligned(rows)
    return rows


def as_letters(X: Any) -> Any:
    """Any strings, in a list or in a single column, split into letters. Other X is kept."""
    is_column = getattr(X, "shape", ())[1:] == (1,) and hasattr(X, "__len__")
    if not (rows := _strings(np.asarray(X, object).ravel() if is_column else X)):
        return X
    _require_aligned(rows)
    return np.array([list(row) for row in rows], object)
