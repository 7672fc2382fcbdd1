"""The training of a deep model: a greedy stack of RBMs (Hinton, Osindero & Teh, 2006), and then all
layers together, each model in its own way.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, inf
from typing import ClassVar

import numpy as np

from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.sampling import ChainSeeds, find_chain_seeds
from rbmkit.models.deep import stack
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.rbm import defaults
from rbmkit.models.rbm.methods import Options, make_objective
from rbmkit.models.rbm.starting import first_state, initial_params
from rbmkit.models.rbm.updates import RbmUpdater
from rbmkit.training.descent import Descent, DescentRecipe
from rbmkit.training.diagnostics import diagnose
from rbmkit.training.job import Job
from rbmkit.training.judges import LikelihoodJudge
from rbmkit.training.loop import Stage
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Asked, Defaults, Settings, resolve
from rbmkit.training.smoothing import SMOOTH
from rbmkit.training.state import CHAIN_SEEDS, INITIAL, VALIDATION, FittedState, TrainState
from rbmkit.units import Layer

# A layer is unused if it shares less than this with the one below.
MIN_NATS = 0.05


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """How one stage differs from the fit of an RBM. A user's rate or decay is never scaled.

    Attributes
    ----------
    time : float
        The stage's weight in the division of ``max_time``.
    passes : float
        The stage makes this many times ``n_iter`` passes, if that is a number.
    work : float
        Otherwise it takes this many times the updates of an RBM of its size.
    rate, decay : float
        Factors on the learning rate and the weight decay of an RBM on the data. The data set them
        for every stage, as hidden states are drawn anew in each pass and overfit no sooner.
    rate_scale : float
        The rate is at most this over the root of the number of weights between hidden layers.
        Adam moves each weight about equally far, so their noise adds up.
    """

    time: float
    passes: float
    work: float
    rate: float = 1.0
    decay: float = 1.0
    rate_scale: float = inf


class DeepRecipe(DescentRecipe):
    """With ``start``, a model to continue from, only the last stage is run."""

    STATE = ("_stack", "_greedy_warnings")
    # For the first RBM, each one above it, and all layers together.
    FIRST: ClassVar[Scaling]
    UPPER: ClassVar[Scaling]
    LAST: ClassVar[Scaling]

    def __init__(self, job: Job, hidden_sizes: tuple[int, ...], start: DeepParams | None) -> None:
        self._sizes = (job.data.schema.layer.n_units, *hidden_sizes)
        if start and start.sizes != self._sizes:
            raise ValueError(
                f"n_components is {hidden_sizes}, but the model to continue from has "
                f"{start.sizes[1:]}. Set it back, or start afresh with warm_start=False."
            )
        self._job = job
        self._start = start
        # All stages hold out the same rows.
        self._batches, self._validation = job.split(job.data.batches)
        self._stack: list[Params] = []
        self._greedy_warnings: list[str] = []
        # The RBMs below the one that `descent` trains, or None if it trains all layers.
        self._n_below: int | None = 0
        self._seeds: ChainSeeds | None = None

    @abstractmethod
    def _joint_descent(self, asked: Asked) -> Descent:
        """The last stage, from ``start`` or else from the stack."""

    @abstractmethod
    def _joint_params(self) -> DeepParams: ...

    @abstractmethod
    def _params_of_stack(self, rbms: Sequence[Params]) -> DeepParams: ...

    @abstractmethod
    def _chain_starts(self) -> Batches:
        """The training rows, as visible states of the last stage's model."""

    @abstractmethod
    def _layer_states(self) -> list[Floats]:
        """For some rows, a draw of each hidden layer."""

    def stages(self) -> Iterator[Stage]:
        depth = len(self._sizes) - 1
        scalings = [] if self._start else [self.FIRST, *[self.UPPER] * (depth - 1)]
        times = np.array([own.time for own in [*scalings, self.LAST]])
        shares = (times / times.sum()).tolist()
        for number in range(len(self._stack), len(scalings)):
            asked = self._asked_of(scalings[number], shares[number])
            descent = self._greedy_descent(scalings[number], asked)
            self._descent = descent
            self._n_below = number
            until = sum(shares[: number + 1])
            yield Stage(descent, until, until, f"layer {number + 1}")
            warnings = list(diagnose(descent, self._job, self._job.advice))
            if descent.monitor.has_diverged or descent.n_rollbacks:
                self._greedy_warnings = [
                    f"In pre-training layer {number + 1}: {own}" for own in warnings
                ]
            means = self._means([*self._stack, descent.params])[-1]
            self._stack.append(stack.mostly_off(descent.params, means))
        descent = self._joint_descent(self._asked_of(self.LAST, shares[-1]))
        self._descent = descent
        self._n_below = None
        yield Stage(descent, name="all layers")

    def _asked_of(self, scaling: Scaling, share_of_time: float) -> Asked:
        asked = self._job.asked
        return replace(
            asked,
            n_iter=asked.n_iter and ceil(scaling.passes * asked.n_iter),
            max_time=asked.max_time and share_of_time * asked.max_time,
        )

    def _settings(
        self, asked: Asked, usual: Defaults, scaling: Scaling, batches: Batches
    ) -> Settings:
        """``usual`` are the defaults of an RBM on the stage's own ``batches``."""
        facts = Facts(self._batches, self._sizes[0] * self._sizes[1], Asked())
        first = defaults.usual_defaults(facts, Options(n_components=self._sizes[1]))
        max_rate = scaling.rate_scale / max(self._n_upper_weights, 1) ** 0.5
        scaled = replace(
            usual,
            learning_rate=min(scaling.rate * first.learning_rate, max_rate),
            weight_decay=scaling.decay * first.weight_decay,
            length=usual.length.times(scaling.work),
        )
        return resolve(asked, scaled, batches, self._validation is not None)

    @property
    def _n_upper_weights(self) -> int:
        return sum(lower * upper for lower, upper in pairwise(self._sizes[1:]))

    @property
    def _stage_key(self) -> Key:
        return fold(fold(self._job.key, INITIAL), len(self._stack))

    def _means(self, rbms: Sequence[Params]) -> list[Floats]:
        key = fold(self._job.key, INITIAL)
        return stack.layer_means(self._batches, rbms, self._job.kernels, key)

    def _rbm_state(
        self, batches: Batches, n_hidden: int, start: Params | None, asked: Asked, scaling: Scaling
    ) -> tuple[TrainState, Settings]:
        """An RBM on these rows, ready for SML."""
        options = Options(n_components=n_hidden)
        facts = Facts(batches, batches.layer.n_units * n_hidden, asked)
        usual = defaults.rbm_defaults(facts, options)
        settings = self._settings(asked, usual, scaling, batches)
        smoothing = SMOOTH if options.is_smooth(batches.layer) else None
        optimizer = defaults.make_optimizer(options, settings, usual, batches.layer, smoothing)
        state = first_state(options, batches, start, None, self._job.kernels, self._stage_key)
        state.use(make_objective(options, settings, batches), optimizer, batches)
        return state, settings

    def _greedy_descent(self, scaling: Scaling, asked: Asked) -> Descent:
        batches = self._batches
        validation = self._validation
        for number, params in enumerate(self._stack):
            if validation is not None:
                key = fold(fold(self._job.key, VALIDATION), number)
                validation = stack.hidden_drawer(batches, params, self._job.kernels)(
                    validation, key
                )
            batches = stack.hidden_states(batches, [params], self._job.kernels)
        n_hidden = self._sizes[len(self._stack) + 1]
        start = stack.upper_start(batches, n_hidden, self._stage_key) if self._stack else None
        state, settings = self._rbm_state(batches, n_hidden, start, asked, scaling)
        judge = LikelihoodJudge(batches, validation, fold(self._stage_key, VALIDATION))
        return Descent(RbmUpdater(state, settings, batches), judge, is_trained=bool(start))

    def seed_chains(self) -> None:
        if self._n_below is None:
            descent = self.descent
            n_trained = descent.state.n_updates * descent.settings.batch_size
            key = fold(fold(self._stage_key, CHAIN_SEEDS), descent.state.n_updates)
            self._seeds = find_chain_seeds(
                descent.result.model, self._chain_starts(), n_trained, key
            )

    def check(self) -> list[str]:
        warnings = (
            list(diagnose(self.descent, self._job, self._job.advice)) or self._greedy_warnings
        )
        if self._job.asked.n_iter == 0:
            return warnings
        states = self._layer_states()
        for number, W in enumerate(self.params.weights[1:], 2):
            if (nats := _shared_information(states[number - 2], W, states[number - 1])) < MIN_NATS:
                unused = (
                    f"Hidden layer {number} has gone unused: it shares {nats:.1g} nats with the "
                    "layer below. The data may not need it, so leave it out of n_components; or "
                    "train for longer, with fewer units below it or less weight_decay."
                )
                return [*warnings, unused]
        return warnings

    @property
    def params(self) -> DeepParams:
        """A layer that training has not reached has its initial weights."""
        if self._n_below is None:
            return self._joint_params()
        rbms = [*self._stack[: self._n_below], self.descent.params]
        for n_upper in self._sizes[len(rbms) + 1 :]:
            layer = Layer.binary(rbms[-1].n_hidden)
            rbms.append(initial_params(layer, np.full(layer.n_units, 0.5), n_upper, self._job.key))
        return self._params_of_stack(rbms)

    @property
    def fitted_state(self) -> FittedState:
        return FittedState(self._job.data.schema, self._job.key, self._seeds, self._batches.counts)

    @property
    def attributes(self) -> dict[str, object]:
        """Those of the last stage, but for a pseudolikelihood, which would count hidden layers."""
        history = self.fitted_state.history(self.descent.state.records)
        del history["pseudo_log_likelihood"], history["independent_log_likelihood"]
        return self.descent.attributes | {"history_": history}


def _shared_information(lower: Floats, W: Floats, upper: Floats) -> float:
    """The mutual information of each upper unit with its input, summed, to second order in that."""
    inputs = np.einsum("ri,ij->rj", lower, W, optimize=True)
    return float(np.sum(upper.var(axis=0) * inputs.var(axis=0)) / 2)
