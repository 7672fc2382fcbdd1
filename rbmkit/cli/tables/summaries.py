"""Finds rows of totals, means and the like: surely by their sums, or in doubt by their labels."""

import re
from typing import Any, NamedTuple

import numpy as np

from rbmkit.io.notation import decimal_mark, number

_TOTAL = r"(sub-?|grand )?totals?|sum|\w*summe|gesamt|\w*ergebnis"
_SUMMARY = rf"{_TOTAL}|summary|means?|medians?|averages|mittelwert|durchschnitt|moyenne|promedio"
_AVERAGE = r"average|avg"
# These are too often labels to be doubted, except in the first and the last rows.
_STATISTIC = r"all|overall|n|count|s\.?[de]|sem|std|st\w*\W*dev\w*|var|variance|m(in|ax)(imum)?"
_QUARTILE = r"(25|50|75)%"
# So many columns at each end of a wide table are checked, and so many of the first for labels.
END_COLUMNS = 12
LABEL_COLUMNS = 3
# A sum may be chance if it has fewer terms in its column; or in all, unless it has every row.
MIN_TERMS = 4
MIN_TERMS_IN_ALL = 12
# A value is a mean if it is within so many standard deviations of it.
MEAN_TOLERANCE = 0.02


class Found(NamedTuple):
    rows: Any
    is_sure: bool


def find(cells: Any, texts: Any, decimal: str, is_aggregate: Any) -> Found:
    """The lowest level of totals, or else the doubtful rows. ``cells`` indexes ``texts``.

    ``is_aggregate`` marks the rows with a formula over other rows.
    """
    if cells.shape[1] > 2 * END_COLUMNS:
        cells = cells[:, np.r_[:END_COLUMNS, -END_COLUMNS:0]]
    values = np.stack([_numbers(column, texts, decimal) for column in cells.T], axis=1)
    rows = np.arange(len(cells))
    labels = cells[:, :LABEL_COLUMNS].T
    totals = rows[
        np.any([_matches(column, texts, rf".*\b({_TOTAL})\b.*") for column in cells.T], 0)
    ]
    edges = rows[-1:], rows[:1]
    unlabelled = [*edges, *(rows[texts[column] == ""] for column in labels)]
    for places, is_labelled in [(totals, True), *((places, False) for places in unlabelled)]:
        if (is_sum := _sums_among(np.nan_to_num(values), places)).any():
            # In one column alone, the largest value may be the sum of the others by chance.
            return Found(places[is_sum.any(axis=1)], is_labelled or is_sum.sum() > 1)
    is_doubtful = np.any([_is_named_so(column, texts, values) for column in labels], axis=0)
    for edge in edges:
        are_means = _are_means(values, edge)
        is_doubtful[edge] |= are_means.all() and are_means.size > 1
    if (is_sure := is_doubtful & is_aggregate).any():
        return Found(rows[is_sure], True)
    return Found(rows[is_doubtful | is_aggregate], False)


def _numbers(column: Any, texts: Any, decimal: str) -> Any:
    codes, inverse = np.unique(column, return_inverse=True)
    mark = decimal_mark(texts[codes[:200]]) or decimal
    numbers = np.array([number(text, mark) for text in texts[codes]], float)
    return np.where(abs(numbers) < 1e100, numbers, np.nan)[inverse]


def _matches(column: Any, texts: Any, pattern: str) -> Any:
    matcher = re.compile(rf"(?i)({pattern})[.:]?").fullmatch
    return np.isin(
        column, [x for x in np.unique(column) if len(texts[x]) < 80 and matcher(texts[x])]
    )


def _is_named_so(column: Any, texts: Any, values: Any) -> Any:
    """For each row, whether its label in this column is that of a summary."""
    is_rare = np.bincount(column)[column] == 1
    either = f"{_SUMMARY}|{_AVERAGE}"
    is_phrase = is_rare & _matches(column, texts, rf"({either})\b.*|.*\b({either})")
    is_average = _matches(column, texts, _AVERAGE)
    # A repeated "Average" is more often a rating, and among titles a phrase is one more title.
    is_average &= is_rare | _are_means(values, np.flatnonzero(is_average)).any()
    found = _matches(column, texts, _SUMMARY) | is_average | (is_phrase & (is_rare.mean() < 0.5))
    is_word = found | is_phrase | (is_rare & _matches(column, texts, _STATISTIC))
    is_statistic = is_word | _matches(column, texts, _QUARTILE)
    for order in np.s_[:], np.s_[::-1]:
        is_at_edge = np.minimum.accumulate(is_statistic[order])[order]
        found |= is_at_edge & (is_word & is_at_edge).any()
    return found


def _are_means(values: Any, places: Any) -> Any:
    """For each column that varies, whether these rows all hold the mean of the rows beside them."""
    between = np.split(values, np.sort(np.r_[places, places + 1]))[::2]
    blocks = [np.ma.masked_invalid(block) for block in between if len(block)][: len(places)]
    if len(blocks) < max(len(places), 1):
        return np.zeros(0, bool)
    means = np.ma.stack([block.mean(axis=0) for block in blocks])
    spread = np.ma.masked_invalid(np.delete(values, places, axis=0)).std(axis=0)
    is_near = (abs(values[places] - means) <= MEAN_TOLERANCE * spread).filled(False)
    return is_near.all(axis=0)[spread.filled(0) > 0]


def _sums_among(values: Any, places: Any) -> Any:
    """Which cells of these rows sum the rows above or below, up to the next of them; if most do."""
    terms = np.vstack([values, 0 * values[0]])
    terms[places] = 0
    own = values[places]
    edges = np.r_[0, places]
    sums, counts = (np.add.reduceat(x, edges, dtype=float) for x in (terms, terms != 0))
    largest = np.maximum.reduceat(abs(terms), edges)
    for side in np.s_[:-1], np.s_[1:]:
        is_sum = np.isclose(own, sums[side], 1e-3, 0) & (own != 0)
        # The last of 1, 2, 4, 8, … is nearly the sum of the others, and yet no total.
        is_large = (abs(own) > 1.01 * largest[side]) & ~np.isclose(abs(own), 2 * largest[side])
        n_terms = (counts[side] * (is_sum & is_large)).sum(0)
        is_summed = (n_terms >= MIN_TERMS) & (2 * is_sum.sum(0) >= len(places))
        if n_terms[is_summed].sum() >= np.clip(len(values) - len(places), 1, MIN_TERMS_IN_ALL):
            return is_sum & is_summed
    return np.zeros(own.shape, bool)
