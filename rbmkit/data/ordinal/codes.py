"""Tells integer codes that have no order, as in a coded alignment, from counts and ratings.

Each value of a column goes with some shift in the other columns. If the values have an order, the
shifts follow a smooth curve, and a low polynomial takes most of their χ². If they have none, each
degree of freedom takes about as much as any other.

Large codes, such as postcodes, need no such test. A quantity that is known to so many digits would
not repeat a few values.
"""

from collections.abc import Mapping, Sequence
from math import gcd

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats, Indices
from rbmkit.data.columns import MAX_CODES
from rbmkit.data.series import Series

MAX_ROWS, MAX_INDICATORS = 2000, 512
MAX_DISTINCT = 64
# Counts and ratings are at most this many of their steps away from zero, and years are no codes.
MAX_STEPS = 255
YEARS = range(1800, 2101)
# Rarer values and indicators would make χ² erratic.
MIN_ROWS, MIN_SHARE = 5, 0.03
# Another column of many values is cut into this many parts. A quantity is cut sooner than labels or
# codes, since its single values may mark those of a count, as a month's sales mark the month.
N_PARTS = 4
# The rough part of χ² must pass this many standard errors, this much a row, and this share of the
# smooth part for each degree of freedom.
MIN_ERRORS, MIN_EFFECT, MIN_ROUGHNESS = 6, 0.15, 0.4
# If most of at least this many columns are codes, so are the others in the same range.
MIN_ALIGNED = 6


def find_codes(table: Sequence[Series], candidates: Mapping[int, Series]) -> set[int]:
    """The numbers of those ``candidates`` whose integers have no order."""
    few = {k: series for k, series in candidates.items() if _are_few_integers(series.labels)}
    small = {k: series for k, series in few.items() if not _has_many_digits(series.labels)}
    large = {k for k in few.keys() - small.keys() if are_few_and_repeated(few[k])}
    return large | (_without_order(table, small) if small else set())


def _without_order(table: Sequence[Series], small: Mapping[int, Series]) -> set[int]:
    rows = np.random.default_rng(0).permutation(len(table[0].values))[:MAX_ROWS]
    indicators, owners = _indicators(table, rows)
    found = {k for k in small if _is_rough(small[k].factorized[1][rows], indicators, owners != k)}
    if len(small) < MIN_ALIGNED or 2 * len(found) < len(small):
        return found
    low = min(small[k].labels[0] for k in found)
    high = max(small[k].labels[-1] for k in found)
    return {k for k, own in small.items() if low <= own.labels[0] and own.labels[-1] <= high}


def are_few_and_repeated(series: Series) -> bool:
    """Most values recur. More than a dozen must also be seen `MIN_ROWS` times on average."""
    labels, codes = series.factorized
    counts = np.bincount(codes[codes >= 0])
    is_few = len(labels) <= max(MAX_CODES, min(MAX_DISTINCT, counts.sum() / MIN_ROWS))
    return bool(is_few and np.median(counts) > 1)


def _are_few_integers(labels: Sequence[object]) -> bool:
    return 2 < len(labels) <= MAX_DISTINCT and all(isinstance(x, int) for x in labels)


def _has_many_digits(labels: Sequence[int]) -> bool:
    are_years = labels[0] in YEARS and labels[-1] in YEARS
    return max(-labels[0], labels[-1]) > MAX_STEPS * gcd(*labels) and not are_years


def _indicators(table: Sequence[Series], rows: Indices) -> tuple[Floats, Indices]:
    """Standardised indicators of the common values of some columns, and the column of each."""
    parts, owners = [np.zeros((len(rows), 0))], []
    for number in np.random.default_rng(0).permutation(len(table)).tolist():
        labels, codes = table[number].factorized
        if not len(seen := (codes := codes[rows])[codes >= 0]):
            continue
        are_small = _are_few_integers(labels) and not _has_many_digits(labels)
        is_quantity = not (table[number].text_labels or are_small)
        if len(labels) > (N_PARTS if is_quantity else MAX_DISTINCT):
            seen = (codes := codes * N_PARTS // len(labels))[codes >= 0]
        shares = np.bincount(seen) / len(seen)
        common = np.flatnonzero((shares > MIN_SHARE) & (shares < 1 - MIN_SHARE))
        centred = ((codes[:, None] == common) - shares[common]) * (codes >= 0)[:, None]
        parts.append(centred / centred.std(axis=0))
        owners += [number] * len(common)
        if len(owners) >= MAX_INDICATORS:
            break
    return np.hstack(parts), np.array(owners, np.intp)


def _is_rough(codes: Indices, indicators: Floats, is_other: NDArray[np.bool_]) -> bool:
    counts = np.bincount(codes[codes >= 0])
    if len(common := np.flatnonzero(counts >= MIN_ROWS)) < 3 or not is_other.any():
        return False
    roots = np.sqrt(counts := counts[common])
    shifts = np.array([indicators[codes == code].sum(axis=0) for code in common])
    shifts, ranks = shifts[:, is_other] / roots[:, None], counts.cumsum() - counts / 2
    # Halfway between the values and their ranks, a curve is smooth for skewed counts too.
    places = ranks / counts.sum() + common / common[-1]
    degree = int(np.searchsorted([3, 5, 8], len(common), side="right"))
    polynomials = np.linalg.qr(roots[:, None] * np.vander(places, degree + 1, increasing=True))[0]
    explained = np.sum(np.einsum("kd,kj->dj", polynomials, shifts) ** 2, axis=1)
    n_rough, n_others = len(common) - 1 - degree, shifts.shape[1]
    smooth = explained[1:].sum() - degree * n_others
    rough = np.sum(shifts**2) - explained.sum() - n_rough * n_others
    is_clear = rough > max(MIN_ERRORS * (2 * n_rough * n_others) ** 0.5, MIN_EFFECT * counts.sum())
    return bool(is_clear and rough / n_rough > MIN_ROUGHNESS * smooth / degree)
