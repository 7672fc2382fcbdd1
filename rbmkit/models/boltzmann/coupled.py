"""What a model of coupled units can do by its fields alone, however its couplings are stored."""

from abc import ABC, abstractmethod

import numpy as np

from rbmkit.backends import sums
from rbmkit.backends._kernels import Kernels
from rbmkit.backends.protocols import Base, Density
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.inference import clamping
from rbmkit.inference.log_z.modes import near_and_opposite
from rbmkit.inference.sampling import ChainSeeds, of_every_density, scattered_states
from rbmkit.models.rbm.native import native_model


def pairwise_params(couplings: Floats, bias: Floats) -> Params:
    """The kernels expect a bias for the columns of every matrix. Here it stays zero."""
    return Params(couplings, bias, np.zeros(len(bias), np.float32))


class CoupledUnits(Density, ABC):
    """F(v) = −b·v − v·J v / 2, with J symmetric and zero within a column.

    A unit's field is b + J v. The gradient of −F by a coupling is v ⊗ v, so a row's features are
    its own units.
    """

    kernels: Kernels

    @abstractmethod
    def coupled_fields(self, visible: Rows) -> Floats:
        """b + J v, for states or for their means."""

    @abstractmethod
    def effective_couplings(self, seeds: ChainSeeds | None) -> Floats:
        """The mean second derivative of −F over rows near the data, stored as J is."""

    def joint(self) -> "CoupledUnits":
        """The same model, with any hidden units as further columns."""
        return self

    @abstractmethod
    def _coupled_energy(self, visible: Rows) -> Floats:
        """−b·v − v·J v / 2."""

    def free_energy(self, visible: Rows) -> Floats:
        return self._coupled_energy(visible)

    def _gaps(self, states: Bits, base: Base) -> Floats:
        """What the couplings and the visible biases add to the log score of the base."""
        linear = self.product(states, base.visible_bias[:, None])[:, 0]
        return np.asarray(-self._coupled_energy(states) - linear)

    def features(self, visible: Rows, *, approximate: bool = False) -> Floats:
        return self.visible.unpack(visible)

    def features_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        return self.features(visible), self.free_energy(visible)

    def mean_fields(self, visible: Rows) -> Floats:
        return self.coupled_fields(visible)

    def conditional_means(self, visible: Rows, keys: Keys) -> Floats:
        return self.mean_field_step(visible)

    def exact_log_z(self) -> float:
        return sums.log_z(self)

    def count_exact_terms(self) -> int:
        return sums.TERM_COST * sums.count_terms(self)

    def independent(self, visible_bias: Floats) -> Density:
        """An RBM with one idle unit holds no square matrix of zeros."""
        params = Params(np.zeros((self.visible.n_units, 1)), visible_bias, np.zeros(1))
        return native_model(params, self.kernels, self.visible)

    def completed(self, rows: Rows, rates: Floats, key: Key) -> Rows:
        return clamping.fill_missing(self, rows, rates, key)

    def rough_log_masses(self, rows: Rows, rates: Floats, key: Key) -> Floats:
        return clamping.rough_log_masses(self, rows, rates, key)

    def base_near(self, visible_bias: Floats, chains: Rows) -> Base:
        return Base(visible_bias, self.visible)

    def row_bases(self, filled: Floats, rates: Floats, weighs: bool) -> Base:
        return Base(self.visible.fields(rates), self.visible)

    def varied_starts(self, n_chains: int, key: Key) -> Rows:
        """Half are drawn directly, and half in the fields of random bits."""
        direct = scattered_states(self, n_chains - n_chains // 2, fold(key, 0))
        patterns = of_every_density(n_chains // 2, self.visible.n_units, fold(key, 1))
        return np.concatenate([direct, self._from_any_bits(patterns, 1, fold(key, 2))])

    def probes(self, chains: Rows, n_steps: int, key: Key) -> tuple[Rows, Rows]:
        near, opposite = map(bits.pack, near_and_opposite(self, self.visible.unpack(chains), key))
        return (
            self._from_any_bits(near, n_steps, fold(key, 3)),
            self._from_any_bits(opposite, n_steps, fold(key, 4)),
        )

    def _from_any_bits(self, start: Bits, n_steps: int, key: Key) -> Rows:
        """If a group has several units on, the chains start from draws given these bits."""
        n_on = np.add.reduceat(self.visible.unpack(start), self.visible.starts, axis=1)
        if (n_on > 1).any():
            fields = self.mean_fields(start)
            start = bits.pack(self.visible.sample_inputs(fields, row_keys(key, len(start))))
        return self.gibbs(start, n_steps, key)

    def collapsed_sampler(self) -> None:
        return None
