"""Checks the parameters of a `LanguageModel`, and resolves them to the settings of a run."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np

from rbmkit.backends._kernels import CHUNK_TOKENS
from rbmkit.core import arguments as rules
from rbmkit.core.arguments import AUTO, NOT_NEGATIVE, POSITIVE, Rule, integer, one_of
from rbmkit.core.params import Floats
from rbmkit.words.corpus import Corpus
from rbmkit.words.noise import noise_distribution
from rbmkit.words.training import WordConfig

MAX_BATCH_SIZE = 512
MIN_BATCHES = 100
# "auto" takes the usual number of epochs, unless that gives too few updates or too many tokens.
USUAL_EPOCHS = 6
MIN_EPOCHS = 3
MIN_UPDATES = 200
MAX_TOKENS = 2e8

RULES = {
    "n_components": integer(1),
    "context_size": integer(1),
    "method": one_of("nce", "negative_sampling", "softmax"),
    "noise": one_of("unigram", "uniform")
    | Rule(lambda x: isinstance(x, Mapping), "a dict from word to weight"),
    "noise_power": Rule(lambda x: NOT_NEGATIVE.accepts(x) and x <= 2, "a number from 0 to 2"),
    "noise_ratio": integer(1),
    "normalizer": one_of("fixed", "learned"),
    "min_count": integer(1),
    "n_iter": AUTO | integer(0),
    "batch_size": AUTO | integer(1),
    "learning_rate": POSITIVE,
    "weight_decay": NOT_NEGATIVE,
    "dropout": Rule(lambda x: NOT_NEGATIVE.accepts(x) and x < 1, "at least 0 and less than 1"),
} | {name: rules.RULES[name] for name in ("n_threads", "random_state", "verbose")}


def resolve(
    given: Mapping[str, Any], corpus: Corpus, vocabulary: Mapping[str, int]
) -> tuple[WordConfig, Floats]:
    """Return the settings, and what to add to the trained biases to get log-probabilities.

    That correction is log(k · q(w)) for negative sampling with k noise words from q, and else zero.
    """
    n_tokens = corpus.n_tokens
    batch_size = given["batch_size"]
    n_epochs = given["n_iter"]
    if batch_size == "auto":
        n_chunks = ceil(n_tokens / MIN_BATCHES / CHUNK_TOKENS)
        batch_size = min(n_chunks * CHUNK_TOKENS, MAX_BATCH_SIZE)
    if n_epochs == "auto":
        needed = MIN_UPDATES / ceil(n_tokens / batch_size)
        n_epochs = ceil(max(min(USUAL_EPOCHS, MAX_TOKENS / n_tokens), MIN_EPOCHS, needed))

    method = given["method"]
    noise = None
    offsets = correction = np.zeros(len(vocabulary))
    if method != "softmax":
        frequencies = corpus.frequencies()
        noise = noise_distribution(given["noise"], given["noise_power"], vocabulary, frequencies)
        log_expected = np.log(given["noise_ratio"] * noise)
        if method == "nce":
            offsets = -log_expected
        else:
            correction = log_expected
    config = WordConfig(
        noise=noise,
        n_noise=int(given["noise_ratio"]),
        offsets=offsets,
        learns_log_z=given["normalizer"] == "learned",
        n_epochs=int(n_epochs),
        batch_size=min(int(batch_size), n_tokens),
        learning_rate=given["learning_rate"],
        weight_decay=given["weight_decay"],
        dropout=given["dropout"],
    )
    return config, correction
