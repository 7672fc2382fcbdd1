"""What a model provides, as small protocols, and the records that they exchange.

A `Density` can be scored, sampled and annealed, and a `Trainable` one takes the steps of
optimisers. Every model is both. A `Model` is restricted too: it has a hidden layer that sums out.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rbmkit.core.bits import Bits, Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer


@dataclass(frozen=True, eq=False)
class Base:
    """The base distribution of annealing: a model with no weights, and so independent units.

    ``units`` is the visible layer. Any ``hidden_bias`` is of Bernoulli units, unless there is a
    ``hidden`` layer. Clamped chains may each have their own row of either bias.
    """

    visible_bias: Floats
    units: Layer
    hidden_bias: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    hidden: Layer | None = None

    def hidden_cumulants(self, dtype: DTypeLike | None = None) -> Floats:
        fields = np.asarray(self.hidden_bias, dtype)
        if not fields.size:
            return fields
        return np.asarray((self.hidden or Layer.binary(fields.shape[-1])).cumulants(fields))

    @property
    def log_z(self) -> float:
        visible = self.units.cumulants(self.visible_bias.astype(np.float64))
        return float(np.concatenate([visible, self.hidden_cumulants(np.float64)]).sum())


@dataclass(frozen=True, eq=False)
class Clamp:
    """For each chain, the visible units that are sampled, and a key that replaces its index."""

    free: Bits
    keys: Keys


@dataclass(eq=False, slots=True)
class ChainRun:
    """``n_steps`` Gibbs sweeps of one chain for each row of ``start``.

    With a ``base``, sweep t is at ``betas[t + 1]`` on the geometric path from the base (0) to the
    model (1). ``betas`` may have a column for each chain. With ``from_hidden`` the first sweep
    starts at the hidden layer, and with ``to_hidden`` the last one stops there. Unless the run
    ``weighs``, its log weights may be left at 0. If it is ``approximate``, as in training, even a
    single sweep may follow rounded weights.
    """

    start: Rows
    n_steps: int
    key: Key
    clamp: Clamp | None = None
    from_hidden: bool = False
    base: Base | None = None
    betas: Floats | None = None
    to_hidden: bool = False
    weighs: bool = True
    approximate: bool = False

    def __call__(self, model: "Density", start: Rows) -> tuple[Rows, Floats]:
        """The same sweeps from another start, which makes a run a `ChainJob`."""
        return model.run_chains(replace(self, start=start))


@dataclass(eq=False, slots=True)
class WeightedRows:
    """The gradient of Σᵣ wᵣ F(vᵣ), kept as its factors so that a step can add it in place.

    By the weights, −F(v) has the gradient v ⊗ `Density.features`.
    """

    rows: Rows
    features: Floats
    weights: Floats


# Gradients are those of a loss: a step goes against them.
Gradient = Params | WeightedRows


@dataclass(frozen=True, eq=False)
class Moments:
    """The arrays that Adam keeps, each made by `Trainable.adopt`."""

    first: Params
    second: Params
    average: Params


@dataclass(frozen=True, eq=False)
class ColumnSettings:
    """``settings`` has three padded rows: each column's gain, weight decay and l1 penalty.

    The penalty of a weight w has the slope ``row_l1s`` · l1 / (1 + (w / ``l1_reach``)²).
    """

    settings: Floats
    row_l1s: Floats
    l1_reach: float


@dataclass(eq=False, slots=True)
class AdamStep:
    """The settings of one step. The rate and epsilon include Adam's bias corrections.

    The gains multiply the steps of c, and of each row of W.
    """

    visible_offset: Floats
    hidden_offset: Floats
    rate: float
    gradient_scale: float
    weight_decay: float
    beta1: float
    beta2: float
    epsilon: float
    averaging: float
    hidden_bias_gain: float = 1.0
    row_gains: Floats | None = None
    by_column: ColumnSettings | None = None


# Takes a model and chains. Returns the chains, and an array whose last axis runs over them.
ChainJob = Callable[["Density", Rows], tuple[Rows, Floats]]


class Density(Protocol):
    """A distribution p(v) ∝ exp(−F(v)), with Markov chains. ``params`` are for reading only."""

    params: Params
    visible: Layer

    def with_params(self, params: Params) -> Self:
        """A model with a copy of ``params``, on the same back end and of the same types."""

    def viewing(self, params: Params) -> Self:
        """Like `with_params`, but it may share memory. Use it at once, and for reading only."""

    def independent(self, visible_bias: Floats) -> "Density":
        """A model of independent visible units with these types and scales, on this back end."""

    def free_energy(self, visible: Rows) -> Floats:
        """F(v) for each row, in float64. At visible means, it is the mean-field energy."""

    def features(self, visible: Rows, *, approximate: bool = False) -> Floats:
        """The φ(v) for which −F(v) has the gradient v ⊗ φ(v) by the weights.

        If they may be ``approximate``, they follow any rounded weights that chains have just used.
        """

    def features_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        """Both, from one pass."""

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        """Σ log p(a column | the others) for each row."""

    def mean_fields(self, visible: Rows) -> Floats:
        """The fields on the visible units that these states or means give rise to, on average."""

    def mean_field_step(self, visible: Rows) -> Floats:
        """The visible means in those fields."""

    def conditional_means(self, visible: Rows, keys: Keys) -> Floats:
        """Each unit's mean given the other columns, and a draw of any hidden units by ``keys``.

        Over samples it has the mean of the unit's state, and less noise.
        """

    def product(self, left: Rows, right: Floats) -> Floats:
        """A matrix product that does not depend on the number of threads. Left may be bits."""

    def exact_log_z(self) -> float: ...

    def count_exact_terms(self) -> int:
        """The cost of `exact_log_z`, in softplus terms."""

    def completed(self, rows: Rows, rates: Floats, key: Key) -> Rows:
        """Visible states, with quick draws for all that the data's ``rows`` lack."""

    def rough_log_masses(self, rows: Rows, rates: Floats, key: Key) -> Floats:
        """−F of each row, with all that it lacks summed out by a few short chains."""

    def base_near(self, visible_bias: Floats, chains: Rows) -> Base:
        """A base with this bias, in which any other units have their means over ``chains``."""

    def base_around(self, means: Floats) -> Base:
        """Independent units in the mean fields that they receive at these visible means."""

    def row_bases(self, filled: Floats, rates: Floats, weighs: bool) -> Base:
        """A base for the missing values of each row, which has been ``filled`` with ``rates``."""

    def varied_starts(self, n_chains: int, key: Key) -> Rows:
        """Overdispersed visible states."""

    def probes(self, chains: Rows, n_steps: int, key: Key) -> tuple[Rows, Rows]:
        """Chains of ``n_steps`` from states next to ``chains``, and from states far from them."""

    def collapsed_sampler(self) -> Callable[[Rows, int, Key], Rows] | None:
        """Any costlier sweeps, of some rows and so many times, that cross between modes."""

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        """The last visible states, and each chain's Σₜ log f(vₜ; βₜ₊₁) − log f(vₜ; βₜ).

        f is the unnormalised probability of the visible units. A run of more than one sweep may
        follow a model with rounded weights. Its log weights then include the steps from f to that
        model and back, so that they stay unbiased for f.
        """

    def gibbs(
        self,
        start: Rows,
        n_steps: int,
        key: Key,
        *,
        from_hidden: bool = False,
        clamp: Clamp | None = None,
        approximate: bool = False,
    ) -> Rows:
        """Visible states after ``n_steps`` sweeps. A hidden start skips the first half sweep."""
        run = ChainRun(start, n_steps, key, clamp, from_hidden, approximate=approximate)
        return self.run_chains(run)[0]

    def anneal(
        self,
        start: Rows,
        base: Base,
        betas: Floats,
        key: Key,
        clamp: Clamp | None = None,
        *,
        weighs: bool = True,
    ) -> tuple[Rows, Floats]:
        """Sweep once at each of ``betas[1:]``. Returns the last states and their log weights."""
        run = ChainRun(start, len(betas) - 1, key, clamp, base=base, betas=betas, weighs=weighs)
        return self.run_chains(run)

    def temper(
        self, start: Rows, base: Base, betas: Floats, partners: Floats, n_steps: int, key: Key
    ) -> tuple[Rows, Floats]:
        """Sweep each chain at its own β, for parallel tempering.

        Returns the last states, and their log f(v; partner) − log f(v; β).
        """
        # A path on which β stays constant, and whose last step is weighed but not taken.
        path = np.vstack([np.tile(betas, (n_steps + 1, 1)), partners])
        run = ChainRun(start, n_steps + 1, key, base=base, betas=path, to_hidden=True)
        return self.run_chains(run)

    def map_chains(self, job: ChainJob, start: Rows, n_steps: int) -> tuple[Rows, Floats]:
        """Run a job of ``n_steps`` sweeps. A cluster may split its chains, with the same result."""
        return job(self, start)


