"""adabmDCA's text file of parameters.

It has a line ``J i j a b value`` for each coupling, and then ``h i a value`` for each field.
Columns count from 0, and a and b are letters. Couplings that it leaves out are zero.
"""

import re
from collections.abc import Iterator
from itertools import islice
from math import isfinite
from typing import IO

import numpy as np

from rbmkit.core.memory import require_memory
from rbmkit.core.params import Floats
from rbmkit.io.sources import Source

# The file's couplings, the model's, and the kernels'.
BYTES_PER_COUPLING = 12
SNIFFED_LINES = 100
_LINE = re.compile(r"J\s+\d+\s+\d+\s+\S+\s+\S+\s+\S+|h\s+\d+\s+\S+\s+\S+")


def _records(source: Source) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(source.lines(), 1):
        if (words := line.split()) and not words[0].startswith("#"):
            yield number, words


def is_adabmdca(source: Source) -> bool:
    try:
        return any(_LINE.fullmatch(x.strip()) for x in islice(source.lines(), SNIFFED_LINES))
    except ValueError:
        # It is no text.
        return False


def _bad_line(source: Source, number: int, words: list[str]) -> ValueError:
    return ValueError(
        f"Line {number:,} of {source.path} is {' '.join(words)!r:.60}. adabmDCA's lines are such "
        "as 'J 0 1 A C 0.25' and 'h 0 A -1.5', with a field for each column and letter of a "
        "coupling. Correct it, or copy the file again."
    )


def _fields(source: Source) -> tuple[str, Floats]:
    """They give the alphabet and the number of columns."""
    found: dict[tuple[int, str], float] = {}
    for number, words in _records(source):
        if words[0] == "J":
            continue
        try:
            kind, column, letter, text = words
            if kind != "h" or int(column) < 0 or not isfinite(float(text)):
                raise ValueError
        except ValueError:
            raise _bad_line(source, number, words) from None
        found[int(column), letter] = float(text)
    letters = list(dict.fromkeys(letter for _, letter in found))
    if any(len(letter) > 1 or letter.isdecimal() for letter in letters):
        raise ValueError(
            f"{source.path} has numbers for letters, which do not say what the alphabet is. Write "
            "it with adabmDCA's save_params, which has letters."
        )
    n_columns = 1 + max((column for column, _ in found), default=0)
    if len(letters) < 2 or len(found) != n_columns * len(letters):
        raise ValueError(
            f"{source.path} lacks some lines of fields, such as 'h 0 A -1.5', so it may be cut "
            "short. Pass a whole file of adabmDCA's parameters."
        )
    fields = [[found[column, letter] for letter in letters] for column in range(n_columns)]
    return "".join(letters), np.array(fields)


def read(source: Source) -> tuple[str, Floats, Floats]:
    """The alphabet, the fields, and the couplings as columns × letters × columns × letters."""
    alphabet, fields = _fields(source)
    task = f"Opening {source.path}"
    require_memory(BYTES_PER_COUPLING * fields.size**2, task, "Use a machine with more")
    n_letters = len(alphabet)
    starts = {str(column): column * n_letters for column in range(len(fields))}
    codes = {letter: code for code, letter in enumerate(alphabet)}
    J = np.zeros((fields.size, fields.size), np.float32)
    for number, words in _records(source):
        if words[0] == "h":
            continue
        try:
            _, i, j, a, b, text = words
            if not isfinite(value := float(text)) or (i == j and value):
                raise ValueError
            J[starts[i] + codes[a], starts[j] + codes[b]] = value
        except (ValueError, KeyError):
            raise _bad_line(source, number, words) from None
    # As in adabmDCA, a pair that is listed both ways has the sum.
    return alphabet, fields, (J + J.T).reshape(fields.shape + fields.shape)


def write(alphabet: str, fields: Floats, couplings: Floats, file: IO[bytes]) -> None:
    """Nine digits keep a float32 exactly."""
    letter_pairs = [f"{a} {b}" for a in alphabet for b in alphabet]
    for i, j in zip(*np.triu_indices(len(fields), 1), strict=True):
        values = zip(letter_pairs, couplings[i, :, j].ravel().tolist(), strict=True)
        head = f"J {i} {j}"
        file.write("".join(f"{head} {pair} {x:.9g}\n" for pair, x in values).encode())
    for column, own in enumerate(fields.tolist()):
        values = zip(alphabet, own, strict=True)
        file.write("".join(f"h {column} {letter} {x:.9g}\n" for letter, x in values).encode())
