"""Reads a CSV or TSV file: detects its delimiter, and tells the table from titles and totals."""

import csv
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rbmkit.cli.tables.cells import MissingMarkers, is_number, normalize
from rbmkit.cli.tables.header import guess_header, guess_header_by_model
from rbmkit.io.files import open_text

# The first wins a tie. The comma is last, since only it may also be a decimal mark.
DELIMITERS = "\t;|,"
SNIFFED_LINES = 200
BOM = "\ufeff"
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """The command-line options for reading a table."""

    header: bool | None = None
    skip: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    encoding: str = "utf-8"
    array: str | None = None


def _delimiter(lines: list[str]) -> str:
    """The delimiter under which most lines have the same number of cells, and more than one."""

    def agreement(delimiter: str) -> float:
        try:
            widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if row)
        except csv.Error:
            return 0
        width, n_rows = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return n_rows / widths.total() if width > 1 else 0

    scores = {delimiter: agreement(delimiter) for delimiter in DELIMITERS}
    best = max(scores.values())
    threshold = best if best == 1 else 0.75 * best
    return next(d for d in DELIMITERS if scores[d] >= threshold) if best else ","


class CsvFile:
    """The cells of a delimited text file, which is read only once because it may be a pipe.

    ``raw`` lists the file's distinct cell texts, and ``texts`` the same after `normalize`.
    ``cells`` is the table as rows × columns of indices into both. ``records`` has each row's index
    among all records of the file, and ``lines`` the number of the line on which it ends. ``notes``
    collects messages for the user.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.encoding = path, options.encoding
        self.markers = MissingMarkers(options.missing)
        self.notes: list[str] = []
        self.names: list[str] | None = None
        positions: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self._rows: list[array[int]] = []
        lines = []
        for line, row in self._read(options):
            self._rows.append(array("i", map(positions.__getitem__, row)))
            lines.append(line)
        self.raw, self.texts = list(positions), [normalize(text) for text in positions]
        self._is_blank = np.array([not text for text in self.texts])
        self._all_lines = np.array(lines)
        self._find_table(options.skip)

    def raw_rows(self) -> Iterator[list[str]]:
        """Every record of the file as it was written, whether it is part of the table or not."""
        return ([self.raw[cell] for cell in row] for row in self._rows)

    def _read(self, options: ReadOptions) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and cells of each record, and note the file's dialect."""
        line = 0
        try:
            with open_text(self.path, self.encoding, newline="") as file:
                first = file.readline()
                self.has_bom, first = first.startswith(BOM), first.removeprefix(BOM)
                self.line_end = "\r\n" if first.endswith("\r\n") else "\n"
                head = [first, *islice(file, SNIFFED_LINES + options.skip)]
                # Excel names the delimiter in a first line such as "sep=;".
                stated = first.strip("\r\n")[4:5] if first.lower().startswith("sep=") else ""
                self.delimiter = options.delimiter or stated or self._guess(head, options)
                reader = csv.reader(chain(head, file), delimiter=self.delimiter, strict=True)
                for row in reader:
                    yield (line := reader.line_num), row
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.encoding.upper()} text. Save it as CSV UTF-8, or name "
                "its encoding, as in --encoding cp1252."
            ) from error
        except csv.Error as error:
            raise ValueError(
                f"{self.path} has a broken quotation after line {line} ({error}). Correct it, "
                "or name the --delimiter."
            ) from error

    def _guess(self, head: list[str], options: ReadOptions) -> str:
        """Detect the delimiter, but do not split one column of numbers at its decimal commas."""
        lines = [line for line in head[options.skip :] if line.strip()]
        delimiter = _delimiter(lines)
        if delimiter == "," and lines[1:] and all(is_number(line.strip()) for line in lines[1:]):
            if options.decimal == ",":
                return ";"
            if "," not in lines[0] and any("," in line for line in lines):
                raise ValueError(
                    f"{self.path} could be one column with decimal commas, or several under a "
                    "title. Pass --decimal , or --delimiter ,."
                )
        return delimiter

    def _find_table(self, n_skipped: int) -> None:
        """Set ``cells`` and ``records`` to the rows of the table, and check their widths."""
        rows = self._rows
        is_filled = [~self._is_blank[np.asarray(row, np.intp)] for row in rows]
        used = [k for k, n in enumerate(self._all_lines) if n > n_skipped and is_filled[k].any()]
        if not used:
            raise ValueError(f"{self.path} is empty. Pass a file with a table in it.")
        width = max(Counter(len(rows[k]) for k in used).items(), key=lambda pair: pair[::-1])[0]
        self._trim(used, width, is_filled)
        if width == 1:
            # In a table of one column, pandas writes a missing value as "".
            missing = (k for k in range(used[0], len(rows)) if rows[k] and not is_filled[k].any())
            used = sorted([*used, *missing])
        left_out = sorted(set(range(used[0], used[-1])) - set(used))
        if blank := [k for k in left_out if rows[k][1:] or width == 1]:
            self.notes.append(
                f"Empty rows are skipped: {len(blank):,}, from line "
                f"{self._all_lines[blank[0]]} on. Write NA in such a row to keep it."
            )
        may_be_short = not any(is_number(self.texts[cell]) for cell in rows[used[0]])
        for k in used:
            if is_filled[k][width:].any() or len(rows[k]) < width - (may_be_short and k == used[0]):
                raise ValueError(
                    f"Line {self._all_lines[k]} of {self.path} has {len(rows[k])} cells, where "
                    f"others have {width}. Correct that line, --skip a title, or name a "
                    f"--delimiter other than {self.delimiter!r}."
                )
        self.records = np.array(used)
        self.cells = np.zeros((len(used), width), np.min_scalar_type(len(self.raw)))
        for place, k in enumerate(used):
            self.cells[place, : min(len(rows[k]), width)] = rows[k][:width]
        if len(rows[used[0]]) < width and self._has_row_names():
            self.cells[0] = np.roll(self.cells[0], 1)

    def _has_row_names(self) -> bool:
        """Whether a header that is one cell short lacks its first cell, and not its last.

        R writes no heading above its row names. Other programs end each row with a delimiter.
        """
        firsts, lasts = self.cells[1:, 0], self.cells[1:, -1]
        return len(set(firsts)) == len(firsts) and 2 * self._is_blank[lasts].sum() < len(lasts)

    def _trim(self, used: list[int], width: int, is_filled: list[NDArray[np.bool_]]) -> None:
        """Drop titles from the start of ``used``, and footnotes and totals from its end."""
        firsts = Counter(self._rows[k][0] for k in used)

        def lead(k: int) -> str:
            return self.texts[self._rows[k][0]]

        def is_lone_word(k: int) -> bool:
            is_alone = width > 1 and not is_filled[k][1:].any() and firsts[self._rows[k][0]] == 1
            return is_alone and not (is_number(lead(k)) or self.markers.is_missing(lead(k)))

        def is_title(k: int) -> bool:
            n_cells = len(self._rows[k])
            is_comment = lead(k).startswith("# ") and (n_cells != width or width == 1)
            is_short = 2 * n_cells <= width and not is_number(lead(k))
            return is_lone_word(k) or is_comment or is_short

        def is_footer(k: int) -> bool:
            is_next_name = re.sub(r"\d+", "0", lead(k)) == re.sub(r"\d+", "0", lead(used[-2]))
            is_total = _TOTAL.fullmatch(lead(k)) and firsts[self._rows[k][0]] == 1
            return bool(is_total) or (is_lone_word(k) and not is_next_name)

        for end, is_outside in [(0, is_title), (-1, is_footer)]:
            while len(used) > 1 and is_outside(used[end]):
                line = self._all_lines[used.pop(end)]
                self.notes.append(f"Line {line} is not a row of the table, and is skipped.")

    @property
    def lines(self) -> NDArray[np.intp]:
        return np.asarray(self._all_lines[self.records])

    @property
    def titles(self) -> list[str]:
        """The column names or, with no header, the columns' numbers from 1."""
        return self.names or [str(k + 1) for k in range(self.cells.shape[1])]

    def take_header(
        self, has_header: bool | None, names: Collection[str], labels: Collection[str]
    ) -> None:
        """Move the first row to ``self.names`` if it is a header, which is guessed if not given.

        ``names`` and ``labels`` are a model's column names and categories, which help the guess.
        """
        first, rest = [self.texts[cell] for cell in self.cells[0]], self.cells[1:]
        if has_header is None:
            has_header = guess_header_by_model(first, names, labels, self.markers)
        if has_header is None:
            below = [[self.texts[cell] for cell in np.unique(column)] for column in rest.T]
            has_header = guess_header(first, below, len(rest), self.markers)
        if has_header is None:
            raise ValueError(
                f"The first row of {self.path} could be column names or data. Pass --header or "
                "--no-header."
            )
        if has_header:
            # Concatenated files repeat their header.
            is_data = (self.cells != self.cells[0]).any(axis=1) | all(map(is_number, first))
            is_data[0] = False
            self.names, self.cells, self.records = first, self.cells[is_data], self.records[is_data]
        if not len(self.cells):
            raise ValueError(f"{self.path} has column names and no rows. Pass a file with data.")
