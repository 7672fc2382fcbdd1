"""Annealed importance sampling over the missing values of rows, with the observed ones clamped.

Each row anneals from a base distribution of its own. There its missing units are independent at the
data's means (``rates``). A row's log mass is log Σ exp(−F) over its missing values, which is its
log-likelihood plus log Z.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from rbmkit.backends.protocols import Base, Clamp, Density
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats

# The means of a base's bits stay this far from 0 and 1, or one state would never be drawn.
MIN_BASE_MEAN = 1e-4
# A row is filled in so many sweeps if at most such a share of its units is missing. Few missing
# values have few modes, and their chains settle sooner.
FILLING_STEPS = (8, 16, 32)
FILLING_SHARES = (0.25, 0.5)
ROUGH_CHAINS = 4
ROUGH_STEPS = 32
# Separates the key of `fill_missing` from other uses of the same key in an update.
FILLING = 0xF111


@dataclass(frozen=True, eq=False)
class Clamped:
    """The chains of each row in turn, with ``log_weights`` of shape rows × chains.

    The mean of a row's weights is an unbiased estimate of its mass.
    """

    states: Rows
    clamp: Clamp
    log_weights: Floats


def has_missing(rows: Rows) -> bool:
    return not bits.are_packed(rows) and bool(np.isnan(rows).any())


def _anneal_rows(
    model: Density, rows: Floats, rates: Floats, keys: Keys, betas: Floats, *, weighs: bool
) -> tuple[Base, Clamped]:
    """Anneal one chain for each of ``keys``, which is rows × chains, through ``betas``.

    Returns the rows' bases and the chains, whose log weights still lack the log mass of the base.
    """
    units = model.visible
    is_missing = np.isnan(rows)
    n_chains = keys.shape[1]
    observed = bits.zero_filled(rows, is_missing)
    base = model.row_bases(observed + is_missing * rates.astype(np.float32), rates, weighs)
    clamp = Clamp(np.repeat(bits.pack(is_missing), n_chains, axis=0), keys.ravel())
    start = np.repeat(units.pack(observed), n_chains, axis=0)
    b, c = (
        x.repeat(n_chains, 0) if x.ndim > 1 else x for x in (base.visible_bias, base.hidden_bias)
    )
    chain_bases = replace(base, visible_bias=b, hidden_bias=c)
    # The first sweep stays at β = 0, and so draws the missing values from the base.
    betas = np.append(0, betas)
    states, log_ratios = model.anneal(start, chain_bases, betas, 0, clamp, weighs=weighs)
    return base, Clamped(states, clamp, log_ratios.reshape(keys.shape))


def anneal_missing(
    model: Density, rows: Floats, rates: Floats, keys: Keys, n_chains: int, n_steps: int
) -> Clamped:
    """Estimate each row's mass by AIS. The result depends on that row and its key alone."""
    chain_keys = fold(0, keys[:, None] + row_keys(0, n_chains))
    betas = np.arange(n_steps + 1) / n_steps
    base, chains = _anneal_rows(model, rows, rates, chain_keys, betas, weighs=True)
    # The observed units have the same bias in every row's base.
    base_mass = base.units.log_independent(rows, np.atleast_2d(base.visible_bias)[0])
    for cumulants in base.units.cumulants(base.visible_bias), base.hidden_cumulants():
        base_mass += cumulants.sum(axis=-1, dtype=np.float64)
    return replace(chains, log_weights=base_mass[:, None] + chains.log_weights)


def fill_missing(model: Density, rows: Rows, rates: Floats, key: Key, n_unseen: int = 0) -> Rows:
    """Replace missing values by quick, approximate draws given the rest of their rows.

    Returns complete visible states. On average, the gradient of F at such a draw is the gradient of
    the row's marginal free energy. ``n_unseen`` units that every row lacks lengthen no chain.
    """
    layer = model.visible
    if not has_missing(rows):
        return rows if bits.are_packed(rows) else layer.pack(rows)
    is_missing = np.isnan(rows)
    n_missing = np.count_nonzero(is_missing, axis=1)
    states = layer.pack(bits.zero_filled(rows, is_missing))
    keys = row_keys(fold(key, FILLING), len(rows))[:, None]
    lengths = np.searchsorted(FILLING_SHARES, (n_missing - n_unseen) / (layer.n_units - n_unseen))
    for length, n_steps in enumerate(FILLING_STEPS):
        if (own := (lengths == length) & (n_missing > 0)).any():
            # No weights make up for a chain's lag, so half of its sweeps are at β = 1.
            betas = np.minimum(2 * np.arange(n_steps + 1) / n_steps, 1)
            _, chains = _anneal_rows(model, rows[own], rates, keys[own], betas, weighs=False)
            states[own] = chains.states
    return states


def rough_log_masses(
    model: Density, rows: Rows, rates: Floats, key: Key, n_steps: int = ROUGH_STEPS
) -> Floats:
    """−F of each row, with missing values summed out by a few short chains. It is biased low."""
    if not has_missing(rows):
        return -model.free_energy(rows)
    chains = anneal_missing(model, rows, rates, row_keys(key, len(rows)), ROUGH_CHAINS, n_steps)
    return np.asarray(logsumexp(chains.log_weights, axis=1, b=1 / ROUGH_CHAINS))
