"""A fitted machine's part of its file. Every field is named here, so that the format stays put."""

from collections.abc import Callable, Mapping
from math import isfinite
from typing import Any

import numpy as np

from rbmkit.backends.padded import PaddedParams
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.data.batches import Counts
from rbmkit.data.columns import Column
from rbmkit.data.encoding import Encoding
from rbmkit.data.frames import Frame
from rbmkit.data.schema import Schema
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.sampling import N_KEPT_CHAINS, ChainSeeds
from rbmkit.io.archive import array_of, require
from rbmkit.persistence.saving import label_from, plain_label
from rbmkit.persistence.state import FittedState
from rbmkit.units import KINDS, Layer

Tree = Mapping[str, Any]

_ENCODING = ("off", "on", "cut", "two_valued")
_COUNTS = ("total", "squares", "heaviest", "are_whole")
_LOG_Z = ("value", "stderr", "forward", "reverse", "ess", "method", "reliable", "message")


def _fields(record: Any, names: tuple[str, ...]) -> dict[str, Any] | None:
    return None if record is None else {name: getattr(record, name) for name in names}


def _number(value: Any, least: float = -np.inf) -> float:
    require(isinstance(value, int | float) and isfinite(value) and value > least, "number")
    return float(value)


def _key(value: Any) -> int:
    require(type(value) is int and 0 <= value < 2**64, "seed")
    return int(value)


def _encoding_from(saved: Tree) -> Encoding:
    off, cut = _number(saved["off"]), None if saved["cut"] is None else _number(saved["cut"])
    return Encoding(off, _number(saved["on"], off), cut, bool(saved["two_valued"]))


def _column_tree(column: Column) -> Tree:
    if column.kind == "gaussian":
        return {"kind": column.kind, "center": column.center, "spread": column.spread}
    if column.encoding:
        return {"kind": column.kind, "encoding": _fields(column.encoding, _ENCODING)}
    labels = [plain_label(label) for label in column.labels]
    return {"kind": column.kind, "labels": labels, "is_declared": column.is_declared}


def _column_from(saved: Tree) -> Column:
    require((kind := saved["kind"]) in KINDS, "column type")
    if kind == "gaussian":
        return Column(kind, center=_number(saved["center"]), spread=_number(saved["spread"], 0))
    if kind == "bernoulli" and "encoding" in saved:
        return Column(kind, encoding=_encoding_from(saved["encoding"]))
    labels = tuple(map(label_from, saved["labels"]))
    require(0 < len(labels) == len(set(labels)), "labels")
    require(kind == "categorical" or len(labels) == 2, "labels")
    return Column(kind, labels, bool(saved["is_declared"]))


def schema_tree(schema: Schema) -> Tree:
    frame = schema.frame and {
        "library": schema.frame.library,
        "names": [plain_label(name) for name in schema.frame.names],
        "kinds": schema.frame.kinds,
    }
    return {
        "n_columns": schema.n_columns,
        "encoding": _fields(schema.encoding, _ENCODING),
        "columns": [_column_tree(column) for column in schema.columns],
        "frame": frame,
    }


def _schema_from(saved: Tree, n_units: int) -> Schema:
    n_columns, columns = saved["n_columns"], tuple(map(_column_from, saved["columns"]))
    require(type(n_columns) is int and 0 < n_columns <= n_units, "number of columns")
    require(len(columns) in (0, n_columns), "number of columns")
    if (frame := saved["frame"]) is not None:
        frame = Frame(frame["library"], tuple(map(label_from, frame["names"])), frame["kinds"])
        require(frame.library in ("pandas", "polars") and isinstance(frame.kinds, str), "frame")
        require(len(frame.names) == len(frame.kinds) == n_columns, "number of names")
    return Schema(n_columns, _encoding_from(saved["encoding"]), columns, frame)


def machine_tree(params: Params, memory: FittedState) -> dict[str, Any]:
    seeds, counts = memory.seeds, memory.counts
    return {
        "weights": params.weights.astype(np.float32),
        "visible_bias": params.visible_bias.astype(np.float32),
        "hidden_bias": params.hidden_bias.astype(np.float32),
        "log_scales": params.visible_extras.get("gaussian", np.zeros(0)),
        "schema": schema_tree(memory.schema),
        "key": memory.key,
        "is_stream": memory.is_stream,
        "landmarks": _fields(seeds, ("base_rates", "chains")),
        "counts": _fields(counts, ("on", "seen", *_COUNTS)),
        "log_z": [
            {"tolerance": tolerance, "key": key, "request": request, "result": _fields(z, _LOG_Z)}
            for tolerance, key, request, z in memory.estimates(params)
        ],
    }


def machine_from(
    tree: Tree, units_for: Callable[[Schema], Layer]
) -> tuple[PaddedParams, FittedState]:
    weights = array_of(tree["weights"], np.float32, None, None)
    n_units, n_hidden = weights.shape
    schema = _schema_from(tree["schema"], n_units)
    units = units_for(schema)
    log_scales = array_of(tree["log_scales"], np.float64, int(units.is_continuous.sum()))
    params = Params(
        weights,
        array_of(tree["visible_bias"], np.float32, n_units),
        array_of(tree["hidden_bias"], np.float32, n_hidden),
        {"gaussian": log_scales} if len(log_scales) else {},
    )
    require(units.n_units == n_units and params.is_in_range(), "parameters")
    require(units.accepts_extras(params.visible_extras), "scales")
    seeds = None if tree["landmarks"] is None else _landmarks_from(tree["landmarks"], units)
    counts = None if tree["counts"] is None else _counts_from(tree["counts"], units)
    memory = FittedState(schema, _key(tree["key"]), seeds, counts, None, bool(tree["is_stream"]))
    for saved in tree["log_z"]:
        cache = memory.cache(params, _number(saved["tolerance"], 0), _key(saved["key"]))
        method, n_steps, n_chains = saved["request"]
        cache.estimates[method, n_steps, n_chains] = _log_z_from(saved["result"])
    return PaddedParams.copy_of(params), memory


def _landmarks_from(saved: Tree, units: Layer) -> ChainSeeds:
    rates = array_of(saved["base_rates"], np.float64, units.n_units)
    with np.errstate(all="ignore"):
        require(np.isfinite(units.fields(rates)).all(), "base rates")
    blank = units.pack(np.zeros((1, units.n_units)))
    chains = array_of(saved["chains"], blank.dtype, N_KEPT_CHAINS, blank.shape[1])
    # The kernels count on the unused bits being zero.
    require(
        not bits.are_packed(chains) or (units.pack(units.unpack(chains)) == chains).all(), "chains"
    )
    return ChainSeeds(rates, chains)


def _counts_from(saved: Tree, units: Layer) -> Counts:
    on, seen = (array_of(saved[name], np.float64, units.n_units) for name in ("on", "seen"))
    total, squares, heaviest = (_number(saved[name], 0) for name in _COUNTS[:3])
    return Counts(on, seen, units, total, squares, heaviest, bool(saved["are_whole"]))


def _log_z_from(saved: Tree) -> LogZ:
    return LogZ(
        value=_number(saved["value"]),
        stderr=_number(saved["stderr"], -1e-300),
        forward=float(saved["forward"]),
        reverse=None if saved["reverse"] is None else float(saved["reverse"]),
        ess=float(saved["ess"]),
        method=str(saved["method"]),
        reliable=bool(saved["reliable"]),
        message=str(saved["message"]),
    )
