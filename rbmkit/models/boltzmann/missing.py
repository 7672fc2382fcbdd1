"""Stochastic EM (Celeux & Diebolt, 1985): draw the missing values, fit the rows, and repeat.

The first draws are of independent columns, and weaken every coupling. So the couplings grow from
round to round, the more slowly the more is missing. Rounds are averaged over windows of growing
length, and EM has converged when a window's couplings are hardly larger than the last one's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rbmkit.core.params import Params
from rbmkit.core.resumable import Resumable
from rbmkit.models.boltzmann.fits import Fits
from rbmkit.models.boltzmann.minimization import ONE_ROUND
from rbmkit.training.loop import Stage

# A window has this share of the rounds before it.
WINDOW_SHARE = 0.5
MAX_ROUNDS = 400
# The growth within which EM has converged: before the penalties are chosen, and for the result.
ROUGH_GROWTH = 0.03
FINAL_GROWTH = 0.01


@dataclass
class StochasticEm(Resumable):
    """``total`` sums this window's ``n_summed`` models. ``size`` is that of the last window."""

    n_rounds: int = 0
    n_summed: int = 0
    total: Params | None = None
    size: float = 0.0
    has_converged: bool = False

    STATE = ("n_rounds", "n_summed", "total", "size", "has_converged")

    def stages(self, fits: Fits, max_growth: float, l1: float) -> Iterator[Stage]:
        """Whole windows, after each of which their mean is the filler of ``fits``."""
        self.has_converged = False
        while not self.has_converged and self.n_rounds < MAX_ROUNDS:
            if self.n_rounds and fits.rough_share_is_spent:
                break
            rows = fits.draw_rows(fits.params, 1, 2 * self.n_rounds + 1)
            done = 1 - 1 / (self.n_rounds + 2) ** 0.5
            fit = yield from fits.minimize(
                fits.problem(fits.params, rows=rows), ONE_ROUND, l1, done
            )
            fits.params = fit.params
            self.total = (
                self.total.map(lambda a, b: a + b, fit.params) if self.total else fit.params
            )
            self.n_rounds += 1
            self.n_summed += 1
            if self.n_summed >= WINDOW_SHARE * (self.n_rounds - self.n_summed):
                self._end_window(fits, max_growth)
        self._end_window(fits, 0)

    def _end_window(self, fits: Fits, max_growth: float) -> None:
        if not self.total:
            return
        fits.filler = self.total.map(lambda array: array / self.n_summed)
        fits.n_fillers += 1
        size = float(np.sqrt((fits.filler.weights**2).sum(dtype=np.float64)))
        self.has_converged = size <= (1 + max_growth) * self.size
        self.size = size
        self.total = None
        self.n_summed = 0
