"""Objectives that see plain arrays of zeros and ones, where the built-in ones see packed bits."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from rbmkit.backends.native import choose_kernels, pack_if_binary
from rbmkit.backends.protocols import Gradient, Model, WeightedRows
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches


class TrainingSet:
    """What an objective may know of the data before the first batch.

    Attributes
    ----------
    base_rates : ndarray of shape (n_features,)
        How often each unit is on, smoothed so that none is 0 or 1.
    """

    def __init__(self, model: Model, data: Batches) -> None:
        self.base_rates = data.base_rates.copy()
        self._model = model
        self._data = data

    def sample(self, n_rows: int, key: Key) -> Floats:
        """Random training rows. Some repeat if there are too few.

        Missing values are drawn from the model, given the rest of their rows.
        """
        rows = self._model.completed(self._data.pick(n_rows, key), self.base_rates, key)
        return unpacked(bits.repeat_to(rows, n_rows), len(self.base_rates))


class Objective(Protocol):
    """A training method for ``RBM(method=...)``.

    ``model`` is a handle to pass to this package's functions, and ``key`` an integer seed that is
    new at each step. Keep whatever changes in the state, which must be picklable.
    """

    def init(self, model: Model, data: TrainingSet, key: Key) -> Any:
        """The first state."""

    def step(self, model: Model, batch: Floats, state: Any, key: Key) -> tuple[Gradient, Any]:
        """The `weighted_gradient` of the mean loss on ``batch``, and the next state."""


def free_energy(model: Model, rows: ArrayLike) -> Floats:
    """F(v) for each row, in float64."""
    return model.free_energy(packed(rows, model.params.n_visible, "rows"))


def weighted_gradient(model: Model, rows: ArrayLike, weights: ArrayLike) -> Gradient:
    """The gradient of Σᵣ weights[r] · F(rows[r]), with the weights held fixed."""
    states = packed(rows, model.params.n_visible, "rows")
    factors = np.array(weights, np.float32)
    if factors.shape != (len(states),):
        raise ValueError(
            f"weights has shape {factors.shape}. Give one for each of the {len(states)} rows."
        )
    if not np.isfinite(factors).all():
        raise ValueError(
            "weights holds NaN or infinity. Guard the objective against overflow, or lower "
            "learning_rate."
        )
    return WeightedRows(states, model.hidden_means(states), factors)


def gibbs(model: Model, rows: ArrayLike, n_steps: int, key: Key) -> Floats:
    """The visible states after ``n_steps`` sweeps from each row."""
    if n_steps < 0:
        raise ValueError(f"n_steps is {n_steps}. Ask for 0 sweeps or more.")
    n_units = model.params.n_visible
    return unpacked(model.gibbs(packed(rows, n_units, "rows"), n_steps, int(key) % 2**64), n_units)


def packed(rows: ArrayLike, n_units: int, name: str) -> Bits:
    values = np.asarray(rows)
    if values.ndim != 2 or values.shape[1] != n_units or not len(values):
        raise ValueError(f"{name} has shape {values.shape}. Give rows of {n_units} columns.")
    states = pack_if_binary(values, choose_kernels()) if values.dtype.kind in "biuf" else None
    if states is None and not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name} holds other values than 0 and 1. Give the states as bits.")
    return bits.pack(values) if states is None else states


def unpacked(rows: Bits, n_units: int) -> Floats:
    # Give floats, because sums and differences of small integers overflow silently.
    return bits.unpack(rows, n_units).astype(np.float32)


@dataclass(frozen=True)
class Adapted:
    """Wraps an `Objective` for the training loop, whose batches are packed."""

    objective: Objective

    needs_binary_visible = True

    def __deepcopy__(self, memo: object) -> Self:
        # A copy might not equal the original, and its state would then be thrown away.
        return self

    def init(self, model: Model, data: Batches, key: Key) -> Any:
        return self.objective.init(model, TrainingSet(model, data), key)

    def step(self, model: Model, batch: Bits, state: Any, key: Key) -> tuple[Gradient, Any]:
        result = self.objective.step(model, unpacked(batch, model.params.n_visible), state, key)
        match result:
            case (WeightedRows() as gradient, state):
                return gradient, state
        raise TypeError(
            f"{type(self.objective).__name__}.step must return (gradient, state), with a gradient "
            "from rbmkit.objectives.weighted_gradient."
        )
