"""The focus of a family: the sequence whose residues give their numbers to the columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from rbmkit.core.params import Indices
from rbmkit.data.alphabets import GAP

# The key under which a pandas frame keeps it in its ``attrs``, which survive slicing.
ATTRIBUTE = "focus"
NO_RESIDUE = -1
_ROW = re.compile(r"[A-Za-z-]+")
_RANGE = re.compile(r".*/(\d{1,9})-(\d{1,9})")


@dataclass(frozen=True)
class Focus:
    """``row`` is as in A2M: a capital or a gap for each column, and insertions in lower case.

    Its first residue has the number ``start``.
    """

    name: str
    row: str
    start: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _ROW.fullmatch(self.row)):
            raise ValueError(f"The focus {self.row!r:.60} is no sequence. Give letters and gaps.")
        if type(self.start) is not int:
            raise ValueError(f"The focus starts at {self.start!r:.60}. Give a whole number.")

    @classmethod
    def named(cls, name: str, row: str) -> Self:
        """A name such as ``RASH_HUMAN/5-165`` numbers the residues. Others count them from 1."""
        numbers = _range_in(name)
        return cls(name, row, numbers.start if numbers else 1)

    @classmethod
    def of_frame(cls, X: Any) -> Self | None:
        """None unless the frame has one, and its columns still have their numbers."""
        saved = X.attrs.get(ATTRIBUTE)
        if not (isinstance(saved, Mapping) and saved.keys() == {"name", "row", "start"}):
            return None
        focus = cls(**saved)
        return focus if focus.covers(list(X.columns)) and not focus._is_renumbered(X) else None

    def _is_renumbered(self, X: Any) -> bool:
        """Whether its own row shows that a part of its columns has been given other numbers."""
        if X.shape[1] >= len(self.places):
            return False
        letters = self.within(list(X.columns)).letters

        def differs(row: Sequence[Any]) -> bool:
            pairs = zip(row, letters, strict=True)
            return any(isinstance(cell, str) and cell not in (own, GAP) for cell, own in pairs)

        rows = X[X.index.get_level_values(0) == self.name]
        return len(rows) > 0 and all(map(differs, rows.to_numpy(object)))

    @property
    def attrs(self) -> dict[Any, Any]:
        """They are plain values, which pandas can copy and write to Parquet."""
        return {ATTRIBUTE: asdict(self)}

    @property
    def has_range(self) -> bool:
        """Whether its name numbers its residues."""
        return bool(_range_in(self.name))

    @property
    def sequence(self) -> str:
        """All its residues, in upper case."""
        return self.row.replace(GAP, "").upper()

    @property
    def places(self) -> Indices:
        """For each column, the index of its residue in `sequence`, or `NO_RESIDUE`."""
        is_residue = np.array([letter != GAP for letter in self.row])
        is_column = np.array([not letter.islower() for letter in self.row])
        return np.asarray(np.where(is_residue, is_residue.cumsum() - 1, NO_RESIDUE)[is_column])

    def covers(self, names: Sequence[Any]) -> bool:
        """Whether these are numbers of its columns, which count from 1."""
        n_columns = len(self.places)
        return all(isinstance(name, Integral) and 1 <= int(name) <= n_columns for name in names)

    def within(self, names: Sequence[int]) -> "Placement":
        """In a frame that has kept only these columns."""
        places = self.places[np.array(names, np.intp) - 1]
        return Placement(self.name, self.sequence, self.start, places, self.doubt)

    @property
    def doubt(self) -> str:
        """A warning if its name and its residues disagree, and else empty."""
        numbers = _range_in(self.name)
        if not numbers or len(numbers) == len(self.sequence):
            return ""
        return (
            f"The name of {self.name} spans {len(numbers)} residues, but the alignment has "
            f"{len(self.sequence)} of them, so their numbers may be off. Use a file that keeps its "
            "insertions in lower case."
        )


@dataclass(frozen=True, eq=False)
class Placement:
    """A sequence on a model's columns. Each has an index in ``sequence``, or `NO_RESIDUE`.

    ``doubt`` is a warning for whoever relies on its numbers, if they may be wrong.
    """

    name: str
    sequence: str
    start: int
    places: Indices
    doubt: str = ""

    @property
    def columns(self) -> Indices:
        """Those in which it has a residue."""
        return np.flatnonzero(self.places != NO_RESIDUE)

    @property
    def numbers(self) -> Indices:
        """Of the residues in `columns`."""
        return self.start + self.places[self.columns]

    @property
    def letters(self) -> list[str]:
        """For each column, its residue or the gap."""
        return [GAP if place == NO_RESIDUE else self.sequence[place] for place in self.places]


def _range_in(name: str) -> range:
    """It is empty if the name has none, or one that falls, as on a reverse strand."""
    found = _RANGE.fullmatch(name)
    return range(int(found[1]), int(found[2]) + 1) if found else range(0)
