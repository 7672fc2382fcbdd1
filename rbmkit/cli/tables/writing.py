"""Writes a table to stdout or to a file, or writes a file back with its missing values filled."""

import codecs
import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from importlib import import_module
from itertools import chain
from math import floor, log10
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli import console, log, printable
from rbmkit.cli.tables.cells import text_of
from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.parsing import Parser
from rbmkit.cli.tables.reading import TableFile, kind_of
from rbmkit.cli.tables.records import Source
from rbmkit.data import frames
from rbmkit.data.columns import GaussianColumn
from rbmkit.data.schema import Schema
from rbmkit.io.files import replacing, replacing_by_name
from rbmkit.sequences.files import fasta_text, write_fasta

# A Gaussian column is rounded to this many significant digits of its standard deviation.
STD_DIGITS = 4


def as_frame(table: Any) -> Any:
    """A pandas frame of an array, or of a frame of either library."""
    frame = pd.DataFrame(table.to_dict(as_series=False) if hasattr(table, "to_dicts") else table)
    return frame if frames.is_frame(table) else frame.rename(columns=lambda k: f"x{k + 1}")


def rounded(table: Any, schema: Schema | None) -> Any:
    """The table as a frame, with Gaussian columns rounded to the digits that matter."""
    frame = as_frame(table).copy()
    for k, column in enumerate(schema.columns if schema else ()):
        if isinstance(column, GaussianColumn):
            n_places = STD_DIGITS - floor(log10(column.std))
            frame.isetitem(k, [round(float(value), n_places) for value in frame.iloc[:, k]])
    return frame


def _write_rows(rows: Iterable[Sequence[str]], path: Path | None, like: Source) -> None:
    """Write CSV to ``path`` or to stdout, in the dialect and encoding of the file ``like``."""
    endings = Path(path.name.lower()).suffixes if path else []
    delimiter = "," if ".csv" in endings and like.delimiter.isspace() else like.delimiter
    delimiter = "\t" if ".tsv" in endings else delimiter
    rows = rows if path or not sys.stdout.isatty() else ([*map(printable, row)] for row in rows)
    with replacing_by_name(path) if path else nullcontext(sys.stdout.buffer) as file:
        (text := codecs.getwriter(like.encoding)(file)).write(like.byte_order_mark)
        try:
            csv.writer(text, delimiter=delimiter, lineterminator=like.line_end).writerows(rows)
        except UnicodeEncodeError as error:
            fault = f"A fill has {error.object[error.start]!r}, which {like.encoding} lacks"
            raise ValueError(f"{fault}. Save the table as UTF-8, or write an .xlsx.") from error
        file.flush()


def _keep_text(worksheet: Any) -> None:
    """openpyxl takes any text that begins with = for a formula."""
    for cell in chain.from_iterable(worksheet.iter_rows()):
        cell.data_type = "s" if cell.data_type == "f" else cell.data_type


def write_sequences(table: Any, path: Path | None) -> None:
    if path:
        write_fasta(table, path)
    else:
        console.print_result(False, None, fasta_text(table).rstrip("\n"))


def write(table: Any, path: Path | None, as_json: bool) -> None:
    """Write in the format that the file's name implies or, with no file, CSV or JSON to stdout."""
    frame, kind, content = as_frame(table), kind_of(path) if path else "text", io.BytesIO()
    if kind == "fasta":
        return write_sequences(frame, path)
    if kind != "parquet" and any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    # A header of mere column numbers would be read back as a row of data.
    has_header = not is_numbering((frame := frame.rename(columns=str)).columns)
    if not path and as_json:
        cells = frame.astype(object).where(frame.notna(), None)
        return console.print_result(True, cells.to_dict("records"))
    if not path or kind == "text":
        columns = (c.to_numpy(None if c.dtype == np.float32 else object) for _, c in frame.items())
        rows = chain([frame.columns] * has_header, zip(*columns, strict=True))
        return _write_rows(([*map(text_of, row)] for row in rows), path, Source())
    if kind == "parquet":
        frame.to_parquet(content)
    elif kind == "xlsx":
        with pd.ExcelWriter(content, "openpyxl") as writer:
            frame.to_excel(writer, index=False, header=has_header)
            _keep_text(writer.book.active)
    elif (array := np.asarray(frame)).dtype.kind not in "biuf":
        raise ValueError(f"This table cannot be written to {path}. Name a .csv or .parquet file.")
    else:
        np.save(content, array) if kind == "npy" else np.savez(content, X=array)
    with replacing(path) as file:
        file.write(content.getbuffer())


def write_filled(table: TableFile, filled: Any, path: Path | None, as_json: bool) -> None:
    """Write the file of ``table`` again, with only its missing values taken from ``filled``."""
    kind, parser = kind_of(path) if path else "json" if as_json else "text", table.parser
    if table.is_alignment and not (path or as_json):
        return write_sequences(filled, None)
    if {kind, table.kind} & {"npy", "npz", "idx", "fasta", "stockholm"}:
        return write(filled, path, as_json)
    filled, fills = rounded(filled, table.schema), {}
    for own, k in enumerate(table.positions):
        if len(rows := np.flatnonzero(table.X.iloc[:, own].isna())):
            fills[k] = rows, np.asarray(filled.iloc[rows, own])
    if parser and kind in ("text", table.kind):
        return _write_sheet(parser, fills, path)
    whole = table.whole()
    for own, k in enumerate(table.positions):
        if parser or (k in fills and whole.dtypes.iloc[k] == np.object_):
            whole.isetitem(k, table.X.iloc[:, own])
    whole = frames.filled(whole, fills)
    if not (path and kind == table.kind):
        return write(whole, path, as_json)
    # Parquet columns with no fills are copied directly, since pandas would change nested values.
    parquet = import_module("pyarrow.parquet")
    old, new = parquet.read_table(table.path), import_module("pyarrow").table(whole)
    for k in set(range(whole.shape[1])) - set(fills):
        new = new.set_column(k, old.field(name := new.column_names[k]), old[name])
    with replacing(path) as file:
        parquet.write_table(new, file)


def _write_sheet(parser: Parser, fills: frames.Fills, path: Path | None) -> None:
    """Copy a text file or a workbook, changing only the filled cells."""
    sheet, source = parser.sheet, parser.sheet.source
    labels = {x for _, array in fills.values() for x in array if isinstance(x, str)}
    for label in sorted(x for x in labels if text_of(x) != x and x in sheet.raw):
        # A bare copy would be a new formula, and an apostrophe in fills alone a second spelling.
        sheet.raw[sheet.texts == label] = text_of(label)
        log(f"The label {label} gets an apostrophe in all its cells, so that it is no formula.")
    records = [sheet.raw[np.array(record, int)] for record in sheet.records]
    for k, (rows, array) in fills.items():
        values = pd.Series(array).tolist()
        for row, value, text in zip(sheet.rows[rows], values, parser.spell(k, values), strict=True):
            records[row][k] = text
            if source.worksheet:
                value = pd.Timestamp(text) if re.fullmatch(r"\d{4}-\d\d-[\d :.]+", text) else value
                source.worksheet.cell(row + 1, k + 1, source.values.get(text, value))
    if not (path and kind_of(path) == "xlsx"):
        return _write_rows(records, path, source)
    _keep_text(source.worksheet)
    with replacing(path) as file:
        source.worksheet.parent.save(file)
