"""The state of a run as a plain tree of numbers and arrays, and back, on any back end."""

from dataclasses import fields
from typing import Any

import numpy as np

from rbmkit.backends.protocols import Base, Model, Moments
from rbmkit.core.params import Params
from rbmkit.inference.tempering import Ladder
from rbmkit.objectives.nce import NceState
from rbmkit.training.loop import Cursor, TrainState
from rbmkit.training.monitor import Mark, Record
from rbmkit.training.optimizers import AdamState
from rbmkit.units import Layer

_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (AdamState, Base, Cursor, Ladder, Mark, Moments, NceState, Record)
}


def fixed_noise(progress: TrainState) -> Any:
    return getattr(progress.plan and progress.plan.objective, "fixed", None)


def snapshot(state: Any, fixed: Any = None) -> Any:
    """``fixed`` is a user's noise, which is not copied but given again to `restore`."""
    if state is None or isinstance(state, str | int | float):
        return state
    if state is fixed:
        return {"is": "fixed"}
    if isinstance(state, Layer):
        return {"is": "units"}
    if isinstance(state, np.generic):
        return {"is": "scalar", "of": np.array(state)}
    if isinstance(state, Params):
        log_scales = state.visible_extras.get("gaussian", np.zeros(0))
        return {"is": "params", "of": [np.array(a) for a in (*state.arrays, log_scales)]}
    if type(state) in _RECORDS.values():
        parts = {field.name: snapshot(getattr(state, field.name), fixed) for field in fields(state)}
        return {"is": type(state).__name__, "of": parts}
    if hasattr(state, "with_params"):
        return {"is": "model", "of": snapshot(state.params)}
    if hasattr(state, "__array__"):
        return np.array(state)
    if type(state) in (list, tuple, dict):
        items = state.items() if isinstance(state, dict) else state
        return {"is": type(state).__name__, "of": [snapshot(item, fixed) for item in items]}
    raise ValueError(
        f"The objective's state holds a {type(state).__name__}, which a checkpoint cannot. Build "
        "it of arrays, numbers, lists, tuples and dicts."
    )


def _params(W: Any, b: Any, c: Any, log_scales: Any) -> Params:
    return Params(W, b, c, {"gaussian": log_scales} if len(log_scales) else {})


def restore(saved: Any, model: Model, fixed: Any = None) -> Any:
    """With models and parameters on the back end of ``model``."""
    match saved:
        case {"is": "fixed"}:
            return fixed
        case {"is": "units"}:
            return model.visible
        case {"is": "scalar", "of": array}:
            return array[()]
        case {"is": "params", "of": arrays}:
            return model.adopt(_params(*arrays))
        case {"is": "model", "of": {"of": arrays}}:
            return model.with_params(_params(*arrays))
        case {"is": "list" | "tuple" | "dict" as kind, "of": items}:
            build: Any = {"list": list, "tuple": tuple, "dict": dict}[kind]
            return build(restore(item, model, fixed) for item in items)
        case {"is": kind, "of": parts}:
            return _RECORDS[kind](**{k: restore(part, model, fixed) for k, part in parts.items()})
    return saved
