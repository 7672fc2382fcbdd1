"""The effects of substitutions in a sequence, by a model of its family."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.core.arguments import NONE, Rule
from rbmkit.core.bits import slices
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats
from rbmkit.data import frames
from rbmkit.data.alphabets import GAP, letters_of
from rbmkit.data.focus import Placement
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import schema_of
from rbmkit.sequences.names import Changes, changes_of
from rbmkit.sequences.wild_types import HOW_TO_GIVE, aligned_row, placed, plain

# ProteinGym's heading of the names.
MUTANT_COLUMN = "mutant"
# Mutants are written out so many letters at a time.
SLICE_CELLS = 2**22
START = Rule(lambda x: isinstance(x, Integral), "a whole number") | NONE
_DIGIT = re.compile("[0-9]")


def mutant_scores(
    model: Any, sequence: Any = None, mutants: Any = None, *, start: int | None = None
) -> Any:
    """log p(mutant) − log p(wild type). A lower score predicts a more harmful mutation.

    It needs no log Z. With the focus for the wild type, ``mutants`` may be the second argument.

    Parameters
    ----------
    model : BoltzmannMachine or RBM
        Fitted on an alignment, or on other columns that all have the same categories.
    sequence : str, or a row of the alignment, optional
        The wild type, by default the focus. A string is a row if it has a letter or a gap for each
        column, unless it has no gap and fits the family far better once aligned. Any other is
        ungapped, and is aligned. The focus and its variants have the focus's numbers, a row those
        of its name, and other sequences count from 1.
    mutants : str, list or table, optional
        Names such as ``"A24G"`` and ``"A24G:L30P"``, or a table with a column ``mutant`` of them.
        By default, all single substitutions.
    start : int, optional
        Another number for the wild type's first residue.

    Returns
    -------
    DataFrame or Series
        For ``mutants``, a series with the table's index, or else with the names. A residue that has
        no column gives NaN. Otherwise, a frame with a column for each letter, in which the wild
        type's own score 0. It has a row for each ``residue``, by its number; or for each ``column``
        of the alignment, if ``sequence`` is a row and there is no ``start``.
    """
    if not isinstance(model, ShallowModel):
        raise TypeError(f"model is a {type(model).__name__}. Pass a BoltzmannMachine or an RBM.")
    START.check("start", start)
    schema = schema_of(model)
    labels = schema.column(0).labels
    if not labels or any(set(column.labels) != set(labels) for column in schema.columns):
        raise ValueError(
            "The model's columns do not all have the same categories. Fit it on the frame that "
            "read_alignment gives."
        )
    if isinstance(sequence, Iterator):
        sequence = list(sequence)
    if mutants is None and _are_names(sequence, letters_of(schema)):
        mutants = sequence
        sequence = None
    sequence = plain(sequence)
    if mutants is not None:
        return named_scores(model, wild_type_of(model, sequence, start), mutants)
    if sequence is not None and start is None and (row := aligned_row(model, sequence)):
        index = pd.Index(schema.names or range(schema.n_columns), name="column")
        return _single_scores(model, row, range(len(row)), index)
    return residue_scores(model, wild_type_of(model, sequence, start))


def wild_type_of(model: ShallowModel, sequence: Any, start: int | None) -> Placement:
    wild_type = placed(model, sequence)
    if wild_type.doubt:
        warn(f"{wild_type.doubt} Or give the whole wild type, and its start.")
    return wild_type if start is None else replace(wild_type, start=int(start))


def residue_scores(model: ShallowModel, wild_type: Placement) -> pd.DataFrame:
    index = pd.Index(wild_type.numbers, name="residue")
    return _single_scores(model, wild_type.letters, wild_type.columns.tolist(), index)


def named_scores(model: ShallowModel, wild_type: Placement, mutants: Any) -> pd.Series:
    names = _names_in(mutants)
    changes = changes_of(names, wild_type, letters_of(schema_of(model)))
    scores = np.full(len(names), np.nan)
    is_scored = np.array([own is not None for own in changes], bool)
    scores[is_scored] = _scores(model, wild_type.letters, list(filter(None, changes)))
    has_index = isinstance(mutants, pd.Series | pd.DataFrame)
    index = mutants.index if has_index else pd.Index(names, name=MUTANT_COLUMN)
    return pd.Series(scores, index, name="score")


def _names_in(mutants: Any) -> list[Any]:
    if frames.is_frame(mutants):
        if MUTANT_COLUMN not in mutants.columns:
            raise ValueError(f"The table has no column {MUTANT_COLUMN!r}. Pass that of the names.")
        return list(mutants[MUTANT_COLUMN])
    return [mutants] if isinstance(mutants, str) else list(mutants)


def _are_names(value: Any, letters: str) -> bool:
    """Only names have digits, even faulty ones. And no sequence is empty."""
    if not (letters.replace(GAP, "").isalpha() and isinstance(value, Iterable)):
        return False
    cells = np.ravel(np.array(value, object)) if frames.is_frame(value) else _names_in(value)
    return not len(cells) or any(isinstance(x, str) and _DIGIT.search(x) for x in cells)


def _single_scores(
    model: ShallowModel, row: Sequence[Any], columns: Iterable[int], index: pd.Index
) -> pd.DataFrame:
    labels = schema_of(model).column(0).labels
    scores = _scores(model, row, [{column: label} for column in columns for label in labels])
    return pd.DataFrame(scores.reshape(-1, len(labels)), index, pd.Index(labels, name="letter"))


def _scores(model: ShallowModel, row: Sequence[Any], mutants: Sequence[Changes]) -> Floats:
    schema = schema_of(model)
    labels = schema.column(0).labels
    names = list(schema.names or range(schema.n_columns))
    for name, letter in zip(names, row, strict=True):
        if pd.isna(letter) or letter not in labels:
            known = "".join(map(str, labels))
            raise ValueError(
                f"The wild type has {letter!r} in column {name}. Give it with one of {known} "
                f"there, {HOW_TO_GIVE}."
            )

    def free_energies(changes: Sequence[Changes]) -> Floats:
        rows = np.tile(np.array(row, object), (len(changes), 1))
        for own_row, own in zip(rows, changes, strict=True):
            own_row[list(own)] = list(own.values())
        return model.free_energy(pd.DataFrame(rows, columns=names) if schema.names else rows)

    scores = np.empty(len(mutants))
    for part in slices(len(mutants), SLICE_CELLS // len(row) + 1):
        energies = free_energies([{}, *mutants[part]])
        scores[part] = energies[0] - energies[1:]
    return scores
