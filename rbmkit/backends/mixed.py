"""The native back end for visible layers that have categorical or Gaussian columns."""

from typing import Any, Self

import numpy as np

from rbmkit.backends import sums
from rbmkit.backends._kernels import Kernels, UnitTypes
from rbmkit.backends.native import Chains, NativeModel, choose_kernels
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_vector
from rbmkit.backends.protocols import Clamp, WeightedRows
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer, gaussian

# `column_levels` of `kernels/kernels.h`.
COLUMN_LEVELS = np.dtype(
    [(name, "u4") for name in ("first_unit", "n_units", "n_levels", "is_real")]
    + [("first_value", "f4")]
)
# The columns are dealt into this many tasks, whatever the threads, as the shares affect rounding.
MAX_SHARES = 8
MAX_LEVELS = 2**16
# The terms of the pseudolikelihood between two looks for Ctrl-C.
SLICE_TERMS, MAX_SLICE_ROWS = 2**28, 256


class MixedModel(NativeModel):
    """The weights and the hidden layer work as for Bernoulli units, on `Layer.inputs`."""

    def __init__(self, params: PaddedParams, kernels: Kernels, units: Layer) -> None:
        super().__init__(params, kernels)
        self._units = units.with_extras(params.visible_extras)
        groups = np.column_stack([units.starts, units.starts + units.sizes])
        self._types = UnitTypes(
            groups[units.columns_of("categorical")].astype(np.uint32).ravel(),
            units.reals.astype(np.uint32),
            bits.pack(units.units_of("bernoulli")[None]),
            units.n_units,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_model, (self.params, self.kernels.n_threads, self._units)

    def _twin(self, params: PaddedParams, kernels: Kernels) -> Self:
        return type(self)(params, kernels, self._units)

    @property
    def visible(self) -> Layer:
        return self._units

    def hidden_means(self, visible: Rows) -> Floats:
        return super().hidden_means(self._units.inputs(visible))

    def _visible_fields(self, hidden_values: Rows) -> Floats:
        return self.params.visible_bias + self.product(hidden_values, self.params.weights.T)

    def visible_means(self, hidden: Rows) -> Floats:
        values = bits.unpack(hidden, self._n_hidden) if bits.are_packed(hidden) else hidden
        return self._units.means(self._visible_fields(values))

    def free_energy(self, visible: Rows) -> Floats:
        return super().free_energy(self._units.inputs(visible)) + self._units.energy(visible)

    def means_and_draws(self, visible: Rows, key: Key) -> tuple[Floats, Rows]:
        return super().means_and_draws(self._units.inputs(visible), key)

    def means_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        means, energy = super().means_and_free_energy(self._units.inputs(visible))
        return means, energy + self._units.energy(visible)

    def _chains(self, start: Rows, from_hidden: bool, clamp: Clamp | None) -> Chains:
        units, values = self._units, None
        if len(units.reals):
            values = np.zeros((len(start), units.n_units), np.float32)
            if not from_hidden:
                values[:, units.reals] = units.inputs(start)[:, units.reals]
                start = bits.pack((start != 0) & ~units.is_continuous)
        chains = super()._chains(start, from_hidden, clamp)
        chains.values, chains.types = values, self._types
        return chains

    def _states(self, chains: Chains) -> Rows:
        if chains.values is None:
            return chains.visible
        return self._units.outputs(chains.values) + self._units.unpack(chains.visible)

    def _column_levels(self, columns: slice) -> Any:
        units, levels = self._units, self._units.levels(self.params)
        if not levels.counts.max() <= MAX_LEVELS:
            raise ValueError(
                f"Column {levels.counts.argmax()} has weights too large to sum over, as after "
                "training has diverged. Lower learning_rate, or leave it at 'auto'."
            )
        parts = units.starts, units.sizes, levels.counts, units.is_continuous[units.starts]
        records = np.empty(len(units.sizes), COLUMN_LEVELS)
        for name, part in zip(
            COLUMN_LEVELS.names or (), [*parts, levels.first_values], strict=True
        ):
            records[name] = part
        return records[columns]

    def conditionals(
        self,
        visible: Rows,
        columns: slice = slice(None),
        gradient: PaddedParams | None = None,
        weight: float = 1.0,
    ) -> tuple[Floats, Floats]:
        """Σ log p(column | all others) over ``columns``, and the last one's log chances.

        ``weight`` times the gradient of minus the mean of the former is added to ``gradient``.
        """
        units, levels = self._units, self._column_levels(columns)
        n_shares, most = min(len(levels), MAX_SHARES), int(levels["n_levels"].max())
        size = min(
            SLICE_TERMS // (int(levels["n_levels"].sum()) * self._n_hidden) + 1, MAX_SLICE_ROWS
        )
        totals, last = np.empty(len(visible)), np.empty((len(visible), levels["n_levels"][-1]))
        for start in range(0, len(visible), size):
            rows = visible[start : start + size]
            inputs = np.ascontiguousarray(units.inputs(units.unpack(rows)))
            fields = np.tile(padded_vector(self.params.hidden_bias), (len(rows), 1))
            self._add_product(fields, inputs, self.params.matrix, self._n_hidden)
            values, chances = np.empty((n_shares, len(rows))), np.empty((n_shares, len(rows), most))
            shifts = padded_matrix(n_shares * len(rows), self._n_hidden)
            self.kernels.condition_columns(
                self.params.up, inputs, fields, levels, values, chances,
                gradient.up if gradient else None, shifts, weight / len(visible),
            )  # fmt: skip
            totals[start : start + size] = values.sum(axis=0)
            last[start : start + size] = chances[-1, :, : last.shape[1]]
            if gradient:
                shift = shifts.reshape(n_shares, len(rows), -1)[..., : self._n_hidden].sum(axis=0)
                self._add_hidden_shifts(gradient, rows, shift, weight / len(visible))
        return totals, last

    def _add_hidden_shifts(
        self, total: PaddedParams, rows: Rows, shifts: Floats, scale: float
    ) -> None:
        visible_bias = total.visible_bias.copy()
        self.add_rows(total, WeightedRows(rows, shifts, np.ones(len(rows))), keep=1, scale=scale)
        total.visible_bias[...] = visible_bias

    def pseudo_log_likelihood(self, visible: Rows) -> Floats:
        # The kernel's densities are those of the inputs.
        return self.conditionals(visible)[0] - float(self._units.log_widths.sum())

    def pseudolikelihood_gradient(self, visible: Rows) -> Params:
        gradient = PaddedParams.zero_gradient(self._n_visible, self._n_hidden)
        self.conditionals(visible, gradient=gradient)
        return gradient

    def label_log_probabilities(self, visible: Rows) -> Floats:
        return self.conditionals(visible, slice(-1, None))[1]

    def label_gradient(self, visible: Rows, weight: float) -> Params:
        gradient = PaddedParams.zero_gradient(self._n_visible, self._n_hidden)
        if weight:
            self.conditionals(visible, slice(-1, None), gradient, weight)
        return gradient

    def exact_log_z(self) -> float:
        over_missing, over_hidden = sums.count_terms(self)
        method = sums.over_missing if over_missing < over_hidden else sums.over_hidden
        return float(method(self, np.full((1, self._n_visible), np.nan, np.float32)).log_masses[0])

    def scale_step(self, batch: Rows, rate: float) -> None:
        if not len(reals := self._units.reals):
            return
        W, b, _ = self.params.arrays
        fields = b[reals] + self.product(self.hidden_means(batch), W[reals].T)
        slopes = gaussian.scale_slopes(self._units.inputs(batch)[:, reals], fields)
        log_scales = self.params.visible_extras["gaussian"]
        log_scales[:] = np.clip(log_scales - rate * slopes, *gaussian.LOG_SCALES)
        self._units = self._units.with_extras(self.params.visible_extras)


def _restore_model(params: PaddedParams, n_threads: int, units: Layer) -> MixedModel:
    return MixedModel(params, choose_kernels(n_threads), units)
