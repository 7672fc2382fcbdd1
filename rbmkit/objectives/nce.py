"""Noise-contrastive estimation (Gutmann & Hyvärinen, 2010).

A logistic classifier tells data from k times as much noise q, by the logit

    G(v) = −F(v) − a − log(k · q(v)),

where a is a learned log-normaliser. With n data rows, the loss is

    [Σ_data softplus(−G) + Σ_noise softplus(G)] / n.

The normaliser is a parameter of the classifier and no estimate of log Z: scores never use it.
"""

from dataclasses import dataclass
from math import log
from typing import Protocol, cast

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from rbmkit.backends.protocols import Density, Gradient, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.inference.sampling import draw_independent
from rbmkit.inference.trajectory import Trajectory, exchange, first_chains
from rbmkit.objectives.protocol import with_restarts

# The overlap is a running mean over about this many updates. Below the minimum, the classifier is
# unsure of less than one row in a batch, and the gradient vanishes.
OVERLAP_WINDOW = 50
MIN_OVERLAP = 0.01


class Noise(Protocol):
    """The noise distribution q: its free energy and a Markov chain for it. Any `Density` will do.

    q need not be normalised, as its log Z only shifts the normaliser.
    """

    def free_energy(self, visible: Rows) -> Floats: ...

    def gibbs(self, start: Rows, n_steps: int, key: Key) -> Rows: ...


class FixedNoise(Protocol):
    """Noise that stays the same throughout training."""

    def start(self, model: Density, data: Batches, n_chains: int, key: Key) -> tuple[Noise, Rows]:
        """Return the noise distribution and ``n_chains`` initial samples of it."""


@dataclass(frozen=True)
class IndependentNoise:
    """Independent visible units with the data's means."""

    def start(self, model: Density, data: Batches, n_chains: int, key: Key) -> tuple[Noise, Rows]:
        bias = model.visible.fields(data.base_rates)
        return model.independent(bias), draw_independent(model, bias, n_chains, key)


@dataclass(frozen=True, eq=False)
class NceState:
    """The noise, its persistent chains, and its ``age`` in updates.

    ``log_normalizer`` is a minus the log Z of the noise, from the last batch. ``overlap`` is the
    classifier's error rate, as a fraction of that of guessing.
    """

    noise: Noise
    chains: Rows
    age: int = 0
    log_normalizer: float = 0.0
    overlap: float = 1.0
    trajectory: Trajectory | None = None


@dataclass(frozen=True)
class NoiseContrastiveEstimation:
    """NCE against ``fixed`` noise or, if that is None, against a frozen copy of the model.

    On hard data, fixed noise is so easy to tell from the data that the gradient vanishes. The copy
    is renewed every ``RENEWAL_PERIOD`` updates.
    """

    fixed: FixedNoise | None
    n_steps: int
    n_noise: int
    has_missing: bool = False
    follows_trajectory: bool = False

    RENEWAL_PERIOD = 2

    @property
    def needs_binary_visible(self) -> bool:
        return not isinstance(self.fixed, IndependentNoise | None)

    def init(self, model: Density, data: Batches, key: Key) -> NceState:
        if self.fixed:
            return NceState(*self.fixed.start(model, data, self.n_noise, key))
        chains = draw_independent(model, model.visible.fields(data.base_rates), self.n_noise, key)
        return NceState(model.with_params(model.params), chains)

    def init_at(self, model: Density, start: Trajectory, key: Key) -> NceState:
        chains = first_chains(start, self.n_noise, key)
        return NceState(model.with_params(model.params), chains, trajectory=start)

    def step(
        self, model: Density, batch: Rows, state: NceState, key: Key
    ) -> tuple[Gradient, NceState]:
        noise = state.noise
        age = state.age
        if not self.fixed and age >= self.RENEWAL_PERIOD:
            noise = model.with_params(model.params)
            age = 0
        chains = state.chains
        path = state.trajectory
        if path:
            chains, path = exchange(path, cast("Density", noise), chains, batch, fold(key, 1))
        chains = noise.gibbs(chains, self.n_steps, fold(key, 0))
        gradient, log_normalizer = nce_gradient(model, noise, batch, chains)
        error = float(gradient.weights[: len(batch)].sum()) * (1 + len(batch) / len(chains))
        overlap = state.overlap + (error - state.overlap) / OVERLAP_WINDOW
        if self.has_missing and not (self.fixed or path):
            chains = with_restarts(chains, batch, key)
        return gradient, NceState(noise, chains, age + 1, log_normalizer, overlap, path)


def nce_gradient(
    model: Density, noise: Noise, batch: Rows, samples: Rows
) -> tuple[WeightedRows, float]:
    """The gradient of the loss at the best normaliser for these rows, and that normaliser."""
    rows = np.concatenate([batch, samples])
    n_data = len(batch)
    means, energy = model.features_and_free_energy(rows)
    logits = noise.free_energy(rows) - energy - log(len(samples) / n_data)
    log_normalizer = _best_normalizer(logits, n_data)
    is_data = np.arange(len(rows)) < n_data
    weights = (is_data - expit(logits - log_normalizer)) / n_data
    return WeightedRows(rows, means, weights), log_normalizer


def _best_normalizer(logits: Floats, n_data: int) -> float:
    """The loss is smallest where the classifier expects as many data rows as there are."""
    if not np.isfinite(logits).all():
        return np.nan
    # The margin grows with the logits, or rounding would swallow it in a diverged model.
    margin = log(len(logits)) + 1 + 1e-9 * abs(logits).max()
    bracket = logits.min() - margin, logits.max() + margin
    root = brentq(lambda a: expit(logits - a).sum() - n_data, *bracket, xtol=1e-7, disp=False)
    return float(root)
