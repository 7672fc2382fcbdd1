"""The choice of a graph by an extended BIC (Chen & Chen, 2008), among those of the lasso's path.

The criterion keeps an edge if its χ² exceeds a cost. At the usual cost, hardly any false edge is
kept. But where many true edges are only just above that, as in a survey, many more must lie just
below it. The cost then falls to where an edge is about as likely to be true as false.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import log, sqrt

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats, Params
from rbmkit.core.resumable import Resumable
from rbmkit.models.boltzmann.fits import Fits
from rbmkit.models.boltzmann.free import Graph, graph_of
from rbmkit.models.boltzmann.grades import SCORE_DEVIATION
from rbmkit.models.boltzmann.minimization import EXACT, NEARLY_EXACT
from rbmkit.models.boltzmann.network import edge_weights
from rbmkit.models.boltzmann.sparse import dense
from rbmkit.training.loop import Stage

GAMMA = 0.5
# The least cost of an edge; and Akaike's, for each of its degrees of freedom after the first.
MIN_COST = 3.0
FURTHER_COST = 2.0
# The edges that are only just kept are those within so many standard errors of the usual cost.
MARGIN = 2.0
# The cost is 2·log(this · the pairs with no edge / the margin's edges for each standard error).
# It would be √(2 / π) if true edges were no more common below the margin than within it.
NULL_DENSITY = 0.2
# The search multiplies l1 by this factor, until so many graphs in a row are not the best.
L1_FACTOR = 0.85
PATIENCE = 3
MAX_STRENGTHS = 60

# A graph's χ² less the cost of further degrees of freedom; its edges; and their total weight.
Candidate = tuple[float, int, float]


def _candidate(fits: Fits, graph: Graph, loss: float) -> Candidate:
    """Each coupling is in two conditionals, so its χ² is the rows times what it gains in the mean.

    An edge is judged by the rows in which both its columns are observed, since drawn values only
    repeat the noise of those. Its weight is the inverse of their share.
    """
    counts = fits.counts
    i, j = np.nonzero(np.triu(graph))
    weights = 1 / np.maximum(
        counts.observed_shares[i] * counts.observed_shares[j], 1 / counts.n_rows
    )
    freedoms = np.maximum(fits.grades.sizes - 1, 1)
    further = FURTHER_COST * np.sum(weights * (freedoms[i] * freedoms[j] - 1))
    return float(-counts.n_rows * loss - further), len(i), float(weights.sum())


def could_matter(weights: Floats, n_rows: float) -> NDArray[np.bool_]:
    """For each edge, whether its χ² could reach the least cost. A score varies most."""
    return np.asarray(n_rows * (weights * SCORE_DEVIATION**2) ** 2 >= MIN_COST)


def _value(candidate: Candidate, cost: float) -> float:
    return candidate[0] - cost * candidate[2]


def edge_cost(candidates: list[Candidate], n_rows: float, n_columns: int, n_pairs: int) -> float:
    usual = log(n_rows) + 2 * GAMMA * log(n_columns)
    n_kept, n_clear = (
        max(candidates, key=lambda own: _value(own, cost))[1]
        for cost in (usual, (sqrt(usual) + MARGIN) ** 2)
    )
    if n_kept <= n_clear:
        return usual
    odds = NULL_DENSITY * max(n_pairs - n_kept, 1) / ((n_kept - n_clear) / MARGIN)
    return min(max(2 * log(odds), MIN_COST), usual)


@dataclass
class GraphSearch(Resumable):
    """``shrunk`` is the fit at the strength ``l1``.

    The best of the ``candidates`` is the one at ``best``, and the lasso gives its graph between
    the two ``strengths``. A warm start's graph is ``old``, and is kept until another is better.
    """

    l1: float = 0.0
    shrunk: Params | None = None
    n_strengths: int = 0
    candidates: list[Candidate] = field(default_factory=list)
    old: Candidate | None = None
    best: int = 0
    strengths: tuple[float, float] = (0.0, 0.0)

    STATE = ("l1", "shrunk", "n_strengths", "candidates", "old", "best", "strengths")

    @property
    def has_graph(self) -> bool:
        return bool(self.candidates or self.old)

    @property
    def chosen_l1(self) -> float:
        """Midway, so that other rows like these would give the same graph."""
        return sqrt(self.strengths[0] * self.strengths[1])

    def stages(self, fits: Fits, old_graph: Graph) -> Iterator[Stage]:
        """Lower l1 from where the first coupling appears, and leave the best graph in ``fits``.

        Each graph is refitted without the penalty. Shrunken couplings would leave correlations
        unexplained, for false edges to take up.
        """
        if old_graph.any() and not self.old:
            fit = yield from fits.minimize(fits.problem(fits.params, old_graph), EXACT, done=0)
            fits.params = fit.params
            self.old = _candidate(fits, old_graph, fit.state.value)
        if self.shrunk is None:
            first_l1, independent = fits.problem(fits.params).first_l1()
            yield from self._refit(fits, independent, np.zeros_like(fits.graph), 0)
            self.shrunk = independent
            self.l1 = first_l1
            self.strengths = first_l1, first_l1
        while self.l1 and len(self.candidates) - self.best <= PATIENCE and not fits.warnings:
            graph = graph_of(self.shrunk.weights, fits.grades)
            done = 1 - L1_FACTOR ** (self.n_strengths / 2)
            _, n_refitted, _ = self.candidates[-1]
            if graph.sum() // 2 != n_refitted:
                yield from self._refit(fits, self.shrunk, graph, done)
                continue
            if self.best == len(self.candidates) - 1:
                self.strengths = self.strengths[0], self.l1
            if self.n_strengths == MAX_STRENGTHS:
                break
            l1 = self.l1 * L1_FACTOR
            lasso = fits.minimize(fits.problem(self.shrunk), NEARLY_EXACT, l1, done)
            self.shrunk = (yield from lasso).params
            self.l1 = l1
            self.n_strengths += 1
        fits.graph = graph_of(fits.params.weights, fits.grades)

    def pruning_stages(self, fits: Fits) -> Iterator[Stage]:
        """The lasso takes up some edges only to make up for its own shrinkage."""
        while not fits.warnings:
            weights = edge_weights(dense(fits.params.weights), fits.grades)
            kept = fits.graph & could_matter(weights, fits.counts.n_rows)
            if (kept == fits.graph).all():
                break
            fits.params = (yield from fits.minimize(fits.problem(fits.params, kept), EXACT)).params
            fits.graph = kept

    def _refit(self, fits: Fits, start: Params, graph: Graph, done: float) -> Iterator[Stage]:
        fit = yield from fits.minimize(fits.problem(start, graph), EXACT, done=done)
        self.candidates.append(new := _candidate(fits, graph, fit.state.value))
        n_pairs = int(fits.graph.sum()) // 2
        cost = edge_cost(self.candidates, fits.counts.n_rows, len(graph), n_pairs)
        if _value(new, cost) >= _value(self.candidates[self.best], cost):
            self.best = len(self.candidates) - 1
            self.strengths = self.l1, self.l1
            if not self.old or _value(new, cost) > _value(self.old, cost):
                fits.params = fit.params
