"""The content of a table file: its columns for a model, and the whole of it with fills.

This file has the formats whose columns are typed. Those of text are in `spelled` and `alignments`.
"""

import io
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from decimal import Decimal
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables.cells import normalize, text_of
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.core.memory import require_memory
from rbmkit.data import frames
from rbmkit.data.frames import Fills
from rbmkit.io import notation
from rbmkit.io.files import copy_zip
from rbmkit.io.sources import Source, read_idx, require_columns, unpacking

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema

# A value in the Arrow table, in the frame, and in the model's copy.
BYTES_A_CELL = 24


class Document(ABC):
    """``names`` is None if the file has none. ``fillers`` are columns that hold no data."""

    format: str
    width: int
    names: list[str] | None = None
    fillers: Collection[int] = ()
    # For each column of dates that the file spells, its name and its layout.
    date_layouts: tuple[tuple[str, str], ...] = ()

    @abstractmethod
    def read(self, positions: list[int], schema: "Schema | None", types: Mapping[str, str]) -> Any:
        """These columns, for the model of ``schema`` or with the user's ``types``."""

    @abstractmethod
    def whole(self, fills: Fills) -> pd.DataFrame:
        """All columns, with their exact values and with ``fills``."""

    @abstractmethod
    def write_back(self, fills: Fills, file: IO[bytes]) -> None:
        """Copy the file, with only ``fills`` changed."""

    @abstractmethod
    def missing_rows(self, number: int) -> Any:
        """The rows in which this column is surely missing."""

    def require_sure(self, positions: list[int]) -> None:  # noqa: B027
        """Stop if one of these columns has a word that could be an answer or a missing value."""

    def places(self, rows: Any) -> tuple[str, Any]:
        """What the user calls these rows, and their numbers."""
        return "row", rows + 1


class FrameFile(Document):
    """A file whose columns have types. Nulls are missing, and so is what --missing names."""

    def __init__(self, source: Source, format: str, options: ReadOptions) -> None:
        self.format = format
        self._source = source
        self._options = options
        with source.open() as file:
            try:
                self._frame = self._load(file)
            except (ImportError, MemoryError):
                raise
            except Exception as error:
                fault = f"{source.path} cannot be read as {format} ({' '.join(str(error).split())})"
                raise ValueError(f"{fault:.400}. Save it again, or as CSV.") from error
        self.names = self._names = [normalize(str(name)) for name in self._frame]
        self.width = len(self.names)
        require_columns(self.width, str(source.path))

    @abstractmethod
    def _load(self, file: IO[bytes]) -> pd.DataFrame: ...

    def _column(self, number: int) -> pd.Series:
        """As the model sees it."""
        column = self._frame.iloc[:, number]
        if pd.api.types.infer_dtype(column) == "decimal":
            is_whole = all(x == x.to_integral_value() for x in column.dropna())
            numbers = [None if x is None else int(x) if is_whole else float(x) for x in column]
            column = pd.Series(numbers, column.index, object if is_whole else float)
        if markers := self._options.markers(self._names[number]):
            column = column.mask(column.astype(object).map(text_of).isin(markers))
        return column

    def read(self, positions: list[int], schema: "Schema | None", types: Mapping[str, str]) -> Any:
        X = pd.concat(map(self._column, positions), axis=1)
        return X.set_axis([self._names[k] for k in positions], axis=1)

    def missing_rows(self, number: int) -> Any:
        return np.flatnonzero(self._column(number).isna())

    def whole(self, fills: Fills) -> pd.DataFrame:
        return frames.filled(self._frame, fills) if fills else self._frame


