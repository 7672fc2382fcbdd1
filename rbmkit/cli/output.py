"""Tables to files of each kind, or to stdout."""

import codecs
import csv
import io
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.parsing import text_of
from rbmkit.cli.spelling import as_text
from rbmkit.cli.tables import Loaded, kind_of
from rbmkit.cli.talk import answer
from rbmkit.files import replacing, replacing_by_name


def _write_rows(
    rows: Iterable[Sequence[str]],
    path: Path | None,
    delimiter: str = ",",
    line_end: str = "\n",
    has_mark: bool = False,
) -> None:
    is_tsv = path and path.name.lower().removesuffix(".gz").endswith(".tsv")
    with replacing_by_name(path) if path else nullcontext(sys.stdout.buffer) as file:
        file.write(codecs.BOM_UTF8 * has_mark)
        text = codecs.getwriter("utf-8")(file)
        csv.writer(
            text, delimiter="\t" if is_tsv else delimiter, lineterminator=line_end
        ).writerows(rows)
        file.flush()


def _plain(table: Any) -> Any:
    return (
        table
        if isinstance(table, pd.DataFrame)
        else pd.DataFrame(table).rename(columns=lambda k: f"x{k + 1}")
    )


def write(table: Any, path: Path | None, as_json: bool) -> None:
    """By the file's ending. With no file, to stdout as CSV or as JSON."""
    if hasattr(table, "to_dicts"):
        table = pd.DataFrame(table.to_dict(as_series=False))
    frame, kind = _plain(table), kind_of(path) if path else "text"
    if not path and as_json:
        cells = frame.astype(object).where(frame.notna(), None)
        return answer(True, cells.set_axis(map(str, frame.columns), axis=1).to_dict("records"), "")
    if path and kind != "text":
        _write_binary(table, path, kind)
    else:
        cells = frame.astype(object).where(frame.notna(), "").itertuples(index=False, name=None)
        header = [as_text(str(name)) for name in frame.columns]
        _write_rows(
            (row for part in ([header], (list(map(text_of, r)) for r in cells)) for row in part),
            path,
        )
    if path:
        answer(as_json, {"output": path, "rows": len(frame)}, "")


def _write_binary(table: Any, path: Path, kind: str) -> None:
    array = np.asarray(table) if kind != "parquet" else None
    if kind == "idx" or (array is not None and array.dtype == object):
        raise ValueError(f"This table cannot be written to {path}. Name a .csv or .parquet file.")
    content = io.BytesIO()
    if array is None:
        _plain(table).rename(columns=str).to_parquet(content)
    elif kind == "npy":
        np.save(content, array)
    else:
        np.savez(content, X=array)
    with replacing(path) as file:
        file.write(content.getbuffer())


def write_filled(loaded: Loaded, filled: Any, path: Path | None, as_json: bool) -> None:
    """The file as it was, but for the holes in the model's columns."""
    parser, frame = loaded.parser, _plain(filled)
    if loaded.whole is not None:
        for own, number in enumerate(loaded.places):
            loaded.whole.isetitem(number, frame.iloc[:, own])
        return write(loaded.whole, path, as_json)
    if not parser:
        return write(filled, path, as_json)
    sheet, changes = parser.sheet, {}
    for own, number in enumerate(loaded.places):
        rows, text_for = np.flatnonzero(loaded.X.iloc[:, own].isna()), parser.writer(number)
        for row, value in zip(rows, frame.iloc[rows, own].tolist(), strict=True):
            changes[int(sheet.records[row]), number] = text_for(value)
    if (path and kind_of(path) != "text") or (as_json and not path):
        return write(filled, path, as_json)
    lines = (
        [changes.get((record, number), cell) for number, cell in enumerate(cells)]
        for record, (_, cells) in enumerate(sheet.raw_rows())
    )
    with open(sheet.path, "rb") as file:
        has_mark = file.read(3) == codecs.BOM_UTF8
    _write_rows(lines, path, sheet.delimiter, sheet.line_end, has_mark)
    if path:
        answer(as_json, {"output": path, "rows": len(frame), "filled": len(changes)}, "")
