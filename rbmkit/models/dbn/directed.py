"""The directed layers of a deep belief net, and importance sampling of their hidden states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logsumexp, softmax

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import draw_bits
from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.rbm.native import NativeModel, native_model
from rbmkit.units import Layer

CHUNK_CELLS = 2**22


def all_states(n_units: int) -> Bits:
    return np.arange(2**n_units, dtype=np.uint64)[:, None]


@dataclass(frozen=True, eq=False)
class DirectedLayer:
    """p(s | h) of lower states s given upper ones h, and the recognition model q(h | s).

    Each is kept as the hidden layer of an RBM whose visible biases are zero. Minus that RBM's free
    energy is then the log normaliser of the conditional.
    """

    generative: NativeModel
    recognition: NativeModel

    @classmethod
    def of(cls, down: Params, up: Params, lower: Layer | None, kernels: Kernels) -> Self:
        """``down`` has the lower layer as its hidden one, and ``up`` as its visible one."""
        return cls(native_model(down, kernels, None, lower), native_model(up, kernels, lower))

    @property
    def n_upper(self) -> int:
        return self.recognition.params.n_hidden

    def draw_lower(self, upper: Rows, key: Key) -> Rows:
        return self.generative.means_and_draws(upper, key)[1]

    def recognition_fields(self, lower: Rows) -> Floats:
        """The log odds of each upper unit under q."""
        return np.asarray(
            self.recognition.params.hidden_bias + self.recognition.weighted_sums(lower)
        )

    def _ratio_terms(self, lower: Rows) -> tuple[Floats, Floats, Floats]:
        """The fields f of q, and the slopes and the constant of log p / q as a function of h.

        With the generative weights W and biases b, and the lower layer's own energy E(s),

            log p(s | h) = h·(W s) + b·s − E(s) + F_generative(h),
            log q(h | s) = h·f − E(s) + F_recognition(s).

        So log p − log q = h·(W s − f) + (b·s − F_recognition(s)) + F_generative(h).
        """
        down = self.generative
        up = self.recognition
        fields = self.recognition_fields(lower)
        inputs = up.visible.inputs(lower)
        by_bias = down.product(inputs, down.params.hidden_bias[:, None])[:, 0]
        return fields, down.downward_sums(inputs) - fields, by_bias - up.free_energy(lower)

    def draw_upper(self, lower: Rows, keys: Keys) -> tuple[Bits, Floats]:
        """A draw from q for each of ``keys``, which is rows × draws, and its log p / q."""
        fields, slopes, constants = self._ratio_terms(lower)
        upper = draw_bits(expit(fields).repeat(keys.shape[1], axis=0), keys.ravel())
        states = bits.unpack(upper, self.n_upper).reshape(*keys.shape, -1).astype(np.float32)
        logs = np.einsum("rdj,rj->rd", states, slopes) + constants[:, None]
        return upper, logs.ravel() + self.generative.free_energy(upper)

    def summed(self, lower: Rows, masses: Floats, bounds: Floats) -> tuple[Floats, Floats]:
        """The log masses of some lower states and their bounds, from those of all upper states."""
        upper = all_states(self.n_upper)
        product = self.generative.product
        states = bits.unpack(upper, self.n_upper).T.astype(np.float32)
        energies = self.generative.free_energy(upper)
        results = np.empty((2, len(lower)))
        for part in bits.slices(len(lower), CHUNK_CELLS // len(upper) + 1):
            fields, slopes, constants = self._ratio_terms(lower[part])
            ratios = product(slopes, states) + constants[:, None] + energies
            log_q = product(fields, states) - np.logaddexp(0, fields, dtype=float).sum(1)[:, None]
            results[0, part] = logsumexp(log_q + ratios + masses, axis=1)
            results[1, part] = np.sum(softmax(log_q, axis=1) * (ratios + bounds), axis=1)
        return results[0], results[1]


def directed_layers(params: DeepParams, visible: Layer, kernels: Kernels) -> list[DirectedLayer]:
    """Those of a net, from the bottom up."""
    return [
        DirectedLayer.of(params.downward(k), up, None if k else visible, kernels)
        for k, up in enumerate(params.recognition)
    ]


def draw_hidden_layers(
    top: Density, layers: Sequence[DirectedLayer], rows: Rows, keys: Keys, n_draws: int
) -> tuple[list[Bits], Floats]:
    """Draws of each layer below the top one, a row's together; and their log weights, rows × draws.

    The mean of a row's weights is unbiased for its mass, and the mean of their logs is a bound.
    """
    draw_keys = fold(0, keys[:, None] + row_keys(0, n_draws))
    states = [rows]
    logs = np.zeros(1)
    for layer in layers:
        upper, ratios = layer.draw_upper(states[-1], draw_keys)
        states = [*states, upper]
        logs = logs + ratios
        draw_keys = fold(1, draw_keys.reshape(-1, 1))
    return states[1:], (logs - top.free_energy(states[-1])).reshape(len(rows), -1)


def _flip_energies(model: Density, states: Bits, n_units: int) -> Floats:
    """For each state and each of its units, the rise in free energy if that unit flips."""
    flipped = (states[:, None] ^ bits.pack(np.eye(n_units, dtype=bool))).reshape(
        -1, states.shape[1]
    )
    return model.free_energy(flipped).reshape(-1, n_units) - model.free_energy(states)[:, None]


def missed_log_mass(
    top: Density, layers: Sequence[DirectedLayer], states: Sequence[Rows], n_draws: Floats
) -> Floats:
    """The nats that each row's draws have missed one flip away from a draw of its hidden layers.

    ``states`` has the rows, and then that draw. If q is sure of a unit and wrong, all draws agree
    on it, and their weights show no sign of trouble. The true odds of the flip do.
    """
    missed = np.zeros(len(n_draws))
    for k, layer in enumerate(layers):
        lower = states[k]
        upper = states[k + 1]
        down = layer.generative
        signs = 1 - 2.0 * bits.unpack(upper, layer.n_upper)
        fields = layer.recognition_fields(lower)
        log_odds = signs * down.downward_sums(layer.recognition.visible.inputs(lower))
        log_odds += _flip_energies(down, upper, layer.n_upper)
        if k + 1 == len(layers):
            log_odds -= _flip_energies(top, upper, layer.n_upper)
        else:
            above = layers[k + 1].generative
            log_odds += signs * (above.params.hidden_bias + above.weighted_sums(states[k + 2]))
        log_never_drawn = -n_draws[:, None] * expit(signs * fields)
        missed += np.logaddexp(0, log_odds + log_never_drawn).sum(axis=1)
    return missed
