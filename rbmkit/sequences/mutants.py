"""The effect of every single substitution in a sequence, by a model of its family."""

from typing import Any

import numpy as np
import pandas as pd

from rbmkit.data import frames
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import schema_of


def mutant_scores(model: Any, sequence: Any) -> pd.DataFrame:
    """log p(mutant) − log p(sequence), for each letter in each column. It needs no log Z.

    Parameters
    ----------
    model : BoltzmannMachine or RBM
        Fitted on an alignment, or on other columns that all have the same categories.
    sequence : str, or a row of the alignment
        Aligned, with its gaps.

    Returns
    -------
    DataFrame
        A row for each column of the alignment, and a column for each letter. The sequence's own
        letters score 0, and a lower score predicts a more harmful mutation.
    """
    if not isinstance(model, ShallowModel):
        raise TypeError(f"model is a {type(model).__name__}. Pass a BoltzmannMachine or an RBM.")
    schema = schema_of(model)
    labels = schema.column(0).labels
    names = schema.names or range(schema.n_columns)
    if not labels or any(set(column.labels) != set(labels) for column in schema.columns):
        raise ValueError(
            "The model's columns do not all have the same categories. Fit it on the frame that "
            "read_alignment gives."
        )
    letters = np.array(
        list(sequence) if isinstance(sequence, str) else frames.converted(sequence), object
    ).ravel()
    if len(letters) != len(names):
        raise ValueError(
            f"The sequence has {len(letters)} letters, and the model {len(names)} columns. Pass "
            "one row of the alignment, with its gaps and without insertions."
        )
    if isinstance(sequence, pd.Series | pd.DataFrame) and schema.names:
        own = list(sequence.index if isinstance(sequence, pd.Series) else sequence.columns)
        if own != list(names) and set(own) == set(names):
            letters = letters[[own.index(name) for name in names]]
    for name, letter in zip(names, letters, strict=True):
        if pd.isna(letter) or letter not in labels:
            known = "".join(map(str, labels))
            raise ValueError(
                f"The sequence has {letter!r} in column {name}. Put one of {known} there."
            )
    rows = np.tile(letters, (len(names) * len(labels) + 1, 1))
    rows[np.arange(len(rows) - 1), np.arange(len(names)).repeat(len(labels))] = labels * len(names)
    energies = model.free_energy(pd.DataFrame(rows, columns=list(names)) if schema.names else rows)
    scores = (energies[-1] - energies[:-1]).reshape(len(names), len(labels))
    return pd.DataFrame(scores, pd.Index(names, name="column"), pd.Index(labels, name="letter"))
