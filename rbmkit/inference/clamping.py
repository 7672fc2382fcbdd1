"""Annealed importance sampling over the missing values of rows, with the observed ones clamped.

Each row anneals from a base distribution of its own. There its missing units are independent at the
data's means (``rates``), and its hidden units have the means that they take when the row is filled
in with those. A row's log mass is log Σ exp(−F) over its missing values, which is its
log-likelihood plus log Z.

The latent units of a deep Boltzmann machine are missing in every row, whatever it holds for them.
Their base is each row's mean-field posterior.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from rbmkit.backends.native import draw_bits
from rbmkit.backends.protocols import Base, Clamp, Sampler
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

# The base's hidden means stay this far from 0 and 1, or one state of a unit would never be drawn.
MIN_BASE_MEAN = 1e-4
# A row is filled in so many sweeps if at most such a share of its units is missing. Few missing
# values have few modes, and their chains settle sooner.
FILLING_STEPS, FILLING_SHARES = (8, 16, 32), (0.25, 0.5)
ROUGH_CHAINS, ROUGH_STEPS, ROUGH_LATENT_STEPS = 4, 32, 4
# The sweeps that draw the latent units of a complete row, unless training asks for others.
LATENT_SWEEPS = 8
# Mean field leaves a row once no mean moves by this much. For a base it takes few steps.
MEAN_FIELD_TOLERANCE, MEAN_FIELD_STEPS, BASE_STEPS = 1e-3, 100, 8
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


def _has_missing(layer: Layer, rows: Rows) -> bool:
    return not bits.are_packed(rows) and bool(np.isnan(rows[:, : layer.n_observable]).any())


def with_latents_missing(layer: Layer, rows: Rows) -> Floats:
    """Rows as floats, with NaN for the latent units. ``rows`` may end before those."""
    values = np.full((len(rows), layer.n_units), np.nan, np.float32)
    values[:, : layer.n_observable] = layer.unpack(rows)[:, : layer.n_observable]
    return values


def mean_field(
    model: Sampler, rows: Floats, rates: Floats, max_steps: int = MEAN_FIELD_STEPS
) -> Floats:
    """The rows with their mean-field posterior means in the place of NaN.

    The two layers are updated in turn, so each step raises the variational bound.
    """
    is_free, first, lower = np.isnan(rows), 0, model
    if model.visible.n_latent and not is_free[:, : model.visible.n_observable].any():
        # The downward pass can leave out the observed units.
        (W, b, c), first = model.params.arrays, model.visible.n_observable
        lower = model.with_layers(Params(W[first:], b[first:], c), None, None)
    means, moving = np.where(is_free, rates.astype(np.float32), rows), np.arange(len(rows))
    for _ in range(max_steps):
        old = means[moving]
        new = lower.visible_means(model.hidden_means(old))
        new = new if first else np.where(is_free[moving], new, old)
        means[moving, first:] = new
        moving = moving[abs(new - old[:, first:]).max(axis=1) > MEAN_FIELD_TOLERANCE]
        if not len(moving):
            break
    return means


def _bases(model: Sampler, observed: Floats, is_missing: Any, rates: Floats, weighs: bool) -> Base:
    """A base for each row. Only latent units give the rows different visible biases."""
    units, first = model.visible, model.visible.n_observable
    filled, b = observed + is_missing * rates.astype(np.float32), units.fields(rates)
    if units.n_latent and weighs:
        filled = mean_field(model, with_latents_missing(units, filled), rates, BASE_STEPS)
        means = filled[:, first:].clip(MIN_BASE_MEAN, 1 - MIN_BASE_MEAN)
        b = np.tile(b.astype(np.float32), (len(filled), 1))
        b[:, first:] = np.log(means / (1 - means))
    c = model.params.hidden_bias + model.weighted_sums(filled)
    limit = -np.log(MIN_BASE_MEAN) if model.hidden.is_binary else np.inf
    return Base(b, c.clip(-limit, limit), units, model.hidden)


def _anneal_rows(
    model: Sampler, rows: Floats, rates: Floats, keys: Keys, betas: Floats, *, weighs: bool
) -> tuple[Base, Clamped]:
    """Anneal one chain for each of ``keys``, which is rows × chains, through ``betas``.

    Returns the rows' bases and the chains, whose log weights still lack the log mass of the base.
    """
    units, is_missing, n_chains = model.visible, np.isnan(rows), keys.shape[1]
    base = _bases(model, observed := _zero_filled(rows, is_missing), is_missing, rates, weighs)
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
    model: Sampler, rows: Floats, rates: Floats, keys: Keys, n_chains: int, n_steps: int
) -> Clamped:
    """Estimate each row's mass by AIS. The result depends on that row and its key alone."""
    chain_keys = fold(0, keys[:, None] + row_keys(0, n_chains))
    betas = np.arange(n_steps + 1) / n_steps
    base, chains = _anneal_rows(model, rows, rates, chain_keys, betas, weighs=True)
    b, c, units = base.visible_bias, base.hidden_bias, base.units
    # The observed units have the same bias in every row's base.
    base_mass = units.log_independent(rows, np.atleast_2d(b)[0])
    for layer, fields in [(units, b), (model.hidden, c)]:
        base_mass += layer.cumulants(fields).sum(axis=-1, dtype=np.float64)
    return replace(chains, log_weights=base_mass[:, None] + chains.log_weights)


