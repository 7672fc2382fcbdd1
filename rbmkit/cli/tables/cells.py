"""What the text of one cell means: a missing value, a Boolean, a number or a label."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

MISSING = frozenset(["", "na", "n/a", "n.a.", "nan", "null", "#n/a", "#na", "<na>", "\\n", "?"])
# These mark a missing value only in a column of numbers. Those that are not words do so in a column
# of Booleans too.
MAYBE_MISSING = frozenset(["-", "--", "–", "—", ".", "none", "nil", "missing"])
BOOLEANS = {"no": 0, "yes": 1, "false": 0, "true": 1, "n": 0, "y": 1, "f": 0, "t": 1}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _number_pattern(decimal: str, groupers: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{groupers}][0-9]{{3}})+)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )


_SPACES = " \u00a0\u202f'’"
_NUMBERS = {".": _number_pattern(".", "," + _SPACES), ",": _number_pattern(",", "." + _SPACES)}


def normalize(cell: str) -> str:
    """Normalise a cell's accents and spaces, and undo `escape_formula`."""
    text = unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def escape_formula(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run as a formula."""
    is_formula = label.startswith(_FORMULA_STARTS) and not is_number(label)
    return f"'{label}" if is_formula else label


def number(text: str, decimal: str) -> float | None:
    """Parse a number with this decimal mark and optional thousands separators, or return None."""
    text = text.replace("−", "-")
    if not _NUMBERS[decimal].fullmatch(text):
        return None
    return float(re.sub(rf"[^0-9eE+\-{decimal}]", "", text).replace(decimal, "."))


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return any(number(text, decimal) is not None for decimal in _NUMBERS)


def is_ambiguous(text: str) -> bool:
    """Whether the number depends on the decimal mark, as 1,234 does."""
    readings = {number(text, decimal) for decimal in _NUMBERS}
    return len(readings - {None}) > 1


def decimal_mark(texts: Collection[str]) -> str | None:
    """The decimal mark that makes most of a column numbers, or None if neither does better."""
    counts = {mark: sum(number(text, mark) is not None for text in texts) for mark in _NUMBERS}
    best = max(counts, key=counts.__getitem__)
    return best if counts["."] != counts[","] and 2 * counts[best] > len(texts) else None


@dataclass(frozen=True)
class MissingMarkers:
    """The texts that mark a missing value. If the user gives ``custom`` ones, only those count."""

    custom: Collection[str] = ()

    def is_missing(self, text: str) -> bool:
        return not text or text in self.custom if self.custom else text.lower() in MISSING

    def may_be_missing(self, text: str) -> bool:
        """Whether the text would be a missing value in a column of numbers."""
        return not self.custom and text.lower() in MAYBE_MISSING


def boolean_labels(texts: Collection[str]) -> list[str] | None:
    """The labels for false and true if the texts are Booleans, in any case, and else None.

    A column that holds a single letter, such as only "y", is not taken for Booleans.
    """
    words = {text.lower() for text in texts}
    if words and words <= {"no", "yes", "n", "y"} and words not in ({"n"}, {"y"}):
        return ["no", "yes"] if words - {"n", "y"} else ["n", "y"]
    if words and words <= set(BOOLEANS) and (words & {"false", "true"} or words == {"f", "t"}):
        return ["false", "true"] if words - {"f", "t"} else ["f", "t"]
    return None
