"""The log-bilinear model, with diagonal position weights (Mnih & Teh, 2012).

    h = Σᵢ cᵢ ⊙ r(the word i places back),    S(w, h) = h · q(w) + b(w),    p(w | h) ∝ exp S(w, h).

A context reaches back to the end of the sentence before, and includes that mark.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from rbmkit.backends._kernels import CHUNK_TOKENS, END_OF_SENTENCE, NORMALIZER_ROWS, Kernels
from rbmkit.backends.padded import padded_matrix
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.words.corpus import Words

INITIAL_SCALE = 0.05
# Probabilities are computed in chunks of about this many pairs of context and word.
PREDICTED_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class WordModel:
    """The parameters, as the rows of one padded table, and the exact softmax over them.

    The rows are r(w) for each word, q(w) and b(w) for each word, the position weights cᵢ, and the
    learned normaliser. `word_training` in `backends/kernels/kernels.h` describes them.
    """

    table: Floats
    n_words: int
    n_components: int

    @classmethod
    def zeros(cls, n_words: int, n_components: int, context_size: int) -> Self:
        n_rows = 2 * n_words + context_size + NORMALIZER_ROWS
        return cls(padded_matrix(n_rows, n_components + 1), n_words, n_components)

    @classmethod
    def initial(cls, biases: Floats, n_components: int, context_size: int, key: Key) -> Self:
        """Small random vectors, the given biases, and position weights of 1 / distance."""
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
        """The vectors r(w) that words have in a context."""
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
        """The weights cᵢ, nearest position first."""
        return self.table[2 * self.n_words : -NORMALIZER_ROWS, : self.n_components]

    @property
    def context_size(self) -> int:
        return len(self.positions)

    def context_vectors(self, contexts: Words) -> Floats:
        """Padded rows (h, 1), for rows of ``context_size`` word indices with the latest last."""
        vectors = padded_matrix(len(contexts), self.n_components + 1)
        is_within = np.ones((len(contexts), 1), bool)
        for weights, words in zip(self.positions, contexts.T[::-1], strict=True):
            vectors[:, : self.n_components] += is_within * weights * self.inputs[words]
            is_within &= words[:, None] != END_OF_SENTENCE
        vectors[:, self.n_components] = 1
        return vectors

    def predictions(self, contexts: Words, kernels: Kernels) -> Iterator["Prediction"]:
        """Compute the softmax over the vocabulary for one chunk of the contexts at a time."""
        size = max(PREDICTED_CELLS // self.n_words, CHUNK_TOKENS * kernels.n_threads)
        buffer = padded_matrix(min(size, len(contexts)), self.n_words)
        for start in range(0, len(contexts), size):
            vectors = self.context_vectors(contexts[start : start + size])
            rows = buffer[: len(vectors)]
            log_z = np.empty(len(vectors))
            kernels.predict_words(vectors, self.outputs, self.n_components + 1, rows, log_z)
            yield Prediction(slice(start, start + size), vectors, rows[:, : self.n_words], log_z)

    def probabilities(self, contexts: Words, kernels: Kernels) -> Floats:
        """p(w | context), as contexts × words."""
        result = np.empty((len(contexts), self.n_words))
        for chunk in self.predictions(contexts, kernels):
            result[chunk.part] = chunk.probabilities
        result /= result.sum(axis=1, keepdims=True)
        return result

    def log_probabilities(self, contexts: Words, words: Words, kernels: Kernels) -> Floats:
        """log p(word | context) for each pair of a context and a word."""
        result = np.empty(len(words))
        for chunk in self.predictions(contexts, kernels):
            outputs = self.outputs[words[chunk.part]]
            scores = np.einsum("ti,ti->t", chunk.vectors, outputs, dtype=np.float64)
            result[chunk.part] = scores - chunk.log_z
        return result

    def excess_log_z(self, contexts: Words, kernels: Kernels) -> Floats:
        """The true log Z(h), minus the normaliser u · h + v · h² that training learned."""
        result = np.empty(len(contexts))
        (u, v) = self.table[-NORMALIZER_ROWS:]
        for chunk in self.predictions(contexts, kernels):
            h = chunk.vectors
            result[chunk.part] = chunk.log_z - ((u + v * h) * h).sum(axis=1)
        return result

    def continue_sentences(
        self, contexts: Words, max_words: int, kernels: Kernels, key: Key
    ) -> list[list[int]]:
        """Sample words after each context, until the sentence ends or has ``max_words`` more."""
        sentences: list[list[int]] = [[] for _ in contexts]
        active = np.arange(len(contexts))
        for step in range(max_words):
            uniforms = np.random.default_rng(fold(key, step)).random((len(active), 1))
            words = np.empty(len(active), np.int32)
            for chunk in self.predictions(contexts, kernels):
                cumulative = chunk.probabilities.cumsum(axis=1, dtype=np.float64)
                thresholds = uniforms[chunk.part] * cumulative[:, -1:]
                words[chunk.part] = (cumulative < thresholds).sum(axis=1)
            continues = words != END_OF_SENTENCE
            contexts = np.column_stack([contexts[:, 1:], words])[continues]
            active = active[continues]
            for number, word in zip(active, words[continues].tolist(), strict=True):
                sentences[number].append(word)
            if not len(active):
                break
        return sentences

    @classmethod
    def of_rows(cls, rows: Floats, n_words: int) -> Self:
        """Build a model from its table without padding, as `rows` returns it."""
        table = padded_matrix(*rows.shape)
        table[:, : rows.shape[1]] = rows
        return cls(table, n_words, rows.shape[1] - 1)

    @property
    def rows(self) -> Floats:
        return self.table[:, : self.n_components + 1]


@dataclass(frozen=True, eq=False)
class Prediction:
    """The softmax for one ``part`` of the contexts. The next part reuses ``probabilities``."""

    part: slice
    vectors: Floats
    probabilities: Floats
    log_z: Floats
