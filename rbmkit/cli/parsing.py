"""From a sheet's text to columns of numbers and labels, and from values back to its text."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli import spelling
from rbmkit.cli.sheet import Sheet
from rbmkit.cli.spelling import TRUTHS, as_text, truth_labels
from rbmkit.estimators.columns import MAX_CODES, Column

_WITH_UNIT = re.compile(
    r"[$€£¥(]\s*[-0-9.,]+\)?|[-0-9.,]+\s*[%$€£¥]|[+-]?inf(inity)?", re.IGNORECASE
)


class Parser:
    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self.sheet, self._given_decimal = sheet, decimal
        used = (sheet.texts[cell] for cell in np.unique(sheet.cells))
        found, self._unsure = spelling.decimal_mark(used, sheet.delimiter)
        self.decimal = decimal or found
        self._numbers = [spelling.number(text, self.decimal) for text in sheet.texts]
        # For each column: how often each value was typed in each way.
        self._habits: dict[int, Counter[tuple[Any, str]]] = {}

    def column(
        self, number: int, title: str, expected: Column | None, is_labels: bool = False
    ) -> Any:
        """``expected`` is what a model has there. ``is_labels`` lets text stand among numbers."""
        sheet = self.sheet
        cells, places, counts = np.unique(
            sheet.cells[:, number], return_inverse=True, return_counts=True
        )
        texts = {
            int(c): sheet.texts[c] for c in cells if not sheet.spelling.is_hole(sheet.texts[c])
        }
        firm = {c: text for c, text in texts.items() if not sheet.spelling.is_loose_hole(text)}
        words = [c for c in firm if self._numbers[c] is None]
        labels = list(expected.labels) if expected else []
        has_text = any(isinstance(label, str) for label in labels)
        is_pair = set(map(str, labels)) <= {"0", "1", "False", "True"} if not has_text else False
        truths = truth_labels(labels) and labels if has_text else None
        if expected is None:
            truths = truth_labels(list(firm.values()))
        bits = {c: TRUTHS.get(text.lower(), self._numbers[c]) for c, text in firm.items()}
        values: dict[int, Any]
        if truths and len(truths) == 2 and set(bits.values()) <= {0, 1}:
            truths = sorted(truths, key=lambda label: TRUTHS[label.lower()])
            values = {c: truths[int(bit or 0)] for c, bit in bits.items()}
        elif expected and is_pair and set(bits.values()) <= {0, 1}:
            values, truths = bits, None
        elif has_text or (
            words and not expected and (is_labels or not self._is_mostly_numbers(firm, words))
        ):
            values, truths = texts, None
        else:
            self._check_numbers(number, title, firm, words)
            values, truths = {c: self._numbers[c] for c in firm}, None
        self._habits[number] = Counter(
            {
                (values[c], sheet.typed[c]): int(n)
                for c, n in zip(cells.tolist(), counts, strict=True)
                if c in values
            }
        )
        if not any(isinstance(value, str) for value in values.values()):
            numbers = np.array([values.get(c, np.nan) for c in cells.tolist()], np.float64)
            is_whole = not (numbers % 1).any() and abs(numbers).max() < 2**53
            return (pd.to_numeric(numbers, downcast="integer") if is_whole else numbers)[places]
        found = np.array([values.get(c) for c in cells.tolist()], object)[places]
        return pd.Categorical(found, truths) if truths else found

    def _is_mostly_numbers(self, firm: dict[int, str], words: list[int]) -> bool:
        n_words = sum(
            not (_WITH_UNIT.fullmatch(firm[c]) or spelling.is_number(firm[c])) for c in words
        )
        return len(firm) > MAX_CODES and 4 * n_words < len(firm)

    def _check_numbers(
        self, number: int, title: str, firm: dict[int, str], words: list[int]
    ) -> None:
        sheet = self.sheet
        unsure = [
            c
            for c, text in firm.items()
            if self._unsure and not self._given_decimal and re.search("[.,]", text)
        ]
        for cells, fault in [
            (words, "is no number. Correct it; or if it marks a hole, pass it to --missing"),
            (
                unsure,
                "could have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,",
            ),
        ]:
            if cells:
                row = np.isin(sheet.cells[:, number], cells).argmax()
                text = sheet.texts[sheet.cells[row, number]]
                raise ValueError(
                    f"In line {sheet.lines[row]} of {sheet.path}, column {title}, {text!r} {fault}."
                )

    def writer(self, number: int) -> Any:
        """Writes a value as that column of the file mostly does."""
        usual = {value: typed for (value, typed), _ in reversed(self._habits[number].most_common())}
        return lambda value: (
            as_text(usual[value].strip()) if value in usual else text_of(value, self.decimal)
        )


def text_of(value: Any, decimal: str = ".") -> str:
    if isinstance(value, float | np.floating):
        return (str(int(value)) if float(value).is_integer() else f"{value:.8g}").replace(
            ".", decimal
        )
    return as_text(str(value))
