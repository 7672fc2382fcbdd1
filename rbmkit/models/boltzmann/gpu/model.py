"""A Potts model whose chains run on a GPU, and the models that a GPU takes."""

from functools import cached_property
from typing import TYPE_CHECKING

from scipy.sparse import issparse

from rbmkit.backends import cuda
from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import ChainRun
from rbmkit.core.bits import Rows
from rbmkit.core.params import Floats
from rbmkit.models.boltzmann.coupled import CoupledUnits, pairwise_params
from rbmkit.models.boltzmann.exclusive import runs_in_couplings
from rbmkit.models.boltzmann.model import PairwiseModel
from rbmkit.models.boltzmann.sparse import MAX_DENSE_UNITS, dense
from rbmkit.units import Layer

if TYPE_CHECKING:
    from rbmkit.backends.gpu.device import Gpu
    from rbmkit.backends.gpu.potts import PottsChains

ARGUMENTS = {"n_components": (0,), "method": ("auto", "pseudolikelihood")}
# A column must fit in a block of the kernels.
MAX_LEVELS = 128
# The kernels draw one bit at a time, which would freeze a one-hot code of so many bits.
MIN_CODE_BITS = 3


def check_layer(layer: Layer, has_graph: bool = False) -> None:
    """The kernels take the couplings of a graph as a dense array."""
    if has_graph and layer.is_binary and layer.n_units > MAX_DENSE_UNITS:
        cuda.refuse(f"a sparse graph of over {MAX_DENSE_UNITS:,} bits")
    if (n_levels := layer.sizes.max()) > MAX_LEVELS:
        cuda.refuse(
            f"a coupled column of over {MAX_LEVELS} labels, and column {layer.sizes.argmax()} has "
            f"{n_levels}",
            "Merge its rare labels",
        )


def on_gpu(model: CoupledUnits) -> "GpuPairwiseModel":
    """The same model, with dense couplings."""
    params = model.params
    if params.n_hidden > params.n_visible:
        cuda.refuse("a BoltzmannMachine with hidden units")
    if issparse(params.weights):
        check_layer(model.visible, has_graph=True)
        params = pairwise_params(dense(params.weights), params.visible_bias)
    return GpuPairwiseModel(PaddedParams.of(params), model.kernels, model.visible)


class GpuPairwiseModel(PairwiseModel):
    """Its parameters must not change. Free energies, means and exact sums are the processor's."""

    _chains: "PottsChains | None" = None

    @cached_property
    def _gpu(self) -> "Gpu | None":
        return cuda.gpu_for_chains()

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        if not (len(run.start) and run.n_steps and self._gpu):
            return super().run_chains(run)
        self._chains = self._chains or self._new_chains(self._gpu)
        return self._chains.run(run, self._gaps)

    def _new_chains(self, gpu: "Gpu") -> "PottsChains":
        check_layer(self.visible)
        for run in runs_in_couplings(self.params.weights, self.visible):
            if run.stop - run.start >= MIN_CODE_BITS:
                cuda.refuse(
                    f"the chains of a one-hot code, such as units {run.start} to {run.stop - 1}",
                    "Make those bits one categorical column",
                )
        from rbmkit.backends.gpu.potts import PottsChains

        return PottsChains(gpu, self.params, self.visible)
