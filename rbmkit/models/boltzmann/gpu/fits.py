"""Fits of the pseudolikelihood. The GPU takes the passes over the rows, and L-BFGS stays here."""

from typing import TYPE_CHECKING

import numpy as np

from rbmkit.backends import cuda
from rbmkit.core.params import Floats
from rbmkit.models.boltzmann.coupled import pairwise_params
from rbmkit.models.boltzmann.fits import Fits
from rbmkit.models.boltzmann.free import DenseCouplings, FreeCouplings, Graph, WeightedStates

if TYPE_CHECKING:
    from rbmkit.backends.gpu.pseudolikelihood import PottsPseudolikelihood


class GpuCouplings(DenseCouplings):
    """Those of one problem, whose rows are the same in every call."""

    _pseudolikelihood: "PottsPseudolikelihood | None" = None

    def loss(
        self, values: Floats, biases: Floats, centres: Floats, rows: WeightedStates, total: Floats
    ) -> tuple[float, Floats]:
        if not self._pseudolikelihood:
            gpu = cuda.find_gpu()
            from rbmkit.backends.gpu.pseudolikelihood import PottsPseudolikelihood

            self._pseudolikelihood = PottsPseudolikelihood(gpu, self.grades.layer, *rows)
        J = self.couplings(values)
        # einsum, as a matrix product would go to BLAS, whose rounding depends on its threads.
        params = pairwise_params(J, biases - np.einsum("ij,j->i", J, centres))
        loss, by_entry, by_bias = self._pseudolikelihood.loss(params, centres)
        for panel in self._panels:
            self._fold(total, panel, by_entry[:, panel.units])
        return loss, by_bias


class GpuFits(Fits):
    def free_couplings(self, graph: Graph) -> FreeCouplings:
        return GpuCouplings(self._job.kernels, self.grades, graph)
