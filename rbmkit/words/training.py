"""The training loop of a word model: shuffling, noise words, the rate schedule and decay.

The gradient steps, by AdaGrad, are in `backends/kernels/words`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, sqrt

import numpy as np

from rbmkit.backends._kernels import Kernels, count_noise_groups
from rbmkit.core.keys import Key, fold, split
from rbmkit.core.params import Floats
from rbmkit.words.corpus import Corpus
from rbmkit.words.model import WordModel
from rbmkit.words.noise import AliasTable

# The position weights and the normaliser, which every token updates, get this fraction of the rate.
SHARED_RATE = 1 / 3
INITIAL_SQUARES = 1.0
# At first all words move the same way, which overshoots at the full rate, and AdaGrad would never
# forget those large gradients. So the rate warms up over this many updates, or over this fraction
# of a short run.
WARM_UP_UPDATES = 300
WARM_UP_SHARE = 0.25
# The rate is constant within a chunk of tokens, and Ctrl-C is noticed between chunks.
MIN_CHUNKS = 16
MAX_CHUNK_TOKENS = 2**15
MAX_CHUNK_WORK = 5e9
# Weight decay visits every word, so it is applied only once in this many tokens per word.
DECAY_PERIOD = 4


@dataclass(frozen=True, eq=False)
class WordConfig:
    """The settings of a run, with every "auto" resolved.

    ``noise`` is the noise distribution, or None for the exact softmax. ``offsets`` is added to each
    word's score S to give the classifier's logit.
    """

    noise: Floats | None
    n_noise: int
    offsets: Floats
    learns_log_z: bool
    n_epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    dropout: float


@dataclass(frozen=True)
class WordStep:
    """The scalar arguments of `Kernels.train_words`."""

    batch_size: int
    word_rate: float
    shared_rate: float
    learns_log_z: bool
    dropout: float
    key: Key


def _chunk_size(model: WordModel, corpus: Corpus, config: WordConfig) -> int:
    """The tokens in a chunk: a whole number of batches."""
    n_scored = model.n_words if config.noise is None else config.n_noise
    affordable = MAX_CHUNK_WORK / ((n_scored + model.context_size) * model.n_components)
    size = min(corpus.n_tokens / MIN_CHUNKS, MAX_CHUNK_TOKENS, affordable)
    return max(int(size / config.batch_size), 1) * config.batch_size


def train(
    model: WordModel, corpus: Corpus, config: WordConfig, kernels: Kernels, key: Key
) -> Iterator[float]:
    """Update the model in place, and yield the fraction done after each chunk of tokens."""
    squares = np.full((len(model.table), 2), INITIAL_SQUARES, np.float32)
    alias = None if config.noise is None else AliasTable(config.noise)
    offsets = config.offsets.astype(np.float32)
    size = _chunk_size(model, corpus, config)
    # AdaGrad's steps fall as 1 / √epochs, so the decay does too, to keep the same balance.
    decay_per_token = config.weight_decay / sqrt(max(config.n_epochs, 1)) / corpus.n_tokens
    n_planned = config.n_epochs * corpus.n_tokens
    n_done = 0
    n_undecayed = 0
    decay = 0.0
    n_warm_up = min(WARM_UP_UPDATES * config.batch_size, WARM_UP_SHARE * n_planned)
    order_key, noise_key, dropout_key = split(key, 3)

    for epoch in range(config.n_epochs):
        for tokens in corpus.shuffled(size, model.context_size, fold(order_key, epoch)):
            n_tokens = len(tokens) - model.context_size
            noise = None
            if alias:
                n_groups = count_noise_groups(n_tokens, config.batch_size)
                noise = alias.draw(n_groups * config.n_noise, fold(noise_key, n_done))
                noise = noise.reshape(n_groups, config.n_noise)
            middle = n_done + n_tokens / 2
            schedule = min(middle / n_warm_up, 1) * (1 - middle / n_planned)
            rate = config.learning_rate * schedule
            step = WordStep(
                config.batch_size, rate, SHARED_RATE * rate, config.learns_log_z, config.dropout,
                fold(dropout_key, n_done),
            )  # fmt: skip
            kernels.train_words(
                model.table, model.n_components + 1, squares, tokens, noise, offsets, step
            )
            n_done, n_undecayed = n_done + n_tokens, n_undecayed + n_tokens
            decay += decay_per_token * schedule * n_tokens
            if decay and n_undecayed >= DECAY_PERIOD * model.n_words:
                model.vectors[:] *= np.float32(exp(-decay))
                n_undecayed = 0
                decay = 0.0
            yield n_done / n_planned
