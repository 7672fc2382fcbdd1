"""A CSV or TSV file as people save it: its delimiter, and which rows are the table."""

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

from rbmkit.cli.tables.header import judge, judge_by_model
from rbmkit.cli.tables.spelling import Spelling, is_number, tidy
from rbmkit.io.files import open_text

# In the order in which they win a tie: a comma may be a decimal mark, and the others are not.
DELIMITERS = "\t;|,"
GLANCED_LINES = 200
BOM = "\ufeff"
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """The user's options."""

    header: bool | None = None
    skip: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    encoding: str = "utf-8"
    array: str | None = None


def _delimiter(lines: list[str]) -> str:
    def agreement(delimiter: str) -> float:
        try:
            widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if row)
        except csv.Error:
            return 0
        width, n_rows = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return n_rows / widths.total() if width > 1 else 0

    scores = {delimiter: agreement(delimiter) for delimiter in DELIMITERS}
    best = max(scores.values())
    least = best if best == 1 else 0.75 * best
    return next(d for d in DELIMITERS if scores[d] >= least) if best else ","


class Sheet:
    """``cells`` has the table's rows, as places in ``typed`` and in the tidied ``texts``.

    ``records`` numbers those rows among all of the file's, and ``lines`` says where they end.
    The file is read once, as it may be a pipe.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.encoding, self.spelling = path, reading.encoding, Spelling(reading.missing)
        self.notes: list[str] = []
        self.names: list[str] | None = None
        places: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        self._rows: list[array[int]] = []
        lines = []
        for line, row in self._read(reading):
            self._rows.append(array("i", map(places.__getitem__, row)))
            lines.append(line)
        self.typed, self.texts = list(places), [tidy(text) for text in places]
        self._is_blank = np.array([not text for text in self.texts])
        self._all_lines = np.array(lines)
        self._find_table(reading.skip)

    def typed_rows(self) -> Iterator[list[str]]:
        """All of the file's, in the table or not."""
        return ([self.typed[cell] for cell in row] for row in self._rows)

    def _read(self, reading: Reading) -> Iterator[tuple[int, list[str]]]:
        line = 0
        try:
            with open_text(self.path, self.encoding, newline="") as file:
                first = file.readline()
                self.has_mark, first = first.startswith(BOM), first.removeprefix(BOM)
                self.line_end = "\r\n" if first.endswith("\r\n") else "\n"
                head = [first, *islice(file, GLANCED_LINES + reading.skip)]
                # Excel's own way to name the delimiter.
                stated = first.strip("\r\n")[4:5] if first.lower().startswith("sep=") else ""
                self.delimiter = reading.delimiter or stated or self._guess(head, reading)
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
                f"{self.path} has a broken quotation after line {line} ({error}). Mend it there, "
                "or name the --delimiter."
            ) from error

    def _guess(self, head: list[str], reading: Reading) -> str:
        lines = [line for line in head[reading.skip :] if line.strip()]
        delimiter = _delimiter(lines)
        if delimiter == "," and lines[1:] and all(is_number(line.strip()) for line in lines[1:]):
            if reading.decimal == ",":
                return ";"
            if "," not in lines[0] and any("," in line for line in lines):
                raise ValueError(
                    f"{self.path} could be one column with decimal commas, or several under a "
                    "title. Pass --decimal , or --delimiter ,."
                )
        return delimiter

    def _find_table(self, n_skipped: int) -> None:
        rows = self._rows
        is_filled = [~self._is_blank[np.asarray(row, np.intp)] for row in rows]
        used = [
            k for k, own in enumerate(is_filled) if own.any() and self._all_lines[k] > n_skipped
        ]
        if not used:
            raise ValueError(f"{self.path} is empty. Pass a file with a table in it.")
        width = max(Counter(len(rows[k]) for k in used).items(), key=lambda pair: pair[::-1])[0]
        self._trim(used, width, is_filled)
        if width == 1:
            # pandas writes a hole of a lone column as "".
            holes = (k for k in range(used[0], len(rows)) if rows[k] and not is_filled[k].any())
            used = sorted([*used, *holes])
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
                    f"others have {width}. Mend that line, --skip a title, or name another "
                    f"--delimiter than {self.delimiter!r}."
                )
        self.records = np.array(used)
        self.cells = np.zeros((len(used), width), np.min_scalar_type(len(self.typed)))
        for place, k in enumerate(used):
            self.cells[place, : min(len(rows[k]), width)] = rows[k][:width]
        if len(rows[used[0]]) < width and self._has_row_names():
            self.cells[0] = np.roll(self.cells[0], 1)

    def _has_row_names(self) -> bool:
        """R leaves out the heading of its row names. Other programs end rows with a delimiter."""
        firsts, lasts = self.cells[1:, 0], self.cells[1:, -1]
        return len(set(firsts)) == len(firsts) and 2 * self._is_blank[lasts].sum() < len(lasts)

    def _trim(self, used: list[int], width: int, is_filled: list[NDArray[np.bool_]]) -> None:
        """Drop titles from the front of ``used``, and remarks and totals from its end."""
        firsts = Counter(self._rows[k][0] for k in used)

        def lead(k: int) -> str:
            return self.texts[self._rows[k][0]]

        def is_lone_word(k: int) -> bool:
            is_alone = width > 1 and not is_filled[k][1:].any() and firsts[self._rows[k][0]] == 1
            return is_alone and not (is_number(lead(k)) or self.spelling.is_hole(lead(k)))

        def is_title(k: int) -> bool:
            n_cells = len(self._rows[k])
            is_comment = lead(k).startswith("# ") and (n_cells != width or width == 1)
            return (
                is_lone_word(k) or is_comment or (2 * n_cells <= width and not is_number(lead(k)))
            )

        def is_footer(k: int) -> bool:
            is_next_name = re.sub(r"\d+", "0", lead(k)) == re.sub(r"\d+", "0", lead(used[-2]))
            is_total = _TOTAL.fullmatch(lead(k)) and firsts[self._rows[k][0]] == 1
            return bool(is_total) or (is_lone_word(k) and not is_next_name)

        for end, is_outside in [(0, is_title), (-1, is_footer)]:
            while len(used) > 1 and is_outside(used[end]):
                line = self._all_lines[used.pop(end)]
                self.notes.append(f"Line {line} is no row of the table, and is skipped.")

    @property
    def lines(self) -> NDArray[np.intp]:
        return np.asarray(self._all_lines[self.records])

    @property
    def titles(self) -> list[str]:
        return self.names or [str(k + 1) for k in range(self.cells.shape[1])]

    def take_header(
        self, has_header: bool | None, names: Collection[str], labels: Collection[str]
    ) -> None:
        """``names`` and ``labels`` are those of a model."""
        first, rest = [self.texts[cell] for cell in self.cells[0]], self.cells[1:]
        if has_header is None:
            has_header = judge_by_model(first, names, labels, self.spelling)
        if has_header is None:
            below = [[self.texts[cell] for cell in np.unique(column)] for column in rest.T]
            has_header = judge(first, below, len(rest), self.spelling)
        if has_header is None:
            raise ValueError(
                f"The first row of {self.path} could be column names or data. Pass --header or "
                "--no-header."
            )
        if has_header:
            # Joined files repeat their header.
            is_data = (self.cells != self.cells[0]).any(axis=1) | all(map(is_number, first))
            is_data[0] = False
            self.names, self.cells, self.records = first, self.cells[is_data], self.records[is_data]
        if not len(self.cells):
            raise ValueError(f"{self.path} has column names and no rows. Pass a file with data.")
