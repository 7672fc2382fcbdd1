"""Reads sentences from strings, lists of words or a file, and serves them as word indices.

The text is read once, and the indices are kept in a temporary file.
"""

import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from io import IOBase
from itertools import count
from pathlib import Path
from typing import Any, Self
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.io.files import naming_temporary_folder
from rbmkit.io.sources import streamed_lines

END = "</s>"
UNKNOWN = "<unk>"

Sentence = str | Iterable[str]
Sentences = Iterable[Sentence] | os.PathLike[str]
Words = NDArray[np.int32]

UNKNOWN_WORD = 1
COUNTED_TOKENS = 2**20
# A corpus with no unknown words cannot teach how often they occur. The rarest words are the best
# guide (Good, 1953), so training replaces them by the unknown word with this probability, reduced
# by the unknown words that the corpus does have.
UNKNOWN_RATE = 0.25
MAX_REPEATS = 8


def tokens_of(sentence: Any, place: str) -> list[str]:
    """Split a string at white space, or check a list of words. ``place`` names it in errors."""
    if isinstance(sentence, str):
        # A file that the user opened as plain UTF-8 may start with a byte-order mark.
        return sentence.removeprefix("\ufeff").split()
    if isinstance(sentence, bytes | Mapping | IOBase) or not isinstance(sentence, Iterable):
        raise ValueError(
            f"{place} is {sentence!r:.40}, which is neither a string nor a list of words. Drop "
            "missing values; pass a record's text alone; pass a file by itself, in text mode."
        )
    tokens = list(sentence)
    for token in tokens:
        if not isinstance(token, str):
            raise ValueError(
                f"{place} holds the word {token!r:.40}, which is not a string. Convert the words "
                "with str."
            )
    return tokens


def index_of(word: str, vocabulary: Mapping[str, int], unknown: int = UNKNOWN_WORD) -> int:
    """The index of a word as it is written or, failing that, with its accents in another form."""
    if word in vocabulary or not isinstance(word, str):
        return vocabulary.get(word, unknown)
    return vocabulary.get(normalize("NFC", word), vocabulary.get(normalize("NFD", word), unknown))


def read(
    sentences: Any, name: str, *, splits_lines: bool = True, composes: bool = False
) -> Iterator[list[str]]:
    """Yield the tokens of each sentence, blank ones included, holding one at a time in memory.

    ``name`` is the argument's name in errors. With ``splits_lines``, each line of a string is a
    sentence. With ``composes``, the accents of such a line are put in Unicode's form NFC.
    """
    if isinstance(sentences, os.PathLike):
        sentences = streamed_lines(Path(sentences))
    elif isinstance(sentences, str | bytes):
        raise ValueError(
            f"{name} is one string, where sentences are expected. Pass [text] for a sentence or "
            "some lines, or pathlib.Path(name) for a file."
        )
    elif isinstance(sentences, Mapping) or hasattr(sentences, "columns"):
        raise ValueError(f"{name} is a table. Pass its one column of sentences.")
    elif not isinstance(sentences, Iterable):
        raise ValueError(f"{name} is {sentences!r:.40}. Pass a list of sentences, or a Path.")
    for number, sentence in enumerate(sentences):
        is_text = splits_lines and isinstance(sentence, str)
        for line in sentence.split("\n") if is_text else [sentence]:
            line = normalize("NFC", line) if composes and is_text else line
            yield tokens_of(line, f"Item {number} of {name}")


