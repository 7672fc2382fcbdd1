"""The training of deep models, as a series of runs.

Both models begin as a greedy stack of RBMs, each trained on the hidden states of the one below
(Hinton, Osindero & Teh, 2006). That is all that a deep belief net needs. A deep Boltzmann machine
is then trained as a whole, by stochastic maximum likelihood.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import native_model
from rbmkit.backends.protocols import Sampler
from rbmkit.core.bits import Rows
from rbmkit.core.deep import DeepParams, connections
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params
from rbmkit.data import derived
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.inference.clamping import fill_missing
from rbmkit.training import auto
from rbmkit.training.config import TrainConfig
from rbmkit.training.run import Hook, Run, TrainingData
from rbmkit.training.starting import initial_params
from rbmkit.training.state import INITIAL, VALIDATION, FittedState
from rbmkit.units import Layer

# The means of the layers of a stack are taken over so many rows.
MEAN_ROWS = 2000
NO_MISSING_VALUES = (
    "{} contains NaN, and a DBN takes no missing values. Use a DBM, which does; or fill them in "
    "first, as with RBMImputer."
)
X = {"alpha": 0.5, "gamma": 1.0, "bias": 0.0, "tied": 0}


def _draw_hidden(model: Sampler, rates: Floats, rows: Rows, key: Key) -> Rows:
    return model.means_and_draws(fill_missing(model, rows, rates, key), key)[1]


def hidden_states(batches: Batches, model: Sampler) -> Batches:
    """The rows as draws of the hidden layer of ``model``, which are new each time."""
    return derived.derived(batches, model.hidden, partial(_draw_hidden, model, batches.base_rates))


class DeepRun(ABC):
    """One call of ``fit``, with the interface of `Run`.

    ``earlier`` has the results of any stages that a checkpoint had finished. With ``start``, a
    model to continue from, only the last stage is run.
    """

    def __init__(
        self,
        config: TrainConfig,
        data: TrainingData,
        key: Key,
        kernels: Kernels,
        start: DeepParams | None,
        earlier: Sequence[Params],
    ) -> None:
        self._config = replace(config, method="sml", sampler="gibbs", optimizer="adam")
        self._data, self._key, self._kernels, self._start = data, key, kernels, start
        self._sizes = (data.schema.layer.n_units, *config.layer_sizes)
        if start and start.sizes != self._sizes:
            raise ValueError(
                f"n_components is {config.layer_sizes}, but the model to continue from has "
                f"{start.sizes[1:]}. Set it back, or start afresh with warm_start=False."
            )
        self._finished = list(earlier) or self._skipped_stages()
        # All stages hold out the same rows.
        self._batches, self._validation = data.batches, data.validation
        if not data.validation and (n_rows := auto.n_validation_rows(self._config, data.batches)):
            self._batches, rows = data.batches.hold_out(n_rows, fold(key, VALIDATION))
            has_missing = data.batches.dataset.has_missing
            self._validation = Dataset(len(rows), data.batches.layer, rows.__getitem__, has_missing)
        self._runs: list[Run] = []

    @property
    @abstractmethod
    def _shares(self) -> list[float]:
        """The share of each stage in ``max_time``."""

    @abstractmethod
    def _skipped_stages(self) -> list[Params]:
        """What stands for the results of all stages but the last, if there is a start."""

    @abstractmethod
    def _stage(self, number: int) -> Run: ...

    @property
    @abstractmethod
    def params(self) -> DeepParams:
        """The model so far. A layer that training has not reached has its initial weights."""

    def train(self, resume: Hook = lambda run: None, save: Hook = lambda run: None) -> None:
        for number in range(len(self._finished), len(self._shares)):
            # Only its warnings are needed of a finished run.
            run = self._stage(number)
            run.earlier = tuple(self._finished)
            self._runs.append(run)
            run.train(resume, save)
            if run.was_interrupted or number + 1 == len(self._shares):
                return
            self._finished.append(run.params.map(np.array))

    def report_problems(self) -> None:
        for run in reversed(self._runs):
            run.report_problems()

    @property
    def _is_at_last_stage(self) -> bool:
        return len(self._finished) + 1 == len(self._shares)

    @property
    def fitted_state(self) -> FittedState:
        seeds = self._runs[-1].fitted_state.seeds if self._is_at_last_stage else None
        return FittedState(self._data.schema, self._key, seeds, self._batches.counts)

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of the last stage. Its pseudolikelihood counts hidden layers, and is left out."""
        history = self.fitted_state.history(self._runs[-1].state.records)
        kept = {name: x for name, x in history.items() if not name.startswith(("pseudo", "indep"))}
        return self._runs[-1].attributes | {"history_": kept}

    @property
    def last_run(self) -> Run:
        return self._runs[-1]

    def _run(
        self, config: TrainConfig, batches: Batches, validation: Rows | None, start: Params | None
    ) -> Run:
        """The next stage, with its share of the time."""
        number, held_out = len(self._finished), None
        if config.max_time and not self._start:
            config = replace(config, max_time=config.max_time * self._shares[number])
        if validation is not None:
            held_out = Dataset(len(validation), batches.layer, validation.__getitem__)
        data = TrainingData(self._data.schema, batches, held_out)
        return Run(config, data, fold(self._key, number), self._kernels, start, None)

    def _inputs(self, below: Sequence[Params]) -> tuple[Batches, Rows | None]:
        """The training and the validation rows, as states of the layer on top of these RBMs."""
        batches, validation = self._batches, self._validation and self._validation.all_states()
        for number, params in enumerate(below):
            model = native_model(params, self._kernels, batches.layer)
            if validation is not None:
                key = fold(fold(self._key, VALIDATION), number)
                validation = _draw_hidden(model, batches.base_rates, validation, key)
            batches = hidden_states(batches, model)
        return batches, validation

    def _greedy_stage(self, config: TrainConfig, start: Params | None = None) -> Run:
        number = len(self._finished) + 1
        config = replace(
            config, n_components=self._sizes[number], layer_sizes=(), stage=f"layer {number}"
        )
        batches, validation = self._inputs(self._finished)
        if start is None and number > 1:
            start = initial_params(batches.layer, batches.base_rates, self._sizes[number], self._key)
            start = replace(start, hidden_bias=start.hidden_bias + X["bias"], visible_bias=start.visible_bias + (0.5 - 1/(1+np.exp(-X["bias"]))) * start.weights.sum(1))
            if X["tied"]:
                W, b, c = self._finished[-1].arrays
                start.weights[:, : len(b)] = W.T
                start.hidden_bias[: len(b)] = b
                start.visible_bias[:] = c - start.weights[:, len(b):].sum(1) / (1+np.exp(-X["bias"]))
        return self._run(config, batches, validation, start)

    def _stack(self) -> list[Params]:
        """The RBMs of the greedy stages, as far as they have come."""
        stack = [*self._finished, self._runs[-1].params][: len(self._sizes) - 1]
        for n_lower, n_upper in zip(self._sizes[len(stack) : -1], self._sizes[len(stack) + 1 :], strict=True):
            rates, key = np.full(n_lower, 0.5), fold(self._key, INITIAL)
            stack.append(initial_params(Layer.binary(n_lower), rates, n_upper, key))
        return stack


