"""The Boltzmann machine with couplings and Bernoulli hidden units (Osindero & Hinton, 2008).

The hidden units sum out, which leaves F(v) = −b·v − v·J v / 2 − Σⱼ softplus(cⱼ + v·W[:, j]). The
weights are J and W side by side, so a row's features are its own units and then its hidden means.
"""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse
from scipy.special import logit

from rbmkit.backends._kernels import Direction, Kernels
from rbmkit.backends.native import draw_bits
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import AdamStep, Base, Gradient, Moments
from rbmkit.backends.weights import contiguous
from rbmkit.core import bits
from rbmkit.core.bits import Rows, slices
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.inference.log_z.paths import smoothed_rates
from rbmkit.inference.sampling import N_KEPT_CHAINS, ChainSeeds, starting_chains
from rbmkit.models.boltzmann.coupled import CoupledUnits, pairwise_params
from rbmkit.models.boltzmann.model import SLICE_CELLS, PairwiseModel
from rbmkit.models.boltzmann.sparse import SparseModel
from rbmkit.units import Layer


def general_params(J: Floats, b: Floats, W: Floats, c: Floats) -> Params:
    return Params(np.hstack([J, W]), b, np.append(np.zeros(len(b), np.float32), c))


def parts_of(params: Params) -> tuple[Floats, Floats, Floats, Floats]:
    """J, b, W and c, as views."""
    weights, b, biases = params.arrays
    if len(biases) == len(b):
        # Slices of a sparse matrix would be copies.
        return weights, b, np.zeros((len(b), 0), np.float32), biases[:0]
    return weights[:, : len(b)], b, weights[:, len(b) :], biases[len(b) :]


