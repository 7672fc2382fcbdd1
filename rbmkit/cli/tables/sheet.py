"""Finds the table among a file's records, and tells it from titles, headers and footnotes."""

import re
import textwrap
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from rbmkit.cli.tables import header, totals
from rbmkit.cli.tables.cells import normalize
from rbmkit.cli.tables.records import ReadOptions, Source
from rbmkit.io.notation import is_number

_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|average|mean|median|std\W*dev):?")


class Sheet:
    """The cells of a text file or a workbook, with ``notes`` for the user.

    ``raw`` has the distinct texts, and ``texts`` the same after `normalize`. Each of ``records``
    holds indices into both, and ends at its entry of ``lines``. The table is ``cells``, whose
    ``rows`` are indices into those two.
    """

    def __init__(self, path: Path, source: Source, options: ReadOptions) -> None:
        self.path, self.source, self.options = path, source, options
        self.notes: list[str] = []
        self.names: list[str] | None = None
        codes: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        found = {line: array("i", map(codes.__getitem__, row)) for line, row in source.records}
        self.lines, self.records = np.array(list(found), int), list(found.values())
        self.raw, self.texts = (np.array(list(x), object) for x in (codes, map(normalize, codes)))
        self._widths = np.array(list(map(len, self.records)), int)
        grid = np.zeros((len(found), self._widths.max(initial=1)), np.min_scalar_type(len(codes)))
        for row, record in zip(grid, self.records, strict=True):
            row[: len(record)] = record
        self._find_table(grid, (self.texts != "")[grid])

    def _find_table(self, grid: Any, is_filled: Any) -> None:
        widths, is_used = self._widths, is_filled.any(1) & (self.lines > self.options.skip)
        if not is_used.any():
            raise ValueError(f"{self.path} is empty. Pass a file with a table in it.")
        self.rows, self.cells = np.flatnonzero(is_used), grid[is_used]
        width = max(Counter(widths[is_used].tolist()).items(), key=lambda pair: pair[::-1])[0]
        self._trim(is_filled[is_used], width)
        top, blank = self.rows[0], np.flatnonzero(~is_filled.any(1))
        # In a table of one column, pandas writes a missing value as "".
        kept = blank[(blank > top) & (widths[blank] > 0) & (width == 1)]
        rows, blank = np.union1d(self.rows, kept), np.setdiff1d(blank, kept)
        blank = blank[(top < blank) & (blank < rows[-1]) & ((widths[blank] > 1) | (width == 1))]
        if len(blank):
            place = f"{len(blank):,}, from line {self.lines[blank[0]]} on"
            self.notes.append(f"Empty rows are skipped: {place}. Write NA in a row to keep it.")
        may_be_short = (rows == top) & (not any(map(is_number, self.texts[grid[top]])))
        for k in rows[is_filled[rows, width:].any(1) | (widths[rows] < width - may_be_short)]:
            raise ValueError(
                f"Line {self.lines[k]} of {self.path} has {widths[k]} cells, where others have "
                f"{width}. Correct that line, --skip a title, or name a --delimiter other than "
                f"{self.source.delimiter!r}."
            )
        self.rows, self.cells = rows, grid[rows, :width]
        # R writes no heading above its row names. Other programs end each row with a delimiter.
        has_names = len(set(grid[rows[1:], 0])) == len(rows) - 1
        if widths[top] < width and has_names and 2 * is_filled[rows, width - 1].sum() >= len(rows):
            self.cells[0] = np.roll(self.cells[0], 1)

    def _trim(self, is_filled: Any, width: int) -> None:
        """Skip titles above the table, and footnotes and labelled totals below it."""
        columns, widths = np.flatnonzero(is_filled.any(0)), self._widths[self.rows]
        leads = self.texts[self.cells[:, columns[0]]]
        is_alone = ~is_filled[:, columns[1:]].any(1) & (width > 1)
        is_comment = np.isin(leads.astype("U2"), ["#", "# "]) & ((widths != width) | (width == 1))
        last, counts = len(leads) - 1 - is_alone[::-1].argmin(), Counter(leads)
        usual = set(leads[~is_alone][1:])
        n_words = max((len(x.split()) for x in usual if not is_number(x)), default=0)

        def is_lone_word(k: int) -> bool:
            is_word = not (is_number(leads[k]) or self.options.is_missing(leads[k]))
            return is_alone[k] and counts[leads[k]] == 1 and is_word and not is_alone.all()

        def is_title(k: int) -> bool:
            is_short = 2 * widths[k] <= width and not is_number(leads[k])
            return is_lone_word(k) or is_comment[k] or (is_short and width > 2)

        def is_footer(k: int) -> bool:
            """A name whose other cells are missing is a row, unless it stands apart."""
            is_apart = widths[k] < width or self.rows[k] - self.rows[last] > k - last
            is_remark = is_apart or ": " in leads[k] or len(leads[k].split()) > n_words
            is_total = _TOTAL.fullmatch(leads[k]) and counts[leads[k]] == 1
            return bool(is_total) or is_comment[k] or (is_lone_word(k) and is_remark)

        start = next((k for k in range(len(leads)) if not is_title(k)), len(leads) - 1)
        end = next((k for k in range(len(leads) - 1, start, -1) if not is_footer(k)), start)
        self.skip([*range(start), *range(end + 1, len(leads))], "is not a row of the table")

    def skip(self, places: list[int], reason: str) -> None:
        if lines := self.lines[self.rows[places]].tolist():
            more = f" So is line {textwrap.shorten(str(lines[1:])[1:-1], 80)}." * (len(lines) > 1)
            self.notes.append(f"Line {lines[0]} {reason}, and is skipped.{more}")
        self.rows, self.cells = np.delete(self.rows, places), np.delete(self.cells, places, 0)

    @property
    def titles(self) -> list[str]:
        """The column names or, with no header, the columns' numbers from 1."""
        return self.names or [str(k + 1) for k in range(self.cells.shape[1])]

    def spellings(self, number: int) -> dict[str, str]:
        """A column's distinct texts, commonest first, with their usual raw forms."""
        codes, counts = np.unique(self.cells[:, number], return_counts=True)
        codes = codes[np.argsort(-counts, kind="stable")]
        usual = dict(zip(self.texts[codes[::-1]], self.raw[codes[::-1]], strict=True))
        return {text: usual[text] for text in self.texts[codes]}

    def _first_row(self) -> tuple[list[str], list[set[str]], int]:
        """The first row's texts, each column's values below it, and the number of rows there."""
        below = (self.texts[np.unique(column)] for column in self.cells[1:].T)
        columns = [set(filter(self.options.is_present, texts)) for texts in below]
        first = [text * self.options.is_present(text) for text in self.texts[self.cells[0]]]
        return first, columns, len(self.cells) - 1

    def take_header(self, names: Collection[str], labels: Collection[str]) -> None:
        """Move a header to ``self.names``. A model's ``names`` and ``labels`` help to find it."""
        first, has_header = list(self.texts[self.cells[0]]), self.options.header
        if has_header is None:
            has_header = header.guess(*self._first_row(), names, labels)
        if has_header is None:
            fault = f"The first row of {self.path} could be column names or data"
            raise ValueError(f"{fault}. Pass --header or --no-header.")
        if has_header:
            # Concatenated files repeat their header.
            is_data = (self.cells != self.cells[0]).any(axis=1) | all(map(is_number, first))
            is_data[0] = False
            self.names, self.cells, self.rows = first, self.cells[is_data], self.rows[is_data]
        if not len(self.cells):
            raise ValueError(f"{self.path} has column names and no rows. Pass a file with data.")
        while has_header and header.is_second(*self._first_row(), labels):
            self.skip([0], "holds units or a second header")
        self.skip([0] * (set(self.texts[self.cells[0]]) == {"", "-"}), "holds units")

    def skip_totals(self) -> None:
        decimal = self.options.decimal or ".,"[self.source.delimiter == ";"]
        while len(rows := totals.find(self.cells, self.texts, decimal)):
            self.skip(rows, "holds the totals of other rows")

    def is_filler(self, number: int) -> bool:
        """Whether an unnamed column is a row index, or the blank after a trailing delimiter."""
        is_inner = 0 < number < self.cells.shape[1] - 1
        if not _INDEX_NAME.fullmatch(self.names[number]) if self.names else is_inner:
            return False
        texts = self.texts[self.cells[:, number]]
        is_index = bool(self.names) or (len(texts) > 3 and header.is_numbering(texts))
        return not any(texts) if number else is_index
