"""A CSV or TSV file as people save it: which rows are the table, and which names the columns."""

import csv
import gzip
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.cli.spelling import TRUTHS, Spelling, is_number, tidy

# In the order in which they win a tie: a comma may be a decimal mark, and the others are not.
DELIMITERS = "\t;|,"
GLANCED_LINES = 200
LEAST_ROWS_TO_JUDGE = 8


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
    return next(d for d in DELIMITERS if scores[d] >= 0.75 * best) if best else ","


class Sheet:
    """``cells`` has the table's rows, as places in ``typed`` and in the tidied ``texts``.

    ``records`` numbers those rows among all of the file's, and ``lines`` says where they end.
    """

    def __init__(
        self, path: Path, delimiter: str | None, encoding: str, spelling: Spelling
    ) -> None:
        self.path, self._encoding, self.spelling = path, encoding, spelling
        self.delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter or ""
        self.notes: list[str] = []
        self.names: list[str] | None = None
        places: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        rows, lines = [], []
        for line, row in self.raw_rows():
            rows.append(array("i", map(places.__getitem__, row)))
            lines.append(line)
        self.typed, self.texts = list(places), [tidy(text) for text in places]
        self._is_blank = np.array([not text for text in self.texts])
        self._all_lines = np.array(lines)
        self._find_table(rows)

    def raw_rows(self) -> Iterator[tuple[int, list[str]]]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        line = 0
        try:
            with opener(self.path, "rt", encoding=self._encoding, newline="") as file:
                head = list(islice(file, GLANCED_LINES))
                # Excel's own way to name the delimiter.
                stated = (
                    head[0].strip("\r\n")[4:] if head and head[0].lower().startswith("sep=") else ""
                )
                self.delimiter = self.delimiter or stated[:1] or _delimiter(head)
                if len(self.delimiter) != 1:
                    raise ValueError("--delimiter must be one character, or 'tab'.")
                self.line_end = "\r\n" if head and head[0].endswith("\r\n") else "\n"
                reader = csv.reader(chain(head, file), delimiter=self.delimiter, strict=True)
                for row in reader:
                    yield (line := reader.line_num), row
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self._encoding.removesuffix('-sig').upper()} text. Save it "
                "as CSV UTF-8, or name its encoding, as in --encoding cp1252."
            ) from error
        except csv.Error as error:
            raise ValueError(
                f"{self.path} has a broken quotation after line {line} ({error}). Mend it there."
            ) from error

    def _find_table(self, rows: list["array[int]"]) -> None:
        is_filled = [~self._is_blank[np.asarray(row, np.intp)] for row in rows]
        used = [number for number, filled in enumerate(is_filled) if filled.any()]
        if not used:
            raise ValueError(f"{self.path} is empty. Pass a file with a table in it.")
        width = max(Counter(len(rows[k]) for k in used).items(), key=lambda pair: pair[::-1])[0]
        firsts = Counter(rows[k][0] for k in used)

        def is_remark(k: int) -> bool:
            text = self.texts[rows[k][0]]
            is_alone = width > 1 and not is_filled[k][1:].any() and firsts[rows[k][0]] == 1
            return is_alone and not (is_number(text) or self.spelling.is_hole(text))

        def is_title(k: int) -> bool:
            is_short = 2 * len(rows[k]) <= width and not any(
                is_number(self.texts[c]) for c in rows[k][:1]
            )
            return is_remark(k) or is_short or self.texts[rows[k][0]].startswith("# ")

        for end, is_outside in [(0, is_title), (-1, is_remark)]:
            while len(used) > 1 and is_outside(used[end]):
                self.notes.append(
                    f"Line {self._all_lines[used.pop(end)]} is no row of the table, and is skipped."
                )
        for k in used:
            if is_filled[k][width:].any() or len(rows[k]) < self._least_width(rows, used, k, width):
                raise ValueError(
                    f"Line {self._all_lines[k]} of {self.path} has {len(rows[k])} cells, where "
                    f"others have {width}. Mend that line, or name another --delimiter than "
                    f"{self.delimiter!r}."
                )
        self.records = np.array(used)
        self.cells = np.zeros((len(used), width), np.min_scalar_type(len(self.typed)))
        for place, k in enumerate(used):
            self.cells[place, : min(len(rows[k]), width)] = rows[k][:width]
        # R leaves out the heading of its row names. Other programs end rows with a delimiter.
        if len(rows[used[0]]) < width and not self._is_blank[self.cells[1:, -1]].all():
            self.cells[0] = np.roll(self.cells[0], 1)

    def _least_width(self, rows: list["array[int]"], used: list[int], k: int, width: int) -> int:
        is_header = k == used[0] and not any(is_number(self.texts[cell]) for cell in rows[k])
        return width - is_header

    @property
    def lines(self) -> NDArray[np.intp]:
        return np.asarray(self._all_lines[self.records])

    def take_header(self, has_header: bool | None, known: Collection[str]) -> None:
        """``known`` is names that a model expects."""
        first = [self.texts[cell] for cell in self.cells[0]]
        if has_header is None:
            has_header = 2 * len(set(first) & set(known)) > len(known) > 0 and not all(
                map(is_number, first)
            )
            has_header = has_header or self._looks_like_header(first)
        if has_header:
            is_data = (self.cells != self.cells[0]).any(axis=1) | all(map(is_number, first))
            is_data[0] = False
            self.names, self.cells, self.records = first, self.cells[is_data], self.records[is_data]
        if not len(self.cells):
            raise ValueError(f"{self.path} has column names and no rows. Pass a file with data.")

    def _kind(self, text: str) -> str:
        if self.spelling.is_hole(text) or self.spelling.is_loose_hole(text):
            return "hole"
        return "value" if is_number(text) or (len(text) > 1 and text.lower() in TRUTHS) else "word"

    def _looks_like_header(self, first: list[str]) -> bool:
        numbering = [text for text in first if text]
        counted = [[str(start + n) for n in range(len(numbering))] for start in (0, 1)]
        is_numbering = len(numbering) > 2 and numbering in counted
        # For each filled cell of the first row: what it is, and how it stands to those below.
        odd_words = new_words = old = strangers = 0
        for text, column in zip(first, self.cells[1:].T, strict=True):
            below = {self.texts[cell] for cell in np.unique(column)}
            if self._kind(text) == "hole":
                continue
            others = {self._kind(other) for other in below - {text}}
            if self._kind(text) == "word" and "value" in others and "word" not in others:
                odd_words += 1
            elif text.lower() in {other.lower() for other in below}:
                old += 1
            elif self._kind(text) == "word":
                new_words += 1
            else:
                strangers += len(column) >= LEAST_ROWS_TO_JUDGE * len(below)
        n_cells = sum(self._kind(text) != "hole" for text in first)
        if odd_words or new_words == n_cells or (is_numbering and (strangers or old < n_cells / 2)):
            return True
        if (new_words > old or 2 * strangers > n_cells or is_numbering) and len(self.cells) > 1:
            raise ValueError(
                f"The first row of {self.path} could be column names or data. Pass --header or "
                "--no-header."
            )
        return False
