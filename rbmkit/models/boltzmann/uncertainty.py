"""Draws of missing values that include the uncertainty of the fit, for multiple imputation.

Each draw has a model of its own: the fitted one after a Newton step towards its fit to a bootstrap
sample of the rows. The step is in the linear relations of the columns, and in their means and
variances. A row's gradient by those is the mean of their statistics given its observed values, and
the covariance of these gradients is the information that the observed values hold.
"""

from collections.abc import Iterator
from functools import reduce
from typing import ClassVar

import numpy as np

from rbmkit.backends.protocols import Clamp
from rbmkit.backends.sums import Query
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, row_keys, split
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.inference.conditionals import Answer
from rbmkit.models.boltzmann.general import general_params, parts_of
from rbmkit.models.boltzmann.model import PairwiseModel, between_columns

# The information is that of so many rows, each completed so often, so many sweeps apart.
MAX_ROWS = 2000
N_COMPLETIONS = 12
SPACING = 3
DRAW_SWEEPS = 20
# A wide table is summed up by so many principal components.
MAX_COMPONENTS = 40
MIN_VARIANCE = 1e-3
# The fit varies more than this step would: it also has curves and hidden units, and stops short of
# the maximum. The factor was set by the coverage of intervals in simulations.
WIDENING = 1.35
# The prior on the step weighs as much as so many rows.
PRIOR_ROWS = 2.0


def _functions(model: PairwiseModel, rates: Floats) -> Floats:
    """Units × functions, standardised: an ordinal column's trend, and all other units."""
    layer = model.visible
    functions = np.diag(1 / np.sqrt(rates * (1 - rates) + MIN_VARIANCE))
    is_kept = np.ones(layer.n_units, bool)
    for k, levels in layer.ordinals.smooth.items():
        start = layer.starts[k]
        units = slice(start, start + layer.sizes[k])
        trend = levels.coupled_functions()[:, 0]
        functions[units, start] = trend / np.sqrt(rates[units] @ trend**2 + MIN_VARIANCE)
        is_kept[start + 1 : units.stop] = False
    return functions[:, is_kept]


def _whitened(functions: Floats, values: Floats) -> Floats:
    """The leading principal components of these functions of the ``values``, of variance 1."""
    centred = (values - values.mean(axis=0)) @ functions
    _, sizes, axes = np.linalg.svd(centred / len(values) ** 0.5, full_matrices=False)
    n_kept = min(np.count_nonzero(sizes**2 > MIN_VARIANCE), MAX_COMPONENTS)
    return np.asarray(functions @ axes[:n_kept].T / sizes[:n_kept])


def _completions(model: PairwiseModel, rows: Floats, rates: Floats, key: Key) -> Iterator[Rows]:
    states = model.completed(rows, rates, key)
    clamp = Clamp(bits.pack(np.isnan(rows)), row_keys(key, len(rows)))
    for own_key in split(key, N_COMPLETIONS):
        yield (states := model.gibbs(states, SPACING, own_key, clamp=clamp))


class Bootstrap:
    """The models that other samples of ``n_trained`` rows like ``batches`` would have given.

    It answers for draws as a `Posterior` does.
    """

    interpolates: ClassVar[bool] = False

    def __init__(self, model: PairwiseModel, batches: Batches, n_trained: float, key: Key) -> None:
        self.model = model
        self._rates = batches.base_rates
        self._key = fold(key, 1)
        layer = model.visible
        rows = layer.unpack(batches.pick(MAX_ROWS, key))
        completions = list(_completions(model, rows, batches.base_rates, fold(key, 0)))
        values = layer.unpack(completions[-1])
        self._axes = _whitened(_functions(model, batches.base_rates), values)
        self._means = values.mean(axis=0) @ self._axes
        self._pairs = np.triu_indices(len(self._means) + 1)
        gradients = reduce(np.add, map(self._statistics, completions)) / N_COMPLETIONS
        gradients -= gradients.mean(axis=0)
        _, sizes, directions = np.linalg.svd(gradients, full_matrices=False)
        gains = WIDENING * sizes / (sizes**2 + PRIOR_ROWS) * (len(rows) / n_trained) ** 0.5
        self._steps = gains[:, None] * directions

    def _statistics(self, states: Rows) -> Floats:
        """The products of each two components, among which is a constant."""
        components = self.model.visible.unpack(states) @ self._axes - self._means
        components = np.c_[components, np.ones(len(states))]
        return np.asarray(components[:, self._pairs[0]] * components[:, self._pairs[1]])

    def _drawn_model(self, key: Key) -> PairwiseModel:
        size = len(self._means) + 1
        step = np.zeros((size, size))
        step[self._pairs] = np.random.default_rng(key).normal(size=len(self._steps)) @ self._steps
        step += step.T
        # −E gains x·Q x / 2 + q·x, where x = v·axes − means.
        Q = step[:-1, :-1]
        q = step[:-1, -1]
        couplings = self._axes @ Q @ self._axes.T
        bias = self._axes @ (q - Q @ self._means) + np.diag(couplings) / 2
        J, b, W, c = parts_of(self.model.params)
        couplings *= between_columns(self.model.visible)
        return self.model.with_params(general_params(J + couplings, b + bias, W, c))

    def ask(self, rows: Floats, query: Query) -> Answer:
        """The draws of one number have the same model, in every chunk of rows."""
        is_free = bits.pack(np.isnan(rows))
        draws = np.empty((len(rows), query.n_draws, rows.shape[1]), np.float32)
        for number, key in enumerate(split(query.key, query.n_draws)):
            model = self._drawn_model(fold(self._key, number))
            start = model.completed(rows, self._rates, key)
            clamp = Clamp(is_free, row_keys(key, len(rows)))
            draws[:, number] = model.visible.unpack(model.gibbs(start, DRAW_SWEEPS, 0, clamp=clamp))
        zeros = np.zeros(len(rows))
        return Answer(zeros + np.nan, zeros, zeros, np.zeros((len(rows), 0)), draws)
