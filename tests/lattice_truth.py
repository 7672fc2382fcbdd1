"""Exact results for square lattices of spins, which share no code with the package."""

import numpy as np
from scipy.special import logsumexp


def torus(side, couplings=-1.0):
    """The couplings of a periodic lattice, in dimod's convention: to the right, and then down."""
    sites = np.arange(side * side).reshape(side, side)
    ends = [np.c_[sites.ravel(), np.roll(sites, -1, axis).ravel()] for axis in (1, 0)]
    pairs = map(tuple, np.concatenate(ends).tolist())
    return dict(zip(pairs, np.broadcast_to(couplings, 2 * side * side).tolist(), strict=True))


def torus_log_z(side, beta):
    """Of a ferromagnet with unit couplings, by Kaufman's formula (Phys. Rev. 76, 1232, 1949)."""
    angles = np.pi * np.arange(2 * side) / side
    gammas = np.arccosh(np.cosh(2 * beta) / np.tanh(2 * beta) - np.cos(angles))
    gammas[0] = 2 * beta + np.log(np.tanh(beta))
    halves = side * gammas.reshape(side, 2).T / 2
    logs = [np.sum(abs(halves) + np.log1p(sign * np.exp(-2 * abs(halves))), 1) for sign in (1, -1)]
    total = logsumexp(np.ravel(logs), b=[1, 1, np.sign(gammas[0]), 1])
    return total - np.log(2) + side**2 / 2 * np.log(2 * np.sinh(2 * beta))


def open_glass(side, beta, rng):
    """Couplings of ±β with open borders, and their log Z by adding one spin at a time."""
    across, down = beta * rng.choice([-1.0, 1.0], (2, side, side))
    J = {}
    logs = np.zeros((2,) * side)
    spins = np.array([-1.0, 1.0])

    def along(axis):
        return spins.reshape([2 if k == axis else 1 for k in range(side)])

    for row, column in np.ndindex(side, side):
        site = row * side + column
        if row:
            J[site - side, site] = down[row, column]
            above = [-down[row, column] * spin * along(column) for spin in spins]
            logs = np.logaddexp(*(logs.take([k], column) + above[k] for k in (0, 1)))
        if column:
            J[site - 1, site] = across[row, column]
            logs = logs - across[row, column] * along(column - 1) * along(column)
    return J, logsumexp(logs)
