"""How a model reads tables. The first fit learns the schema, and later tables must follow it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from importlib import import_module
from numbers import Integral
from operator import or_
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from rbmkit.core import bits
from rbmkit.core.bits import WORD_BITS, Bits, Rows
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data.alphabets import letters_of
from rbmkit.data.column_types import learn_columns, report_empty_column
from rbmkit.data.columns import UNKNOWN, Column, GaussianColumn, LabelColumn, ProbabilityColumn
from rbmkit.data.counts import Counts
from rbmkit.data.dataset import Dataset
from rbmkit.data.encoding import Encoding
from rbmkit.data.focus import Focus, Placement
from rbmkit.data.frames import Frame
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.series import MISSING, Series
from rbmkit.data.spelling import with_text_parsed
from rbmkit.data.table import Table
from rbmkit.units import Layer

Visible = str | Sequence[str] | Mapping[Any, str]

# "auto" takes an array for images from this width on, if this share of its cells is black or white.
MIN_PIXELS = 32
MIN_BACKGROUND = 0.3
# In images, at least this share of the columns that vary have a grey level somewhere.
MIN_GREY_COLUMNS = 0.5
# A frame of bits that is this wide is read as one matrix, which is quicker than by columns.
MIN_MATRIX_COLUMNS = 256


@dataclass(frozen=True)
class Schema:
    """An encoder for each column; or, with no ``columns``, one ``encoding`` for a matrix of bits.

    ``frame`` describes the training table if that was a data frame. If it was a file, then
    ``date_layouts`` has the name and the strftime layout of each column of dates in text, and
    later frames may be in that file's notation too.
    """

    n_columns: int
    encoding: Encoding
    columns: tuple[Column, ...] = ()
    frame: Frame | None = None
    date_layouts: tuple[tuple[str, str], ...] | None = None

    @classmethod
    def learn(
        cls,
        tables: Sequence[Table],
        visible: Visible,
        binarize: float | str,
        allows_empty: bool = False,
        weights: Floats | None = None,
    ) -> Self:
        """From the rows of one or more tables that have the same columns, and their weights."""
        first = tables[0]
        n_columns = tables[0].shape[1]
        frame = tables[0].frame
        visible = "auto" if _is_default(visible) and _holds_only_labels(first) else visible
        if _is_matrix(first, visible, binarize):
            n_observed = sum(table.shape[0] - table.summary.n_missing for table in tables)
            if np.all(n_observed):
                extent = reduce(or_, (table.summary.extent for table in tables))
                return cls(n_columns, Encoding.learn(extent, binarize), (), frame)
            if not allows_empty:
                report_empty_column(first.title(int(np.argmin(n_observed))), is_allowed=False)
            visible = "bernoulli"
        kinds = column_kinds(visible, frame.names if frame else (), n_columns)
        series = [Series.concatenate([t.column(k) for t in tables]) for k in range(n_columns)]
        series = [replace(own, weights=weights) for own in series]
        columns = learn_columns(series, kinds, binarize, allows_empty)
        return cls(n_columns, Encoding.for_setting(binarize), columns, frame)

    @cached_property
    def layer(self) -> Layer:
        """The visible layer that these columns make."""
        if not self.columns:
            return Layer.binary(self.n_columns)
        stds = [column.std for column in self.columns if isinstance(column, GaussianColumn)]
        kinds = [column.kind for column in self.columns]
        levels = {k: own for k, column in enumerate(self.columns) if (own := column.levels)}
        return Layer(kinds, [column.n_units for column in self.columns], stds, levels)

    @cached_property
    def binned(self) -> dict[int, OrdinalColumn]:
        """The columns whose units are bins of numbers, by their own numbers."""
        return {k: c for k, c in enumerate(self.columns) if isinstance(c, OrdinalColumn)}

    def units(self, number: int) -> slice:
        start = int(self.layer.starts[number])
        return slice(start, start + int(self.layer.sizes[number]))

    @property
    def names(self) -> tuple[Any, ...]:
        return self.frame.names if self.frame else ()

    @property
    def focus(self) -> Placement | None:
        """That of the alignment of the fit, on these columns."""
        return self.frame.focus.within(self.names) if self.frame and self.frame.focus else None

    def with_focus(self, focus: Focus) -> Self:
        """For a frame whose columns are numbered as in an alignment."""
        assert self.frame
        return replace(self, frame=replace(self.frame, focus=focus))

    def title(self, number: int) -> str:
        return f"Column {self.names[number] if self.names else number!r}"

    def column(self, number: int) -> Column:
        return self.columns[number] if self.columns else ProbabilityColumn(self.encoding)

    def encode(
        self, table: Table, *, unknown_as_missing: bool = False, check_scale: bool = True
    ) -> Dataset:
        """With ``unknown_as_missing``, a category not seen in fit is treated as missing.

        ``check_scale`` warns about a matrix that seems to be on another scale than in fit.
        """
        table = self.parsed(table)
        if self.columns:
            return _encode_columns(table, self.columns, self.layer, unknown_as_missing)
        if check_scale:
            self.encoding.check(table.summary.extent)
        return _encode_matrix(table, self.encoding, self.layer)

    def parsed(self, table: Table) -> Table:
        """With values in place of the training file's notation, and sequences in its alphabet."""
        if table.sequences and (letters := letters_of(self)):
            # A few short sequences may not show their alphabet.
            residues = import_module("rbmkit.data.residues")
            X = residues.frame_of_sequences(table.sequences, labels=letters)
            return Table(X, table.kernels, table.name)
        if self.date_layouts is None or not (table.frame and table.frame.library == "pandas"):
            return table
        columns = [self.column(k) for k in range(self.n_columns)]
        X = with_text_parsed(table.source, columns, dict(self.date_layouts))
        return Table(X, table.kernels, table.name)

    def log_within(self, dataset: Dataset) -> Floats:
        """log p(a row's numbers | their bins), which completes the log-probability of its units."""
        total = np.zeros(dataset.n_rows)
        for k, numbers in dataset.numbers.items():
            total += self.binned[k].log_within(numbers, self.title(k))
        return total

    def count_unknown(self, dataset: Dataset) -> Floats:
        """The labels in each row that the model was not fitted on."""
        if not dataset.has_missing or not self.columns:
            return np.zeros(dataset.n_rows)
        has_labels = [bool(column.labels) for column in self.columns]

        def count(chunk: slice) -> Floats:
            is_unseen = np.isnan(dataset.values(chunk)[:, self.layer.starts]) & has_labels
            return np.asarray(np.sum(is_unseen & ~dataset.empty_cells(chunk), axis=1))

        return dataset.map_chunks(count)

    def mean_log_within(self, counts: Counts | None) -> float:
        """The mean of `log_within` over the training rows. A missing value adds nothing."""
        if not (counts and self.binned):
            return 0.0
        shares = counts.observed_shares
        return float(sum(shares[k] * column.mean_log_within for k, column in self.binned.items()))

    def interpolated(self, dataset: Dataset) -> Dataset:
        """With the means of units and not their states: each number is shared by two levels."""
        places = {
            k: self.layer.starts[k] + self.binned[k].positions(x)
            for k, x in dataset.numbers.items()
        }
        positions = np.reshape([*places.values()], (len(places), dataset.n_rows)).T
        is_binned = np.isin(np.arange(self.n_columns), list(places)).repeat(self.layer.sizes)

        def fetch(index: slice | Indices) -> Floats:
            values = dataset.values(index) * ~is_binned
            rows, columns = np.nonzero(~np.isnan(own := positions[index]))
            shares, below = np.modf(own[rows, columns])
            values[rows, np.ceil(own[rows, columns]).astype(np.intp)] = shares
            values[rows, below.astype(np.intp)] = 1 - shares
            return values

        return replace(dataset, fetch=fetch, has_probabilities=False, is_view=False)

    def check_settings(self, visible: Visible, binarize: float | str) -> None:
        """Refuse settings that ask a model which continues training to read its table otherwise."""
        self.encoding.check_setting(binarize)
        if not self.columns and isinstance(visible, str) and visible in ("auto", "bernoulli"):
            return
        if _is_default(visible) and self.columns and all(c.is_declared for c in self.columns):
            return
        for number, kind in enumerate(column_kinds(visible, self.names, self.n_columns)):
            column = self.column(number)
            # One label, or a few integers, have the same units under more than one type.
            is_alike = len(column.labels) == 1 or (number in self.binned and column.categories)
            if kind not in ("auto", column.kind) and not (is_alike and kind != "gaussian"):
                raise ValueError(
                    f"visible makes column {number} {kind!r}, but the model to continue from has "
                    f"it as {column.kind!r}. Set it back, or start afresh with fit and "
                    "warm_start=False."
                )


