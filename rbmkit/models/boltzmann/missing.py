"""Stochastic EM (Celeux & Diebolt, 1985): draw the missing values, fit the rows, and repeat.

The first draws are of independent columns, and weaken every coupling. So the couplings grow from
round to round, the more slowly the more is missing. Rounds are averaged over windows of growing
length, and EM has converged when a window's couplings are hardly larger than the last one's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from operator import add

import numpy as np

from rbmkit.core.params import Params
from rbmkit.core.resumable import Resumable
from rbmkit.data.counts import Counts
from rbmkit.models.boltzmann.fits import Fits
from rbmkit.models.boltzmann.free import Graph
from rbmkit.models.boltzmann.minimization import ONE_ROUND
from rbmkit.models.boltzmann.sparse import dense
from rbmkit.training.job import TrainingData
from rbmkit.training.loop import Stage

# A window has this share of the rounds before it.
WINDOW_SHARE = 0.5
MAX_ROUNDS = 300
# The growth within which EM has converged: before the penalties are chosen, and for the result.
ROUGH_GROWTH = 0.03
FINAL_GROWTH = 0.01
# The mean of a short window is noisy. With the share s missing, the result takes at least this
# times s² / (1 − s) rounds, as far as so much work allows. A round's work is rows · (units + 64)².
ROUNDS_SCALE = 300
ROUNDS_WORK = 3e10


def usual_rounds(counts: Counts) -> float:
    share = 1 - float(counts.observed_shares.mean())
    affordable = ROUNDS_WORK / (counts.n_rows * (counts.layer.n_units + 64) ** 2)
    return min(ROUNDS_SCALE * share**2 / (1 - share), affordable)


@dataclass
class StochasticEm(Resumable):
    """``total`` sums this window's ``n_summed`` models. ``size`` is that of the last window.

    ``reached`` is the strictest limit on growth that a window has been held to, and has met.
    """

    n_rounds: int = 0
    n_summed: int = 0
    total: Params | None = None
    size: float = 0.0
    reached: float = inf

    STATE = ("n_rounds", "n_summed", "total", "size", "reached")

    @property
    def has_converged(self) -> bool:
        return self.reached <= FINAL_GROWTH

    def stages(self, fits: Fits, l1: float, is_final: bool) -> Iterator[Stage]:
        """Whole windows, after each of which their mean is the filler of ``fits``."""
        max_growth = FINAL_GROWTH if is_final else ROUGH_GROWTH
        min_rounds = min(usual_rounds(fits.counts), MAX_ROUNDS) if is_final else 0
        is_done = False
        while not is_done:
            if self.n_rounds and fits.rough_share_is_spent:
                break
            rows = fits.draw_rows(fits.params, 1, 2 * self.n_rounds + 1)
            done = 1 - 1 / (self.n_rounds + 2) ** 0.5
            # The parameters stay during the fit, as a resumed run draws the same rows from them.
            minimization = fits.minimize(fits.problem(fits.params, rows=rows), ONE_ROUND, l1, done)
            fits.params = (yield from minimization).params
            self.total = self.total.map(add, fits.params) if self.total else fits.params
            self.n_rounds += 1
            self.n_summed += 1
            if self.n_summed >= WINDOW_SHARE * (self.n_rounds - self.n_summed):
                self._end_window(fits, max_growth)
                is_done = self.n_rounds >= (
                    min_rounds if self.reached <= max_growth else MAX_ROUNDS
                )
        self._end_window(fits, max_growth)

    def _end_window(self, fits: Fits, max_growth: float) -> None:
        if not self.total:
            return
        fits.filler = self.total.map(lambda array: array / self.n_summed)
        fits.n_fillers += 1
        size = float(np.sqrt((fits.filler.weights**2).sum(dtype=np.float64)))
        if size <= (1 + max_growth) * self.size:
            self.reached = max_growth
        self.size = size
        self.total = None
        self.n_summed = 0


def unseen_pairs(data: TrainingData, graph: Graph) -> list[str]:
    """A warning, if no row has both ends of an edge, as where a survey skips questions."""
    batches = data.batches
    shares = batches.counts.observed_shares
    columns = np.flatnonzero(shares + shares.min() < 1 + 1e-9)
    if len(columns) < 2:
        return []
    together = np.zeros((len(columns), len(columns)))
    for chunk in batches.dataset.chunks():
        is_seen = ~np.isnan(batches.dataset.values(chunk)[:, batches.layer.starts[columns]])
        together += is_seen.T.astype(np.float32) @ is_seen
    is_edge = dense(graph[np.ix_(columns, columns)])
    pairs = columns[np.argwhere(np.triu(is_edge & (together == 0)))]
    if not len(pairs):
        return []
    first, second = map(data.schema.title, pairs[0].tolist())
    more = f", like {len(pairs) - 1} more pairs" * (len(pairs) > 1)
    return [
        f"{first} and {second} are never observed together{more}. The rows say nothing of their "
        "coupling, and their other edges may be false. Drop one of them, or fit each part apart."
    ]
