"""How odd each cell of a table is, given the rest of its row."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy.special import xlogy

from rbmkit.backends.sums import Query
from rbmkit.core.keys import fold
from rbmkit.core.params import Floats
from rbmkit.data import decoding
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.inference.conditionals import Imputer

MIN_PROBABILITY = 1e-30
# The expected log density of a Gaussian cell is the mean over so many draws.
N_DRAWS = 32


@dataclass(frozen=True, eq=False)
class CellScores:
    """Both are rows × columns. ``expected`` has the code of the best guess for each cell."""

    scores: Floats
    expected: Floats


def cell_scores(
    posterior: Imputer, schema: Schema, dataset: Dataset, log_unseen: float
) -> CellScores:
    """A label that the model does not know has the log-probability ``log_unseen``."""
    scores, expected = np.full((2, dataset.n_rows, schema.n_columns), np.nan)
    for chunk in dataset.chunks():
        rows = schema.layer.unpack(dataset.scoring_states(chunk))
        is_empty = dataset.empty_cells(chunk)
        for k in range(schema.n_columns):
            if not len(own := np.flatnonzero(~is_empty[:, k])):
                continue
            masked = rows[own]
            masked[:, schema.units(k)] = np.nan
            means = posterior.ask(masked, Query("visible")).means
            expected[chunk][own, k] = decoding.best_code(schema, k, means, posterior.interpolates)
            if schema.column(k).is_continuous:
                scores[chunk][own, k] = _gaussian_scores(
                    posterior, rows[own], masked, schema.units(k)
                )
                continue
            values, chances = (
                _with_off(x[:, schema.units(k)], schema, k) for x in (rows[own], means)
            )
            logs = np.log(np.maximum(np.sum(values * chances, axis=1), MIN_PROBABILITY))
            gaps = np.where(np.isnan(logs), log_unseen, logs) - xlogy(chances, chances).sum(axis=1)
            if column := schema.binned.get(k):
                gaps += column.log_within(dataset.numbers[k][chunk][own], schema.title(k))
                gaps -= chances @ column.expected_log_within
            scores[chunk][own, k] = gaps
    return CellScores(scores, expected)


def _with_off(values: Floats, schema: Schema, number: int) -> Floats:
    """The values of a column's units; for a bit, those of off and on."""
    return np.c_[1 - values, values] if schema.column(number).kind == "bernoulli" else values


def _gaussian_scores(posterior: Imputer, rows: Floats, masked: Floats, units: slice) -> Floats:
    """The log mass of each row, less its mean with the cell drawn anew."""
    draws = posterior.ask(masked, Query(n_draws=N_DRAWS, key=fold(0, units.start))).draws
    varied = rows[:, None].repeat(N_DRAWS + 1, axis=1)
    varied[:, 1:, units] = draws[..., units]
    flat = varied.reshape(prod(varied.shape[:2]), -1)
    masses = posterior.ask(flat, Query()).log_masses.reshape(len(rows), -1)
    return np.asarray(masses[:, 0] - masses[:, 1:].mean(axis=1))
