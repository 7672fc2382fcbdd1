"""The GPU back end, beside compiled PyTorch and jitted JAX. All multiply in float16.

A side has four functions. Each puts its arrays on the device, and returns a `Work`:

    gibbs(params, rows, n_steps)            the share of visible units that end up on
    anneal(params, rows, n_steps)           the mean log weight, from a uniform base
    epoch(params, rows, batch_size, rate)   the mean size of a weight after SML-1 with plain SGD
    potts(J, b, states, n_steps)            the mean of b·v

``params`` is (W, b, c) in float32. ``states`` is one-hot, as chains × columns × letters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Work(NamedTuple):
    """``run`` is timed, and waits for the device. ``summary`` makes one number of its result."""

    run: Callable[[], Any]
    summary: Callable[[Any], float]
