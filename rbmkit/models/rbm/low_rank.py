"""The start of a trajectory: a few hidden units, trained on exact samples.

A rare, distant cluster does not appear gradually. Its mode grows where no chain goes, until it
holds all the mass. With so few hidden units that their states can be summed over, every mode is
sampled as it should be from the first update on. The other units are added afterwards.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from math import log
from typing import cast

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.backends.protocols import Gradient, Model, Trainable, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference import trajectory
from rbmkit.inference.trajectory import Pool, Trajectory
from rbmkit.models.rbm.conditionals import hidden_states
from rbmkit.objectives.protocol import contrast_weights
from rbmkit.training.clock import Clock
from rbmkit.training.loop import Learner, Stage
from rbmkit.training.optimizers.natural import NaturalGradient
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater

# The hidden states times the visible units stay within this many terms, for bits and otherwise.
BINARY_TERMS = 2**20
TYPED_TERMS = 2**16
N_UNITS = (3, 10)
N_UPDATES = 500
BATCH_SIZE = 100
RATE = 0.8
# A stream begins with it only if its first chunk has this many rows.
MIN_ROWS = 200
# It takes at most this share of the time that is left.
TIME_SHARE = 0.25


def exact_samples(model: Model, n_rows: int, key: Key) -> tuple[Rows, float]:
    """Rows in the order of their hidden states, and log Z."""
    W, b, c = model.params.arrays
    states = np.arange(2 ** len(c), dtype=np.uint64)[:, None]
    if model.visible.is_binary:
        log_masses = -model.with_params(Params(W.T, c, b)).free_energy(states)
    else:
        fields = b + model.product(states, W.T)
        log_masses = model.visible.cumulants(fields).sum(axis=1, dtype=np.float64)
        log_masses += np.einsum("sj,j->s", hidden_states(states, len(c)), c)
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


def is_worth_training(settings: Settings, batches: Batches) -> bool:
    """A stream's first chunk may be too small to train even a few units on."""
    return settings.n_iter != 0 and not (settings.is_stream and batches.n_rows < MIN_ROWS)


def _shift(initial: Params, n_few: int) -> Floats:
    """What the other units add to the visible fields, as their means are a half."""
    return np.asarray(initial.weights[:, n_few:].sum(axis=1) / 2)


class FewUnits(Learner):
    """Trains the first few hidden units of an ``initial`` model."""

    def __init__(self, initial: Trainable, settings: Settings, batches: Batches, key: Key) -> None:
        params = initial.params.map(np.asarray)
        layer = initial.visible
        max_states = (BINARY_TERMS if layer.is_binary else TYPED_TERMS) // layer.n_units
        n_few = min(int(np.clip(max_states.bit_length() - 1, *N_UNITS)), params.n_hidden)
        few = replace(
            params,
            weights=params.weights[:, :n_few],
            visible_bias=params.visible_bias + _shift(params, n_few),
            hidden_bias=params.hidden_bias[:n_few],
        )
        self.state = TrainState(initial.with_params(few), fold(key, 0))
        optimizer = NaturalGradient(RATE, settings.weight_decay)
        self.state.use(ExactlySampledLikelihood(), optimizer, batches)
        settings = replace(settings, batch_size=min(BATCH_SIZE, batches.n_rows), l1=0)
        self._updater = Updater(self.state, settings, batches)

    def steps(self, clock: Clock) -> Generator[None, None, None]:
        for _ in self._updater.updates():
            self._updater.fraction_done = max(self.state.n_updates / N_UPDATES, clock.share_used())
            yield
            if self.is_finished:
                return

    @property
    def model(self) -> Trainable:
        return self.state.model

    @property
    def fraction_done(self) -> float:
        return self._updater.fraction_done

    @property
    def is_finished(self) -> bool:
        return self.fraction_done >= 1

    def describe(self) -> str:
        return "the start of the trajectory"


def stage_of(few: FewUnits, clock: Clock) -> Stage:
    used = clock.seconds / clock.max_time
    deadline = used + TIME_SHARE * (1 - used)
    return Stage(few, until=deadline, deadline=deadline, is_saved=False)


def widened(initial: Trainable, few: Params, key: Key) -> tuple[Trainable, Trajectory]:
    """The ``initial`` model with its first units trained, and a trajectory that begins there."""
    small = cast("Model", initial.with_params(few))
    few = few.map(np.asarray)
    n_few = few.n_hidden
    W, _, c = initial.params.arrays

    def with_others_at(share: float) -> Trainable:
        return initial.with_params(
            replace(
                few,
                weights=np.hstack([few.weights, share * W[:, n_few:]]),
                visible_bias=few.visible_bias - share * _shift(initial.params, n_few),
                hidden_bias=np.append(few.hidden_bias, share * c[n_few:]),
            )
        )

    frozen = with_others_at(0)
    pools = []
    for number in (1, 2):
        rows, log_z = exact_samples(small, trajectory.pool_size(frozen), fold(key, number))
        pools.append(Pool(rows, frozen.free_energy(rows), log_z + (len(c) - n_few) * log(2)))
    return with_others_at(1), Trajectory(frozen, pools[0], pools[1], acceptance=0.0)
