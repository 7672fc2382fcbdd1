"""Guesses whether a table's ``first`` row is a header, from the values in ``columns`` below it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from rbmkit.cli.tables.cells import BOOLEANS
from rbmkit.io.notation import is_number, number

Row = list[str]
Columns = list[set[str]]
Texts = Collection[str]
# A column with this many rows for each distinct value is not expected to have a new value.
MIN_ROWS_PER_VALUE = 8


def _is_value(text: str) -> bool:
    return is_number(text) or (len(text) > 1 and text.lower() in BOOLEANS)


def _classify(text: str, below: Texts, n_rows: int) -> str:
    """An odd value is new among few values, whole among fractions, or far from the others."""
    others = [other for other in below if other != text]
    if not _is_value(text) and others and all(map(_is_value, others)):
        return "word over values"
    if text.lower() in {other.lower() for other in below}:
        return "seen"
    if not _is_value(text):
        return "new word"
    is_odd = n_rows >= MIN_ROWS_PER_VALUE * len(below)
    values = [x for other in below if (x := number(other.replace(",", "."), ".")) is not None]
    if n_rows >= MIN_ROWS_PER_VALUE and values and (value := number(text, ".")) is not None:
        is_odd |= not 2 * min(values) - max(values) <= value <= 2 * max(values) - min(values)
        is_odd |= text.isdecimal() and all(re.search("[.,]", other) for other in below)
    return "odd value" if is_odd else "new value"


def is_numbering(texts: Iterable[str]) -> bool:
    """Whether the texts count up from 0 or from 1."""
    found = list(texts)
    return any(found == [str(start + n) for n in range(len(found))] for start in (0, 1))


def guess(first: Row, columns: Columns, n_rows: int, names: Texts, labels: Texts) -> bool | None:
    """None if it could be either. A model's ``names`` and ``labels`` decide, if the row has any."""
    known = set(first) & set(names)
    numbers = list(filter(is_number, first))
    are_positions = all(x.isdecimal() and int(x) <= len(first) for x in known)
    if 2 * len(known) > len(names) and not are_positions:
        return True
    if (words := set(first) - {"", *numbers}) and words <= set(labels):
        return False
    count = Counter(_classify(*x, n_rows) for x in zip(first, columns, strict=True) if x[0])
    n_cells = count.total()
    counts_up = len(numbers) > 2 and is_numbering(numbers)
    years = [int(text) for text in numbers if re.fullmatch(r"(19|20)\d\d", text)]
    are_years = len(numbers) == len(years) > 1 and sorted(set(years)) in (years, years[::-1])
    # For a frame with no names, pandas writes nothing above the index, and then 0, 1, …
    is_pandas = first[:2] == ["", "0"] and is_numbering(first[1:]) and len(columns[0]) == n_rows
    if is_pandas or count["new word"] == n_cells:
        return True
    if counts_up and (count["odd value"] or 2 * count["seen"] < n_cells):
        return True
    if count["word over values"]:
        is_mostly_data = 2 * (count["seen"] + count["new value"]) > n_cells
        return None if is_mostly_data and not (counts_up or are_years) else True
    is_odd = count["new word"] > count["seen"] or 2 * count["odd value"] > n_cells
    return None if (is_odd or counts_up or are_years) and n_rows else False


def count_of_qualtrics(rows: Iterable[Iterable[str]]) -> int:
    """The header rows of a Qualtrics export, of which the last has the import IDs; or else 0."""
    has_ids = [any(text.startswith('{"ImportId"') for text in row) for row in rows]
    return has_ids.index(True) + 1 if any(has_ids) else 0


def is_second(first: Row, columns: Columns, n_rows: int, labels: Texts) -> bool:
    """Whether a row under the header has only new words, where its columns have no such thing."""
    pairs = [(text, below) for text, below in zip(first, columns, strict=True) if text]
    if any(_is_value(text) or text in below or text in labels for text, below in pairs):
        return False
    n_rare = sum(0 < MIN_ROWS_PER_VALUE * len(below) <= n_rows for _, below in pairs)
    return n_rare > 1 or any(2 * sum(map(_is_value, below)) > len(below) for _, below in pairs)
