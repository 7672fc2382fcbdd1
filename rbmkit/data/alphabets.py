"""The alphabets of aligned sequences. Each begins with the gap."""

import numpy as np
from numpy.typing import NDArray

from rbmkit.data.schema import Schema

GAP = "-"
ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "rna": "-ACGU", "dna": "-ACGT"}


def is_alignment(schema: Schema) -> bool:
    """Whether all columns have the same letters for categories, in any order, with the gap."""
    labels = set(schema.column(0).labels)
    are_letters = all(isinstance(label, str) and len(label) == 1 for label in labels)
    are_alike = all(set(column.labels) == labels for column in schema.columns)
    return len(labels) > 2 and GAP in labels and are_letters and are_alike


def is_gap(schema: Schema) -> NDArray[np.bool_]:
    """For each visible unit, whether it is the gap of an alignment."""
    if not is_alignment(schema):
        return np.zeros(schema.layer.n_units, bool)
    return np.array([label == GAP for column in schema.columns for label in column.labels])
