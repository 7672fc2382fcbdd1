"""The fully visible Boltzmann machine with dense couplings. `reference` has its sweep in NumPy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends._kernels import Direction, Kernels, Trainer
from rbmkit.backends.chains import column_records
from rbmkit.backends.native import SLICE_WORK
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_vector
from rbmkit.backends.protocols import AdamStep, Base, ChainRun, Gradient, Moments, Trainable
from rbmkit.backends.training import TrainingPlan
from rbmkit.backends.weights import KernelWeights
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows, slices
from rbmkit.core.params import Floats
from rbmkit.inference.sampling import ChainSeeds
from rbmkit.models.boltzmann.coupled import CoupledUnits
from rbmkit.models.boltzmann.exclusive import runs_in_couplings
from rbmkit.units import Layer

Pairs = NDArray[np.bool_]
# Rows are taken in slices whose fields have about this many units, and at least this many rows.
SLICE_CELLS = 2**22
MIN_SLICE_ROWS = 256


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


class PairwiseModel(KernelWeights, CoupledUnits, Trainable):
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

    def coupled_fields(self, visible: Rows) -> Floats:
        return self._fields(visible)[:, : self._n_visible]

    def _coupled_energy(self, visible: Rows) -> Floats:
        energies = np.empty(len(visible))
        for part in self._slices(len(visible)):
            terms = self.coupled_fields(visible[part]) + self.params.visible_bias
            terms *= self.visible.unpack(visible[part])
            energies[part] = -terms.sum(axis=1, dtype=np.float64) / 2
        return energies

    def resting_features(self) -> Floats:
        return self.visible.means(np.zeros(self._n_visible))

    def mean_field_step(self, visible: Rows) -> Floats:
        return self._conditionals(visible, None, None)[:, : self._n_visible]

    def effective_couplings(self, seeds: ChainSeeds | None) -> Floats:
        return np.asarray(self._couplings.weights)

    def base_around(self, means: Floats) -> Base:
        # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
        fields = self.params.visible_bias + np.einsum("ij,j->i", self.params.weights, means)
        return Base(fields, self.visible)

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        states = run.start.copy()
        log_weights = np.zeros(len(states))
        bases = gaps = None
        if base := run.base:
            bases = padded_vector(base.visible_bias, 0), padded_vector(base.hidden_bias)
            gaps = self._gaps(states, base)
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

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        """A coupling's two entries take the same step, up to rounding. J's columns have no bias."""
        offsets = np.append(step.visible_offset, step.hidden_offset[self._n_visible :])
        super().adam_step(gradient, moments, replace(step, hidden_offset=offsets))
        for params in self.params, moments.average:
            params.hidden_bias[: self._n_visible] = 0

    def trainer(self, plan: TrainingPlan) -> Trainer:
        columns = self._groups, self._sweep, self._bits
        return Trainer(self.kernels, self.params.up, plan, *columns, self.connections)

    def scale_step(self, batch: Rows, rate: float) -> None:
        """Discrete units have no scales."""
