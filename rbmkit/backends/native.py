"""The native back end: `Model` on the vectorised, threaded kernels."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from rbmkit.backends._kernels import (
    PADDING_BIAS,
    TABULATED_INPUTS,
    Direction,
    Kernels,
    UnitTypes,
    instruction_sets,
)
from rbmkit.backends.padded import PaddedParams, padded_matrix, padded_rows, padded_vector
from rbmkit.backends.protocols import (
    AdamStep,
    Base,
    ChainJob,
    Clamp,
    Gradient,
    Model,
    Moments,
    WeightedRows,
)
from rbmkit.core import bits
from rbmkit.core.bits import Bits, Rows
from rbmkit.core.blocks import Blocks
from rbmkit.core.keys import Key, Keys
from rbmkit.core.params import Floats, Params
from rbmkit.units import Layer

# Python handles Ctrl-C only between kernels, so long jobs go in slices that each take a fraction
# of a second. A slice is counted in weights visited, whatever the number of threads.
SLICE_WORK = 4_000_000_000
# The kernel sums fields afresh this often anyway, so slices cost little.
SLICE_STEPS = 32
LEAST_SLICE_CHAINS, MAX_SLICE_CHAINS = 32, 1024
# A second copy of this many weights or more pushes the first out of the cache. For a few sweeps it
# is then quicker to transpose each block as it is needed.
CACHED_WEIGHTS = 2**17
MAX_TURNED_STEPS = 4
# What a unit's sigmoid and draw cost, and one factor of the pseudolikelihood, in weights visited.
UNIT_COST = 64
FLIP_COST = 8
# Less work than this is done sooner than a cluster could be asked.
SPREAD_WORK = 2_000_000_000
# Exact sums: values of the high bits per task, and softplus terms per slice.
ENUMERATION_BLOCK = 16
ENUMERATION_SLICE = 2**27


def choose_kernels(n_threads: int = 1) -> Kernels:
    """The fastest kernels that this processor runs, unless RBMKIT_ISA names others."""
    return _kernels_named(os.environ.get("RBMKIT_ISA"), n_threads)


@lru_cache
def _kernels_named(name: str | None, n_threads: int) -> Kernels:
    available = instruction_sets()
    name = name or available[0]
    if name not in available:
        raise ValueError(
            f"RBMKIT_ISA is {name!r}, which this processor cannot run. "
            f"Unset it, or choose from {available}."
        )
    return Kernels(name, n_threads)


def draw_bits(probabilities: Floats, keys: Keys) -> Bits:
    """Turn each row of probabilities into bits, with the random numbers of its own key."""
    rows = bits.zeros(*probabilities.shape)
    choose_kernels().draw_bits(np.ascontiguousarray(probabilities, np.float32), keys, rows)
    return rows


@lru_cache
def _pattern_of_one(dtype: np.dtype[Any]) -> int:
    return int.from_bytes(np.ones(1, dtype).tobytes(), "little")


def pack_if_binary(values: NDArray[Any], kernels: Kernels) -> Bits | None:
    """The rows as bits, if they hold only 0 and 1. Other layouts than C's are copied."""
    if values.itemsize not in (1, 4, 8):
        values = values.astype(np.float32 if values.itemsize == 2 else np.float64)
    if not (values.flags.c_contiguous and values.flags.aligned):
        values = values.copy()
    rows, one = bits.zeros(*values.shape), _pattern_of_one(values.dtype)
    return rows if kernels.pack_bits(values.view(np.uint8), values.shape[1], one, rows) else None


def count_bits(rows: Bits, n_units: int, weights: Floats | None) -> Floats:
    """For each unit, the number or the total weight of the rows in which it is on."""
    counts = np.zeros(rows.shape[1] * bits.WORD_BITS)
    weights = None if weights is None else np.ascontiguousarray(weights, np.float64)
    choose_kernels().count_bits(rows, weights, counts)
    return counts[:n_units]


