"""The RBM on the vectorised, threaded kernels. `reference` has the same as plain equations."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import Any, Self, cast

import numpy as np
from scipy.special import logsumexp

from rbmkit.backends._kernels import TABULATED_INPUTS, Direction, FixedModel, Kernels, Trainer
from rbmkit.backends.chains import column_records, drelu_shapes, layer_states, rows_of, type_table
from rbmkit.backends.native import SLICE_WORK, UNIT_COST, choose_kernels, draw_bits
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_vector
from rbmkit.backends.protocols import ChainJob, ChainRun, Model, WeightedRows
from rbmkit.backends.training import TrainingPlan
from rbmkit.backends.weights import KernelWeights, contiguous
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows, slices
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, Keys, row_keys
from rbmkit.core.params import Floats, Params
from rbmkit.models.rbm.drelu import DreluFields
from rbmkit.models.rbm.model import BaseModel
from rbmkit.models.rbm.rounding import (
    fixed_model,
    is_accurate,
    model_size,
    pays_to_round,
)
from rbmkit.units import Layer
from rbmkit.units.drelu import DoubleRelu

# A slice of chains has at most `REFRESH_STEPS` sweeps (see `kernels/kernels.h`), and the work
# decides its number of chains within these bounds.
SLICE_STEPS = 32
MIN_SLICE_CHAINS = 32
MAX_SLICE_CHAINS = 1024
# The same for conditional likelihoods, in softplus terms and in rows.
SLICE_TERMS = 2**28
MAX_SLICE_ROWS = 256
# A transposed copy of this many weights or more pushes the original out of the cache. For a few
# sweeps it is then quicker to transpose each block as it is needed.
CACHED_WEIGHTS = 2**17
MAX_STEPS_WITHOUT_COPY = 4
# What one factor of the pseudolikelihood costs, in weights visited.
FLIP_COST = 8
# Less work than this is done sooner than it could be sent to a cluster.
MIN_DISTRIBUTED_WORK = 2_000_000_000
# Exact sums: values of the high bits per task, and softplus terms per slice.
ENUMERATION_BLOCK = 16
ENUMERATION_SLICE = 2**27
# Columns are split among this many tasks whatever the threads, as the split affects rounding.
MAX_COLUMN_TASKS = 8
MAX_LEVELS = 2**16


class NativeModel(KernelWeights, BaseModel):
    """`Model` in float32, on the kernels. Make one with `native_model`.

    Bernoulli layers have kernels for everything. For other types the kernels sum the fields and
    run the chains, and `Layer` takes the means and cumulants. The model alone owns the transposed
    weights and the rounded ones, and renews them when they are next needed after a step.
    """

    params: PaddedParams
    # On a Dask client, the function that splits chains among workers.
    distribute: Callable[[ChainJob, Rows], tuple[Rows, Floats]] | None = None
    # On a worker, the index of its first chain, so that each chain keeps its random numbers.
    first_chain = 0

    def __init__(
        self,
        params: PaddedParams,
        kernels: Kernels,
        visible: Layer | None = None,
        hidden: Layer | None = None,
    ) -> None:
        KernelWeights.__init__(self, params, kernels)
        BaseModel.__init__(self, params, visible, hidden)
        self._visible_types = type_table(self.visible)
        self._hidden_types = type_table(self.hidden)
        self._row_work = params.weights.size + UNIT_COST * (self._n_visible + self._n_hidden)
        self._size = model_size(self.visible, self.hidden)
        self._transposed: Direction | None = None
        self._fixed: FixedModel | None = None
        self._transposed_is_current = self._fixed_is_current = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self.params, self.kernels.n_threads, *self._layers(self.params))

    def _alike(self, params: PaddedParams) -> Self:
        return type(self)(params, self.kernels, *self._layers(params))

    def _forget_copies(self, of_weights: bool = True) -> None:
        self._fixed_is_current = False
        if of_weights:
            self._transposed_is_current = False

    def _feature_inputs(self, features: Floats) -> Floats:
        return self.hidden.inputs(features)

    def with_layers(self, params: Params, visible: Layer | None, hidden: Layer | None) -> Model:
        return NativeModel(PaddedParams.copy_of(params), self.kernels, visible, hidden)

    def _down(self) -> Direction:
        if self._transposed is None:
            self._transposed = self.params.empty_down_direction()
        if not self._transposed_is_current:
            self.kernels.transpose(self.params.up, self._transposed)
            self._transposed_is_current = True
        return self._transposed

    def _rounded(self, approximate: bool = False) -> FixedModel | None:
        """The weights in 16 bits, or None if they or the types of the units need float32."""
        if not self._fixed_is_current:
            fixed = self._fixed or fixed_model(self.kernels, self.params.up, self.visible, self.hidden)
            if fixed:
                fixed.round(self.kernels.n_threads)
            self._fixed = fixed
            self._fixed_is_current = True
        if not (self._fixed and (scale := self._fixed.scale)):
            return None
        return self._fixed if approximate or is_accurate(scale, self.visible, self.hidden) else None

    def downward_sums(self, hidden: Rows) -> Floats:
        """W·h for inputs h, which is the visible fields less their biases."""
        sums = padded_matrix(len(hidden), self._n_visible)
        self._add_product(sums, hidden, self._down().arrays[0], self._n_visible)
        return sums[:, : self._n_visible]

    def _hidden_fields(self, visible: Rows) -> tuple[Floats, Floats]:
        """The visible inputs as floats, and the padded hidden fields."""
        inputs = np.ascontiguousarray(self.visible.inputs(self.visible.unpack(visible)))
        fields = np.tile(padded_vector(self.params.hidden_bias), (len(inputs), 1))
        self._add_product(fields, inputs, self.params.matrix, self._n_hidden)
        return inputs, fields

    def _drelu(self, visible: Rows) -> DreluFields | None:
        """The hidden layer given these rows, if it has dReLU units."""
        if not self._hidden_types or (shapes := self._hidden_types[-1]) is None:
            return None
        fields = np.tile(padded_vector(self.params.hidden_bias, 0), (len(visible), 1))
        self._add_product(fields, visible, self.params.matrix, self._n_hidden)
        return DreluFields(self.kernels, fields, shapes, self._n_hidden)

    def shape_step(self, gradient: WeightedRows, rate: float) -> Floats:
        """Move the parameters of any dReLU units against the gradient.

        Returns the standard deviations of continuous hidden units, over the gradient's rows.
        """
        means = gradient.features
        if not (units := self._drelu(gradient.rows)):
            return np.asarray(np.sqrt(1 + means.var(axis=0)))
        own = cast("DoubleRelu", self.hidden.types["drelu"])
        extras = self.params.hidden_extras
        extras["drelu"][:] = own.step_shapes(moments := units.statistics(), gradient.weights, rate)
        self.hidden = self.hidden.with_extras(extras)
        self._hidden_types = *self._hidden_types[:-1], drelu_shapes(self.hidden)
        squares = 2 * moments[:, :2].mean(axis=0).sum(axis=0)
        return np.asarray(np.sqrt(np.maximum(squares - means.mean(axis=0) ** 2, 0)))

    def _infer_bernoulli(self, direction: Direction, inputs: Rows, means: Any, energy: Any) -> None:
        for part in slices(len(inputs), SLICE_WORK // self._row_work + 1):
            m, F = None if means is None else means[part], None if energy is None else energy[part]
            self.kernels.infer(direction, contiguous(inputs[part]), m, F, None, 0)

    def _infer(self, visible: Rows, *, means: bool, energy: bool) -> tuple[Any, Any]:
        if self.hidden.is_binary:
            h: Any = np.empty((len(visible), self._n_hidden), np.float32) if means else None
            F: Any = np.empty(len(visible)) if energy else None
            self._infer_bernoulli(self.params.up, self.visible.inputs(visible), h, F)
        elif units := self._drelu(visible):
            h = units.means() if means else None
            linear = self.product(visible, self.params.visible_bias[:, None]) if energy else None
            F = -linear[:, 0] - units.total_cumulants() if linear is not None else None
        else:
            inputs, padded = self._hidden_fields(visible)
            h = self.hidden.means(fields := padded[:, : self._n_hidden].copy())
            F = -np.einsum("ri,i->r", inputs, self.params.visible_bias, dtype=float)
            F -= self.hidden.cumulants(fields.astype(float)).sum(axis=1)
        return h, F + self.visible.energy(visible) if energy and self.visible.has_continuous else F

    def visible_means(self, hidden: Rows) -> Floats:
        inputs = self.hidden.inputs(hidden)
        (W, b, _) = self.params.arrays
        if not self.visible.is_binary:
            return self.visible.means(b + self.product(self.hidden.unpack(inputs), W.T))
        means = np.empty((len(hidden), self._n_visible), np.float32)
        self._infer_bernoulli(self._down(), inputs, means, None)
        return means

    def means_and_draws(
        self, visible: Rows, key: Key, *, approximate: bool = False
    ) -> tuple[Floats, Rows]:
        inputs = self.visible.inputs(visible)
        hidden = self.hidden
        if units := self._drelu(visible):
            return units.means(), units.sample(row_keys(key, len(visible)))
        if not hidden.is_binary:
            fields = self._hidden_fields(visible)[1][:, : self._n_hidden].copy()
            draws = hidden.sample_inputs(fields, row_keys(key, len(fields)))
            return hidden.means(fields), hidden.pack(hidden.values(draws))
        means = np.empty((len(visible), self._n_hidden), np.float32)
        draws = bits.zeros(len(visible), self._n_hidden)
        if approximate and self._fixed_is_current and (fixed := self._rounded(True)):
            fixed.infer(inputs, means, draws, key, self.kernels.n_threads)
        else:
            self.kernels.infer(self.params.up, contiguous(inputs), means, None, draws, key)
        return means, draws

    def draw_hidden(self, visible: Rows, means: Floats, keys: Keys) -> Rows:
        if self.hidden.is_binary:
            return draw_bits(means, keys)
        if units := self._drelu(visible):
            return units.sample(keys)
        return super().draw_hidden(visible, means, keys)

    def _pays_to_distribute(self, n_chains: int, n_steps: int) -> bool:
        # Without the transposed copy, rounding depends on the number of chains in a call.
        work = n_chains * n_steps * self._row_work
        return n_steps > MAX_STEPS_WITHOUT_COPY and work >= MIN_DISTRIBUTED_WORK

    def map_chains(self, job: ChainJob, start: Rows, n_steps: int) -> tuple[Rows, Floats]:
        if self.distribute and self._pays_to_distribute(len(start), n_steps):
            return self.distribute(job, start)
        return super().map_chains(job, start, n_steps)

    def _down_for(self, run: ChainRun) -> Direction | None:
        """The transposed copy of the weights, or None if the kernel should do without."""
        max_steps = MAX_STEPS_WITHOUT_COPY if self.params.weights.size >= CACHED_WEIGHTS else 1
        # Clamped and annealed chains must not depend on how many there are, and the product with
        # continuous units has no kernel that transposes as it goes.
        needs_copy = run.clamp or run.base or self.hidden.has_continuous or run.n_steps > max_steps
        return self._down() if needs_copy or self._transposed_is_current else None

    def _chains_per_slice(self, n_chains: int, n_steps: int) -> int:
        if n_chains <= MIN_SLICE_CHAINS:
            return MIN_SLICE_CHAINS
        size = SLICE_WORK // (self._row_work * min(n_steps or 1, SLICE_STEPS))
        return ceil(n_chains / ceil(n_chains / min(max(size, MIN_SLICE_CHAINS), MAX_SLICE_CHAINS)))

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        n_chains = len(run.start)
        base = run.base
        is_plain = not (run.clamp or run.base)
        if self.distribute and is_plain and self._pays_to_distribute(n_chains, run.n_steps):
            return self.distribute(replace(run, start=run.start[:0]), run.start)
        b, c = (base.visible_bias, base.hidden_bias) if base else (None, None)
        v, h = (n_chains, run.start) if run.from_hidden else (run.start, n_chains)
        visible = layer_states(self.visible, self._visible_types, v, b)
        hidden = layer_states(self.hidden, self._hidden_types, h, c)
        size = self._chains_per_slice(n_chains, run.n_steps)
        log_weights = np.zeros(n_chains)
        fixed = self._rounded(run.approximate) if pays_to_round(run, self._size) else None
        weights = self.params.up, None if fixed else self._down_for(run), fixed
        self.kernels.run_chains(*weights, run, visible, hidden, log_weights, self.first_chain, size)
        return rows_of(self.visible, visible[0], visible[1]), log_weights

    def _flip_pseudolikelihood(self, visible: Bits, gradient: PaddedParams | None) -> Floats:
        values = np.empty(len(visible))
        target = gradient.up if gradient else None
        size = min(SLICE_WORK // (FLIP_COST * self._row_work) + 4, MAX_SLICE_ROWS)
        for part in slices(len(visible), size):
            self.kernels.pseudolikelihood(
                self.params.up, self._down(), visible[part], values[part], target, 1 / len(values)
            )
        return values

    def _block_pseudolikelihood(self, visible: Bits, blocks: Blocks, gradient: Any) -> Floats:
        values = np.empty(len(visible))
        row_terms = blocks.n_states * (self._n_hidden + UNIT_COST)
        for part in slices(len(visible), min(ENUMERATION_SLICE // row_terms + 1, MAX_SLICE_ROWS)):
            self.kernels.block_pseudolikelihood(
                self.params.up, visible[part], blocks, values[part], gradient.up, 1 / len(values)
            )
        return values

    def _column_conditionals(
        self, visible: Rows, columns: slice, gradient: PaddedParams | None, weight: float
    ) -> tuple[Floats, Floats]:
        counts, first_values = self.visible.levels(self.params)
        if not counts.max() <= MAX_LEVELS:
            raise ValueError(
                f"Column {counts.argmax()} has weights too large to sum over, as after "
                "training has diverged. Lower learning_rate, or leave it at 'auto'."
            )
        records = column_records(self.visible, counts, first_values)[columns]
        counts = counts[columns]
        n_tasks = min(len(records), MAX_COLUMN_TASKS)
        max_levels = int(counts.max())
        size = min(SLICE_TERMS // (int(counts.sum()) * self._n_hidden) + 1, MAX_SLICE_ROWS)
        totals = np.empty(len(visible))
        last = np.empty((len(visible), int(counts[-1])))
        for part in slices(len(visible), size):
            rows = visible[part]
            n_rows = part.stop - part.start
            scale = weight / len(visible)
            values = np.empty((n_tasks, n_rows))
            logs = np.empty((n_tasks, n_rows, max_levels))
            shifts = padded_matrix(n_tasks * n_rows, self._n_hidden)
            self.kernels.condition_columns(
                self.params.up, *self._hidden_fields(rows), records, values, logs,
                gradient.up if gradient else None, shifts, scale,
            )  # fmt: skip
            totals[part] = values.sum(axis=0)
            last[part] = logs[-1, :, : last.shape[1]]
            if gradient:
                # The shifts are a gradient by the hidden fields, which do not involve b.
                shift = shifts.reshape(n_tasks, n_rows, -1)[..., : self._n_hidden].sum(axis=0)
                visible_bias = gradient.visible_bias.copy()
                self._add_rows(gradient, WeightedRows(rows, shift, np.ones(n_rows)), 1, scale)
                gradient.visible_bias[...] = visible_bias
        return totals, last

    def exact_log_z(self) -> float:
        if not (self.visible.is_binary and self.hidden.is_binary):
            return super().exact_log_z()
        n_inputs, n_units = sorted([self._n_visible, self._n_hidden])
        direction = self.params.up if n_inputs == self._n_visible else self._down()
        n_high_states = 2 ** max(n_inputs - TABULATED_INPUTS, 0)
        block_size = min(n_high_states, ENUMERATION_BLOCK)
        block_terms = block_size * 2**TABULATED_INPUTS * (n_units + UNIT_COST)
        log_z = -np.inf
        for blocks in slices(n_high_states // block_size, ENUMERATION_SLICE // block_terms + 1):
            log_sums = np.empty(blocks.stop - blocks.start)
            self.kernels.enumerate(direction, blocks.start, block_size, log_sums)
            log_z = np.logaddexp(log_z, logsumexp(log_sums))
        return float(log_z)

    def trainer(self, plan: TrainingPlan) -> Trainer:
        """For discrete visible units and Bernoulli hidden ones."""
        groups = column_records(self.visible)[self.visible.columns_of("categorical")]
        return Trainer(self.kernels, self.params.up, plan, groups, connections=self.connections)


def native_model(
    params: Params, kernels: Kernels, visible: Layer | None = None, hidden: Layer | None = None
) -> NativeModel:
    """A model that shares ``params`` if they are `PaddedParams`, and otherwise copies them.

    A layer that is not given has Bernoulli units.
    """
    return NativeModel(PaddedParams.of(params), kernels, visible, hidden)


def _unpickle(params: PaddedParams, n_threads: int, *layers: Layer | None) -> NativeModel:
    """A pickle may be opened on another processor, so the kernels are chosen again."""
    return NativeModel(params, choose_kernels(n_threads), *layers)
