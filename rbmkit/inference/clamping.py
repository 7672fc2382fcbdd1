"""Chains that move only in the holes of their rows.

They anneal from a base of their own row's: holes at the data's rates, and the hidden means that the
row has when it is filled in with those.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from rbmkit.backends.protocols import Base, Clamp, Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats

# Hidden units that the base holds too firmly would never be seen in their other state.
LEAST_BASE_RATE = 1e-4
FILLING_STEPS = 32
ROUGH_CHAINS, ROUGH_STEPS = 4, 32
# Parts this key from any other use of it in the same update.
_FILLING = 0xF111


@dataclass(frozen=True, eq=False)
class Clamped:
    """Each row's chains in turn. Their weights, as rows × chains, are unbiased for Σ exp(−F)."""

    states: Rows
    clamp: Clamp
    log_weights: Floats


def _walk(
    model: Model, rows: Floats, rates: Floats, keys: Keys, n_steps: int
) -> tuple[Base, Clamped]:
    """One chain for each of a row's keys. The base is that of the rows, and is not yet weighed."""
    units, is_missing, n_chains = model.visible, np.isnan(rows), keys.shape[1]
    means = model.hidden_means(np.where(is_missing, rates.astype(np.float32), rows))
    means = means.clip(LEAST_BASE_RATE, 1 - LEAST_BASE_RATE)
    b, c = units.fields(rates), np.log(means / (1 - means))
    clamp = Clamp(np.repeat(bits.pack(is_missing), n_chains, axis=0), keys.ravel())
    start = np.repeat(units.pack(np.where(is_missing, 0, rows)), n_chains, axis=0)
    # The first sweep stays at the base, and draws the holes from it.
    betas = np.append(0, np.arange(n_steps + 1) / n_steps)
    states, gains = model.anneal(start, Base(b, np.repeat(c, n_chains, 0), units), betas, 0, clamp)
    return Base(b, c, units), Clamped(states, clamp, gains.reshape(keys.shape))


def anneal_missing(
    model: Model, rows: Floats, rates: Floats, keys: Keys, n_chains: int, n_steps: int
) -> Clamped:
    """A row's result depends on its own key, and on no other row."""
    base, found = _walk(model, rows, rates, fold(0, keys[:, None] + row_keys(0, n_chains)), n_steps)
    b, c, units = base.visible_bias, base.hidden_bias, base.units
    visible_mass = units.log_independent(rows, b) + units.cumulants(b).sum()
    base_mass = visible_mass + np.logaddexp(0, c).sum(axis=1, dtype=np.float64)
    return replace(found, log_weights=base_mass[:, None] + found.log_weights)


def fill_missing(model: Model, rows: Rows, rates: Floats, key: Key) -> Rows:
    """Whole states, whose holes are quick and approximate draws given the rest of their rows.

    The gradient of F at such a draw is, on average, that of the row's marginal likelihood.
    """
    if bits.are_packed(rows):
        return rows
    is_missing = np.isnan(rows)
    has_missing = is_missing.any(axis=1)
    if not has_missing.any():
        return model.visible.pack(rows)
    states, keys = (
        model.visible.pack(np.where(is_missing, 0, rows)),
        row_keys(fold(key, _FILLING), len(rows)),
    )
    _, found = _walk(model, rows[has_missing], rates, keys[has_missing, None], FILLING_STEPS)
    states[has_missing] = found.states
    return states


def rough_log_masses(model: Model, rows: Rows, rates: Floats, key: Key) -> Floats:
    """−F of each row, with any holes summed out by a few short chains. It errs on the low side."""
    if bits.are_packed(rows) or not np.isnan(rows).any():
        return -model.free_energy(rows)
    found = anneal_missing(model, rows, rates, row_keys(key, len(rows)), ROUGH_CHAINS, ROUGH_STEPS)
    return np.asarray(logsumexp(found.log_weights, axis=1, b=1 / ROUGH_CHAINS))
