"""The records that the native training loop takes. `kernels/kernels.h` has their C side."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends.protocols import ColumnSettings, Moments
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Params


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The sizes of updates. CD has no ``n_chains``. Missing values get ``n_completing`` sweeps."""

    max_batch: int
    n_chains: int
    n_steps: int
    n_completing: int
    # The most rows of a batch near which a Boltzmann machine's chains are offered jumps.
    n_anchors: int = 0


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A θ with Adam's moments. Any ``functions`` are a sparse matrix of units × functions."""

    values: Floats
    first: Floats
    second: Floats
    functions: Any = None
    transposed: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class CouplingRule:
    """Each entry of Θ has a gain, and a penalty with the slope of `SmoothCouplings`."""

    theta: Coefficients
    gains: Floats
    slopes: Floats
    sharpness: Floats
    decay: float


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothRule:
    """What `SmoothAdam` adds to an `AdamRule`."""

    weights: Coefficients
    visible_bias: Coefficients
    hidden_bias: Coefficients
    small_norm: float
    warm_up: float
    hidden_gain: float = 1.0
    couplings: CouplingRule | None = None


class AdamCounts(Protocol):
    hidden_offset: Floats
    n_steps: int
    usual_share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class AdamRule:
    """Adam's constants and arrays, with the names of `AdamStep`. ``visible_offset`` is padded.

    Training advances the ``state``, the ``average`` and the ``moments``, which ``smooth`` replaces.
    """

    state: AdamCounts
    average: Params
    visible_offset: Floats
    beta1: float
    beta2: float
    epsilon: float
    averaging: float
    offset_period: int
    stream_updates: float
    moments: Moments | None = None
    share_memory: float = 1.0
    hidden_bias_gain: float = 1.0
    row_gains: Floats | None = None
    by_column: ColumnSettings | None = None
    smooth: SmoothRule | None = None


@dataclass(kw_only=True)
class Jumps:
    """Of `PersistentContrast`. Training advances the ``age``, and the ``rate`` of taken offers."""

    age: int
    rate: float
    min_rate: float
    share: float


@dataclass(eq=False, kw_only=True)
class ContrastiveRun:
    """Updates of SML or CD. Number k takes ``rows[order[edges[k] : edges[k + 1]]]``.

    Training draws any ``free`` units of the rows anew, and advances any persistent ``chains``, both
    in place. ``n_updates`` counts the model's updates so far. With no ``adam``, the steps are SGD.
    """

    rows: Bits
    free: Bits | None
    order: NDArray[np.uintp]
    edges: NDArray[np.uintp]
    fractions_done: Floats
    is_streaming: bool
    batch_size: int
    key: Key
    n_updates: int
    learning_rate: float
    weight_decay: float
    adam: AdamRule | None
    restart_share: float
    # Whether nothing has changed the parameters since the trainer's last run.
    is_continued: bool = False
    chains: Bits | None = None
    jumps: Jumps | None = None