def _slices(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


@dataclass(slots=True)
class Chains:
    """What `Kernels.run_chains` advances in place."""

    visible: Bits
    hidden: Bits
    values: Floats | None = None
    free: Bits | None = None
    keys: Keys | None = None
    types: UnitTypes | None = None

    def __getitem__(self, some: slice) -> "Chains":
        arrays: list[Any] = [self.visible, self.hidden, self.values, self.free, self.keys]
        parts: list[Any] = [None if array is None else array[some] for array in arrays]
        parts.append(self.types)
        return Chains(*parts)


class NativeModel:
    """`Model` in float32, for Bernoulli units.

    It alone owns the transposed weights, and renews them after a step.
    """

    # Kernels under this key of a deep copy's memo go to every model in the copy.
    KERNELS_IN_MEMO = -1
    # On a driver, what deals chains out to workers. On a worker, the number of its first chain.
    spread: Callable[[ChainJob, Rows], tuple[Rows, Floats]] | None = None
    first_chain = 0

    def __init__(self, params: PaddedParams, kernels: Kernels) -> None:
        self.params = params
        self.kernels = kernels
        self._n_visible, self._n_hidden = params.n_visible, params.n_hidden
        self._row_work = params.weights.size + UNIT_COST * (self._n_visible + self._n_hidden)
        self._sweeps_at_once = min(SLICE_WORK // self._row_work, MAX_SLICE_CHAINS)
        self._transposed: Direction | None = None
        self._transposed_is_current = False
        self._scratch_gradient: PaddedParams | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_model, (self.params, self.kernels.n_threads)

    def _twin(self, params: PaddedParams, kernels: Kernels) -> Self:
        return type(self)(params, kernels)

    @property
    def visible(self) -> Layer:
        return Layer.binary(self._n_visible)

    @property
    def hidden(self) -> Layer:
        return Layer.binary(self._n_hidden)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        kernels = memo.get(self.KERNELS_IN_MEMO, self.kernels)
        return self._twin(PaddedParams.copy_of(self.params), kernels)

    def with_params(self, params: Params) -> Self:
        return self._twin(PaddedParams.copy_of(params), self.kernels)

    def viewing(self, params: Params) -> Self:
        return self._twin(PaddedParams.of(params), self.kernels)

    def adopt(self, params: Params) -> Params:
        return PaddedParams.copy_of(params, padding=0)

    def _down(self) -> Direction:
        if self._transposed is None:
            self._transposed = self.params.empty_down_layer()
        if not self._transposed_is_current:
            self.kernels.transpose(self.params.up, self._transposed)
            self._transposed_is_current = True
        return self._transposed

    def _down_if_it_pays(self, n_steps: int) -> Direction | None:
        most_steps = MAX_TURNED_STEPS if self.params.weights.size >= CACHED_WEIGHTS else 1
        return self._down() if self._transposed_is_current or n_steps > most_steps else None

    def _infer(
        self, layer: Direction, rows: Rows, means: Floats | None, energy: Floats | None
    ) -> None:
        for part in _slices(len(rows), SLICE_WORK // self._row_work + 1):
            is_packed = rows.dtype == np.uint64
            self.kernels.infer(
                layer,
                rows[part] if is_packed else None,
                None if is_packed else np.ascontiguousarray(rows[part], np.float32),
                None if means is None else means[part],
                None,
                None if energy is None else energy[part],
                0,
            )

    def hidden_means(self, visible: Rows) -> Floats:
        means = np.empty((len(visible), self._n_hidden), np.float32)
        self._infer(self.params.up, visible, means, None)
        return means

    def visible_means(self, hidden: Rows) -> Floats:
        means = np.empty((len(hidden), self._n_visible), np.float32)
        self._infer(self._down(), hidden, means, None)
        return means

    def product(self, left: Floats, right: Floats) -> Floats:
        sums, n_cols = padded_matrix(len(left), right.shape[1]), right.shape[1]
        self._add_product(sums, left, padded_rows(right), n_cols)
        return sums[:, :n_cols]

    def _add_product(self, sums: Floats, left: Floats, right: Floats, n_cols: int) -> None:
        for part in _slices(len(left), SLICE_WORK // (4 * right.size) + 1):
            values = np.ascontiguousarray(left[part], np.float32)
            self.kernels.add_product(sums[part], values, right, n_cols)

    def free_energy(self, visible: Rows) -> Floats:
        energy = np.empty(len(visible))
        self._infer(self.params.up, visible, None, energy)
        return energy

    def means_and_draws(self, visible: Rows, key: Key) -> tuple[Floats, Rows]:
        means = np.empty((len(visible), self._n_hidden), np.float32)
        draws = bits.zeros(len(visible), self._n_hidden)
        packed, values = (visible, None) if bits.are_packed(visible) else (None, visible)
        self.kernels.infer(self.params.up, packed, values, means, draws, None, key)
        return means, draws

    def means_and_free_energy(self, visible: Rows) -> tuple[Floats, Floats]:
        means, energy = np.empty((len(visible), self._n_hidden), np.float32), np.empty(len(visible))
        self._infer(self.params.up, visible, means, energy)
        return means, energy

    def _chain_slices(self, n_chains: int, n_steps: int) -> Iterable[tuple[slice, slice]]:
        size = SLICE_WORK // (self._row_work * min(max(n_steps, 1), SLICE_STEPS))
        n_parts = -(-n_chains // min(max(size, LEAST_SLICE_CHAINS), MAX_SLICE_CHAINS))
        parts = _slices(n_chains, -(-n_chains // n_parts) if n_parts else 1)
        return ((chains, steps) for chains in parts for steps in _slices(n_steps, SLICE_STEPS))

    def _chains(self, start: Rows, from_hidden: bool, clamp: Clamp | None) -> Chains:
        if from_hidden:
            return Chains(bits.zeros(len(start), self._n_visible), start.copy())
        chains = Chains(start.copy(), bits.zeros(len(start), self._n_hidden))
        if clamp:
            chains.free, chains.keys = clamp.free, clamp.keys
        return chains

    def _states(self, chains: Chains) -> Rows:
        return chains.visible

    def _pays_to_spread(self, n_chains: int, n_steps: int) -> bool:
        # Very short runs round otherwise, by how many chains they have.
        return n_steps > MAX_TURNED_STEPS and n_chains * n_steps * self._row_work >= SPREAD_WORK

    def map_chains(self, job: ChainJob, start: Rows, n_steps: int) -> tuple[Rows, Floats]:
        if self.spread and self._pays_to_spread(len(start), n_steps):
            return self.spread(job, start)
        return job(self, start)

    def gibbs(
        self,
        start: Rows,
        n_steps: int,
        key: Key,
        *,
        from_hidden: bool = False,
        clamp: Clamp | None = None,
    ) -> Rows:
        if self.spread and not clamp and self._pays_to_spread(len(start), n_steps):
            return self.spread(partial(_gibbs_job, n_steps, key, from_hidden), start)[0]
        chains = self._chains(start, from_hidden, clamp)
        # Turned weights round otherwise in a few chains, and a clamped row must stand alone.
        up, down = self.params.up, self._down() if clamp else self._down_if_it_pays(n_steps)
        if 0 < len(start) * n_steps <= self._sweeps_at_once and n_steps <= SLICE_STEPS:
            self.kernels.run_chains(
                up, down, chains, from_hidden, n_steps, 0, self.first_chain, key, None
            )
            return self._states(chains)
        for some, steps in self._chain_slices(len(start), n_steps):
            self.kernels.run_chains(
                up, down, chains[some], from_hidden and steps.start == 0,
                steps.stop - steps.start, steps.start, self.first_chain + some.start, key, None,
            )  # fmt: skip
        return self._states(chains)

    def _walk(
        self, chains: Chains, base: Base, betas: Floats, key: Key, ends_at_hidden: bool
    ) -> tuple[Rows, Floats]:
        n_steps, log_weights = len(betas) - 1, np.zeros(len(chains.visible))
        b, c = padded_vector(base.visible_bias), base.hidden_bias
        c = padded_vector(c) if c.ndim == 1 else padded_rows(c, PADDING_BIAS)
        for some, steps in self._chain_slices(len(log_weights), n_steps):
            part = betas[steps.start : steps.stop + 1]
            part = np.ascontiguousarray(part[:, some] if betas.ndim == 2 else part, np.float64)
            is_last = ends_at_hidden and steps.stop == n_steps
            self.kernels.run_chains(
                self.params.up, self._down(), chains[some], False,
                steps.stop - steps.start, steps.start, self.first_chain + some.start, key,
                (part, b, c if c.ndim == 1 else c[some], log_weights[some], is_last),
            )  # fmt: skip
        return self._states(chains), log_weights

    def anneal(
        self, start: Rows, base: Base, betas: Floats, key: Key, clamp: Clamp | None = None
    ) -> tuple[Rows, Floats]:
        return self._walk(self._chains(start, False, clamp), base, betas, key, ends_at_hidden=False)

    def temper(
        self, start: Rows, base: Base, betas: Floats, partners: Floats, n_steps: int, key: Key
    ) -> tuple[Rows, Floats]:
        # A path that stays put, and whose last step is weighed but not taken.
        path = np.vstack([np.tile(betas, (n_steps + 1, 1)), partners])
        return self._walk(self._chains(start, False, None), base, path, key, ends_at_hidden=True)

    def _pseudolikelihood(self, visible: Bits, gradient: Direction | None) -> Floats:
        values = np.empty(len(visible))
        size = min(SLICE_WORK // (FLIP_COST * self._row_work) + 4, 256)
        for part in _slices(len(visible), size):
            self.kernels.pseudolikelihood(
                self.params.up, self._down(), visible[part], values[part], gradient, 1 / len(values)
            )
        return values

    def pseudo_log_likelihood(self, visible: Bits) -> Floats:
        return self._pseudolikelihood(visible, None)

    def pseudolikelihood_gradient(self, visible: Bits) -> Params:
        gradient = PaddedParams.zero_gradient(self._n_visible, self._n_hidden)
        self._pseudolikelihood(visible, gradient.up)
        return gradient

    def block_pseudolikelihood(self, visible: Bits, blocks: Blocks) -> tuple[Floats, Params]:
        values = np.empty(len(visible))
        gradient = PaddedParams.zero_gradient(self._n_visible, self._n_hidden)
        row_terms = blocks.n_states * (self._n_hidden + UNIT_COST)
        for part in _slices(len(visible), min(ENUMERATION_SLICE // row_terms + 1, 256)):
            self.kernels.block_pseudolikelihood(
                self.params.up, visible[part], blocks.starts, blocks.units, values[part],
                gradient.up, 1 / len(values),
            )  # fmt: skip
        return values, gradient

    def label_log_probabilities(self, visible: Rows) -> Floats:
        raise NotImplementedError

    def label_gradient(self, visible: Rows, weight: float) -> Params:
        raise NotImplementedError

    def add_gradient(self, total: Params, gradient: WeightedRows, weight: float) -> None:
        self.add_rows(cast("PaddedParams", total), gradient, keep=1, scale=-weight)

    def exact_log_z(self) -> float:
        n_inputs, n_units = sorted([self._n_visible, self._n_hidden])
        layer = self.params.up if n_inputs == self._n_visible else self._down()
        n_high_states = 2 ** max(n_inputs - TABULATED_INPUTS, 0)
        block_size = min(n_high_states, ENUMERATION_BLOCK)
        block_terms = block_size * 2**TABULATED_INPUTS * (n_units + UNIT_COST)
        log_z = -np.inf
        for blocks in _slices(n_high_states // block_size, ENUMERATION_SLICE // block_terms + 1):
            log_sums = np.empty(blocks.stop - blocks.start)
            self.kernels.enumerate(layer, blocks.start, block_size, log_sums)
            log_z = np.logaddexp(log_z, logsumexp(log_sums))
        return float(log_z)

    def add_rows(self, target: PaddedParams, term: WeightedRows, keep: float, scale: float) -> None:
        weights, means = np.ascontiguousarray(term.weights, np.float32), term.hidden_means
        if bits.are_packed(term.rows):
            self.kernels.add_outer_sum(target.up, term.rows, means, weights, keep, scale)
            return
        inputs, weights = self.visible.inputs(term.rows), np.float32(scale) * weights
        if keep != 1:
            target.matrix[...] = keep * target.matrix if keep else 0
        terms = weights[:, None] * means
        self._add_product(target.matrix, inputs.T, padded_rows(terms), self._n_hidden)
        target.visible_bias[...] += np.einsum("r,ri->i", weights, inputs)
        target.hidden_bias[...] += terms.sum(axis=0)

    def dense(self, gradient: Gradient) -> Params:
        if isinstance(gradient, Params):
            return gradient
        total = PaddedParams.zero_gradient(self._n_visible, self._n_hidden)
        self.add_rows(total, gradient, keep=1, scale=-1)
        return total

    def sgd_step(self, gradient: Gradient, rate: float, weight_decay: float) -> None:
        self._transposed_is_current = False
        if isinstance(gradient, WeightedRows):
            self.add_rows(self.params, gradient, keep=1 - rate * weight_decay, scale=rate)
            return
        self.params.weights[...] *= 1 - rate * weight_decay
        for value, slope in zip(self.params.arrays, gradient.arrays, strict=True):
            value -= rate * slope

    def _padded(self, gradient: Gradient) -> PaddedParams:
        if isinstance(gradient, Params):
            return PaddedParams.of(gradient, padding=0)
        if self._scratch_gradient is None:
            self._scratch_gradient = PaddedParams.zero_gradient(self._n_visible, self._n_hidden)
        total = self._scratch_gradient
        total.visible_bias.fill(0)
        total.hidden_bias.fill(0)
        self.add_rows(total, gradient, keep=0, scale=-1)
        return total

    def adam_step(self, gradient: Gradient, moments: Moments, step: AdamStep) -> None:
        self._transposed_is_current = False
        first, second, average = (
            cast("PaddedParams", record).up
            for record in (moments.first, moments.second, moments.average)
        )
        mu, lam = padded_vector(step.visible_offset, 0), padded_vector(step.hidden_offset, 0)
        slope = self._padded(gradient).up
        self.kernels.adam_step(self.params.up, slope, first, second, average, mu, lam, step)

    def scale_step(self, batch: Rows, rate: float) -> None:
        pass


def native_model(
    params: Params, kernels: Kernels, visible: Layer | None = None, hidden: Layer | None = None
) -> NativeModel:
    """A model of ``params``, which it shares if they are `PaddedParams` and otherwise copies."""
    from rbmkit.backends.mixed import MixedModel

    if visible is None or visible.is_binary:
        return NativeModel(PaddedParams.of(params), kernels)
    return MixedModel(PaddedParams.of(params), kernels, visible)


def _gibbs_job(
    n_steps: int, key: Key, from_hidden: bool, model: Model, start: Rows
) -> tuple[Rows, Floats]:
    return model.gibbs(start, n_steps, key, from_hidden=from_hidden), np.zeros(len(start))


def _restore_model(params: PaddedParams, n_threads: int) -> NativeModel:
    """A pickle may be opened on another processor, so the kernels are chosen again."""
    return NativeModel(params, choose_kernels(n_threads))
