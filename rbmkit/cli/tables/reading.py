"""Reads a table from a CSV, Parquet, NumPy or idx file, and selects the columns for a model."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.console import log
from rbmkit.cli.tables.cells import normalize
from rbmkit.cli.tables.csv_file import CsvFile, ReadOptions
from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.parsing import Parser
from rbmkit.data.schema import Schema
from rbmkit.io.files import read_idx, unpacking

_FORMATS = {".npy": "npy", ".npz": "npz", ".parquet": "parquet", ".pq": "parquet"}
_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(eq=False)
class Loaded:
    """The array or frame ``X``, with the ``positions`` of its columns in the file.

    ``parser`` or ``parquet`` leads back to the source, so that it can be written again with its
    missing values filled.
    """

    X: Any
    positions: list[int]
    parser: Parser | None = None
    parquet: Path | None = None


def kind_of(path: Path) -> str:
    """The format that a file's name implies: "idx", "npy", "npz", "parquet" or "text"."""
    name = path.name.lower().removesuffix(".gz")
    is_idx = re.search(r"idx\d?([-.]ubyte)?$", name)
    return "idx" if is_idx else _FORMATS.get(Path(name).suffix, "text")


@dataclass(frozen=True)
class TableReader:
    """Reads all columns of a file but the ``dropped`` or, given a model's ``schema``, its columns.

    ``declared_type`` gives the type that the user declared for the column of a given name.
    """

    path: Path
    options: ReadOptions
    schema: Schema | None = None
    dropped: Collection[str] = ()
    declared_type: Callable[[str], str] = lambda name: "auto"

    def read(self) -> Loaded:
        if self.path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ValueError(f"{self.path} is a workbook. Pass its sheet, saved as CSV UTF-8.")
        readers = {"text": self._read_text, "parquet": self._read_parquet}
        with unpacking(self.path):
            return readers.get(kind_of(self.path), self._read_array)()

    def _read_array(self) -> Loaded:
        X = _load_array(self.path, self.options.array)
        positions = self._choose(None, X.shape[1], set())
        X = X if len(positions) == X.shape[1] else X[:, positions]
        names = list(self.schema.names) if self.schema else []
        return Loaded(pd.DataFrame(X, columns=names) if names else X, positions)

    def _read_parquet(self) -> Loaded:
        try:
            whole = pd.read_parquet(self.path)
        except ImportError as error:
            raise ImportError("Parquet files need pyarrow. Install rbmkit[parquet].") from error
        names = [normalize(str(name)) for name in whole.columns]
        positions = self._choose(names, len(names), set())
        X = self._named(whole.iloc[:, positions], [names[k] for k in positions])
        decimals = [name for name in X if pd.api.types.infer_dtype(X[name]) == "decimal"]
        return Loaded(X.astype(dict.fromkeys(decimals, float)), positions, parquet=self.path)

    def _read_text(self) -> Loaded:
        source, schema = CsvFile(self.path, self.options), self.schema
        labels = {normalize(str(x)) for c in schema.columns for x in c.labels} if schema else ()
        source.take_header(self.options.header, self._wanted, labels)
        names, width = source.titles, source.cells.shape[1]
        fillers = {k for k in range(width) if _is_filler(source, k)}
        positions = self._choose(source.names, width, fillers)
        parser, columns = Parser(source, positions, self.options.decimal), {}
        for own, k in enumerate(positions):
            expected = schema.column(own) if schema else None
            is_labels = self.declared_type(names[k]) == "categorical"
            columns[own] = parser.column(k, repr(names[k]), expected, is_labels)
        if 0 in fillers and 0 not in positions:
            source.notes.append("The first column numbers or names the rows, and is left out.")
        X = self._named(pd.DataFrame(columns), [names[k] for k in positions])
        for note in source.notes:
            log(note)
        return Loaded(X, positions, parser)

    @property
    def _wanted(self) -> list[str]:
        """The model's column names, if there is a model and it has any."""
        return [normalize(str(name)) for name in self.schema.names] if self.schema else []

    def _named(self, X: Any, names: list[str]) -> Any:
        """Label a frame's columns as the model does or, with no model, as the file does."""
        labels = (list(self.schema.names) or range(X.shape[1])) if self.schema else names
        return X.set_axis(labels, axis=1)

    def _choose(self, names: list[str] | None, width: int, fillers: set[int]) -> list[int]:
        """The positions of the columns to read, matched to the model's by name or else by order.

        With no header, the columns are named by their numbers from 1. The ``fillers`` are
        indices or blank, and are left out unless the model needs them.
        """
        path, schema = self.path, self.schema
        own = names or [str(k + 1) for k in range(width)]
        if unknown := [name for name in self.dropped if name not in own]:
            raise ValueError(f"{path} has no column {unknown[0]!r}. Its columns are {own!r:.300}.")
        positions = [k for k in range(width) if k not in fillers and own[k] not in self.dropped]
        if schema is None:
            if not positions:
                raise ValueError(f"{path} has no column left to model. Pass a table with some.")
            return _by_name(path, own, [own[k] for k in positions])
        wanted = self._wanted
        # A model fitted without a header has numbers for names, with gaps for dropped columns.
        is_numbered = all(name.isdecimal() and int(name) <= width for name in wanted)
        if names and wanted and (set(wanted) <= set(own) or not is_numbered):
            return _by_name(path, own, wanted)
        fits = schema.n_columns in (len(positions), width)
        has_positions = wanted and is_numbered and not names and "0" not in wanted
        if has_positions and not (fits and is_numbering(wanted)):
            return _by_name(path, own, wanted)
        if fits:
            return positions if len(positions) == schema.n_columns else list(range(width))
        raise ValueError(
            f"{path} has {len(positions)} columns, and the model {schema.n_columns}. Give it the "
            "model's columns, under their names or in their order."
        )


