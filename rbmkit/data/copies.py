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
from rbmkit.units import Layer

MAX_RECORD_SHARE = 0.04
# Independent columns would give a record less often than this, in a table of the same length.
MAX_EXPECTED_REPEATS = 1e-6
# A squared distance, in which a bit counts 1 and a label 2.
MIN_ISOLATION = 3.0
# A table has copies if this share of its rows repeat others, and most of those are records. That is
# judged on so many of them.
MIN_COPIED_SHARE = 0.05
N_JUDGED = 100
# A sample copies a record if it is this much nearer to it than any other row is.
COPY_NEARNESS = 0.25
BLOCK_ROWS = 1024


def _squared_distances(a: Floats, b: Floats) -> Floats:
    """Over the cells that both rows have. Sums of bits are exact in any order, so BLAS serves."""
    has_a, has_b = (np.float32(~np.isnan(rows)) for rows in (a, b))
    a, b = map(np.nan_to_num, (a, b))
    return np.asarray(a**2 @ has_b.T + has_a @ (b**2).T - 2 * a @ b.T)


def _distances_to_others(rows: Floats, others: Floats) -> Floats:
    """From each row to the nearest of ``others`` that is not the same."""
    distances = _squared_distances(rows, others)
    is_same = keys_from_values(rows)[:, None] == keys_from_values(others)
    return np.asarray(np.where(is_same, np.inf, distances).min(axis=1))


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
    keys = np.concatenate([_keys(dataset.fetch(chunk)) for chunk in dataset.chunks()])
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
    merged = Batches.of(dataset, weights)
    return replace(merged, counts=replace(merged.counts, has_integer_weights=False))


def _keys(rows: bits.Rows) -> NDArray[np.uint64]:
    """Packed bits are hashed a byte at a time, which is quicker than unpacking them."""
    if bits.are_packed(rows):
        rows = np.ascontiguousarray(rows).view(np.uint8).astype(np.float32)
    return keys_from_values(rows)


def copied_share(layer: Layer, rows: Floats, samples: Floats) -> float:
    """The share of the ``samples`` that copy a record among the ``rows``, or nearly do."""
    firsts, sizes = _groups(keys_from_values(rows))
    distinct = rows[firsts]
    uniform = layer.means(np.zeros(layer.n_units))
    rates = (np.nansum(rows, axis=0) + uniform) / (np.sum(~np.isnan(rows), axis=0) + 1)
    is_record = _is_unlikely(layer, rates, distinct, len(rows))
    is_record &= sizes <= max(MAX_RECORD_SHARE * len(rows), 2)
    candidates = distinct[is_record]
    is_copy = np.zeros(len(samples), bool)
    for part in bits.slices(len(candidates), BLOCK_ROWS):
        isolation = _distances_to_others(candidates[part], distinct)[:, None]
        is_near = _squared_distances(candidates[part], samples) < COPY_NEARNESS * isolation
        is_copy |= (is_near & (isolation >= MIN_ISOLATION)).any(axis=0)
    return float(is_copy.mean())
