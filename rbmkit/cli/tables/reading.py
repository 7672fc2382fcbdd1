"""Reads a table from a file of any format, and selects the columns for a model."""

from collections import Counter
from collections.abc import Collection, Mapping
from importlib import import_module
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

import pandas as pd

from rbmkit.cli import log
from rbmkit.cli.tables.alignments import AlignmentFile
from rbmkit.cli.tables.cells import normalize, text_of
from rbmkit.cli.tables.delimited import DelimitedText
from rbmkit.cli.tables.documents import ArrayFile, ArrowFile, Document, StataFile
from rbmkit.cli.tables.formats import FOREIGN, ending_of, format_of
from rbmkit.cli.tables.header import is_numbering
from rbmkit.cli.tables.identifiers import unusable
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.cli.tables.sheet import Sheet
from rbmkit.cli.tables.spelled import LabelTest, SpelledTable
from rbmkit.data.columns import BLANK
from rbmkit.data.spelling import with_blanks_as_answers
from rbmkit.io.alignments import alignment_format
from rbmkit.io.archive import is_model
from rbmkit.io.sources import Source

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema

# How gzip, xz, ZIP, Parquet and NumPy files begin.
_PACKED_STARTS = (b"\x1f\x8b", b"\xfd7zXZ", b"PK\x03\x04", b"PAR1\x15", b"\x93NUMPY")


def _open(
    source: Source, options: ReadOptions, schema: "Schema | None", is_label: LabelTest | None
) -> Document:
    """The ending names a binary format. Text is a table or an alignment by its content."""
    path = source.path
    format = format_of(source.path) or "text"
    if format in ("npy", "npz", "idx"):
        return ArrayFile(source, format, options)
    if format in ("Parquet", "Feather"):
        return ArrowFile(source, format, options)
    if format == "Stata":
        return StataFile(source, format, options)
    if format.startswith("Excel"):
        # openpyxl takes a third of a second to import.
        records = import_module("rbmkit.cli.tables.workbooks").Workbook(source, options)
        return SpelledTable(Sheet(path, records, options), format, schema, is_label)
    if source.read(6).startswith(_PACKED_STARTS):
        fault = f"{path} is compressed or binary, and its name does not say so"
        raise ValueError(f"{fault}. Give it its format's ending, such as .gz, .xlsx or .parquet.")
    is_table = options.delimiter or options.header is not None
    if format != "text" or (not is_table and alignment_format(source, is_expected=False)):
        return AlignmentFile(source, schema)
    sheet = Sheet(path, DelimitedText(source, options), options)
    return SpelledTable(sheet, format, schema, is_label)


def _aligned_width(schema: "Schema") -> int | None:
    """That of the alignment of a fit, with any columns that were dropped; if the model shows it."""
    if schema.frame and schema.frame.focus:
        return len(schema.frame.focus.places)
    return schema.n_columns if is_numbering(map(str, schema.names)) else None


