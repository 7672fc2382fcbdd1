"""How a model reads tables. The first fit freezes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

from rbmkit.backends._kernels import Kernels
from rbmkit.data import columns
from rbmkit.data.cells import Cells, Series, as_array
from rbmkit.data.columns import Column
from rbmkit.data.dataset import MatrixReader, Reader
from rbmkit.data.encoding import Encoding
from rbmkit.data.frames import Frame
from rbmkit.data.table import Extent, Table
from rbmkit.data.typed import TypedReader
from rbmkit.units import Layer

Visible = str | Sequence[str] | Mapping[Any, str]
Opened = Table | Cells

# "auto" takes an array for images from this width on, if this share of its cells is black or white.
LEAST_PIXELS, LEAST_BACKGROUND = 32, 0.3
# A frame of bits that is this wide is read as one matrix, which is quicker than by columns.
LEAST_PLAIN_COLUMNS = 256


def open_new(X: Any, visible: Visible, binarize: float | str, kernels: Kernels) -> Opened:
    """A `Table` if one encoding makes bits of all cells, and else `Cells`."""
    word, frame = visible if isinstance(visible, str) else None, Frame.of(X)
    if type(X).__name__ == "LazyFrame":
        raise ValueError("X is a lazy frame. Pass X.collect().")
    if word == "bernoulli":
        return Table(X, kernels)
    is_wide = frame and frame.is_numeric and len(frame.names) >= LEAST_PLAIN_COLUMNS
    if word == "auto" and (is_wide if frame else as_array(X).dtype.kind in "biuf"):
        table = Table(X, kernels)
        is_cut = sparse.issparse(X) or not isinstance(binarize, str)
        if table.extent.is_bits or (not frame and (is_cut or _is_image(table))):
            return table
    return Cells(X, kernels)


def _is_image(table: Table) -> bool:
    low, high = table.extent.low, table.extent.high
    is_grey = (low >= 0 and high <= 1) or (table.dtype == np.uint8 and high > 127)
    if not is_grey or table.shape[1] < LEAST_PIXELS:
        return False
    rows = table.rows(next(table.parts()))
    return bool(np.sum((rows == low) | (rows == high)) > LEAST_BACKGROUND * np.sum(rows == rows))


def place_of(column: Any, names: Sequence[Any], n_columns: int, argument: str) -> int:
    """By its name or, failing that, its number."""
    if column in names:
        return names.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < n_columns:
        return int(column)
    known = f"one of {list(names)!r:.200}, or " if names else ""
    raise ValueError(
        f"{argument} names the column {column!r}, which X does not have. Use {known}a number from "
        f"0 to {n_columns - 1}."
    )


def _kinds(visible: Visible, names: Sequence[Any], n_columns: int) -> list[str]:
    if isinstance(visible, str):
        return [visible] * n_columns
    if isinstance(visible, Mapping):
        named = {place_of(key, names, n_columns, "visible"): kind for key, kind in visible.items()}
        return [named.get(number, "auto") for number in range(n_columns)]
    if len(visible) != n_columns:
        raise ValueError(
            f"visible has {len(visible)} types, but X has {n_columns} columns. Give one for each, "
            "or a dict for some."
        )
    return list(visible)


def most_values(visible: Visible, n_columns: int) -> list[int]:
    """For each column, how many different values settle what `Schema.learn` makes of it."""
    if isinstance(visible, str) and visible == "bernoulli":
        return []
    kinds = _kinds(visible, (), n_columns)
    return [
        1 + (columns.MAX_CATEGORIES if kind == "categorical" else columns.MAX_CODES)
        for kind in kinds
    ]


@dataclass(frozen=True)
class Schema:
    """With no ``columns``, every column is Bernoulli through the one ``encoding``."""

    n_columns: int
    encoding: Encoding
    columns: tuple[Column, ...] = ()
    frame: Frame | None = None

    @classmethod
    def learn(
        cls, tables: Sequence[Any], frame: Frame | None, visible: Visible, binarize: float | str
    ) -> Self:
        """From tables that are all of one class."""
        n_columns = tables[0].shape[1]
        if isinstance(tables[0], Table):
            if len(empty := np.flatnonzero(reduce(np.minimum, (t.is_empty for t in tables)))):
                raise columns.empty_column(tables[0].title(empty[0]))
            extent = reduce(Extent.join, (table.extent for table in tables))
            return cls(n_columns, Encoding.learn(extent, binarize), (), frame)
        found = [
            columns.learn(Series.joined([table.column(k) for table in tables]), kind, binarize)
            for k, kind in enumerate(_kinds(visible, frame.names if frame else (), n_columns))
        ]
        return cls(n_columns, Encoding.for_setting(binarize), tuple(found), frame)

    @cached_property
    def units(self) -> Layer:
        if not self.columns:
            return Layer.binary(self.n_columns)
        spreads = [column.spread for column in self.columns if column.kind == "gaussian"]
        return Layer([c.kind for c in self.columns], [c.n_units for c in self.columns], spreads)

    @property
    def names(self) -> tuple[Any, ...]:
        return self.frame.names if self.frame else ()

    def column(self, number: int) -> Column:
        return self.columns[number] if self.columns else Column("bernoulli", encoding=self.encoding)

    def open(self, X: Any, kernels: Kernels, name: str = "X") -> Opened:
        return Cells(X, kernels, name) if self.columns else Table(X, kernels, name)

    def read(
        self, table: Opened, *, unknown_as_missing: bool = False, is_new: bool = True
    ) -> Reader:
        """If it ``unknown_as_missing``, an unseen category is a hole. What it learned from is not new."""
        if isinstance(table, Cells):
            return TypedReader(table, self.columns, self.units, unknown_as_missing)
        if is_new:
            self.encoding.check(table.extent)
        return MatrixReader(table, self.encoding)

    def check_settings(self, visible: Visible, binarize: float | str) -> None:
        """That a model which goes on training is not asked to read its table otherwise."""
        self.encoding.check_setting(binarize)
        if not self.columns and isinstance(visible, str) and visible in ("auto", "bernoulli"):
            return
        for number, kind in enumerate(_kinds(visible, self.names, self.n_columns)):
            column = self.column(number)
            if kind not in ("auto", column.kind) and len(column.labels) != 1:
                raise ValueError(
                    f"visible makes column {number} {kind!r}, but the model to go on from has it "
                    f"as {column.kind!r}. Set it back, or start afresh with fit and "
                    "warm_start=False."
                )
