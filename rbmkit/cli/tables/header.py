"""Whether the first row of a table names its columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from rbmkit.cli.tables.spelling import TRUTHS, Spelling, is_number, number

# With this many rows to each of its values, a column is not expected to have one more.
LEAST_ROWS_TO_JUDGE = 8


def _is_value(text: str) -> bool:
    return is_number(text) or (len(text) > 1 and text.lower() in TRUTHS)


def _is_unlike(text: str, below: Collection[str], n_rows: int) -> bool:
    """A number that is new among few, whole among fractions, or far outside the others' range."""
    if n_rows >= LEAST_ROWS_TO_JUDGE * len(below):
        return True
    value, values = number(text, "."), [number(other.replace(",", "."), ".") for other in below]
    if n_rows < LEAST_ROWS_TO_JUDGE or value is None or None in values:
        return False
    low, *_, high = sorted(2 * [other for other in values if other is not None])
    is_far = not 2 * low - high <= value <= 2 * high - low
    return is_far or (text.isdecimal() and all(re.search("[.,]", other) for other in below))


def _standing(text: str, below: Collection[str], n_rows: int) -> str:
    """How a cell of the first row stands to the filled ones below it."""
    others = [other for other in below if other != text]
    if not _is_value(text) and others and all(map(_is_value, others)):
        return "word over values"
    if text.lower() in {other.lower() for other in below}:
        return "seen"
    if not _is_value(text):
        return "new word"
    return "odd value" if _is_unlike(text, below, n_rows) else "new value"


def is_numbering(texts: Iterable[str]) -> bool:
    found = list(texts)
    return any(found == [str(start + n) for n in range(len(found))] for start in (0, 1))


def judge_by_model(
    first: list[str], names: Collection[str], labels: Collection[str], spelling: Spelling
) -> bool | None:
    """By whether the row has a model's names or its labels. Small numbers could be either."""
    found = set(first) & set(names)
    are_small = all(text.isdecimal() and int(text) <= len(first) for text in found)
    if 2 * len(found) > len(names) and not are_small:
        return True
    words = {text for text in first if not (is_number(text) or spelling.is_hole(text))}
    return False if words and words <= set(labels) else None


def judge(
    first: list[str], columns: list[list[str]], n_rows: int, spelling: Spelling
) -> bool | None:
    """None if it could be either. ``columns`` has the texts of the ``n_rows`` other rows."""

    def is_filled(text: str) -> bool:
        return not (spelling.is_hole(text) or spelling.is_loose_hole(text))

    count = Counter(
        _standing(text, set(filter(is_filled, below)), n_rows)
        for text, below in zip(first, columns, strict=True)
        if is_filled(text)
    )
    n_cells, numbers = count.total(), list(filter(is_number, first))
    counts_up = len(numbers) > 2 and is_numbering(numbers)
    # What pandas writes for a frame with no names: nothing above the index, and then 0, 1, …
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
