"""The strongest couplings between columns: as a map of contacts, a network, and intervals."""

from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from rbmkit.core.arguments import NONE, integer
from rbmkit.core.params import Floats
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import schema_of
from rbmkit.estimators.networks import on_labels, weights_of
from rbmkit.inference.couplings import column_positions, strongest_pairs
from rbmkit.models.boltzmann.free import entries
from rbmkit.plot.figures import column_names, new_figure, short_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A network shows this many edges for each column by default, and names at most so many columns.
_EDGES_PER_COLUMN = 3
_MAX_NAMED_COLUMNS = 120
_SIGNS = {
    1: ("#2166ac", "rise together"),
    -1: ("#d6302b", "are opposed"),
    0: ("grey", "have no order"),
}


def _strongest(
    model: Any, corrected: bool, min_separation: int, n_pairs: int
) -> tuple[Any, Any, Floats]:
    """The two columns and the strength of the best pairs, the best first."""
    if not isinstance(model, ShallowModel):
        raise TypeError(f"model is a {type(model).__name__}. Pass a BoltzmannMachine or an RBM.")
    matrix = model.coupling_strengths(corrected=corrected)
    positions = column_positions(schema_of(model).names, len(matrix))
    i, j, strengths = strongest_pairs(matrix, positions, min_separation)
    return i[:n_pairs], j[:n_pairs], strengths[:n_pairs]


def contact_map(
    model: ShallowModel,
    contacts: Any = None,
    *,
    n_pairs: int | None = None,
    min_separation: int = 5,
) -> "Figure":
    """The pairs of columns with the largest ``coupling_strengths``, by default one for each column.

    Pairs closer along the sequence than ``min_separation`` are passed over. ``contacts`` is a
    Boolean matrix of columns × columns, such as ``distances < 8``. With it, the true contacts are
    grey, and the title has the precision. The axes have the columns' numbers in their alignment.
    """
    (integer(1) | NONE).check("n_pairs", n_pairs)
    integer(1).check("min_separation", min_separation)
    n_columns = len(column_names(model))
    i, j, _ = _strongest(model, True, min_separation, n_pairs or n_columns)
    groups = {"predicted": (np.ones(len(i), bool), "#2166ac")}
    title = f"The {len(i)} strongest couplings"
    if contacts is not None:
        contacts = np.asarray(contacts)
        if contacts.shape != (n_columns, n_columns) or not np.isin(contacts, (0, 1)).all():
            raise ValueError(
                f"contacts must be a {n_columns} × {n_columns} matrix of True and False, such as "
                "distances < 8."
            )
        contacts = (contacts + contacts.T).astype(bool)
        groups = {"right": (contacts[i, j], "#2166ac"), "wrong": (~contacts[i, j], "#d6302b")}
        title += f", of which {contacts[i, j].mean():.0%} are contacts" if len(i) else ""
    figure, axes = new_figure(6.4, 6.6)
    positions = column_positions(schema_of(model).names, n_columns)
    edges = positions[0] - 0.5, positions[-1] + 0.5
    size = min((330 / (edges[1] - edges[0])) ** 2, 150)
    if contacts is not None:
        squares = positions[np.array(contacts.nonzero())]
        axes.scatter(*squares, 1.3 * size, "lightgrey", marker="s", lw=0)
    for name, (own, colour) in groups.items():
        ends = positions[np.append(i[own], j[own])], positions[np.append(j[own], i[own])]
        axes.scatter(*ends, max(size, 4), colour, lw=0, label=name)
    axes.set(title=title, xlabel="column", ylabel="column", xlim=edges, ylim=edges[::-1], aspect=1)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _signs(model: ShallowModel, i: Any, j: Any) -> Floats:
    """Of the weights of these pairs of columns; or 0, with no order."""
    has_order = np.array([label is not None for label in on_labels(schema_of(model))])
    return np.asarray(np.sign(entries(weights_of(model), i, j)) * has_order[i] * has_order[j])