class BoltzmannRun(DeepRun):
    """Pre-training, and then the joint training of a deep Boltzmann machine."""

    PRETRAINING_SHARE = 0.25

    @property
    def _shares(self) -> list[float]:
        n_layers = len(self._sizes) - 1
        return [*[self.PRETRAINING_SHARE / n_layers] * n_layers, 1 - self.PRETRAINING_SHARE]

    def _skipped_stages(self) -> list[Params]:
        return [self._start.pair(k) for k in range(len(self._sizes) - 1)] if self._start else []

    def _stage(self, number: int) -> Run:
        config = self._config
        if number < len(self._sizes) - 1:
            share = self._shares[number] / self._shares[-1]
            n_iter = config.n_iter and ceil(share * config.n_iter)
            return self._greedy_stage(replace(config, n_iter=n_iter, is_pretraining=True))
        start, means = self._first_params(self._finished)
        batches = derived.with_latents(self._batches, np.concatenate([[], *means[2::2]]))
        validation = self._validation and derived.padded(self._validation.all_states(), batches.layer)
        n_odd = sum(self._sizes[1::2])
        config = replace(config, n_components=n_odd, layer_sizes=self._sizes, stage="all layers")
        config = replace(config, connections=connections(self._sizes))
        return self._run(config, batches, validation, (self._start or start).bipartite())

    def _first_params(self, stack: Sequence[Params]) -> tuple[DeepParams, list[Floats]]:
        """A machine that is made of a stack of RBMs, and the means of its layers."""
        rows, key = self._batches.pick(MEAN_ROWS, self._key), fold(self._key, INITIAL)
        layer, means = self._batches.layer, [self._batches.base_rates]
        for params in stack:
            model = native_model(params, self._kernels, layer)
            rows, layer = _draw_hidden(model, means[-1], rows, key), model.hidden
            means.append((layer.unpack(rows).sum(axis=0, dtype=float) + 0.5) / (len(rows) + 1))
        weights, biases = [], [stack[0].visible_bias.astype(float)]
        for k, params in enumerate(stack):
            W, _, c = params.arrays
            up = np.einsum("i,ij->j", means[k], W)
            down = np.einsum("ij,j->i", W, means[k + 1])
            share = X["alpha"] if k else X["gamma"]
            weights.append(share * W)
            biases[k] = biases[k] + (-share if k else 1 - share) * down
            biases.append(c + (1 - share) * up)
        return DeepParams(weights, biases, stack[0].visible_extras), means

    @property
    def params(self) -> DeepParams:
        if self._is_at_last_stage:
            return DeepParams.of_bipartite(self._runs[-1].params, self._sizes)
        return self._first_params(self._stack())[0]


class BeliefRun(DeepRun):
    """The greedy training of a deep belief net. Its result is the whole stack of RBMs."""

    @property
    def _shares(self) -> list[float]:
        return [1 / (len(self._sizes) - 1)] * (len(self._sizes) - 1)

    def _skipped_stages(self) -> list[Params]:
        return [self._start.pair(k) for k in range(len(self._sizes) - 2)] if self._start else []

    def _stage(self, number: int) -> Run:
        for name, dataset in [("X", self._batches.dataset), ("X_val", self._validation)]:
            if dataset and dataset.has_missing:
                raise ValueError(NO_MISSING_VALUES.format(name))
        return self._greedy_stage(self._config, self._start and self._start.pair(number))

    @property
    def params(self) -> DeepParams:
        return DeepParams.of_stack(self._stack())