@dataclass(frozen=True, eq=False)
class Text:
    """A text before its vocabulary is chosen.

    ``tokens`` holds indices into ``words``, which are in order of first appearance. Each sentence
    ends with the end-of-sentence token, which its entry in ``lengths`` counts.
    """

    words: list[str]
    tokens: Words
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, sentences: Iterable[list[str]], name: str) -> Self:
        numbers: dict[str, int] = defaultdict(count().__next__)
        end = array("i", [numbers[END]])
        lengths = array("q")
        with naming_temporary_folder(), tempfile.TemporaryFile() as store:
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
            stored = np.asarray(np.memmap(store, np.int32, "r"))
            return cls(list(numbers), stored, np.array(lengths))

    def counts(self) -> NDArray[np.int64]:
        """The number of occurrences of each word."""
        totals = np.zeros(len(self.words), np.int64)
        for start in range(0, len(self.tokens), COUNTED_TOKENS):
            chunk = self.tokens[start : start + COUNTED_TOKENS]
            totals += np.bincount(chunk, minlength=len(totals))
        return totals

    def vocabulary(self, min_count: int) -> dict[str, int]:
        """Number the end-of-sentence and unknown tokens, then the words by falling frequency."""
        counts = self.counts()
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
        words = dict.fromkeys([END, UNKNOWN, *(str(self.words[i]) for i in order)])
        return {word: column for column, word in enumerate(words)}


def _unknown_rates(counts: NDArray[Any]) -> Floats:
    """For each word, the probability that an epoch replaces it by the unknown word.

    Only the rarest words are replaced: those seen once or, in a repeated text, once in each copy.
    """
    rates = np.zeros(len(counts))
    words = counts[UNKNOWN_WORD + 1 :]
    repeats = np.gcd.reduce(words.astype(np.int64))
    if 0 < repeats <= MAX_REPEATS and (is_rarest := words == repeats).any():
        known_share = counts[UNKNOWN_WORD] / words[is_rarest].sum()
        rates[UNKNOWN_WORD + 1 :] = is_rarest * max(UNKNOWN_RATE - known_share, 0)
    return rates


class Corpus:
    """A text mapped to a vocabulary, with other words as unknown, and served in chunks."""

    def __init__(self, text: Text, vocabulary: Mapping[str, int]) -> None:
        self._text = text
        self.n_tokens = len(text.tokens)
        self._columns = np.array([index_of(word, vocabulary) for word in text.words], np.int32)
        self.counts = np.bincount(self._columns, text.counts(), len(vocabulary))
        self._unknown_rates = _unknown_rates(self.counts)

    def frequencies(self) -> Floats:
        """Each word's expected fraction of the tokens from `shuffled`. All are positive."""
        counts = self.counts * (1 - self._unknown_rates)
        counts[UNKNOWN_WORD] += np.sum(self.counts * self._unknown_rates)
        counts = np.maximum(counts, UNKNOWN_RATE)
        return np.asarray(counts / counts.sum())

    def _chunks(self, order: NDArray[np.intp], size: int, context_size: int) -> Iterator[Words]:
        lengths = self._text.lengths
        ends = np.cumsum(lengths[order])
        shifts = np.cumsum(lengths)[order] - ends
        for start in range(0, self.n_tokens, size):
            # The first context is padded with ends of sentence, which the text's last token is.
            positions = np.arange(start - context_size, min(start + size, self.n_tokens))
            sources = positions + shifts[ends.searchsorted(positions, "right")]
            yield self._columns[self._text.tokens[np.where(positions < 0, -1, sources)]]

    def in_order(self, size: int, context_size: int) -> Iterator[Words]:
        """Chunks of at most ``size`` tokens, each after ``context_size`` tokens of context."""
        return self._chunks(np.arange(len(self._text.lengths)), size, context_size)

    def shuffled(self, size: int, context_size: int, key: Key) -> Iterator[Words]:
        """Like `in_order`, with the sentences shuffled and some rare words made unknown."""
        order = np.random.default_rng(key).permutation(len(self._text.lengths))
        draws = np.random.default_rng(fold(key, 0)).random(len(self.counts))
        is_unknown = draws < self._unknown_rates
        for chunk in self._chunks(order, size, context_size):
            chunk[is_unknown[chunk]] = UNKNOWN_WORD
            yield chunk
