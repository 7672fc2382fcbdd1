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

    def _infer(
        self,
        cumulants: Floats | None = None,
        statistics: Floats | None = None,
        draws: Floats | None = None,
        keys: Keys | None = None,
    ) -> None:
        """Fill in whichever outputs are given."""
        self.kernels.infer_drelu(
            self.fields, self.shapes, self.n_units, cumulants, statistics, draws, keys
        )

    def total_cumulants(self) -> Floats:
        totals = np.empty(len(self.fields))
        self._infer(cumulants=totals)
        return totals

    def statistics(self) -> Floats:
        statistics = np.empty((len(self.fields), len(self.shapes), self.n_units), np.float32)
        self._infer(statistics=statistics.reshape(len(statistics), -1))
        return statistics

    def means(self) -> Floats:
        statistics = self.statistics()
        return np.asarray(statistics[:, 2] + statistics[:, 3])

    def sample(self, keys: Keys) -> Floats:
        draws = np.empty((len(keys), self.n_units), np.float32)
        self._infer(draws=draws, keys=keys)
        return draws
