"""Guesses whether the first row of a table is a header, by comparing it with the rows below."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from rbmkit.cli.tables.cells import BOOLEANS, MissingMarkers, is_number, number

# A column with this many rows for each distinct value is not expected to have a new value.
MIN_ROWS_PER_VALUE = 8


def _is_value(text: str) -> bool:
    return is_number(text) or (len(text) > 1 and text.lower() in BOOLEANS)


def _is_outlier(text: str, below: Collection[str], n_rows: int) -> bool:
    """Whether a number is an outlier: new among few values, whole among fractions, or far off."""
    if n_rows >= MIN_ROWS_PER_VALUE * len(below):
        return True
    value, values = number(text, "."), [number(other.replace(",", "."), ".") for other in below]
    if n_rows < MIN_ROWS_PER_VALUE or value is None or None in values:
        return False
    low, *_, high = sorted(2 * [other for other in values if other is not None])
    is_far = not 2 * low - high <= value <= 2 * high - low
    return is_far or (text.isdecimal() and all(re.search("[.,]", other) for other in below))


def _classify(text: str, below: Collection[str], n_rows: int) -> str:
    """Classify a cell of the first row against the distinct, non-missing texts ``below`` it."""
    others = [other for other in below if other != text]
    if not _is_value(text) and others and all(map(_is_value, others)):
        return "word over values"
    if text.lower() in {other.lower() for other in below}:
        return "seen"
    if not _is_value(text):
        return "new word"
    return "odd value" if _is_outlier(text, below, n_rows) else "new value"


def is_numbering(texts: Iterable[str]) -> bool:
    """Whether the texts count up from 0 or from 1."""
    found = list(texts)
    return any(found == [str(start + n) for n in range(len(found))] for start in (0, 1))


def guess_header_by_model(
    first: list[str], names: Collection[str], labels: Collection[str], markers: MissingMarkers
) -> bool | None:
    """True if the row has a model's column names, False if it has its labels, and else None.

    Small whole numbers could be names or values, so they decide nothing.
    """
    found = set(first) & set(names)
    are_small = all(text.isdecimal() and int(text) <= len(first) for text in found)
    if 2 * len(found) > len(names) and not are_small:
        return True
    words = {text for text in first if not (is_number(text) or markers.is_missing(text))}
    return False if words and words <= set(labels) else None


def guess_header(
    first: list[str], columns: list[list[str]], n_rows: int, markers: MissingMarkers
) -> bool | None:
    """Whether ``first`` is a header, or None if it could be either.

    ``columns`` has the distinct texts of each column in the ``n_rows`` rows below it.
    """

    def is_filled(text: str) -> bool:
        return not (markers.is_missing(text) or markers.may_be_missing(text))

    count = Counter(
        _classify(text, set(filter(is_filled, below)), n_rows)
        for text, below in zip(first, columns, strict=True)
        if is_filled(text)
    )
    n_cells, numbers = count.total(), list(filter(is_number, first))
    counts_up = len(numbers) > 2 and is_numbering(numbers)
    # For a frame with no names, pandas writes nothing above the index, and then 0, 1, …
    is_pandas = first[:2] == ["", "0"] and is_numbering(first[1:]) and len(columns[0]) == n_rows
    if is_pandas or count["new word"] == n_cells:
        return True
    if counts_up and (count["odd value"] or 2 * count["seen"] < n_cells):
        return True
    if count["word over values"]:
        is_mostly_data = 2 * (count["seen"] + count["new value"]) > n_cells and not counts_up
        return None if is_mostly_data else True
    is_odd = count["new word"] > count["seen"] or 2 * count["odd value"] > n_cells or counts_up
    return None if is_odd and n_rows else False