@dataclass(frozen=True, eq=False)
class Typed:
    """Rows whose columns already have their types. ``fit`` takes it in place of X."""

    rows: Any
    schema: Schema


def _is_default(visible: Visible) -> bool:
    return isinstance(visible, str) and visible == "bernoulli"


def _holds_only_labels(table: Table) -> bool:
    """Whether all columns declare categories of text, as an alignment's do. They cannot be bits."""
    if not table.frame or set(table.frame.kinds) != {"O"}:
        return False
    return all(own.declared and own.text_labels for own in map(table.column, range(table.shape[1])))


def _is_matrix(table: Table, visible: Visible, binarize: float | str) -> bool:
    """Whether one encoding is to make Bernoulli units of all columns."""
    if not isinstance(visible, str) or visible != "auto":
        return isinstance(visible, str) and visible == "bernoulli"
    if not table.is_numeric or (table.frame and table.shape[1] < MIN_MATRIX_COLUMNS):
        return False
    if table.summary.extent.is_bits or table.frame:
        return table.summary.extent.is_bits
    return table.is_sparse or not isinstance(binarize, str) or _is_image(table)


def _is_image(table: Table) -> bool:
    low, high = table.summary.extent.low, table.summary.extent.high
    is_grey = (low >= 0 and high <= 1) or (table.summary.dtype == np.uint8 and high > 127)
    if not is_grey or table.shape[1] < MIN_PIXELS:
        return False
    rows = table.rows(next(table.chunks()))
    is_end = (rows == low) | (rows == high)
    is_seen = rows == rows
    n_grey = np.count_nonzero((is_seen & ~is_end).any(axis=0))
    n_varied = np.count_nonzero(np.fmin.reduce(rows) < np.fmax.reduce(rows))
    is_among_bits = 0 < n_grey < MIN_GREY_COLUMNS * n_varied
    return bool(is_end.sum() > MIN_BACKGROUND * is_seen.sum() and not is_among_bits)


