"""What the text of a cell means: a hole, a truth value, a number or a label."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

HOLES = frozenset(["", "na", "n/a", "n.a.", "nan", "null", "#n/a", "#na", "<na>", "\\n", "?"])
# These are holes only among numbers; and the signs, also among truth values.
LOOSE_HOLES = frozenset(["-", "--", "–", "—", ".", "none", "nil", "missing"])
TRUTHS = {"no": 0, "yes": 1, "false": 0, "true": 1, "n": 0, "y": 1, "f": 0, "t": 1}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _number_pattern(decimal: str, groupers: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{groupers}][0-9]{{3}})+)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )


_SPACES = " \u00a0\u202f'’"
_NUMBERS = {".": _number_pattern(".", "," + _SPACES), ",": _number_pattern(",", "." + _SPACES)}


def tidy(cell: str) -> str:
    """The same text, whatever its accents and spaces, and without the guard of `as_text`."""
    text = unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def as_text(label: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    is_formula = label.startswith(_FORMULA_STARTS) and not is_number(label)
    return f"'{label}" if is_formula else label


def number(text: str, decimal: str) -> float | None:
    text = text.replace("−", "-")
    if not _NUMBERS[decimal].fullmatch(text):
        return None
    return float(re.sub(rf"[^0-9eE+\-{decimal}]", "", text).replace(decimal, "."))


def is_number(text: str) -> bool:
    return any(number(text, decimal) is not None for decimal in _NUMBERS)


def has_two_readings(text: str) -> bool:
    readings = {number(text, decimal) for decimal in _NUMBERS}
    return len(readings - {None}) > 1


def mark_shown(texts: Collection[str]) -> str | None:
    """The decimal mark under which more of a column is numbers, if most of it is."""
    counts = {mark: sum(number(text, mark) is not None for text in texts) for mark in _NUMBERS}
    best = max(counts, key=counts.__getitem__)
    return best if counts["."] != counts[","] and 2 * counts[best] > len(texts) else None


@dataclass(frozen=True)
class Spelling:
    """One file's way to write. ``holes`` is the user's own marks, which replace the usual ones."""

    holes: Collection[str] = ()

    def is_hole(self, text: str) -> bool:
        return not text or text in self.holes if self.holes else text.lower() in HOLES

    def is_loose_hole(self, text: str) -> bool:
        return not self.holes and text.lower() in LOOSE_HOLES


def truth_labels(texts: Collection[str]) -> list[str] | None:
    """Off and on, if the texts are truth values in any case. One letter alone says too little."""
    words = {text.lower() for text in texts}
    if words and words <= {"no", "yes", "n", "y"} and words not in ({"n"}, {"y"}):
        return ["no", "yes"] if words - {"n", "y"} else ["n", "y"]
    if words and words <= set(TRUTHS) and (words & {"false", "true"} or words == {"f", "t"}):
        return ["false", "true"] if words - {"f", "t"} else ["f", "t"]
    return None
