"""Noise-contrastive estimation (Gutmann & Hyvärinen, 2010).

A logistic classifier tells data from k times as much noise q, by the logit

    G(v) = −F(v) − a − log(k · q(v)),

where a is a learned log-normaliser. With n data rows, the loss is

    [Σ_data softplus(−G) + Σ_noise softplus(G)] / n.

The normaliser is a parameter of the classifier and no estimate of log Z: scores never use it.
"""

from dataclasses import dataclass
from math import log

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from rbmkit.backends.interface import Gradient, Model, WeightedRows
from rbmkit.bits import Bits
from rbmkit.data import Data
from rbmkit.keys import Key, fold
from rbmkit.params import Floats, Params
from rbmkit.sampling import draw_independent


@dataclass(frozen=True, eq=False)
class NceState:
    """The noise is itself an RBM, with chains that sample it.

    q need not be normalised, as its log Z only shifts the normaliser: ``log_normalizer`` is
    a − log Z of the noise, from the last batch.
    """

    noise: Model
    chains: Bits
    age: int = 0
    log_normalizer: float = 0.0


@dataclass(frozen=True)
class NoiseContrastiveEstimation:
    """NCE against independent units, or against a frozen and often renewed copy of the model.

    On hard data, independent noise is so easy to tell apart that the gradient dies.
    """

    adaptive: bool
    n_steps: int
    n_noise: int

    RENEWAL_PERIOD = 2

    def init(self, model: Model, data: Data, key: Key) -> NceState:
        rates = data.base_rates
        independent = Params(np.zeros((len(rates), 1)), logit(rates), np.zeros(1))
        noise = model.with_params(model.params if self.adaptive else independent)
        return NceState(noise, draw_independent(rates, self.n_noise, key))

    def step(
        self, model: Model, batch: Bits, state: NceState, key: Key
    ) -> tuple[Gradient, NceState]:
        noise, age = state.noise, state.age
        if self.adaptive and age >= self.RENEWAL_PERIOD:
            noise, age = model.with_params(model.params), 0
        chains = noise.gibbs(state.chains, self.n_steps if self.adaptive else 1, fold(key, 0))
        gradient, log_normalizer = nce_gradient(model, noise, batch, chains)
        return gradient, NceState(noise, chains, age + 1, log_normalizer)


def nce_gradient(model: Model, noise: Model, batch: Bits, samples: Bits) -> tuple[Gradient, float]:
    """The loss's gradient at the best normaliser for these rows, and that normaliser."""
    rows, n_data = np.concatenate([batch, samples]), len(batch)
    means, energy = model.means_and_free_energy(rows)
    logits = noise.free_energy(rows) - energy - log(len(samples) / n_data)
    log_normalizer = _best_normalizer(logits, n_data)
    is_data = np.arange(len(rows)) < n_data
    weights = (is_data - expit(logits - log_normalizer)) / n_data
    return WeightedRows(rows, means, weights), log_normalizer


def _best_normalizer(logits: Floats, n_data: int) -> float:
    """The loss is least where the classifier expects as many data rows as there are."""
    if not np.isfinite(logits).all():
        return np.nan
    # Relative to the logits too, or rounding would swallow it in a diverged model.
    margin = log(len(logits)) + 1 + 1e-9 * abs(logits).max()
    bracket = logits.min() - margin, logits.max() + margin
    return float(
        brentq(lambda a: expit(logits - a).sum() - n_data, *bracket, xtol=1e-7, disp=False)
    )
