"""What counts as a sentence, and where sentences come from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from io import IOBase
from pathlib import Path
from typing import Any

from rbmkit.io.files import open_text, unpacking

END, UNKNOWN = "</s>", "<unk>"

Sentence = str | Iterable[str]
Sentences = Iterable[Sentence] | os.PathLike[str]


def tokens_of(sentence: Any, place: str) -> list[str]:
    if isinstance(sentence, str):
        # A byte-order mark is left by those who open a file themselves.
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


def read(sentences: Any, name: str, *, splits_lines: bool = True) -> Iterator[list[str]]:
    """The tokens of each sentence, blank ones too. One sentence is in memory at a time."""
    if isinstance(sentences, os.PathLike):
        sentences = _lines(Path(sentences))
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
            yield tokens_of(line, f"Item {number} of {name}")


def _lines(path: Path) -> Iterator[str]:
    try:
        with unpacking(path), open_text(path, "utf-8") as lines:
            yield from lines
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as UTF-8; or, in Python, pass "
            "open(path, encoding=...)."
        ) from error
