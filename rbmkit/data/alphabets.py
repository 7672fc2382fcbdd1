"""The alphabets of aligned sequences. Each begins with the gap."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema

GAP = "-"
ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "rna": "-ACGU", "dna": "-ACGT"}
# The letters that each of IUPAC's codes stands for. None of them stands for a gap.
_BASES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "B": "CGT"}
_BASES |= {"D": "AGT", "H": "ACT", "V": "ACG"} | dict.fromkeys("NX?", "ACGT")
AMBIGUOUS = {
    "protein": {"B": "DN", "Z": "EQ", "J": "IL"} | dict.fromkeys("X?", ALPHABETS["protein"][1:]),
    "rna": {code: bases.replace("T", "U") for code, bases in _BASES.items()},
    "dna": _BASES,
}


def is_alignment(schema: "Schema") -> bool:
    """Whether all columns have the same letters for categories, in any order, with the gap."""
    letters = letters_of(schema)
    return len(letters) > 2 and GAP in letters


def letters_of(schema: "Schema") -> str:
    """The first column's categories, if they are letters that all columns share; or else none."""
    labels = schema.column(0).labels
    are_letters = all(isinstance(x, str) and len(x) == 1 and x.isascii() for x in labels)
    are_alike = all(set(column.labels) == set(labels) for column in schema.columns)
    return "".join(labels) if are_letters and are_alike else ""


def is_gap(schema: "Schema") -> NDArray[np.bool_]:
    """For each visible unit, whether it is the gap of an alignment."""
    if not is_alignment(schema):
        return np.zeros(schema.layer.n_units, bool)
    return np.array([label == GAP for column in schema.columns for label in column.labels])
