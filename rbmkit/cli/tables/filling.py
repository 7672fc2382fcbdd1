"""A file written back as it was, but for the holes in a model's columns."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables import output
from rbmkit.cli.tables.parsing import Parser
from rbmkit.cli.tables.reading import Loaded, kind_of
from rbmkit.cli.talk import answer
from rbmkit.data import frames
from rbmkit.data.frames import Fills
from rbmkit.data.schema import Schema
from rbmkit.io.files import replacing


def write_filled(
    loaded: Loaded, filled: Any, schema: Schema, path: Path | None, as_json: bool
) -> None:
    """An array can hold only the model's columns. Other formats keep all."""
    kind = kind_of(path) if path else "json" if as_json else "text"
    if kind in ("npy", "npz") or not (loaded.parser or loaded.parquet):
        return output.write(filled, path, as_json)
    fills = _fills(loaded, output.rounded(filled, schema))
    if not loaded.parser:
        whole = frames.filled(_whole_parquet(loaded, fills), fills)
        if path and kind == "parquet":
            _write_beside_originals(whole, loaded, fills, path)
            return answer(as_json, {"output": path, "rows": len(whole)}, "")
        output.write(whole, path, as_json)
    elif kind == "text":
        _write_as_typed(loaded.parser, fills, path, as_json)
    else:
        output.write(frames.filled(_whole_sheet(loaded, loaded.parser), fills), path, as_json)


def _fills(loaded: Loaded, filled: Any) -> Fills:
    holes = (np.flatnonzero(column.isna()) for _, column in loaded.X.items())
    return {
        number: (rows, np.asarray(filled.iloc[rows, own]))
        for own, (number, rows) in enumerate(zip(loaded.places, holes, strict=True))
        if len(rows)
    }


def _whole_parquet(loaded: Loaded, fills: Fills) -> Any:
    # NumPy's types would make floats of integers that have a null among them.
    whole = pd.read_parquet(loaded.parquet, dtype_backend="numpy_nullable")
    for number, (_, values) in fills.items():
        if values.dtype == float and pd.api.types.infer_dtype(whole.iloc[:, number]) == "decimal":
            whole.isetitem(number, whole.iloc[:, number].astype(float))
    return whole


def _write_beside_originals(whole: Any, loaded: Loaded, fills: Fills, path: Path) -> None:
    """Columns with no fills do not pass through pandas, which changes nested values."""
    parquet = import_module("pyarrow.parquet")
    old, new = parquet.read_table(loaded.parquet), import_module("pyarrow").table(whole)
    for number in set(range(whole.shape[1])) - set(fills):
        name = new.column_names[number]
        new = new.set_column(number, old.field(name), old[name])
    with replacing(path) as file:
        parquet.write_table(new, file)


def _whole_sheet(loaded: Loaded, parser: Parser) -> Any:
    """The columns that the model does not read stay text."""
    sheet = parser.sheet
    whole = pd.DataFrame(np.array(sheet.typed, object)[sheet.cells], columns=sheet.titles)
    for own, number in enumerate(loaded.places):
        whole.isetitem(number, loaded.X.iloc[:, own])
    return whole


def _write_as_typed(parser: Parser, fills: Fills, path: Path | None, as_json: bool) -> None:
    sheet = parser.sheet
    changes: dict[tuple[int, int], str] = {}
    for number, (rows, values) in fills.items():
        texts = map(parser.writer(number), values.tolist())
        changes |= {(k, number): text for k, text in zip(sheet.records[rows], texts, strict=True)}
    lines = (
        [changes.get((record, number), cell) for number, cell in enumerate(cells)]
        for record, cells in enumerate(sheet.typed_rows())
    )
    style = output.Style(sheet.delimiter, sheet.line_end, sheet.encoding, sheet.has_mark)
    output.write_rows(lines, path, style)
    if path:
        answer(as_json, {"output": path, "rows": len(sheet.cells), "filled": len(changes)}, "")
