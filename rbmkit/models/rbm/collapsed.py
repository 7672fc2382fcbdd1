"""Sweeps of an RBM's hidden units with the visible layer summed out."""

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Params

# Collapsed sweeps choose among so many sets of at most so many units, each of which takes a share
# within these bounds of a unit's closest neighbours.
N_FLIP_SETS = 4096
MAX_FLIPS = 16
FLIPPED_SHARES = (0.5, 1.1)


def _coupled_flips(model: Model, n_flips: int, rng: np.random.Generator) -> Rows:
    """Random sets of hidden units: one unit, and most of those that it is most coupled to."""
    W = np.asarray(model.params.weights)
    n_hidden = model.params.n_hidden
    couplings = abs(model.product(W.T, W))
    np.fill_diagonal(couplings, np.inf)
    ranks = np.argsort(np.argsort(-couplings, axis=1, kind="stable"), axis=1)
    ranks = ranks[rng.integers(n_hidden, size=n_flips)]
    sizes = np.exp(rng.uniform(0, np.log(MAX_FLIPS + 1), (n_flips, 1))).astype(int)
    is_kept = rng.random(ranks.shape) < rng.uniform(*FLIPPED_SHARES, (n_flips, 1))
    return bits.pack((ranks == 0) | ((ranks < sizes) & is_kept))


def collapsed_sweeps(model: Model, particles: Rows, n_sweeps: int, key: Key) -> Rows:
    """Metropolis flips of hidden units, with the visible layer summed out. Both must be Bernoulli.

    Gibbs sweeps cannot flip units that the visible states hold in place, nor those that hold each
    other. A sweep here tries as many sets of units as there are hidden units.
    """
    (W, b, c) = model.params.arrays
    rng = np.random.default_rng(key)
    transposed = model.with_layers(Params(np.asarray(W).T, c, b), None, None)
    hidden = np.array(model.means_and_draws(particles, fold(key, 0))[1])
    energies = transposed.free_energy(hidden)
    flips = _coupled_flips(model, N_FLIP_SETS, rng)
    for _ in range(n_sweeps * len(c)):
        proposals = hidden ^ flips[rng.integers(len(flips), size=len(hidden))]
        proposed = transposed.free_energy(proposals)
        accepted = proposed - energies < rng.standard_exponential(len(hidden))
        hidden[accepted], energies[accepted] = proposals[accepted], proposed[accepted]
    return model.gibbs(hidden, 1, fold(key, 1), from_hidden=True)
