"""What the pictures share: figures, labels, and mosaics of images."""

from importlib import import_module
from math import ceil, isqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from rbmkit.core.params import Floats
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.inspection import schema_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Shape = tuple[int, int]

_MIN_SIDE = 8
_LABEL_LENGTH = 28
_PART_LENGTH = 20


def pyplot() -> Any:
    try:
        return import_module("matplotlib.pyplot")
    except ImportError as error:
        raise ImportError("Pictures need matplotlib. Install rbmkit[plot].") from error


def new_figure(width: float, height: float, *grid: int) -> tuple["Figure", Any]:
    figure, axes = pyplot().subplots(*grid, figsize=(width, height), layout="constrained")
    return figure, axes


def short_text(label: Any) -> str:
    """Shortened, and with no dollar sign left to start a formula."""
    parts = str(label).split("=", 1)
    # A column's name and its value are each cut at their end, so that neither is lost.
    limit = _LABEL_LENGTH if len(parts) == 1 else _PART_LENGTH
    text = "=".join(part[: limit - 1] + "…" if len(part) > limit else part for part in parts)
    return text.replace("$", r"\$")


def image_shape(model: DensityModel, shape: Shape | None) -> Shape | None:
    schema = schema_of(model)
    if shape is None:
        side = isqrt(schema.n_columns)
        is_square = side >= _MIN_SIDE and side**2 == schema.n_columns
        return (side, side) if is_square and not schema.columns else None
    if len(shape) != 2 or shape[0] * shape[1] != schema.layer.n_units:
        raise ValueError(
            f"shape is {shape}. Give a height and a width whose product is {schema.layer.n_units}."
        )
    return shape


def _n_across(n_images: int) -> int:
    return min(ceil((2 * n_images) ** 0.5), n_images)


def mosaic_height(n_images: int, shape: Shape) -> float:
    """In inches, for a width of 8."""
    n_across = _n_across(n_images)
    return (
        min(8 * ceil(n_images / n_across) * (shape[0] + 1) / (n_across * (shape[1] + 1)), 10) + 0.4
    )


def draw_mosaic(axes: Any, rows: Floats, shape: Shape, title: str, **style: Any) -> None:
    n_across = _n_across(len(rows))
    tiles = np.full((ceil(len(rows) / n_across) * n_across, shape[0] + 1, shape[1] + 1), np.nan)
    tiles[: len(rows), :-1, :-1] = rows.reshape(-1, *shape)
    image = np.block([list(line) for line in tiles.reshape(-1, n_across, *tiles.shape[1:])])
    axes.imshow(image[:-1, :-1], interpolation="nearest", **style)
    axes.set(title=title, xticks=[], yticks=[], facecolor="silver")


def column_names(model: DensityModel) -> list[Any]:
    return list(schema_of(model).names or range(model.n_features_in_))
