"""Finds the rows of totals and subtotals, by their labels and by the sums that they hold."""

import re
from typing import Any

import numpy as np

from rbmkit.io.notation import decimal_mark, number

_LABEL = re.compile(r"(?i)\b((sub-?)?totals?|sum|\w*summe|gesamt|\w*ergebnis)\b")
# So many columns at each end of a wide table are checked.
END_COLUMNS = 12
# A sum may be chance if it has fewer terms in its column; or in all, unless it has every row.
MIN_TERMS, MIN_TERMS_IN_ALL = 4, 12


def _sums_among(values: Any, places: Any) -> Any:
    """The places whose rows sum the rows above or below, up to the next place; if most do."""
    terms, own, edges = np.vstack([values, 0 * values[0]]), values[places], np.r_[0, places]
    terms[places] = 0
    sums, counts = (np.add.reduceat(x, edges, dtype=float) for x in (terms, terms != 0))
    largest = np.maximum.reduceat(abs(terms), edges)
    for side in np.s_[:-1], np.s_[1:]:
        is_sum = np.isclose(own, sums[side], 1e-3, 0) & (own != 0)
        # The last of 1, 2, 4, 8, … is nearly the sum of the others, and yet no total.
        is_large = (abs(own) > 1.01 * largest[side]) & ~np.isclose(abs(own), 2 * largest[side])
        n_terms = (counts[side] * (is_sum & is_large)).sum(0)
        is_summed = (n_terms >= MIN_TERMS) & (2 * is_sum.sum(0) >= len(places))
        if n_terms[is_summed].sum() >= np.clip(len(values) - len(places), 1, MIN_TERMS_IN_ALL):
            return places[is_sum[:, is_summed].any(1)]
    return places[:0]


def find(cells: Any, texts: Any, decimal: str) -> Any:
    """The rows of the lowest level of totals. ``cells`` holds indices into ``texts``.

    A total is labelled as one, or lacks a label of its group, or is the last or the first row.
    """
    if cells.shape[1] > 2 * END_COLUMNS:
        cells = cells[:, np.r_[:END_COLUMNS, -END_COLUMNS:0]]
    values, is_labelled = np.zeros(cells.shape), np.zeros(len(cells), bool)
    for k, column in enumerate(cells.T):
        codes, inverse = np.unique(column, return_inverse=True)
        mark = decimal_mark(texts[codes[:200]]) or decimal
        numbers = np.array([number(text, mark) for text in texts[codes]], float)
        values[:, k] = np.nan_to_num(numbers, posinf=0, neginf=0)[inverse]
        labels = [code for code in codes[np.isnan(numbers)] if _LABEL.search(texts[code])]
        is_labelled |= np.isin(column, labels)
    rows, are_blank = np.arange(len(cells)), texts[cells[:, :3]].T == ""
    for places in rows[is_labelled], rows[-1:], rows[:1], *(rows[blank] for blank in are_blank):
        if len(places) and len(found := _sums_among(values, places)):
            return found
    return []
