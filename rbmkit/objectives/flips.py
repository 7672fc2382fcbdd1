"""The gradient of losses that compare each row with its neighbours, which differ in one unit.

Ratio matching and minimum probability flow are such losses.
"""

from collections.abc import Callable

import numpy as np

from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.objectives.custom import free_energy, weighted_gradient

# In a wider row only this many units are flipped, chosen at random. The gradient stays unbiased.
MAX_FLIPS = 64


def flip_gradient(
    model: Model, batch: Floats, slope: Callable[[Floats], Floats], key: Key
) -> Gradient:
    """The gradient of the mean of Σᵢ loss(ℓᵢ), where ℓᵢ = F(v) − F(v with unit i flipped).

    ``slope`` is the derivative of the loss.
    """
    n_rows, n_units = batch.shape
    n_flips = min(n_units, MAX_FLIPS)
    units = np.resize(np.random.default_rng(key).permutation(n_units), n_rows * n_flips)
    rows = batch.astype(bool)
    flipped = np.repeat(rows, n_flips, axis=0)
    flipped[np.arange(len(units)), units] ^= True
    log_odds = free_energy(model, rows)[:, None] - free_energy(model, flipped).reshape(n_rows, -1)
    slopes = slope(log_odds) * n_units / len(units)
    weights = np.concatenate([slopes.sum(axis=1), -slopes.ravel()])
    return weighted_gradient(model, np.concatenate([rows, flipped]), weights)
