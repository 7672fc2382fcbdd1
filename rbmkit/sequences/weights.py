"""Weights that make up for the uneven sampling of a family of sequences."""

from math import ceil
from typing import Any

import numpy as np

from rbmkit.backends.threads import kernels_for
from rbmkit.core.arguments import RULES, SHARE
from rbmkit.core.bits import slices
from rbmkit.core.params import Floats
from rbmkit.data.series import MISSING
from rbmkit.data.table import Table
from rbmkit.sequences.rows import as_letters

MAX_CODES = np.iinfo(np.uint16).max
# Ctrl-C is seen between slices of so many comparisons, which have at least so many rows.
SLICE_CELLS = 2**34
MIN_SLICE_ROWS = 1024


def sequence_weights(X: Any, identity: float = 0.8, *, n_threads: int | None = None) -> Floats:
    """For each row, 1 over the number of rows that are so identical to it, itself included.

    Pass the result as ``sample_weight``. Its sum is the effective number of sequences. A gap counts
    as a letter, and so does a missing value.

    Parameters
    ----------
    X : array-like of shape (n_sequences, n_columns)
        An alignment from `read_alignment`, any table of labels, or a list of strings.
    identity : float, default=0.8
        The share of all columns in which two rows must agree.
    n_threads : int, optional
        By default all usable cores.

    Examples
    --------
    >>> sequence_weights(["ACGUA", "ACGUC", "GGGGG"]).tolist()
    [0.5, 0.5, 1.0]
    """
    SHARE.check("identity", identity)
    RULES["n_threads"].check("n_threads", n_threads)
    table = Table(as_letters(X), kernels := kernels_for(n_threads))
    codes = np.empty(table.shape, np.uint16)
    for number in range(table.shape[1]):
        labels, own = (series := table.column(number)).factorized
        if max(len(labels), table.shape[1]) > MAX_CODES:
            raise ValueError(
                f"There are {table.shape[1]:,} columns, and {series.title} has {len(labels):,} "
                f"values. Pass an alignment, in which neither exceeds {MAX_CODES:,}."
            )
        codes[:, number] = own - MISSING
    # 0.8 · 5 is a little above 4 in floating point.
    min_matches = ceil(round(identity * table.shape[1], 9))
    counts = np.empty(len(codes), np.uint32)
    for part in slices(len(codes), max(SLICE_CELLS // codes.size, MIN_SLICE_ROWS)):
        kernels.count_neighbours(codes, codes[part], min_matches, counts[part])
    return 1 / counts
