"""The start of a trajectory: a few hidden units, trained on exact samples.

A rare, distant cluster does not appear gradually. Its mode grows where no chain goes, until it
holds all the mass. With so few hidden units that their states can be summed over, every mode is
sampled as it should be from the first update on. The other units are added afterwards.
"""

import time
from dataclasses import dataclass, replace
from math import log

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.backends import sums
from rbmkit.backends.protocols import Gradient, Model, Sampler, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches
from rbmkit.inference import trajectory
from rbmkit.inference.trajectory import Pool, Trajectory
from rbmkit.objectives.protocol import contrast_weights
from rbmkit.training.clusters.natural import NaturalGradient
from rbmkit.training.config import TrainConfig
from rbmkit.training.loop import local_updates
from rbmkit.training.state import Cursor, TrainState

# The hidden states times the visible units stay within this many terms, for bits and otherwise.
BINARY_TERMS, TYPED_TERMS, N_UNITS = 2**20, 2**16, (3, 10)
N_UPDATES, BATCH_SIZE, RATE = 500, 100, 0.8
# A stream begins with it only if its first chunk has this many rows.
MIN_ROWS = 200
# It takes at most this share of max_time.
TIME_SHARE = 0.25


def exact_samples(model: Sampler, n_rows: int, key: Key) -> tuple[Rows, float]:
    """Rows in the order of their hidden states, and log Z."""
    W, b, c = model.params.arrays
    states = np.arange(2 ** len(c), dtype=np.uint64)[:, None]
    if model.visible.is_binary:
        log_masses = -model.with_params(Params(W.T, c, b)).free_energy(states)
    else:
        fields = b + model.product(states, W.T)
        log_masses = model.visible.cumulants(fields).sum(axis=1, dtype=np.float64)
        log_masses += np.einsum("sj,j->s", sums.hidden_states(states, len(c)), c)
    hidden = states[trajectory.evenly_spaced(softmax(log_masses), n_rows, fold(key, 0))]
    return model.gibbs(hidden, 1, fold(key, 1), from_hidden=True), float(logsumexp(log_masses))


@dataclass(frozen=True)
class ExactlySampledLikelihood:
    """Contrast the data with exact samples."""

    def init(self, model: Model, data: Batches, key: Key) -> None:
        return None

    def step(self, model: Model, batch: Rows, state: None, key: Key) -> tuple[Gradient, None]:
        rows = np.concatenate([batch, exact_samples(model, BATCH_SIZE, key)[0]])
        weights = contrast_weights(len(batch), BATCH_SIZE)
        return WeightedRows(rows, model.hidden_means(rows), weights), None


def _fit_few_units(
    model: Model, config: TrainConfig, batches: Batches, seconds: float, key: Key
) -> Model:
    state, batch_size = TrainState(model, key), min(BATCH_SIZE, batches.n_rows)
    state.use(ExactlySampledLikelihood(), NaturalGradient(RATE, config.weight_decay), batches)
    cursor, start = Cursor.at_start(state), time.perf_counter()
    for _ in local_updates(state, replace(config, batch_size=batch_size), batches, cursor):
        cursor.fraction_done = max(
            state.n_updates / N_UPDATES, (time.perf_counter() - start) / seconds
        )
        if cursor.fraction_done >= 1:
            break
    return model.with_params(state.result())


def low_rank_start(
    initial: Model, config: TrainConfig, batches: Batches, key: Key
) -> tuple[Model, Trajectory]:
    """Train the first few hidden units of an ``initial`` model, and begin a trajectory there."""
    (W, b, c), layer = initial.params.arrays, initial.visible
    max_states = (BINARY_TERMS if layer.is_binary else TYPED_TERMS) // layer.n_units
    n_few = min(int(np.clip(max_states.bit_length() - 1, *N_UNITS)), len(c))
    # What the other units add to the visible fields, as their means are a half.
    shift = W[:, n_few:].sum(axis=1) / 2
    few = replace(
        initial.params.map(np.asarray),
        weights=W[:, :n_few],
        visible_bias=b + shift,
        hidden_bias=c[:n_few],
    )
    seconds = TIME_SHARE * (config.max_time or np.inf)
    small = _fit_few_units(initial.with_params(few), config, batches, seconds, fold(key, 0))

    def widened(share: float) -> Model:
        own = small.params.map(np.asarray)
        return initial.with_params(
            replace(
                own,
                weights=np.hstack([own.weights, share * W[:, n_few:]]),
                visible_bias=own.visible_bias - share * shift,
                hidden_bias=np.append(own.hidden_bias, share * c[n_few:]),
            )
        )

    frozen, pools = widened(0), []
    for number in (1, 2):
        rows, log_z = exact_samples(small, trajectory.pool_size(frozen), fold(key, number))
        pools.append(Pool(rows, frozen.free_energy(rows), log_z + (len(c) - n_few) * log(2)))
    return widened(1), Trajectory(frozen, pools[0], pools[1], acceptance=0.0)
