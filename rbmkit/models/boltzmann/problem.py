"""The penalised pseudolikelihood of a fully visible Boltzmann machine, as a function of a vector.

The vector holds the free couplings, each once, and then the biases β of the centred model, whose
fields are β + J (v − μ). Each entry is multiplied by the root of its curvature at independent
columns. Centring and scaling do not move the minimum, and cut the iterations severalfold.
"""

import numpy as np

from rbmkit.core.bits import Bits, slices
from rbmkit.core.params import Floats, Params
from rbmkit.models.boltzmann.model import Pairs, PairwiseModel, Triangle
from rbmkit.training.optimizers.lbfgs import dot

# A prior of this precision holds each β near its base rate. Without it, the bias of a category that
# no row has would fall without end.
BIAS_PRECISION = 0.1
SLICE_ROWS = 256


class PseudolikelihoodProblem:
    """Minus the weighted mean pseudo-log-likelihood, plus ½ Σ decay · J² over the pairs of units.

    ``pairs`` marks the free couplings above the diagonal, and ``decay`` is a number, or one for
    each of those. ``weights`` sum to 1. Evaluating the loss sets the parameters of ``model``.
    """

    def __init__(
        self,
        model: PairwiseModel,
        rows: Bits,
        weights: Floats,
        rates: Floats,
        n_rows: float,
        pairs: Pairs,
        decay: Floats | float,
    ) -> None:
        self.model = model
        self._rows = rows
        self._weights = weights
        self._triangle = Triangle(model, pairs)
        self._rates = rates.astype(np.float32)
        self.n_pairs = int(pairs.sum())
        self._precision = BIAS_PRECISION / n_rows
        self._pairs = pairs
        self._n_rows = n_rows
        self._base = model.visible.fields(rates).astype(np.float32)
        variances = model.visible.variances(rates).astype(np.float32)
        curvatures = np.outer(2 * variances, variances)[pairs] + np.float32(decay)
        self._decay = np.float32(decay)
        self.scales = np.sqrt(np.append(curvatures, variances + np.float32(self._precision)))

    def vector(self) -> Floats:
        """The model's present parameters, without any couplings that are not free."""
        J, b, _ = self.model.params.arrays
        centred = b + self.model.product(self._rates[None], J)[0]
        return np.append(self._triangle.upper(), centred - self._base) * self.scales

    def set_model(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the free couplings, and the biases' distances from their base."""
        couplings, offsets = np.split(x / self.scales, [self.n_pairs])
        self._triangle.set_couplings(couplings)
        shift = self.model.weighted_sums(self._rates[None])[0]
        self.model.params.visible_bias[...] = self._base + offsets - shift
        return couplings, offsets

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        couplings, offsets = self.set_model(x)
        loss, by_coupling, by_bias = self.model.pseudolikelihood_loss(
            self._rows, self._weights, self._rates
        )
        pull = self._decay * couplings
        loss += (dot(pull, couplings) + self._precision * dot(offsets, offsets)) / 2
        gradient = np.empty_like(x)
        np.add(self._triangle.folded(by_coupling), pull, out=gradient[: self.n_pairs])
        gradient[self.n_pairs :] = by_bias + self._precision * offsets
        gradient /= self.scales
        return loss, gradient

    def likeliest_decay(self) -> float:
        """MacKay's (1992) update of the decay, at the model's present couplings.

        The prior's variance is the sum of their squares, over the number of them that the rows
        determine. The pseudolikelihood counts each coupling twice, and so needs twice the decay.
        """
        layer = self.model.visible
        couplings = self._triangle.upper()
        # A group's units have one degree of freedom fewer than there are of them.
        free = np.where(layer.sizes > 1, 1 - 1 / layer.sizes, 1).repeat(layer.sizes)
        variances = layer.variances(self._rates) / free
        determined = 0.0
        for part in slices(len(free), SLICE_ROWS):
            curvatures = np.float32(np.outer(2 * variances[part], variances))
            shares = curvatures / (curvatures + self._decay) * self._pairs[part]
            determined += float(np.einsum("i,i->", np.einsum("ij,j->i", shares, free), free[part]))
        return 2 * determined / (self._n_rows * max(dot(couplings, couplings), 1e-30))

    def first_l1(self) -> tuple[float, Params]:
        """The strength below which a first coupling appears, and the model that has none."""
        gradient = self(np.zeros(len(self.scales), np.float32))[1] * self.scales
        return float(abs(gradient[: self.n_pairs]).max(initial=0)), self.model.params

    def l1(self, strength: float) -> Floats:
        """The penalty on each entry of the vector that amounts to ``strength`` · Σ |J|."""
        penalties = np.float32(strength) / self.scales
        penalties[self.n_pairs :] = 0
        return penalties
