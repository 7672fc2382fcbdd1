"""Samples of a model, beside rows of data."""

from collections.abc import Mapping
from importlib import import_module
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from rbmkit.backends.threads import Seed
from rbmkit.core.params import Floats
from rbmkit.data.alphabets import is_alignment
from rbmkit.data.columns import Column
from rbmkit.data.counts import Counts
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.series import Series
from rbmkit.data.table import Table
from rbmkit.estimators.checking import rows_and_samples
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.inspection import check_columns, density_of, schema_of, table_of
from rbmkit.inference.components import Components
from rbmkit.inference.fit_check import with_missing_like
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

_TABLE_SAMPLES = 1000
_MAX_POINTS = 2000
_MAX_BIT_COLUMNS = 30
_MAX_BARS = 12
_HISTOGRAM_BARS = 20
_COLOURS = {"data": "C0", "model": "C1"}
# A column whose range is this many times that of its middle half gets a logarithmic axis.
_HEAVY_TAIL = 7
_N_TICKS = 4


def samples(
    model: DensityModel,
    X: Any = None,
    *,
    shape: Shape | None = None,
    n_images: int = 32,
    random_state: Seed = 0,
) -> "Figure":
    """Rows drawn from the model: as images if rows are, as in `filters`.

    Otherwise it shows how each column is distributed in them, and in X if that is given.
    """
    if shape := image_shape(model, shape):
        rows = np.asarray(model.sample(n_images, random_state=random_state), float)
        figure, axes = new_figure(8, mosaic_height(len(rows), shape))
        draw_mosaic(axes, rows, shape, "Samples", cmap="gray_r")
        return figure
    tables = {}
    if X is not None:
        check_columns(model, X)
        tables["data"] = X
    tables["model"] = model.sample(_TABLE_SAMPLES, random_state=random_state)
    cells = {name: table_of(model, table) for name, table in tables.items()}
    schema, names = schema_of(model), column_names(model)
    if len(names) > _MAX_BIT_COLUMNS and (not schema.columns or is_alignment(schema)):
        return _rates(model, cells)
    n_down = ceil(len(names) / 3)
    figure, grid = new_figure(8, 0.5 + 2 * n_down, n_down, 3)
    for number, axes in enumerate(grid.flat):
        if number >= len(names):
            axes.remove()
            continue
        _draw_column(axes, model, number, cells)
        axes.set_title(short_text(names[number]), fontsize=10)
        axes.tick_params(labelsize=8)
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _rates(model: DensityModel, tables: Mapping[str, Table]) -> "Figure":
    figure, axes = new_figure(8, 3.6)
    for name, table in tables.items():
        counts = Counts.of(schema_of(model).encode(table), None)
        axes.plot(
            counts.sums / np.maximum(counts.observed, 1), ".", label=name, color=_COLOURS[name]
        )
    axes.set(title="Samples", xlabel="visible unit", ylabel="share of rows in which it is on")
    axes.legend()
    return figure


def _compact(value: float, position: object = None) -> str:
    """Such as 250k or 1.5M. A year stays as it is."""
    for size, letter in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if max(size, 1e4) <= abs(value) < 1e15:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def _logarithmic_edges(axes: Any, values: Floats, low: float, high: float, step: float) -> Floats:
    """Bars of equal width on an axis that is linear near 0, and logarithmic away from it."""
    width = float(np.quantile(abs(values[values != 0]), 0.1))
    places = np.linspace(np.arcsinh(low / width), np.arcsinh(high / width), _HISTOGRAM_BARS)
    edges = width * np.sinh(places)
    axes.set_xscale("asinh", linear_width=width)
    decades = 10.0 ** np.arange(np.floor(np.log10(width)), np.log10(max(-low, high)))
    powers = np.outer(decades, [1, 3] if len(decades) <= 3 else [1]).ravel()
    powers = powers[(powers >= width) & (powers <= max(-low, high))]
    powers = powers[:: ceil(len(powers) / _N_TICKS) or 1]
    ticks = np.r_[-powers, 0, powers]
    axes.set_xticks(ticks[(low <= ticks) & (ticks <= high)])
    axes.minorticks_off()
    axes.set_xlabel("logarithmic scale", fontsize=8)
    if not step:
        return np.asarray(edges)
    between_steps = np.r_[np.floor(edges / step) - 0.5, np.ceil(high / step) + 0.5]
    return np.asarray(np.unique(between_steps) * step)


