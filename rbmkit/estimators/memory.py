"""What a fitted estimator keeps beside its public attributes."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rbmkit.data import Counts
from rbmkit.estimators.schema import Schema
from rbmkit.keys import Key
from rbmkit.params import MAX_MAGNITUDE, Params
from rbmkit.partition.record import LogZ
from rbmkit.partition.survey import Findings
from rbmkit.sampling import Landmarks
from rbmkit.training import Progress

PARAM_NAMES = ("components", "intercept_visible", "intercept_hidden")
MAX_KEPT_FINDINGS = 4


@dataclass(frozen=True, eq=False)
class Memory:
    """``key`` seeds scoring. A model made from parameters has not all the other parts."""

    schema: Schema
    key: Key
    landmarks: Landmarks | None = None
    counts: Counts | None = None
    progress: Progress | None = None
    # Whether it has known nothing but partial_fit.
    is_stream: bool = False
    _findings: dict[tuple[bytes, float, Key], Findings] = field(default_factory=dict, init=False)

    def findings(self, params: Params, tolerance: float, key: Key) -> Findings:
        """Kept under a digest, so that an edit of the parameters cannot leave them stale."""
        findings = self._findings.setdefault((digest(params), tolerance, key), Findings())
        for old in list(self._findings)[:-MAX_KEPT_FINDINGS]:
            self._findings.pop(old, None)
        return findings

    def with_progress(self, progress: Progress | None) -> "Memory":
        twin = replace(self, progress=progress)
        twin._findings.update(self._findings)
        return twin

    def estimates(self, params: Params) -> list[tuple[float, Key, Any, LogZ]]:
        """Every estimate of log Z that is known for these parameters, with what it was asked by."""
        own = digest(params)
        return [
            (tolerance, key, request, log_z)
            for (owner, tolerance, key), findings in self._findings.copy().items()
            for request, log_z in findings.estimates.copy().items()
            if owner == own
        ]


def digest(params: Params) -> bytes:
    summary = hashlib.sha256(repr(params.weights.shape).encode())
    for array in (*params.arrays, params.log_scales):
        summary.update(np.ascontiguousarray(array, np.float32).data)
    return summary.digest()


def params_from(components: Any, intercept_visible: Any, intercept_hidden: Any) -> Params:
    """Arrays shaped as the fitted attributes, with their shapes checked."""
    W, b, c = arrays = [np.asarray(a) for a in (components, intercept_visible, intercept_hidden)]
    for name, array in zip(PARAM_NAMES, arrays, strict=True):
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds {array.dtype} values. Pass a dense array of numbers.")
    if W.ndim != 2 or not W.size or (c.shape, b.shape) != (W.shape[:1], W.shape[1:]):
        is_turned = (b.shape, c.shape) == (W.shape[:1], W.shape[1:]) and W.size
        raise ValueError(
            f"components has shape {W.shape}, intercept_visible {b.shape} and intercept_hidden "
            f"{c.shape}. They must be (n_hidden, n_visible), (n_visible,) and (n_hidden,)"
            + (": transpose components." if is_turned else ".")
        )
    return Params(W.T, b, c)


def check_range(params: Params) -> None:
    if not params.is_in_range():
        raise ValueError(
            f"The model's parameters hold NaN, infinity or a value beyond ±{MAX_MAGNITUDE:g}. "
            "Replace those values, or fit the model again."
        )
