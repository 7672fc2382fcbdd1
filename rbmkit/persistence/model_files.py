"""A fitted machine's part of a model file. Whatever is read from one is checked.

One reader serves all formats, since a key that a later format adds is optional.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import isfinite
from operator import le, lt
from typing import Any

import numpy as np

from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Params, digest
from rbmkit.data.columns import Column, EmptyColumn, GaussianColumn, LabelColumn, ProbabilityColumn
from rbmkit.data.counts import Counts
from rbmkit.data.encoding import Encoding
from rbmkit.data.frames import Frame
from rbmkit.data.ordinal import times
from rbmkit.data.ordinal.bins import Bins
from rbmkit.data.ordinal.column import MAX_DECIMALS, OrdinalColumn
from rbmkit.data.ordinal.times import Clock
from rbmkit.data.schema import Schema
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.sampling import N_KEPT_CHAINS, ChainSeeds, FairSamples
from rbmkit.io.archive import array_of, require
from rbmkit.persistence.saving import label_from, plain_label
from rbmkit.persistence.snapshots import (
    field_names,
    from_stored_arrays,
    from_stored_fields,
    stored_arrays,
    stored_fields,
)
from rbmkit.training.records import Record
from rbmkit.training.state import TRAINING, FittedState, TrainState
from rbmkit.units import HIDDEN_KINDS, VISIBLE_KINDS, Layer

Tree = Mapping[str, Any]


def _fields(record: Any) -> dict[str, Any] | None:
    """The visible layer is left out, since it follows from the schema."""
    return record and {key: x for key, x in stored_fields(record).items() if key != "units"}


def _number(value: Any, above: float = -np.inf) -> float:
    require(isinstance(value, int | float) and isfinite(value) and value > above, "number")
    return float(value)


def _count(value: Any, limit: int = 2**64) -> int:
    require(type(value) is int and 0 <= value < limit, "seed or count")
    return int(value)


def _encoding_from(saved: Tree) -> Encoding:
    off = _number(saved["off"])
    cut = None if saved["cut"] is None else _number(saved["cut"])
    return Encoding(off, _number(saved["on"], off), cut, bool(saved["two_valued"]))


def _column_tree(column: Column) -> Tree:
    tree = {"kind": column.kind, **stored_fields(column)}
    if isinstance(column, OrdinalColumn):
        return tree | {"bins": _fields(column.bins), "clock": _fields(column.clock)}
    if column.encoding:
        return tree | {"encoding": _fields(column.encoding)}
    return tree | {"labels": list(map(plain_label, column.labels))} if column.labels else tree


def _ordinal_from(saved: Tree) -> OrdinalColumn:
    own = saved["bins"]
    decimals = saved["decimals"]
    clock = saved["clock"]
    lows, highs, means = (tuple(map(_number, own[key])) for key in ("lows", "highs", "means"))
    counts = tuple(map(_count, own["counts"]))
    step = _number(own["step"], -1e-300)
    require(0 < len(lows) == len(highs) == len(means) == len(counts) and all(counts), "bins")
    require(all(map(lt, highs, lows[1:])) and all(map(le, lows + means, means + highs)), "bins")
    require(decimals is None or (_count(decimals, MAX_DECIMALS) >= 0 and step > 0), "precision")
    require(type(saved["origin"]) is int, "origin")
    if clock is not None:
        clock = Clock(clock["kind"], clock["unit"], str(clock["zone"]), str(clock["form"]))
        require(clock.kind in times.KINDS and clock.unit in times.UNITS, "unit of time")
    heaps = tuple(map(_number, own.get("heaps", ())))
    heap_counts = tuple(map(_count, own.get("heap_counts", ())))
    require(len(heaps) == len(heap_counts) and all(map(lt, heaps, heaps[1:])), "heaps")
    bins = Bins(lows, highs, means, counts, step, heaps, heap_counts)
    flags = (saved["is_ordered"], saved["lists_values"])
    mean = _number(saved["mean_log_within"])
    return OrdinalColumn(bins, decimals, mean, saved["origin"], clock, *map(bool, flags))


def _column_from(saved: Tree) -> Column:
    require((kind := saved["kind"]) in (*VISIBLE_KINDS, "ordinal"), "column type")
    if "bins" in saved:
        return _ordinal_from(saved)
    if "is_numeric" in saved:
        return EmptyColumn(bool(saved["is_numeric"]))
    if kind == "gaussian":
        return GaussianColumn(_number(saved["center"]), _number(saved["spread"], 0))
    if kind == "bernoulli" and "encoding" in saved:
        return ProbabilityColumn(_encoding_from(saved["encoding"]))
    labels = tuple(map(label_from, saved["labels"]))
    require(0 < len(labels) == len(set(labels)), "labels")
    require(kind != "bernoulli" or len(labels) <= 2, "labels")
    return LabelColumn(kind, labels, bool(saved["is_declared"]))


def _frame_tree(frame: Frame) -> dict[str, Any]:
    tree = stored_fields(frame) | {"names": list(map(plain_label, frame.names))}
    focus = tree.pop("focus")
    return tree | {"focus": stored_fields(focus)} if focus else tree


def schema_tree(schema: Schema) -> Tree:
    layouts = {} if schema.date_layouts is None else {"date_layouts": schema.date_layouts}
    return layouts | {
        "n_columns": schema.n_columns,
        "encoding": _fields(schema.encoding),
        "columns": list(map(_column_tree, schema.columns)),
        "frame": schema.frame and _frame_tree(schema.frame),
    }


def schema_from(machine: Tree, n_units: int) -> Schema:
    saved = machine["schema"]
    # Format 2 has the layouts beside the schema.
    layouts = saved.get("date_layouts", machine.get("date_layouts"))
    if layouts is not None:
        layouts = tuple((str(name), str(layout)) for name, layout in layouts)
    n_columns = saved["n_columns"]
    columns = tuple(map(_column_from, saved["columns"]))
    require(type(n_columns) is int and 0 < n_columns <= n_units, "number of columns")
    require(len(columns) in (0, n_columns), "number of columns")
    if (frame := saved["frame"]) is not None:
        names = tuple(map(label_from, frame["names"]))
        dtypes = frame.get("dtypes", ())
        focus = from_stored_fields("Focus", frame["focus"]) if "focus" in frame else None
        require(focus is None or focus.covers(names), "focus")
        frame = Frame(frame["library"], names, frame["kinds"], tuple(map(str, dtypes)), focus)
        require(len(frame.dtypes) in (0, n_columns), "number of dtypes")
        require(frame.library in ("pandas", "polars") and isinstance(frame.kinds, str), "frame")
        require(len(frame.names) == len(frame.kinds) == n_columns, "number of names")
    return Schema(n_columns, _encoding_from(saved["encoding"]), columns, frame, layouts)


def _seeds_tree(seeds: ChainSeeds, params: Params) -> Tree:
    tree = {"base_rates": seeds.base_rates, "chains": seeds.chains}
    if not (fair := seeds.samples_for(params)):
        return tree
    return tree | {"samples": {"rows": fair.rows, "log_z": fair.log_z, "stderr": fair.stderr}}


def machine_tree(params: Params, state: FittedState) -> dict[str, Any]:
    W, b, c, log_scales = stored_arrays(params)[:4]
    return {
        "weights": W.astype(np.float32),
        "visible_bias": b.astype(np.float32),
        "hidden_bias": c.astype(np.float32),
        "log_scales": log_scales,
        **({"hidden_units": dict(params.hidden_extras)} if params.hidden_extras else {}),
        **state_tree(params, state),
    }


def state_tree(params: Params, state: FittedState) -> dict[str, Any]:
    """Cached results are stored only if they belong to ``params``."""
    return {
        "schema": schema_tree(state.schema),
        "key": state.key,
        "is_stream": state.is_stream,
        "uses_mean_field": state.uses_mean_field,
        "landmarks": state.seeds and _seeds_tree(state.seeds, params),
        "counts": _fields(state.counts),
        "log_z": [
            {"tolerance": tolerance, "key": key, "request": request, "result": stored_fields(log_z)}
            for tolerance, key, request, log_z in state.estimates(params)
        ],
    }


def machine_from(tree: Tree, layer_for: Callable[[Schema], Layer]) -> tuple[Params, FittedState]:
    weights = array_of(tree["weights"], np.float32, None, None)
    n_units, n_hidden = weights.shape
    layer = layer_for(schema := schema_from(tree, n_units))
    params = from_stored_arrays(
        weights,
        array_of(tree["visible_bias"], np.float32, n_units),
        array_of(tree["hidden_bias"], np.float32, n_hidden),
        array_of(tree["log_scales"], np.float64, len(layer.stds)),
        tree.get("hidden_units", {}),
    )
    _check_hidden_units(params, layer)
    require(layer.n_units == n_units and params.is_in_range(), "parameters")
    require(layer.accepts_extras(params.visible_extras), "scales")
    return params, state_from(tree, schema, params, layer, layer)


def _check_hidden_units(params: Params, visible: Layer) -> None:
    if extras := params.hidden_extras:
        require(len(extras) == 1 and extras.keys() <= set(HIDDEN_KINDS), "type of hidden units")
        require(all(x.dtype == np.float64 for x in extras.values()), "type of hidden units")
        is_valid = Layer.hidden_of(params).accepts_extras(extras)
        require(is_valid and not visible.has_continuous, "hidden units")


def state_from(
    tree: Tree, schema: Schema, params: Params, chains: Layer, layer: Layer
) -> FittedState:
    """``chains`` is the visible layer of ``params``, and ``layer`` that of the training rows."""
    seeds = None if tree["landmarks"] is None else _seeds_from(tree["landmarks"], chains, params)
    counts = None if tree["counts"] is None else _counts_from(tree["counts"], layer)
    state = FittedState(schema, _count(tree["key"]), seeds, counts, None, bool(tree["is_stream"]))
    state = replace(state, uses_mean_field=bool(tree.get("uses_mean_field")))
    for saved in tree["log_z"]:
        cache = state.cache(params, _number(saved["tolerance"], 0), _count(saved["key"]))
        method, n_steps, n_chains = saved["request"]
        cache.estimates[method, n_steps, n_chains] = _log_z_from(saved["result"])
    return state


def history_from(saved: Tree) -> dict[str, Any]:
    """A history that is stored as the user sees it."""
    names = field_names("Record")
    require(saved.keys() <= set(names) and "updates" in saved, "history")
    require(
        all(x.shape == saved["updates"].shape and x.ndim == 1 for x in saved.values()), "history"
    )
    return dict(saved)


def training_from(saved: Tree, model: Model, key: Key, n_epochs: int) -> TrainState:
    """The state of training after a file's history. Moments and chains start afresh."""
    columns = [saved["columns"][name] for name in field_names("Record")]
    require(all(column.ndim == 1 for column in columns), "history")
    return TrainState(
        model.with_params(model.params),
        fold(key, TRAINING),
        n_epochs=_count(n_epochs, 2**62),
        n_updates=_count(saved["n_updates"], 2**62),
        records=[Record(*row) for row in zip(*(c.tolist() for c in columns), strict=True)],
    )


