"""The names of mutants, such as A24G and A24G:L30P, as ProteinGym writes them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rbmkit.core.messages import warn
from rbmkit.data.focus import Placement
from rbmkit.data.residues import spelled_in
from rbmkit.data.series import is_missing

_SUBSTITUTION = r"([A-Z])(-?[0-9]{1,9})([A-Z*-])"
# EVcouplings has commas between the substitutions.
_NAME = re.compile(rf"{_SUBSTITUTION}(\s*[:,]\s*{_SUBSTITUTION})*")
# So many residues must fit another numbering before it is suggested.
MIN_RESIDUES_TO_SHIFT = 3
# The letter that a mutant has in each column that it changes.
Changes = dict[int, str]


class Substitution(NamedTuple):
    old: str
    number: int
    new: str


def is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value.strip().upper()))


def _substitutions(name: Any, letters: str) -> list[Substitution]:
    if not is_name(name):
        shown = "An empty cell" if is_missing(name) else f"{name!r:.60}"
        raise ValueError(f"{shown} names no mutant. Write A24G or A24G:L30P, or remove it.")
    found = re.findall(_SUBSTITUTION, spelled_in(letters, name.upper()))
    parts = [Substitution(old, int(number), new) for old, number, new in found]
    if len({part.number for part in parts}) < len(parts):
        raise ValueError(f"{name} changes one residue twice. Name each position once.")
    return parts


def _fitting_starts(parts: set[tuple[str, int]], sequence: str) -> Iterator[int]:
    """The numbers of the first residue with which all these letters would stand where they say."""
    numbers = [number for _, number in parts]
    for start in range(max(numbers) - len(sequence) + 1, min(numbers) + 1):
        if all(sequence[number - start] == old for old, number in parts):
            yield start


def _check_numbering(mutants: list[list[Substitution]], wild_type: Placement) -> None:
    parts = {(part.old, part.number) for mutant in mutants for part in mutant}
    residues = dict(enumerate(wild_type.sequence, wild_type.start))
    wrong = [(old, k) for old, k in parts if residues.get(k, old) not in (old, "X")]
    if wrong:
        old, number = min(wrong, key=lambda part: part[::-1])
        fault = f"A mutant has {old}{number}, but {wild_type.name} has {residues[number]} there"
    elif parts and not any(number in residues for _, number in parts):
        span = f"{wild_type.start} to {max(residues, default=wild_type.start)}"
        fault = f"No mutant lies in {wild_type.name}, whose residues are numbered {span}"
    else:
        return
    starts = list(_fitting_starts(parts, wild_type.sequence))
    if len(starts) == 1 and len(parts) >= MIN_RESIDUES_TO_SHIFT:
        raise ValueError(f"{fault}. All names fit if its start is {starts[0]}. Give that start.")
    raise ValueError(f"{fault}. Give the sequence that the names refer to, or its start.")


def changes_of(names: Sequence[Any], wild_type: Placement, letters: str) -> list[Changes | None]:
    """None, with one warning, for each mutant that has a residue or a letter outside the model."""
    mutants = [_substitutions(name, letters) for name in names]
    _check_numbering(mutants, wild_type)
    columns = dict(zip(wild_type.numbers.tolist(), wild_type.columns.tolist(), strict=True))
    found = [
        {columns[part.number]: part.new for part in mutant}
        if all(part.number in columns and part.new in letters for part in mutant)
        else None
        for mutant in mutants
    ]
    if n_outside := found.count(None):
        warn(
            f"{n_outside:,} of {len(found):,} mutants get no score, such as "
            f"{names[found.index(None)]}. They change a residue outside the model's columns, or "
            "to a letter outside its alphabet."
        )
    return found
