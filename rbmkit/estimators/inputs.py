"""From the arguments of ``fit`` to batches: table, schema, encoded data set, batches."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from rbmkit.backends._kernels import Kernels
from rbmkit.data import chunks
from rbmkit.data.batches import Batches
from rbmkit.data.columns import GaussianColumn
from rbmkit.data.copies import as_records, with_copies_merged
from rbmkit.data.counts import check_weights, without_empty_rows
from rbmkit.data.disk import RowFile
from rbmkit.data.encoding import Encoding
from rbmkit.data.frames import Frame
from rbmkit.data.schema import Schema, Typed, Visible
from rbmkit.data.table import Table
from rbmkit.models.rbm.distributed.shards import Shards
from rbmkit.training.job import TrainingData
from rbmkit.training.settings import Asked

# Up to this many rows, integer weights are written out as repeats and the rows are sorted. A table
# of counts then gives exactly the model of its rows in any order.
MAX_SORTED_ROWS = 256


@dataclass(frozen=True, kw_only=True)
class Reading:
    """An estimator's say in how its rows are read. An imputer ``allows_empty`` columns."""

    kernels: Kernels
    visible: Visible
    binarize: float | str
    device: str
    asked: Asked
    is_stream: bool = False
    allows_empty: bool = False


def open_table(
    estimator: BaseEstimator,
    X: Any,
    name: str,
    kernels: Kernels,
    n_columns: int,
    fitted: Frame | None,
) -> Table:
    """A table that is checked to have the columns of the first fit."""
    table = Table(X, kernels, name)
    names = fitted.names if fitted else ()
    if name != "X":
        table.require_width(n_columns, "from its first fit")
    # scikit-learn's check takes longer than transforming a row.
    has_names = hasattr(estimator, "feature_names_in_")
    if type(X) is np.ndarray and not has_names and table.shape[1] == n_columns:
        return table
    # scikit-learn checks only names that are strings.
    found = table.frame.names if table.frame else names
    advice = ""
    if found != names and set(found) == set(names) and len(found) == len(names):
        here, wanted = next((a, b) for a, b in zip(found, names, strict=True) if a != b)
        advice = f"Column {here!r} stands where {wanted!r} stood. Put the columns back in order."
    try:
        table.check_names(estimator, reset=False)
    except ValueError as error:
        raise ValueError(f"{error}{advice}") from None
    if advice:
        raise ValueError(advice)
    return table


def prepare_training_data(
    estimator: BaseEstimator,
    reading: Reading,
    X: Any,
    sample_weight: ArrayLike | None,
    X_val: Any,
    old: Schema | None,
) -> TrainingData:
    """``old`` is the schema of a model that continues training. Without it, one is learned."""
    kernels = reading.kernels

    def open_first(X: Any) -> Table:
        if old:
            table = open_table(estimator, X, "X", kernels, old.n_columns, old.frame)
            old.check_settings(reading.visible, reading.binarize)
        else:
            table = Table(X, kernels)
            table.check_names(estimator, reset=True)
        return table

    def schema_of(source: RowFile | Shards) -> Schema:
        table = open_first(np.concatenate([source.sample, source.representative]))
        if old:
            old.encode(table)  # This checks the labels and the scale.
            return old
        schema = Schema.learn([table], reading.visible, reading.binarize, reading.allows_empty)
        return _standardized_on(schema, Table(source.sample, kernels))

    if isinstance(X, Typed):
        schema, batches = _in_memory(open_first(X.rows), reading, X.schema, sample_weight)
    elif reading.device == "dask" and not reading.is_stream:
        schema = schema_of(shards := Shards(X, reading.visible, sample_weight, reading.asked))
        batches = shards.batches(schema)
    elif chunks.is_too_large(X):
        X = chunks.with_whole_rows(X)
        weights = check_weights(sample_weight, X.shape[0])
        encoding = old.encoding if old else Encoding.for_setting(reading.binarize)
        is_matrix = not old.columns if old else str(reading.visible) in ("auto", "bernoulli")
        is_used = None if weights is None else weights > 0
        file = RowFile(X, kernels, reading.visible, is_matrix and encoding.keeps_bits, is_used)
        weights = None if weights is None else weights[is_used]
        dataset = file.dataset(schema := schema_of(file))
        batches = Batches.of(dataset, without_empty_rows(dataset, weights))
    else:
        table = open_first(np.asarray(X) if chunks.is_chunked(X) else X)
        schema, batches = _in_memory(table, reading, old, sample_weight)
        schema = _with_focus_of(table, schema)
    if X_val is None:
        return TrainingData(schema, batches)
    table = open_table(estimator, X_val, "X_val", kernels, schema.n_columns, schema.frame)
    validation = schema.encode(table, unknown_as_missing=True)
    return TrainingData(schema, batches, validation)


def _with_focus_of(table: Table, schema: Schema) -> Schema:
    """Strings name no focus. Their first only stands in for one, and so replaces none."""
    frame = table.frame
    if table.sequences or not (frame and frame.focus and frame.names == schema.names):
        return schema
    return schema.with_focus(frame.focus)


def _is_bits(table: Table) -> bool:
    return table.is_numeric and not table.frame and table.summary.extent.is_bits


def _in_memory(
    table: Table,
    reading: Reading,
    old: Schema | None,
    sample_weight: ArrayLike | None,
) -> tuple[Schema, Batches]:
    weights = check_weights(sample_weight, table.shape[0])
    max_sorted = 0 if reading.is_stream else MAX_SORTED_ROWS
    if weights is not None and weights.sum() <= max_sorted and not (weights % 1).any():
        table = table.take(np.arange(len(weights)).repeat(weights.astype(int)))
        weights = None
    # A row of weight zero must not set a range or add a label. Bits cannot, which saves a copy.
    if not (weights is None or weights.all() or _is_bits(table)):
        table = table.take(np.flatnonzero(weights))
        weights = weights[weights > 0]
        weights = check_weights(weights, len(weights))
    schema = old or Schema.learn(
        [table], reading.visible, reading.binarize, reading.allows_empty, weights
    )
    dataset = schema.encode(table, check_scale=old is not None)
    batches = Batches.of(dataset, weights := without_empty_rows(dataset, weights))
    if weights is not None or reading.is_stream:
        return schema, batches
    if (merged := with_copies_merged(batches)) is batches:
        return schema, batches.sorted() if dataset.n_rows <= max_sorted else batches
    if schema.binned and not old:
        # Copies would make every value seem shared, and bins keep shared values.
        is_kept = np.asarray(merged.weights, bool).astype(float)
        schema = Schema.learn(
            [table], reading.visible, reading.binarize, reading.allows_empty, is_kept
        )
        merged = as_records(schema.encode(table, check_scale=False), merged.weights)
    return schema, merged


def _standardized_on(schema: Schema, sample: Table) -> Schema:
    """Representative rows hold extremes, which would bias a mean and a standard deviation."""
    columns = list(schema.columns)
    for number, column in enumerate(columns):
        if column.is_continuous and len((series := sample.column(number)).labels) > 1:
            columns[number] = GaussianColumn.learn(series)
    return replace(schema, columns=tuple(columns))
