"""The penalised pseudolikelihood of a fully visible Boltzmann machine, as a function of a vector.

The vector holds the free couplings, each once, and then the biases β of the centred model, whose
fields are β + J (v − μ). Each entry is multiplied by the root of its curvature at independent
columns. Centring and scaling do not move the minimum, and cut the iterations severalfold.
"""

import numpy as np

from rbmkit.core.bits import Bits
from rbmkit.core.params import Floats, Params
from rbmkit.data.counts import Counts
from rbmkit.models.boltzmann.free import FreeCouplings
from rbmkit.training.optimizers.lbfgs import dot

# Complete rows, and weights that sum to 1.
WeightedStates = tuple[Bits, Floats]

# A prior of this precision holds each β near its base rate. Without it, the bias of a category that
# no row has would fall without end. An ordinal column that others nearly fix needs far larger ones.
BIAS_PRECISION = 0.1
GRADED_BIAS_PRECISION = 1e-4


class PseudolikelihoodProblem:
    """Minus the weighted mean pseudo-log-likelihood, plus ½ ``decay`` · Σ θ² over the free pairs.

    ``counts`` are those of the rows before any missing values were drawn. Evaluating the loss sets
    the parameters of ``model``.
    """

    def __init__(
        self, free: FreeCouplings, rows: WeightedStates, counts: Counts, decay: float
    ) -> None:
        self.model = free.model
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
        curvatures = 2 * free.products(free.grades.variances(rates).astype(np.float32))
        of_biases = layer.variances(rates).astype(np.float32) + self._precisions
        self.n_pairs = len(curvatures)
        self.scales = np.sqrt(np.append(curvatures + self._decay, of_biases))

    def vector(self) -> Floats:
        """The model's present parameters, without any couplings that are not free."""
        centred = self.model.params.visible_bias + self._free.weighted_sums(self._rates)
        return np.asarray(np.append(self._free.get(), centred - self._base) * self.scales)

    def set_model(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the free couplings, and the biases' distances from their base."""
        unscaled = x / self.scales
        couplings = unscaled[: self.n_pairs]
        offsets = unscaled[self.n_pairs :]
        self._free.set(couplings)
        shift = self._free.weighted_sums(self._rates)
        self.model.params.visible_bias[...] = self._base + offsets - shift
        return couplings, offsets

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        couplings, offsets = self.set_model(x)
        loss, by_coupling, by_bias = self._free.loss(*self._rows, self._rates)
        pull = self._decay * couplings
        bias_pull = self._precisions * offsets
        loss += (dot(pull, couplings) + dot(bias_pull, offsets)) / 2
        gradient = np.empty_like(x)
        np.add(by_coupling, pull, out=gradient[: self.n_pairs])
        gradient[self.n_pairs :] = by_bias + bias_pull
        gradient /= self.scales
        return loss, gradient

    def likeliest_decay(self) -> float:
        """MacKay's (1992) update of the decay, at the model's present couplings.

        The prior's variance is the sum of their squares, over the number of them that the rows
        determine. The pseudolikelihood counts each coupling twice, and so needs twice the decay.
        """
        grades = self._free.grades
        counts = self._counts
        couplings = self._free.get()
        # A group's units have one degree of freedom fewer than there are of them.
        freedoms = np.where(grades.sizes > 1, 1 - 1 / grades.sizes, 1).repeat(grades.sizes)
        observed = counts.observed[grades.first_units] / counts.total_weight
        variances = observed * grades.variances(self._rates) / freedoms
        curvatures = 2 * self._free.products(variances.astype(np.float32))
        shares = curvatures / (curvatures + self._decay)
        determined = dot(shares, self._free.products(freedoms.astype(np.float32)))
        return 2 * determined / (counts.n_rows * max(dot(couplings, couplings), 1e-30))

    def first_l1(self) -> tuple[float, Params]:
        """The strength below which a first coupling appears, and the model that has none."""
        gradient = self(np.zeros(len(self.scales), np.float32))[1] * self.scales
        return float(abs(gradient[: self.n_pairs]).max(initial=0)), self.model.params

    def l1(self, strength: float) -> Floats:
        """The penalty on each entry of the vector that amounts to ``strength`` · Σ |θ|."""
        penalties = np.float32(strength) / self.scales
        penalties[self.n_pairs :] = 0
        return penalties
