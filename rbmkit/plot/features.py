"""What hidden units respond to: as images, as tables of weights, and as sequence logos."""

from collections.abc import Mapping
from itertools import accumulate
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rbmkit.core.arguments import NONE, integer
from rbmkit.core.params import Floats
from rbmkit.data import decoding
from rbmkit.data.alphabets import GAP, is_alignment
from rbmkit.estimators.deep.base import DeepModel
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.inspection import schema_of
from rbmkit.plot.figures import (
    Shape,
    column_names,
    draw_mosaic,
    image_shape,
    mosaic_height,
    new_figure,
    short_text,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_NAMED_UNITS = 60
# A logo is cut into lines of at most so many columns, and leaves out letters below this share of
# its height.
_LOGO_COLUMNS = 70
_MIN_LETTER = 0.01
_RESIDUE_COLOURS = {
    "KRH": "#2166ac",
    "DE": "#d6302b",
    "STNQ": "#1a9850",
    "C": "#c9a100",
    "GP": "#e0791c",
}
_BASE_COLOURS = {"A": "#1a9850", "C": "#2166ac", "G": "#e0791c", "TU": "#d6302b"}


def _features(model: Any, layer: int | None) -> dict[int, Floats]:
    """The weights of some hidden layers, as units × visible units, by each layer's number.

    An upper unit's are the sum of the features below it, each times its weight (Lee et al., 2009).
    """
    check_is_fitted(model)
    if not hasattr(model, "components_"):
        raise ValueError("The model has no hidden units. Plot its contact_map or coupling_network.")
    is_deep = isinstance(model, DeepModel)
    layers = list(
        accumulate(
            model.components_ if is_deep else [model.components_], lambda below, W: W @ below
        )
    )
    (integer(1) | NONE).check("layer", layer)
    if layer and layer > len(layers):
        raise ValueError(f"layer is {layer}, and the hidden layers are 1 to {len(layers)}.")
    return {k: np.asarray(W) for k, W in enumerate(layers, 1) if layer in (None, k)}


def filters(
    model: DensityModel,
    *,
    shape: Shape | None = None,
    n_filters: int = 32,
    layer: int | None = None,
) -> "Figure":
    """The weights of the strongest hidden units: as images if rows are, and else as a table.

    Rows are taken for images if ``shape`` is given, or if they are squares of at least 8 × 8 bits.
    Of a deep model it shows each hidden layer, or the one numbered ``layer``, from 1. An upper unit
    is drawn as the weighted sum of the features below it.
    """
    integer(1).check("n_filters", n_filters)
    features, shape = _features(model, layer), image_shape(model, shape)
    n_named = min(schema_of(model).layer.n_units, _MAX_NAMED_UNITS)
    heights = [
        mosaic_height(min(len(W), n_filters), shape) if shape else 1.6 + 0.18 * n_named
        for W in features.values()
    ]
    figure, axes = new_figure(8, sum(heights))
    axes.remove()
    grid = figure.subplots(len(heights), squeeze=False, height_ratios=heights)
    for axes, (number, weights) in zip(grid.flat, features.items(), strict=True):
        strongest = np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")[:n_filters]
        weights = weights[strongest]
        title = f"Weights of the {len(strongest)} strongest hidden units"
        title += f" of layer {number}" * isinstance(model, DeepModel)
        if shape:
            scaled = weights / np.maximum(abs(weights).max(axis=1, keepdims=True), 1e-30)
            draw_mosaic(axes, scaled, shape, title, cmap="RdBu_r", vmin=-1, vmax=1)
        else:
            _draw_table(axes, model, weights, strongest)
            axes.set_title(title)
    return figure


def _draw_table(axes: Any, model: DensityModel, weights: Floats, units: Any) -> None:
    shown = np.sort(np.argsort(-np.linalg.norm(weights, axis=0), kind="stable")[:_MAX_NAMED_UNITS])
    names = decoding.unit_names(schema_of(model), column_names(model))
    limit = abs(weights).max()
    image = axes.imshow(weights[:, shown].T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    axes.set(xlabel="hidden unit")
    axes.set_xticks(range(len(units)), units, fontsize=7, rotation=90 * (len(units) > 20))
    axes.set_yticks(range(len(shown)), [short_text(names[unit]) for unit in shown], fontsize=8)
    axes.figure.colorbar(image, label="weight")


def logo(model: DensityModel, unit: int | None = None) -> "Figure":
    """A hidden unit's weights on an alignment, as a sequence logo (Tubiana et al., 2019).

    A letter's height is its weight in the zero-sum gauge, and those below the line count against
    the unit. The gap is drawn as a square. By default it shows the unit with the largest weights.
    """
    weights = _features(model, 1)[1]
    schema = schema_of(model)
    if not is_alignment(schema):
        raise ValueError("A logo needs a model of an alignment. For other columns, use filters.")
    weights = weights.reshape(len(weights), schema.n_columns, -1)
    weights = weights - weights.mean(axis=2, keepdims=True)
    (integer(0) | NONE).check("unit", unit)
    unit = int(np.linalg.norm(weights, axis=(1, 2)).argmax()) if unit is None else unit
    if unit >= len(weights):
        raise ValueError(f"unit is {unit}, and the hidden units are 0 to {len(weights) - 1}.")
    own = weights[unit]
    names = column_names(model)
    limit = 1.05 * max(float(own.clip(0).sum(axis=1).max()), 1e-6)
    width = ceil(len(own) / (n_lines := ceil(len(own) / _LOGO_COLUMNS)))
    figure, grid = new_figure(8, 0.4 + 2 * n_lines, n_lines)
    for axes, first in zip(np.ravel(grid), range(0, len(own), width), strict=True):
        places = range(first, min(first + width, len(own)))
        for k in places:
            _stack_letters(axes, k, dict(zip(schema.column(k).labels, own[k], strict=True)), limit)
        axes.axhline(0, color="black", lw=0.5)
        axes.set(xlim=(first - 0.6, first + width - 0.4), ylim=(-limit, limit), ylabel="weight")
        ticks = [k for k in places if k % 5 == 4]
        axes.set_xticks(ticks, [short_text(names[k]) for k in ticks], fontsize=8)
    figure.suptitle(f"Hidden unit {unit}")
    figure.supxlabel("column", fontsize=10)
    return figure


def _stack_letters(axes: Any, place: int, weights: Mapping[str, float], limit: float) -> None:
    """Stack a column's letters outwards from zero, with the largest outermost."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import PathPatch
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Bbox, BboxTransform

    colours = _BASE_COLOURS if set(weights) <= set("-ACGTU") else _RESIDUE_COLOURS
    ends = [0.0, 0.0]
    for letter, weight in sorted(weights.items(), key=lambda item: abs(item[1])):
        start = ends[side := int(weight > 0)]
        ends[side] += weight
        if abs(weight) < _MIN_LETTER * limit:
            continue
        font = FontProperties(family="DejaVu Sans", weight="bold")
        path = TextPath((0, 0), "□" if letter == GAP else short_text(letter), prop=font)
        box = Bbox.from_bounds(place - 0.45, min(start, ends[side]), 0.9, abs(weight))
        colour = next((x for letters, x in colours.items() if letter in letters), "black")
        stretched = BboxTransform(path.get_extents(), box).transform_path(path)
        axes.add_artist(PathPatch(stretched, color="grey" if letter == GAP else colour, lw=0))
