"""Reads a table from a file of any format, and selects the columns for a model."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli import log
from rbmkit.cli.tables.cells import normalize
from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.parsing import Parser
from rbmkit.cli.tables.records import ReadOptions, read_text, read_workbook
from rbmkit.cli.tables.sheet import Sheet
from rbmkit.data.alphabets import ALPHABETS
from rbmkit.data.schema import Schema
from rbmkit.io.files import read_idx, unpacking
from rbmkit.sequences.files import read_alignment

_FORMATS = {".npy": "npy", ".npz": "npz", ".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx"}
_FORMATS |= dict.fromkeys(
    [".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".a2m", ".a3m"], "fasta"
)
_FORMATS |= dict.fromkeys([".sto", ".stk", ".sth", ".stockholm"], "stockholm")


def kind_of(path: Path) -> str:
    """The format that a file's name implies: "idx", "text", or one of `_FORMATS`."""
    name = path.name.lower().removesuffix(".gz")
    is_idx = re.search(r"idx\d?([-.]ubyte)?$", name)
    return "idx" if is_idx else _FORMATS.get(Path(name).suffix, "text")


class TableFile:
    """``X`` has a model's columns or, with no ``schema``, all but the ``dropped``.

    ``positions`` are theirs in the file. ``types`` has the user's, by name, and under "" for all.
    """

    def __init__(
        self, path: Path, options: ReadOptions, schema: Schema | None = None,
        dropped: Collection[str] = (), types: Mapping[str, str] = {},
    ) -> None:  # fmt: skip
        if path.suffix.lower() in (".xls", ".xlsb", ".xlsm", ".ods"):
            raise ValueError(f"{path} is another kind of workbook. Save it as .xlsx.")
        self.path, self.kind, self.schema, self._dropped = path, kind_of(path), schema, dropped
        self._wanted = [normalize(str(name)) for name in schema.names] if schema else []
        self.parser: Parser | None = None
        with unpacking(path):
            if self.kind in ("text", "xlsx"):
                read = read_text if self.kind == "text" else read_workbook
                X = self._parse(Sheet(path, read(path, options), options), types)
            elif self.is_alignment:
                X = self._read_alignment()
            else:
                X = self._read_parquet() if self.kind == "parquet" else self._read_array(options)
        if schema and (schema.names or isinstance(X, pd.DataFrame)):
            X = pd.DataFrame(X).set_axis(list(schema.names) or range(X.shape[1]), axis=1)
        self.X: Any = X

    @property
    def is_alignment(self) -> bool:
        return self.kind in ("fasta", "stockholm")

    def _read_alignment(self) -> Any:
        letters = set(self.schema.column(0).labels) if self.schema else None
        alphabet = next((name for name, own in ALPHABETS.items() if set(own) == letters), "auto")
        X = read_alignment(self.path, alphabet=alphabet)
        self.positions = self._choose(None, X.shape[1])
        return X.iloc[:, self.positions]

    def whole(self) -> Any:
        """All columns of a sheet, as text, or of a Parquet file, with integers kept exact."""
        if not self.parser:
            return pd.read_parquet(self.path, dtype_backend="numpy_nullable")
        return pd.DataFrame((sheet := self.parser.sheet).raw[sheet.cells], columns=sheet.titles)

    def _read_array(self, options: ReadOptions) -> Any:
        try:
            X = read_idx(self.path) if self.kind == "idx" else np.load(self.path, "r")
        except ValueError as error:
            raise ValueError(f"{self.path} holds no plain array. Save it as one.") from error
        if isinstance(X, np.lib.npyio.NpzFile):
            with X:
                if (name := options.array or (len(X) == 1 and X.files[0])) not in X.files:
                    raise ValueError(f"{self.path} has arrays {X.files}. Name one with --array.")
                X = X[name]
        if not X.ndim or not X.size:
            raise ValueError(f"{self.path} has the shape {X.shape}. Pass an array with rows.")
        self.positions = self._choose(None, width := X.size // len(X))
        return X.reshape(-1, width)[:, self.positions if len(self.positions) < width else ...]

    def _read_parquet(self) -> Any:
        try:
            X = pd.read_parquet(self.path).rename(columns=lambda name: normalize(str(name)))
        except ImportError as error:
            raise ImportError("Parquet files need pyarrow. Install rbmkit[parquet].") from error
        self.positions = self._choose(list(X), X.shape[1])
        X = X.iloc[:, self.positions]
        return X.astype({k: float for k in X if pd.api.types.infer_dtype(X[k]) == "decimal"})

    def _parse(self, sheet: Sheet, types: Mapping[str, str]) -> Any:
        schema, columns = self.schema, {}
        labels = {normalize(str(x)) for c in schema.columns for x in c.labels} if schema else ()
        sheet.take_header(self._wanted, labels)
        sheet.skip_totals()
        fillers = list(filter(sheet.is_filler, range(sheet.cells.shape[1])))
        self.positions = self._choose(sheet.names, sheet.cells.shape[1], fillers)
        self.parser, names = Parser(sheet, self.positions), sheet.titles
        for own, k in enumerate(self.positions):
            kind = types.get(names[k], types.get("", "auto"))
            columns[k] = self.parser.column(k, schema.column(own) if schema else None, kind)
        if 0 in fillers and 0 not in self.positions and any(sheet.spellings(0)):
            sheet.notes.append("The first column numbers or names the rows, and is left out.")
        for note in sheet.notes:
            log(note)
        return pd.DataFrame(columns).rename(columns=names.__getitem__)

    def _choose(self, names: list[str] | None, width: int, fillers: Collection[int] = ()) -> Any:
        """The positions to read, matched to the model's columns by name or else by order."""
        path, wanted, own = self.path, self._wanted, names or [str(k + 1) for k in range(width)]
        if unknown := [name for name in self._dropped if name not in own]:
            raise ValueError(f"{path} has no column {unknown[0]!r}. Its columns are {own!r:.300}.")
        positions = [k for k in range(width) if k not in fillers and own[k] not in self._dropped]
        if not self.schema:
            if not positions:
                raise ValueError(f"{path} has no column left to model. Pass a table with some.")
            return _by_name(path, own, [own[k] for k in positions])
        # A model fitted without a header has numbers for names, with gaps for dropped columns.
        is_numbered = all(name.isdecimal() and int(name) <= width for name in wanted)
        fits = (n_wanted := self.schema.n_columns) in (len(positions), width)
        has_gaps = is_numbered and "0" not in wanted and not (fits and is_numbering(wanted))
        if wanted and (set(wanted) <= set(own) or not is_numbered if names else has_gaps):
            return _by_name(path, own, wanted)
        if not fits:
            fault = f"{path} has {len(positions)} columns, and the model {n_wanted}"
            raise ValueError(f"{fault}. Give it the model's columns, by name or in their order.")
        return positions if len(positions) == n_wanted else list(range(width))


def _by_name(path: Path, names: list[str], wanted: list[str]) -> list[int]:
    """The positions of the ``wanted`` names. Case is ignored where there is no exact match."""
    exact, lacking = set(wanted), {name.casefold(): name for name in set(wanted) - set(names)}
    names = [name if name in exact else lacking.get(name.casefold(), name) for name in names]
    counts, positions = Counter(names), {name: k for k, name in enumerate(names)}
    for name in wanted:
        if not counts[name]:
            raise ValueError(f"{path} lacks the model's column {name!r}. Add it, empty if need be.")
        if counts[name] > 1:
            cure = "Give each its own name; or if that line is a title, --skip it"
            raise ValueError(f"{path} has {counts[name]} columns named {name!r}. {cure}.")
    return [positions[name] for name in wanted]
