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
    labels = set(schema.column(0).labels)
    are_letters = all(isinstance(label, str) and len(label) == 1 for label in labels)
    are_alike = all(set(column.labels) == labels for column in schema.columns)
    return len(labels) > 2 and GAP in labels and are_letters and are_alike


def is_gap(schema: "Schema") -> NDArray[np.bool_]:
    """For each visible unit, whether it is the gap of an alignment."""
    if not is_alignment(schema):
        return np.zeros(schema.layer.n_units, bool)
    return np.array([label == GAP for column in schema.columns for label in column.labels])
