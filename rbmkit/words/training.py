"""The loop around the word kernels: shuffle, draw noise, lower the rate, shrink the vectors."""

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

# Rows that every token touches move this much more slowly than words do.
SHARED_RATE = 1 / 3
INITIAL_SQUARES = 1.0
# At first all words move the same way, and at the full rate that overshoots. AdaGrad would never
# forget the spike. So the rate rises over this many updates, or this share of a short run.
WARM_UP_UPDATES, WARM_UP_SHARE = 300, 0.25
# The rate is constant within a run of tokens, and Ctrl-C is seen between runs.
LEAST_RUNS, MAX_RUN_TOKENS, MAX_RUN_WORK = 16, 2**15, 5e9
# Shrinking visits every word, so it waits for this many tokens a word.
DECAY_PERIOD = 4


@dataclass(frozen=True, eq=False)
class Plan:
    """With no ``noise``, the objective is the softmax. ``offsets`` is added to S in a logit."""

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
    """What `Kernels.train_words` takes beside the arrays."""

    batch_size: int
    word_rate: float
    shared_rate: float
    learns_log_z: bool
    dropout: float
    key: Key


def _run_size(model: WordModel, corpus: Corpus, plan: Plan) -> int:
    n_scored = model.n_words if plan.noise is None else plan.n_noise
    affordable = MAX_RUN_WORK / ((n_scored + model.context_size) * model.n_components)
    size = min(corpus.n_tokens / LEAST_RUNS, MAX_RUN_TOKENS, affordable)
    return max(int(size / plan.batch_size), 1) * plan.batch_size


def train(
    model: WordModel, corpus: Corpus, plan: Plan, kernels: Kernels, key: Key
) -> Iterator[float]:
    """Change the model in place, and yield the fraction done after each run of tokens."""
    squares = np.full((len(model.table), 2), INITIAL_SQUARES, np.float32)
    alias = None if plan.noise is None else AliasTable(plan.noise)
    offsets, size = plan.offsets.astype(np.float32), _run_size(model, corpus, plan)
    # AdaGrad's steps fall as 1 / √epochs. So must the decay, to pull as hard beside them.
    decay_per_token = plan.weight_decay / sqrt(max(plan.n_epochs, 1)) / corpus.n_tokens
    n_planned, n_done, n_unshrunk, decay = plan.n_epochs * corpus.n_tokens, 0, 0, 0.0
    n_warm_up = min(WARM_UP_UPDATES * plan.batch_size, WARM_UP_SHARE * n_planned)
    order_key, noise_key, dropout_key = split(key, 3)

    for epoch in range(plan.n_epochs):
        for tokens in corpus.shuffled(size, model.context_size, fold(order_key, epoch)):
            n_tokens, noise = len(tokens) - model.context_size, None
            if alias:
                n_groups = count_noise_groups(n_tokens, plan.batch_size)
                noise = alias.draw(n_groups * plan.n_noise, fold(noise_key, n_done))
                noise = noise.reshape(n_groups, plan.n_noise)
            middle = n_done + n_tokens / 2
            schedule = min(middle / n_warm_up, 1) * (1 - middle / n_planned)
            rate = plan.learning_rate * schedule
            step = WordStep(
                plan.batch_size, rate, SHARED_RATE * rate, plan.learns_log_z, plan.dropout,
                fold(dropout_key, n_done),
            )  # fmt: skip
            kernels.train_words(
                model.table, model.n_components + 1, squares, tokens, noise, offsets, step
            )
            n_done, n_unshrunk = n_done + n_tokens, n_unshrunk + n_tokens
            decay += decay_per_token * schedule * n_tokens
            if decay and n_unshrunk >= DECAY_PERIOD * model.n_words:
                model.vectors[:] *= np.float32(exp(-decay))
                n_unshrunk, decay = 0, 0.0
            yield n_done / n_planned
