"""What a fitted estimator keeps beside its public attributes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rbmkit.core.keys import Key
from rbmkit.core.params import MAX_MAGNITUDE, Params, digest
from rbmkit.data.batches import Counts
from rbmkit.data.schema import Schema
from rbmkit.inference.cache import InferenceCache
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.sampling import ChainSeeds
from rbmkit.training.loop import TrainState

PARAM_NAMES = ("components", "intercept_visible", "intercept_hidden")
MAX_KEPT_FINDINGS = 4


@dataclass(frozen=True, eq=False)
class FittedState:
    """``key`` seeds scoring. A model made from parameters has not all the other parts."""

    schema: Schema
    key: Key
    seeds: ChainSeeds | None = None
    counts: Counts | None = None
    progress: TrainState | None = None
    # Whether it has known nothing but partial_fit.
    is_stream: bool = False
    _caches: dict[tuple[bytes, float, Key], InferenceCache] = field(
        default_factory=dict, init=False
    )

    def cache(self, params: Params, tolerance: float, key: Key) -> InferenceCache:
        """Kept under a digest, so that an edit of the parameters cannot leave them stale."""
        cache = self._caches.setdefault((digest(params), tolerance, key), InferenceCache())
        for old in list(self._caches)[:-MAX_KEPT_FINDINGS]:
            self._caches.pop(old, None)
        return cache

    def with_progress(self, progress: TrainState | None) -> "FittedState":
        twin = replace(self, progress=progress)
        twin._caches.update(self._caches)
        return twin

    def estimates(self, params: Params) -> list[tuple[float, Key, Any, LogZ]]:
        """Every estimate of log Z that is known for these parameters, with what it was asked by."""
        own = digest(params)
        return [
            (tolerance, key, request, log_z)
            for (owner, tolerance, key), cache in self._caches.copy().items()
            for request, log_z in cache.estimates.copy().items()
            if owner == own
        ]


def params_from(components: Any, intercept_visible: Any, intercept_hidden: Any) -> Params:
    """Arrays shaped as the fitted attributes, with their shapes checked."""
    W, b, c = arrays = [np.asarray(a) for a in (components, intercept_visible, intercept_hidden)]
    for name, array in zip(PARAM_NAMES, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {array.dtype} values. Pass a dense array of numbers.")
    if W.ndim != 2 or not W.size or (c.shape, b.shape) != (W.shape[:1], W.shape[1:]):
        is_transposed = (b.shape, c.shape) == (W.shape[:1], W.shape[1:]) and W.size
        raise ValueError(
            f"components has shape {W.shape}, intercept_visible {b.shape} and intercept_hidden "
            f"{c.shape}. They must be (n_hidden, n_visible), (n_visible,) and (n_hidden,)"
            + (": transpose components." if is_transposed else ".")
        )
    return Params(W.T, b, c)


def check_range(params: Params) -> None:
    if not params.is_in_range():
        raise ValueError(
            f"The model's parameters hold NaN, infinity or a value beyond ±{MAX_MAGNITUDE:g}. "
            "Replace those values, or fit the model again."
        )
