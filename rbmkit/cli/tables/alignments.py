"""An alignment as a table. Only its IUPAC codes are missing, and each allows some letters."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rbmkit.cli import log
from rbmkit.cli.tables.documents import Document
from rbmkit.data.alphabets import ALPHABETS, AMBIGUOUS
from rbmkit.data.frames import Fills
from rbmkit.data.residues import guess_alphabet, residues
from rbmkit.io.alignments import Alignment, is_a3m
from rbmkit.io.sources import Edit, Source

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema


class AlignmentFile(Document):
    def __init__(self, source: Source, schema: "Schema | None") -> None:
        self._alignment = Alignment(source)
        self.format = "FASTA" if self._alignment.format == "fasta" else "alignment"
        self.is_a3m = self._alignment.is_ragged or is_a3m(source.path)
        self._letters = self._alignment.letters.view("S1")
        self.width = self._letters.shape[1]
        self._own_alphabet = guess_alphabet(self._alignment)
        labels = set(schema.column(0).labels) if schema else set()
        alphabets = (name for name, letters in ALPHABETS.items() if set(letters) == labels)
        self._alphabet = next(alphabets, self._own_alphabet)

    def read(self, positions: list[int], schema: "Schema | None", types: Mapping[str, str]) -> Any:
        return residues(self._alignment, self._alphabet).iloc[:, positions]

    def for_training(self, positions: list[int], focus: str | None, ambiguous: str) -> Any:
        """As `read`, with the options of `read_alignment`."""
        return residues(self._alignment, self._alphabet, ambiguous, focus).iloc[:, positions]

    def allowed(self, row: int, number: int) -> str:
        """The letters that the code in this cell stands for."""
        return AMBIGUOUS[self._alphabet][self._letters[row, number].decode().upper()]

    def missing_rows(self, number: int) -> Any:
        codes = "".join(AMBIGUOUS[self._alphabet])
        return np.flatnonzero(
            np.isin(self._alignment.letters[:, number], [*(codes + codes.lower()).encode()])
        )

    def _by_rows(self, fills: Fills) -> Iterator[tuple[int, dict[int, str]]]:
        """For each record with fills, each column's new letter, in the file's case and base."""
        is_base = "protein" not in (self._alphabet, self._own_alphabet)
        bases = str.maketrans("TU", ALPHABETS[self._own_alphabet][-1] * 2) if is_base else {}
        found: dict[int, dict[int, str]] = defaultdict(dict)
        for k, (rows, letters) in fills.items():
            for row, letter in zip(rows.tolist(), letters, strict=True):
                letter = letter.translate(bases)
                found[row][k] = letter.lower() if self._letters[row, k].islower() else letter
        return iter(found.items())

    def write_back(self, fills: Fills, file: IO[bytes]) -> None:
        edits = []
        for row, letters in self._by_rows(fills):
            places = np.take(self._alignment.records[row].places, self._alignment.matches(row))
            edits += [Edit(places[k], places[k] + 1, letter) for k, letter in letters.items()]
        self._alignment.source.write_edited(edits, file)

    def write_fasta(self, fills: Fills, file: IO[bytes]) -> None:
        """Insertions are kept in lower case, and padded with dots to one length, as in A2M."""
        new = dict(self._by_rows(fills))
        records = self._alignment.records
        # For each record, the places of its aligned letters, between those of its two ends.
        places = [
            np.r_[-1, self._alignment.matches(row), len(record.text)]
            for row, record in enumerate(records)
        ]
        widths = np.diff(places).max(axis=0) - 1
        for row, record in enumerate(records):
            text = record.text
            parts = []
            for k, (before, place) in enumerate(pairwise(places[row])):
                parts.append(
                    text[before + 1 : place].lower().replace("-", ".").ljust(widths[k], ".")
                )
                parts.append(new.get(row, {}).get(k, text[place : place + 1]).replace(".", "-"))
            file.write(f">{record.title}\n{''.join(parts)}\n".encode())

    def whole(self, fills: Fills) -> pd.DataFrame:
        records = self._alignment.records
        letters = self._letters.astype(str)
        if sum(len(record.text.rstrip("*")) for record in records) > letters.size:
            log("A table has no place for the insertions. To keep them, write an alignment.")
        for row, own in self._by_rows(fills):
            letters[row, list(own)] = list(own.values())
        titles = pd.Index([record.title for record in records], name="name")
        return pd.DataFrame(letters, titles, range(1, self.width + 1))
