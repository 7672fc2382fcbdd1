"""The part of `Model` that is the same on every back end."""

from abc import abstractmethod
from typing import Any, cast

import numpy as np

from rbmkit.backends import sums
from rbmkit.backends.protocols import Gradient, Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

LAST_COLUMN = slice(-1, None)


class BaseModel(Model):
    """Keeps the two layers, and chooses by their types which of a back end's methods to use.

    The abstract methods add their gradient to ``gradient``, a result of `_zero_gradient` or None.
    """

    def __init__(self, params: Params, visible: Layer | None, hidden: Layer | None) -> None:
        self.params, (self._n_visible, self._n_hidden) = params, (params.n_visible, params.n_hidden)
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

    def means_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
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
        owners, is_bit = (
            np.repeat(np.arange(len(layer.sizes)), layer.sizes),
            layer.units_of("bernoulli"),
        )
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

    def exact_log_z(self) -> float:
        visible_terms, hidden_terms = sums.count_terms(self)
        method = sums.over_missing if visible_terms < hidden_terms else sums.over_hidden
        return float(method(self, np.full((1, self._n_visible), np.nan, np.float32)).log_masses[0])

    def dense(self, gradient: Gradient) -> Params:
        """The gradient as arrays."""
        if isinstance(gradient, Params):
            return gradient
        self.add_gradient(total := self._zero_gradient(), gradient, 1)
        return total

    def scale_step(self, batch: Rows, rate: float) -> None:
        if not (extras := self.params.visible_extras):
            return
        (W, b, _), inputs = self.params.arrays, self.visible.inputs(self.visible.unpack(batch))
        h = self.hidden.inputs(self.hidden_means(batch))
        for kind, array in extras.items():
            own = self.visible.types[kind]
            fields = b[own.units] + self.product(h, W[own.units].T)
            array[:] = own.step_extras(inputs[:, own.units], fields, rate)
        self.visible = self.visible.with_extras(extras)
