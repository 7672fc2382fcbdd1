"""The restricted Boltzmann machine, as far as it is the same on every back end.

It is p(v, h) ∝ exp(b·v + c·h + v·W h − U(v) − U(h)), where U is the energy that a unit has by its
type alone (see `rbmkit.units`). With Γ the cumulant function of the hidden units, the free energy
is F(v) = U(v) − b·v − Σⱼ Γ(cⱼ + v·W[:, j]), and log p(v) = −F(v) − log Z. For Bernoulli units U is
zero and Γ is the softplus.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from rbmkit.backends import sums
from rbmkit.backends.protocols import Base, Gradient, Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, Keys, fold
from rbmkit.core.params import Floats, Params
from rbmkit.inference import clamping
from rbmkit.inference.log_z.modes import near_and_opposite
from rbmkit.inference.log_z.paths import smoothed_rates
from rbmkit.inference.sampling import of_every_density, scattered_states
from rbmkit.models.rbm.collapsed import collapsed_sweeps
from rbmkit.models.rbm.conditionals import count_hidden_terms, over_hidden
from rbmkit.units import Layer

# In the kernel for exact sums, the log and exp of one state cost as much as this many terms.
STATE_TERMS = 128
LAST_COLUMN = slice(-1, None)


class BaseModel(Model):
    """Keeps the two layers, and chooses by their types which of a back end's methods to use.

    The abstract methods add their gradient to ``gradient``, a result of `_zero_gradient` or None.
    """

    params: Params
    visible: Layer

    def __init__(self, params: Params, visible: Layer | None, hidden: Layer | None) -> None:
        self.params = params
        self._n_visible = params.n_visible
        self._n_hidden = params.n_hidden
        self.visible = (visible or Layer.binary(self._n_visible)).with_extras(params.visible_extras)
        self.hidden = (hidden or Layer.hidden_of(params)).with_extras(params.hidden_extras)
        if (self.visible.n_units, self.hidden.n_units) != (self._n_visible, self._n_hidden):
            raise ValueError("The layers and the parameters have different numbers of units.")
        if self.visible.has_continuous and self.hidden.has_continuous:
            raise ValueError("With two continuous layers Z can be infinite. Make one discrete.")

    def _layers(self, params: Params) -> tuple[Layer | None, Layer | None]:
        """The layers for other parameters. Bernoulli layers take whatever size those have."""
        is_resized = self.visible.is_binary and params.n_visible != self._n_visible
        is_alike = params.hidden_extras.keys() == self.params.hidden_extras.keys()
        keeps_hidden = is_alike and not self.hidden.is_binary
        return None if is_resized else self.visible, self.hidden if keeps_hidden else None

    @abstractmethod
    def _infer(self, visible: Rows, *, means: bool, energy: bool) -> tuple[Any, Any]:
        """The hidden means and F(v). One that is not asked for may be None."""

    @abstractmethod
    def _zero_gradient(self) -> Params:
        """Zeros for W, b and c, in the back end's own layout."""

    @abstractmethod
    def _flip_pseudolikelihood(self, visible: Rows, gradient: Any) -> Floats:
        """The pseudo-log-likelihood if all units are Bernoulli, from the odds of each flip."""

    @abstractmethod
    def _block_pseudolikelihood(self, visible: Rows, blocks: Blocks, gradient: Any) -> Floats:
        """The values of `block_pseudolikelihood`."""

    @abstractmethod
    def _column_conditionals(
        self, visible: Rows, columns: slice, gradient: Any, weight: float
    ) -> tuple[Floats, Floats]:
        """Σ log p(column | all others) over ``columns``, and log p of each level of the last.

        Densities are those of the inputs. The gradient is of −``weight`` times the sum's mean.
        """

    def hidden_means(self, visible: Rows) -> Floats:
        return cast("Floats", self._infer(visible, means=True, energy=False)[0])

    def free_energy(self, visible: Rows) -> Floats:
        return cast("Floats", self._infer(visible, means=False, energy=True)[1])

    def features(self, visible: Rows, *, approximate: bool = False) -> Floats:
        if approximate:
            return self.means_and_draws(visible, 0, approximate=True)[0]
        return self.hidden_means(visible)

    def resting_features(self) -> Floats:
        return self.hidden.means(np.zeros(self._n_hidden))

    def draw_hidden(self, visible: Rows, means: Floats, keys: Keys) -> Rows:
        fields = self.params.hidden_bias + self.weighted_sums(visible)
        return self.hidden.pack(self.hidden.values(self.hidden.sample_inputs(fields, keys)))

    def mean_fields(self, visible: Rows) -> Floats:
        W, b, _ = self.params.arrays
        return b + self.product(self.hidden.inputs(self.hidden_means(visible)), W.T)

    def mean_field_step(self, visible: Rows) -> Floats:
        return self.visible_means(self.hidden_means(visible))

    def conditional_means(self, visible: Rows, keys: Keys) -> Floats:
        return self.visible_means(self.draw_hidden(visible, self.hidden_means(visible), keys))

    def features_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        return self._infer(visible, means=True, energy=True)

    def _pseudolikelihood(self, visible: Rows, gradient: Params | None) -> Floats:
        self.hidden.require_binary("The pseudolikelihood needs Bernoulli hidden units")
        if self.visible.is_binary:
            return self._flip_pseudolikelihood(visible, gradient)
        values, _ = self._column_conditionals(visible, slice(None), gradient, 1)
        return values - float(self.visible.log_widths.sum())

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        if self.hidden.is_binary:
            return self._pseudolikelihood(visible, None)
        return np.array([self._by_single_changes(row) for row in self.visible.unpack(visible)])

    def _by_single_changes(self, row: Floats) -> float:
        """A discrete row's pseudo-log-likelihood, from F with each unit in turn changed."""
        layer = self.visible
        owners = np.repeat(np.arange(len(layer.sizes)), layer.sizes)
        is_bit = layer.units_of("bernoulli")
        changed = (row > 0) & (owners[:, None] != owners) | np.eye(len(row), dtype=bool)
        energies = self.free_energy(bits.pack(changed))
        changed = changed[is_bit] & ~np.eye(len(row), dtype=bool)[is_bit]
        # A bit's field is relative to its off state. A group's fields may have any offset.
        fields = energies[row.argmax()] - energies
        fields[is_bit] = (
            self.free_energy(bits.pack(changed)) - energies[is_bit] if is_bit.any() else 0
        )
        return float(np.sum(row * fields) - layer.cumulants(fields).sum())

    def pseudolikelihood_gradient(self, visible: Rows) -> Params:
        self._pseudolikelihood(visible, gradient := self._zero_gradient())
        return gradient

    def block_pseudolikelihood(self, visible: Rows, blocks: Blocks) -> tuple[Floats, Params]:
        for layer in (self.visible, self.hidden):
            layer.require_binary("The block pseudolikelihood needs Bernoulli units in both layers")
        gradient = self._zero_gradient()
        return self._block_pseudolikelihood(visible, blocks, gradient), gradient

    def label_log_probabilities(self, visible: Rows) -> Floats:
        self.hidden.require_binary("A classifier needs Bernoulli hidden units")
        return self._column_conditionals(visible, LAST_COLUMN, None, 1)[1]

    def label_gradient(self, visible: Rows, weight: float) -> Params:
        self.hidden.require_binary("A classifier needs Bernoulli hidden units")
        gradient = self._zero_gradient()
        if weight:
            self._column_conditionals(visible, LAST_COLUMN, gradient, weight)
        return gradient

    @property
    def _is_binary(self) -> bool:
        return self.visible.is_binary and self.hidden.is_binary

    def exact_log_z(self) -> float:
        """By the states of whichever layer costs less."""
        if sums.count_terms(self) < count_hidden_terms(self):
            return sums.log_z(self)
        unknown = np.full((1, self._n_visible), np.nan, np.float32)
        return float(over_hidden(self, unknown).log_masses[0])

    def count_exact_terms(self) -> int:
        if not self._is_binary:
            return sums.TERM_COST * min(sums.count_terms(self), count_hidden_terms(self))
        smaller, larger = sorted([self._n_visible, self._n_hidden])
        return (larger + STATE_TERMS) << smaller

    def independent(self, visible_bias: Floats) -> Model:
        """It has one hidden unit with no weights, whose states count in its Z."""
        weights = np.zeros((len(visible_bias), 1))
        params = Params(weights, visible_bias, np.zeros(1), self.params.visible_extras)
        return self.with_layers(params, self.visible, None)

    def completed(self, rows: Rows, rates: Floats, key: Key) -> Rows:
        return clamping.fill_missing(self, rows, rates, key)

    def rough_log_masses(self, rows: Rows, rates: Floats, key: Key) -> Floats:
        return clamping.rough_log_masses(self, rows, rates, key)

    def base_near(self, visible_bias: Floats, chains: Rows) -> Base:
        hidden_bias = self.hidden.fields(smoothed_rates(self.hidden_means(chains)))
        return Base(visible_bias, self.visible, hidden_bias, self.hidden)

    def base_around(self, means: Floats) -> Base:
        W, b, c = self.params.arrays
        hidden = self.hidden.inputs(self.hidden_means(means[None])[0])
        # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
        down = np.einsum("ij,j->i", W, hidden)
        up = np.einsum("i,ij->j", self.visible.inputs(means), W)
        return Base(b + down, self.visible, c + up, self.hidden)

    def row_bases(self, filled: Floats, rates: Floats, weighs: bool) -> Base:
        fields = self.params.hidden_bias + self.weighted_sums(filled)
        limit = -np.log(clamping.MIN_BASE_MEAN) if self.hidden.is_binary else np.inf
        return Base(
            self.visible.fields(rates), self.visible, fields.clip(-limit, limit), self.hidden
        )

    def varied_starts(self, n_chains: int, key: Key) -> Rows:
        """Half are drawn directly, and half given hidden states."""
        visible = scattered_states(self, n_chains - n_chains // 2, fold(key, 0))
        hidden = self.hidden.unpack(of_every_density(n_chains // 2, self._n_hidden, fold(key, 1)))
        return np.concatenate([visible, self._from_hidden(hidden, 1, fold(key, 2))])

    def probes(self, chains: Rows, n_steps: int, key: Key) -> tuple[Rows, Rows]:
        hidden = self.hidden.unpack(self.means_and_draws(chains, fold(key, 2))[1])
        near, opposite = near_and_opposite(self, hidden, key)
        return (
            self._from_hidden(near, n_steps, fold(key, 3)),
            self._from_hidden(opposite, n_steps, fold(key, 4)),
        )

    def _from_hidden(self, hidden: Floats, n_steps: int, key: Key) -> Rows:
        return self.gibbs(self.hidden.pack(hidden), n_steps, key, from_hidden=True)

    def collapsed_sampler(self) -> Callable[[Rows, int, Key], Rows] | None:
        return partial(collapsed_sweeps, self) if self._is_binary else None

    def dense(self, gradient: Gradient) -> Params:
        """The gradient as arrays."""
        if isinstance(gradient, Params):
            return gradient
        self.add_gradient(total := self._zero_gradient(), gradient, 1)
        return total

    def scale_step(self, batch: Rows, rate: float) -> None:
        if not (extras := self.params.visible_extras):
            return
        (W, b, _) = self.params.arrays
        inputs = self.visible.inputs(self.visible.unpack(batch))
        h = self.hidden.inputs(self.hidden_means(batch))
        for kind, array in extras.items():
            own = self.visible.types[kind]
            fields = b[own.units] + self.product(h, W[own.units].T)
            array[:] = own.step_extras(inputs[:, own.units], fields, rate)
        self.visible = self.visible.with_extras(extras)
