"""Writes a table to stdout or to a file, or writes a file back with its missing values filled."""

import codecs
import csv
import io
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

from rbmkit.cli.console import print_result
from rbmkit.cli.tables.cells import escape_formula
from rbmkit.cli.tables.csv_file import BOM, CsvFile
from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.parsing import Parser, text_of
from rbmkit.cli.tables.reading import Loaded, kind_of
from rbmkit.data import frames
from rbmkit.data.columns import GaussianColumn
from rbmkit.data.frames import Fills
from rbmkit.data.schema import Schema
from rbmkit.io.files import replacing, replacing_by_name

# A Gaussian column is rounded to this many significant digits of its standard deviation.
STD_DIGITS = 4


def _write_rows(rows: Iterable[Sequence[str]], path: Path | None, like: CsvFile | None) -> None:
    """Write CSV to ``path`` or to stdout, in the dialect and encoding of the file ``like``."""
    delimiter, line_end, encoding = ",", "\n", "utf-8"
    if like:
        delimiter, line_end, encoding = like.delimiter, like.line_end, like.encoding
    name = path.name.lower().removesuffix(".gz") if path else ""
    if name.endswith(".tsv"):
        delimiter = "\t"
    elif name.endswith(".csv") and delimiter == "\t":
        delimiter = ","
    with replacing_by_name(path) if path else nullcontext(sys.stdout.buffer) as file:
        text = codecs.getwriter(encoding)(file)
        text.write(BOM if like and like.has_bom else "")
        csv.writer(text, delimiter=delimiter, lineterminator=line_end).writerows(rows)
        file.flush()


def as_frame(table: Any) -> Any:
    """Convert a Polars frame or an array to a pandas frame."""
    if hasattr(table, "to_dicts"):
        return pd.DataFrame(table.to_dict(as_series=False))
    if isinstance(table, pd.DataFrame):
        return table
    return pd.DataFrame(table).rename(columns=lambda k: f"x{k + 1}")


def rounded(table: Any, schema: Schema) -> Any:
    """The table as a frame, with Gaussian columns rounded to the digits that matter."""
    frame = as_frame(table).copy()
    for number, column in enumerate(schema.columns):
        if isinstance(column, GaussianColumn):
            n_places = STD_DIGITS - floor(log10(column.std))
            values = [round(float(value), n_places) for value in frame.iloc[:, number]]
            frame.isetitem(number, values)
    return frame


def _texts(column: Any) -> list[str]:
    values = column.to_numpy(None if column.dtype == np.float32 else object)
    return ["" if is_na else text_of(x) for x, is_na in zip(values, column.isna(), strict=True)]


def write(table: Any, path: Path | None, as_json: bool) -> None:
    """Write in the format that the file's name implies or, with no file, CSV or JSON to stdout."""
    frame, kind = as_frame(table), kind_of(path) if path else "text"
    if kind != "parquet" and any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    if not path and as_json:
        cells = frame.astype(object).where(frame.notna(), None)
        return print_result(
            True, cells.set_axis(map(str, frame.columns), axis=1).to_dict("records")
        )
    if path and kind != "text":
        _write_binary(frame, path, kind)
    else:
        header = [escape_formula(str(name)) for name in frame.columns]
        rows = zip(*(_texts(column) for _, column in frame.items()), strict=True)
        # A header of mere column numbers would be read back as a row of data.
        _write_rows(rows if is_numbering(header) else chain([header], rows), path, None)
    if path:
        print_result(as_json, {"output": path, "rows": len(frame)})


def _write_binary(frame: Any, path: Path, kind: str) -> None:
    content = io.BytesIO()
    if kind == "parquet":
        frame.rename(columns=str).to_parquet(content)
    elif (array := np.asarray(frame)).dtype == object:
        raise ValueError(f"This table cannot be written to {path}. Name a .csv or .parquet file.")
    elif kind == "npy":
        np.save(content, array)
    else:
        np.savez(content, X=array)
    with replacing(path) as file:
        file.write(content.getbuffer())


def write_filled(
    loaded: Loaded, filled: Any, schema: Schema, path: Path | None, as_json: bool
) -> None:
    """Write the file that was ``loaded`` again, with missing values taken from ``filled``.

    All other cells stay as they were. An array format can hold only the model's columns; the other
    formats keep every column.
    """
    kind = kind_of(path) if path else "json" if as_json else "text"
    if kind in ("npy", "npz") or not (loaded.parser or loaded.parquet):
        return write(filled, path, as_json)
    fills = _fills(loaded, rounded(filled, schema))
    if loaded.parser and kind == "text":
        return _write_csv(loaded.parser, fills, path, as_json)
    whole = _whole_csv(loaded, loaded.parser) if loaded.parser else _whole_parquet(loaded, fills)
    whole = frames.filled(whole, fills)
    if not (loaded.parquet and path and kind == "parquet"):
        return write(whole, path, as_json)
    _write_parquet(whole, loaded, fills, path)
    print_result(as_json, {"output": path, "rows": len(whole)})


def _fills(loaded: Loaded, filled: Any) -> Fills:
    """For each column of the file with missing values, their rows and the values to put there."""
    missing = (np.flatnonzero(column.isna()) for _, column in loaded.X.items())
    return {
        number: (rows, np.asarray(filled.iloc[rows, own]))
        for own, (number, rows) in enumerate(zip(loaded.positions, missing, strict=True))
        if len(rows)
    }


def _whole_parquet(loaded: Loaded, fills: Fills) -> Any:
    # With NumPy's types, a column of integers that has a null would become floats.
    whole = pd.read_parquet(loaded.parquet, dtype_backend="numpy_nullable")
    for number, (_, values) in fills.items():
        if values.dtype == float and pd.api.types.infer_dtype(whole.iloc[:, number]) == "decimal":
            whole.isetitem(number, whole.iloc[:, number].astype(float))
    return whole


def _write_parquet(whole: Any, loaded: Loaded, fills: Fills, path: Path) -> None:
    """Write Parquet, copying unfilled columns directly, since pandas would change nested values."""
    parquet = import_module("pyarrow.parquet")
    old, new = parquet.read_table(loaded.parquet), import_module("pyarrow").table(whole)
    for number in set(range(whole.shape[1])) - set(fills):
        name = new.column_names[number]
        new = new.set_column(number, old.field(name), old[name])
    with replacing(path) as file:
        parquet.write_table(new, file)


def _whole_csv(loaded: Loaded, parser: Parser) -> Any:
    """All columns of a text file as a frame. Those that the model does not read stay text."""
    source = parser.source
    whole = pd.DataFrame(np.array(source.raw, object)[source.cells], columns=source.titles)
    for own, number in enumerate(loaded.positions):
        whole.isetitem(number, loaded.X.iloc[:, own])
    return whole


def _write_csv(parser: Parser, fills: Fills, path: Path | None, as_json: bool) -> None:
    """Copy a text file record by record, changing only the filled cells."""
    source = parser.source
    changes: dict[tuple[int, int], str] = {}
    for number, (rows, values) in fills.items():
        texts = map(parser.writer(number), values.tolist())
        changes |= {(k, number): text for k, text in zip(source.records[rows], texts, strict=True)}
    lines = (
        [changes.get((record, number), cell) for number, cell in enumerate(cells)]
        for record, cells in enumerate(source.raw_rows())
    )
    _write_rows(lines, path, source)
    if path:
        print_result(as_json, {"output": path, "rows": len(source.cells), "filled": len(changes)})
