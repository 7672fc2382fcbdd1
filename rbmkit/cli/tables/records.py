"""What a text file and a workbook share: records of cells, and the options to read them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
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

    def markers_of(self, column: str) -> set[str]:
        """The texts that --missing names for this column alone, as COLUMN=TEXT."""
        own = f"{column}="
        return {entry.removeprefix(own) for entry in self.missing if entry.startswith(own)}

    def markers(self, column: str) -> set[str]:
        """All that it names for this column. With none, the usual words are missing."""
        return self.markers_of(column) | {entry for entry in self.missing if not _is_pair(entry)}

    def check_columns(self, titles: Collection[str]) -> None:
        for entry in filter(_is_pair, self.missing):
            if not any(entry.startswith(f"{title}=") for title in titles):
                fault = f"--missing {entry!r} names no column"
                raise ValueError(f"{fault}. They are {list(titles)!r:.300}.")

    def is_missing(self, text: str, column: str = "") -> bool:
        """Whether the text is missing in this column, whatever else that holds."""
        if not text or SPREADSHEET_ERROR.fullmatch(text):
            return True
        return text in ((self.missing and self.markers(column)) or NO_ANSWERS)

    def is_present(self, text: str, column: str = "") -> bool:
        """Whether the text is a value, whatever else its column holds."""
        return not (text.lower() in PLACEHOLDERS or self.is_missing(text, column))


def _is_pair(entry: str) -> bool:
    """Whether it is COLUMN=TEXT, and not a text such as <=5."""
    return "=" in entry and not entry.startswith(("=", "<=", ">="))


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


@dataclass
class Structure:
    """What a workbook knows of its cells. A place is a line and a column.

    Attributes
    ----------
    locked : set
        The places that are never filled: formulas, merged cells and pictures.
    inputs : dict
        For the place of each formula, the columns of its own line that it reads.
    aggregates : set
        The lines with a formula over other lines of its own column.
    """

    locked: set[tuple[int, int]] = field(default_factory=set)
    inputs: dict[tuple[int, int], set[int]] = field(default_factory=dict)
    aggregates: set[int] = field(default_factory=set)


class Records(Protocol):
    delimiter: str
    structure: Structure

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """For each record, the line on which it begins and the texts of its cells."""

    def write_back(self, fills: Sequence[Fill], file: IO[bytes]) -> None: ...
