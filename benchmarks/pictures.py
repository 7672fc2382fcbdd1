"""Sheets of filters and samples."""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import report

SHEET = (4, 8)
N_TILES = SHEET[0] * SHEET[1]


def tiles_of(rbm, starts=None):
    """Filters from the stronger half, each on its own scale, and samples.

    Given ``starts``, samples are the ends of long chains from those, which is quicker.
    """
    filters = rbm.components_[np.argsort(-np.linalg.norm(rbm.components_, axis=1))]
    filters = filters[:: max(len(filters) // (2 * N_TILES), 1)][:N_TILES]
    filters = filters / abs(filters).max(axis=1, keepdims=True)
    if starts is not None:
        return filters, rbm.gibbs(starts[:N_TILES], 5000, random_state=0)
    return filters, rbm.sample(N_TILES, random_state=0)


def _sheet(rows):
    side = round(rows.shape[1] ** 0.5)
    tiles = np.full((N_TILES, side + 1, side + 1), np.nan)
    tiles[: len(rows), :side, :side] = rows.reshape(-1, side, side)
    return np.block([list(line) for line in tiles.reshape(*SHEET, side + 1, side + 1)])


def draw_sheets(name, tiles):
    """One column for each ``title: (filters, samples)``, of square images."""
    n_columns = min(len(tiles), 3)
    n_bands = -(-len(tiles) // n_columns)
    figure = plt.figure(figsize=(3.6 * n_columns, 4 * n_bands), layout="constrained")
    panels = figure.subfigures(n_bands, n_columns, squeeze=False).flat
    for panel, (title, (filters, samples)) in zip(panels, tiles.items(), strict=False):
        above, below = panel.subplots(2)
        above.imshow(_sheet(filters), cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
        below.imshow(_sheet(samples), cmap="gray", interpolation="nearest")
        above.set_title(title, fontsize=10)
        for axis, label in [(above, "filters"), (below, "samples")]:
            axis.set(xticks=[], yticks=[], ylabel=label, frame_on=False)
    report.save_figure(figure, name)
