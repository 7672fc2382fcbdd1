"""Tells integer codes that have no order, as in a coded alignment, from counts and ratings.

Each value of a column goes with some shift in the other columns. If the values have an order, the
shifts follow a smooth curve, and a low polynomial takes most of their χ². If they have none, each
degree of freedom takes about as much as any other.

Large codes, such as postcodes, need no such test. A quantity that is known to so many digits would
seldom repeat a few values.
"""

from collections.abc import Mapping, Sequence
from math import gcd

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats, Indices
from rbmkit.data.columns import MAX_CODES
from rbmkit.data.ordinal.column import EXACT_BITS
from rbmkit.data.series import Series

MAX_ROWS = 2000
MAX_INDICATORS = 512
# Small codes take at least this share of the values in their range.
MAX_CODE = 255
MAX_DISTINCT = 64
MIN_DENSITY = 0.4
# Rarer values and indicators would make χ² erratic.
MIN_ROWS = 5
MIN_SHARE = 0.03
# Another column of many values is cut into this many parts. A quantity is cut sooner than labels or
# codes, since its single values may mark those of a count, as a month's sales mark the month.
N_PARTS = 4
# The rough part of χ² must pass this many standard errors, this much a row, and this share of the
# smooth part for each degree of freedom.
MIN_ERRORS = 6
MIN_EFFECT = 0.15
MIN_ROUGHNESS = 0.4
# If most of at least this many columns are codes, so are the others in the same range.
MIN_ALIGNED = 6
# The middle one of a dozen large codes has three digits, and that of more than a dozen has five.
MIN_LARGE_OF_FEW = 100
MIN_LARGE_OF_MANY = 10_000
YEARS = range(1500, 2101)


def find_codes(table: Sequence[Series], candidates: Mapping[int, Series]) -> set[int]:
    """The numbers of those ``candidates`` whose integers have no order."""
    large = {k for k, series in candidates.items() if _are_large_codes(series)}
    return large | _small_codes(table, candidates)


def are_few_and_repeated(series: Series) -> bool:
    """Most values recur. More than a dozen must also be seen `MIN_ROWS` times on average."""
    labels, codes = series.factorized
    counts = np.bincount(codes[codes >= 0])
    is_few = len(labels) <= max(MAX_CODES, min(MAX_DISTINCT, counts.sum() / MIN_ROWS))
    return bool(is_few and np.median(counts) > 1)


def _are_large_codes(series: Series) -> bool:
    """Years are none, nor are round amounts, nor the doses 10, 33, 100, 333 and 1,000.

    Codes have one length, though a long one may have lost a leading zero.
    """
    labels = series.labels
    if not (are_few_and_repeated(series) and all(isinstance(x, int) for x in labels)):
        return False
    smallest = MIN_LARGE_OF_FEW if len(labels) <= MAX_CODES else MIN_LARGE_OF_MANY
    is_large = labels[len(labels) // 2] >= smallest and labels[-1] > MAX_CODE * gcd(*labels)
    shortest = len(str(labels[0]))
    longest = len(str(labels[-1]))
    is_large &= shortest == longest or shortest == len(str(labels[-2])) - 1 == longest - 1 > 3
    is_large |= labels[-1] - labels[0] >= 2**EXACT_BITS
    return is_large and not (labels[0] in YEARS and labels[-1] in YEARS)


def _small_codes(table: Sequence[Series], candidates: Mapping[int, Series]) -> set[int]:
    small = {k: series for k, series in candidates.items() if _are_small_integers(series.labels)}
    dense = [k for k, s in small.items() if len(s.labels) > MIN_DENSITY * np.ptp(s.labels)]
    if not dense:
        return set()
    n_rows = len(table[0].values)
    rows = np.random.default_rng(0).permutation(n_rows)[:MAX_ROWS]
    indicators, owners = _indicators(table, rows)
    found = {k for k in dense if _is_rough(small[k].factorized[1][rows], indicators, owners != k)}
    if len(dense) < MIN_ALIGNED or 2 * len(found) < len(dense):
        return found
    low = min(small[k].labels[0] for k in found)
    high = max(small[k].labels[-1] for k in found)
    return {
        k for k, series in small.items() if low <= series.labels[0] <= series.labels[-1] <= high
    }


def _are_small_integers(labels: Sequence[object]) -> bool:
    is_few = 2 < len(labels) <= MAX_DISTINCT
    return is_few and all(isinstance(x, int) and abs(x) <= MAX_CODE for x in labels)


def _indicators(table: Sequence[Series], rows: Indices) -> tuple[Floats, Indices]:
    """Standardised indicators of the common values of some columns, and the column of each."""
    parts = [np.zeros((len(rows), 0))]
    owners = []
    for number in np.random.default_rng(0).permutation(len(table)).tolist():
        labels, codes = table[number].factorized
        if not len(seen := (codes := codes[rows])[codes >= 0]):
            continue
        is_quantity = not (table[number].text_labels or _are_small_integers(labels))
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
    shifts = shifts[:, is_other] / roots[:, None]
    ranks = counts.cumsum() - counts / 2
    # Halfway between the values and their ranks, a curve is smooth for skewed counts too.
    places = ranks / counts.sum() + common / common[-1]
    degree = int(np.searchsorted([3, 5, 8], len(common), side="right"))
    polynomials = np.linalg.qr(roots[:, None] * np.vander(places, degree + 1, increasing=True))[0]
    explained = np.sum(np.einsum("kd,kj->dj", polynomials, shifts) ** 2, axis=1)
    n_rough = len(common) - 1 - degree
    n_others = shifts.shape[1]
    smooth = explained[1:].sum() - degree * n_others
    rough = np.sum(shifts**2) - explained.sum() - n_rough * n_others
    is_clear = rough > max(MIN_ERRORS * (2 * n_rough * n_others) ** 0.5, MIN_EFFECT * counts.sum())
    return bool(is_clear and rough / n_rough > MIN_ROUGHNESS * smooth / degree)
