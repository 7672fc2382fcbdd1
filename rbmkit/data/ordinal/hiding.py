"""The ends of bins, which a model file holds, and so must not give away a row's own value.

An end stays a training value only if several rows share it, or if the next value that the column
could have is in the data too. Any other moves to a round number nearby.
"""

from math import ceil, floor, log10

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats, Indices

# A value that fewer rows have is rare.
MIN_SHARING = 3
# A shorter column is too short to hide in.
MIN_ROWS = 10
# Any value of a column that has room for so few could be guessed.
MAX_GUESSABLE = 32
# The bulk leaves out this share at each end. A value is absurd so many of its spans away from it.
OUTER_SHARE = 0.02
ABSURD_SPANS = 100.0
# So is one outside the bulk, if a gap parts it from the rest that is so many times their range.
ABSURD_GAP = 5.0


def has_rare_values(distinct: Floats, counts: Floats, step: float) -> bool:
    is_guessable = distinct[-1] - distinct[0] <= MAX_GUESSABLE * step
    return bool(counts.min() < MIN_SHARING and counts.sum() >= MIN_ROWS and not is_guessable)


def are_absurd(distinct: Floats, counts: Floats) -> NDArray[np.bool_]:
    """Which values lie far beyond the bulk. A spike says little of the scale, and counts less."""
    if counts.sum() < MIN_ROWS or len(distinct) < MIN_SHARING:
        return np.zeros(len(distinct), bool)
    rows = np.minimum(counts, max(counts.sum() / MIN_ROWS, MIN_SHARING)).cumsum()
    n_outer = max(OUTER_SHARE * rows[-1], 1)
    low, high = distinct[np.searchsorted(rows, [n_outer, rows[-1] - n_outer - 0.5], side="right")]
    reach = ABSURD_SPANS * (high - low) if high > low else np.inf
    is_far = (distinct < low - reach) | (distinct > high + reach)
    return np.asarray(
        is_far
        | _are_past_a_gap(distinct, low, high)
        | _are_past_a_gap(-distinct[::-1], -high, -low)[::-1]
    )


def _are_past_a_gap(distinct: Floats, low: float, high: float) -> NDArray[np.bool_]:
    """As 999 is among ages. Only the values above the bulk are looked at."""
    is_wide = np.diff(distinct) > ABSURD_GAP * (distinct[:-1] - low)
    return np.logical_or.accumulate(np.r_[False, is_wide & (distinct[:-1] >= high) & (high > low)])


def without_extremes(distinct: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The two lowest rows, the two highest and all absurd ones take the value of the next.

    A value that more rows share is kept, unless it is absurd.
    """
    sane = np.flatnonzero(~are_absurd(distinct, counts))
    first = max(np.searchsorted(counts.cumsum(), MIN_SHARING), sane[0])
    last = min(len(counts) - 1 - np.searchsorted(counts[::-1].cumsum(), MIN_SHARING), sane[-1])
    kept = counts[first : last + 1].copy()
    kept[0] += counts[:first].sum()
    kept[-1] += counts[last + 1 :].sum()
    return distinct[first : last + 1], kept


def _roundest(value: float, limit: float, step: float) -> float:
    """The roundest multiple of ``step`` between ``value`` and ``limit``; or else ``value``."""
    low, high = sorted([value, limit])
    if not high - low > 1.5 * step:
        return value
    unit = step or 1.0
    exponent = ceil(log10((high - low) / unit))
    for power in exponent, exponent - 1, exponent - 2:
        spacing = unit * 10.0 ** (max(power, 0) if step else power)
        candidate = (floor((low + step / 2) / spacing) + 1) * spacing
        candidate = candidate if spacing >= 1 else float(f"{candidate:.15g}")
        if low < candidate < high - step / 2:
            return candidate
    return value


def hidden_ends(
    distinct: Floats, counts: Floats, lows: Floats, highs: Floats, step: float
) -> tuple[Floats, Floats]:
    """A rare end moves outwards, by less than half its gap and the spacing of its bin's values."""
    firsts: Indices = np.searchsorted(distinct, lows)
    lasts: Indices = np.searchsorted(distinct, highs)
    spacings = np.where(lasts > firsts, (highs - lows) / np.maximum(lasts - firsts, 1), np.inf)
    gaps = np.diff(distinct, prepend=distinct[0], append=distinct[-1])

    def moved(index: int, direction: int, spacing: float) -> float:
        value = float(distinct[index])
        if counts[index] >= MIN_SHARING:
            return value
        reach = min(gaps[index + (direction > 0)] / 2, max(spacing, 2 * step))
        return _roundest(value, value + direction * reach, step)

    return (
        np.array([moved(k, -1, own) for k, own in zip(firsts, spacings, strict=True)]),
        np.array([moved(k, +1, own) for k, own in zip(lasts, spacings, strict=True)]),
    )
