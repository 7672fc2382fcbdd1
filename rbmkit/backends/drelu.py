"""A hidden layer of dReLU units given its fields, on the native kernels."""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.core.keys import Keys
from rbmkit.core.params import Floats


@dataclass(frozen=True, eq=False)
class DreluFields:
    """``fields`` and ``shapes`` are padded. `units.drelu.DoubleRelu` has the same methods."""

    kernels: Kernels
    fields: Floats
    shapes: Floats
    n_units: int

    def _infer(self, *outputs: Floats | None, keys: Keys | None = None) -> None:
        self.kernels.infer_drelu(self.fields, self.shapes, self.n_units, *outputs, keys)  # type: ignore[call-arg, arg-type]

    def total_cumulants(self) -> Floats:
        self._infer(totals := np.empty(len(self.fields)), None, None)
        return totals

    def statistics(self) -> Floats:
        statistics = np.empty((len(self.fields), len(self.shapes), self.n_units), np.float32)
        self._infer(None, statistics.reshape(len(statistics), -1), None)
        return statistics

    def means(self) -> Floats:
        statistics = self.statistics()
        return np.asarray(statistics[:, 2] + statistics[:, 3])

    def sample(self, keys: Keys) -> Floats:
        self._infer(None, None, draws := np.empty((len(keys), self.n_units), np.float32), keys=keys)
        return draws
