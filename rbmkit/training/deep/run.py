"""The training of a deep model, as a series of runs.

Both models begin as a greedy stack of RBMs (Hinton, Osindero & Teh, 2006). The last stage trains
all layers together: by stochastic maximum likelihood, or for a belief net by wake-sleep.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rbmkit.backends._kernels import Kernels
from rbmkit.core.bits import Rows
from rbmkit.core.deep import DeepParams, connections, units_of_layer
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Params
from rbmkit.data import derived
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.training import auto
from rbmkit.training.config import TrainConfig
from rbmkit.training.deep import stack
from rbmkit.training.deep.rules import BELIEF_STAGES, BOLTZMANN_STAGES, Stage, Stages
from rbmkit.training.deep.wake_sleep import WakeSleepRun
from rbmkit.training.run import Hook, Run, TrainingData
from rbmkit.training.starting import initial_params
from rbmkit.training.state import INITIAL, VALIDATION, FittedState
from rbmkit.units import Layer

# A layer is unused if it shares less than this with the one below, in so many rows.
MIN_NATS, CHECKED_ROWS = 0.05, 256
NO_MISSING_VALUES = (
    "{} contains NaN, and a DBN takes no missing values. Use a DBM, which does; or fill them in "
    "first, as with RBMImputer."
)


def _shared_information(lower: Floats, W: Floats, upper: Floats) -> float:
    """The mutual information of each upper unit with its input, summed, to second order in that."""
    inputs = np.einsum("ri,ij->rj", lower, W, optimize=True)
    return float(np.sum(upper.var(axis=0) * inputs.var(axis=0)) / 2)


class DeepRun(ABC):
    """One call of ``fit``, with the interface of `Run`.

    ``earlier`` has the RBMs of any stages that a checkpoint had finished. With ``start``, a model
    to continue from, only the last stage is run.
    """

    STAGES: ClassVar[Stages]

    def __init__(
        self,
        config: TrainConfig,
        data: TrainingData,
        key: Key,
        kernels: Kernels,
        start: DeepParams | None,
        earlier: Sequence[Params],
    ) -> None:
        self._sizes = (data.schema.layer.n_units, *config.layer_sizes)
        if start and start.sizes != self._sizes:
            raise ValueError(
                f"n_components is {config.layer_sizes}, but the model to continue from has "
                f"{start.sizes[1:]}. Set it back, or start afresh with warm_start=False."
            )
        self._config = config = replace(config, method="sml", sampler="gibbs", optimizer="adam")
        self._schema, self._key, self._kernels, self._start = data.schema, key, kernels, start
        # All stages hold out the same rows.
        self._batches = data.batches
        self._validation = data.validation.all_states() if data.validation else None
        if self._validation is None and (n_rows := auto.n_validation_rows(config, data.batches)):
            self._batches, self._validation = data.batches.hold_out(n_rows, fold(key, VALIDATION))
        self._stack, self._runs = list(earlier), list[Run]()
        self._is_at_last_stage = False

    @abstractmethod
    def _last_stage(self) -> Run: ...

    @property
    @abstractmethod
    def params(self) -> DeepParams:
        """The model so far. A layer that training has not reached has its initial weights."""

    def train(self, resume: Hook = lambda run: None, save: Hook = lambda run: None) -> None:
        def finishes(run: Run) -> bool:
            run.earlier = tuple(self._stack)
            self._runs.append(run)
            run.train(resume, save)
            return not run.was_interrupted

        while not self._start and len(self._stack) < len(self._sizes) - 1:
            if not finishes(run := self._greedy_stage()):
                return
            self._stack.append(
                stack.mostly_off(run.params, self._means([*self._stack, run.params])[-1])
            )
        last, self._is_at_last_stage = self._last_stage(), True
        finishes(last)

    def report_problems(self) -> None:
        """Give the warnings of the last stage, or else of the latest one that diverged."""
        troubled = [run for run in self._runs if run.monitor.has_diverged or run.cursor.n_rollbacks]
        self._runs[-1].report_problems()
        if troubled and not self._runs[-1].has_warnings:
            troubled[-1].report_problems()
        states = self._layer_states() if self._config.n_iter != 0 else []
        for number, W in enumerate(self.params.weights[1 : len(states)], 2):
            if (nats := _shared_information(states[number - 2], W, states[number - 1])) < MIN_NATS:
                warn(
                    f"Hidden layer {number} has gone unused: it shares {nats:.1g} nats with the "
                    "layer below. The data may not need it, so leave it out of n_components; or "
                    "train for longer, with fewer units below it or less weight_decay.",
                    ConvergenceWarning,
                )
                return

    @abstractmethod
    def _layer_states(self) -> list[Floats]:
        """For some rows, a draw of each hidden layer."""

    @property
    def fitted_state(self) -> FittedState:
        seeds = self._runs[-1].fitted_state.seeds if self._is_at_last_stage else None
        return FittedState(self._schema, self._key, seeds, self._batches.counts)

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of the last stage. Its pseudolikelihood counts hidden layers, and is left out."""
        history = self.fitted_state.history(self._runs[-1].state.records)
        left_out = ("pseudo_log_likelihood", "independent_log_likelihood")
        kept = {name: x for name, x in history.items() if name not in left_out}
        return self._runs[-1].attributes | {"history_": kept}

    def _means(self, rbms: Sequence[Params]) -> list[Floats]:
        return stack.layer_means(self._batches, rbms, self._kernels, fold(self._key, INITIAL))

    def _config_for(self, stage: Stage, name: str, n_hidden: int) -> TrainConfig:
        """The settings of a stage. Rules that need the data's own rows are resolved on those."""
        config, depth = self._config, len(self._sizes) - 1
        own = replace(config, n_components=self._sizes[1], layer_sizes=(), work=stage.work)
        plain = auto.resolve(own, self._batches, self._validation is not None, 0)
        factors = {"learning_rate": stage.rate, "weight_decay": stage.decay}
        chosen = {k: x * getattr(plain, k) for k, x in factors.items() if k in config.automatic}
        n_weights = sum(a * b for a, b in pairwise(self._sizes[1:]))
        if "learning_rate" in chosen and n_weights:
            chosen["learning_rate"] = min(
                chosen["learning_rate"], stage.rate_scale / n_weights**0.5
            )
        share = 1 if self._start else self.STAGES.share_of_time(stage, depth)
        return replace(
            own,
            n_components=n_hidden,
            stage=name,
            max_time=config.max_time and share * config.max_time,
            n_iter=config.n_iter and ceil(stage.passes * config.n_iter),
            chosen=frozenset(chosen),
            **chosen,
        )

    def _data(self, batches: Batches, validation: Rows | None) -> TrainingData:
        if validation is None:
            return TrainingData(self._schema, batches)
        held_out = Dataset(len(validation), batches.layer, validation.__getitem__)
        return TrainingData(self._schema, batches, held_out)

    @property
    def _stage_key(self) -> Key:
        return fold(fold(self._key, INITIAL), len(self._stack))

    def _greedy_stage(self) -> Run:
        batches, validation, number = self._batches, self._validation, len(self._stack) + 1
        for k, params in enumerate(self._stack):
            batches = stack.hidden_states(batches, [params], self._kernels)
            if validation is not None:
                key = fold(fold(self._key, VALIDATION), k)
                validation = batches.dataset.derive(validation, key)  # type: ignore[attr-defined]
        stage, size = self.STAGES.upper if self._stack else self.STAGES.first, self._sizes[number]
        config, key = self._config_for(stage, f"layer {number}", size), self._stage_key
        start = stack.upper_start(batches, size, key) if self._stack else None
        return Run(config, self._data(batches, validation), key, self._kernels, start, None)

    def _stack_so_far(self) -> list[Params]:
        rbms = [*self._stack, self._runs[-1].params]
        for n_upper in self._sizes[len(rbms) + 1 :]:
            layer = Layer.binary(rbms[-1].n_hidden)
            rbms.append(initial_params(layer, np.full(layer.n_units, 0.5), n_upper, self._key))
        return rbms


