"""Decides what the texts of each column of a sheet mean, and spells values as the column does."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.cli import log
from rbmkit.cli.tables import cells
from rbmkit.cli.tables.cells import boolean_labels, normalize, text_of
from rbmkit.cli.tables.records import LABELS_OR_ZERO, NO_NUMBERS
from rbmkit.cli.tables.sheet import Sheet
from rbmkit.data.columns import MAX_CODES, Column
from rbmkit.data.ordinal import times
from rbmkit.data.spelling import middle_year
from rbmkit.io import notation

# A number with a bound, a unit, or a sign that a wrong encoding has garbled.
_QUANTITY = re.compile(r"[<>~\x80-\uffff]? ?([-\d.,]+)(?: [^\d\s]{1,6}|[a-z°µ/²³]{2,4})?")
_INFINITY = re.compile(r"[+-]?(?i:inf(inity)?)")
_CURE = "Correct it, --drop the column or --type it as categorical; or name it as --missing"
_PLAIN_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,]0)?")


@dataclass
class Meaning:
    """The ``values`` of a column's texts. Only those that are ``missing`` may be filled.

    The model does not see a text that is in neither. ``layout`` is that of a column of dates.
    ``doubt`` is the error for a word that could be either, should the column be modelled.
    """

    values: dict[str, Any]
    declared: Sequence[Any] | None = None
    layout: str = ""
    doubt: str = ""
    missing: set[str] = field(default_factory=set)


class Parser:
    """Parses the columns at ``positions``, which vote on the decimal mark."""

    def __init__(self, sheet: Sheet, positions: Sequence[int]) -> None:
        self._sheet = sheet
        self._options = sheet.options
        self.rows = {k: sheet.first_rows(k) for k in positions}
        self._present = {
            k: [text for text in texts if sheet.options.is_present(text, sheet.title(k))]
            for k, texts in self.rows.items()
        }
        self._marks = {k: notation.decimal_mark(texts) for k, texts in self._present.items()}
        self._usual = ".,"[sheet.records.delimiter == ";"]
        votes = Counter(self._marks.values())
        self._voted = set(votes) - {None}
        self.decimal = sheet.options.decimal or max([self._usual, ".", ","], key=votes.__getitem__)

    def meaning(self, k: int, expected: Column | None, kind: str) -> Meaning:
        """``expected`` is the model's column, if any, and ``kind`` the type that the user gave."""
        labels = list(expected.labels) if expected else []
        present = self._present[k]
        known = {normalize(x): x for x in labels if isinstance(x, str) and x}
        meaning = self._booleans(k, expected) or self._labels(k, expected, known, kind)
        meaning = meaning or self._dates(k, expected) or Meaning(self._numbers(k, expected))
        are_words = any(not (notation.is_number(x) or times.parsed(x)) for x in known or present)
        are_labels = any(
            isinstance(x, str) and not times.parsed(x) for x in meaning.values.values()
        )
        self._add_placeholders(k, meaning, known, are_words and (are_labels or bool(known)), kind)
        return meaning

    def _add_placeholders(
        self, k: int, meaning: Meaning, known: dict[str, str], are_words: bool, kind: str
    ) -> None:
        """Each word such as NA or none is missing, or an answer, or in doubt."""
        name = self._sheet.title(k)
        is_settled = bool(self._options.markers(name))
        takes_words = are_words or kind == "categorical" or not (self._present[k] or known)
        for text in [text for text in self.rows[k] if text not in meaning.values]:
            is_missing = self._options.is_missing(text, name)
            if text in known and not (is_settled and is_missing):
                meaning.values[text] = known[text]
            elif is_missing or not (is_settled or are_words or text.lower() in LABELS_OR_ZERO):
                meaning.missing.add(text)
            else:
                if takes_words:
                    meaning.values[text] = text
                    meaning.declared = None
                elif is_settled:
                    log(f"In column {name!r}, {text} is kept, and the model does not see it.")
                if not is_settled and (text.lower() in NO_NUMBERS or not takes_words):
                    cure = f'Pass --missing {quote(text)} to fill it, or --missing "" to keep it'
                    meaning.doubt = self._fault(k, text, f"may be an answer or missing. {cure}")

    def _booleans(self, k: int, expected: Column | None) -> Meaning | None:
        labels = list(expected.labels) if expected else []
        present = self._present[k]
        declared: Any = boolean_labels(list(map(str, labels)) if expected else present)
        declared = [0, 1] if expected and set(labels) <= {0, 1} else declared
        if not declared or len(labels) > 2 or any(cells.bit(text) is None for text in present):
            return None
        return Meaning({text: declared[cells.bit(text)] for text in present}, declared)

    def _labels(
        self, k: int, expected: Column | None, known: dict[str, str], kind: str
    ) -> Meaning | None:
        present = self._present[k]
        if expected:
            is_date = any(map(times.parsed, known)) and not set(present) <= set(known)
            if expected.is_tick_box:
                tick = expected.labels[1]
                return Meaning({x: tick if _is_same_answer(x, str(tick)) else x for x in present})
            return Meaning({x: known.get(x, x) for x in present}) if known and not is_date else None
        has_one = len({text.lower() for text in present}) == 1
        if has_one and not _PLAIN_WHOLE.fullmatch(present[0]) and "" in self.rows[k]:
            return Meaning(dict.fromkeys(present, present[0]))
        if kind == "auto" and self._are_codes(present):
            return Meaning({text: text for text in present}, sorted(present))
        return Meaning({text: text for text in present}) if self._are_labels(k, kind) else None

    def _are_codes(self, texts: list[str]) -> bool:
        """Whether digits are labels: 07030 by its zero, or 4711 among QX 12 and QX 13."""
        words = [text for text in texts if not notation.is_number(text)]
        n_codes = sum(bool(re.fullmatch(r"[A-Z][^a-z]*\d", word)) for word in words)
        width = max((len(text) for text in texts if re.fullmatch(r"0\d+", text)), default=0)
        repeat = len(texts) <= MAX_CODES or (width > 2 and 2 * len(texts) <= len(self._sheet.cells))
        is_padded = width > 0 and repeat and all(map(str.isdecimal, texts))
        is_mixed = 2 * n_codes > max(len(words), 2) and 4 * len(words) < len(texts)
        return is_padded or is_mixed

    def _are_labels(self, k: int, kind: str) -> bool:
        present = self._present[k]
        if kind == "categorical":
            # As numbers, the codes 250.1 and 250.10 would be one.
            return not all(map(_PLAIN_WHOLE.fullmatch, present))
        words = [text for text in present if notation.number(text, self.decimal) is None]
        n_words = sum(not _is_like_a_number(word) for word in words)
        are_typos = len(present) > MAX_CODES and 4 * n_words < len(present)
        return bool(words) and not are_typos and not (present[2:] and cells.date_layouts(present))

    def _fault(self, k: int, text: str, fault: str) -> str:
        place = f"line {self._sheet.lines[self.rows[k][text]]} of {self._sheet.path}"
        return f"In {place}, column {self._sheet.title(k)!r}, {str(text)!r:.80} {fault}."

    def _refuse(self, k: int, texts: Collection[str], fault: str) -> None:
        """Raise an error that locates the first of these texts, if there is any."""
        if len(texts):
            raise ValueError(self._fault(k, min(texts, key=self.rows[k].__getitem__), fault))

    def _dates(self, k: int, expected: Column | None) -> Meaning | None:
        texts = self._present[k]
        order = self._options.dates
        if all(times.parsed(text) is not None for text in texts):
            return Meaning({text: text for text in texts})
        if not (layouts := cells.date_layouts(texts)):
            return None
        layouts.sort(key=lambda layout: (layout.lstrip("%-")[0] == "d") != (order == "day-first"))
        days, *others = (notation.parse_dates(texts, x, middle_year(expected)) for x in layouts)
        self._refuse(k, np.array(texts)[days.isna()], f"is unlike the other dates. {_CURE}")
        unclear = np.array(texts)[days != others[0]] if others and not order else []
        self._refuse(k, unclear, "has two readings. Pass --dates day-first or --dates month-first")
        return Meaning(dict(zip(texts, days, strict=True)), layout=layouts[0])

    def _is_unclear(self, k: int) -> bool:
        """Whether the file leaves the decimal mark open, even given the usual one for its kind."""
        is_shown = self._marks[k] == self.decimal or self._voted == {self._usual}
        return not (self._options.decimal or is_shown or (not self._voted and self._usual == "."))

    def _numbers(self, k: int, expected: Column | None) -> dict[str, Any]:
        texts = self._present[k]
        are_floats = expected and any(isinstance(label, float) for label in expected.labels)
        if all(re.fullmatch(r"-?[0-9]{1,38}", text) for text in texts) and not are_floats:
            return {text: int(text) for text in texts}
        values: dict[str, Any] = {text: notation.number(text, self.decimal) for text in texts}
        self._refuse(k, [x for x in values if values[x] is None], f"is not a number. {_CURE}")
        units = {text: "".join(notation.UNIT.findall(text)) for text in values if values[text]}
        usual = Counter(filter(None, units.values())).most_common(1)
        odd = [x for x, u in units.items() if usual and u != usual[0][0] and (u or "%" in usual[0])]
        self._refuse(k, odd, "has another unit than the rest of its column. Convert it")
        if not self._options.decimal and self._marks[k] != self.decimal:
            self._check_mark(k, list(filter(notation.is_ambiguous, values)), expected)
        return values

    def _check_mark(self, k: int, unclear: list[str], expected: Column | None) -> None:
        if not unclear:
            return
        scale = abs(getattr(expected, "center", 0))
        is_off = scale > 1 and notation.mark_by_scale(unclear, scale) != self.decimal
        fault = 'could have a decimal or a thousands mark. Pass --decimal "." or --decimal ","'
        self._refuse(k, unclear if is_off or self._is_unclear(k) else [], fault)
        if not (self._voted or expected or self._sheet.path.suffix.lower().startswith(".xls")):
            fact = f"In numbers such as {unclear[0]}, the decimal mark is taken to be a point"
            log(f'{fact}. If it is a comma, pass --decimal ",".')

    def spell(self, k: int, meaning: Meaning, values: list[Any]) -> list[str]:
        """Format values as column ``k`` of the file does."""
        styled = cells.in_style_of(meaning.values, self.decimal)

        def spelled(value: Any) -> str:
            if meaning.layout:
                return cells.date_text(value, meaning.layout)
            if styled and isinstance(value, int | float):
                return styled(value)
            text = text_of(value, self.decimal)
            # A fourth decimal shows that the mark is not a thousands separator.
            is_unclear = isinstance(value, float) and self._is_unclear(k)
            return f"{text}0" if is_unclear and notation.is_ambiguous(text) else text

        usual = {meaning.values[x]: x for x in reversed(self.rows[k]) if x in meaning.values}
        return [usual[value] if value in usual else spelled(value) for value in values]


def _is_same_answer(text: str, other: str) -> bool:
    return text.lower() == other.lower() or cells.bit(text) == cells.bit(other) is not None


def _is_like_a_number(text: str) -> bool:
    found = _QUANTITY.fullmatch(text)
    return notation.is_number(found[1] if found else text) or bool(_INFINITY.fullmatch(text))


def as_array(values: list[Any], declared: Sequence[Any] | None) -> Any:
    """In the narrowest type that holds the values exactly. None is missing."""
    seen = [value for value in values if value is not None]
    if any(isinstance(value, str) for value in seen):
        labels = declared and list(dict.fromkeys([*declared, *seen]))
        return pd.Categorical(values, labels) if labels else np.array(values, object)
    if any(isinstance(value, pd.Timestamp) for value in seen):
        return pd.DatetimeIndex(values)
    largest = max(map(abs, seen), default=0)
    if isinstance(largest, int) and largest >= 2**53:
        return pd.array(values, "Int64" if largest < 2**63 else object)
    numbers = np.array(values, float)
    is_whole = largest < 2**53 and not (numbers % 1).any()
    return numbers.astype(np.min_scalar_type(-int(largest) - 1)) if is_whole else numbers