class TableFile:
    """``X`` has a model's columns or, with no ``schema``, those that can be modelled.

    ``positions`` are theirs in the ``document``. ``types`` has the user's, by name, and under ""
    for all. ``is_label`` is as for a `SpelledTable`.
    """

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        schema: "Schema | None" = None,
        dropped: Collection[str] = (),
        types: Mapping[str, str] = {},
        is_label: LabelTest | None = None,
    ) -> None:
        if is_model(path):
            raise ValueError(f"{path} is a model, and no table. Name a table in its place.")
        if foreign := FOREIGN.get(ending_of(path)):
            fault = f"{path} is {foreign}, which rbmkit does not read"
            raise ValueError(f"{fault}. Save it as CSV, .xlsx or Parquet; or sequences as FASTA.")
        self._options = options
        self.source = Source(path, options.encoding)
        self.document = document = _open(self.source, options, schema, is_label)
        self.titles = document.names or [str(k + 1) for k in range(document.width)]
        self.is_alignment = isinstance(document, AlignmentFile)
        options.check_columns(self.titles)
        self.positions = self._of_model(schema) if schema else self._all_but(dropped)
        self.X = document.read(self.positions, schema, types)
        if schema:
            document.require_sure(self.positions)
        if schema and (schema.names or isinstance(self.X, pd.DataFrame)):
            names = list(schema.names) or range(schema.n_columns)
            self.X = pd.DataFrame(self.X).set_axis(names, axis=1)
            self.X = with_blanks_as_answers(self.X, schema.columns)
        elif isinstance(self.X, pd.DataFrame) and not self.is_alignment:
            self._mark_tick_boxes()

    def leave_out_unusable(self, kept: Collection[str]) -> None:
        """Drop identifiers and the like, unless they are ``kept``. The rest must be sure."""
        if isinstance(self.X, pd.DataFrame) and not self.is_alignment:
            names = unusable(self.X, kept)
            self.positions = [k for k in self.positions if self.titles[k] not in names]
            self.X = self.X.drop(columns=list(names))
        self.document.require_sure(self.positions)

    def read_as_family(self, focus: str | None, ambiguous: str | None) -> None:
        """Apply the options that only an alignment has."""
        if not isinstance(self.document, AlignmentFile):
            fault = f"--focus and --ambiguous are for alignments, and {self.source.path} is a table"
            raise ValueError(f"{fault}. Leave them out.")
        self.X = self.document.for_training(self.positions, focus, ambiguous or "missing")

    def has_missing_blanks(self, name: str) -> bool:
        """Whether the user has said that this column is no tick box."""
        return "" in self._options.markers_of(name)

    def _mark_tick_boxes(self) -> None:
        """In a column of one value and blanks, a blank is an answer. Zero is no tick."""
        for name in self.X.columns[self.X.isna().any()]:
            labels = self.X[name].dropna().astype(str).unique()
            if len(labels) != 1 or self.has_missing_blanks(name):
                continue
            if (tick := text_of(self.X[name].dropna().iloc[0])) != "0":
                codes = self.X[name].notna().to_numpy(int)
                self.X[name] = pd.Categorical.from_codes(codes, [BLANK, tick or " "])
                log(
                    f"Column {name!r} has one value and blanks, so it is a tick box, and is not "
                    f"filled. If its blanks are missing, pass --missing {quote(f'{name}=')}"
                )

    def _all_but(self, dropped: Collection[str]) -> list[int]:
        path = self.source.path
        titles = self.titles
        if unknown := [name for name in dropped if name not in titles]:
            raise ValueError(f"{path} has no column {unknown[0]!r}. It has {titles!r:.300}.")
        wanted = [
            x for k, x in enumerate(titles) if k not in self.document.fillers and x not in dropped
        ]
        if not wanted:
            raise ValueError(f"{path} has no column left to model. Pass a table with some.")
        return self._by_name(wanted)

    def _of_model(self, schema: "Schema") -> list[int]:
        """The model's columns, matched by name or else by order."""
        wanted = [normalize(str(name)) for name in schema.names]
        width = self.document.width
        positions = [k for k in range(width) if k not in self.document.fillers]
        fits = schema.n_columns in (len(positions), width)
        n_aligned = _aligned_width(schema) if self.is_alignment else None
        if not fits and n_aligned not in (None, width):
            raise ValueError(
                f"{self.source.path} has {width} columns, and the model's alignment {n_aligned}. "
                "Give it the same columns. A file of plmc has only those of its focus."
            )
        # A model fitted without a header has numbers for names, with gaps for dropped columns.
        is_numbered = all(name.isdecimal() and int(name) <= width for name in wanted)
        if self.document.names:
            has_names = set(wanted) <= set(self.titles) or not is_numbered
        else:
            has_names = is_numbered and "0" not in wanted and not (fits and is_numbering(wanted))
        if wanted and has_names:
            return self._by_name(wanted)
        if not fits:
            fault = (
                f"{self.source.path} has {len(positions)} columns, and the model {schema.n_columns}"
            )
            raise ValueError(f"{fault}. Give it the model's columns, by name or in their order.")
        return positions if len(positions) == schema.n_columns else list(range(width))

    def _by_name(self, wanted: list[str]) -> list[int]:
        """Case is ignored where there is no exact match."""
        path = self.source.path
        exact = set(wanted)
        lacking = {name.casefold(): name for name in exact - set(self.titles)}
        names = [
            name if name in exact else lacking.get(name.casefold(), name) for name in self.titles
        ]
        counts = Counter(names)
        for name in wanted:
            if not counts[name]:
                fault = f"{path} lacks the model's column {name!r}"
                raise ValueError(f"{fault}. Add it, empty if need be.")
            if counts[name] > 1:
                cure = "Give each its own name; or if that line is a title, --skip it"
                raise ValueError(f"{path} has {counts[name]} columns named {name!r}. {cure}.")
        positions = {name: k for k, name in enumerate(names)}
        return [positions[name] for name in wanted]
