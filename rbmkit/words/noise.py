"""The distribution of noise words, and draws from it in constant time."""

from collections.abc import Mapping

import numpy as np

from rbmkit.core.arguments import POSITIVE
from rbmkit.core.keys import Key, row_keys
from rbmkit.core.params import Floats
from rbmkit.words.corpus import Words
from rbmkit.words.sentences import END, UNKNOWN


def noise_distribution(
    noise: str | Mapping[str, float], power: float, vocabulary: Mapping[str, int], shares: Floats
) -> Floats:
    """q(w), where ``shares`` is the words' frequencies."""
    if isinstance(noise, str):
        weights = shares ** (power if noise == "unigram" else 0)
    else:
        weights = _given_weights(noise, vocabulary, shares)
    return np.asarray(weights / weights.sum())


def _given_weights(
    noise: Mapping[str, float], vocabulary: Mapping[str, int], shares: Floats
) -> Floats:
    weights = np.zeros(len(vocabulary))
    for word, column in vocabulary.items():
        if POSITIVE.accepts(noise.get(word)):
            weights[column] = noise[word]
        elif word in noise or word not in (END, UNKNOWN):
            raise ValueError(
                f"noise gives the word {word!r} the weight {noise.get(word)}. The model cannot "
                "learn a word that is never noise: give every word a positive weight."
            )
    # A mark that was left out gets its share of the corpus.
    is_given = weights > 0
    scale = shares[is_given].sum() / weights.sum() if is_given.any() else 0
    return np.where(is_given, scale * weights, shares)


class AliasTable:
    """Walker's method: pick a slot, and toss its coin between its own word and one other."""

    def __init__(self, probabilities: Floats) -> None:
        heights = (probabilities * len(probabilities)).tolist()
        others = list(range(len(heights)))
        short = [word for word in others if heights[word] < 1]
        tall = [word for word in others if heights[word] >= 1]
        while short and tall:
            slot, donor = short.pop(), tall[-1]
            others[slot] = donor
            heights[donor] -= 1 - heights[slot]
            if heights[donor] < 1:
                short.append(tall.pop())
        self._limits, self._others = np.array(heights) * 2**32, np.array(others, np.int32)

    def draw(self, n_draws: int, key: Key) -> Words:
        numbers = row_keys(key, n_draws)
        slots = ((numbers >> 32) * np.uint64(len(self._others)) >> 32).astype(np.int32)
        return np.where(numbers.astype(np.uint32) < self._limits[slots], slots, self._others[slots])
