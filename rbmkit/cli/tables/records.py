"""What a text file and a workbook share: records of cells, and the options to read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol

from rbmkit.io.notation import SPREADSHEET_ERROR

# Only programs write these, and so they are no answers.
NO_ANSWERS = {"", "?", "NaN", "nan", "NaT", "NULL", "#N/A", "#NA", "<NA>", "\\N"}
# The next three sets are in lower case. These are missing among numbers, and in doubt among labels.
NO_NUMBERS = {"na", "n/a", "n.a.", "null", *map(str.lower, NO_ANSWERS)}
# These are labels among labels. Among numbers, the first are missing and the second in doubt.
LABELS_OR_MISSING = {".", "missing"}
LABELS_OR_ZERO = {"-", "--", "–", "—", "none", "nil"}
PLACEHOLDERS = NO_NUMBERS | LABELS_OR_MISSING | LABELS_OR_ZERO


@dataclass(frozen=True)
class ReadOptions:
    """The command-line options for reading a table."""

    header: bool | None = None
    skip: int = 0
    summaries: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    array: str | None = None

    def is_missing(self, text: str, column: str = "") -> bool:
        """Whether the text is missing in this column, whatever else that holds."""
        if not text or SPREADSHEET_ERROR.fullmatch(text):
            return True
        if not self.missing:
            return text in NO_ANSWERS
        return text in self.missing or f"{column}={text}" in self.missing

    def is_present(self, text: str, column: str = "") -> bool:
        """Whether the text is a value, whatever else its column holds."""
        return not (text.lower() in PLACEHOLDERS or self.is_missing(text, column))


class Fill(NamedTuple):
    """A value for one cell, and its spelling there.

    ``twin`` is a line on which the column has that value, if any. ``peers`` have other values.
    """

    line: int
    column: int
    value: Any
    text: str
    twin: int | None
    peers: Sequence[int]


class Records(Protocol):
    """``formulas`` and ``merged`` have the line and the column of such cells. None is filled."""

    delimiter: str
    formulas: set[tuple[int, int]]
    merged: set[tuple[int, int]]

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """For each record, the line on which it begins and the texts of its cells."""

    def write_back(self, fills: Sequence[Fill], file: IO[bytes]) -> None: ...
