"""Rows that repeat because a record was copied, and samples that copy a record.

A row may also repeat by chance: in a narrow table, or at the centre of a cluster. So a *record* is
a row that is no large share of the table, that independent columns would hardly ever give, and that
has no near neighbour but its own repeats.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rbmkit.core import bits
from rbmkit.core.keys import keys_from_values
from rbmkit.core.params import Floats, Indices
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.units import Layer

MAX_RECORD_SHARE = 0.04
# Independent columns would give a record less often than this, in a table of the same length.
MAX_EXPECTED_REPEATS = 1e-6
# A squared distance, in which a bit counts 1 and a label 2.
MIN_ISOLATION = 3.0
# Rounding may leave this distance between equal rows.
SAME = 1e-3
# A table has copies if this share of its rows repeat others, and most of those are records. That is
# judged on so many of them.
MIN_COPIED_SHARE = 0.05
N_JUDGED = 100
# A sample copies a record if it is this much nearer to it than any other row is.
COPY_NEARNESS = 0.25
# In a check of samples, so many near repeats are one record, however short the table is.
MAX_TWINS = 20
# Two rows are compared only if they share this much of the cells of the fuller one.
MIN_OVERLAP = 0.5
# Repeats with missing values are looked for if that takes at most so many pairs of rows.
MAX_COMPARISONS = 1e8
BLOCK_ROWS = 1024


def _squared_distances(a: Floats, b: Floats) -> Floats:
    """Over the cells that both rows have. Sums of bits are exact in any order, so BLAS serves."""
    has_a, has_b = ((~np.isnan(rows)).astype(np.float32) for rows in (a, b))
    a, b = map(np.nan_to_num, (a, b))
    distances = a**2 @ has_b.T + has_a @ (b**2).T - 2 * a @ b.T
    n_fuller = np.maximum.outer(has_a.sum(axis=1), has_b.sum(axis=1))
    return np.where(has_a @ has_b.T >= MIN_OVERLAP * n_fuller, distances, np.inf)


def _distances_to_others(rows: Floats, others: Floats) -> Floats:
    """From each row to the nearest of ``others`` that differs from it."""
    distances = _squared_distances(rows, others)
    return np.asarray(np.where(distances < SAME, np.inf, distances).min(axis=1))


def _is_unlikely(layer: Layer, rates: Floats, rows: Floats, n_rows: float) -> NDArray[np.bool_]:
    logs = layer.log_independent(rows, layer.fields(rates)) + layer.log_widths.sum()
    return np.asarray(logs < np.log(MAX_EXPECTED_REPEATS / n_rows))


def _groups(keys: NDArray[np.uint64]) -> tuple[Indices, Indices]:
    """The first row of each distinct key, and the number of rows that have it."""
    _, firsts, sizes = np.unique(keys, return_index=True, return_counts=True)
    return firsts, sizes


def with_copies_merged(batches: Batches) -> Batches:
    """Each copied record as one row, whose weight is a share and no count.

    The distribution stays the same. But the record is then held out whole, and the penalties count
    it once.
    """
    dataset = batches.dataset
    n_rows = dataset.n_rows
    keys = np.concatenate([_keys(dataset, chunk) for chunk in dataset.chunks()])
    firsts, sizes = _groups(keys)
    is_suspect = (sizes > 1) & (sizes <= max(MAX_RECORD_SHARE * n_rows, 2))
    if (sizes[is_suspect] - 1).sum() < MIN_COPIED_SHARE * n_rows:
        return batches

    def is_unlikely(index: Indices) -> NDArray[np.bool_]:
        return _is_unlikely(batches.layer, batches.base_rates, dataset.values(index), n_rows)

    # The keys are hashes, so the first groups are a random choice.
    judged = np.sort(firsts[is_suspect][:N_JUDGED])
    rows = dataset.values(judged)
    nearest = np.min([_distances_to_others(rows, dataset.values(c)) for c in dataset.chunks()], 0)
    if np.mean(is_unlikely(judged) & (nearest >= MIN_ISOLATION)) <= 0.5:
        return batches
    weights = np.where(np.isin(keys, keys[firsts[is_suspect]]), 0.0, 1.0)
    weights[firsts[is_suspect]] = sizes[is_suspect]
    if dataset.has_missing and is_suspect.sum() * n_rows <= MAX_COMPARISONS:
        _merge_incomplete(dataset, np.sort(firsts[is_suspect]), weights)
    return as_records(dataset, weights)


def as_records(dataset: Dataset, weights: Floats | None) -> Batches:
    """Weighted rows whose effective number is that of the rows, however uneven the weights are."""
    merged = Batches.of(dataset, weights)
    squares = merged.counts.total_weight**2 / merged.n_rows
    counts = replace(merged.counts, has_integer_weights=False, total_squared_weight=squares)
    return replace(merged, counts=counts)


def _merge_incomplete(dataset: Dataset, records: Indices, weights: Floats) -> None:
    """Give the weight of each incomplete row to a complete record that it agrees with, if any."""
    whole = dataset.values(records)
    is_complete = ~np.isnan(whole).any(axis=1)
    for part in bits.slices(dataset.n_rows if is_complete.any() else 0, BLOCK_ROWS):
        rows = dataset.values(part)
        agrees = _squared_distances(rows, whole[is_complete]) < SAME
        own = np.flatnonzero(agrees.any(axis=1) & np.isnan(rows).any(axis=1))
        np.add.at(weights, records[is_complete][agrees[own].argmax(axis=1)], weights[part][own])
        weights[part][own] = 0


def _keys(dataset: Dataset, chunk: slice) -> NDArray[np.uint64]:
    """Bits, and which of them are missing, are hashed a byte at a time, which is quicker."""
    rows = dataset.fetch(chunk)
    is_discrete = not (dataset.has_probabilities or dataset.layer.has_continuous)
    if is_discrete and not bits.are_packed(rows):
        rows = np.hstack(bits.on_and_missing(rows))
    if bits.are_packed(rows):
        rows = np.ascontiguousarray(rows).view(np.uint8).astype(np.float32)
    return keys_from_values(rows)


def _isolations(records: Floats, distinct: Floats, sizes: Indices, max_size: float) -> Floats:
    """How far each record is from all but its repeats, exact or near; or 0 if it has too many."""
    distances = _squared_distances(records, distinct)
    order = np.argsort(distances, axis=1, kind="stable")[:, : MAX_TWINS + 1]
    nearest = np.take_along_axis(distances, order, axis=1)
    beyond = nearest[:, 1:]
    is_gap = (nearest[:, :-1] < COPY_NEARNESS * beyond) & np.isfinite(beyond)
    is_gap &= sizes[order[:, :-1]].cumsum(axis=1) <= max_size
    return np.asarray(np.where(is_gap, beyond, 0).max(axis=1, initial=0))


def copied_share(layer: Layer, rows: Floats, samples: Floats) -> float:
    """The share of the ``samples`` that copy a record among the ``rows``, or nearly do."""
    firsts, sizes = _groups(keys_from_values(rows))
    distinct = rows[firsts]
    uniform = layer.means(np.zeros(layer.n_units))
    rates = (np.nansum(rows, axis=0) + uniform) / (np.sum(~np.isnan(rows), axis=0) + 1)
    is_record = _is_unlikely(layer, rates, distinct, len(rows))
    max_size = max(MAX_RECORD_SHARE * len(rows), MAX_TWINS)
    candidates = distinct[is_record]
    is_copy = np.zeros(len(samples), bool)
    for part in bits.slices(len(candidates), BLOCK_ROWS):
        isolation = _isolations(candidates[part], distinct, sizes, max_size)[:, None]
        is_near = _squared_distances(candidates[part], samples) < COPY_NEARNESS * isolation
        is_copy |= (is_near & (isolation >= MIN_ISOLATION)).any(axis=0)
    return float(is_copy.mean())
