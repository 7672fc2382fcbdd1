"""Starting states for Gibbs chains, and exact draws from independent units.

A fitted model keeps `ChainSeeds`, so that later chains can start in the modes where its data lie.
"""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.native import UNIT_COST, draw_bits
from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params, digest
from rbmkit.data.batches import FETCH_CELLS, Batches

N_KEPT_CHAINS = 256
# The bounds on the sweeps that take the kept chains away from their data rows, and on the work of
# those sweeps. Chains take fewer sweeps, and then share their starting rows, in two cases: after a
# short run, when the model mixes at once; and for a large model, so that Ctrl-C does not have to
# wait.
KEPT_CHAIN_SWEEPS = (2, 16)
KEPT_CHAIN_WORK = (1e8, 1e10)
TRAINED_ROWS_PER_SWEEP = 64
MIN_STARTS = 16
# With no data to start from, chains need a far longer burn-in.
BURN_IN_SWEEPS = (128, 1024)
BURN_IN_WORK = 2e11


@dataclass(frozen=True, eq=False)
class FairSamples:
    """What a model keeps of its trajectory: samples that weigh its modes rightly, and its log Z.

    They hold only for the parameters whose digest is ``owner``.
    """

    rows: Rows
    log_z: float
    stderr: float
    owner: str


@dataclass(frozen=True, eq=False)
class ChainSeeds:
    """What a model keeps of its data, for later chains to start from.

    ``base_rates`` are the means of the visible units. ``chains`` started at data rows and have
    taken Gibbs steps since: the rows themselves are never kept.
    """

    base_rates: Floats
    chains: Rows
    samples: FairSamples | None = None

    def samples_for(self, params: Params) -> FairSamples | None:
        """The fair samples, unless the parameters have been edited since."""
        return self.samples if self.samples and self.samples.owner == digest(params).hex() else None


def sweep_work(params: Params) -> int:
    """The cost of one Gibbs sweep of one chain, in weights visited. Budgets use this unit."""
    return params.weights.size + UNIT_COST * (params.n_visible + params.n_hidden)


def _from_data(model: Density, data: Batches, n_chains: int, n_trained: float, key: Key) -> Rows:
    """Start ``n_chains`` chains at random data rows, and run a few sweeps."""
    work = sweep_work(model.params)
    affordable = np.clip(work * n_trained / TRAINED_ROWS_PER_SWEEP, *KEPT_CHAIN_WORK) / work
    n_sweeps = int(np.clip(affordable / n_chains, *KEPT_CHAIN_SWEEPS))
    n_starts = min(max(int(affordable / n_sweeps), MIN_STARTS), n_chains)
    rows = model.completed(data.pick(n_starts, fold(key, 0)), data.base_rates, fold(key, 2))
    starts = bits.repeat_to(rows, n_starts)
    return bits.repeat_to(model.gibbs(starts, n_sweeps, fold(key, 1)), n_chains)


def find_chain_seeds(model: Density, data: Batches, n_trained: float, key: Key) -> ChainSeeds:
    """Make the seeds of a trained model. ``n_trained`` counts the rows of all updates so far."""
    return ChainSeeds(data.base_rates, _from_data(model, data, N_KEPT_CHAINS, n_trained, key))


def renew_chain_seeds(
    old: ChainSeeds, model: Density, data: Batches, share: float, key: Key
) -> ChainSeeds:
    """Restart a ``share`` of the chains from new data, which is that share of all data so far."""
    chains = old.chains.copy()
    renewed = np.random.default_rng(key).random(len(chains)) < share
    if n_renewed := int(renewed.sum()):
        chains[renewed] = _from_data(model, data, n_renewed, data.n_rows / share, key)
    return ChainSeeds(data.base_rates, chains)


def starting_chains(model: Density, seeds: ChainSeeds | None, n_chains: int, key: Key) -> Rows:
    """Rough samples of the model, from the seeds or, without any, after a long burn-in."""
    if seeds:
        return model.gibbs(bits.repeat_to(seeds.chains, n_chains), KEPT_CHAIN_SWEEPS[1], key)
    n_sweeps = int(np.clip(BURN_IN_WORK / (n_chains * sweep_work(model.params)), *BURN_IN_SWEEPS))
    return model.gibbs(model.varied_starts(n_chains, fold(key, 0)), n_sweeps, fold(key, 1))


def draw_independent(model: Density, visible_bias: Floats, n_rows: int, key: Key) -> Rows:
    """Exact draws of independent visible units that have this bias."""
    if not model.visible.is_binary:
        start = model.visible.pack(np.zeros((n_rows, model.visible.n_units), np.float32))
        return model.independent(visible_bias).gibbs(start, 1, key)
    rates = model.visible.means(visible_bias)
    keys = row_keys(key, n_rows)
    size = FETCH_CELLS // len(rates) + 1
    parts = (keys[start : start + size] for start in range(0, n_rows, size))
    return np.concatenate([draw_bits(np.tile(rates, (len(part), 1)), part) for part in parts])


def of_every_density(n_rows: int, n_bits: int, key: Key) -> Bits:
    """Random bits, at densities that range from all off to all on."""
    densities = np.linspace(0, 1, n_rows)[:, None]
    return draw_bits(np.broadcast_to(densities, (n_rows, n_bits)), row_keys(key, n_rows))


def scattered_states(model: Density, n_rows: int, key: Key) -> Rows:
    """Visible states that owe nothing to the model's parameters."""
    if model.visible.is_binary:
        return of_every_density(n_rows, model.visible.n_units, key)
    return draw_independent(model, np.zeros(model.visible.n_units), n_rows, key)
