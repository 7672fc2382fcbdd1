"""From the letters of an alignment to a frame of residues over one alphabet."""

import string

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.data.alphabets import ALPHABETS, AMBIGUOUS, GAP
from rbmkit.data.series import MISSING
from rbmkit.io.alignments import Alignment

NUCLEOTIDES = "ACGTUN"
# Letters are bases if at least this share are plain ones, and at most this share are no IUPAC code.
MIN_PLAIN_SHARE = 0.5
MAX_FOREIGN_SHARE = 0.05
# A code that passes this share, and is commoner than a base, is an amino acid, as S is in silk.
MAX_CODE_SHARE = 0.05
# More ambiguous letters than this share suggest the wrong alphabet.
MAX_AMBIGUOUS_SHARE = 0.1


def guess_alphabet(alignment: Alignment) -> str:
    counts = np.bincount(alignment.letters.ravel(), minlength=256)

    def count(letters: str) -> int:
        return int(counts[list({*letters.encode(), *letters.lower().encode()})].sum())

    n_letters = count(string.ascii_uppercase)
    n_foreign = n_letters - count(NUCLEOTIDES + "".join(AMBIGUOUS["dna"]))
    n_commonest_code = max(count(code) for code in AMBIGUOUS["dna"] if code not in "NX?")
    n_rarest_base = min(map(count, ["A", "C", "G", "TU"]))
    if (
        ".faa" in alignment.path.suffixes
        or count(NUCLEOTIDES) < MIN_PLAIN_SHARE * n_letters
        or n_foreign > MAX_FOREIGN_SHARE * n_letters
        or n_commonest_code > max(n_rarest_base, MAX_CODE_SHARE * n_letters)
    ):
        return "protein"
    return "rna" if count("U") > count("T") else "dna"


def residues(alignment: Alignment, alphabet: str, ambiguous: str = "missing") -> pd.DataFrame:
    """A categorical column for each aligned one. Letters outside the alphabet are ``ambiguous``."""
    labels = ALPHABETS[alphabet]
    codes = _codes_of(labels)[alignment.letters]
    if (share := np.mean(codes == MISSING)) > MAX_AMBIGUOUS_SHARE:
        fact = f"In {alignment.path}, {share:.0%} of the letters are not among {labels}"
        warn(f"{fact}. Check the alphabet.")
    if ambiguous == "gap":
        codes = np.maximum(codes, 0)
    dtype = pd.CategoricalDtype(list(labels))
    columns = {k + 1: pd.Categorical.from_codes(own, dtype=dtype) for k, own in enumerate(codes.T)}
    names = [record.name for record in alignment.records]
    return pd.DataFrame(columns, index=pd.Index(names, name="name"))


def _codes_of(labels: str) -> NDArray[np.int8]:
    """For each byte, its place among the labels, or `MISSING`."""
    table = np.full(256, MISSING, np.int8)
    for code, label in enumerate(labels):
        is_base = label in "TU" and labels != ALPHABETS["protein"]
        spellings = "-.~" if label == GAP else "TU" if is_base else label
        table[list((spellings + spellings.lower()).encode())] = code
    return table
