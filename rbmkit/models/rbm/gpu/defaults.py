"""The arguments of an RBM that a GPU trains with, and what "auto" stands for there."""

from dataclasses import replace

import numpy as np

from rbmkit.core.arguments import METHOD_ALIASES
from rbmkit.training.rules import MIN_BATCHES
from rbmkit.training.settings import Defaults

ARGUMENTS = {
    "hidden": ("bernoulli",),
    "method": ("sml", *METHOD_ALIASES, "cd"),
    "optimizer": ("auto", "adam", "sgd"),
    "sampler": ("auto", "gibbs"),
    "n_temperatures": (1,),
    "l1": ("auto", 0),
}
# A batch is a whole number of tiles. At the most, a model of MNIST's size has about one tile for
# each multiprocessor of a large GPU.
BATCH_GRAIN = 128
MAX_BATCH_SIZE = 1024


def with_large_batches(defaults: Defaults, n_rows: float, is_stream: bool) -> Defaults:
    """As many updates as on the processor, each of more rows and as many more chains.

    One chunk of a stream says nothing about the number of rows, and the chains must outlast it.
    """
    wanted = 0 if is_stream else BATCH_GRAIN * int(n_rows / MIN_BATCHES / BATCH_GRAIN)
    batch_size = int(np.clip(wanted, BATCH_GRAIN, MAX_BATCH_SIZE))
    factor = batch_size / defaults.batch_size
    length = defaults.length
    length = replace(length, work=factor * length.work, max_epochs=factor * length.max_epochs)
    return replace(defaults, batch_size=batch_size, length=length)
