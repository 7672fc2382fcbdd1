"""Pictures of fitted RBMs. Each function returns a matplotlib figure; it needs ``rbmkit[plot]``."""

from collections.abc import Mapping
from importlib import import_module
from math import ceil, isqrt
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import integer
from rbmkit.core.params import Floats
from rbmkit.data import decoding
from rbmkit.data.columns import Column
from rbmkit.data.counts import Counts
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.series import Series
from rbmkit.data.table import Table
from rbmkit.estimators.checking import rows_and_samples
from rbmkit.estimators.comparison import check_comparable
from rbmkit.estimators.rbm import RBM
from rbmkit.estimators.scores import Score, measure
from rbmkit.inference.components import Components
from rbmkit.inference.fit_check import with_missing_like

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["annealing", "comparison", "components", "filters", "learning_curve", "samples"]

Shape = tuple[int, int]

_TABLE_SAMPLES, _MAX_POINTS = 1000, 2000
_MIN_SIDE, _MAX_NAMED_UNITS, _MAX_BIT_COLUMNS, _MAX_BARS, _LABEL_LENGTH = 8, 60, 30, 12, 28
_HISTOGRAM_BARS = 20
_ANNEALING_STEPS, _ANNEALING_CHAINS = (16, 64, 256, 1024), 64


def _pyplot() -> Any:
    try:
        return import_module("matplotlib.pyplot")
    except ImportError as error:
        raise ImportError("Pictures need matplotlib. Install rbmkit[plot].") from error


def _figure(width: float, height: float, *grid: int) -> tuple["Figure", Any]:
    figure, axes = _pyplot().subplots(*grid, figsize=(width, height), layout="constrained")
    return figure, axes


def _text(label: Any) -> str:
    """Shortened, and with no dollar sign left to start a formula."""
    text = str(label)
    return (text[: _LABEL_LENGTH - 1] + "…" if len(text) > _LABEL_LENGTH else text).replace(
        "$", r"\$"
    )


def _image_shape(model: RBM, shape: Shape | None) -> Shape | None:
    schema = model._schema()
    if shape is None:
        side = isqrt(schema.n_columns)
        is_square = side >= _MIN_SIDE and side**2 == schema.n_columns
        return (side, side) if is_square and not schema.columns else None
    if len(shape) != 2 or shape[0] * shape[1] != schema.layer.n_units:
        raise ValueError(
            f"shape is {shape}. Give a height and a width whose product is {schema.layer.n_units}."
        )
    return shape


def _mosaic(rows: Floats, shape: Shape, title: str, **style: Any) -> "Figure":
    n_across = min(ceil((2 * len(rows)) ** 0.5), len(rows))
    tiles = np.full((ceil(len(rows) / n_across) * n_across, shape[0] + 1, shape[1] + 1), np.nan)
    tiles[: len(rows), :-1, :-1] = rows.reshape(-1, *shape)
    image = np.block([list(line) for line in tiles.reshape(-1, n_across, *tiles.shape[1:])])
    figure, axes = _figure(8, min(8 * image.shape[0] / image.shape[1], 10) + 0.4)
    axes.imshow(image[:-1, :-1], interpolation="nearest", **style)
    axes.set(title=title, xticks=[], yticks=[], facecolor="silver")
    return figure


def _column_names(model: RBM) -> list[Any]:
    return list(model._schema().names or range(model.n_features_in_))


