"""Fine-tuning of a deep belief net by reweighted wake-sleep (Bornschein & Bengio, 2015).

Each row draws several states of the hidden layers from the recognition model, and weighs them by
the net. One that is chosen by its weight is nearly a draw from the posterior. The directed layers
take a step towards it, and the top RBM takes it for a row of data in its own `Run`. The recognition
model moves towards the weighted draws, which is the paper's wake-phase update.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import NativeModel
from rbmkit.backends.protocols import Model, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.deep import DeepParams
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.deep.directed import DirectedLayer, directed_layers, draw_hidden_layers
from rbmkit.training.config import TrainConfig
from rbmkit.training.deep.stack import hidden_states
from rbmkit.training.monitor import Evaluation, Monitor, Record
from rbmkit.training.optimizers import Adam, AdamState, Update
from rbmkit.training.run import Hook, Run, TrainingData
from rbmkit.units import Layer

N_DRAWS, SCORING_DRAWS = 8, 16
# The directed layers learn at this share of the top RBM's rate.
RATE_SHARE = 0.6


@dataclass
class LowerLayers:
    """The directed layers in training. Each list has a layer's generative and recognition parts.

    ``rates`` are the means of each part's inputs, by which its gradient is centred.
    """

    parts: list[Params]
    optimizer_states: list[AdamState]
    rates: list[Floats]

    def result(self) -> list[Params]:
        return [state.moments.average for state in self.optimizer_states]


def _layers_of(parts: Sequence[Params], visible: Layer, kernels: Kernels) -> list[DirectedLayer]:
    pairs = enumerate(zip(parts[::2], parts[1::2], strict=True))
    return [DirectedLayer.of(down, up, None if k else visible, kernels) for k, (down, up) in pairs]


@dataclass(frozen=True, eq=False)
class WakePhase:
    """Turns a batch into rows of the top RBM, and trains the directed layers on the way."""

    layers: Sequence[DirectedLayer]
    state: LowerLayers
    optimizer: Adam

    def __call__(self, top: Model, update: Update, key: Key) -> Rows:
        n_rows, keys = len(update.batch), row_keys(key, len(update.batch))
        draws, log_weights = draw_hidden_layers(top, self.layers, update.batch, keys, N_DRAWS)
        noisy = log_weights + np.random.default_rng(key).gumbel(size=log_weights.shape)
        chosen, lower = np.arange(n_rows) * N_DRAWS + noisy.argmax(axis=1), update.batch
        # The plain mean of the draws stands for q's own mean, so that their noise cancels.
        excess = softmax(log_weights, axis=1).astype(np.float32) - np.float32(1 / N_DRAWS)
        for k, (layer, drawn) in enumerate(zip(self.layers, draws, strict=True)):
            down, up, upper = layer.generative, layer.recognition, drawn[chosen]
            errors = up.visible.unpack(lower) - down.hidden_means(upper)
            self._step(2 * k, down, replace(update, batch=upper), errors)
            if k:
                errors = up.hidden.unpack(upper) - up.hidden_means(lower)
            else:
                states = up.hidden.unpack(drawn).reshape(n_rows, N_DRAWS, -1)
                errors = np.einsum("rd,rdj->rj", excess, states)
            self._step(2 * k + 1, up, replace(update, batch=lower), errors)
            lower = upper
        return lower

    def _step(self, index: int, part: NativeModel, update: Update, errors: Floats) -> None:
        """A step of logistic regression, which leaves the biases of the inputs at zero."""
        weights = np.full(len(errors), 1 / len(errors), np.float32)
        gradient = part.reused_dense(WeightedRows(update.batch, errors, weights))
        gradient.visible_bias[...] = 0
        update = replace(update, base_rates=self.state.rates[index])
        self.optimizer.regression_step(part, gradient, self.state.optimizer_states[index], update)


@dataclass
class BeliefMonitor(Monitor):
    """Scores the whole net on the data's own rows, and keeps its best directed layers."""

    data: Batches = field(kw_only=True)
    kernels: Kernels = field(kw_only=True)
    lower: LowerLayers = field(init=False)

    def _draw_rows(self) -> Rows:
        return self.data.draw(self.n_scored_rows, fold(self.key, 0))

    def begin(self, model: Model, record: Record, is_trained: bool) -> None:
        """The greedy net is the first candidate, which is kept if fine-tuning makes it worse."""
        if self.config.follows_likelihood:
            self.measure(model, record, self.data.n_rows, None)

    def _with_pseudolikelihood(self, model: Model, record: Record, rows: Rows) -> Record:
        return record

    def _fit_into_max_time(self, model: Model) -> None:
        """The rows are complete, and cost little beside the updates."""

    def _log_masses(self, model: Model, rows: Rows) -> Floats:
        layers = _layers_of(self.lower.result(), self.data.layer, self.kernels)
        keys = row_keys(self.key, len(rows))
        log_weights = draw_hidden_layers(model, layers, rows, keys, SCORING_DRAWS)[1]
        return np.asarray(logsumexp(log_weights, axis=1, b=1 / SCORING_DRAWS))

    def _keep(self, latest: Evaluation, model: Model, pool: Any) -> None:
        super()._keep(latest, model, pool)
        self.sound = None
        if self.best and self.best[0] is latest:
            self.best_lower = [part.map(np.array) for part in self.lower.result()]

    def has_collapsed(self, n_records: int = 1) -> bool:
        """A rollback would restore the top RBM alone. Early stopping keeps the whole net."""
        return False

    def confirm(self, last: Model) -> None:
        """The best net is not scored again, since only its top RBM is at hand."""


