"""Sentences as word numbers. The text is read once, and the numbers wait in a temporary file."""

import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.words.sentences import END, UNKNOWN

Words = NDArray[np.int32]

UNKNOWN_WORD = 1
COUNTED_TOKENS = 2**20
# A corpus with no unknown word cannot teach how often they come. The rarest words are the best
# guide (Good, 1953), so they stand in for the unknown word this often, less any that it does have.
STAND_IN_CHANCE = 0.25
MAX_REPEATS = 8


@dataclass(frozen=True, eq=False)
class Text:
    """Tokens, numbered in the order in which their words were first seen, with ends of sentence."""

    words: list[str]
    tokens: Words
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, sentences: Iterable[list[str]], name: str) -> Self:
        numbers: dict[str, int] = defaultdict(count().__next__)
        end, lengths = array("i", [numbers[END]]), array("q")
        with tempfile.TemporaryFile() as store:
            for tokens in sentences:
                if tokens[-1:] == [END]:
                    tokens.pop()
                if tokens:
                    store.write(array("i", map(numbers.__getitem__, tokens)) + end)
                    lengths.append(len(tokens) + 1)
            if not lengths:
                raise ValueError(
                    f"{name} holds no words. Pass at least one sentence that is not blank. An open "
                    "file or a generator can be read only once."
                )
            store.flush()
            return cls(
                list(numbers), np.asarray(np.memmap(store, np.int32, "r")), np.array(lengths)
            )

    def counts(self) -> NDArray[np.int64]:
        totals = np.zeros(len(self.words), np.int64)
        for start in range(0, len(self.tokens), COUNTED_TOKENS):
            totals += np.bincount(
                self.tokens[start : start + COUNTED_TOKENS], minlength=len(totals)
            )
        return totals

    def vocabulary(self, min_count: int) -> dict[str, int]:
        """The two marks, and then the words from the most frequent down."""
        counts = self.counts()
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
        words = dict.fromkeys([END, UNKNOWN, *(str(self.words[i]) for i in order)])
        return {word: column for column, word in enumerate(words)}


def _stand_in_chances(counts: NDArray[Any]) -> Floats:
    """The rarest words are those seen once; or once in each copy, if the text is repeated."""
    chances, words = np.zeros(len(counts)), counts[UNKNOWN_WORD + 1 :]
    repeats = np.gcd.reduce(words.astype(np.int64))
    if 0 < repeats <= MAX_REPEATS and (is_rarest := words == repeats).any():
        known_share = counts[UNKNOWN_WORD] / words[is_rarest].sum()
        chances[UNKNOWN_WORD + 1 :] = is_rarest * max(STAND_IN_CHANCE - known_share, 0)
    return chances


class Corpus:
    """A text, seen through a vocabulary."""

    def __init__(self, text: Text, vocabulary: Mapping[str, int]) -> None:
        self._text, self.n_tokens = text, len(text.tokens)
        self._columns = np.array([vocabulary.get(w, UNKNOWN_WORD) for w in text.words], np.int32)
        self.counts = np.bincount(self._columns, text.counts(), len(vocabulary))
        self._stand_in_chances = _stand_in_chances(self.counts)

    def frequencies(self) -> Floats:
        """Each word's share of the tokens that `shuffled` gives. None is zero."""
        counts = self.counts * (1 - self._stand_in_chances)
        counts[UNKNOWN_WORD] += np.sum(self.counts * self._stand_in_chances)
        counts = np.maximum(counts, STAND_IN_CHANCE)
        return np.asarray(counts / counts.sum())

    def _runs(self, order: NDArray[np.intp], size: int, context_size: int) -> Iterator[Words]:
        lengths = self._text.lengths
        ends = np.cumsum(lengths[order])
        shifts = np.cumsum(lengths)[order] - ends
        for start in range(0, self.n_tokens, size):
            # Before the first token stands an end of sentence, which the last token is.
            places = np.arange(start - context_size, min(start + size, self.n_tokens))
            sources = np.where(places < 0, -1, places + shifts[ends.searchsorted(places, "right")])
            yield self._columns[self._text.tokens[sources]]

    def in_order(self, size: int, context_size: int) -> Iterator[Words]:
        """Runs of at most ``size`` tokens, each with the ``context_size`` tokens before it."""
        return self._runs(np.arange(len(self._text.lengths)), size, context_size)

    def shuffled(self, size: int, context_size: int, key: Key) -> Iterator[Words]:
        """The same, with the sentences in a random order, and with stand-ins."""
        order = np.random.default_rng(key).permutation(len(self._text.lengths))
        is_unknown = (
            np.random.default_rng(fold(key, 0)).random(len(self.counts)) < self._stand_in_chances
        )
        for run in self._runs(order, size, context_size):
            run[is_unknown[run]] = UNKNOWN_WORD
            yield run
