"""Weights that make up for the uneven sampling of a family of sequences."""

from typing import Any

import numpy as np

from rbmkit.backends.threads import kernels_for
from rbmkit.core.arguments import FLAG, RULES, SHARE
from rbmkit.core.bits import slices
from rbmkit.core.params import Floats
from rbmkit.data.alphabets import GAP
from rbmkit.data.letters import aligned_sequences, as_letters
from rbmkit.data.series import MISSING
from rbmkit.data.table import Table

IDENTITY = 0.8
MAX_CODES = np.iinfo(np.uint16).max - 1
# No label has this code, so a cell that is given it agrees with none.
UNMATCHED = MAX_CODES + 1
# Ctrl-C is seen between slices of so many comparisons, which have at least so many rows.
SLICE_CELLS = 2**34
MIN_SLICE_ROWS = 1024


def sequence_weights(
    X: Any, identity: float = IDENTITY, *, count_gaps: bool = False, n_threads: int | None = None
) -> Floats:
    """For each row, 1 over the number of rows that are so identical to it, itself included.

    Pass the result as ``sample_weight``. Its sum is the effective number of sequences.

    Parameters
    ----------
    X : array-like of shape (n_sequences, n_columns)
        An alignment from `read_alignment`, any table of labels, or a list of strings.
    identity : float, default=0.8
        The share of a row's residues that another row must have too. Its gaps and missing values
        are no residues.
    count_gaps : bool, default=False
        Whether they count as letters, as in plmc and adabmDCA. Unrelated sequences then share
        their weight if they have many gaps in common.
    n_threads : int, optional
        By default all usable cores.

    Examples
    --------
    >>> sequence_weights(["ACGUA", "ACGUC", "GGGGG"]).tolist()
    [0.5, 0.5, 1.0]
    """
    SHARE.check("identity", identity)
    FLAG.check("count_gaps", count_gaps)
    RULES["n_threads"].check("n_threads", n_threads)
    kernels = kernels_for(n_threads)
    # Sequences are read as the estimators read them: a dot is a gap, and X is missing.
    table = Table(X if aligned_sequences(X) else as_letters(X), kernels)
    codes = np.empty(table.shape, np.uint16)
    is_compared = np.ones(table.shape, bool)
    for number in range(table.shape[1]):
        labels, own = (series := table.column(number)).factorized
        if max(len(labels), table.shape[1]) > MAX_CODES:
            raise ValueError(
                f"There are {table.shape[1]:,} columns, and {series.title} has {len(labels):,} "
                f"values. Pass an alignment, in which neither exceeds {MAX_CODES:,}."
            )
        codes[:, number] = own - MISSING
        if not count_gaps:
            is_compared[:, number] = np.array([*(label != GAP for label in labels), False])[own]
    # 0.8 · 5 is a little above 4 in floating point.
    min_matches = np.ceil(np.round(identity * is_compared.sum(axis=1), 9)).astype(int)
    counts = np.empty(len(codes))
    for needed in np.unique(min_matches).tolist():
        rows = np.flatnonzero(min_matches == needed)
        for part in slices(len(rows), max(SLICE_CELLS // codes.size, MIN_SLICE_ROWS)):
            compared = np.where(is_compared[rows[part]], codes[rows[part]], np.uint16(UNMATCHED))
            found = np.empty(len(compared), np.uint32)
            kernels.count_neighbours(codes, compared, needed, found)
            counts[rows[part]] = found
    return 1 / counts
