"""Puts a wild type on a model's columns, whether it is aligned, ungapped or the model's focus."""

from collections.abc import Collection
from dataclasses import replace
from math import log
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.core.memory import require_memory
from rbmkit.core.params import Floats, Indices
from rbmkit.data import frames
from rbmkit.data.alphabets import GAP, is_alignment, letters_of
from rbmkit.data.focus import NO_RESIDUE, Focus, Placement
from rbmkit.data.residues import spelled_in
from rbmkit.data.schema import Schema
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import counts_of, schema_of
from rbmkit.sequences.profiles import align, score_as_row

# A sequence of the focus's length that is so identical to it is a variant of it.
MIN_VARIANT_IDENTITY = 0.8
# The best alignment of an unrelated sequence has odds of about the number of places that it could
# take. That of a member of the family must have this many times more.
MIN_ODDS = 100
BYTES_PER_STEP = 10
NAME = "the wild type"
HOW_TO_GIVE = "by --sequence or, in Python, as sequence"


def plain(sequence: Any) -> Any:
    """A frame of one row is that row, and whatever prints as its own letters is that string."""
    if isinstance(sequence, pd.DataFrame) and len(sequence) == 1:
        return sequence.iloc[0]
    is_text = isinstance(sequence, Collection) and str(sequence) == "".join(map(str, sequence))
    return str(sequence) if is_text else sequence


def aligned_row(model: ShallowModel, sequence: Any) -> list[Any] | None:
    """A label for each column if ``sequence`` is a row, and None if it is a string to be placed."""
    schema = schema_of(model)
    if isinstance(sequence, str):
        focus = schema.focus
        is_focus = focus and _variant(focus, sequence.upper())
        is_row = len(sequence) == schema.n_columns and not is_focus
        has_case = letters_of(schema).isupper() and sequence != sequence.upper()
        return list(sequence) if is_row and not (has_case or _is_shifted(model, sequence)) else None
    row = np.array(frames.converted(sequence), object).ravel()
    if len(row) != schema.n_columns:
        raise _length_error(len(row), schema)
    if isinstance(sequence, pd.Series) and schema.names:
        own = list(sequence.index)
        if own != list(schema.names) and set(own) == set(schema.names):
            row = row[[own.index(name) for name in schema.names]]
    return list(row)


def placed(model: ShallowModel, sequence: Any) -> Placement:
    """With None for the focus. The focus lends its numbers to its variants."""
    schema = schema_of(model)
    if not (letters := letters_of(schema)):
        raise ValueError(
            "The model's columns do not all have the same letters. Fit it on an alignment, or pass "
            "a whole row."
        )
    focus = schema.focus
    if sequence is None:
        if not focus:
            raise ValueError(f"The model has no focus sequence. Give the wild type, {HOW_TO_GIVE}.")
        return focus
    row = aligned_row(model, sequence)
    text = sequence if row is None else "".join("X" if pd.isna(x) else str(x) for x in row)
    text = spelled_in(letters, "".join(text.split()).removesuffix("*").replace(".", ""))
    name = getattr(sequence, "name", None)
    name = name if isinstance(name, str) else NAME
    own = Focus.named(name, text.upper() if text.islower() else text)
    is_row = len(own.places) == schema.n_columns
    if is_row and row is None:
        is_row = not _is_shifted(model, own.row)
    if focus and name in (NAME, focus.name):
        # A row with gaps says itself where its residues stand.
        has_own_columns = GAP in text and not np.array_equal(own.places < 0, focus.places < 0)
        if not has_own_columns and (variant := _variant(focus, own.sequence)):
            return variant
        if not is_row and (offset := own.sequence.find(focus.sequence)) >= 0:
            places = np.where(focus.places == NO_RESIDUE, NO_RESIDUE, focus.places + offset)
            return Placement(NAME, own.sequence, 1, places)
    if is_row:
        return own.within(range(1, schema.n_columns + 1))
    if GAP in text:
        raise _length_error(len(own.places), schema)
    return _aligned(model, own.sequence)


def _variant(focus: Placement, sequence: str) -> Placement | None:
    """The focus with these residues, if they are nearly its own; with or without insertions."""
    residues = np.array(list(focus.sequence))
    for places in np.arange(len(residues)), focus.places[focus.columns]:
        if len(sequence) == len(places) > 0 and GAP not in sequence:
            is_alike = (residues[places] == list(sequence)) | (residues[places] == "X")
            if is_alike.mean() >= MIN_VARIANT_IDENTITY:
                residues[places] = list(sequence)
                return replace(focus, sequence="".join(residues))
    return None


def _length_error(length: int, schema: Schema, cause: str = "") -> ValueError:
    return ValueError(
        f"The sequence has {length} letters, and the model {schema.n_columns} columns{cause}. Pass "
        "one row of the alignment, with its gaps."
    )


def column_frequencies(model: ShallowModel, letters: str) -> Floats | None:
    """Of these letters in the training rows, as columns × letters; if the model knows them."""
    if not (counts := counts_of(model)):
        return None
    schema = schema_of(model)
    orders = [[column.labels.index(letter) for letter in letters] for column in schema.columns]
    if any(column.kind != "categorical" for column in schema.columns):
        return None
    return np.asarray(counts.base_rates[schema.layer.starts[:, None] + orders])


def _profile(model: ShallowModel) -> tuple[Floats, Floats] | None:
    """Each column's shares of residues and of gaps, in the family or else around the focus."""
    schema = schema_of(model)
    residues = letters_of(schema).replace(GAP, "")
    frequencies = column_frequencies(model, residues)
    if frequencies is None and (focus := schema.focus):
        frequencies = (np.equal.outer(focus.letters, list(residues)) + 1 / len(residues)) / 2
    return None if frequencies is None else (frequencies, 1 - frequencies.sum(axis=1).clip(max=1))


def _codes(model: ShallowModel, sequence: str) -> Indices:
    residues = letters_of(schema_of(model)).replace(GAP, "")
    return np.array([residues.find(letter) for letter in sequence], np.intp)


def _is_shifted(model: ShallowModel, row: str) -> bool:
    """Whether ungapped letters are as many as the columns only by chance, and align far better."""
    is_ungapped = row.isalpha() and row.isupper() and is_alignment(schema_of(model))
    if not (is_ungapped and (profile := _profile(model))):
        return False
    codes = _codes(model, row)
    _, log_odds = align(codes, *profile)
    return log_odds - max(score_as_row(codes, *profile), 0) > log(MIN_ODDS * len(row) ** 2)


def _aligned(model: ShallowModel, sequence: str) -> Placement:
    schema = schema_of(model)
    if not (profile := _profile(model)):
        raise _length_error(len(sequence), schema, ", with no profile to align it by")
    n_steps = len(sequence) * schema.n_columns
    require_memory(BYTES_PER_STEP * n_steps, "Aligning the sequence", "Pass only its domain")
    places, log_odds = align(_codes(model, sequence), *profile)
    if log_odds < log(MIN_ODDS * n_steps):
        raise _length_error(len(sequence), schema, ", which it is too unlike to be aligned to")
    return Placement(NAME, sequence, 1, places)
