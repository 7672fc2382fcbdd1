"""Aligns a sequence to the columns of a family, by their frequencies of letters.

It is dynamic programming with affine costs (Gotoh, 1982). All columns take part, and the sequence
may reach beyond them at either end.
"""

from typing import Any

import numpy as np

from rbmkit.core.params import Floats, Indices
from rbmkit.data.focus import NO_RESIDUE

# A column's residues are mixed with the family's in this share, so that no letter is ruled out.
BACKGROUND_SHARE = 0.1
# The least probabilities of opening a run of gaps or insertions, and of making it longer.
OPENING = 0.01
EXTENSION = 0.5


def _log_odds(frequencies: Floats) -> Floats:
    """For each column and letter; and last, zero for a letter outside the alphabet."""
    background = frequencies.sum(axis=0) / frequencies.sum()
    shares = frequencies / frequencies.sum(axis=1, keepdims=True)
    odds = (1 - BACKGROUND_SHARE) * shares / background + BACKGROUND_SHARE
    return np.pad(np.log(odds), [(0, 0), (0, 1)])


def _match_scores(frequencies: Floats, gaps: Floats) -> Floats:
    """The log odds that each column has each letter, and no gap."""
    return _log_odds(frequencies) + np.log1p(-np.minimum(gaps, 1 - OPENING))[:, None]


def score_as_row(codes: Indices, frequencies: Floats, gaps: Floats) -> float:
    """What `align` would give a sequence with one residue in each column."""
    return float(_match_scores(frequencies, gaps)[np.arange(len(codes)), codes].sum())


def _with_insertions(scores: Floats) -> tuple[Floats, Any]:
    """The best score of each prefix if it may end in an insertion, and the prefix before that."""
    lengths = np.arange(len(scores))
    levelled = scores - lengths * np.log(EXTENSION)
    best = np.maximum.accumulate(levelled)
    origins = np.maximum.accumulate(np.where(levelled == best, lengths, 0))
    inserted = best + (lengths - 1) * np.log(EXTENSION) + np.log(OPENING)
    return np.maximum(scores, inserted), np.where(inserted > scores, origins, lengths)


def align(codes: Indices, frequencies: Floats, gaps: Floats) -> tuple[Indices, float]:
    """Each column's index in the sequence or `NO_RESIDUE`, and the log odds against chance.

    ``frequencies`` is columns × residues, and ``gaps`` has each column's share of gaps. ``codes``
    number the residues, with -1 for any other letter.
    """
    matches = _match_scores(frequencies, gaps)
    # For each prefix of the sequence, its best score if the last column has a residue, or a gap.
    filled = np.zeros(len(codes) + 1)
    empty = np.full(len(codes) + 1, -np.inf)
    steps = []
    for column, share in enumerate(gaps):
        before, origins = _with_insertions(np.maximum(filled, empty))
        opened = filled + np.log(max(share, OPENING))
        extended = empty + np.log(max(share, EXTENSION))
        steps.append((origins, (empty > filled)[origins], extended > opened))
        filled = np.append(-np.inf, before[:-1] + matches[column, codes])
        empty = np.maximum(opened, extended)
    end = int(np.maximum(filled, empty).argmax())
    score = float(max(filled[end], empty[end]))
    is_gap = empty[end] > filled[end]
    places = np.full(len(gaps), NO_RESIDUE)
    for column, (origins, follows_gap, extends) in reversed(list(enumerate(steps))):
        if is_gap:
            is_gap = extends[end]
        else:
            places[column] = end - 1
            is_gap = follows_gap[end - 1]
            end = origins[end - 1]
    return places, score
