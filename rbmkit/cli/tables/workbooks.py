"""Excel workbooks: the records of one sheet, a copy with fills, and a new workbook of a table."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from math import isfinite
from numbers import Real
from typing import IO, Any
from xml.parsers import expat

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.datetime import to_excel

from rbmkit.cli.tables import cells
from rbmkit.cli.tables.records import Fill, ReadOptions
from rbmkit.cli.tables.worksheets import Content, Worksheet
from rbmkit.data.ordinal import times
from rbmkit.io import notation
from rbmkit.io.files import copy_zip
from rbmkit.io.sources import Source, unpacking

# Excel's own limits.
MAX_ROWS = 2**20
MAX_WIDTH = 2**14
MAX_TEXT = 2**15 - 1
MAX_DIGITS = 15


class Workbook:
    """The `Records` of one sheet. A formula is read as the result that the workbook has stored."""

    delimiter = ","

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source = source
        self._decimal = options.decimal or "."
        # openpyxl warns of what it would lose on saving, which it is never asked to do.
        with (
            unpacking(source.path),
            source.open() as file,
            warnings.catch_warnings(action="ignore"),
        ):
            with zipfile.ZipFile(file) as archive:
                source.require_size(sum(member.file_size for member in archive.infolist()))
            try:
                self._read(ExcelReader(file, read_only=True, data_only=True), options.sheet)
            except (KeyError, SyntaxError, TypeError, expat.ExpatError) as error:
                fault = f"{source.path} is no whole workbook ({error})"
                raise ValueError(f"{fault}. Save it again as .xlsx.") from error

    def _read(self, reader: Any, name: str | None) -> None:
        reader.read()
        book = reader.wb
        self._main_part = reader.parser.workbook_part_name
        parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        shown = [s.title for s in book.worksheets if s.sheet_state == "visible"]
        named = [s.title for s in book.worksheets if s.title == name]
        layouts = {x: Worksheet(reader.archive.read(parts[x])) for x in {*named, *shown}}
        long = [x for x in shown if len(layouts[x].rows) > 1]
        tables = [x for x in long if layouts[x].width > 1] or long or shown
        if not name and len(tables) == 1:
            [name] = tables
        if name not in layouts:
            fault = f"{self._source.path} has the sheets {[s.title for s in book.worksheets]}"
            raise ValueError(f"{fault}. Name one with --sheet.")
        layout = layouts[name]
        self._part = parts[name]
        self._epoch = book.epoch
        self._has_formulas = any(own.structure.inputs for own in layouts.values())
        self.structure = layout.structure
        self._rows = self._read_rows(book[name], layout)
        # Cells that are merged down a column show one value for all their rows.
        for area in layout.merged:
            columns = {column for _, column in area}
            if len(columns) == 1 and (column := columns.pop()) < len(self._rows[area[0][0]]):
                for row, _ in area:
                    self._rows[row][column] = self._rows[area[0][0]][column]

    def _read_rows(self, sheet: Any, layout: Worksheet) -> dict[int, list[str]]:
        """The texts of the rows with content, as far as the last column that has any."""
        # Otherwise every row is as long as the longest.
        sheet.reset_dimensions()
        rows = {}
        width = 1
        for line, row in enumerate(sheet.iter_rows(max_row=max(layout.rows, default=1)), 1):
            if line not in layout.rows:
                continue
            found = {
                k: cell for k, cell in enumerate(row[: layout.width]) if cell.value is not None
            }
            rows[line] = {k: self._text(cell) for k, cell in found.items()}
            width = max([width, *(k + 1 for k, text in rows[line].items() if text.strip())])
            # openpyxl also makes an error of a number that is too large for its date format.
            errors = {(line, k) for k, cell in found.items() if cell.data_type == "e"}
            self.structure.locked |= errors - layout.errors
        width = max([width, *(k + 1 for _, k in self.structure.inputs)])
        self._source.require_size(len(rows) * width)
        return {line: [row.get(k, "") for k in range(width)] for line, row in rows.items()}

    def _text(self, cell: Any) -> str:
        text = cells.text_of(cell.value, self._decimal)
        if isinstance(cell.value, bool):
            return text.upper()
        is_padded = text.isdecimal() and not cell.number_format.strip("0")
        return text.zfill(len(cell.number_format)) if is_padded else text

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for line, row in self._rows.items():
            if line > 1 and line - 1 not in self._rows:
                yield line - 1, []
            yield line, row

    def write_back(self, fills: Sequence[Fill], file: IO[bytes]) -> None:
        lines = {line for fill in fills for line in (fill.line, fill.twin, *fill.peers) if line}
        with self._source.open() as original:
            with zipfile.ZipFile(original) as archive:
                sheet = Worksheet(archive.read(self._part), lines)
                main = archive.read(self._main_part)
            contents = {(fill.line, fill.column): self._content(sheet, fill) for fill in fills}
            changed = {self._part: sheet.with_contents(contents)}
            if fills and self._has_formulas and b"fullCalcOnLoad" not in main:
                # The stored results are those from before the fills.
                asking = rb'\g<0> fullCalcOnLoad="1"'
                changed[self._main_part] = re.sub(rb"<(\w+:)?calcPr\b", asking, main)
            copy_zip(original, file, changed)

    def _content(self, sheet: Worksheet, fill: Fill) -> Content:
        """A fill has the type of its column's other cells and, if it has none, their style."""
        is_label = isinstance(fill.value, str)
        lines = [fill.twin] if fill.twin and is_label else fill.peers
        peers = [sheet.cell(line, fill.column) for line in lines]
        peer = min(peers, key=lambda cell: cell.is_text, default=None)
        own = sheet.cell(fill.line, fill.column)
        has_style = own.column == fill.column and own.style != "0"
        style = own.style if has_style else peer.style if peer else "0"
        text = Content(_checked(fill.text), "s", style)
        if peer.is_text if peer else is_label:
            return text
        if peer and (moment := times.parsed(fill.value)) is not None:
            # Only its style makes a number a date.
            return Content(str(to_excel(moment, self._epoch)), "n", peer.style)
        if peer and peer.kind == "b" and cells.bit(fill.text) is not None:
            return Content(str(cells.bit(fill.text)), "b", style)
        if isinstance(fill.value, bool):
            return Content(str(int(fill.value)), "b", style)
        number = notation.number(fill.text, self._decimal) if is_label else fill.value
        return Content(cells.text_of(number), "n", style) if isinstance(number, Real) else text