def coupling_network(model: ShallowModel, *, n_edges: int | None = None) -> "Figure":
    """The columns on a circle, joined by their strongest couplings, by default three for each.

    An edge's width is its uncorrected strength. Between bits or ordered columns, its colour says
    whether they rise together. An l1 penalty leaves only the edges that the data support.
    """
    (integer(1) | NONE).check("n_edges", n_edges)
    names = column_names(model)
    i, j, strengths = _strongest(model, False, 1, n_edges or _EDGES_PER_COLUMN * len(names))
    signs = _signs(model, i, j)
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    figure, axes = new_figure(7, 7.4)
    t = np.linspace(0, 1, 30)[:, None]
    for a, b, strength, sign in reversed(
        list(zip(places[i], places[j], strengths, signs, strict=True))
    ):
        # An arc that bends inwards keeps the edges of neighbours apart from the rim.
        middle = (a + b) / 2 * (0.85 - np.linalg.norm(a - b) / 3)
        share = strength / strengths[0]
        arc = (1 - t) ** 2 * a + 2 * t * (1 - t) * middle + t**2 * b
        axes.plot(*arc.T, color=_SIGNS[sign][0], lw=0.4 + 4 * share, alpha=0.35 + 0.6 * share)
    axes.scatter(*places.T, min(4000 / len(names), 120), "white", edgecolors="black", zorder=3)
    for k in range(0, len(names), ceil(len(names) / _MAX_NAMED_COLUMNS)):
        is_right = places[k, 0] >= 0
        axes.text(
            *1.06 * places[k], short_text(names[k]),
            rotation=np.degrees(angles[k]) + 180 * (not is_right),
            rotation_mode="anchor", ha="left" if is_right else "right", va="center",
            fontsize=min(600 / len(names), 10) if len(names) < _MAX_NAMED_COLUMNS else 5,
        )  # fmt: skip
    for sign in sorted(set(signs), reverse=True):
        axes.plot([], color=_SIGNS[sign][0], lw=3, label=f"columns that {_SIGNS[sign][1]}")
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect=1)
    axes.set_axis_off()
    figure.suptitle(f"The {len(i)} strongest couplings" if len(i) else "No columns are coupled")
    if len(i):
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def edge_intervals(edges: Any, *, n_edges: int = 40) -> "Figure":
    """The strongest of ``model.edges(X, n_bootstrap=1000)``, each with its 95% interval.

    If an l1 penalty has dropped any of them in a resample, bars show how often each was kept.
    """
    integer(1).check("n_edges", n_edges)
    if not {"low", "high", "selected"} <= set(getattr(edges, "columns", ())):
        raise ValueError("edges has no intervals. Pass model.edges(X, n_bootstrap=1000).")
    order = np.argsort(-edges.weight.abs().to_numpy(), kind="stable")[:n_edges]
    shown = edges.iloc[order].sort_values("weight")
    places = np.arange(len(shown))
    has_sign = shown.source_on.notna() & shown.target_on.notna()
    colours = [_SIGNS[sign][0] for sign in np.sign(shown.weight) * has_sign]
    has_bars = bool((shown.selected < 1).any())
    figure, axes = new_figure(7, 1.2 + 0.2 * len(shown))
    axes.axvline(0, color="black", lw=0.8)
    axes.hlines(places, shown.low, shown.high, colours, lw=2, alpha=0.5)
    axes.scatter(shown.weight, places, 18, colours, zorder=3)
    pairs = zip(shown.source, shown.target, strict=True)
    axes.set_yticks(places, [f"{short_text(a)} – {short_text(b)}" for a, b in pairs], fontsize=8)
    axes.set(xlabel="weight, with its 95% interval", ylim=(-0.7, max(len(shown), 1) - 0.3))
    axes.set_title(f"The {len(shown)} strongest of {len(edges)} edges")
    if has_bars:
        bars = axes.inset_axes((1.04, 0, 0.2, 1), sharey=axes)
        bars.barh(places, shown.selected, color="grey")
        bars.set(xlabel="share selected", xlim=(0, 1))
        bars.tick_params(left=False, labelleft=False)
    return figure