class GeneralModel(PairwiseModel):
    """The kernels take J, W and its transpose from copies, which are made anew after each step."""

    _mirror: Direction | None = None

    def _forget_copies(self, of_weights: bool = True) -> None:
        for name in "_couplings", "_hidden_directions", "_joint":
            self.__dict__.pop(name, None)

    @cached_property
    def _couplings(self) -> PaddedParams:
        J, b, _, _ = parts_of(self.params)
        return PaddedParams.copy_of(pairwise_params(J, b))

    @cached_property
    def _hidden_directions(self) -> tuple[Direction, Direction]:
        _, b, W, c = parts_of(self.params)
        own = PaddedParams.copy_of(Params(W, b, c))
        down = own.empty_down_direction()
        self.kernels.transpose(own.up, down)
        return own.up, down

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        """A penalty that fades would drive a coupling's two entries apart, so they are averaged."""
        super().adam_step(gradient, moments, step)
        couplings = self._couplings
        mirror = self._mirror = self._mirror or couplings.empty_down_direction()
        self.kernels.transpose(couplings.up, mirror)
        couplings.matrix += mirror.arrays[0]
        couplings.matrix *= 0.5
        parts_of(self.params)[0][...] = couplings.weights

    @property
    def n_hidden(self) -> int:
        return self.params.n_hidden - self.params.n_visible

    def _infer(self, visible: Rows, means: Floats | None, energies: Floats | None) -> None:
        """Fill in the hidden means, or −b·v − Σ softplus."""
        up = self._hidden_directions[0]
        for part in self._slices(len(visible)):
            own_means = None if means is None else means[part]
            own_energies = None if energies is None else energies[part]
            self.kernels.infer(up, contiguous(visible[part]), own_means, own_energies, None, 0)

    def hidden_means(self, visible: Rows) -> Floats:
        means = np.empty((len(visible), self.n_hidden), np.float32)
        self._infer(visible, means, None)
        return means

    def free_energy(self, visible: Rows) -> Floats:
        energies = np.empty(len(visible))
        self._infer(visible, None, energies)
        for part in self._slices(len(visible)):
            # The hidden units' part has counted b·v.
            terms = self._fields(visible[part])[:, : self._n_visible] - self.params.visible_bias
            terms *= self.visible.unpack(visible[part])
            energies[part] -= terms.sum(axis=1, dtype=np.float64) / 2
        return energies

    def features(self, visible: Rows, *, approximate: bool = False) -> Floats:
        return np.hstack([self.visible.unpack(visible), self.hidden_means(visible)])

    def resting_features(self) -> Floats:
        return np.append(super().resting_features(), np.full(self.n_hidden, 0.5))

    def _draw_hidden(self, visible: Rows, keys: Keys) -> Floats:
        draws = draw_bits(self.hidden_means(visible), keys)
        return bits.unpack(draws, self.n_hidden).astype(np.float32)

    def _fields_given(self, visible: Rows, hidden: Floats) -> Floats:
        """b + J v + W h."""
        fields = self._fields(visible)
        self._add_product(fields, hidden, self._hidden_directions[1].arrays[0], self._n_visible)
        return fields[:, : self._n_visible]

    def mean_fields(self, visible: Rows) -> Floats:
        return self._fields_given(visible, self.hidden_means(visible))

    def conditional_means(self, visible: Rows, keys: Keys) -> Floats:
        return self.visible.means(self._fields_given(visible, self._draw_hidden(visible, keys)))

    def mean_field_step(self, visible: Rows) -> Floats:
        return self.visible.means(self.mean_fields(visible))

    def _base(self, visible_bias: Floats, hidden_means: Floats) -> Base:
        hidden_bias = logit(smoothed_rates(hidden_means)).astype(np.float32)
        return Base(visible_bias, self.visible, hidden_bias)

    def base_near(self, visible_bias: Floats, chains: Rows) -> Base:
        return self._base(visible_bias, self.hidden_means(chains))

    def base_around(self, means: Floats) -> Base:
        return self._base(self.mean_fields(means[None])[0], self.hidden_means(means[None]))

    def row_bases(self, filled: Floats, rates: Floats, weighs: bool) -> Base:
        return self._base(self.visible.fields(rates), self.hidden_means(rates[None]))

    def effective_couplings(self, seeds: ChainSeeds | None) -> Floats:
        J, _, W, _ = parts_of(self.params)
        means = self.hidden_means(
            seeds.chains if seeds else starting_chains(self, None, N_KEPT_CHAINS, 0)
        )
        return J + self.product(W * np.mean(means * (1 - means), axis=0), W.T)

    def joint(self) -> PairwiseModel:
        return self._joint

    @cached_property
    def _joint(self) -> PairwiseModel:
        J, b, W, c = parts_of(self.params)
        couplings = np.block([[J, W], [W.T, np.zeros((len(c), len(c)), np.float32)]])
        layer = self.visible
        joint = Layer([*layer.kinds, *["bernoulli"] * len(c)], [*layer.sizes, *[1] * len(c)])
        params = PaddedParams.copy_of(pairwise_params(couplings, np.append(b, c)))
        return PairwiseModel(params, self.kernels, joint)

    def _visible_part(self, joint: Rows) -> Rows:
        return bits.pack(bits.unpack(joint, self._n_columns)[:, : self._n_visible])

    def varied_starts(self, n_chains: int, key: Key) -> Rows:
        return self._visible_part(self.joint().varied_starts(n_chains, key))

    def probes(self, chains: Rows, n_steps: int, key: Key) -> tuple[Rows, Rows]:
        hidden = self._draw_hidden(chains, row_keys(fold(key, 6), len(chains)))
        states = bits.pack(np.hstack([self.visible.unpack(chains), hidden]))
        near, opposite = self.joint().probes(states, n_steps, key)
        return self._visible_part(near), self._visible_part(opposite)

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        """A unit's field is what −F gains as it goes on, with the rest of its column off."""
        layer = self.visible
        _, _, W, c = parts_of(self.params)
        softplus = Layer.binary(len(c)).cumulants
        values = np.empty(len(visible))
        for part in slices(len(visible), SLICE_CELLS // W.size + 1):
            v = layer.unpack(visible[part])
            by_column = np.add.reduceat(v[:, :, None] * W, layer.starts, axis=1)
            without = c + by_column.sum(axis=1, keepdims=True) - by_column
            gains = softplus(without.repeat(layer.sizes, axis=1) + W).sum(axis=2, dtype=float)
            gains -= softplus(without).sum(axis=2, dtype=float).repeat(layer.sizes, axis=1)
            fields = self._fields(visible[part])[:, : self._n_visible] + gains
            values[part] = np.sum(v * fields, axis=1) - layer.cumulants(fields).sum(axis=1)
        return values


def machine_of(params: Params, kernels: Kernels, layer: Layer) -> PairwiseModel:
    """A dense model with a copy of ``params``, whether or not they have hidden units."""
    kind = GeneralModel if params.n_hidden > params.n_visible else PairwiseModel
    return kind(PaddedParams.copy_of(params), kernels, layer)


def density_of(params: Params, kernels: Kernels, layer: Layer) -> CoupledUnits:
    """The same, but sparse if the couplings are stored so."""
    if issparse(params.weights):
        return SparseModel(params.map(lambda array: array.astype(np.float32)), kernels, layer)
    return machine_of(params, kernels, layer)
