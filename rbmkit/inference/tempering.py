"""Parallel tempering: chains at a ladder of temperatures, whose neighbours swap states.

The rungs lie on the geometric path from independent units (β = 0) to the model (β = 1). Even and
odd pairs take turns, so that a state keeps its direction on the ladder, and the rungs move until
all pairs swap equally often (Syed, Bouchard-Côté, Deligiannidis & Doucet, 2022).
"""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from rbmkit.backends.protocols import Base, Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference.sampling import draw_independent

# Swap rates are running means over about this many offers, and the rungs move as often.
MEMORY = 16
# The share of the way to their best places that the rungs go at a time.
ADAPTATION = 0.3
# Below this rate of swaps, a pair of rungs cuts the ladder in two.
LEAST_SWAP_RATE = 0.02
# Sampling a fixed model: chains on each rung, and sweeps between offers.
SAMPLING_CHAINS, SAMPLING_STEPS = 32, 2
N_ADAPTATIONS, BURN_IN_TRIPS = 12, 3
# Between two samples of a chain, about this many states come home from the base.
SPACING = 2


@dataclass(frozen=True, eq=False)
class Ladder:
    """``chains`` is rungs × chains × words. Swap rate k is between the rungs k and k + 1."""

    base: Base
    betas: Floats
    chains: Rows
    swap_rates: Floats
    n_rounds: int = 0

    @property
    def cold(self) -> Rows:
        """The chains that follow the model itself."""
        return np.asarray(self.chains[-1])

    @property
    def warning(self) -> str:
        if self.swap_rates.min() >= LEAST_SWAP_RATE:
            return ""
        return (
            f"two of the {len(self.betas)} temperatures swap only {self.swap_rates.min():.1%} of "
            "their chains"
        )


def init(model: Model, base_rates: Floats, n_rungs: int, n_chains: int, key: Key) -> Ladder:
    base = Base(model.visible.fields(base_rates), np.zeros(model.params.n_hidden), model.visible)
    rows = draw_independent(model, base.visible_bias, n_rungs * n_chains, key)
    chains = rows.reshape(n_rungs, n_chains, -1)
    return Ladder(base, np.linspace(0, 1, n_rungs), chains, np.ones(n_rungs - 1))


def step(model: Model, ladder: Ladder, n_steps: int, key: Key) -> Ladder:
    """Sweep every chain, and offer swaps to every other pair of rungs."""
    n_rungs, n_chains, _ = shape = ladder.chains.shape
    lower = np.arange(ladder.n_rounds % 2, n_rungs - 1, 2)
    partners = np.arange(n_rungs)
    partners[lower], partners[lower + 1] = lower + 1, lower
    own, other = (np.repeat(betas, n_chains) for betas in (ladder.betas, ladder.betas[partners]))
    rows = ladder.chains.reshape(len(own), -1)
    rows, gains = model.temper(rows, ladder.base, own, other, n_steps, fold(key, 0))
    chains, gains = rows.reshape(shape), gains.reshape(n_rungs, n_chains)

    chances = np.exp(np.minimum(gains[lower] + gains[lower + 1], 0))
    swaps = np.zeros((n_rungs, n_chains, 1), bool)
    swaps[lower, :, 0] = np.random.default_rng(key).random(chances.shape) < chances
    swaps[lower + 1] = swaps[lower]
    rates = ladder.swap_rates.copy()
    rates[lower] += (chances.mean(axis=1) - rates[lower]) / min(ladder.n_rounds // 2 + 1, MEMORY)
    chains = np.where(swaps, chains[partners], chains)
    return Ladder(ladder.base, ladder.betas, chains, rates, ladder.n_rounds + 1)


def adapt(ladder: Ladder) -> Ladder:
    """Now and then, move the rungs towards equal shares of all refused swaps."""
    if ladder.n_rounds % (2 * MEMORY):
        return ladder
    barrier = np.cumsum([0, *np.nan_to_num(1.001 - ladder.swap_rates, nan=1)])
    even = np.interp(np.linspace(0, barrier[-1], len(barrier)), barrier, ladder.betas)
    return replace(ladder, betas=ladder.betas + ADAPTATION * (even - ladder.betas))


def round_trip(ladder: Ladder) -> int:
    """The rounds that a state would take to the base and back, if each rung mixed at once."""
    rates = np.maximum(ladder.swap_rates, LEAST_SWAP_RATE)
    return ceil(2 * len(ladder.betas) * (1 + np.sum(1 / rates - 1)))


def _run(model: Model, ladder: Ladder, n_rounds: int, key: Key) -> Ladder:
    for number in range(n_rounds):
        ladder = step(model, ladder, SAMPLING_STEPS, fold(key, number))
    return ladder


def settle(model: Model, base: Base, guesses: Rows, n_rungs: int, key: Key) -> Ladder:
    """A ladder for a fixed model, whose cold rung starts from ``guesses`` at its samples."""
    # The warm rungs do not: a mode that they disfavour would gather on the cold one from them all.
    warm = draw_independent(model, base.visible_bias, (n_rungs - 1) * SAMPLING_CHAINS, key)
    chains = np.concatenate([warm, bits.repeat_to(guesses, SAMPLING_CHAINS)])
    chains = chains.reshape(n_rungs, SAMPLING_CHAINS, -1)
    ladder = Ladder(base, np.linspace(0, 1, n_rungs), chains, np.ones(n_rungs - 1))
    for turn in range(N_ADAPTATIONS):
        ladder = adapt(_run(model, ladder, 2 * MEMORY, fold(key, turn)))
    return _run(model, ladder, BURN_IN_TRIPS * round_trip(ladder), fold(key, N_ADAPTATIONS))


def draw(model: Model, ladder: Ladder, n_samples: int, key: Key) -> Rows:
    """Samples from a settled ladder, as turns × chains × words.

    Its rungs stay put, as moving them would bias the chains.
    """
    # Each state of a chain comes home once in a trip. The first trip parts this call from others.
    trip, taken = round_trip(ladder), []
    for turn in range(ceil(n_samples / SAMPLING_CHAINS)):
        n_rounds = ceil(SPACING * trip / len(ladder.betas)) if turn else trip
        ladder = _run(model, ladder, n_rounds, fold(key, turn))
        taken.append(ladder.cold.copy())
    return np.stack(taken)