def _draw_histograms(axes: Any, column: Column, series: Mapping[str, Series]) -> None:
    """The outermost bars take the few values beyond them, which would squeeze the rest."""
    read = Series.numbers if column.is_continuous else column.encode
    values = {name: (x := read(own))[~np.isnan(x)] for name, own in series.items()}
    both = np.concatenate([*values.values()])
    low, high = np.quantile(both, [0.005, 0.995], method="nearest")
    clock, step = (
        (column.clock, column.bins.step) if isinstance(column, OrdinalColumn) else (None, 0)
    )
    bulk = np.ptp(np.quantile(both[both != 0], [0.25, 0.75])) if both.any() else 0
    is_heavy = high - low > _HEAVY_TAIL * bulk > 0 and low < high / _HEAVY_TAIL
    if is_heavy and not clock and high - low > _HISTOGRAM_BARS * step:
        edges = _logarithmic_edges(axes, both, low, high, step)
    else:
        axes.locator_params(axis="x", nbins=_N_TICKS)
        edges = np.histogram_bin_edges([low, high], _HISTOGRAM_BARS)
        if step:
            # Each bar holds equally many of the values that can occur.
            width = step * ceil((high - low + step) / step / _HISTOGRAM_BARS)
            edges = np.arange(low - step / 2, high + width, width)
    shown: Any = edges
    if clock and clock.kind == "date":
        shown = (edges * clock.unit).astype("M8[us]")
        dates = import_module("matplotlib.dates")
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif clock:
        shown = edges * clock.unit / 3.6e9
        axes.set_xlabel("hours", fontsize=8)
    elif high - low > 1e-3 * abs(high):
        axes.xaxis.set_major_formatter(_compact)
    for name, own in values.items():
        counts = np.histogram(own.clip(low, high), edges)[0]
        axes.stairs(counts / max(len(own), 1), shown, label=name, color=_COLOURS[name], lw=1.5)


def _draw_column(axes: Any, model: DensityModel, number: int, tables: Mapping[str, Table]) -> None:
    column = schema_of(model).column(number)
    series = {k: t.column(number) for k, t in tables.items()}
    if column.is_continuous or isinstance(column, OrdinalColumn):
        return _draw_histograms(axes, column, series)
    labels = column.labels or ("off", "on")
    height = 0.8 / len(series)
    shown = np.arange(len(labels))
    for place, (name, one) in enumerate(series.items()):
        if column.labels:
            levels = column.encode(one, unknown_as_missing=True)
            counts = np.bincount(levels[levels >= 0], minlength=len(labels)).astype(float)
        else:
            counts = np.array([np.nansum(1 - column.encode(one)), np.nansum(column.encode(one))])
        if not place and len(labels) > _MAX_BARS:
            shown = np.sort(np.argsort(-counts, kind="stable")[:_MAX_BARS])
        shares = counts[shown] / max(counts.sum(), 1)
        axes.barh(
            np.arange(len(shares)) + (place + 0.5) * height - 0.4,
            shares,
            height,
            label=name,
            alpha=0.5,
            color=_COLOURS[name],
        )
    # Labels lie over the bars. Beside them, long ones would squeeze all panels.
    axes.set_yticks(range(len(shown)), [short_text(labels[k]) for k in shown], ha="left")
    axes.tick_params(axis="y", length=0, pad=-4)
    axes.set_axisbelow(False)
    axes.locator_params(axis="x", nbins=_N_TICKS)
    axes.invert_yaxis()


def components(model: DensityModel, X: Any, *, random_state: Seed = 0) -> "Figure":
    """Rows of X and samples on the rows' first four principal components.

    A cluster that the model has lost, or has given too large a share, is plain to see here.
    """
    rows, drawn, key = rows_and_samples(model, X, None, random_state)
    axes_of = Components.of(density_of(model), rows, 4, key)
    n_shown = min(len(rows), len(drawn), _MAX_POINTS)
    sets = {"data": rows, "model": with_missing_like(drawn, rows, key)}
    points = {name: axes_of.project(values) for name, values in sets.items()}
    n_axes = axes_of.axes.shape[1]
    figure, grid = new_figure(8, 5.2, 2, 2)
    for axes, first in zip(grid[0], (0, 2), strict=True):
        if first + 1 >= n_axes:
            axes.remove()
            continue
        for name, own in points.items():
            axes.scatter(
                *own[:n_shown, first : first + 2].T,
                6,
                alpha=0.4,
                lw=0,
                rasterized=True,
                label=name,
                color=_COLOURS[name],
            )
        axes.set(xlabel=f"component {first + 1}", ylabel=f"component {first + 2}")
    for number, axes in enumerate(grid[1]):
        if number >= n_axes:
            axes.remove()
            continue
        edges = np.histogram_bin_edges(np.concatenate([x[:, number] for x in points.values()]), 40)
        for name, own in points.items():
            axes.stairs(
                np.histogram(own[:, number], edges)[0] / len(own),
                edges,
                label=name,
                color=_COLOURS[name],
                lw=1.5,
            )
        axes.set(xlabel=f"component {number + 1}", ylabel="share")
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure
