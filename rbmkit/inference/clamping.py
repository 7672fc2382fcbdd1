"""Annealed importance sampling over the missing values of rows, with the observed ones clamped.

Each row anneals from a base distribution of its own. There its missing units are independent at the
data's means (``rates``), and its hidden units have the means that they take when the row is filled
in with those. A row's log mass is log Σ exp(−F) over its missing values, which is its
log-likelihood plus log Z.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from rbmkit.backends.protocols import Base, Clamp, Sampler
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats

# The base's hidden means stay this far from 0 and 1, or one state of a unit would never be drawn.
MIN_BASE_MEAN = 1e-4
# A row is filled in so many sweeps if at most such a share of its units is missing. Few missing
# values have few modes, and their chains settle sooner.
FILLING_STEPS, FILLING_SHARES = (8, 16, 32), (0.25, 0.5)
ROUGH_CHAINS, ROUGH_STEPS = 4, 32
# Separates the key of `fill_missing` from other uses of the same key in an update.
_FILLING = 0xF111


@dataclass(frozen=True, eq=False)
class Clamped:
    """The chains of each row in turn, with ``log_weights`` of shape rows × chains.

    The mean of a row's weights is an unbiased estimate of its mass.
    """

    states: Rows
    clamp: Clamp
    log_weights: Floats


def _zero_filled(rows: Floats, is_missing: NDArray[np.bool_]) -> Floats:
    # A product of the floats would keep the NaNs. One of their bits zeroes them, with no branch.
    return np.asarray(rows.view(f"i{rows.itemsize}") * ~is_missing).view(rows.dtype)


def _anneal_rows(
    model: Sampler, rows: Floats, rates: Floats, keys: Keys, betas: Floats, *, weighs: bool
) -> tuple[Base, Clamped]:
    """Anneal one chain for each of ``keys``, which is rows × chains, through ``betas``.

    Returns the rows' bases and the chains, whose log weights still lack the log mass of the base.
    """
    model.hidden.require_binary("Annealing over missing values needs Bernoulli hidden units")
    units, is_missing, n_chains = model.visible, np.isnan(rows), keys.shape[1]
    observed = _zero_filled(rows, is_missing)
    means = model.hidden_means(observed + is_missing * rates.astype(np.float32))
    means = means.clip(MIN_BASE_MEAN, 1 - MIN_BASE_MEAN)
    b, c = units.fields(rates), np.log(means / (1 - means))
    clamp = Clamp(np.repeat(bits.pack(is_missing), n_chains, axis=0), keys.ravel())
    start = np.repeat(units.pack(observed), n_chains, axis=0)
    chain_bases = Base(b, np.repeat(c, n_chains, 0), units)
    # The first sweep stays at β = 0, and so draws the missing values from the base.
    betas = np.append(0, betas)
    states, log_ratios = model.anneal(start, chain_bases, betas, 0, clamp, weighs=weighs)
    return Base(b, c, units), Clamped(states, clamp, log_ratios.reshape(keys.shape))


def anneal_missing(
    model: Sampler, rows: Floats, rates: Floats, keys: Keys, n_chains: int, n_steps: int
) -> Clamped:
    """Estimate each row's mass by AIS. The result depends on that row and its key alone."""
    chain_keys = fold(0, keys[:, None] + row_keys(0, n_chains))
    betas = np.arange(n_steps + 1) / n_steps
    base, chains = _anneal_rows(model, rows, rates, chain_keys, betas, weighs=True)
    b, c, units = base.visible_bias, base.hidden_bias, base.units
    visible_mass = units.log_independent(rows, b) + units.cumulants(b).sum()
    base_mass = visible_mass + np.logaddexp(0, c).sum(axis=1, dtype=np.float64)
    return replace(chains, log_weights=base_mass[:, None] + chains.log_weights)


def fill_missing(model: Sampler, rows: Rows, rates: Floats, key: Key) -> Rows:
    """Replace missing values by quick, approximate draws given the rest of their rows.

    Returns complete visible states. On average, the gradient of F at such a draw is the gradient of
    the row's marginal free energy.
    """
    if bits.are_packed(rows):
        return rows
    is_missing = np.isnan(rows)
    n_missing = np.count_nonzero(is_missing, axis=1)
    if not n_missing.any():
        return model.visible.pack(rows)
    states = model.visible.pack(_zero_filled(rows, is_missing))
    keys = row_keys(fold(key, _FILLING), len(rows))[:, None]
    lengths = np.searchsorted(FILLING_SHARES, n_missing / rows.shape[1])
    for length, n_steps in enumerate(FILLING_STEPS):
        if (own := (lengths == length) & (n_missing > 0)).any():
            # No weights make up for a chain's lag, so half of its sweeps are at β = 1.
            betas = np.minimum(2 * np.arange(n_steps + 1) / n_steps, 1)
            _, chains = _anneal_rows(model, rows[own], rates, keys[own], betas, weighs=False)
            states[own] = chains.states
    return states


def rough_log_masses(model: Sampler, rows: Rows, rates: Floats, key: Key) -> Floats:
    """−F of each row, with missing values summed out by a few short chains. It is biased low."""
    if bits.are_packed(rows) or not np.isnan(rows).any():
        return -model.free_energy(rows)
    chains = anneal_missing(model, rows, rates, row_keys(key, len(rows)), ROUGH_CHAINS, ROUGH_STEPS)
    return np.asarray(logsumexp(chains.log_weights, axis=1, b=1 / ROUGH_CHAINS))
