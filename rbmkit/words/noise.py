"""The distribution of noise words, and the alias method for sampling it in constant time."""

from collections.abc import Mapping

import numpy as np

from rbmkit.core.arguments import POSITIVE
from rbmkit.core.keys import Key, row_keys
from rbmkit.core.params import Floats
from rbmkit.words.corpus import END, UNKNOWN, Words


def noise_distribution(
    noise: str | Mapping[str, float], power: float, vocabulary: Mapping[str, int], unigram: Floats
) -> Floats:
    """The probability of each word under the option ``noise``, given the words' frequencies."""
    if isinstance(noise, str):
        weights = unigram ** (power if noise == "unigram" else 0)
        return np.asarray(weights / weights.sum())
    weights = np.zeros(len(vocabulary))
    for word, column in vocabulary.items():
        if POSITIVE.accepts(noise.get(word)):
            weights[column] = noise[word]
        elif word in noise or word not in (END, UNKNOWN):
            raise ValueError(
                f"noise gives the word {word!r} the weight {noise.get(word)}. The model cannot "
                "learn a word that is never noise: give every word a positive weight."
            )
    # If the end-of-sentence or unknown token was left out, it gets its frequency in the corpus.
    is_given = weights > 0
    scale = unigram[is_given].sum() / weights.sum() if is_given.any() else 0
    weights = np.where(is_given, scale * weights, unigram)
    return np.asarray(weights / weights.sum())


class AliasTable:
    """Walker's alias method: pick a slot uniformly, and then either its own word or its alias."""

    def __init__(self, probabilities: Floats) -> None:
        heights = (probabilities * len(probabilities)).tolist()
        aliases = list(range(len(heights)))
        small = [word for word in aliases if heights[word] < 1]
        large = [word for word in aliases if heights[word] >= 1]
        while small and large:
            slot = small.pop()
            donor = large[-1]
            aliases[slot] = donor
            heights[donor] -= 1 - heights[slot]
            if heights[donor] < 1:
                small.append(large.pop())
        self._thresholds = np.array(heights) * 2**32
        self._aliases = np.array(aliases, np.int32)

    def draw(self, n_draws: int, key: Key) -> Words:
        numbers = row_keys(key, n_draws)
        slots = ((numbers >> 32) * np.uint64(len(self._aliases)) >> 32).astype(np.int32)
        is_own = numbers.astype(np.uint32) < self._thresholds[slots]
        return np.where(is_own, slots, self._aliases[slots])
