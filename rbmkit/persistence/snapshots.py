"""Internal state as a tree of plain values and arrays, for checkpoints and pickles.

The names in such a tree are part of what users have stored, so `RECORDS` spells them out. A field
that has another name today follows its stored one after a colon. A new field needs a default, and a
stored one that is no longer listed is dropped.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.backends.protocols import Base, Moments, WeightedRows
from rbmkit.core.blocks import Blocks
from rbmkit.core.params import Extras, Floats, Params
from rbmkit.data.columns import EmptyColumn, GaussianColumn, LabelColumn, ProbabilityColumn
from rbmkit.data.counts import Counts
from rbmkit.data.encoding import Encoding
from rbmkit.data.focus import Focus
from rbmkit.data.frames import Frame
from rbmkit.data.ordinal.bins import Bins
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.ordinal.times import Clock
from rbmkit.data.schema import Schema
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.sampling import ChainSeeds, FairSamples
from rbmkit.inference.tempering import Ladder
from rbmkit.inference.trajectory import Pool, Trajectory
from rbmkit.models.rbm.masked import MaskedPrediction
from rbmkit.objectives import cd, custom, mpf, nce, noise, pseudolikelihood, ratio_matching, sml
from rbmkit.objectives.tempered import TemperedMaximumLikelihood
from rbmkit.objectives.trajectory import TrajectoryChains, TrajectoryMaximumLikelihood
from rbmkit.training.monitor import Candidate
from rbmkit.training.optimizers.adam import Adam, AdamState
from rbmkit.training.optimizers.kronecker import Factor, KroneckerGradient, KroneckerState
from rbmkit.training.optimizers.lbfgs import LbfgsState
from rbmkit.training.optimizers.natural import NaturalGradient, NaturalState
from rbmkit.training.optimizers.sgd import Sgd
from rbmkit.training.optimizers.smooth import SmoothAdam, SmoothState
from rbmkit.training.records import Evaluation, Record
from rbmkit.training.state import TrainState
from rbmkit.units import Layer
from rbmkit.units.ordinal import Basis

# For each stored name of a record: its class, and the stored names of its fields.
RECORDS: dict[str, tuple[Any, str]] = {
    "Schema": (Schema, "n_columns encoding columns frame date_layouts"),
    "Encoding": (Encoding, "off on cut two_valued"),
    "LabelColumn": (LabelColumn, "kind labels is_declared"),
    "ProbabilityColumn": (ProbabilityColumn, "encoding"),
    "GaussianColumn": (GaussianColumn, "center spread:std"),
    "OrdinalColumn": (
        OrdinalColumn,
        "bins decimals mean_log_within origin clock is_ordered lists_values",
    ),
    "Bins": (Bins, "lows highs means counts step heaps heap_counts"),
    "Clock": (Clock, "kind unit zone form"),
    "EmptyColumn": (EmptyColumn, "is_numeric"),
    "Frame": (Frame, "library names kinds dtypes focus"),
    "Focus": (Focus, "name row start"),
    "Counts": (
        Counts,
        "on:sums seen:observed units:layer total:total_weight squares:total_squared_weight "
        "heaviest:max_mean_weight are_whole:has_integer_weights largest:max_weight",
    ),
    "Landmarks": (ChainSeeds, "base_rates chains samples"),
    "FairSamples": (FairSamples, "rows log_z stderr owner"),
    "Pool": (Pool, "rows energies log_z variance"),
    "Trajectory": (Trajectory, "frozen training_pool check_pool acceptance age pace jump_rate"),
    "TrajectoryChains": (TrajectoryChains, "chains trajectory"),
    "TrajectoryMaximumLikelihood": (TrajectoryMaximumLikelihood, "n_steps n_chains"),
    "LogZ": (LogZ, "value stderr forward reverse ess method reliable message"),
    "TrainState": (
        TrainState,
        "model key objective optimizer objective_state optimizer_state n_epochs n_updates records",
    ),
    "Record": (
        Record,
        "epoch updates seconds pseudo_log_likelihood independent_log_likelihood log_likelihood "
        "validation_log_likelihood log_z_stderr",
    ),
    "Evaluation": (Evaluation, "record scores error_below error_above pool"),
    "Candidate": (Candidate, "evaluation params others"),
    "LbfgsState": (LbfgsState, "x value gradient pairs direction slope"),
    "Sgd": (Sgd, "learning_rate weight_decay"),
    "Adam": (Adam, "learning_rate weight_decay hidden_bias_gain"),
    "AdamState": (AdamState, "moments hidden_offset n_steps usual_share"),
    "NaturalGradient": (NaturalGradient, "learning_rate weight_decay"),
    "NaturalState": (NaturalState, "average n_steps mean_square"),
    "KroneckerGradient": (KroneckerGradient, "learning_rate weight_decay"),
    "KroneckerState": (
        KroneckerState,
        "average velocity visible hidden hidden_offset last_rows n_steps",
    ),
    "Factor": (Factor, "covariance inverse"),
    "Moments": (Moments, "first second average"),
    "StochasticMaximumLikelihood": (
        sml.StochasticMaximumLikelihood,
        "n_steps n_chains has_holes:has_missing",
    ),
    "TemperedMaximumLikelihood": (TemperedMaximumLikelihood, "n_steps n_chains n_temperatures"),
    "Ladder": (Ladder, "base betas chains swap_rates n_rounds"),
    "Base": (Base, "visible_bias units hidden_bias"),
    "ContrastiveDivergence": (cd.ContrastiveDivergence, "n_steps"),
    "Pseudolikelihood": (pseudolikelihood.Pseudolikelihood, "blocks"),
    "Blocks": (Blocks, "sets"),
    "NoiseContrastiveEstimation": (
        nce.NoiseContrastiveEstimation,
        "fixed n_steps n_noise has_holes:has_missing follows_trajectory",
    ),
    "NceState": (nce.NceState, "noise chains age log_normalizer overlap trajectory"),
    "IndependentNoise": (nce.IndependentNoise, ""),
    "RbmNoise": (noise.RbmNoise, "params landmarks:seeds digest"),
    "ForeignNoise": (noise.UserNoise, "distribution n_units"),
    "WeightedRows": (WeightedRows, "rows hidden_means:features weights"),
    "Adapted": (custom.Adapted, "objective"),
    "MaskedPrediction": (MaskedPrediction, ""),
    "SmoothAdam": (SmoothAdam, "learning_rate weight_decay momentum basis"),
    "Basis": (Basis, "trend spread wave single constant"),
    "SmoothState": (SmoothState, "coefficients first second average hidden_offset n_steps"),
    "RatioMatching": (ratio_matching.RatioMatching, ""),
    "MinimumProbabilityFlow": (mpf.MinimumProbabilityFlow, ""),
}
_STORED_NAMES = {kind: name for name, (kind, _) in RECORDS.items()}
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "dict": dict}


def field_names(name: str) -> dict[str, str]:
    """For each stored field of a record, the field of its class."""
    entries = (entry.partition(":") for entry in RECORDS[name][1].split())
    return {stored: field or stored for stored, _, field in entries}


def stored_fields(record: object) -> dict[str, Any]:
    """The fields of a record, under their stored names."""
    names = field_names(_STORED_NAMES[type(record)])
    return {stored: getattr(record, field) for stored, field in names.items()}


def from_stored_fields(name: str, stored: Mapping[str, Any]) -> Any:
    known = {field: stored[key] for key, field in field_names(name).items() if key in stored}
    return RECORDS[name][0](**known)


def stored_matrix(matrix: Any) -> Any:
    """An array; or the three arrays of a sparse, square matrix."""
    if sparse.issparse(matrix):
        return {"values": matrix.data, "columns": matrix.indices, "starts": matrix.indptr}
    return np.asarray(matrix)


def matrix_from(saved: Any, size: int) -> Any:
    if not isinstance(saved, Mapping):
        return saved
    matrix = sparse.csr_array((saved["values"], saved["columns"], saved["starts"]), (size, size))
    matrix.check_format()
    return matrix


def stored_arrays(params: Params) -> list[Any]:
    """W, b, c, the log scales of any Gaussian visible units, and any extras of the hidden ones."""
    log_scales = params.visible_extras.get("gaussian", np.zeros(0))
    hidden = [params.hidden_extras] if params.hidden_extras else []
    return [stored_matrix(params.weights), *map(np.asarray, params.arrays[1:]), log_scales, *hidden]


def from_stored_arrays(
    W: Floats, b: Floats, c: Floats, log_scales: Floats, hidden: Extras | None = None
) -> Params:
    W = matrix_from(W, len(b))
    return Params(W, b, c, {"gaussian": log_scales} if len(log_scales) else {}, dict(hidden or {}))


def holds_internals(value: Any, seen: set[int]) -> bool:
    """Whether an object of this package is there, alone or in lists, tuples and dicts."""
    if type(value) not in _CONTAINERS.values() or id(value) in seen:
        return type(value).__module__.startswith("rbmkit.")
    seen.add(id(value))
    return any(holds_internals(x, seen) for x in (value.values() if type(value) is dict else value))


def snapshot(value: Any, fixed_noise: Any = None, *, for_pickle: bool = False) -> Any:
    """``fixed_noise`` is left out, to be given to `restore`. Only a pickle holds users' objects."""

    def plain(part: Any) -> Any:
        return snapshot(part, fixed_noise, for_pickle=for_pickle)

    if value is None or type(value) in (str, int, float, bool, np.ndarray):
        return value
    if for_pickle and not holds_internals(value, set()):
        # Left whole, the parts of a user's state can still refer to each other.
        return {"is": "object", "of": value}
    if value is fixed_noise or isinstance(value, Layer):
        return {"is": "fixed" if value is fixed_noise else "units"}
    if isinstance(value, Params):
        return {"is": "params", "of": stored_arrays(value)}
    if sparse.issparse(value):
        return {"is": "sparse", "of": [stored_matrix(value), value.shape[0]]}
    if type(value) in _STORED_NAMES:
        parts = {name: plain(part) for name, part in stored_fields(value).items()}
        return {"is": _STORED_NAMES[type(value)], "of": parts}
    if hasattr(value, "with_params"):
        return {"is": "model", "of": plain(value.params)}
    if type(value) in _CONTAINERS.values():
        items = value.items() if isinstance(value, dict) else value
        return {"is": type(value).__name__, "of": list(map(plain, items))}
    if for_pickle or isinstance(value, str | int | float):
        return {"is": "object", "of": value}
    if hasattr(value, "__array__"):
        array = np.array(value)
        return {"is": "scalar", "of": array} if isinstance(value, np.generic) else array
    raise ValueError(
        f"The objective's state holds a {type(value).__name__}, which a checkpoint cannot. Build "
        "it of arrays, numbers, lists, tuples and dicts."
    )


def restore(saved: Any, model: Any = None, layer: Any = None, fixed_noise: Any = None) -> Any:
    """Undo `snapshot`, with parameters on the back end of ``model``, and ``layer`` as visible."""

    def live(part: Any) -> Any:
        return restore(part, model, layer, fixed_noise)

    match saved:
        case {"is": "fixed" | "units" as name}:
            return fixed_noise if name == "fixed" else layer
        case {"is": "object" | "scalar" as name, "of": value}:
            return value if name == "object" else value[()]
        case {"is": "params", "of": arrays}:
            params = from_stored_arrays(*arrays)
            return model.adopt(params) if hasattr(model, "adopt") else params
        case {"is": "sparse", "of": arguments}:
            return matrix_from(*arguments)
        case {"is": "model", "of": {"of": arrays}}:
            return model.with_params(from_stored_arrays(*arrays))
        case {"is": name, "of": items} if name in _CONTAINERS:
            return _CONTAINERS[name](map(live, items))
        case {"is": name, "of": parts}:
            return from_stored_fields(name, {key: live(part) for key, part in parts.items()})
    return saved
