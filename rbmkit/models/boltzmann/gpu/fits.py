"""Fits of the pseudolikelihood. The GPU takes the passes over the rows, and L-BFGS stays here."""

from typing import TYPE_CHECKING

from rbmkit.backends import cuda
from rbmkit.backends.padded import PaddedParams
from rbmkit.core.bits import Bits
from rbmkit.core.params import Floats, Params
from rbmkit.models.boltzmann.fits import Fits
from rbmkit.models.boltzmann.free import Graph
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.problem import PseudolikelihoodProblem, WeightedStates

if TYPE_CHECKING:
    from rbmkit.backends.gpu.pseudolikelihood import PottsPseudolikelihood


class _GpuLoss(PairwiseModel):
    """The model of one problem, whose rows are the same in every call."""

    _pseudolikelihood: "PottsPseudolikelihood | None" = None

    def pseudolikelihood_loss(
        self, rows: Bits, weights: Floats, centres: Floats
    ) -> tuple[float, PaddedParams, Floats]:
        if not self._pseudolikelihood:
            gpu = cuda.find_gpu()
            from rbmkit.backends.gpu.pseudolikelihood import PottsPseudolikelihood

            self._pseudolikelihood = PottsPseudolikelihood(gpu, self.visible, rows, weights)
        loss, by_entry, by_bias = self._pseudolikelihood.loss(self.params, centres)
        total = self._scratch_gradient = self._scratch_gradient or self._zero_gradient()
        total.weights[...] = by_entry
        return loss, total, by_bias


class GpuFits(Fits):
    def problem(
        self, params: Params, graph: Graph = None, rows: WeightedStates | None = None
    ) -> PseudolikelihoodProblem:
        problem = super().problem(params, graph, rows)
        model = problem.model
        problem._free.model = _GpuLoss(PaddedParams.of(model.params), model.kernels, model.visible)
        return problem