def filters(model: RBM, *, shape: Shape | None = None, n_filters: int = 32) -> "Figure":
    """The weights of the strongest hidden units: as images if rows are, and else as a table.

    Rows are taken for images if ``shape`` is given, or if they are squares of at least 8 × 8 bits.
    """
    integer(1).check("n_filters", n_filters)
    shape, weights = _image_shape(model, shape), np.asarray(model.components_)
    strongest = np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")[:n_filters]
    weights, title = weights[strongest], f"Weights of the {len(strongest)} strongest hidden units"
    if shape:
        scaled = weights / np.maximum(abs(weights).max(axis=1, keepdims=True), 1e-30)
        return _mosaic(scaled, shape, title, cmap="RdBu_r", vmin=-1, vmax=1)
    shown = np.sort(np.argsort(-np.linalg.norm(weights, axis=0), kind="stable")[:_MAX_NAMED_UNITS])
    names, limit = decoding.unit_names(model._schema(), _column_names(model)), abs(weights).max()
    figure, axes = _figure(8, 1.6 + 0.18 * len(shown))
    image = axes.imshow(weights[:, shown].T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    axes.set(title=title, xlabel="hidden unit")
    axes.set_xticks(range(len(strongest)), strongest, fontsize=7)
    axes.set_yticks(range(len(shown)), [_text(names[unit]) for unit in shown], fontsize=8)
    figure.colorbar(image, label="weight")
    return figure


def samples(
    model: RBM,
    X: Any = None,
    *,
    shape: Shape | None = None,
    n_images: int = 32,
    random_state: Seed = 0,
) -> "Figure":
    """Rows drawn from the model: as images if rows are, as in `filters`.

    Otherwise it shows how each column is distributed in them, and in X if that is given.
    """
    if shape := _image_shape(model, shape):
        rows = np.asarray(model.sample(n_images, random_state=random_state), float)
        return _mosaic(rows, shape, "Samples", cmap="gray_r")
    tables = {"model": model.sample(_TABLE_SAMPLES, random_state=random_state)}
    if X is not None:
        model._encode(X, unknown_as_missing=True)
        tables["data"] = X
    cells = {name: Table(table, model._kernels()) for name, table in tables.items()}
    if len(names := _column_names(model)) > _MAX_BIT_COLUMNS and not model._schema().columns:
        return _rates(model, cells)
    n_down = ceil(len(names) / 3)
    figure, grid = _figure(8, 0.5 + 2 * n_down, n_down, 3)
    for number, axes in enumerate(grid.flat):
        if number >= len(names):
            axes.remove()
            continue
        _draw_column(axes, model, number, cells)
        axes.set_title(_text(names[number]), fontsize=10)
        axes.tick_params(labelsize=8)
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _rates(model: RBM, tables: Mapping[str, Table]) -> "Figure":
    figure, axes = _figure(8, 3.6)
    for name, table in tables.items():
        counts = Counts.of(model._schema().encode(table), None)
        axes.plot(counts.sums / np.maximum(counts.observed, 1), ".", label=name)
    axes.set(title="Samples", xlabel="column", ylabel="share of rows that are on")
    axes.legend()
    return figure


def _draw_histograms(axes: Any, column: Column, series: Mapping[str, Series]) -> None:
    """The outermost bars take the few values beyond them, which would squeeze the rest."""
    read = Series.numbers if column.is_continuous else column.encode
    values = {name: (x := read(own))[~np.isnan(x)] for name, own in series.items()}
    low, high = np.quantile(np.concatenate([*values.values()]), [0.005, 0.995], method="nearest")
    edges, clock = np.histogram_bin_edges([low, high], _HISTOGRAM_BARS), None
    if isinstance(column, OrdinalColumn):
        clock = column.clock
        if step := column.bins.step:
            # Each bar holds equally many of the values that can occur.
            width = step * ceil((high - low + step) / step / _HISTOGRAM_BARS)
            edges = np.arange(low - step / 2, high + width, width)
    shown: Any = edges
    if clock and clock.kind == "date":
        shown = (edges * clock.unit).astype("M8[us]")
        axes.tick_params(axis="x", rotation=40)
    elif clock:
        shown = edges * clock.unit / 3.6e9
        axes.set_xlabel("hours", fontsize=8)
    for name, own in values.items():
        counts = np.histogram(own.clip(low, high), edges)[0]
        axes.stairs(counts / max(len(own), 1), shown, label=name, lw=1.5)


def _draw_column(axes: Any, model: RBM, number: int, tables: Mapping[str, Table]) -> None:
    column, series = (
        model._schema().column(number),
        {k: t.column(number) for k, t in tables.items()},
    )
    if column.is_continuous or isinstance(column, OrdinalColumn):
        return _draw_histograms(axes, column, series)
    labels, height = column.labels or ("off", "on"), 0.8 / len(series)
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
        axes.barh(np.arange(len(shares)) + (place + 0.5) * height - 0.4, shares, height, label=name)
    axes.set_yticks(range(len(shown)), [_text(labels[k]) for k in shown])
    axes.invert_yaxis()


def components(model: RBM, X: Any, *, random_state: Seed = 0) -> "Figure":
    """Rows of X and samples on the rows' first four principal components.

    A cluster that the model has lost, or has given too large a share, is plain to see here.
    """
    rows, drawn, key = rows_and_samples(model, X, None, random_state)
    axes_of = Components.of(model._model(), rows, 4, key)
    n_shown = min(len(rows), len(drawn), _MAX_POINTS)
    sets = {"data": rows, "model": with_missing_like(drawn, rows, key)}
    points = {name: axes_of.project(values) for name, values in sets.items()}
    n_axes = axes_of.axes.shape[1]
    figure, grid = _figure(8, 5.2, 2, 2)
    for axes, first in zip(grid[0], (0, 2), strict=True):
        if first + 1 >= n_axes:
            axes.remove()
            continue
        for name, own in points.items():
            axes.scatter(
                *own[:n_shown, first : first + 2].T, 6, alpha=0.4, lw=0, rasterized=True, label=name
            )
        axes.set(xlabel=f"component {first + 1}", ylabel=f"component {first + 2}")
    for number, axes in enumerate(grid[1]):
        if number >= n_axes:
            axes.remove()
            continue
        edges = np.histogram_bin_edges(np.concatenate([x[:, number] for x in points.values()]), 40)
        for name, own in points.items():
            axes.stairs(
                np.histogram(own[:, number], edges)[0] / len(own), edges, label=name, lw=1.5
            )
        axes.set(xlabel=f"component {number + 1}", ylabel="share")
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def learning_curve(model: RBM) -> "Figure":
    """The log-likelihoods of ``history_``, with the standard error of log Z.

    If the fit did not follow them, it shows the pseudo-log-likelihood.
    """
    check_is_fitted(model)
    history = getattr(model, "history_", None)
    if not history or not len(history["updates"]):
        raise ValueError("The model has no history, as it was never trained. Fit it first.")
    figure, axes = _figure(8, 3.6)
    curves = {"log_likelihood": "training rows", "validation_log_likelihood": "validation rows"}
    curves = {name: label for name, label in curves.items() if np.isfinite(history[name]).any()}
    for name, label in curves.items():
        axes.errorbar(
            history["updates"],
            history[name],
            history["log_z_stderr"],
            marker=".",
            capsize=2,
            label=label,
        )
    if not curves:
        axes.plot(history["updates"], history["pseudo_log_likelihood"], ".-", label="training rows")
    axes.axvline(model.n_updates_, color="grey", linestyle=":", label="the model that was kept")
    measured = "log-likelihood" if curves else "pseudo-log-likelihood"
    axes.set(title="Learning curve", xlabel="updates", ylabel=f"{measured} (nats)")
    axes.legend()
    return figure


def annealing(model: RBM) -> "Figure":
    """Estimates of log Z from ever longer annealing, each way, beside the one that `score` uses.

    Forward ones should rise and reverse ones fall, until both meet it.
    """
    found = [
        model.log_partition("ais", n_steps=n, n_chains=_ANNEALING_CHAINS) for n in _ANNEALING_STEPS
    ]
    used, (figure, axes) = model.log_partition(), _figure(8, 3.6)
    axes.plot(_ANNEALING_STEPS, [z.forward for z in found], "^--", label="forward")
    axes.plot(_ANNEALING_STEPS, [z.reverse for z in found], "v--", label="reverse")
    values, errors = [z.value for z in found], [2 * z.stderr for z in found]
    axes.errorbar(_ANNEALING_STEPS, values, errors, fmt="o", capsize=3, label="joined, ± 2 errors")
    axes.axhline(used.value, color="grey", label=f"used by score ({used.method})")
    axes.axhspan(
        used.value - 2 * used.stderr, used.value + 2 * used.stderr, color="grey", alpha=0.2
    )
    axes.set(title="Annealing", xscale="log", xlabel="temperatures", ylabel="log Z (nats)")
    axes.set_xticks(_ANNEALING_STEPS, _ANNEALING_STEPS)
    axes.minorticks_off()
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.legend()
    return figure


def comparison(models: Mapping[str, RBM], X: Any) -> "Figure":
    """The score of each named model on X, with two standard errors of log Z and of the rows.

    The rows' error is common to all, so `rbmkit.compare` can tell apart models whose bars overlap.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict from names to fitted models, such as {'sml': rbm}.")
    check_comparable(models, X)
    return _ranking({name: measure(model, X) for name, model in models.items()})


def _ranking(named: Mapping[str, Score]) -> "Figure":
    scores = named.values()
    figure, axes = _figure(8, 1.4 + 0.4 * len(scores))
    means, errors = [s.log_likelihood for s in scores], [2 * s.stderr for s in scores]
    axes.errorbar(means, range(len(scores)), xerr=errors, fmt="o", capsize=4)
    names = [_text(k if s.reliable else f"{k} (not reliable)") for k, s in named.items()]
    axes.set_yticks(range(len(scores)), names)
    axes.set(
        title="Comparison",
        xlabel="log-likelihood (nats a row); higher is better",
        ylim=(len(scores) - 0.5, -0.5),
    )
    return figure