def column_number(column: Any, names: Sequence[Any], n_columns: int, argument: str) -> int:
    """Find a column that the user has given in ``argument``, by its name or else by its number."""
    if column in names:
        return names.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < n_columns:
        if any(isinstance(name, Integral) for name in names):
            warn(
                f"{argument} names the column {column}, but no column has that name. It is taken "
                f"for a position, which is the column named {names[int(column)]!r}. Use that name."
            )
        return int(column)
    known = f"one of {list(names)!r:.200}, or " if names else ""
    raise ValueError(
        f"{argument} names the column {column!r}, which X does not have. Use {known}a number from "
        f"0 to {n_columns - 1}."
    )


def column_kinds(visible: Visible, names: Sequence[Any], n_columns: int) -> list[str]:
    """The type that ``visible`` asks for in each column, which may be "auto"."""
    if isinstance(visible, str):
        return [visible] * n_columns
    if isinstance(visible, Mapping):
        named = {column_number(k, names, n_columns, "visible"): v for k, v in visible.items()}
        return [named.get(number, "auto") for number in range(n_columns)]
    if len(visible) != n_columns:
        raise ValueError(
            f"visible has {len(visible)} types, but X has {n_columns} columns. Give one for each, "
            "or a dict for some."
        )
    return list(visible)


def _encode_matrix(table: Table, encoding: Encoding, layer: Layer) -> Dataset:
    """Dense bits are packed once. Other rows are encoded as they are fetched."""
    summary = table.summary
    n_rows = table.shape[0]
    dtype = np.float64 if summary.dtype == np.float64 else np.float32
    has_missing = bool(np.count_nonzero(summary.n_missing))
    is_identity = encoding.is_identity(summary.extent)
    has_probabilities = not encoding.gives_bits(summary.extent)

    def values(index: slice | Indices) -> Floats:
        rows = table.rows(index)
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        return np.asarray(rows, np.float32) if is_identity else encoding.probabilities(rows)

    if has_missing or has_probabilities:
        is_view = table.is_plain and table.dtype == np.float32 and is_identity
        return Dataset(n_rows, layer, values, has_missing, has_probabilities, dtype, is_view)
    if table.is_sparse and not encoding.probabilities(np.zeros(1))[0]:
        return Dataset(n_rows, layer, lambda i: _pack_sparse(table.rows(i), encoding), dtype=dtype)
    packed = summary.packed
    if packed is None or not encoding.keeps_bits:
        packed = np.concatenate([bits.pack(values(chunk)) for chunk in table.chunks()])

    def fetch(index: slice | Indices) -> Bits:
        return packed[index] if isinstance(index, slice) else packed.take(index, 0)

    return Dataset(n_rows, layer, fetch, dtype=dtype, is_view=True)


