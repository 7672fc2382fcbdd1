"""An RBM's posterior over missing values. A small hidden layer is summed over exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends import sums
from rbmkit.backends.protocols import Model
from rbmkit.backends.sums import BLOCK_CELLS, BLOCK_STATES, MASS, Numbers, Query, Sums
from rbmkit.core import bits
from rbmkit.core.params import Floats
from rbmkit.inference.conditionals import Answer, Posterior

# This limit lets a row's exact sum take about as long as annealing it would.
MAX_HIDDEN_TERMS = 2**26
# The cost of one completion, in the multiply-adds by which a sum over hidden states is counted.
COMPLETION_TERMS = 20_000
# The cost of a sum that cannot be done.
IMPOSSIBLE = 2**1000


def count_hidden_terms(model: Model) -> int:
    """The work for log Z by `over_hidden`."""
    if not model.hidden.is_binary:
        return IMPOSSIBLE
    return (model.params.n_visible + sums.STATE_OVERHEAD) << model.params.n_hidden


def hidden_states(numbers: Numbers, n_hidden: int) -> Floats:
    return bits.unpack(numbers.astype(np.uint64).reshape(-1, 1), n_hidden).astype(np.float32)


def over_hidden(model: Model, rows: Floats, query: Query = MASS) -> Sums:
    """Sum over the states of a Bernoulli hidden layer.

    Given h, an observed column adds its field times its value, and a missing one its cumulant.
    """
    model.hidden.require_binary("Enumerating the hidden layer needs Bernoulli hidden units")
    layer = model.visible
    (W, b, c) = model.params.arrays
    inputs = np.nan_to_num(layer.inputs(rows))
    is_missing = np.isnan(rows[:, layer.starts])
    factors = np.hstack([c + model.product(inputs, W), is_missing])
    own = np.einsum("ri,i->r", inputs, b, dtype=np.float64) - layer.energy(rows)

    def work(part: slice, query: Query) -> Sums:
        def block(numbers: Numbers) -> tuple[Floats, Callable[[Floats], Floats]]:
            hidden = hidden_states(numbers, len(c))
            fields = b + model.product(hidden, W.T)
            scores = model.product(factors[part], np.hstack([hidden, layer.cumulants(fields)]).T)

            def weigh(odds: Floats) -> Floats:
                means = layer.means(fields) if query.means_of == "visible" else hidden
                return model.product(odds, means)

            return scores, weigh

        return sums.sum_in_blocks(block, len(factors[part]), 2 ** len(c), query.width(model), query)

    found = sums.in_chunks(work, len(rows), BLOCK_CELLS // BLOCK_STATES, query)
    return Sums(found.log_masses + own, found.means, found.drawn)


@dataclass(frozen=True, eq=False)
class RbmPosterior(Posterior):
    model: Model

    @cached_property
    def _hidden_terms(self) -> int:
        return count_hidden_terms(self.model)

    @property
    def _is_small(self) -> bool:
        return self._hidden_terms <= MAX_HIDDEN_TERMS

    def _max_completions(self) -> float:
        if not self._is_small:
            return super()._max_completions()
        return max(self._hidden_terms / COMPLETION_TERMS, 1)

    def can_enumerate(self, rows: Floats) -> NDArray[np.bool_]:
        return super().can_enumerate(rows) | self._is_small

    def _with_many_completions(self, rows: Floats, query: Query) -> Answer:
        if not self._is_small:
            return super()._with_many_completions(rows, query)
        result = over_hidden(self.model, rows, query)
        hidden = result.drawn.astype(np.uint64).reshape(-1, 1)
        states = self.model.gibbs(hidden, 1, query.key, from_hidden=True)
        return self._exact(result, self.model.visible.unpack(states))
