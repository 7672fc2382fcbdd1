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
from numpy.typing import NDArray

from rbmkit.backends.protocols import Clamp
from rbmkit.backends.sums import Query
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold, row_keys, split
from rbmkit.core.params import Floats
from rbmkit.data.batches import Batches
from rbmkit.inference.conditionals import Answer
from rbmkit.inference.log_z.paths import smoothed_rates
from rbmkit.models.boltzmann.general import general_params, parts_of
from rbmkit.models.boltzmann.model import PairwiseModel, between_columns
from rbmkit.units import Layer

# The information is that of so many rows, each completed so often, so many sweeps apart.
MAX_ROWS = 2000
N_COMPLETIONS = 12
SPACING = 3
DRAW_SWEEPS = 20
# A wide table is summed up by so many principal components.
MAX_COMPONENTS = 40
MIN_VARIANCE = 1e-3
LABEL_NOISE = 0.25
# The fit varies more than this step would: it also has curves and hidden units, and stops short of
# the maximum. The factor was set by the coverage of intervals in simulations.
WIDENING = 1.35
# The prior on the step weighs as much as so many rows.
PRIOR_ROWS = 2.0
# A label's relations are varied only if it has this many rows for each function of the table. With
# fewer, a Newton step would be far too long, and only its frequency is varied.
ROWS_PER_FUNCTION = 2.0
# The share of a step within which its effect is linear, and the rows on which that is measured.
LINEAR_SHARE = 0.01
CALIBRATION_ROWS = 500


def _are_labels(layer: Layer) -> NDArray[np.bool_]:
    is_smooth = np.isin(np.arange(len(layer.sizes)), list(layer.ordinals.smooth))
    return ~is_smooth.repeat(layer.sizes)


def _functions(layer: Layer, rates: Floats, is_rare: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Units × functions, standardised: the trends of ordinal columns, and the common labels.

    All of the latter are 0 at a rare label, so that no sum of them can stand for one.
    """
    trends = np.zeros((layer.n_units, len(layer.ordinals.smooth)))
    labels = np.eye(layer.n_units)
    for place, (k, levels) in enumerate(layer.ordinals.smooth.items()):
        units = slice(layer.starts[k], layer.starts[k] + layer.sizes[k])
        trend = levels.coupled_functions()[:, 0]
        trends[units, place] = trend / np.sqrt(rates[units] @ trend**2 + MIN_VARIANCE)
    for k in np.flatnonzero(layer.columns_of("categorical")).tolist():
        common = layer.starts[k] + np.arange(layer.sizes[k])
        common = common[~is_rare[common]]
        labels[np.ix_(common, common)] -= rates[common] / rates[common].sum()
    labels /= np.sqrt(rates * (1 - rates) + MIN_VARIANCE)
    return trends, labels[:, _are_labels(layer) & ~is_rare]


def _whitened(trends: Floats, labels: Floats, values: Floats) -> Floats:
    """The leading principal components of these functions of the ``values``, of variance 1.

    Labels get some more variance, or the few rows in which two of them disagree would be one.
    """
    functions = np.c_[trends, labels]
    centred = (values - values.mean(axis=0)) @ functions / len(values) ** 0.5
    noise = LABEL_NOISE**0.5 * np.eye(functions.shape[1])[trends.shape[1] :]
    _, sizes, axes = np.linalg.svd(np.r_[centred, noise], full_matrices=False)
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
        rates = batches.base_rates
        counts = batches.counts
        n_rows = np.minimum(rates, 1 - rates) * n_trained * counts.observed / counts.total_weight
        are_labels = _are_labels(layer)
        n_functions = min(are_labels.sum() + len(layer.ordinals.smooth), MAX_COMPONENTS)
        is_rare = are_labels & (n_rows < ROWS_PER_FUNCTION * n_functions)
        self._rare_deviations = is_rare / np.sqrt(n_rows + 1)
        self._states = completions[-1][:CALIBRATION_ROWS]
        self._axes = _whitened(*_functions(layer, rates, is_rare), values)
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
        rng = np.random.default_rng(key)
        step[self._pairs] = rng.normal(size=len(self._steps)) @ self._steps
        step += step.T
        # −E gains x·Q x / 2 + q·x, where x = v·axes − means.
        Q = step[:-1, :-1]
        q = step[:-1, -1]
        couplings = self._axes @ Q @ self._axes.T
        bias = self._axes @ (q - Q @ self._means) + np.diag(couplings) / 2
        J, b, W, c = parts_of(self.model.params)
        couplings *= between_columns(self.model.visible)
        bias -= self._curvature(couplings, bias)
        bias += rng.normal(-(self._rare_deviations**2) / 2, self._rare_deviations)
        return self.model.with_params(general_params(J + couplings, b + bias, W, c))

    def _curvature(self, couplings: Floats, bias: Floats) -> Floats:
        """What a step adds to each unit's log odds beyond its linear effect.

        Noise in a label's field makes a rare label more frequent. A whole refit would undo that.
        """
        layer = self.model.visible
        fields = self.model.mean_fields(self._states).astype(np.float64)
        changes = layer.unpack(self._states) @ couplings + bias
        before, linear, after = (
            layer.fields(smoothed_rates(layer.means(fields + share * changes)))
            for share in (0, LINEAR_SHARE, 1)
        )
        return np.asarray(after - before - (linear - before) / LINEAR_SHARE)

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
