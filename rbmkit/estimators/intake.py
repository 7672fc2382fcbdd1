"""From the arguments of ``fit`` to the rows that it trains on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from rbmkit.backends._kernels import Kernels
from rbmkit.core.params import Floats, Indices
from rbmkit.data import chunks
from rbmkit.data.batches import Batches
from rbmkit.data.cells import Cells
from rbmkit.data.columns import learn
from rbmkit.data.dataset import Reader
from rbmkit.data.disk import Spill, SpilledReader
from rbmkit.data.encoding import Encoding
from rbmkit.data.frames import Frame
from rbmkit.data.schema import Opened, Schema, most_values, open_new
from rbmkit.data.weights import check_weights, without_blank_rows
from rbmkit.estimators.sharding import ShardedReader, Shards

# Up to this many rows, whole weights are written out as repeats and the rows are sorted. A table of
# counts then gives the very model of its rows in any order, where larger ones give a like one.
MAX_SORTED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Intake:
    schema: Schema
    reader: Reader
    weights: Floats | None
    order: Indices | None = None
    validation: Reader | None = None

    def data(self, base_rates: Floats) -> Batches:
        data = self.reader.data(self.weights, base_rates)
        return data if self.order is None else replace(data, subset=self.order)


def check_columns(
    estimator: Any, n_columns: int, fitted: Frame | None, X: Any, table: Opened
) -> None:
    """That X has the columns of the first fit. scikit-learn checks only names that are strings."""
    if (
        type(X) is np.ndarray
        and not hasattr(estimator, "feature_names_in_")
        and table.shape[1] == n_columns
    ):
        return
    frame, names = Frame.of(X), fitted.names if fitted else ()
    is_reordered = frame and frame.names != names and set(frame.names) == set(names)
    fact = ""
    if frame and is_reordered and len(frame.names) == len(names):
        found, wanted = next((a, b) for a, b in zip(frame.names, names, strict=True) if a != b)
        fact = f"Column {found!r} stands where {wanted!r} stood. Put the columns back in order."
    try:
        validate_data(estimator, X, reset=False, skip_check_array=True)
    except ValueError as error:
        raise ValueError(f"{error}{fact}") from None
    if fact:
        raise ValueError(fact)


def open_beside(estimator: Any, schema: Schema, X: Any, kernels: Kernels, name: str) -> Opened:
    table = schema.open(X, kernels, name)
    if name != "X" and table.shape[1] != schema.n_columns:
        raise ValueError(
            f"{name} has {table.shape[1]} columns, but the model has {schema.n_columns}. Give the "
            "columns that it is fitted on."
        )
    check_columns(estimator, schema.n_columns, schema.frame, X, table)
    return table


@dataclass(frozen=True, eq=False)
class Entrance:
    """``old`` is the schema of a model that goes on training."""

    estimator: Any
    given: Mapping[str, Any]
    old: Schema | None
    kernels: Kernels
    streaming: bool

    def take_in(self, X: Any, sample_weight: ArrayLike | None, X_val: Any) -> Intake:
        if self.given["device"] == "dask" and not self.streaming:
            rows = self._on_workers(X, sample_weight)
        elif chunks.is_outsized(X):
            rows = self._on_disk(X, sample_weight)
        else:
            rows = self._in_memory(np.asarray(X) if chunks.is_chunked(X) else X, sample_weight)
        if X_val is None:
            return rows
        table = open_beside(self.estimator, rows.schema, X_val, self.kernels, "X_val")
        validation = rows.schema.read(table, unknown_as_missing=True)
        if validation.has_missing and self.given["device"] == "cuda":
            raise ValueError("device='cuda' cannot follow an X_val with holes. Set device='cpu'.")
        return replace(rows, validation=validation)

    def _open(self, X: Any) -> Opened:
        visible, binarize = self.given["visible"], self.given["binarize"]
        if self.old:
            table = open_beside(self.estimator, self.old, X, self.kernels, "X")
            self.old.check_settings(visible, binarize)
        else:
            table = open_new(X, visible, binarize, self.kernels)
            validate_data(self.estimator, X, skip_check_array=True)
        return table

    def _read(self, table: Opened, frame: Frame | None = None) -> tuple[Schema, Reader]:
        schema = self.old or Schema.learn(
            [table], frame, self.given["visible"], self.given["binarize"]
        )
        return schema, schema.read(table, is_new=self.old is not None)

    def _in_memory(self, X: Any, sample_weight: ArrayLike | None) -> Intake:
        table = self._open(X)
        weights, most = (
            check_weights(sample_weight, table.shape[0]),
            MAX_SORTED_ROWS * (not self.streaming),
        )
        if weights is not None and weights.sum() <= most and not (weights % 1).any():
            table, weights = table.take(np.arange(len(weights)).repeat(weights.astype(int))), None
        schema, reader = self._read(table, Frame.of(X))
        weights, order = without_blank_rows(reader, weights), None
        if reader.shape[0] <= most and weights is None:
            contents = [row.tobytes() for part in reader.parts() for row in reader.inputs(part)]
            order = np.array(sorted(range(len(contents)), key=contents.__getitem__))
        return Intake(schema, reader, weights, order)

    @property
    def _is_typed(self) -> bool:
        visible = self.given["visible"]
        return (
            bool(self.old.columns)
            if self.old
            else not (isinstance(visible, str) and visible == "bernoulli")
        )

    def _schema_of(self, known: Any, sample: Any) -> Schema:
        """The rows that are known for their rare values would bias a centre and a spread."""
        schema, cells = self._read(self._open(known))[0], Cells(sample, self.kernels)
        found = list(schema.columns)
        for number, column in enumerate([] if self.old else schema.columns):
            if column.kind == "gaussian" and len((series := cells.column(number)).distinct[0]) > 1:
                found[number] = learn(series, "gaussian", "auto")
        return replace(schema, columns=tuple(found))

    def _on_disk(self, X: Any, sample_weight: ArrayLike | None) -> Intake:
        X = chunks.with_whole_rows(X) if chunks.is_dask(X) else X
        weights = check_weights(sample_weight, X.shape[0])
        encoding = self.old.encoding if self.old else Encoding.for_setting(self.given["binarize"])
        may_pack = encoding.keeps_bits and (
            not self._is_typed or (not self.old and str(self.given["visible"]) == "auto")
        )
        spill = Spill(X, self.kernels, may_pack, most_values(self.given["visible"], X.shape[1]))
        schema = self._schema_of(spill.known, spill.sample)
        reader = SpilledReader(spill, schema, self.kernels)
        return Intake(schema, reader, without_blank_rows(reader, weights))

    def _on_workers(self, X: Any, sample_weight: ArrayLike | None) -> Intake:
        shards = Shards(X, partial(most_values, self.given["visible"]))
        weights, schema = (
            check_weights(sample_weight, shards.shape[0]),
            self._schema_of(shards.known, shards.sample),
        )
        return Intake(schema, ShardedReader(shards, schema, weights), weights)
