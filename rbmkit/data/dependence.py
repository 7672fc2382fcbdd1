"""Quick measures of how a data set's units depend on each other, before any model is trained."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from rbmkit.core import bits
from rbmkit.core.bits import WORD_BITS, Rows
from rbmkit.core.params import Floats
from rbmkit.units import Layer

MAX_COLUMNS = 512
POWER_STEPS = 20


@dataclass(frozen=True)
class Dependence:
    """The defaults are guesses, for when there are no rows to measure.

    ``tree_share`` is the entropy of the best tree of pairs (Chow & Liu, 1968) over that of
    independent units. ``top_share`` is the first principal component's share of the variance.
    """

    tree_share: float = 1.0
    top_share: float = 0.15


def unit_entropies(rates: Floats) -> Floats:
    return np.asarray(entr(rates) + entr(1 - rates))


def bit_rates(units: Layer, means: Floats) -> Floats:
    """Here a continuous unit counts as one bit: whether it is above its centre."""
    return np.where(units.is_continuous, 0.5, means)


def measure(rows: Rows, rates: Floats) -> Dependence:
    """Uses the units that vary most. A pair is counted in the rows where neither is missing."""
    chosen = np.argsort(-unit_entropies(rates), kind="stable")[:MAX_COLUMNS]
    if bits.are_packed(rows):
        words, places = np.divmod(chosen.astype(np.uint64), np.uint64(WORD_BITS))
        values = (rows[:, words] >> places) & np.uint64(1)
    else:
        values = rows[:, chosen]
    states = (values > 0).astype(np.float32)
    seen = (~np.isnan(values)).astype(np.float32)
    # Counts are small integers, so the products are exact on any number of threads.
    together = (states.T @ states).astype(np.float64)
    if not seen.all():
        together *= len(rows) / np.maximum(seen.T @ seen, 1)
    if np.allclose(unit_entropies(np.minimum(together.diagonal() / len(rows), 1)), 0):
        return Dependence()
    return Dependence(_tree_share(together, len(rows)), _top_share(together / len(rows)))


def _tree_share(together: Floats, n_rows: int) -> float:
    on = together.diagonal()
    alone = unit_entropies(np.minimum(on / n_rows, 1))
    # Prim's algorithm. `gain` is the most that a unit in the tree tells about each one outside.
    gain = np.zeros(len(on))
    is_outside = np.ones(len(on), bool)
    unit = 0
    saved = 0.0
    for _ in range(len(on) - 1):
        # With missing values, a pair's count may not fit those of its units.
        both = np.clip(
            together[unit], np.maximum(on + on[unit] - n_rows, 0), np.minimum(on, on[unit])
        )
        cells = np.stack([both, on - both, on[unit] - both, n_rows - on - on[unit] + both])
        gain = np.maximum(gain, alone + alone[unit] - entr(cells.clip(0) / n_rows).sum(axis=0))
        is_outside[unit] = False
        unit = int(np.where(is_outside, gain, -1).argmax())
        saved += gain[unit]
    return float(1 - saved / alone.sum())


def _top_share(moments: Floats) -> float:
    covariance = moments - np.outer(moments.diagonal(), moments.diagonal())
    # Use power iteration with einsum, because LAPACK's rounding depends on its threads.
    direction = np.random.default_rng(0).normal(size=len(moments))
    length = 1.0
    for _ in range(POWER_STEPS):
        direction = np.einsum("ij,j->i", covariance, direction / length)
        length = float(np.sqrt(np.sum(direction**2)))
    return length / float(covariance.trace())
