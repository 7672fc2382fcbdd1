"""Finds modes that persistent chains have missed, which would otherwise grow unseen."""

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold

# Every so many updates, so many probes of each kind make so many sweeps.
PROBE_PERIOD = 50
N_PROBES = 16
PROBE_SWEEPS = 24
# A state that is this many nats likelier than every chain's takes the place of a chain.
MARGIN_NATS = 1.0
MAX_REPLACED_SHARE = 0.04


def with_missed_modes(model: Density, chains: Rows, key: Key, *candidates: Rows) -> Rows:
    """Were the chains samples, hardly any state would be much likelier than all of theirs.

    A chain that is put into such a mode lowers it, and leaves once it has become shallow. The
    ``candidates`` are tried beside the probes.
    """
    starts = bits.repeat_to(chains, N_PROBES)[:N_PROBES]
    far = model.gibbs(model.varied_starts(N_PROBES, fold(key, 0)), PROBE_SWEEPS, fold(key, 1))
    found = np.concatenate([*model.probes(starts, PROBE_SWEEPS, fold(key, 2)), far, *candidates])
    energies, firsts = np.unique(model.free_energy(found), return_index=True)
    missed = firsts[energies < model.free_energy(chains).min() - MARGIN_NATS]
    missed = missed[: max(int(MAX_REPLACED_SHARE * len(chains)), 1)]
    return np.concatenate([chains[len(missed) :], found[missed]])
