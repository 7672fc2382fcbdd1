"""Runs of neighbouring bits that exclude each other, as those of a one-hot code do.

A model says so by strongly negative couplings, and its chains then draw such a run as a whole.
"""

from math import log

import numpy as np

from rbmkit.backends._kernels import MAX_EXCLUSIVE_BITS
from rbmkit.core.params import Floats
from rbmkit.units import Layer

# Beyond this coupling, single flips would take hundreds of sweeps to pass between two bits.
EXCLUSIVE_COUPLING = -6.0
# Bits count as exclusive in the data if, were they independent, so many rows would have two on.
MIN_EXPECTED_CLASHES = 20
# A state that none of N rows has gets this share of 1 / N.
UNSEEN_SHARE = 0.02


def runs_in_couplings(J: Floats, layer: Layer) -> list[slice]:
    is_bit = layer.units_of("bernoulli")
    runs: list[slice] = []
    for unit in 1 + np.flatnonzero((J.diagonal(1) < EXCLUSIVE_COUPLING) & is_bit[1:] & is_bit[:-1]):
        if not runs or runs[-1].stop < unit:
            runs.append(slice(unit - 1, unit + 1))
        elif (J[unit, runs[-1]] < EXCLUSIVE_COUPLING).all():
            first = runs[-1].start
            runs[-1] = slice(first, min(unit + 1, first + MAX_EXCLUSIVE_BITS))
    return runs


def runs_in_rows(rows: Floats, layer: Layer) -> list[slice]:
    """``rows`` are values of the units, and may have NaN."""
    is_on = rows > 0
    is_bit = layer.units_of("bernoulli")
    runs = []
    first = 0
    while first < layer.n_units:
        end = first
        is_taken = np.zeros(len(rows), bool)
        limit = min(first + MAX_EXCLUSIVE_BITS, layer.n_units)
        while end < limit and is_bit[end] and not (is_taken & is_on[:, end]).any():
            is_taken |= is_on[:, end]
            end += 1
        counts = is_on[:, first:end].sum(axis=0, dtype=float)
        if (counts.sum() ** 2 - np.sum(counts**2)) / 2 / len(rows) >= MIN_EXPECTED_CLASHES:
            runs.append(slice(first, end))
            first = end
        else:
            first += 1
    return runs


def make_categorical(J: Floats, b: Floats, run: slice, rows: Floats, rates: Floats) -> None:
    """Set the run's couplings and biases to those of one column, whose other label is no bit."""
    seen = rows[:, run][~np.isnan(rows[:, run]).any(axis=1)]
    none_rate = (np.sum(~seen.any(axis=1)) + UNSEEN_SHARE) / (len(seen) + 1)
    b[run] = np.log(rates[run] / none_rate)
    J[run, run] = log(none_rate * UNSEEN_SHARE / len(rows))
    np.fill_diagonal(J[run, run], 0)
