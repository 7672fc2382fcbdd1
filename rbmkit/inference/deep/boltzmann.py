"""Inference on a deep Boltzmann machine, as an RBM whose last visible units are latent.

log Z and the samples are that RBM's. A row's likelihood sums the latent units out, as it does
missing values.
"""

from dataclasses import dataclass, replace

import numpy as np

from rbmkit.backends import sums
from rbmkit.backends.sums import Query, Side
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.inference.cache import Inference
from rbmkit.inference.clamping import mean_field, with_latents_missing
from rbmkit.inference.conditionals import LOOSE_TOLERANCE, Answer, Posterior


@dataclass(frozen=True, eq=False)
class LatentPosterior(Posterior):
    """Takes and gives rows of the observable units alone."""

    def ask(self, rows: Floats, query: Query = sums.MASS) -> Answer:
        answer, n_units = self._ask_of_all(rows, query), self.model.visible.n_observable
        means = answer.means[:, :n_units] if query.means_of == "visible" else answer.means
        return replace(answer, means=means, draws=answer.draws[..., :n_units])

    def _ask_of_all(self, rows: Floats, query: Query) -> Answer:
        return super().ask(with_latents_missing(self.model.visible, rows), query)

    def layer_means(self, rows: Floats, side: Side) -> Floats:
        """The means of the even or the odd layers: exact if that is cheap, else by mean field."""
        marked = with_latents_missing(self.model.visible, rows)
        means = mean_field(self.model, marked, self.rates)
        means = means if side == "visible" else self.model.hidden_means(means)
        if (is_exact := self.can_enumerate(marked)).any():
            means[is_exact] = self._ask_of_all(rows[is_exact], Query(side)).means
        return means


@dataclass(frozen=True, eq=False)
class BoltzmannInference(Inference):
    has_hidden_sums = True

    def posterior(self, tolerance: float = LOOSE_TOLERANCE) -> LatentPosterior:
        return LatentPosterior(**vars(super().posterior(tolerance)))

    def observable(self, rows: Rows, key: Key) -> Floats:
        return super().observable(rows, key)[:, : self.model.visible.n_observable]

    def log_mass_bounds(self, rows: Floats) -> Floats:
        """The mean-field bound of Salakhutdinov & Hinton (2009) on each row's log mass.

        −F at the means of the even layers is the best that any independent odd units can add.
        """
        layer = self.model.visible
        marked = with_latents_missing(layer, rows)
        means = mean_field(self.model, marked, self.posterior().rates)
        entropy = layer.entropy(means.astype(np.float64), np.isnan(marked))
        return entropy - self.model.free_energy(means)
