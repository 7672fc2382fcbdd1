"""The arguments of an RBM that a GPU trains with, and what "auto" stands for there."""

from dataclasses import replace

from rbmkit.core.arguments import METHOD_ALIASES
from rbmkit.training.rules import MIN_BATCHES, Facts
from rbmkit.training.settings import Defaults

ARGUMENTS = {
    "hidden": ("bernoulli",),
    "method": ("sml", *METHOD_ALIASES, "cd"),
    "optimizer": ("auto", "adam", "sgd"),
    "sampler": ("auto", "gibbs"),
    "n_temperatures": (1,),
    "l1": ("auto", 0),
}
# A large batch is a whole number of tiles. At the most, a model of MNIST's size has about one tile
# for each multiprocessor of a large GPU.
BATCH_GRAIN = 128
MAX_BATCH_SIZE = 1024


def with_large_batches(defaults: Defaults, facts: Facts) -> Defaults:
    """As many updates as on the processor, each of more rows and as many more chains."""
    batch_size = facts.asked.batch_size or _large_batch_size(defaults, facts)
    factor = max(batch_size / defaults.batch_size, 1)
    length = defaults.length
    length = replace(length, work=factor * length.work, max_epochs=factor * length.max_epochs)
    return replace(defaults, batch_size=batch_size, length=length)


def _large_batch_size(defaults: Defaults, facts: Facts) -> int:
    """With a given number of epochs, larger batches mean fewer updates, so some must be spare."""
    asked = facts.asked
    if asked.is_stream:
        return defaults.batch_size
    size = min(facts.n_rows / MIN_BATCHES, MAX_BATCH_SIZE)
    if asked.n_iter is not None:
        size = min(size, asked.n_iter * facts.batches.n_rows / defaults.length.most)
    return max(BATCH_GRAIN * int(size / BATCH_GRAIN), defaults.batch_size)
