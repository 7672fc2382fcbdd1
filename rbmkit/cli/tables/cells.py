"""What the text of a cell means as a Boolean, a number or a date, and how to write those back."""

import re
import unicodedata
from collections.abc import Callable, Collection
from decimal import Decimal
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

BOOLEANS = {"no": 0, "yes": 1, "false": 0, "true": 1, "n": 0, "y": 1, "f": 0, "t": 1}
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?|\d\d:\d\d(:[\d.]+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CAD|AUD|kr\.?|zł|Kč)"
_UNIT = re.compile(f"%|{_CURRENCY}")
# For each decimal mark, a pattern of what stands before a number, its digits, and what follows.
_NUMBERS = {
    mark: re.compile(
        rf"([(+−-]?(?:{_CURRENCY} *)?[(−-]?)((?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}"
        rf"(?:[{other} \u202f'’]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][+-]?\d{{1,3}})?)"
        rf"(\)?(?: *%| *{_CURRENCY})?[)-]?)"
    )
    for mark, other in [(".", ","), (",", ".")]
}
_ORDERS = "%m/%d/", "%d/%m/", "%m-%d-", "%d-%m-", "%d.%m.", "%d-%b-", "%d %b ", "%d %B "
_DAYS = [*map("".join, product([*_ORDERS, "%b %d, ", "%B %d, "], ["%y", "%Y"])), "%Y/%m/%d"]
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"


def normalize(cell: str) -> str:
    """Normalise a cell's accents and spaces, and undo the apostrophe of `text_of`."""
    text = unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip()
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text


def text_of(value: Any, decimal: str = ".") -> str:
    """Format a value. A label that a spreadsheet would run as a formula gets an apostrophe."""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    text = str(value) if isinstance(value, str) else str(value).removesuffix(" 00:00:00")
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not is_number(text) else text


def number(text: str, decimal: str) -> float | None:
    """Parse a number with this decimal mark, such as 1,234.5, 24% or ($7), or return None."""
    if text.removeprefix("-").replace(decimal, "", 1).isdecimal():
        return float(text.replace(decimal, "."))
    if not (found := _NUMBERS[decimal].fullmatch(text)):
        return None
    signs = re.sub("[^-−()]", "", found[1] + found[3])
    digits = re.sub(rf"[^\deE+\-{decimal}]", "", found[2]).replace(decimal, ".")
    size = float(Decimal(digits) / 100 if "%" in text else digits)
    return {"": size, "-": -size, "−": -size, "()": -size}.get(signs)


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return number(text, ".") is not None or number(text, ",") is not None


def is_ambiguous(text: str) -> bool:
    """Whether the number depends on the decimal mark, as 1,234 does."""
    return not text.isdecimal() and len({number(text, mark) for mark in _NUMBERS} - {None}) > 1


def unit_of(text: str) -> str:
    """The currency or percent sign of a number."""
    return "".join(_UNIT.findall(text))


def decimal_mark(texts: Collection[str]) -> str | None:
    """The decimal mark that makes most of a column numbers, or None if neither does better."""
    counts = {mark: sum(map(bool, map(_NUMBERS[mark].fullmatch, texts))) for mark in _NUMBERS}
    best = max(counts, key=counts.__getitem__)
    return best if counts["."] != counts[","] and 2 * counts[best] > len(texts) else None


def in_style_of(texts: Collection[str], decimal: str) -> Callable[[float], str] | None:
    """A function that gives a number the marks that these have, or None if they have none."""
    parts = [found.groups() for found in map(_NUMBERS[decimal].fullmatch, texts) if found]
    frames = [f"{before}{{}}{after}" for before, _, after in parts]
    groupers = re.findall(rf"[^\deE+\-{decimal}]", "".join(digits for _, digits, _ in parts))
    if not groupers and set(frames) <= {"{}", "-{}", "+{}"}:
        return None
    positive = re.sub("[-−+()]", "", max(frames, key=len))
    negative = next((frame for frame in frames if re.search("[-−(]", frame)), f"-{positive}")
    n_places = max(len(digits.partition(decimal)[2]) for _, digits, _ in parts)
    marks = str.maketrans({",": "".join(groupers[:1]), ".": decimal})
    scale = 100 if "%" in positive else 1
    return lambda x: (negative if x < 0 else positive).format(
        f"{abs(x) * scale:,.{n_places}f}".translate(marks)
    )


def bit(text: str) -> int | None:
    return (BOOLEANS | {"0": 0, "1": 1}).get(re.sub("[.,]0+$", "", text.lower()))


def boolean_labels(texts: Collection[str]) -> list[str] | None:
    """The first spellings of false and true among Booleans. Other texts, or only "y", give None."""
    words, first = {text.lower() for text in texts}, next(iter(texts), "")
    for no, yes in ("no", "yes"), ("false", "true"):
        if words <= {no, yes, no[0], yes[0]} and (words & {no, yes} or len(words) > 1):
            case = str.upper if first.isupper() else str.title if first.istitle() else str.lower
            spelled = {BOOLEANS[text.lower()]: text for text in reversed(list(texts))}
            return [spelled.get(0, case(no)), spelled.get(1, case(yes))]
    return None


def parse_dates(texts: Collection[str], layout: str) -> Any:
    """NaT stands for a text that does not fit. In ``layout``, %-d has no leading zero."""
    return pd.to_datetime(list(texts), format=layout.replace("%-", "%"), errors="coerce")


def date_text(value: Any, layout: str) -> str:
    day = pd.Timestamp(value)
    return str(day.strftime(layout.replace("%-d", str(day.day)).replace("%-m", str(day.month))))


def date_layouts(texts: Collection[str]) -> list[str]:
    """The layouts under which the most texts are dates, if that is over half of them."""
    alike = [text for text in texts if re.match(r"\w+[-/. ]\w+,?[-/. ]\d\d", text)]
    layouts = map("".join, product(_DAYS, _TIMES)) if 2 * len(alike) > len(texts) else []
    layouts = [layout for layout in layouts if parse_dates(alike[:9], layout).notna().any()]
    counts = {layout: parse_dates(alike, layout).notna().sum() for layout in layouts}
    best = [x for x, n in counts.items() if n == max(counts.values()) and 2 * n > len(texts)]
    is_bare = any(re.search(r"(?<!\d)\d[-/., ]", text) for text in alike)
    return [re.sub("%([dm])", r"%-\1", layout) for layout in best] if is_bare else best
