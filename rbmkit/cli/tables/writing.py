"""Writes a new table, or a file again with its missing values filled; to a file or to stdout."""

import codecs
import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from math import floor, log10
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import printable
from rbmkit.cli.tables import cells
from rbmkit.cli.tables.alignments import AlignmentFile
from rbmkit.cli.tables.documents import arrow, as_frame
from rbmkit.cli.tables.formats import ending_of, format_of
from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.spelled import SpelledTable
from rbmkit.data.columns import GaussianColumn
from rbmkit.data.frames import Fills
from rbmkit.io.files import COMPRESSORS, replacing_by_name

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema

# A Gaussian column is rounded to this many significant digits of its standard deviation.
STD_DIGITS = 4
_TEXT_FORMATS = ("text", "FASTA", "JSON")
_BINARY_FORMATS = ("Excel", "Parquet", "Feather", "npy", "npz")
_DELIMITERS = {".csv": ",;|", ".tsv": "\t", ".tab": "\t"}


def check_ending(path: Path | None, copied: Path | None = None) -> None:
    """Refuse a format that is not written. A ``copied`` file may keep its own, if that is."""
    if not path:
        return
    format, ending = format_of(path), ending_of(path)
    is_copy = copied is not None and ending == ending_of(copied)
    is_text = format in _TEXT_FORMATS or not (format or ending)
    is_text |= is_copy and format in (None, "alignment")
    is_binary = format in _BINARY_FORMATS or (is_copy and format == "Excel with macros")
    if not (is_text or (is_binary and path.suffix.lower() not in COMPRESSORS)):
        raise click.BadParameter(
            "End it in .csv, .tsv, .txt, .json or .fasta, with or without .gz, .bz2 or .xz; or in "
            ".xlsx, .parquet, .feather, .npy or .npz.",
            param_hint="'-o' / '--output'",
        )


def rounded(table: Any, schema: "Schema") -> pd.DataFrame:
    """The table as a frame, with Gaussian columns rounded to the digits that matter."""
    frame = as_frame(table).copy()
    for k, column in enumerate(schema.columns):
        if isinstance(column, GaussianColumn):
            n_places = STD_DIGITS - floor(log10(column.std))
            frame.isetitem(k, [round(float(value), n_places) for value in frame.iloc[:, k]])
    return frame


@contextmanager
def _output(path: Path | None, encoding: str = "utf-8") -> Iterator[IO[bytes]]:
    """Stdout gets the content once it is whole. A terminal gets its control characters as text."""
    if path:
        with replacing_by_name(path) as file:
            yield file
        return
    yield (content := io.BytesIO())
    if sys.stdout.isatty():
        lines = content.getvalue().decode(encoding).replace("\r\n", "\n").split("\n")
        click.echo("\n".join("\t".join(map(printable, x.split("\t"))) for x in lines), nl=False)
    else:
        sys.stdout.buffer.write(content.getbuffer())
        sys.stdout.buffer.flush()


def write_text(text: str, path: Path | None) -> None:
    with _output(path) as file:
        file.write(text.encode())


def _write_rows(
    rows: Iterable[Sequence[str]], path: Path | None, file: IO[bytes], encoding: str = "utf-8"
) -> None:
    delimiter = _DELIMITERS.get(ending_of(path) if path else "", ",")[0]
    csv.writer(
        codecs.getwriter(encoding)(file), delimiter=delimiter, lineterminator="\n"
    ).writerows(rows)


def _as_array(frame: pd.DataFrame, path: Path | None) -> Any:
    """Only numbers that one type holds exactly."""
    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        kinds = [getattr(dtype, "numpy_dtype", dtype) for dtype in frame.dtypes]
        dtype = np.result_type(*kinds, *[np.float32] * int(frame.isna().any(axis=None)))
        array = frame.to_numpy(dtype, na_value=np.nan if dtype.kind == "f" else 0)
        whole = frame.iloc[:, [kind.kind in "iu" for kind in kinds]]
        if dtype.kind != "f" or not (whole.astype(float).abs() >= 2**53).any(axis=None):
            return array
    raise ValueError(f"{path} cannot hold this table's values. Name a .csv or .parquet file.")


