"""Opens the pickles of rbmkit 0.1, which name its internal modules and classes.

An import hook stands in for the modules that are gone. Their classes unpickle as inert records,
and `translate` turns those into today's objects. Classes that still exist under their old names
are treated as such records too, since their fields may have been renamed.

``import rbmkit`` installs the hook, so this module imports the rest only when it is needed.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

# No module may take one of these names again.
_REMOVED_MODULES = """
    backends.interface backends.layout backends.mixed blocks estimators.columns estimators.encoding
    estimators.frames estimators.memory estimators.noise estimators.schema loading mixing optim
    params partition partition.ais partition.record partition.routes partition.survey sampling
    tempering tracking units.layout
"""
# These still exist, and have lost names.
_CHANGED_MODULES = ("data", "training", "backends.native")
_PUBLIC = ("LogZ", "Mixing", "image_windows", "load")
_RECORDS = """
    Adam AdamState Annealed Base Blocks Column Counts Encoding Findings ForeignNoise Frame Ladder
    Landmarks Memory Moments Params Plan Progress RbmNoise Record Route Schema Sgd Units _Part
"""


class _ImportHook:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        is_removed = package == "rbmkit" and module in _REMOVED_MODULES.split()
        return ModuleSpec(name, self, is_package=True) if is_removed else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _stand_in


def install_import_hook() -> None:
    sys.meta_path.append(_ImportHook())


def restore_lost_names() -> None:
    """Called with the import of the estimators, which an old pickle names before these modules."""
    for name in _CHANGED_MODULES:
        vars(import_module(f"rbmkit.{name}"))["__getattr__"] = _stand_in


@cache
def _stand_in(name: str) -> Any:
    if name in _PUBLIC:
        return getattr(import_module("rbmkit"), name)
    if name == "WeightedRows":
        return import_module("rbmkit.backends.protocols").WeightedRows
    if name == "_unpickle":
        return import_module("rbmkit.models.rbm.native")._unpickle
    if name in _RECORDS.split():
        return type(name, (), {"__module__": __name__})
    if name in ("PaddedParams", "_restore_model"):
        return _model if name == "_restore_model" else SimpleNamespace(copy_of=_padded_params)
    raise AttributeError(f"module has no attribute {name!r}")


def _padded_params(params: Any, padding: float) -> Any:
    from rbmkit.backends.padded import PaddedParams

    return PaddedParams.copy_of(translate(params), padding)


def _model(params: Any, n_threads: int, units: Any = None) -> Any:
    from rbmkit.backends.native import choose_kernels
    from rbmkit.models.rbm.native import native_model

    return native_model(params, choose_kernels(n_threads), translate(units))


def translate(old: Any) -> Any:
    """Today's form of an object from an old pickle. The user's own objects stay as they are."""
    from rbmkit.inference.cache import InferenceCache
    from rbmkit.persistence import snapshots
    from rbmkit.training.state import FittedState
    from rbmkit.units import Layer

    name = type(old).__name__
    if not snapshots.holds_internals(old, set()):
        return old
    if type(old) in (list, tuple):
        return type(old)(map(translate, old))
    if name not in {*snapshots.RECORDS, *_RECORDS.split()} - {"WeightedRows"}:
        return old
    if name == "Units":
        return Layer(old.kinds, old.sizes, old.spreads)
    parts = {key: translate(part) for key, part in vars(old).items()}
    match name:
        case "Params":
            return snapshots.from_stored_arrays(*parts.values())
        case "Plan":
            return parts
        case "Progress":
            return snapshots.from_stored_fields("TrainState", (parts["plan"] or {}) | parts)
        case "Column":
            kind = "Label" if old.labels else "Probability" if old.encoding else "Gaussian"
            return snapshots.from_stored_fields(f"{kind}Column", parts)
        case "Memory":
            caches = {k: InferenceCache(estimates=x.estimates) for k, x in old._findings.items()}
            keys = "schema", "key", "landmarks", "counts", "progress", "is_stream"
            return FittedState(*map(parts.get, keys), caches)  # type: ignore[arg-type,call-arg]
    return snapshots.from_stored_fields(name, parts)
