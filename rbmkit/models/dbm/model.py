"""The deep Boltzmann machine, as the RBM between its even and its odd layers.

Neighbouring layers alone are connected, so the even layers are independent given the odd ones, and
the other way round. Side by side, the even layers are that RBM's visible units. All of them but the
data's own are latent: they are missing in every row, whatever it holds for them.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import draw_bits
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import AdamStep, Base, Clamp, Gradient, Moments, WeightedRows
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.inference import clamping
from rbmkit.models.dbm.gradient import LatentBlock
from rbmkit.models.rbm.native import NativeModel
from rbmkit.units import Layer

# The sweeps that draw the latent units of a complete row, and that roughly sum them out.
LATENT_SWEEPS = 8
ROUGH_STEPS = 4
# Mean field leaves a row once no mean moves by this much. For a base it takes few steps.
MEAN_FIELD_TOLERANCE = 1e-3
MEAN_FIELD_STEPS = 100
BASE_STEPS = 8


def with_latents(layer: Layer, n_latent: int) -> Layer:
    """These columns, followed by so many Bernoulli units."""
    kinds = [*layer.kinds, *["bernoulli"] * n_latent]
    return Layer(kinds, [*layer.sizes, *[1] * n_latent], layer.stds, layer.ordinals.columns)


class LatentModel(NativeModel):
    """The weights of the last ``n_latent`` visible units take ``latent_gain`` times Adam's step."""

    n_latent = 0
    latent_gain = 1.0
    _block: LatentBlock | None = None

    @classmethod
    def of(cls, params: Params, kernels: Kernels, visible: Layer, n_latent: int) -> Self:
        model = cls(PaddedParams.of(params), kernels, visible)
        model.n_latent = n_latent
        return model

    def _alike(self, params: PaddedParams) -> Self:
        model = super()._alike(params)
        model.n_latent = self.n_latent
        model.latent_gain = self.latent_gain
        return model

    @property
    def n_observable(self) -> int:
        return self.visible.n_units - self.n_latent

    def with_latents_missing(self, rows: Rows) -> Floats:
        """Rows as floats, with NaN for the latent units. ``rows`` may end before those."""
        values = np.full((len(rows), self.visible.n_units), np.nan, np.float32)
        values[:, : self.n_observable] = self.visible.unpack(rows)[:, : self.n_observable]
        return values

    def _lacks_observable(self, rows: Rows) -> bool:
        return clamping.has_missing(rows[:, : self.n_observable])

    def mean_field(self, rows: Floats, rates: Floats, max_steps: int = MEAN_FIELD_STEPS) -> Floats:
        """The rows with their mean-field posterior means in the place of NaN.

        The even and the odd layers are updated in turn, so each step raises the variational bound.
        """
        is_free = np.isnan(rows)
        means = np.where(is_free, rates.astype(np.float32), rows)
        # The downward pass can leave out the observable units, if no row lacks any.
        first = self.n_observable if self.n_latent and not self._lacks_observable(rows) else 0
        W, b, c = self.params.arrays
        lower = self.with_layers(Params(W[first:], b[first:], c), None, None) if first else self
        moving = np.arange(len(rows))
        for _ in range(max_steps):
            old = means[moving]
            new = lower.visible_means(self.hidden_means(old))
            new = new if first else np.where(is_free[moving], new, old)
            means[moving, first:] = new
            moving = moving[abs(new - old[:, first:]).max(axis=1) > MEAN_FIELD_TOLERANCE]
            if not len(moving):
                break
        return means

    def draw_latents(self, rows: Rows, rates: Floats, n_sweeps: int, keys: Keys) -> Rows:
        """Run clamped chains on rows that lack only their latent units, from ``rates``."""
        is_latent = np.arange(self.visible.n_units) >= self.n_observable
        free = bits.pack(is_latent[None])
        first_rates = np.broadcast_to(np.float32(rates * is_latent), (len(rows), len(rates)))
        latents = draw_bits(first_rates, keys)
        if bits.are_packed(rows):
            start = (rows & ~free) | latents
        else:
            start = np.where(is_latent, self.visible.unpack(latents), rows)
        clamp = Clamp(free.repeat(len(rows), axis=0), keys)
        return self.gibbs(start, n_sweeps, 0, clamp=clamp, approximate=True)

    def completed(self, rows: Rows, rates: Floats, key: Key, n_sweeps: int = LATENT_SWEEPS) -> Rows:
        if self._lacks_observable(rows):
            marked = self.with_latents_missing(rows)
            return clamping.fill_missing(self, marked, rates, key, self.n_latent)
        rows = rows if bits.are_packed(rows) else self.visible.pack(rows)
        keys = row_keys(fold(key, clamping.FILLING), len(rows))
        return self.draw_latents(rows, rates, n_sweeps, keys) if self.n_latent else rows

    def rough_log_masses(self, rows: Rows, rates: Floats, key: Key) -> Floats:
        n_steps = clamping.ROUGH_STEPS if self._lacks_observable(rows) else ROUGH_STEPS
        return clamping.rough_log_masses(self, self.with_latents_missing(rows), rates, key, n_steps)

    def row_bases(self, filled: Floats, rates: Floats, weighs: bool) -> Base:
        """For annealing that ``weighs``, the latent units have each row's mean-field posterior."""
        if not (weighs and self.n_latent):
            return super().row_bases(filled, rates, weighs)
        filled = self.mean_field(self.with_latents_missing(filled), rates, BASE_STEPS)
        base = super().row_bases(filled, rates, weighs)
        limit = clamping.MIN_BASE_MEAN
        means = filled[:, self.n_observable :].clip(limit, 1 - limit)
        bias = np.tile(base.visible_bias.astype(np.float32), (len(filled), 1))
        bias[:, self.n_observable :] = np.log(means / (1 - means))
        return replace(base, visible_bias=bias)

    def latent_gradient(self, gradient: WeightedRows, odd: Bits) -> Gradient:
        """The same gradient with less noise, given a draw of the odd layers for each row."""
        if not self.n_latent:
            return gradient
        rows = gradient.rows
        is_observable = np.arange(self.visible.n_units) < self.n_observable
        rows = (
            rows & bits.pack(is_observable[None]) if bits.are_packed(rows) else rows * is_observable
        )
        total = self.reused_dense(replace(gradient, rows=rows))
        self._block = self._block or LatentBlock(self.n_latent, self.params.n_hidden)
        self._block.set_gradient(self.kernels, self.params, total, odd, gradient.weights)
        return total

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        gains = np.ones(self.visible.n_units, np.float32)
        gains[self.n_observable :] = self.latent_gain
        super().adam_step(gradient, moments, replace(step, row_gains=gains))