class StataFile(FrameFile):
    """Stata's .a to .z are reasons, such as a refusal. They are kept, and the model sees none."""

    def _load(self, file: IO[bytes]) -> pd.DataFrame:
        content = file.read()
        codes = pd.read_stata(io.BytesIO(content), convert_categoricals=False, convert_missing=True)
        self._reasons = codes.map(lambda cell: getattr(cell, "string", ".")).to_numpy(str)
        frame = pd.read_stata(io.BytesIO(content), order_categoricals=False)
        # Stata has no other missing value for text.
        return frame.mask(frame.eq(""))

    def missing_rows(self, number: int) -> Any:
        rows = super().missing_rows(number)
        return rows[self._reasons[rows, number] == "."]

    def whole(self, fills: Fills) -> pd.DataFrame:
        frame = super().whole(fills).copy()
        for k in np.flatnonzero((self._reasons != ".").any(axis=0)).tolist():
            reasons = self._reasons[:, k]
            frame.isetitem(k, frame.iloc[:, k].astype(object).mask(reasons != ".", reasons))
        return frame

    def write_back(self, fills: Fills, file: IO[bytes]) -> None:
        raise ValueError("Stata files are not written. Name a .csv, .xlsx or .parquet file.")


def arrow(module: str = "") -> Any:
    try:
        return import_module(f"pyarrow.{module}".rstrip("."))
    except ImportError as error:
        raise ImportError("Parquet and Feather need pyarrow. Install rbmkit[parquet].") from error


class ArrowFile(FrameFile):
    """Parquet or Feather. Fills go into the Arrow table, which has the types and the metadata."""

    def _load(self, file: IO[bytes]) -> pd.DataFrame:
        self._layout: dict[str, Any] = {}
        self._table = self._parquet(file) if self.format == "Parquet" else self._feather(file)

        def exact_type(kind: Any) -> Any:
            """pandas would make floats of integers beside a null."""
            if arrow().types.is_integer(kind):
                return pd.array(np.zeros(0, kind.to_pandas_dtype())).dtype
            return pd.ArrowDtype(kind) if arrow().types.is_nested(kind) else None

        return self._table.to_pandas(types_mapper=exact_type)

    def _require_memory(self, n_rows: int, n_columns: int) -> None:
        reading = f"Reading {self._source.path}"
        require_memory(BYTES_A_CELL * n_rows * n_columns, reading, "Pass fewer rows or columns")

    def _feather(self, file: IO[bytes]) -> Any:
        if self._source.read(6) == b"ARROW1":
            part = arrow("dataset").IpcFileFormat().make_fragment(file)
            self._require_memory(part.count_rows(), len(part.physical_schema))
        table = arrow("feather").read_table(file)
        # Polars cannot read all of its own types back once they are compressed.
        if file.seek(0, io.SEEK_END) >= table.get_total_buffer_size():
            self._layout["compression"] = "uncompressed"
        return table

    def _parquet(self, file: IO[bytes]) -> Any:
        about = arrow("parquet").read_metadata(file)
        self._require_memory(about.num_rows, about.num_columns)
        table = arrow("parquet").ParquetFile(file).read()
        if about.num_row_groups:
            group = about.row_group(0)
            self._layout["row_group_size"] = max(group.num_rows, 1)
            self._layout["compression"] = group.column(0).compression.replace(
                "UNCOMPRESSED", "NONE"
            )
        if any(column.physical_type == "INT96" for column in about.schema):
            self._layout["use_deprecated_int96_timestamps"] = True
            # These are read as nanoseconds, which wrap around after the year 2262.
            wide = arrow("parquet").ParquetFile(file, coerce_int96_timestamp_unit="us").read()
            if not table.cast(wide.schema, safe=False).equals(wide):
                table = wide
        metadata = {k: x for k, x in (about.metadata or {}).items() if k != b"ARROW:schema"}
        return table.replace_schema_metadata(metadata or None)

    def write_back(self, fills: Fills, file: IO[bytes]) -> None:
        table = self._table
        whole = self.whole(fills)
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        numbers = [k for k, name in enumerate(table.column_names) if name not in index]
        for k, (rows, _) in fills.items():
            field, old = table.field(numbers[k]), table.column(numbers[k])
            new = _as_arrow(whole.iloc[rows, k], field.type)
            order = np.arange(len(old))
            order[rows] = len(old) + np.arange(len(rows))
            both = arrow().chunked_array([*old.cast(new.type).chunks, new])
            # Arrow cannot take from string views, which polars writes.
            is_view = arrow().types.is_string_view(new.type)
            column = (both.cast("large_string") if is_view else both).take(order).cast(new.type)
            table = table.set_column(numbers[k], field.with_type(new.type), column)
        if self.format == "Parquet":
            arrow("parquet").write_table(table, file, **self._layout)
        else:
            arrow("feather").write_feather(table, file, **self._layout)


