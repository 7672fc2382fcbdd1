"""Converts the text of a sheet to columns of numbers, dates, Booleans or labels."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli.tables import cells
from rbmkit.cli.tables.cells import boolean_labels, normalize, text_of
from rbmkit.cli.tables.sheet import Sheet
from rbmkit.core.messages import warn
from rbmkit.data.columns import MAX_CODES, Column
from rbmkit.data.ordinal import times
from rbmkit.io import notation

_QUANTITY = re.compile(r"[<>~]? ?[-\d.,]+( [^\d\s]{1,6}|[a-z°µ/²³]{2,4})?|[+-]?(?i:inf(inity)?)")
_CURE = "Correct it; or if it marks a missing value, pass it to --missing"
_PLAIN_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,]0)?")


def _long_integers(texts: list[str], labels: list[Any]) -> dict[str, Any]:
    """The exact values, if floats would round some; unless the model's labels are such floats."""
    are_integers = all(re.fullmatch(r"-?[0-9]{1,38}", text) for text in texts)
    if not are_integers or any(isinstance(label, float) for label in labels):
        return {}
    values = {text: int(text) for text in texts}
    return values if any(abs(value) >= 2**53 for value in values.values()) else {}


class Parser:
    """Parses the columns at ``positions``, which vote on the decimal mark, and spells values."""

    def __init__(self, sheet: Sheet, positions: Sequence[int]) -> None:
        self.sheet, self._options, is_present = sheet, sheet.options, sheet.options.is_present
        self._texts = {k: sheet.spellings(k) for k in positions}
        self._present = {k: list(filter(is_present, texts)) for k, texts in self._texts.items()}
        self._marks = {k: notation.decimal_mark(texts) for k, texts in self._present.items()}
        self._usual, votes = ".,"[sheet.source.delimiter == ";"], Counter(self._marks.values())
        self._voted = set(votes) - {None}
        self._decimal = sheet.options.decimal or max([self._usual, ".", ","], key=votes.__getitem__)
        self._values: dict[int, dict[str, Any]] = {}
        self.date_layouts: dict[str, str] = {}

    def column(self, k: int, expected: Column | None, kind: str) -> Any:
        """``expected`` is the model's column, if any, and ``kind`` the type that the user gave."""
        labels, present = list(expected.labels) if expected else [], self._present[k]
        # A text such as NA is kept if it is one of the model's labels, unless --missing names it.
        known = {normalize(x): x for x in labels if isinstance(x, str)}
        known = {text: x for text, x in known.items() if text not in ("", *self._options.missing)}
        texts = [x for x in self._texts[k] if x in known or not self._options.is_missing(x)]
        # A word such as "none" beside "yes" and "no" may be a third answer, so it is not missing.
        answers = [*present, *filter(str.isalpha, texts)]
        declared: Any = boolean_labels(list(map(str, labels)) if expected else answers)
        declared = [0, 1] if expected and set(labels) <= {0, 1} else declared
        if declared and len(labels) < 3 and all(cells.bit(text) is not None for text in answers):
            values = {text: declared[cells.bit(text)] for text in answers}
        elif declared := not expected and kind == "auto" and self._codes(present):
            values = {text: text for text in declared}
        elif known or (not expected and self._are_labels(present, texts, kind)):
            values = {
                x: known.get(x, x) for x in (present if "".join(known).isdecimal() else texts)
            }
        else:
            values = self._dates(k) or _long_integers(present, labels) or self._numbers(k, expected)
        self._values[k] = values
        self._warn_of_lost_label(k, values)
        codes, inverse = np.unique(self.sheet.cells[:, k], return_inverse=True)
        found = [values.get(text) for text in self.sheet.texts[codes]]
        if any(isinstance(value, str) for value in found):
            column = np.array(found, object)[inverse]
            return pd.Categorical(column, declared) if declared and not expected else column
        if any(isinstance(value, pd.Timestamp) for value in found):
            return pd.DatetimeIndex(found)[inverse]
        if any(isinstance(value, int) and abs(value) >= 2**53 for value in found):
            fits = all(abs(value or 0) < 2**63 for value in found)
            return pd.array(found, "Int64" if fits else object)[inverse]
        is_whole = not ((numbers := np.array(found, float)) % 1).any() and max(abs(numbers)) < 2**53
        return (pd.to_numeric(numbers, downcast="integer") if is_whole else numbers)[inverse]

    def _codes(self, texts: list[str]) -> list[str]:
        """The texts, if digits are labels: 07030 by its zero, or 4711 among QX 12 and QX 13."""
        words = [text for text in texts if not notation.is_number(text)]
        n_codes = sum(bool(re.fullmatch(r"[A-Z][^a-z]*\d", word)) for word in words)
        width = max((len(text) for text in texts if re.fullmatch(r"0\d+", text)), default=0)
        repeat = len(texts) <= max(len(self.sheet.cells) / 2 * (width > 2), MAX_CODES)
        is_padded = width > 0 and repeat and all(map(str.isdecimal, texts))
        is_mixed = 2 * n_codes > max(len(words), 2) and 4 * len(words) < len(texts)
        return sorted(texts) if is_padded or is_mixed else []

    def _are_labels(self, present: list[str], texts: list[str], kind: str) -> bool:
        if kind == "categorical":
            # As numbers, the codes 250.1 and 250.10 would be one.
            return not all(map(_PLAIN_WHOLE.fullmatch, texts))
        words = [text for text in present if notation.number(text, self._decimal) is None]
        n_words = sum(not (_QUANTITY.fullmatch(word) or notation.is_number(word)) for word in words)
        are_typos = len(present) > MAX_CODES and 4 * n_words < len(present)
        return bool(words) and not are_typos and not (present[2:] and cells.date_layouts(present))

    def _warn_of_lost_label(self, k: int, values: dict[str, Any]) -> None:
        for text in filter(str.isalpha, () if self._options.missing else self._texts[k]):
            is_alike = (x == value and x[1:] and x.isupper() for x, value in values.items())
            if text not in values and (text.istitle() or (text.isupper() and any(is_alike))):
                fact = f"In column {self.sheet.titles[k]!r}, {text} is read as a missing value"
                warn(f'{fact}. If it is a label, pass --missing "" to fit.')

    def _refuse(self, k: int, texts: Collection[str], fault: str) -> None:
        """Raise an error that locates the first of these texts, if there is any."""
        if len(texts):
            sheet, column = self.sheet, pd.Series(self.sheet.texts[self.sheet.cells[:, k]])
            line = sheet.lines[sheet.rows[row := column.isin(texts).argmax()]]
            place = f"line {line} of {sheet.path}, column {sheet.titles[k]!r}"
            raise ValueError(f"In {place}, {column[row]!r} {fault}.")

    def _dates(self, k: int) -> dict[str, Any]:
        texts, order = self._present[k], self._options.dates
        if all(times.parsed(text) is not None for text in texts):
            return {text: text for text in texts}
        if not (layouts := cells.date_layouts(texts)):
            return {}
        layouts.sort(key=lambda layout: (layout.lstrip("%-")[0] == "d") != (order == "day-first"))
        days, *others = (notation.parse_dates(texts, layout) for layout in layouts)
        self._refuse(k, np.array(texts)[days.isna()], f"is unlike the other dates. {_CURE}")
        unclear = np.array(texts)[days != others[0]] if others and not order else []
        self._refuse(k, unclear, "has two readings. Pass --dates day-first or --dates month-first")
        if "%y" in layouts[0] and (year := days.year.max()) >= 2030:
            fact = f"In column {self.sheet.titles[k]!r}, the year {year % 100} is read as {year}"
            warn(f"{fact}. If it is {year - 100}, save the file with years of four digits.")
        self.date_layouts[self.sheet.titles[k]] = layouts[0]
        return dict(zip(texts, days, strict=True))

    def _is_unclear(self, k: int) -> bool:
        """Whether the file leaves the decimal mark open, even given the usual one for its kind."""
        is_shown = self._marks[k] == self._decimal or self._voted == {self._usual}
        return not (self._options.decimal or is_shown or (not self._voted and self._usual == "."))

    def _numbers(self, k: int, expected: Column | None) -> dict[str, Any]:
        values: dict[str, Any] = {x: notation.number(x, self._decimal) for x in self._present[k]}
        self._refuse(k, [x for x in values if values[x] is None], f"is not a number. {_CURE}")
        units = {text: "".join(notation.UNIT.findall(text)) for text in values if values[text]}
        usual = Counter(filter(None, units.values())).most_common(1)
        odd = [x for x, u in units.items() if usual and u != usual[0][0] and (u or "%" in usual[0])]
        self._refuse(k, odd, "has another unit than the rest of its column. Convert it")
        if self._options.decimal or self._marks[k] == self._decimal:
            return values
        unclear, is_off = list(filter(notation.is_ambiguous, values)), False
        if unclear and expected and (scale := abs(getattr(expected, "center", 0))) > 1:
            is_off = notation.mark_by_scale(unclear, scale) != self._decimal
        fault = 'could have a decimal or a thousands mark. Pass --decimal "." or --decimal ","'
        self._refuse(k, unclear if is_off or self._is_unclear(k) else [], fault)
        if unclear and not (self._voted or expected or self.sheet.source.worksheet):
            fact = f"In numbers such as {unclear[0]}, the decimal mark is taken to be a point"
            self.sheet.notes.append(f'{fact}. If it is a comma, pass --decimal ",".')
        return values

    def spell(self, k: int, fills: list[Any]) -> list[str]:
        """Format values as column ``k`` of the file does."""
        usual = {x: self._texts[k][text].strip() for text, x in reversed(self._values[k].items())}
        styled = cells.in_style_of(self._values[k], self._decimal)

        def write(value: Any) -> str:
            if layout := self.date_layouts.get(self.sheet.titles[k]):
                return cells.date_text(value, layout)
            if styled and isinstance(value, int | float):
                return styled(value)
            text = text_of(value, self._decimal)
            # A fourth decimal shows that the mark is not a thousands separator.
            is_unclear = isinstance(value, float) and self._is_unclear(k)
            return f"{text}0" if is_unclear and notation.is_ambiguous(text) else text

        return [text_of(usual[value]) if value in usual else write(value) for value in fills]
