"""Tables from files of each kind, with the columns that a model wants."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.parsing import Parser
from rbmkit.cli.tables.sheet import Reading, Sheet
from rbmkit.cli.tables.spelling import tidy
from rbmkit.data.schema import Schema
from rbmkit.io.files import unpacking
from rbmkit.io.idx import read_idx

_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(eq=False)
class Loaded:
    """``X`` is an array or a frame. ``places`` has its columns' numbers in the file."""

    X: Any
    places: list[int]
    notes: list[str] = field(default_factory=list)
    parser: Parser | None = None
    parquet: Path | None = None


def kind_of(path: Path) -> str:
    name = path.name.lower().removesuffix(".gz")
    if re.search(r"idx\d?([-.]ubyte)?$", name):
        return "idx"
    return {".npy": "npy", ".npz": "npz", ".parquet": "parquet", ".pq": "parquet"}.get(
        Path(name).suffix, "text"
    )


def read(
    path: Path,
    reading: Reading,
    schema: Schema | None = None,
    dropped: Collection[str] = (),
    is_labels: Callable[[str], bool] = lambda name: False,
) -> Loaded:
    """All columns but the ``dropped``; or with a schema, its columns in its order.

    ``is_labels`` says by its name whether the user has made a column categorical.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook. Save the sheet as CSV UTF-8, and pass that.")
    with unpacking(path):
        if kind_of(path) == "text":
            return _read_text(path, reading, schema, dropped, is_labels)
        if kind_of(path) == "parquet":
            return _read_parquet(path, schema, dropped)
        return _read_array(path, reading.array, schema, dropped)


def _read_array(
    path: Path, name: str | None, schema: Schema | None, dropped: Collection[str]
) -> Loaded:
    try:
        X = read_idx(path) if kind_of(path) == "idx" else np.load(path, "r", allow_pickle=False)
    except ValueError as error:
        raise ValueError(
            f"{path} holds no plain array of numbers. Save it again as one."
        ) from error
    if isinstance(X, np.lib.npyio.NpzFile):
        with X as arrays:
            name = arrays.files[0] if len(arrays.files) == 1 and not name else name
            if name not in arrays.files:
                raise ValueError(
                    f"{path} has the arrays {', '.join(arrays.files)}. Name one with --array."
                )
            X = arrays[name]
    if not X.ndim or not X.size:
        raise ValueError(f"{path} holds an array of shape {X.shape}. Pass one with rows of values.")
    X = X.reshape(len(X), -1)
    places = _choose(path, None, X.shape[1], schema, dropped, set())
    X = X if len(places) == X.shape[1] else X[:, places]
    return Loaded(
        pd.DataFrame(X, columns=list(schema.names)) if schema and schema.names else X, places
    )


def _read_parquet(path: Path, schema: Schema | None, dropped: Collection[str]) -> Loaded:
    try:
        whole = pd.read_parquet(path)
    except ImportError as error:
        raise ImportError("Parquet files need pyarrow. Install rbmkit[parquet].") from error
    names = [tidy(str(name)) for name in whole.columns]
    places = _choose(path, names, len(names), schema, dropped, set())
    X = _named(whole.iloc[:, places], [names[k] for k in places], schema)
    decimals = [name for name in X if pd.api.types.infer_dtype(X[name]) == "decimal"]
    return Loaded(X.astype(dict.fromkeys(decimals, float)), places, parquet=path)


def _read_text(
    path: Path,
    reading: Reading,
    schema: Schema | None,
    dropped: Collection[str],
    is_labels: Callable[[str], bool],
) -> Loaded:
    sheet = Sheet(path, reading)
    labels = {tidy(str(x)) for column in schema.columns for x in column.labels} if schema else ()
    sheet.take_header(reading.header, _names_of(schema) if schema else (), labels)
    width = sheet.cells.shape[1]
    names = sheet.titles
    idle = {k for k in range(width) if _is_idle(sheet, k)}
    places = _choose(path, sheet.names, width, schema, dropped, idle)
    parser, notes = Parser(sheet, places, reading.decimal), sheet.notes
    columns = [
        parser.column(
            k, repr(names[k]), schema.column(own) if schema else None, is_labels(names[k])
        )
        for own, k in enumerate(places)
    ]
    if 0 in idle and 0 not in places:
        notes.append("The first column numbers or names the rows, and is left out.")
    X = _named(pd.DataFrame(dict(enumerate(columns))), [names[k] for k in places], schema)
    return Loaded(X, places, notes, parser)


def _is_idle(sheet: Sheet, number: int) -> bool:
    """Whether a column with no name of its own is an index, or is left by a last delimiter."""
    if sheet.names and not _INDEX_NAME.fullmatch(sheet.names[number]):
        return False
    if 0 < number < sheet.cells.shape[1] - 1 and not sheet.names:
        return False
    texts = [sheet.texts[cell] for cell in sheet.cells[:, number]]
    if number:
        return not any(texts)
    return bool(sheet.names) or (len(texts) > 3 and is_numbering(texts))


def _named(X: Any, names: list[str], schema: Schema | None) -> Any:
    if schema and not schema.names:
        return X.set_axis(range(X.shape[1]), axis=1)
    return X.set_axis(list(schema.names) if schema else names, axis=1)


def _names_of(schema: Schema) -> list[str]:
    return [tidy(str(name)) for name in schema.names]


def _choose(
    path: Path,
    names: list[str] | None,
    width: int,
    schema: Schema | None,
    dropped: Collection[str],
    idle: set[int],
) -> list[int]:
    """With no header, the columns are named by their numbers from 1."""
    own = names or [str(k + 1) for k in range(width)]
    if unknown := [name for name in dropped if name not in own]:
        raise ValueError(f"{path} has no column {unknown[0]!r}. Its columns are {own!r:.300}.")
    places = [k for k in range(width) if k not in idle and own[k] not in dropped]
    if schema is None:
        if not places:
            raise ValueError(f"{path} has no column left to model. Pass a table with some.")
        return _by_name(path, own, [own[k] for k in places])
    wanted = _names_of(schema)
    # A model of a file with no header has numbers for names, with gaps where columns were dropped.
    is_numbered = all(name.isdecimal() and int(name) <= width for name in wanted)
    if names and wanted and (set(wanted) <= set(own) or not is_numbered):
        return _by_name(path, own, wanted)
    fits = schema.n_columns in (len(places), width)
    has_places = wanted and is_numbered and not names and "0" not in wanted
    if has_places and not (fits and is_numbering(wanted)):
        return _by_name(path, own, wanted)
    if fits:
        return places if len(places) == schema.n_columns else list(range(width))
    raise ValueError(
        f"{path} has {len(places)} columns, and the model {schema.n_columns}. Give it the model's "
        "columns, under their names or in their order."
    )


def _by_name(path: Path, names: list[str], wanted: list[str]) -> list[int]:
    """A name in another case will do, if the right one is not there."""
    lacking = {name.casefold(): name for name in set(wanted) - set(names)}
    exact = set(wanted)
    names = [name if name in exact else lacking.get(name.casefold(), name) for name in names]
    counts, places = Counter(names), {name: k for k, name in enumerate(names)}
    for name in wanted:
        if not counts[name]:
            raise ValueError(f"{path} lacks the model's column {name!r}. Add it, empty if need be.")
        if counts[name] > 1:
            raise ValueError(
                f"{path} has {counts[name]} columns named {name!r}. Give each its own name; or if "
                "that line is a title, --skip it."
            )
    return [places[name] for name in wanted]
