"""From a sheet's text to columns of numbers and labels, and from values back to its text."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables import spelling
from rbmkit.cli.tables.sheet import Sheet
from rbmkit.cli.tables.spelling import TRUTHS, as_text, tidy, truth_labels
from rbmkit.data.columns import MAX_CODES, Column

_WITH_UNIT = re.compile(
    r"[$€£¥(]\s*[-0-9.,]+\)?|[-0-9.,]+\s*[%$€£¥]|[+-]?inf(inity)?", re.IGNORECASE
)
_PLAIN_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,]0)?")

# The different cells of a column, by their places in the sheet's texts.
Texts = dict[int, str]


class Parser:
    """Only the columns ``places`` have a say in the decimal mark."""

    def __init__(self, sheet: Sheet, places: Sequence[int], decimal: str | None) -> None:
        self.sheet, self._is_told = sheet, decimal is not None
        self._shown = {k: spelling.mark_shown(self._firm(self._texts(k)).values()) for k in places}
        self._usual, votes = "," if sheet.delimiter == ";" else ".", Counter(self._shown.values())
        self._marks = set(votes) - {None}
        self.decimal = decimal or max([self._usual, ".", ","], key=votes.__getitem__)
        self._numbers = [spelling.number(text, self.decimal) for text in sheet.texts]
        # For each column: how often each value was typed in each way.
        self._habits: dict[int, Counter[tuple[Any, str]]] = {}

    def _texts(self, number: int, labels: Sequence[Any] = ()) -> Texts:
        """A model's label is no hole, unless the user says so."""
        marks, cells = self.sheet.spelling, np.unique(self.sheet.cells[:, number]).tolist()
        known = {tidy(x): x for x in labels if isinstance(x, str) and tidy(x) not in marks.holes}
        known.pop("", None)
        texts = {cell: self.sheet.texts[cell] for cell in cells}
        return {c: known.get(t, t) for c, t in texts.items() if t in known or not marks.is_hole(t)}

    def _firm(self, texts: Texts) -> Texts:
        """Without what marks a hole among numbers."""
        return {c: text for c, text in texts.items() if not self.sheet.spelling.is_loose_hole(text)}

    def column(self, number: int, title: str, expected: Column | None, is_labels: bool) -> Any:
        """``expected`` is what a model has there. ``is_labels`` is the user's word."""
        texts = self._texts(number, expected.labels if expected else ())
        labels = self._truth_labels(texts, expected)
        values: dict[int, Any]
        if labels:
            bits = {cell: self._bit(cell) for cell in texts}
            values = {cell: labels[bit] for cell, bit in bits.items() if bit is not None}
        elif self._is_text(texts, expected, is_labels):
            values = texts
        else:
            self._check_numbers(number, title, firm := self._firm(texts))
            values = {cell: self._numbers[cell] for cell in firm}

        cells, places, counts = np.unique(
            self.sheet.cells[:, number], return_inverse=True, return_counts=True
        )
        typed = zip(cells.tolist(), counts.tolist(), strict=True)
        self._habits[number] = Counter(
            {(values[cell], self.sheet.typed[cell]): n for cell, n in typed if cell in values}
        )
        found = [values.get(cell) for cell in cells.tolist()]
        if not any(isinstance(value, str) for value in found):
            return _compact(np.array(found, np.float64))[places]
        column = np.array(found, object)[places]
        return pd.Categorical(column, labels) if labels else column

    def _bit(self, cell: int) -> int | None:
        value = TRUTHS.get(self.sheet.texts[cell].lower(), self._numbers[cell])
        return int(value) if value is not None and value in (0, 1) else None

    def _truth_labels(self, texts: Texts, expected: Column | None) -> list[Any] | None:
        """Off and on, if the column is of truth values. Among those, "none" may be an answer."""
        said = self._firm(texts) | {cell: text for cell, text in texts.items() if text.isalpha()}
        if any(self._bit(cell) is None for cell in said):
            return None
        if expected is None:
            return truth_labels(said.values())
        labels = list(expected.labels)
        if set(labels) <= {0, 1}:
            return [0, 1]
        if len(labels) == 2 and truth_labels(list(map(str, labels))):
            return sorted(labels, key=lambda label: TRUTHS[label.lower()])
        return None

    def _is_text(self, texts: Texts, expected: Column | None, is_labels: bool) -> bool:
        if expected:
            return any(isinstance(label, str) for label in expected.labels)
        if is_labels:
            # As numbers, the codes 250.1 and 250.10 would be one, and 0123 would lose its zero.
            return not all(map(_PLAIN_WHOLE.fullmatch, texts.values()))
        firm = self._firm(texts)
        words = [text for cell, text in firm.items() if self._numbers[cell] is None]
        return bool(words) and not _are_stray(words, len(firm))

    def _is_unsure(self, number: int, text: str) -> bool:
        """Another column settles the mark only if it shows the usual one for this delimiter."""
        if self._is_told or self._shown[number] == self.decimal or self._marks == {self._usual}:
            return False
        is_plain = not self._marks and self._usual == "." and "," not in text
        return not is_plain and spelling.has_two_readings(text)

    def _check_numbers(self, number: int, title: str, firm: Texts) -> None:
        def refuse(cells: list[int], fault: str) -> None:
            if cells:
                row = np.isin(column := self.sheet.cells[:, number], cells).argmax()
                raise ValueError(
                    f"In line {self.sheet.lines[row]} of {self.sheet.path}, column {title}, "
                    f"{firm[column[row]]!r} {fault}."
                )

        refuse(
            [cell for cell in firm if self._numbers[cell] is None],
            "is no number. Correct it; or if it marks a hole, pass it to --missing",
        )
        refuse(
            [cell for cell, text in firm.items() if self._is_unsure(number, text)],
            "could have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,",
        )

    def writer(self, number: int) -> Callable[[Any], str]:
        """Writes a value as that column of the file mostly does."""
        usual = {value: typed for (value, typed), _ in reversed(self._habits[number].most_common())}

        def write(value: Any) -> str:
            if value in usual:
                return as_text(usual[value].strip())
            text = text_of(value, self.decimal)
            is_fraction = isinstance(value, float) and "e" not in text
            # A fourth digit shows that the mark does not part thousands.
            return f"{text}0" if is_fraction and self._is_unsure(number, text) else text

        return write


def _are_stray(words: Collection[str], n_texts: int) -> bool:
    """Whether they are mistakes in a column of numbers."""
    n_words = sum(not (_WITH_UNIT.fullmatch(word) or spelling.is_number(word)) for word in words)
    return n_texts > MAX_CODES and 4 * n_words < n_texts


def _compact(numbers: Any) -> Any:
    is_whole = not (numbers % 1).any() and abs(numbers).max() < 2**53
    return pd.to_numeric(numbers, downcast="integer") if is_whole else numbers


def text_of(value: Any, decimal: str = ".") -> str:
    """A float gets the fewest digits that read back as itself."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    return as_text(str(value))
