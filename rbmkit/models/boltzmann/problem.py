"""The penalised pseudolikelihood of a fully visible Boltzmann machine, as a function of a vector.

The vector holds the free couplings, each once, and then the biases β of the centred model, whose
fields are β + J (v − μ). Centring does not move the minimum. With the curvatures at independent
columns, it cuts the iterations severalfold.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.core.params import Floats, Params
from rbmkit.data.counts import Counts
from rbmkit.models.boltzmann.coupled import CoupledUnits, pairwise_params
from rbmkit.models.boltzmann.free import FreeCouplings, WeightedStates
from rbmkit.models.boltzmann.general import density_of
from rbmkit.training.optimizers.lbfgs import dot

# A prior of this precision holds each β near its base rate. Without it, the bias of a category that
# no row has would fall without end. An ordinal column that others nearly fix needs far larger ones.
BIAS_PRECISION = 0.1
GRADED_BIAS_PRECISION = 1e-4


def _times(couplings: Any, means: Floats) -> Floats:
    # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
    is_sparse = sparse.issparse(couplings)
    return np.asarray(couplings @ means if is_sparse else np.einsum("ij,j->i", couplings, means))


class PseudolikelihoodProblem:
    """Minus the weighted mean pseudo-log-likelihood, plus ½ ``decay`` · Σ θ² over the free pairs.

    ``counts`` are those of the rows before any missing values were drawn. ``x`` is the vector of
    the ``start``, without any couplings that are not free. A minimisation moves it in place.
    """

    def __init__(
        self, free: FreeCouplings, start: Params, rows: WeightedStates, counts: Counts, decay: float
    ) -> None:
        self._free = free
        self._rows = rows
        self._counts = counts
        self._decay = np.float32(decay)
        layer = counts.layer
        rates = counts.base_rates
        self._rates = rates.astype(np.float32)
        self._base = layer.fields(rates).astype(np.float32)
        precisions = np.where(free.grades.is_graded, GRADED_BIAS_PRECISION, BIAS_PRECISION)
        self._precisions = (precisions.repeat(layer.sizes) / counts.n_rows).astype(np.float32)
        self._variances = free.grades.variances(rates).astype(np.float32)
        self._bias_curvatures = layer.variances(rates).astype(np.float32) + self._precisions
        self._pairs = slice(0, free.n_pairs)
        self._biases = slice(free.n_pairs, free.n_pairs + layer.n_units)
        self.x = np.empty(self._biases.stop, np.float32)
        free.read(start.weights, self.x[self._pairs])
        self.x[self._biases] = start.visible_bias + _times(start.weights, self._rates) - self._base

    def params_at(self, x: Floats) -> Params:
        J = self._free.couplings(x[self._pairs])
        return pairwise_params(J, self._base + x[self._biases] - _times(J, self._rates))

    def model_at(self, x: Floats) -> CoupledUnits:
        return density_of(self.params_at(x), self._free.kernels, self._counts.layer)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        gradient = self._decay * x
        gradient[self._biases] = self._precisions * x[self._biases]
        penalty = dot(gradient, x) / 2
        biases = self._base + x[self._biases]
        loss, by_bias = self._free.loss(
            x[self._pairs], biases, self._rates, self._rows, gradient[self._pairs]
        )
        gradient[self._biases] += by_bias
        return loss + penalty, gradient

    def curvatures(self) -> Iterator[tuple[slice, Floats]]:
        """Those at independent columns. Two conditionals depend on each coupling."""
        for part, products in self._free.products(self._variances):
            yield part, 2 * products + self._decay
        yield self._biases, self._bias_curvatures

    def likeliest_decay(self) -> float:
        """MacKay's (1992) update of the decay, at the couplings of ``x``.

        The prior's variance is the sum of their squares, over the number of them that the rows
        determine. The pseudolikelihood counts each coupling twice, and so needs twice the decay.
        """
        free = self._free
        grades = free.grades
        counts = self._counts
        couplings = self.x[self._pairs]
        # A group's units have one degree of freedom fewer than there are of them.
        freedoms = np.where(grades.sizes > 1, 1 - 1 / grades.sizes, 1).repeat(grades.sizes)
        observed = counts.observed[grades.first_units] / counts.total_weight
        variances = observed * self._variances / freedoms
        parts = (free.products(own.astype(np.float32)) for own in (variances, freedoms))
        determined = sum(
            dot(products / (products + self._decay / 2), own_freedoms)
            for (_, products), (_, own_freedoms) in zip(*parts, strict=True)
        )
        return 2 * determined / (counts.n_rows * max(dot(couplings, couplings), 1e-30))

    def first_l1(self) -> tuple[float, Params]:
        """The strength below which a first coupling appears, and the model that has none."""
        origin = np.zeros_like(self.x)
        return float(abs(self(origin)[1][self._pairs]).max(initial=0)), self.params_at(origin)

    def l1(self, strength: float) -> Floats:
        """The penalty on each entry of the vector that amounts to ``strength`` · Σ |θ|."""
        penalties = np.zeros_like(self.x)
        penalties[self._pairs] = strength
        return penalties