class WakeSleepRun(Run):
    """``rates`` are the means of each layer below the top one, from the visible layer up."""

    def __init__(
        self,
        config: TrainConfig,
        data: TrainingData,
        rates: Sequence[Floats],
        key: Key,
        kernels: Kernels,
        start: DeepParams,
    ) -> None:
        top = start.pair(len(start.weights) - 1)
        hidden = hidden_states(data.batches, start.recognition, kernels)
        super().__init__(config, replace(data, batches=hidden), key, kernels, top, None)
        self._rows = data.batches
        self.monitor = BeliefMonitor(
            self.config,
            hidden,
            self._validation,
            self.monitor.key,
            data=data.batches,
            kernels=kernels,
        )
        layers = directed_layers(start, data.batches.layer, kernels)
        models = [part for layer in layers for part in (layer.generative, layer.recognition)]
        self.state.lower = self.monitor.lower = LowerLayers(
            [part.params for part in models],
            [self._lower_optimizer.init(part) for part in models],
            [rates[k + side] for k in range(len(layers)) for side in (1, 0)],
        )

    @property
    def _lower_optimizer(self) -> Adam:
        return Adam(RATE_SHARE * self.config.learning_rate, self.config.weight_decay)

    def _take_updates(self, show: Any, save: Hook) -> None:
        # A checkpoint may have replaced the state, and the models must share its arrays.
        self.monitor.lower = lower = self.state.lower  # type: ignore[attr-defined]
        layers = _layers_of(lower.parts, self._rows.layer, self._kernels)
        lower.parts = [m.params for layer in layers for m in (layer.generative, layer.recognition)]
        self.state.wake = WakePhase(layers, lower, self._lower_optimizer)
        super()._take_updates(show, save)

    def _training_rows(self) -> Batches:
        return replace(self._rows, base_rates=self._batches.base_rates)

    def _chain_seeds(self) -> Any:
        self._batches = hidden_states(self._rows, self.net.recognition, self._kernels)
        return super()._chain_seeds()

    @property
    def net(self) -> DeepParams:
        parts = self.monitor.best_lower if self._best else self.state.lower.result()
        return DeepParams.of_directed(parts[::2], parts[1::2], self.params)