def draw_latents(model: Sampler, rows: Rows, rates: Floats, n_sweeps: int, keys: Keys) -> Rows:
    """Run clamped chains on rows that lack only their latent units, which start at ``rates``."""
    layer = model.visible
    is_latent = np.arange(layer.n_units) >= layer.n_observable
    free = bits.pack(is_latent[None])
    latents = draw_bits(
        np.broadcast_to(np.float32(rates * is_latent), (len(rows), len(rates))), keys
    )
    if bits.are_packed(rows):
        start = (rows & ~free) | latents
    else:
        start = np.where(is_latent, layer.unpack(latents), rows)
    clamp = Clamp(free.repeat(len(rows), axis=0), keys)
    return model.gibbs(start, n_sweeps, 0, clamp=clamp, approximate=True)


def fill_missing(
    model: Sampler, rows: Rows, rates: Floats, key: Key, latent_sweeps: int = LATENT_SWEEPS
) -> Rows:
    """Replace missing values by quick, approximate draws given the rest of their rows.

    Returns complete visible states. On average, the gradient of F at such a draw is the gradient of
    the row's marginal free energy.
    """
    layer, key = model.visible, fold(key, _FILLING)
    if not _has_missing(layer, rows):
        rows = rows if bits.are_packed(rows) else layer.pack(rows)
        if not layer.n_latent:
            return rows
        return draw_latents(model, rows, rates, latent_sweeps, row_keys(key, len(rows)))
    rows = with_latents_missing(layer, rows) if layer.n_latent else rows
    is_missing = np.isnan(rows)
    n_missing = np.count_nonzero(is_missing, axis=1)
    states, keys = layer.pack(_zero_filled(rows, is_missing)), row_keys(key, len(rows))[:, None]
    lengths = np.searchsorted(FILLING_SHARES, (n_missing - layer.n_latent) / layer.n_observable)
    for length, n_steps in enumerate(FILLING_STEPS):
        if (own := (lengths == length) & (n_missing > 0)).any():
            # No weights make up for a chain's lag, so half of its sweeps are at β = 1.
            betas = np.minimum(2 * np.arange(n_steps + 1) / n_steps, 1)
            _, chains = _anneal_rows(model, rows[own], rates, keys[own], betas, weighs=False)
            states[own] = chains.states
    return states


def rough_log_masses(model: Sampler, rows: Rows, rates: Floats, key: Key) -> Floats:
    """−F of each row, with missing values summed out by a few short chains. It is biased low."""
    n_steps = ROUGH_STEPS if _has_missing(model.visible, rows) else ROUGH_LATENT_STEPS
    if model.visible.n_latent:
        rows = with_latents_missing(model.visible, rows)
    elif not _has_missing(model.visible, rows):
        return -model.free_energy(rows)
    chains = anneal_missing(model, rows, rates, row_keys(key, len(rows)), ROUGH_CHAINS, n_steps)
    return np.asarray(logsumexp(chains.log_weights, axis=1, b=1 / ROUGH_CHAINS))
