"""From the letters of an alignment to a frame of residues over one alphabet."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.data.alphabets import ALPHABETS, AMBIGUOUS, GAP
from rbmkit.data.focus import Focus
from rbmkit.data.series import MISSING
from rbmkit.io.alignments import Alignment, Letters

NUCLEOTIDES = "ACGTUN"
# Letters are bases if at least this share are plain ones, and at most this share are no IUPAC code.
MIN_PLAIN_SHARE = 0.5
MAX_FOREIGN_SHARE = 0.05
# A code that passes this share, and is commoner than a base, is an amino acid, as S is in silk.
MAX_CODE_SHARE = 0.05
# More ambiguous letters than this share suggest the wrong alphabet.
MAX_AMBIGUOUS_SHARE = 0.1


def guess_alphabet(alignment: Alignment) -> str:
    return "protein" if ".faa" in alignment.path.suffixes else _alphabet_of(alignment.letters)


def _alphabet_of(all_letters: Letters) -> str:
    counts = np.bincount(all_letters.ravel(), minlength=256)

    def count(letters: str) -> int:
        return int(counts[list({*letters.encode(), *letters.lower().encode()})].sum())

    n_letters = count(string.ascii_uppercase)
    n_foreign = n_letters - count(NUCLEOTIDES + "".join(AMBIGUOUS["dna"]))
    n_commonest_code = max(count(code) for code in AMBIGUOUS["dna"] if code not in "NX?")
    n_rarest_base = min(map(count, ["A", "C", "G", "TU"]))
    if (
        count(NUCLEOTIDES) < MIN_PLAIN_SHARE * n_letters
        or n_foreign > MAX_FOREIGN_SHARE * n_letters
        or n_commonest_code > max(n_rarest_base, MAX_CODE_SHARE * n_letters)
    ):
        return "protein"
    return "rna" if count("U") > count("T") else "dna"


def residues(
    alignment: Alignment, alphabet: str, ambiguous: str = "missing", focus: str | None = None
) -> pd.DataFrame:
    """A categorical column for each aligned one. Letters outside the alphabet are ``ambiguous``.

    ``focus`` is the name of a sequence, by default the first.
    """
    number = 0 if focus is None else alignment.find(focus)
    names = [record.name for record in alignment.records]
    _check_alphabet(alignment.letters, ALPHABETS[alphabet], str(alignment.path))
    X = _frame(alignment.letters, ALPHABETS[alphabet], ambiguous)
    X.index = pd.Index(names, name="name")
    row = spelled_in(ALPHABETS[alphabet], alignment.with_insertions(number))
    X.attrs = Focus.named(names[number], row).attrs
    return X


def frame_of_sequences(rows: Sequence[str], index: Any = None, labels: str = "") -> pd.DataFrame:
    """The same from strings of one length. Without ``labels``, their letters show the alphabet."""
    letters = np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), -1)
    if labels:
        _check_alphabet(letters, labels, "the sequences")
    labels = labels or ALPHABETS[_alphabet_of(letters)]
    X = _frame(letters, labels, "missing")
    if index is not None:
        X.index = index
    name = X.index[0] if isinstance(X.index[0], str) else "sequence_1"
    row = rows[0].upper().translate(str.maketrans(".~*?", "---X"))
    X.attrs = Focus.named(name, spelled_in(labels, row)).attrs
    return X


def spelled_in(labels: Sequence[str], letters: str) -> str:
    """With T or U, whichever an alphabet of bases has."""
    if not set(labels) <= set(NUCLEOTIDES + GAP):
        return letters
    old, new = ("Tt", "Uu") if "U" in labels else ("Uu", "Tt")
    return letters.translate(str.maketrans(old, new))


def _check_alphabet(letters: Letters, labels: str, source: str) -> None:
    if (share := np.mean(_codes_of(labels)[letters] == MISSING)) > MAX_AMBIGUOUS_SHARE:
        warn(f"In {source}, {share:.0%} of the letters are not among {labels}. Check the alphabet.")


def _frame(letters: Letters, labels: str, ambiguous: str) -> pd.DataFrame:
    codes = _codes_of(labels)[letters]
    if ambiguous == "gap":
        codes = np.maximum(codes, 0)
    dtype = pd.CategoricalDtype(list(labels))
    return pd.DataFrame(
        {k + 1: pd.Categorical.from_codes(own, dtype=dtype) for k, own in enumerate(codes.T)}
    )


def _codes_of(labels: str) -> NDArray[np.int8]:
    """For each byte, its place among the labels, or `MISSING`."""
    table = np.full(256, MISSING, np.int8)
    for code, label in enumerate(labels):
        is_base = label in "TU" and set(labels) <= set(NUCLEOTIDES + GAP)
        spellings = "-.~" if label == GAP else "TU" if is_base else label
        table[list((spellings + spellings.lower()).encode())] = code
    return table
