"""Conditional means and draws for tables with missing values, and the tables filled with them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.sums import Query, Side
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data import decoding
from rbmkit.data.dataset import Dataset
from rbmkit.data.decoding import Shifts
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.inference.conditionals import Answer, Imputer


def require_complete(dataset: Dataset, method: str) -> Dataset:
    if dataset.has_missing:
        raise ValueError(
            f"X has missing cells, and {method} needs whole rows. Fill them in with impute first; "
            "score_samples and transform take them as they are."
        )
    return dataset


def zero_filled(rows: Rows) -> Rows:
    """Rows that a kernel can take. The results of incomplete ones are to be replaced."""
    return rows if bits.are_packed(rows) else np.nan_to_num(rows)


def warn_if_unreliable(n_rows: int, what: str = "missing cells") -> str:
    """Returns the warning, which is empty if there is none."""
    if not n_rows:
        return ""
    message = (
        f"Sampling could not settle the {what} of {n_rows} row{'s' * (n_rows > 1)}, so their "
        "results are rough, and their scores likely too low. Train a smoother model, with more "
        "weight_decay."
    )
    warn(message)
    return message


def incomplete_rows(
    posterior: Imputer, dataset: Dataset, query: Query
) -> Iterator[tuple[slice, Indices, Answer]]:
    """For each chunk with missing values: the indices of such rows in it, and their answers."""
    n_unreliable = 0
    for chunk in dataset.chunks() if dataset.has_missing else []:
        own = np.flatnonzero(np.isnan(rows := dataset.scoring_states(chunk)).any(axis=1))
        if len(own):
            answer = posterior.ask(rows[own], replace(query, key=fold(query.key, chunk.start)))
            n_unreliable += int(answer.is_unreliable.sum())
            yield chunk, own, answer
    warn_if_unreliable(n_unreliable)


def conditional_means(posterior: Imputer, dataset: Dataset, side: Side) -> Floats:
    """The means of a layer's units given each row. An observed value is its own mean."""

    def if_complete(chunk: slice) -> Floats:
        if side == "visible":
            return dataset.values(chunk).copy()
        return posterior.model.features(zero_filled(dataset.fetch(chunk)))

    result = dataset.map_chunks(if_complete, dataset.dtype)
    for chunk, own, answer in incomplete_rows(posterior, dataset, Query(side)):
        is_new = np.isnan(result[chunk][own]) if side == "visible" else True
        result[chunk][own] = np.where(is_new, answer.means.astype(np.float32), result[chunk][own])
    return result


def inputs_for(posterior: Imputer, schema: Schema, dataset: Dataset) -> Dataset:
    """Mean field takes numbers as they are. Exact conditionals take their bins."""
    return schema.interpolated(dataset) if posterior.interpolates else dataset


def probabilities(posterior: Imputer, schema: Schema, dataset: Dataset, shifts: Shifts) -> Floats:
    """For each row: the probability of each category, and the mean of each number."""
    means = conditional_means(posterior, inputs_for(posterior, schema, dataset), "visible")
    return decoding.column_means(schema, means, posterior.interpolates, dataset.numbers, shifts)


def impute(
    posterior: Imputer,
    schema: Schema,
    dataset: Dataset,
    X: Any,
    n_draws: int,
    key: Key,
    rounded: bool,
    shifts: Shifts,
) -> list[Any]:
    """Filled copies of X: one for each draw or, with no draws, one with the best guesses."""
    query = Query(n_draws=n_draws, key=key) if n_draws else Query("visible")
    dataset = inputs_for(posterior, schema, dataset)
    # For each empty cell: its row, its column, and a code for each copy.
    found: list[Any] = [(*np.zeros((2, 0), np.intp), np.zeros((0, max(n_draws, 1))))]
    for chunk, own, answer in incomplete_rows(posterior, dataset, query):
        if n_draws:
            codes = decoding.drawn_codes(schema, answer.draws, fold(key, chunk.start))
        else:
            codes = decoding.best_codes(schema, answer.means, posterior.interpolates)
            for k, shift in shifts.items():
                codes[:, k] = schema.binned[k].within_range(codes[:, k] + shift[chunk][own])
            codes = codes[:, None]
        rows, columns = np.nonzero(dataset.empty_cells(chunk)[own])
        found.append((chunk.start + own[rows], columns, codes[rows, :, columns]))
    rows, columns, codes = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(columns, kind="stable")
    numbers, starts = np.unique(columns[order], return_index=True)
    cells = dict(zip(numbers.tolist(), np.split(order, starts[1:]), strict=False))
    decoders = {k: schema.column(k).decode for k in cells}
    for k in cells.keys() & schema.binned.keys():
        if (column := schema.binned[k]).clock:
            column = column.written_like(Table(X, choose_kernels()).column(k))
        decoders[k] = column.decode if rounded or n_draws else column.decode_unrounded
    return [
        decoding.filled(X, {k: (rows[at], decoders[k](own[at])) for k, at in cells.items()})
        for own in codes.T
    ]