class Trainable(Density, Protocol):
    """The steps of optimisers, which are all that changes a model."""

    def adopt(self, params: Params) -> Params:
        """A copy of ``params`` in this back end's own layout."""

    def resting_features(self) -> Floats:
        """The features where all fields are zero."""

    def dense(self, gradient: Gradient) -> Params:
        """The gradient as arrays."""

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        """Add ``weight`` times ``gradient``, in place, to a gradient that this model returned."""

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        """θ ← θ − rate · (gradient + weight_decay · W)."""

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        """Take a centred Adam step, and update ``moments`` in place."""

    def scale_step(self, batch: Rows, rate: float) -> None:
        """Move any visible extras, such as standard deviations, up the likelihood of ``batch``."""


class Model(Trainable, Protocol):
    """An RBM. Its features are its hidden means, and its layers have their present extras.

    The conditional likelihoods need Bernoulli hidden units.
    """

    hidden: Layer

    def with_layers(self, params: Params, visible: Layer | None, hidden: Layer | None) -> "Model":
        """An RBM of other layers, on the same back end. None stands for Bernoulli units."""

    def hidden_means(self, visible: Rows) -> Floats:
        """The mean of h given v, for visible states or for their means."""

    def visible_means(self, hidden: Rows) -> Floats:
        """The mean of v given h."""

    def weighted_sums(self, visible: Rows) -> Floats:
        """v·W, which is the hidden fields less their biases."""

    def means_and_draws(
        self, visible: Rows, key: Key, *, approximate: bool = False
    ) -> tuple[Floats, Rows]:
        """The hidden means, as in `features`, and a draw of the hidden states."""

    def draw_hidden(self, visible: Rows, means: Floats, keys: Keys) -> Rows:
        """Hidden states given ``visible``, whose hidden ``means`` are known, by each row's key."""

    def pseudolikelihood_gradient(self, visible: Rows) -> Params:
        """The gradient of minus the mean pseudo-log-likelihood."""

    def block_pseudolikelihood(self, visible: Rows, blocks: Blocks) -> tuple[Floats, Params]:
        """Σ log p(a block | the other units) for each row, and the gradient of minus its mean."""

    def label_log_probabilities(self, visible: Rows) -> Floats:
        """log p(level | the other columns) of the last column, as rows × levels."""

    def label_gradient(self, visible: Rows, weight: float) -> Params:
        """``weight`` times the gradient of minus the mean log p(last column | the others)."""

    def shift_biases(self, visible: Floats, hidden: Floats) -> None:
        """Add to b and to c."""
