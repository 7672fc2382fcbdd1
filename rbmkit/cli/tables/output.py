"""Tables to files of each kind, or to stdout."""

import codecs
import csv
import io
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from math import floor, log10
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.parsing import text_of
from rbmkit.cli.tables.reading import kind_of
from rbmkit.cli.tables.sheet import BOM
from rbmkit.cli.tables.spelling import as_text
from rbmkit.cli.talk import answer
from rbmkit.data.schema import Schema
from rbmkit.io.files import replacing, replacing_by_name

# A Gaussian column's values are given to this many digits of its spread.
SPREAD_DIGITS = 4


@dataclass(frozen=True)
class Style:
    delimiter: str = ","
    line_end: str = "\n"
    encoding: str = "utf-8"
    has_mark: bool = False


def write_rows(rows: Iterable[Sequence[str]], path: Path | None, style: Style) -> None:
    name, delimiter = path.name.lower().removesuffix(".gz") if path else "", style.delimiter
    if name.endswith(".tsv"):
        delimiter = "\t"
    elif name.endswith(".csv") and delimiter == "\t":
        delimiter = ","
    with replacing_by_name(path) if path else nullcontext(sys.stdout.buffer) as file:
        text = codecs.getwriter(style.encoding)(file)
        text.write(BOM if style.has_mark else "")
        csv.writer(text, delimiter=delimiter, lineterminator=style.line_end).writerows(rows)
        file.flush()


def as_frame(table: Any) -> Any:
    if hasattr(table, "to_dicts"):
        return pd.DataFrame(table.to_dict(as_series=False))
    if isinstance(table, pd.DataFrame):
        return table
    return pd.DataFrame(table).rename(columns=lambda k: f"x{k + 1}")


def rounded(table: Any, schema: Schema) -> Any:
    """A frame, without digits that say nothing."""
    frame = as_frame(table).copy()
    for number, column in enumerate(schema.columns):
        if column.kind == "gaussian":
            n_places = SPREAD_DIGITS - floor(log10(column.spread))
            values = [round(float(value), n_places) for value in frame.iloc[:, number]]
            frame.isetitem(number, values)
    return frame


def _texts(column: Any) -> list[str]:
    values = column.to_numpy(None if column.dtype == np.float32 else object)
    return ["" if gap else text_of(x) for x, gap in zip(values, column.isna(), strict=True)]


def write(table: Any, path: Path | None, as_json: bool) -> None:
    """By the file's ending. With no file, to stdout as CSV or as JSON."""
    frame, kind = as_frame(table), kind_of(path) if path else "text"
    if kind != "parquet" and any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    if not path and as_json:
        cells = frame.astype(object).where(frame.notna(), None)
        return answer(True, cells.set_axis(map(str, frame.columns), axis=1).to_dict("records"), "")
    if path and kind != "text":
        _write_binary(frame, path, kind)
    else:
        header = [as_text(str(name)) for name in frame.columns]
        rows = zip(*(_texts(column) for _, column in frame.items()), strict=True)
        # The numbers of columns that had no names would be read back as a row.
        is_unnamed = is_numbering(header)
        write_rows(rows if is_unnamed else chain([header], rows), path, Style())
    if path:
        answer(as_json, {"output": path, "rows": len(frame)}, "")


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
