"""Converts the text of a CSV file to columns of numbers, Booleans or labels, and values to text."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables import cells
from rbmkit.cli.tables.cells import BOOLEANS, boolean_labels, escape_formula, normalize
from rbmkit.cli.tables.csv_file import CsvFile
from rbmkit.data.columns import MAX_CODES, Column

_WITH_UNIT = re.compile(r"[$€£¥(]\s*[-0-9.,]+\)?|[-0-9.,]+\s*[%$€£¥]|[+-]?inf(inity)?", re.I)
_PLAIN_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,]0)?")

# The distinct texts of a column, keyed by their indices in `CsvFile.texts`.
Texts = dict[int, str]


class Parser:
    """Parses the columns of one file, and remembers how each one spells its values.

    If ``decimal`` is None, the columns at ``positions`` vote on the decimal mark.
    """

    def __init__(self, source: CsvFile, positions: Sequence[int], decimal: str | None) -> None:
        self.source, self._markers, self._is_given = source, source.markers, decimal is not None
        present = {k: self._present(self._texts(k)).values() for k in positions}
        self._column_marks = {k: cells.decimal_mark(texts) for k, texts in present.items()}
        self._usual = "," if source.delimiter == ";" else "."
        votes = Counter(self._column_marks.values())
        self._marks = set(votes) - {None}
        self.decimal = decimal or max([self._usual, ".", ","], key=votes.__getitem__)
        self._numbers = [cells.number(text, self.decimal) for text in source.texts]
        # For each column, the count of each pair of a value and its raw text.
        self._spellings: dict[int, Counter[tuple[Any, str]]] = {}

    def _texts(self, number: int, labels: Sequence[Any] = ()) -> Texts:
        """A column's texts, without missing values.

        A text such as "NA" is kept if it is one of the model's ``labels``, unless --missing names
        it.
        """
        known = {normalize(x): x for x in labels if isinstance(x, str)}
        for text in ("", *self._markers.custom):
            known.pop(text, None)
        texts = {c: self.source.texts[c] for c in np.unique(self.source.cells[:, number]).tolist()}
        is_missing = self._markers.is_missing
        return {c: known.get(t, t) for c, t in texts.items() if t in known or not is_missing(t)}

    def _present(self, texts: Texts) -> Texts:
        """Drop the texts that would mark a missing value in a column of numbers."""
        return {c: text for c, text in texts.items() if not self._markers.may_be_missing(text)}

    def column(self, number: int, title: str, expected: Column | None, is_labels: bool) -> Any:
        """Parse column ``number`` into an array, with None or NaN for missing values.

        ``expected`` is the model's column, if there is a model. ``is_labels`` is whether the user
        declared the column categorical. ``title`` names it in errors.
        """
        texts = self._texts(number, expected.labels if expected else ())
        labels = self._boolean_labels(texts, expected)
        values: dict[int, Any]
        if labels:
            bits = {cell: self._bit(cell) for cell in texts}
            values = {cell: labels[bit] for cell, bit in bits.items() if bit is not None}
        elif self._is_text(texts, expected, is_labels):
            values = texts
        else:
            self._check_numbers(number, title, present := self._present(texts))
            values = {cell: self._numbers[cell] for cell in present}

        indices = self.source.cells[:, number]
        distinct, inverse, counts = np.unique(indices, return_inverse=True, return_counts=True)
        pairs = zip(distinct.tolist(), counts.tolist(), strict=True)
        counted = {(values[c], self.source.raw[c]): n for c, n in pairs if c in values}
        self._spellings[number] = Counter(counted)
        found = [values.get(cell) for cell in distinct.tolist()]
        if not any(isinstance(value, str) for value in found):
            return _compact(np.array(found, np.float64))[inverse]
        column = np.array(found, object)[inverse]
        return pd.Categorical(column, labels) if labels else column

    def _bit(self, cell: int) -> int | None:
        value = BOOLEANS.get(self.source.texts[cell].lower(), self._numbers[cell])
        return int(value) if value is not None and value in (0, 1) else None

    def _boolean_labels(self, texts: Texts, expected: Column | None) -> list[Any] | None:
        """The labels for false and true, or None if the column is not Boolean.

        A word such as "none" beside "yes" and "no" may be a third answer, so it is not missing.
        """
        answers = self._present(texts) | {c: text for c, text in texts.items() if text.isalpha()}
        if any(self._bit(cell) is None for cell in answers):
            return None
        if expected is None:
            return boolean_labels(answers.values())
        labels = list(expected.labels)
        if set(labels) <= {0, 1}:
            return [0, 1]
        if len(labels) == 2 and boolean_labels(list(map(str, labels))):
            return sorted(labels, key=lambda label: BOOLEANS[label.lower()])
        return None

    def _is_text(self, texts: Texts, expected: Column | None, is_labels: bool) -> bool:
        """Whether the column holds labels, and not numbers."""
        if expected:
            return any(isinstance(label, str) for label in expected.labels)
        if is_labels:
            # As numbers, the codes 250.1 and 250.10 would be one, and 0123 would lose its zero.
            return not all(map(_PLAIN_WHOLE.fullmatch, texts.values()))
        present = self._present(texts)
        words = [text for cell, text in present.items() if self._numbers[cell] is None]
        return bool(words) and not _are_typos(words, len(present))

    def _is_ambiguous(self, number: int, text: str) -> bool:
        """Whether nothing in the file settles if this text has a decimal or a thousands mark.

        Another column settles it only if it uses the decimal mark that is usual with this
        delimiter.
        """
        is_shown = self._column_marks[number] == self.decimal or self._marks == {self._usual}
        is_plain = not self._marks and self._usual == "." and "," not in text
        return not (self._is_given or is_shown or is_plain) and cells.is_ambiguous(text)

    def _check_numbers(self, number: int, title: str, present: Texts) -> None:
        """Raise an error that locates the first invalid or ambiguous number of a column."""

        invalid = [cell for cell in present if self._numbers[cell] is None]
        fault = "is not a number. Correct it; or if it marks a missing value, pass it to --missing"
        if not invalid:
            invalid = [cell for cell, text in present.items() if self._is_ambiguous(number, text)]
            fault = "could have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
        if invalid:
            row = np.isin(column := self.source.cells[:, number], invalid).argmax()
            place = f"line {self.source.lines[row]} of {self.source.path}, column {title}"
            raise ValueError(f"In {place}, {present[column[row]]!r} {fault}.")

    def writer(self, number: int) -> Callable[[Any], str]:
        """A function that formats a value as column ``number`` of the file usually does."""
        usual = {value: raw for (value, raw), _ in reversed(self._spellings[number].most_common())}

        def write(value: Any) -> str:
            if value in usual:
                return escape_formula(usual[value].strip())
            text = text_of(value, self.decimal)
            is_fraction = isinstance(value, float) and "e" not in text
            # A fourth decimal shows that the mark is not a thousands separator.
            return f"{text}0" if is_fraction and self._is_ambiguous(number, text) else text

        return write


def _are_typos(words: Collection[str], n_texts: int) -> bool:
    """Whether ``words``, among a column's ``n_texts`` distinct texts, are mistyped numbers."""
    n_words = sum(not (_WITH_UNIT.fullmatch(word) or cells.is_number(word)) for word in words)
    return n_texts > MAX_CODES and 4 * n_words < n_texts


def _compact(numbers: Any) -> Any:
    """Store whole numbers in the smallest integer type."""
    is_whole = not (numbers % 1).any() and abs(numbers).max() < 2**53
    return pd.to_numeric(numbers, downcast="integer") if is_whole else numbers


def text_of(value: Any, decimal: str = ".") -> str:
    """Format a value. A float gets the fewest digits that read back as the same number."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    return escape_formula(str(value))