def write(table: Any, path: Path | None, format: str) -> None:
    """Write in the format that the file's name implies, and else in ``format``."""
    frame = as_frame(table)
    format = (path and format_of(path)) or format
    if format not in ("Parquet", "FASTA", "npy", "npz") and any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.rename(columns=str)
    # A header of mere column numbers would be read back as a row of data.
    has_header = not is_numbering(frame.columns)
    with _output(path) as file:
        if format == "text":
            rows = cells.rows_of(frame, has_header)
            _write_rows(([*map(cells.csv_text, row)] for row in rows), path, file)
        elif format == "JSON":
            file.write(_json_text(frame).encode())
        elif format == "FASTA":
            file.write(import_module("rbmkit.sequences.files").fasta_text(frame).encode())
        elif format == "Excel":
            import_module("rbmkit.cli.tables.workbooks").write_workbook(frame, has_header, file)
        elif format == "Parquet":
            arrow("parquet").write_table(_as_arrow_table(frame), file)
        elif format == "Feather":
            arrow("feather").write_feather(_as_arrow_table(frame), file)
        elif format == "npy":
            np.save(file, _as_array(frame, path))
        else:
            np.savez(file, X=_as_array(frame, path))


def _json_text(frame: pd.DataFrame) -> str:
    if not frame.columns.is_unique:
        raise ValueError("JSON cannot hold two columns of one name. Rename one, or write CSV.")
    values = frame.astype(object).where(frame.notna(), None)
    # JSON has no number for infinity.
    values = values.mask(frame.isin([np.inf]), "inf").mask(frame.isin([-np.inf]), "-inf")
    records = values.to_dict("records")
    return printable(json.dumps(records, ensure_ascii=False, default=str)) + "\n"


def _as_arrow_table(frame: pd.DataFrame) -> Any:
    """A column that no Arrow type holds, such as one of numbers and words, is written as text."""
    frame = frame.copy()
    for k in range(frame.shape[1]):
        try:
            arrow().array(frame.iloc[:, k])
        except (ValueError, TypeError, OverflowError):
            frame.isetitem(
                k, frame.iloc[:, k].astype(object).map(cells.text_of, na_action="ignore")
            )
    return arrow().Table.from_pandas(frame)


def _keeps_format(table: TableFile, path: Path | None, format: str) -> bool:
    document = table.document
    if path and ending_of(path) == ending_of(table.source.path):
        return True
    if isinstance(document, SpelledTable) and format == "text" and path:
        return document.format == "text" and document.delimiter in set(
            _DELIMITERS.get(ending_of(path), [document.delimiter])
        )
    if isinstance(document, AlignmentFile) and document.is_a3m and path:
        return ending_of(path) == ".a3m"
    return format == document.format


def write_filled(table: TableFile, fills: Fills, path: Path | None, format: str) -> None:
    """Write the file of ``table`` again, with ``fills``. ``format`` is as in `write`."""
    document = table.document
    format = (path and format_of(path)) or format
    is_text = document.format in ("text", "FASTA", "alignment")
    encoding = table.source.encoding if is_text else "utf-8"
    if _keeps_format(table, path, format):
        with _output(path, encoding) as file:
            document.write_back(fills, file)
    elif isinstance(document, AlignmentFile) and format == "FASTA":
        with _output(path) as file:
            document.write_fasta(fills, file)
    elif isinstance(document, SpelledTable) and format == "text":
        with _output(path, encoding) as file:
            _write_rows(document.records(fills), path, file, encoding)
    else:
        whole = document.whole(fills)
        write(whole.iloc[:, table.positions] if format in ("npy", "npz") else whole, path, format)