def _as_arrow(values: pd.Series, kind: Any) -> Any:
    """In the column's own type, unless that is the type of a column with no values."""
    cells = values.astype(object).tolist()
    types = arrow().types
    takes_integers = types.is_integer(kind) or types.is_decimal(kind)
    if takes_integers and all(isinstance(cell, int | Decimal) for cell in cells):
        return arrow().array(cells, kind)
    array = arrow().array(cells)
    if types.is_null(kind):
        return array
    if types.is_dictionary(kind):
        return array.cast(kind.value_type).dictionary_encode().cast(kind)
    if types.is_decimal(kind) or (types.is_integer(kind) and types.is_floating(array.type)):
        array = arrow("compute").round(array, getattr(kind, "scale", 0))
    return array.cast(kind)


class ArrayFile(Document):
    """An .npy, .npz or idx file. Each item along the first axis is a row."""

    def __init__(self, source: Source, format: str, options: ReadOptions) -> None:
        self.format = format
        self._source = source
        self._member = ""
        with unpacking(source.path):
            if format == "npz":
                self._member = self._find_member(options.array)
            try:
                self._array = self._load()
            except ValueError as error:
                fault = f"{source.path} holds no plain array ({error!s:.100})"
                raise ValueError(f"{fault}. Save it as one.") from error
        if not self._array.ndim or not self._array.size:
            fault = f"{source.path} has the shape {self._array.shape}"
            raise ValueError(f"{fault}. Pass an array with rows.")
        self.width = self._array.size // len(self._array)
        self._rows = self._array.reshape(-1, self.width)
        markers = [x for text in options.missing if (x := notation.number(text, ".")) is not None]
        if markers and np.isin(self._rows, markers).any():
            fault = f"In an array such as {source.path}, only NaN is missing"
            raise ValueError(f"{fault}. Put that in place of what --missing names.")

    def _find_member(self, name: str | None) -> str:
        with self._source.open() as file, zipfile.ZipFile(file) as archive:
            members = {
                member.filename.removesuffix(".npy"): member for member in archive.infolist()
            }
        if not name and len(members) == 1:
            [name] = members
        if name not in members:
            fault = f"{self._source.path} has arrays {list(members)}"
            raise ValueError(f"{fault}. Name one with --array.")
        cure = "Save the array as .npy, which is read from the disk"
        require_memory(2 * members[name].file_size, f"Reading {self._source.path}", cure)
        return members[name].filename

    def _load(self) -> Any:
        if self.format == "idx":
            return read_idx(self._source.path)
        if self.format == "npy" and self._source.is_plain:
            return np.lib.format.open_memmap(self._source.path, "r")
        with self._source.open() as file:
            if not self._member:
                return np.lib.format.read_array(file)
            with zipfile.ZipFile(file) as archive, archive.open(self._member) as member:
                return np.lib.format.read_array(member)

    def read(self, positions: list[int], schema: "Schema | None", types: Mapping[str, str]) -> Any:
        return self._rows if len(positions) == self.width else self._rows[:, positions]

    def missing_rows(self, number: int) -> Any:
        return np.flatnonzero(pd.isna(self._rows[:, number]))

    def _filled(self, fills: Fills) -> Any:
        rows = np.array(self._rows)
        for k, (own, values) in fills.items():
            rows[own, k] = values
        return rows

    def whole(self, fills: Fills) -> pd.DataFrame:
        return as_frame(self._filled(fills))

    def write_back(self, fills: Fills, file: IO[bytes]) -> None:
        array = self._filled(fills).reshape(self._array.shape)
        np.save(content := io.BytesIO(), array)
        if self.format == "npy":
            file.write(content.getbuffer())
            return
        with self._source.open() as original:
            copy_zip(original, file, {self._member: content.getvalue()})


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas frame of an array, or of a frame of either library."""
    frame = pd.DataFrame(table.to_dict(as_series=False) if hasattr(table, "to_dicts") else table)
    return frame if frames.is_frame(table) else frame.rename(columns=lambda k: f"x{k + 1}")
