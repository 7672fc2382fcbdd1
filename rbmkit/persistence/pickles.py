"""A fitted machine's part of a pickle: plain values, arrays and the user's own objects.

Unlike a model file, it holds the whole state of training, and is trusted when it is read.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rbmkit.backends.native import choose_kernels
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import Model
from rbmkit.core.params import Params
from rbmkit.data.schema import Schema
from rbmkit.inference.cache import InferenceCache
from rbmkit.models.rbm.native import native_model
from rbmkit.persistence.snapshots import from_stored_arrays, restore, snapshot, stored_arrays
from rbmkit.training.state import FittedState
from rbmkit.units import Layer


def plain_state(state: FittedState) -> dict[str, Any]:
    """Of the caches it keeps log Z. The rest is found again, with the same results, if needed."""
    estimates = {key: cache.estimates.copy() for key, cache in state.caches.copy().items()}
    parts = state.key, state.seeds, state.counts, state.training, state.is_stream, estimates
    return {
        "schema": snapshot(state.schema, for_pickle=True),
        "state": snapshot(parts, for_pickle=True),
        "uses_mean_field": state.uses_mean_field,
    }


def state_from(saved: Mapping[str, Any], model: Model | None = None) -> FittedState:
    """``model`` is needed if there is a state of training, or a column beside the schema's."""
    schema = restore(saved["schema"])
    layer = model.visible if model else schema.layer
    key, seeds, counts, training, is_stream, estimates = restore(saved["state"], model, layer)
    caches = {key: InferenceCache(estimates=found) for key, found in estimates.items()}
    state = FittedState(schema, key, seeds, counts, training, is_stream, caches)
    return replace(state, uses_mean_field=saved.get("uses_mean_field", False))


def machine_state(params: Params, state: FittedState) -> dict[str, Any]:
    return {"params": stored_arrays(params), **plain_state(state)}


def machine_from(
    saved: Mapping[str, Any], layer_for: Callable[[Schema], Layer]
) -> tuple[PaddedParams, FittedState]:
    params = PaddedParams.copy_of(from_stored_arrays(*saved["params"]))
    layer = layer_for(restore(saved["schema"]))
    return params, state_from(saved, native_model(params, choose_kernels(), layer))
