"""A few steps of mean field on the native kernels, and the gradient of a log loss through them.

`network_reference` has the same in NumPy, with the equations.
"""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.chains import column_records
from rbmkit.backends.padded import PaddedParams, padded_matrix
from rbmkit.core.bits import slices
from rbmkit.core.params import Floats, Params
from rbmkit.models.rbm.native import NativeModel

# Rows are taken in slices of about this many units, so that their tape stays in the cache.
SLICE_CELLS = 2**17
MIN_SLICE_ROWS = 32


@dataclass(frozen=True, eq=False)
class MeanFieldSteps:
    """Free units start at their ``rates``, in float32, and count for ``damping`` times their means.

    A cell is free if its values are NaN, or if its entry of ``weights`` is positive. Those have a
    row for each row, and a column for each column.
    """

    model: NativeModel
    rates: Floats
    n_steps: int
    damping: float

    def _slices(self, n_rows: int) -> list[slice]:
        return list(slices(n_rows, max(SLICE_CELLS // len(self.rates), MIN_SLICE_ROWS)))

    def means(self, rows: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The visible and the hidden means. A cell that is not free is its own mean."""
        model = self.model
        rows = np.ascontiguousarray(rows, np.float32)
        means = np.empty_like(rows)
        hidden = np.empty((len(rows), model.params.n_hidden), "f4")
        up = model.params.up
        columns = column_records(model.visible)
        for part in self._slices(len(rows)):
            own = None if weights is None else weights[part]
            model.kernels.run_mean_field(
                up, columns, self, rows[part], own, means[part], hidden[part], None
            )
        return means, hidden

    def gradient(self, rows: Floats, weights: Floats) -> Params:
        """The gradient of −Σ weight · log p(a cell's value), with p from the last step."""
        model = self.model
        rows = np.ascontiguousarray(rows, np.float32)
        (W, b, c) = model.params.arrays
        columns = column_records(model.visible)
        total = PaddedParams(padded_matrix(*W.shape), Params(W, 0 * b, 0 * c), padding=0)
        for part in self._slices(len(rows)):
            model.kernels.run_mean_field(
                model.params.up, columns, self, rows[part], weights[part], None, None, total.up
            )
        return total
