"""Finds the table among a file's records, and tells it from titles, headers and footnotes."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rbmkit.cli import log
from rbmkit.cli.tables import header, summaries
from rbmkit.cli.tables.cells import normalize
from rbmkit.cli.tables.records import ReadOptions, Records
from rbmkit.io.notation import is_number
from rbmkit.io.sources import MAX_COLUMNS, require_columns

SHOWN_LINES = 10
_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


class Sheet:
    """The table in a text file or a workbook. It says which lines it skips.

    ``raw`` has the distinct texts of the file, and ``texts`` the same after `normalize`. The table
    is ``cells``, which holds indices into both. Its rows begin at ``lines``.
    """

    def __init__(self, path: Path, records: Records, options: ReadOptions) -> None:
        self.path = path
        self.records = records
        self.options = options
        self.names: list[str] | None = None
        codes: dict[str, int] = defaultdict(count(1).__next__, {"": 0})
        flat = array("i")
        widths = array("i")
        lines = array("q")
        for line, row in records:
            if len(row) > MAX_COLUMNS:
                require_columns(len(row), f"Line {line:,} of {path}")
            flat.extend(map(codes.__getitem__, row or [""]))
            widths.append(len(row))
            lines.append(line)
        self.raw = np.array(list(codes), object)
        self.texts = np.array(list(map(normalize, codes)), object)
        self._find_table(
            np.array(flat, np.min_scalar_type(len(codes))), np.array(widths), np.array(lines)
        )

    def _find_table(self, flat: Any, widths: Any, lines: Any) -> None:
        """``flat`` has the cells of all records, one after another."""
        starts = np.cumsum(np.maximum(widths, 1)) - np.maximum(widths, 1)
        n_filled = np.add.reduceat((self.texts != "")[flat], starts, dtype=np.int32)
        if not len(used := np.flatnonzero((n_filled > 0) & (lines > self.options.skip))):
            raise ValueError(f"{self.path} is empty. Pass a file with a table in it.")
        width = max(Counter(widths[used].tolist()).items(), key=lambda pair: pair[::-1])[0]

        def cells_of(rows: Any) -> Any:
            cells = sliding_window_view(np.pad(flat, (0, width)), width)[starts[rows]]
            cells[np.arange(width) >= widths[rows, None]] = 0
            return cells

        is_inner = self._between_remarks(cells_of(used), used, widths[used], n_filled[used])
        self._tell(lines[used[~is_inner]], "is not a row of the table")
        rows = used[is_inner]
        is_blank = (n_filled == 0) & (lines > lines[rows[0]])
        self._blanks = lines[is_blank]
        if width == 1:
            # In a table of one column, pandas writes a missing value as "".
            rows = np.union1d(rows, np.flatnonzero(is_blank & (widths > 0)))
            is_lost = is_blank & (widths == 0) & (lines < lines[rows[-1]])
        else:
            is_lost = is_blank & (widths > 1)
        self._tell(lines[is_lost], "is empty", " To keep such a row, write NaN in it.")
        self.lines = lines[rows]
        self.cells = cells_of(rows)
        is_filled = (self.texts != "")[self.cells]
        is_short = widths[rows] < width
        # R writes no heading above its row names.
        lacks_a_name = is_short[0] and not any(map(is_number, self.texts[self.cells[0]]))
        is_short[0] = widths[rows[0]] < width - lacks_a_name
        if len(uneven := rows[is_short | (n_filled[rows] > is_filled.sum(axis=1))]):
            k = uneven[0]
            raise ValueError(
                f"Line {lines[k]} of {self.path} has {widths[k]} cells, where others have {width}. "
                "Correct that line, --skip a title, or name a --delimiter other than "
                f"{self.records.delimiter!r}."
            )
        # Other programs end each row with a delimiter.
        has_row_names = len(set(self.cells[1:, 0])) == len(rows) - 1
        if lacks_a_name and has_row_names and 2 * is_filled[:, -1].sum() >= len(rows):
            self.cells[0] = np.roll(self.cells[0], 1)

    def _between_remarks(self, cells: Any, rows: Any, widths: Any, n_filled: Any) -> Any:
        """For each record, whether it is neither a title above the table nor a note below it."""
        width = cells.shape[1]
        leads = self.texts[cells[:, (self.texts != "")[cells].any(axis=0).argmax()]]
        is_alone = (n_filled == 1) & (leads != "") & (width > 1)
        is_comment = np.isin(leads.astype("U2"), ["#", "# "]) & ((widths != width) | (width == 1))
        last = len(leads) - 1 - is_alone[::-1].argmin()
        counts = Counter(leads)
        usual = set(leads[~is_alone][1:])
        n_words = max((len(x.split()) for x in usual if not is_number(x)), default=0)

        def is_lone_word(k: int) -> bool:
            is_word = self.options.is_present(leads[k]) and not is_number(leads[k])
            return is_alone[k] and counts[leads[k]] == 1 and is_word and not is_alone.all()

        def is_title(k: int) -> bool:
            is_short = 2 * widths[k] <= width and not is_number(leads[k])
            return is_lone_word(k) or is_comment[k] or (is_short and width > 2)

        def is_note(k: int) -> bool:
            """A name whose other cells are missing is a row, unless it stands apart."""
            is_apart = widths[k] < width or rows[k] - rows[last] > k - last
            is_remark = is_apart or ": " in leads[k] or len(leads[k].split()) > n_words
            return bool(is_comment[k] or (is_lone_word(k) and is_remark))

        start = next((k for k in range(len(leads)) if not is_title(k)), len(leads) - 1)
        end = next((k for k in range(len(leads) - 1, start, -1) if not is_note(k)), start)
        return (rows >= rows[start]) & (rows <= rows[end])

    def _tell(self, lines: Any, reason: str, advice: str = "") -> None:
        if len(lines):
            more = f" So is {listed(lines[1:])}." * (len(lines) > 1)
            log(f"Line {lines[0]} {reason}, and is skipped.{more}{advice}")

    def _skip(self, rows: Any, reason: str = "") -> None:
        if reason:
            self._tell(self.lines[rows], reason)
        self.lines = np.delete(self.lines, rows)
        self.cells = np.delete(self.cells, rows, axis=0)
        if not len(self.cells):
            raise ValueError(f"{self.path} has column names and no rows. Pass a file with data.")

    def title(self, number: int) -> str:
        """A column's name or, with no header, its number from 1."""
        return self.names[number] if self.names else str(number + 1)

    def first_rows(self, number: int) -> dict[str, int]:
        """A column's distinct texts, commonest first, with a row that has their usual form."""
        codes, rows, counts = np.unique(
            self.cells[:, number], return_index=True, return_counts=True
        )
        found: dict[str, int] = {}
        for k in np.argsort(-counts, kind="stable"):
            found.setdefault(self.texts[codes[k]], int(rows[k]))
        return found

    def _first_row(self) -> tuple[list[str], list[set[str]], int]:
        """The first row's texts, each column's values below it, and the number of rows there."""
        below = (self.texts[np.unique(column)] for column in self.cells[1:].T)
        columns = [set(filter(self.options.is_present, texts)) for texts in below]
        first = [x if self.options.is_present(x) else "" for x in self.texts[self.cells[0]]]
        return first, columns, len(self.cells) - 1

    def take_header(self, names: Collection[str], labels: Collection[str]) -> None:
        """Move a header to ``self.names``. A model's ``names`` and ``labels`` help to find it."""
        n_headers = header.count_of_qualtrics(self.texts[self.cells[:3]])
        has_header = n_headers > 0 or self.options.header
        if has_header is None:
            has_header = header.guess(*self._first_row(), names, labels)
        if has_header is None:
            fault = f"The first row of {self.path} could be column names or data"
            raise ValueError(f"{fault}. Pass --header or --no-header.")
        if not has_header:
            return
        first = self.cells[0]
        self.names = list(self.texts[first])
        self._skip([0])
        self._skip(np.arange(n_headers - 1), "is one of Qualtrics' headers")
        if not all(map(is_number, self.names)):
            self._skip(np.flatnonzero((self.cells == first).all(axis=1)), "repeats the header")
        while not n_headers and header.is_second(*self._first_row(), labels):
            self._skip([0], "holds units or a second header")
        if set(self.texts[self.cells[0]]) == {"", "-"}:
            self._skip([0], "holds units")

    def current_cells(self, number: int) -> Any:
        """A column's cells, with blanks for the results that formulas have computed from blanks."""
        column = self.cells[:, number].copy()
        inputs = self.records.structure.inputs
        for row, line in enumerate(self.lines.tolist() if inputs else ()):
            read = [k for k in inputs.get((line, number), ()) if k < self.cells.shape[1]]
            if read and not self.cells[row, read].all():
                column[row] = 0
        return column

    def skip_idle_formulas(self) -> None:
        """A template has formulas in rows that hold no data yet."""
        if not (structure := self.records.structure).inputs:
            return
        is_typed = self.cells != 0
        rows = {line: row for row, line in enumerate(self.lines.tolist())}
        for line, column in structure.inputs:
            if line in rows and line not in structure.aggregates and column < is_typed.shape[1]:
                is_typed[rows[line], column] = False
        is_idle = ~is_typed.any(axis=1) & (self.cells == 0).any(axis=1)
        if is_typed.any():
            self._skip(np.flatnonzero(is_idle), "holds only formulas")

    def _is_appended(self) -> Any:
        """For each row, whether it is in a last, half-empty block that stands apart."""
        is_empty = self.cells[:, self.cells.any(axis=0)] == 0
        is_sparse = 2 * is_empty.sum(axis=1) >= is_empty.shape[1]
        is_below = self.lines > self._blanks[self._blanks < self.lines[-1]].max(initial=0)
        is_unlike = is_sparse[is_below].all() and 2 * is_sparse[~is_below].sum() < (~is_below).sum()
        return is_below & is_unlike

    def skip_summaries(self) -> None:
        decimal = self.options.decimal or ".,"[self.records.delimiter == ";"]
        while True:
            is_aggregate = np.isin(self.lines, list(self.records.structure.aggregates))
            # Where most rows look up their column, that numbers them or carries a balance.
            is_aggregate &= 2 * is_aggregate.sum() < len(is_aggregate)
            rows, is_sure = summaries.find(self.cells, self.texts, decimal, is_aggregate)
            if not len(rows):
                rows = np.flatnonzero(self._is_appended())
            if not len(rows) or (self.options.summaries == "keep" and not is_sure):
                return
            if not (is_sure or self.options.summaries):
                shown = ", ".join(filter(None, self.texts[self.cells[rows[0], :4]]))
                raise ValueError(
                    f"{listed(self.lines[rows], 'Line')} of {self.path} may be a summary or a note "
                    f"({shown:.60}). Pass --summaries skip; or if it is data, --summaries keep."
                )
            self._skip(rows, "holds the totals or means of other rows")

    def fillers(self) -> set[int]:
        """The columns that hold no data: an index, empty ones, and notes beside the table."""
        is_filled = (self.texts != "")[self.cells]
        found = set(filter(self._is_index_or_empty, range(is_filled.shape[1])))
        first = is_filled.any(axis=0).argmax()
        gaps = [k for k in sorted(found) if k > first and not is_filled[:, k].any()]
        for gap in gaps if self.names else ():
            beside = is_filled[:, gap:]
            if beside.any() and not beside[(len(beside) + 1) // 2 :].any():
                log(f"What stands to the right of the empty column {gap + 1} is left out.")
                return found | set(range(gap, is_filled.shape[1]))
        return found

    def _is_index_or_empty(self, number: int) -> bool:
        """Whether an unnamed column is a row index, or the blank after a trailing delimiter."""
        is_inner = 0 < number < self.cells.shape[1] - 1
        if not _INDEX_NAME.fullmatch(self.names[number]) if self.names else is_inner:
            return False
        texts = self.texts[self.cells[:, number]]
        is_index = bool(self.names) or (len(texts) > 3 and header.is_numbering(texts))
        return not any(texts) if number else is_index


def listed(numbers: Any, unit: str = "line") -> str:
    more = f" and {len(numbers) - SHOWN_LINES:,} more" * (len(numbers) > SHOWN_LINES)
    return f"{unit} {', '.join(map(str, numbers[:SHOWN_LINES]))}{more}"
