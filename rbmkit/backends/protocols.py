"""What a back end provides. Everything above this layer is written against `Model`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from rbmkit.core.bits import Bits, Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer


@dataclass(frozen=True, eq=False)
class Base:
    """Independent units in both layers: a model with no weights, where annealing starts.

    Clamped chains each have their own row of ``hidden_bias``.
    """

    visible_bias: Floats
    hidden_bias: Floats
    units: Layer

    @property
    def log_z(self) -> float:
        visible = self.units.cumulants(self.visible_bias.astype(np.float64))
        return float(
            np.concatenate([visible, np.logaddexp(0, self.hidden_bias, dtype=float)]).sum()
        )


@dataclass(frozen=True, eq=False)
class Clamp:
    """For each chain, the visible units that may move, and a key in place of its number."""

    free: Bits
    keys: Keys


@dataclass(eq=False, slots=True)
class WeightedRows:
    """The gradient of Σᵣ wᵣ F(vᵣ), kept as its factors so that a step can add it in place."""

    rows: Rows
    hidden_means: Floats
    weights: Floats


# Gradients are those of a loss: a step goes against them.
Gradient = Params | WeightedRows


@dataclass(frozen=True, eq=False)
class Moments:
    """The arrays that Adam keeps, each made by `Model.adopt`."""

    first: Params
    second: Params
    average: Params


@dataclass(eq=False, slots=True)
class AdamStep:
    """The numbers of one step; the rate and epsilon include Adam's bias corrections."""

    visible_offset: Floats
    hidden_offset: Floats
    rate: float
    gradient_scale: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float
    averaging: float


# Takes a model and chains, and gives the chains and numbers whose last axis is the chains'.
ChainJob = Callable[["Model", Rows], tuple[Rows, Floats]]


class Model(Protocol):
    """An RBM's parameters, and the operations on them. Only the steps change it."""

    @property
    def params(self) -> Params:
        """The live parameters, for reading only."""

    @property
    def visible(self) -> Layer:
        """The visible layer, with the present extras."""

    @property
    def hidden(self) -> Layer:
        """The hidden layer, with the present extras."""

    def with_params(self, params: Params) -> Self:
        """A model on the same back end, with a copy of ``params``."""

    def viewing(self, params: Params) -> Self:
        """The same, for use at once and for reading only, so that it need not copy."""

    def adopt(self, params: Params) -> Params:
        """A copy of ``params`` in this back end's own layout."""

    def hidden_means(self, visible: Rows) -> Floats:
        """p(h = 1 | v), for states or for their means."""

    def visible_means(self, hidden: Rows) -> Floats:
        """The mean of v given h."""

    def product(self, left: Floats, right: Floats) -> Floats:
        """A matrix product that does not depend on the number of threads."""

    def free_energy(self, visible: Rows) -> Floats:
        """F(v) for each row, in float64."""

    def means_and_draws(self, visible: Rows, key: Key) -> tuple[Floats, Rows]:
        """The hidden means, and hidden states drawn from them."""

    def means_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        """The hidden means and F(v), from one pass."""

    def map_chains(self, job: ChainJob, start: Rows, n_steps: int) -> tuple[Rows, Floats]:
        """A job of so many sweeps, which a cluster may share out by chains with no change."""

    def gibbs(
        self,
        start: Rows,
        n_steps: int,
        key: Key,
        *,
        from_hidden: bool = False,
        clamp: Clamp | None = None,
    ) -> Rows:
        """Visible states after ``n_steps`` sweeps. A hidden start skips the first half sweep."""

    def anneal(
        self, start: Rows, base: Base, betas: Floats, key: Key, clamp: Clamp | None = None
    ) -> tuple[Rows, Floats]:
        """Sweep once at each of ``betas[1:]``, on the geometric path from base (0) to model (1).

        Returns the last states, and each chain's Σₜ log f(vₜ; βₜ₊₁) − log f(vₜ; βₜ), where f is
        the unnormalised probability of the visible units.
        """

    def temper(
        self, start: Rows, base: Base, betas: Floats, partners: Floats, n_steps: int, key: Key
    ) -> tuple[Rows, Floats]:
        """Sweep each chain at a point of its own on that path.

        Returns the last states, and their log f(v; partner) − log f(v; β).
        """

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        """Σ log p(a column | the others) for each row."""

    def pseudolikelihood_gradient(self, visible: Rows) -> Params:
        """The gradient of minus the mean pseudo-log-likelihood."""

    def block_pseudolikelihood(self, visible: Rows, blocks: Blocks) -> tuple[Floats, Params]:
        """Σ log p(v_S | the other units) for each row, and the gradient of minus its mean."""

    def label_log_probabilities(self, visible: Rows) -> Floats:
        """log p(level | the other columns) of the last column, as rows × levels."""

    def label_gradient(self, visible: Rows, weight: float) -> Params:
        """``weight`` times the gradient of minus the mean log p(last column | the others)."""

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        """Add ``weight`` times ``gradient``, in place, to a result of `label_gradient`."""

    def exact_log_z(self) -> float:
        """log Z, by summing over the states of the smaller layer."""

    def dense(self, gradient: Gradient) -> Params:
        """The gradient as arrays."""

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        """θ ← θ − rate · (gradient + weight_decay · W)."""

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        """Take a centred Adam step, and update ``moments`` in place."""

    def scale_step(self, batch: Rows, rate: float) -> None:
        """Move the scales of any Gaussian units up the likelihood."""