def _is_filler(source: CsvFile, number: int) -> bool:
    """Whether an unnamed column is a row index, or is the blank left by a trailing delimiter."""
    if source.names and not _INDEX_NAME.fullmatch(source.names[number]):
        return False
    if 0 < number < source.cells.shape[1] - 1 and not source.names:
        return False
    texts = [source.texts[cell] for cell in source.cells[:, number]]
    if number:
        return not any(texts)
    return bool(source.names) or (len(texts) > 3 and is_numbering(texts))


def _by_name(path: Path, names: list[str], wanted: list[str]) -> list[int]:
    """The positions of the ``wanted`` names. Case is ignored where there is no exact match."""
    lacking = {name.casefold(): name for name in set(wanted) - set(names)}
    exact = set(wanted)
    names = [name if name in exact else lacking.get(name.casefold(), name) for name in names]
    counts, positions = Counter(names), {name: k for k, name in enumerate(names)}
    for name in wanted:
        if not counts[name]:
            raise ValueError(f"{path} lacks the model's column {name!r}. Add it, empty if need be.")
        if counts[name] > 1:
            raise ValueError(
                f"{path} has {counts[name]} columns named {name!r}. Give each its own name; or if "
                "that line is a title, --skip it."
            )
    return [positions[name] for name in wanted]


def _load_array(path: Path, name: str | None) -> Any:
    """The rows of an idx or .npy file, or of the array ``name`` in an .npz file."""
    try:
        X = read_idx(path) if kind_of(path) == "idx" else np.load(path, "r", allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"{path} holds no plain array of numbers. Save it as one.") from error
    if isinstance(X, np.lib.npyio.NpzFile):
        with X as arrays:
            name = arrays.files[0] if len(arrays.files) == 1 and not name else name
            if name not in arrays.files:
                raise ValueError(f"{path} has the arrays {arrays.files}. Name one with --array.")
            X = arrays[name]
    if not X.ndim or not X.size:
        raise ValueError(f"{path} holds an array of shape {X.shape}. Pass one with rows of values.")
    return X.reshape(len(X), -1)
