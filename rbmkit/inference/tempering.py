"""Parallel tempering: chains at a ladder of temperatures, where neighbours swap their states.

The inverse temperatures lie on the geometric path from independent units (β = 0) to the model (β =
1). The scheme is the non-reversible one of Syed, Bouchard-Côté, Deligiannidis & Doucet (2022): even
and odd pairs propose swaps in turn, and the temperatures are adapted until all pairs swap equally
often. An iteration is some Gibbs sweeps of every chain and one set of proposals.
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

# Swap rates are running means over about this many proposals, and temperatures adapt as often.
SWAP_RATE_WINDOW = 16
# The fraction of the way to their optimal values that the temperatures move at a time.
ADAPTATION = 0.3
# Below this swap rate, states hardly pass between two neighbouring temperatures.
MIN_SWAP_RATE = 0.02
# For sampling a fixed model: the chains at each temperature, and the sweeps of an iteration.
SAMPLING_CHAINS = 32
SAMPLING_STEPS = 2
N_ADAPTATIONS = 12
BURN_IN_TRIPS = 3
# Between two samples of a chain, about this many states arrive from the base.
SPACING = 2


@dataclass(frozen=True, eq=False)
class Ladder:
    """The state of parallel tempering after ``n_rounds`` iterations.

    ``chains`` is temperatures × chains × the width of a state, hottest first. ``swap_rates[k]`` is
    the acceptance rate between ``betas[k]`` and ``betas[k + 1]``.
    """

    base: Base
    betas: Floats
    chains: Rows
    swap_rates: Floats
    n_rounds: int = 0

    @property
    def cold(self) -> Rows:
        """The chains at β = 1, which sample the model itself."""
        return np.asarray(self.chains[-1])

    @property
    def warning(self) -> str:
        """A description of the worst pair if it hardly ever swaps, and otherwise empty."""
        if (rate := self.swap_rates.min()) >= MIN_SWAP_RATE:
            return ""
        return f"two of the {len(self.betas)} temperatures swap only {rate:.1%} of their chains"


def init(model: Model, base_rates: Floats, n_temperatures: int, n_chains: int, key: Key) -> Ladder:
    """An evenly spaced ladder, with all chains drawn from independent units at ``base_rates``."""
    base = Base(model.visible.fields(base_rates), model.visible, np.zeros(model.params.n_hidden))
    rows = draw_independent(model, base.visible_bias, n_temperatures * n_chains, key)
    chains = rows.reshape(n_temperatures, n_chains, -1)
    return Ladder(base, np.linspace(0, 1, n_temperatures), chains, np.ones(n_temperatures - 1))


def step(model: Model, ladder: Ladder, n_steps: int, key: Key) -> Ladder:
    """One iteration: ``n_steps`` sweeps, and then Metropolis swaps within every other pair."""
    n_temperatures, n_chains, _ = shape = ladder.chains.shape
    lower = np.arange(ladder.n_rounds % 2, n_temperatures - 1, 2)
    partners = np.arange(n_temperatures)
    partners[lower] = lower + 1
    partners[lower + 1] = lower
    own, other = (np.repeat(betas, n_chains) for betas in (ladder.betas, ladder.betas[partners]))
    rows = ladder.chains.reshape(len(own), -1)
    rows, log_ratios = model.temper(rows, ladder.base, own, other, n_steps, fold(key, 0))
    chains = rows.reshape(shape)
    log_ratios = log_ratios.reshape(n_temperatures, n_chains)

    acceptance = np.exp(np.minimum(log_ratios[lower] + log_ratios[lower + 1], 0))
    swaps = np.zeros((n_temperatures, n_chains, 1), bool)
    swaps[lower, :, 0] = np.random.default_rng(key).random(acceptance.shape) < acceptance
    swaps[lower + 1] = swaps[lower]
    rates = ladder.swap_rates.copy()
    window = min(ladder.n_rounds // 2 + 1, SWAP_RATE_WINDOW)
    rates[lower] += (acceptance.mean(axis=1) - rates[lower]) / window
    chains = np.where(swaps, chains[partners], chains)
    return Ladder(ladder.base, ladder.betas, chains, rates, ladder.n_rounds + 1)


def adapt(ladder: Ladder) -> Ladder:
    """Once in each window of swap rates, move the temperatures towards equal rejection rates."""
    if ladder.n_rounds % (2 * SWAP_RATE_WINDOW):
        return ladder
    barrier = np.cumsum([0, *np.nan_to_num(1.001 - ladder.swap_rates, nan=1)])
    even = np.interp(np.linspace(0, barrier[-1], len(barrier)), barrier, ladder.betas)
    return replace(ladder, betas=ladder.betas + ADAPTATION * (even - ladder.betas))


def round_trip(ladder: Ladder) -> int:
    """The iterations that a state takes to the base and back, if each chain mixed at once."""
    rates = np.maximum(ladder.swap_rates, MIN_SWAP_RATE)
    return ceil(2 * len(ladder.betas) * (1 + np.sum(1 / rates - 1)))


def _run(model: Model, ladder: Ladder, n_rounds: int, key: Key) -> Ladder:
    for number in range(n_rounds):
        ladder = step(model, ladder, SAMPLING_STEPS, fold(key, number))
    return ladder


def settle(model: Model, base: Base, starts: Rows, n_temperatures: int, key: Key) -> Ladder:
    """Adapt and burn in a ladder for a fixed model. The chains at β = 1 begin at ``starts``."""
    # The hotter chains start from the base. If they too began at ``starts``, a mode that they
    # disfavour would collect at β = 1 from all of them.
    hot = draw_independent(model, base.visible_bias, (n_temperatures - 1) * SAMPLING_CHAINS, key)
    chains = np.concatenate([hot, bits.repeat_to(starts, SAMPLING_CHAINS)])
    chains = chains.reshape(n_temperatures, SAMPLING_CHAINS, -1)
    ladder = Ladder(base, np.linspace(0, 1, n_temperatures), chains, np.ones(n_temperatures - 1))
    for k in range(N_ADAPTATIONS):
        ladder = adapt(_run(model, ladder, 2 * SWAP_RATE_WINDOW, fold(key, k)))
    return _run(model, ladder, BURN_IN_TRIPS * round_trip(ladder), fold(key, N_ADAPTATIONS))


def draw(model: Model, ladder: Ladder, n_samples: int, key: Key) -> Rows:
    """Sample a ladder that is burnt in, and return records × chains × the width of a state.

    The temperatures stay fixed, since adapting them would bias the samples.
    """
    # Each of the ladder's states reaches β = 1 once in a round trip. The first record waits a whole
    # trip, to be independent of those of other calls.
    trip = round_trip(ladder)
    records = []
    for k in range(ceil(n_samples / SAMPLING_CHAINS)):
        n_rounds = ceil(SPACING * trip / len(ladder.betas)) if k else trip
        ladder = _run(model, ladder, n_rounds, fold(key, k))
        records.append(ladder.cold.copy())
    return np.stack(records)