class BoltzmannRun(DeepRun):
    STAGES = BOLTZMANN_STAGES

    def _last_stage(self) -> Run:
        sizes, start = self._sizes, self._start
        means = self._means([start.pair(0)] if start else self._stack)
        if start:
            # The rates of the latent units soon follow the model.
            means += [np.full(size, 0.5) for size in sizes[2:]]
        batches = derived.with_latents(self._batches, np.concatenate([[], *means[2::2]]))
        validation = self._validation
        data = self._data(
            batches, None if validation is None else derived.padded(validation, batches.layer)
        )
        config = self._config_for(self.STAGES.last, "all layers", sum(sizes[1::2]))
        config = replace(config, layer_sizes=sizes, connections=connections(sizes))
        params = (start or stack.as_boltzmann_machine(self._stack, means)).bipartite()
        return Run(config, data, self._stage_key, self._kernels, params, None)

    def _layer_states(self) -> list[Floats]:
        run = self._runs[-1]
        model, seeds = run.state.model.viewing(run.params), run.fitted_state.seeds
        assert seeds
        odd = model.means_and_draws(seeds.chains, self._key)[1]
        sides = model.visible.unpack(seeds.chains), model.hidden.unpack(odd)
        return [sides[k % 2][:, units_of_layer(self._sizes, k)] for k in range(1, len(self._sizes))]

    @property
    def params(self) -> DeepParams:
        if self._is_at_last_stage:
            return DeepParams.of_bipartite(self._runs[-1].params, self._sizes)
        return stack.as_boltzmann_machine(rbms := self._stack_so_far(), self._means(rbms))


class BeliefRun(DeepRun):
    STAGES = BELIEF_STAGES

    def __init__(self, config: TrainConfig, data: TrainingData, *others: Any) -> None:
        for name, dataset in [("X", data.batches.dataset), ("X_val", data.validation)]:
            if dataset and dataset.has_missing:
                raise ValueError(NO_MISSING_VALUES.format(name))
        super().__init__(config, data, *others)

    def _last_stage(self) -> WakeSleepRun:
        net = self._start or DeepParams.of_stack(self._stack)
        config = self._config_for(self.STAGES.last, "all layers", self._sizes[-1])
        data, rates = self._data(self._batches, self._validation), self._means(net.recognition)
        return WakeSleepRun(config, data, rates, self._stage_key, self._kernels, net)

    def _layer_states(self) -> list[Floats]:
        net, rows = self.params, self._batches.pick(CHECKED_ROWS, self._key)
        rbms = [*net.recognition, net.pair(len(net.weights) - 1)]
        return stack.layer_states(rows, self._batches, rbms, self._kernels, self._key)

    @property
    def params(self) -> DeepParams:
        if isinstance(run := self._runs[-1], WakeSleepRun):
            return run.net
        return DeepParams.of_stack(self._stack_so_far())
