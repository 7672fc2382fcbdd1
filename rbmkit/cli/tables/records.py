"""Reads the records of a text file or a workbook: for each, its line number and its cells' text."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from rbmkit.cli.tables.cells import text_of
from rbmkit.io.files import reading_text
from rbmkit.io.notation import SPREADSHEET_ERROR, is_number

# The first wins a tie. The comma is last, since only it may also be a decimal mark.
DELIMITERS, SNIFFED_LINES = "\t;|,", 200
MISSING = {"na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "#na", "<na>", "\\n", "?"}
# These mark a missing value among numbers and dates. Those that are no words do among Booleans too.
MAYBE_MISSING = {"-", "--", "–", "—", ".", "none", "nil", "missing"}


@dataclass(frozen=True)
class ReadOptions:
    """The command-line options for reading a table."""

    header: bool | None = None
    skip: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    array: str | None = None

    def is_missing(self, text: str) -> bool:
        is_marker = text in self.missing if self.missing else text.lower() in MISSING
        return is_marker or not text or bool(SPREADSHEET_ERROR.fullmatch(text))

    def is_present(self, text: str) -> bool:
        """Whether the text would be a value even in a column of numbers."""
        return not self.is_missing(text) and bool(self.missing or text.lower() not in MAYBE_MISSING)


@dataclass
class Source:
    """Records, and what it takes to write them back. ``values`` has a workbook's, by their text."""

    records: Iterable[tuple[int, list[str]]] = ()
    delimiter: str = ","
    line_end: str = "\n"
    encoding: str = "utf-8"
    byte_order_mark: str = ""
    worksheet: Any = None
    values: dict[str, Any] = field(default_factory=dict)


def read_workbook(path: Path, options: ReadOptions) -> Source:
    """A formula is read as the result that the workbook has stored."""
    book = import_module("openpyxl").load_workbook(path, data_only=True)
    shown = [s for s in book.worksheets if s.sheet_state == "visible" and s.max_row > 1]
    tables = [s for s in shown if s.max_column > 1] or shown or book.worksheets
    if (name := options.sheet or (len(tables) == 1 and tables[0].title)) not in book.sheetnames:
        raise ValueError(f"{path} has the sheets {book.sheetnames}. Name one with --sheet.")

    def text(cell: Any) -> str:
        shown = text_of(value := cell.value, options.decimal or ".")
        shown = shown.upper() if isinstance(value, bool) else shown
        is_padded = shown.isdecimal() and not cell.number_format.strip("0")
        source.values[shown := shown.zfill(is_padded * len(cell.number_format))] = value
        return shown

    source = Source(worksheet=(sheet := book[name]))
    for merged in list(sheet.merged_cells):
        sheet.unmerge_cells(merged.coord)
        # Cells that are merged down a column show one value for all their rows.
        for place in merged.left if merged.min_col == merged.max_col else ():
            sheet.cell(*place, merged.start_cell.value)
    source.records = enumerate((list(map(text, row)) for row in sheet.iter_rows()), 1)
    return source


def read_text(path: Path, options: ReadOptions) -> Source:
    """The file is read only once, since it may be a pipe."""
    with reading_text(path, options.encoding) as file:
        lines, encoding = file.readlines() or [""], file.encoding
    mark = "\ufeff" * lines[0].startswith("\ufeff")
    lines[0] = first = lines[0].removeprefix(mark)
    # Excel names the delimiter in a first line such as "sep=;".
    stated = first.strip("\r\n")[4:5] if first.lower().startswith("sep=") else ""
    head = [line for line in lines[options.skip :][:SNIFFED_LINES] if line.strip()]
    delimiter = options.delimiter or stated or _guess_delimiter(head, path, options)
    line_end = "\r\n" if first.endswith("\r\n") else "\n"
    return Source(_split(lines, delimiter, path), delimiter, line_end, encoding, mark)


def _split(lines: list[str], delimiter: str, path: Path | None) -> Iterator[tuple[int, list[str]]]:
    """With no ``path`` to name in an error, it stops at a broken quotation."""
    is_space, line = delimiter == " ", 0
    # R's write.table puts a backslash before a quotation mark, where CSV doubles it.
    lines = [text.strip().replace('\\"', '""') + "\n" for text in lines] if is_space else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_space, strict=bool(path))
    try:
        yield from ((line := reader.line_num, row) for row in reader)
    except csv.Error as error:
        if path:
            fault = f"{path} has a broken quotation after line {line} ({error})"
            raise ValueError(f"{fault}. Correct it, or name the --delimiter.") from error


def _is_spaced(lines: list[str]) -> bool:
    """Whether spaces part columns, as NumPy and R write them, and not words or thousands."""
    rows = [row for _, row in _split(lines, " ", None) if not "".join(row).startswith("#")]
    if len(widths := set(map(len, rows[1:]))) != 1 or (width := widths.pop()) == 1:
        return False
    is_quoted = all('" ' in line for line in lines[1:])
    has_numbers = any(2 * sum(map(is_number, c)) > len(c) for c in zip(*rows[1:], strict=True))
    return (has_numbers or is_quoted) and 0 <= width - len(rows[0]) <= (width > 2 or is_quoted)


def _guess_delimiter(lines: list[str], path: Path, options: ReadOptions) -> str:
    """The delimiter under which most lines have the same number of cells, and more than one."""
    scores = {}
    for delimiter in DELIMITERS:
        widths = Counter(len(row) for _, row in _split(lines, delimiter, None) if row)
        width, n_rows = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        scores[delimiter] = n_rows / widths.total() if width > 1 else 0
    if (best := max(scores.values())) < 1 and _is_spaced(lines):
        return " "
    threshold = best if best == 1 else 0.75 * best
    delimiter = next(d for d in DELIMITERS if scores[d] >= threshold) if best else ","
    if delimiter == "," and lines[1:] and all(is_number(line.strip()) for line in lines[1:]):
        if options.decimal == ",":
            return ";"
        if "," not in lines[0] and any("," in line for line in lines):
            fault = f"{path} could be one column with decimal commas, or several under a title"
            raise ValueError(f'{fault}. Pass --decimal "," or --delimiter ",".')
    return delimiter
