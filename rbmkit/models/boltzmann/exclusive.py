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
# It is so many times the evidence if this share of the rows has one of them on.
COMPLETE_SHARE = 0.99
COMPLETE_FACTOR = 4
# A model's run no longer holds if this share of new rows has two of its bits on.
MAX_CLASH_SHARE = 0.005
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
    """The runs that together account for most of the missing clashes. ``rows`` may have NaN."""
    # Counts are small integers, so the product is exact on any number of threads.
    is_on = np.asarray(rows > 0, np.float32)
    together = is_on.T @ is_on
    rates = together.diagonal() / np.maximum(np.sum(~np.isnan(rows), axis=0), 1)
    sums = np.cumsum([0, *rates], dtype=float)
    squares = np.cumsum([0, *rates**2], dtype=float)
    is_bit = layer.units_of("bernoulli")

    # For the units before each `end`: the most evidence, and the runs that have it.
    best = np.zeros(layer.n_units + 1)
    runs: list[list[slice]] = [[]]
    first = 0
    for end in range(1, layer.n_units + 1):
        clashing = np.flatnonzero(together[end - 1, : end - 1])
        first = max(first, clashing.max(initial=-1) + 1, end - MAX_EXCLUSIVE_BITS)
        first = first if is_bit[end - 1] else end
        totals = sums[end] - sums[first:end]
        evidence = len(rows) * (totals**2 - squares[end] + squares[first:end]) / 2
        evidence *= np.where(totals > COMPLETE_SHARE, COMPLETE_FACTOR, 1)
        scores = np.where(evidence >= MIN_EXPECTED_CLASHES, best[first:end] + evidence, 0)
        if scores.max(initial=0) > best[end - 1]:
            start = int(first + scores.argmax())
            best[end] = scores.max()
            runs.append([*runs[start], slice(start, end)])
        else:
            best[end] = best[end - 1]
            runs.append(runs[-1])
    return runs[-1]


def is_contradicted(run: slice, rows: Floats) -> bool:
    return bool(np.mean(np.sum(rows[:, run] > 0, axis=1) > 1) > MAX_CLASH_SHARE)


def make_categorical(J: Floats, b: Floats, run: slice, rows: Floats, rates: Floats) -> None:
    """Set the run's couplings and biases to those of one column, whose other label is no bit."""
    seen = rows[:, run][~np.isnan(rows[:, run]).any(axis=1)]
    none_rate = (np.sum(~seen.any(axis=1)) + UNSEEN_SHARE) / (len(seen) + 1)
    b[run] = np.log(rates[run] / none_rate)
    J[run, run] = log(none_rate * UNSEEN_SHARE / len(rows))
    np.fill_diagonal(J[run, run], 0)
