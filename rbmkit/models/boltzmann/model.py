"""The fully visible Boltzmann machine, on the native kernels. `reference` has its sweep in NumPy.

Its energy is F(v) = −b·v − v·J v / 2, with J symmetric and zero within a column. A unit's field is
b + J v. The gradient of −F by a coupling is v ⊗ v, so a row's features are its own units.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends import sums
from rbmkit.backends._kernels import Direction, Kernels
from rbmkit.backends.chains import column_records
from rbmkit.backends.native import SLICE_WORK
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_vector
from rbmkit.backends.protocols import (
    AdamStep,
    Base,
    ChainRun,
    Density,
    Gradient,
    Moments,
    Trainable,
    WeightedRows,
)
from rbmkit.backends.weights import KernelWeights
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows, slices
from rbmkit.core.keys import Key, Keys, fold, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.inference import clamping
from rbmkit.inference.log_z.modes import near_and_opposite
from rbmkit.inference.sampling import ChainSeeds, of_every_density, scattered_states
from rbmkit.models.boltzmann.exclusive import runs_in_couplings
from rbmkit.models.rbm.native import native_model
from rbmkit.units import Layer

Pairs = NDArray[np.bool_]
# Rows are taken in slices whose fields have about this many units, and at least this many rows.
SLICE_CELLS = 2**22
MIN_SLICE_ROWS = 256


def pairwise_params(couplings: Floats, bias: Floats) -> Params:
    """The kernels expect a bias for the columns of every matrix. Here it stays zero."""
    return Params(couplings, bias, np.zeros(len(bias), np.float32))


def between_columns(layer: Layer) -> Pairs:
    """For each pair of units, whether they belong to different columns."""
    owners = np.repeat(np.arange(len(layer.sizes)), layer.sizes)
    return np.not_equal.outer(owners, owners)


@lru_cache(maxsize=4)
def _tables(layer: Layer) -> tuple[NDArray[Any], NDArray[Any], Bits]:
    """The records of all columns and of the groups, and a mask of the bits."""
    columns = column_records(layer)
    groups = columns[layer.columns_of("categorical")]
    return columns, groups, bits.pack(layer.units_of("bernoulli")[None])


class PairwiseModel(KernelWeights, Trainable):
    """Its layer must be discrete. Training needs `connections` to keep J's zeros."""

    params: PaddedParams

    def __init__(self, params: PaddedParams, kernels: Kernels, visible: Layer | None) -> None:
        super().__init__(params, kernels)
        self.visible = visible or Layer.binary(params.n_visible)
        self._columns, self._groups, self._bits = _tables(self.visible)

    def _alike(self, params: PaddedParams) -> Self:
        return type(self)(params, self.kernels, self.visible)

    @property
    def _couplings(self) -> PaddedParams:
        """J and b."""
        return self.params

    @property
    def _hidden_directions(self) -> tuple[Direction, Direction] | tuple[None, None]:
        return None, None

    @cached_property
    def _sweep(self) -> NDArray[Any]:
        """The records of the columns, with one for each run of exclusive bits before its own."""
        runs = runs_in_couplings(self._couplings.weights, self.visible)
        places = np.searchsorted(self.visible.starts, [run.start for run in runs])
        records = self._columns[places]
        records["f2"] = [run.stop - run.start for run in runs]
        return np.insert(self._columns, places, records)

    def _slices(self, n_rows: int) -> Iterator[slice]:
        return slices(n_rows, max(SLICE_CELLS // self._n_visible, MIN_SLICE_ROWS))

    def _fields(self, rows: Rows) -> Floats:
        """b + J v, padded."""
        fields = padded_matrix(len(rows), self._n_visible)
        fields[:, : self._n_visible] = self.params.visible_bias
        self._add_product(fields, rows, self._couplings.matrix, self._n_visible)
        return fields

    def _conditionals(self, given: Rows, states: Bits | None, values: Floats | None) -> Floats:
        """Each unit's probability given the other columns, less ``states``; padded."""
        fields = self._fields(given)
        n_units = self._n_visible
        self.kernels.condition_pairwise(fields, n_units, self._groups, self._bits, states, values)
        return fields

    def free_energy(self, visible: Rows) -> Floats:
        energies = np.empty(len(visible))
        for part in self._slices(len(visible)):
            terms = self._fields(visible[part])[:, : self._n_visible] + self.params.visible_bias
            terms *= self.visible.unpack(visible[part])
            energies[part] = -terms.sum(axis=1, dtype=np.float64) / 2
        return energies

    def features(self, visible: Rows, *, approximate: bool = False) -> Floats:
        return self.visible.unpack(visible)

    def resting_features(self) -> Floats:
        return self.visible.means(np.zeros(self._n_visible))

    def features_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        return self.features(visible), self.free_energy(visible)

    def mean_fields(self, visible: Rows) -> Floats:
        return self._fields(visible)[:, : self._n_visible]

    def mean_field_step(self, visible: Rows) -> Floats:
        return self._conditionals(visible, None, None)[:, : self._n_visible]

    def conditional_means(self, visible: Rows, keys: Keys) -> Floats:
        return self.mean_field_step(visible)

    def joint(self) -> "PairwiseModel":
        """The same model, with any hidden units as further columns."""
        return self

    def effective_couplings(self, seeds: ChainSeeds | None) -> Floats:
        """The mean second derivative of −F, over rows near the data."""
        return np.asarray(self._couplings.weights)

    def exact_log_z(self) -> float:
        return sums.log_z(self)

    def count_exact_terms(self) -> int:
        return sums.TERM_COST * sums.count_terms(self)

    def independent(self, visible_bias: Floats) -> Density:
        """An RBM with one idle unit holds no square matrix of zeros."""
        params = Params(np.zeros((self._n_visible, 1)), visible_bias, np.zeros(1))
        return native_model(params, self.kernels, self.visible)

    def completed(self, rows: Rows, rates: Floats, key: Key) -> Rows:
        return clamping.fill_missing(self, rows, rates, key)

    def rough_log_masses(self, rows: Rows, rates: Floats, key: Key) -> Floats:
        return clamping.rough_log_masses(self, rows, rates, key)

    def base_near(self, visible_bias: Floats, chains: Rows) -> Base:
        return Base(visible_bias, self.visible)

    def base_around(self, means: Floats) -> Base:
        # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
        fields = self.params.visible_bias + np.einsum("ij,j->i", self.params.weights, means)
        return Base(fields, self.visible)

    def row_bases(self, filled: Floats, rates: Floats, weighs: bool) -> Base:
        return Base(self.visible.fields(rates), self.visible)

    def varied_starts(self, n_chains: int, key: Key) -> Rows:
        """Half are drawn directly, and half in the fields of random bits."""
        direct = scattered_states(self, n_chains - n_chains // 2, fold(key, 0))
        patterns = of_every_density(n_chains // 2, self._n_visible, fold(key, 1))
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

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        states = run.start.copy()
        log_weights = np.zeros(len(states))
        bases = gaps = None
        if base := run.base:
            bases = padded_vector(base.visible_bias, 0), padded_vector(base.hidden_bias)
            linear = self.product(states, base.visible_bias[:, None])[:, 0]
            gaps = -PairwiseModel.free_energy(self, states) - linear
        up, down = self._hidden_directions
        work = len(states) * len(self._columns) * self._n_columns
        for steps in slices(run.n_steps if len(states) else 0, SLICE_WORK // max(work, 1) + 1):
            self.kernels.run_pairwise_chains(
                self._couplings.up, up, down, self._sweep, self._bits, run, states,
                steps.start, steps.stop - steps.start, bases, gaps, log_weights,
            )  # fmt: skip
        return states, log_weights

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        values = np.empty(len(visible))
        for part in self._slices(len(visible)):
            self._conditionals(visible[part], visible[part], values[part])
        return values

    def pseudolikelihood_loss(
        self, rows: Bits, weights: Floats, centres: Floats
    ) -> tuple[float, PaddedParams, Floats]:
        """−Σ weights · pseudo-log-likelihood, and its gradients by J and by β, in reused memory.

        The fields are β + J (v − ``centres``). A coupling's gradient is the sum of its two entries.
        """
        total = self._scratch_gradient = self._scratch_gradient or self._zero_gradient()
        total.hidden_bias.fill(0)
        values = np.empty(len(rows))
        for part in self._slices(len(rows)):
            residuals = self._conditionals(rows[part], rows[part], values[part])
            term = WeightedRows(rows[part], residuals[:, : self._n_visible].copy(), weights[part])
            self._add_rows(total, term, keep=bool(part.start), scale=1)
        by_bias = padded_vector(total.hidden_bias, 0)[None]
        self._add_product(total.matrix, -centres[:, None], by_bias, self._n_visible)
        return -float(np.einsum("r,r->", values, weights)), total, total.hidden_bias

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        """A coupling's two entries take the same step, up to rounding. J's columns have no bias."""
        offsets = np.append(step.visible_offset, step.hidden_offset[self._n_visible :])
        super().adam_step(gradient, moments, replace(step, hidden_offset=offsets))
        for params in self.params, moments.average:
            params.hidden_bias[: self._n_visible] = 0

    def scale_step(self, batch: Rows, rate: float) -> None:
        """Discrete units have no scales."""


class Triangle:
    """Moves the couplings that ``pairs`` marks, above the diagonal, between matrix and vector."""

    def __init__(self, model: PairwiseModel, pairs: Pairs) -> None:
        self._model = model
        zeros = np.zeros(len(pairs))
        self._scratch = PaddedParams(padded_matrix(*pairs.shape), Params(zeros, zeros, zeros))
        self._mask = np.zeros(self._scratch.matrix.shape, bool)
        self._mask[:, : len(pairs)] = pairs

    def upper(self) -> Floats:
        return self._model.params.matrix[self._mask]

    def folded(self, params: PaddedParams) -> Floats:
        """The sum of each marked entry and its mirror image."""
        self._model.kernels.transpose(params.up, self._scratch.up)
        self._scratch.matrix += params.matrix
        return self._scratch.matrix[self._mask]

    def set_couplings(self, values: Floats) -> None:
        """All other couplings become zero."""
        upper = self._scratch
        params = self._model.params
        upper.matrix.fill(0)
        upper.matrix[self._mask] = values
        self._model.kernels.transpose(upper.up, params.up)
        params.weights[...] += upper.weights