def _seeds_from(saved: Tree, layer: Layer, params: Params) -> ChainSeeds:
    rates = array_of(saved["base_rates"], np.float64, layer.n_units)
    with np.errstate(all="ignore"):
        require(np.isfinite(layer.fields(rates)).all(), "base rates")
    chains = _states_from(saved["chains"], layer, N_KEPT_CHAINS)
    fair = saved.get("samples")
    if fair is not None:
        log_z = _number(fair["log_z"])
        stderr = _number(fair["stderr"], -1e-300)
        fair = FairSamples(_states_from(fair["rows"], layer), log_z, stderr, digest(params).hex())
    return ChainSeeds(rates, chains, fair)


def _states_from(saved: Any, layer: Layer, n_rows: int | None = None) -> Rows:
    blank = layer.pack(np.zeros((1, layer.n_units)))
    rows = array_of(saved, blank.dtype, n_rows, blank.shape[1])
    # The kernels count on the unused bits being zero.
    require(not bits.are_packed(rows) or (layer.pack(layer.unpack(rows)) == rows).all(), "chains")
    return rows


def _counts_from(saved: Tree, layer: Layer) -> Counts:
    sums, observed = (array_of(saved[key], np.float64, layer.n_units) for key in ("on", "seen"))
    total, squares, max_mean = (_number(saved[key], 0) for key in ("total", "squares", "heaviest"))
    are_whole = bool(saved["are_whole"])
    max_weight = _number(saved.get("largest", 0), -1)
    return Counts(sums, observed, layer, total, squares, max_mean, are_whole, max_weight)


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
