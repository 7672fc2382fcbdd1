"""Fine-tuning of a deep belief net by reweighted wake-sleep (Bornschein & Bengio, 2015).

Each row draws several states of the hidden layers from the recognition model, and weighs them by
the net. One that is chosen by its weight is nearly a draw from the posterior. The directed layers
take a step towards it, and the top RBM takes it for a row of data. The recognition model moves
towards the weighted draws, which is the paper's wake-phase update.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import nan
from typing import cast

import numpy as np
from scipy.special import logsumexp, softmax

from rbmkit.backends.protocols import Trainable, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.inference.trajectory import Pool
from rbmkit.models.dbn.directed import DirectedLayer, draw_hidden_layers
from rbmkit.models.rbm.native import NativeModel
from rbmkit.training.judges import LikelihoodJudge, Subject
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater

N_DRAWS = 8
SCORING_DRAWS = 16
# The directed layers learn at this share of the top RBM's rate.
RATE_SHARE = 0.6
# Separates the key of a wake phase from other uses of an update's key.
WAKING = 0x3A4E


def _in_pairs(parts: Sequence[Trainable]) -> list[DirectedLayer]:
    own = cast("Sequence[NativeModel]", parts)
    return list(map(DirectedLayer, own[::2], own[1::2]))


class WakeSleep(Updater):
    """The state is that of the top RBM, on the layer ``below_top``.

    ``rates`` are the means of each layer below the top one, from the visible layer up. The parts of
    the directed ``layers`` are each layer's generative model, and then its recognition model.
    """

    STATE = (*Updater.STATE, "part_params", "part_moments")

    def __init__(
        self,
        state: TrainState,
        settings: Settings,
        below_top: Batches,
        rows: Batches,
        layers: Sequence[DirectedLayer],
        rates: Sequence[Floats],
    ) -> None:
        super().__init__(state, settings, below_top, rows)
        self._parts = [part for layer in layers for part in (layer.generative, layer.recognition)]
        # The gradient of each part is centred by the means of its inputs.
        self._input_rates = [rates[k + side] for k in range(len(layers)) for side in (1, 0)]
        self.part_moments = list(map(self._optimizer.init, self._parts))

    @property
    def _optimizer(self) -> Adam:
        return Adam(RATE_SHARE * self.learning_rate, self.weight_decay)

    @property
    def part_params(self) -> list[Params]:
        return [part.params for part in self._parts]

    @part_params.setter
    def part_params(self, params: list[Params]) -> None:
        self._parts = list(map(NativeModel.with_params, self._parts, params))

    def subject(self) -> Subject:
        averages = [state.moments.average for state in self.part_moments]
        parts = list(map(NativeModel.viewing, self._parts, averages))
        return replace(super().subject(), others=parts)

    def reset(self, params: Params, others: list[Params], pool: Pool | None) -> None:
        super().reset(params, others, pool)
        self.part_params = others
        self.part_moments = list(map(self._optimizer.init, self._parts))

    def completed(self, update: Update, key: Key) -> Update:
        """The wake phase. It trains the directed layers on its way up."""
        key = fold(key, WAKING)
        layers = _in_pairs(self._parts)
        lower = update.batch
        n_rows = len(lower)
        draws, log_weights = draw_hidden_layers(
            self.state.model, layers, lower, row_keys(key, n_rows), N_DRAWS
        )
        noisy = log_weights + np.random.default_rng(key).gumbel(size=log_weights.shape)
        chosen = np.arange(n_rows) * N_DRAWS + noisy.argmax(axis=1)
        # The plain mean of the draws stands for q's own mean, so that their noise cancels.
        excess = softmax(log_weights, axis=1).astype(np.float32) - np.float32(1 / N_DRAWS)
        for k, (layer, drawn) in enumerate(zip(layers, draws, strict=True)):
            down = layer.generative
            up = layer.recognition
            upper = drawn[chosen]
            errors = up.visible.unpack(lower) - down.hidden_means(upper)
            self._regress(2 * k, replace(update, batch=upper), errors)
            if k:
                errors = up.hidden.unpack(upper) - up.hidden_means(lower)
            else:
                states = up.hidden.unpack(drawn).reshape(n_rows, N_DRAWS, -1)
                errors = np.einsum("rd,rdj->rj", excess, states)
            self._regress(2 * k + 1, replace(update, batch=lower), errors)
            lower = upper
        return replace(update, batch=lower)

    def _regress(self, number: int, update: Update, errors: Floats) -> None:
        """A step of one part's logistic regression, which leaves the biases of its inputs at 0."""
        part = self._parts[number]
        weights = np.full(len(errors), 1 / len(errors), np.float32)
        gradient = part.reused_dense(WeightedRows(update.batch, errors, weights))
        gradient.visible_bias[...] = 0
        update = replace(update, base_rates=self._input_rates[number])
        self._optimizer.regression_step(part, gradient, self.part_moments[number], update)


class NetJudge(LikelihoodJudge):
    """Scores the whole net on the data's own rows, by importance sampling."""

    def pseudolikelihoods(self, subject: Subject, rows: Rows) -> tuple[float, float]:
        return nan, nan

    def log_masses(self, subject: Subject, rows: Rows) -> Floats:
        layers = _in_pairs(subject.others)
        keys = row_keys(self.key, len(rows))
        _, log_weights = draw_hidden_layers(subject.model, layers, rows, keys, SCORING_DRAWS)
        return np.asarray(logsumexp(log_weights, axis=1, b=1 / SCORING_DRAWS))
