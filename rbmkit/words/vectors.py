"""Cosine similarities of word vectors, and their export in the word2vec text format."""

import os
from collections.abc import Collection

import numpy as np

from rbmkit.core.params import Floats
from rbmkit.io.files import replacing_by_name


def cosines(vectors: Floats, row: int) -> Floats:
    """The cosine similarity of one row with each other row, and −∞ with itself."""
    lengths = np.sqrt(np.einsum("wi,wi->w", vectors, vectors, dtype=np.float64))
    products = np.einsum("wi,i->w", vectors, vectors[row], dtype=np.float64)
    result: Floats = products / np.maximum(lengths * lengths[row], np.finfo(float).tiny)
    result[row] = -np.inf
    return result


def write_word2vec(path: str | os.PathLike[str], words: Collection[str], vectors: Floats) -> None:
    for word in words:
        if word.split() != [word]:
            raise ValueError(
                f"The word2vec format separates words by white space, so it cannot hold {word!r}. "
                "Train on words whose spaces are replaced, for example by '_'."
            )
    # Nine significant digits reproduce any float32 exactly.
    numbers = " %.9g" * vectors.shape[1]
    with replacing_by_name(path) as file:
        file.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for word, vector in zip(words, vectors, strict=True):
            file.write(f"{word}{numbers % tuple(vector.tolist())}\n".encode())