def _checked(text: str) -> str:
    if len(text) > MAX_TEXT or ILLEGAL_CHARACTERS_RE.search(text):
        raise ValueError(
            f"A workbook cannot hold {text!r:.40}: a cell has at most {MAX_TEXT:,} characters, and "
            "no control characters. Write a .csv or .parquet file."
        )
    return text


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, Decimal):
        return bool(value.is_finite() and Decimal(f"{value:.{MAX_DIGITS}g}") == value)
    if isinstance(value, int | np.integer):
        return len(str(abs(int(value)))) <= MAX_DIGITS
    return isinstance(value, float | np.floating) and isfinite(value)


def _is_exact_time(value: Any) -> bool:
    """Excel has no time zones and no dates before 1900, and it counts in milliseconds."""
    if not isinstance(value, date | time | timedelta) or getattr(value, "tzinfo", None):
        return False
    has_fraction = re.search(r"\.\d{3}0*[1-9]", str(value))
    return not has_fraction and not (isinstance(value, date) and value.year <= 1900)


def write_workbook(frame: pd.DataFrame, has_header: bool, file: IO[bytes]) -> None:
    """Text stays text, and so does any value that Excel would change."""
    if len(frame) + has_header > MAX_ROWS or frame.shape[1] > MAX_WIDTH:
        fault = f"A workbook holds {MAX_ROWS:,} rows and {MAX_WIDTH:,} columns"
        raise ValueError(f"{fault}, and this table is larger. Write a .csv or .parquet file.")
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Sheet1")
    book.remove(book.worksheets[0])
    for row, values in enumerate(cells.rows_of(frame, has_header), 1):
        for column, value in enumerate(values, 1):
            if isinstance(value, bool | np.bool_) or (
                pd.notna(value) is True and _is_exact_time(value)
            ):
                sheet.cell(row, column, value)
            elif text := _checked(cells.text_of(value)):
                # Left to itself, openpyxl cuts numbers to 16 digits and takes =1+1 for a formula.
                sheet.cell(row, column, text).data_type = "n" if _is_exact_number(value) else "s"
    book.save(file)
