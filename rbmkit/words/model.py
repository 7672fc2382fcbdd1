"""The log-bilinear model, with diagonal position weights (Mnih & Teh, 2012).

    h = Σᵢ cᵢ ⊙ r(the word i places back),    S(w, h) = h · q(w) + b(w),    p(w | h) ∝ exp S(w, h).

A context reaches back to the end of the sentence before, and includes that mark.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rbmkit.backends._kernels import CHUNK_TOKENS, END_OF_SENTENCE, NORMALIZER_ROWS, Kernels
from rbmkit.backends.padded import padded_matrix
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.words.corpus import Words

INITIAL_SCALE = 0.05
# Probabilities are computed for about this many pairs of context and word at a time.
PREDICTED_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class WordModel:
    """One padded table, whose rows `word_training` in `kernels/kernels.h` describes."""

    table: Floats
    n_words: int
    n_components: int

    @classmethod
    def zeros(cls, n_words: int, n_components: int, context_size: int) -> Self:
        n_rows = 2 * n_words + context_size + NORMALIZER_ROWS
        return cls(padded_matrix(n_rows, n_components + 1), n_words, n_components)

    @classmethod
    def initial(cls, biases: Floats, n_components: int, context_size: int, key: Key) -> Self:
        model = cls.zeros(len(biases), n_components, context_size)
        vectors = np.random.default_rng(key).random(model.vectors.shape, np.float32)
        model.vectors[:] = (2 * vectors - 1) * INITIAL_SCALE
        model.biases[:] = biases
        model.positions[:] = 1 / np.arange(1, context_size + 1)[:, None]
        return model

    @property
    def vectors(self) -> Floats:
        """Every r(w), and then every q(w)."""
        return self.table[: 2 * self.n_words, : self.n_components]

    @property
    def inputs(self) -> Floats:
        return self.vectors[: self.n_words]

    @property
    def outputs(self) -> Floats:
        """Padded rows of q(w) and b(w)."""
        return self.table[self.n_words : 2 * self.n_words]

    @property
    def biases(self) -> Floats:
        return self.outputs[:, self.n_components]

    @property
    def positions(self) -> Floats:
        return self.table[2 * self.n_words : -NORMALIZER_ROWS, : self.n_components]

    @property
    def context_size(self) -> int:
        return len(self.positions)

    def context_vectors(self, contexts: Words) -> Floats:
        """Padded rows of h and 1, for rows of ``context_size`` words that end with the latest."""
        vectors = padded_matrix(len(contexts), self.n_components + 1)
        is_within = np.ones((len(contexts), 1), bool)
        for weights, words in zip(self.positions, contexts.T[::-1], strict=True):
            vectors[:, : self.n_components] += is_within * weights * self.inputs[words]
            is_within &= words[:, None] != END_OF_SENTENCE
        vectors[:, self.n_components] = 1
        return vectors

    def predictions(self, contexts: Words, kernels: Kernels) -> Iterator["Prediction"]:
        size = max(PREDICTED_CELLS // self.n_words, CHUNK_TOKENS * kernels.n_threads)
        room = padded_matrix(min(size, len(contexts)), self.n_words)
        for start in range(0, len(contexts), size):
            vectors = self.context_vectors(contexts[start : start + size])
            rows, log_z = room[: len(vectors)], np.empty(len(vectors))
            kernels.predict_words(vectors, self.outputs, self.n_components + 1, rows, log_z)
            yield Prediction(slice(start, start + size), vectors, rows[:, : self.n_words], log_z)

    def probabilities(self, contexts: Words, kernels: Kernels) -> Floats:
        result = np.empty((len(contexts), self.n_words))
        for found in self.predictions(contexts, kernels):
            result[found.part] = found.probabilities
        result /= result.sum(axis=1, keepdims=True)
        return result

    def log_probabilities(self, contexts: Words, words: Words, kernels: Kernels) -> Floats:
        result = np.empty(len(words))
        for found in self.predictions(contexts, kernels):
            outputs = self.outputs[words[found.part]]
            scores = np.einsum("ti,ti->t", found.vectors, outputs, dtype=np.float64)
            result[found.part] = scores - found.log_z
        return result

    def excess_log_z(self, contexts: Words, kernels: Kernels) -> Floats:
        """log Z(h), less the u · h + v · h² that training learned in its place."""
        result, (u, v) = np.empty(len(contexts)), self.table[-NORMALIZER_ROWS:]
        for found in self.predictions(contexts, kernels):
            h = found.vectors
            result[found.part] = found.log_z - ((u + v * h) * h).sum(axis=1)
        return result

    def continue_sentences(
        self, contexts: Words, max_words: int, kernels: Kernels, key: Key
    ) -> list[list[int]]:
        sentences: list[list[int]] = [[] for _ in contexts]
        going = np.arange(len(contexts))
        for step in range(max_words):
            points = np.random.default_rng(fold(key, step)).random((len(going), 1))
            words = np.empty(len(going), np.int32)
            for found in self.predictions(contexts, kernels):
                edges = found.probabilities.cumsum(axis=1, dtype=np.float64)
                words[found.part] = (edges < points[found.part] * edges[:, -1:]).sum(axis=1)
            goes_on = words != END_OF_SENTENCE
            going, contexts = going[goes_on], np.column_stack([contexts[:, 1:], words])[goes_on]
            for number, word in zip(going, words[goes_on].tolist(), strict=True):
                sentences[number].append(word)
            if not len(going):
                break
        return sentences

    @classmethod
    def of_rows(cls, rows: Floats, n_words: int) -> Self:
        """From the table without its padding."""
        table = padded_matrix(*rows.shape)
        table[:, : rows.shape[1]] = rows
        return cls(table, n_words, rows.shape[1] - 1)

    @property
    def rows(self) -> Floats:
        return self.table[:, : self.n_components + 1]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of_rows, (self.rows, self.n_words)


@dataclass(frozen=True, eq=False)
class Prediction:
    """For one part of some contexts. The next part overwrites ``probabilities``."""

    part: slice
    vectors: Floats
    probabilities: Floats
    log_z: Floats