def _pack_sparse(rows: Any, encoding: Encoding) -> Bits:
    entries = rows.tocoo()
    on = encoding.probabilities(entries.data) > 0
    word, bit = np.divmod(entries.col[on].astype(np.uint64), np.uint64(WORD_BITS))
    packed = bits.zeros(*entries.shape)
    np.add.at(packed, (entries.row[on], word), np.uint64(1) << bit)
    return packed


def _warn_of_unknown(
    table: Table, columns: Sequence[Column], numbers: Indices, is_unknown: NDArray[np.bool_]
) -> None:
    """Once for the whole table. ``is_unknown`` has the columns of these ``numbers``."""
    if not len(places := np.flatnonzero(is_unknown.any(axis=0))):
        return
    number = int(numbers[places[0]])
    column = cast("LabelColumn", columns[number])
    series = table.column(number)
    label = series.labels[series.factorized[1][is_unknown[:, places[0]].argmax()]]
    more = f" {len(places) - 1} more columns have such values." * (len(places) > 1)
    warn(
        f"{column.describe_unknown(series, label)}{more} Such cells are treated as missing, and "
        "lower the scores of their rows."
    )


def _encode_columns(
    table: Table, columns: Sequence[Column], layer: Layer, unknown_as_missing: bool
) -> Dataset:
    """One small number is kept for each cell, and labels become one-hot as they are fetched."""
    binned = {k: column for k, column in enumerate(columns) if isinstance(column, OrdinalColumn)}
    n_rows = table.shape[0]
    exact = {}
    has_labels = np.array([bool(column.labels) or k in binned for k, column in enumerate(columns)])
    level_type = np.min_scalar_type(-2 - max(column.n_units for column in columns))
    levels = np.empty((n_rows, np.count_nonzero(has_labels)), level_type)
    numbers = np.empty((n_rows, np.count_nonzero(~has_labels)), np.float32)
    for target, is_own in [(levels, has_labels), (numbers, ~has_labels)]:
        for place, k in enumerate(np.flatnonzero(is_own).tolist()):
            codes = columns[k].encode(table.column(k), unknown_as_missing)
            if k in binned:
                exact[k] = codes
                codes = binned[k].index(codes)
            target[:, place] = codes
    _warn_of_unknown(table, columns, np.flatnonzero(has_labels), levels == UNKNOWN)
    has_missing = bool(levels.min(initial=0) < 0 or np.isnan(numbers).any())
    has_probabilities = any(column.encoding for column in columns)
    # For each unit: its column, and the level that turns it on.
    owners = np.repeat(np.arange(len(columns)), layer.sizes)
    places = np.arange(layer.n_units) - layer.starts[owners]
    own_levels = np.where(layer.units_of("bernoulli"), 1, places).astype(np.float32)

    def codes_of(index: slice | Indices) -> Floats:
        codes = np.empty((len(own := levels[index]), len(columns)), np.float32)
        codes[:, has_labels] = own
        codes[:, ~has_labels] = numbers[index]
        return codes

    def fetch(index: slice | Indices) -> Rows:
        codes = codes_of(index).take(owners, 1)
        values = np.where(has_labels[owners], codes == own_levels, codes)
        if has_missing:
            values[has_labels[owners] & (codes < 0)] = np.nan
        return values if has_missing or has_probabilities else layer.pack(values)

    def find_empty_cells(index: slice) -> Any:
        return np.where(has_labels, (codes := codes_of(index)) == MISSING, np.isnan(codes))

    dtype = np.float32 if table.dtype == np.float32 else np.float64
    return Dataset(
        n_rows,
        layer,
        fetch,
        has_missing,
        has_probabilities,
        dtype,
        False,
        find_empty_cells,
        0,
        exact,
    )
