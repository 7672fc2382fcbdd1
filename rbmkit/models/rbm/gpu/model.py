"""An RBM whose chains run on a GPU."""

from functools import cached_property
from typing import TYPE_CHECKING

from rbmkit.backends import cuda
from rbmkit.backends.protocols import ChainRun
from rbmkit.core.bits import Rows
from rbmkit.core.params import Floats
from rbmkit.models.rbm.native import NativeModel

if TYPE_CHECKING:
    from rbmkit.backends.gpu.chains import RbmChains
    from rbmkit.backends.gpu.device import Gpu


class GpuModel(NativeModel):
    """Free energies, means and exact sums are the processor's, and so need no GPU."""

    _chains: "RbmChains | None" = None

    @classmethod
    def of(cls, model: NativeModel) -> "GpuModel":
        """It shares the parameters, which must not change while it is in use."""
        return cls(model.params, model.kernels, model.visible, model.hidden)

    def _forget_copies(self, of_weights: bool = True) -> None:
        super()._forget_copies(of_weights)
        self._chains = None

    @cached_property
    def _gpu(self) -> "Gpu | None":
        return cuda.gpu_for_chains()

    def run_chains(self, run: ChainRun) -> tuple[Rows, Floats]:
        if not (len(run.start) and run.n_steps and self._gpu):
            return super().run_chains(run)
        self._chains = self._chains or self._new_chains(self._gpu)
        return self._chains.run(run)

    def _new_chains(self, gpu: "Gpu") -> "RbmChains":
        cuda.check_columns(self.visible)
        if not self.hidden.is_binary:
            cuda.refuse(f"hidden={self.hidden.kinds[0]!r}")
        from rbmkit.backends.gpu.chains import RbmChains

        return RbmChains(gpu, self.params, self.visible)
