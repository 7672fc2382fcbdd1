"""Numbers and dates as spreadsheets show them, such as 1,234.5, 24%, ($7) and 3/6/2024."""

import re
from collections.abc import Collection
from decimal import Decimal
from importlib import import_module
from itertools import pairwise
from typing import Any

# Those of Excel in its usual languages, of Google Sheets and of LibreOffice; and a cell too narrow.
SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?((DIV|DEEL)/0|VAL(UE|EUR|ORE?)|WERT|WAARDE|R[EI]F|BEZUG|VERW|N[AO]ME|NAAM|NOM(BRE)?|NUM"
    r"|NÚM|ZAHL|GETAL|NUL[LO]?|SPILL|CALC|FIELD|ERROR)[!?]|#N(V|/[ABD])|#{5,}|Err:5\d\d"
)
# Dates whose years have two digits end in this year or in the century before it.
LATEST_YEAR = 2049
# No number is longer, and so no pattern need be tried on a long text.
MAX_NUMBER_LENGTH = 400
_CODES = "USD|EUR|GBP|CHF|JPY|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
_CURRENCY = rf"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺]|{_CODES}|kr\.?|Rs\.?|zł|Kč)"
UNIT = re.compile(f"%|{_CURRENCY}")
# For each decimal mark, a pattern of what stands before a number, its digits, and what follows.
NUMBERS = {
    mark: re.compile(
        rf"([(+−-]?(?:{_CURRENCY} *)?[(−-]?)((?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:{lakhs}"
        rf"[{other} \u2009\u202f'’]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][+-]?\d{{1,3}})?)"
        rf"(\)?(?: *%| *{_CURRENCY})?[)-]?)"
    )
    for mark, other, lakhs in [(".", ",", r"(?:,\d\d)*"), (",", ".", "")]
}


def number(text: str, decimal: str) -> float | None:
    """Parse a number with this decimal mark, or return None. An accountant's "$ -" is zero."""
    if len(text) > MAX_NUMBER_LENGTH:
        return None
    if text.removeprefix("-").replace(decimal, "", 1).isdecimal():
        return float(text.replace(decimal, "."))
    if not (found := NUMBERS[decimal].fullmatch(text)):
        return 0.0 if re.fullmatch(f"{_CURRENCY} *-|- *{_CURRENCY}", text) else None
    signs = re.sub("[^-−()]", "", found[1] + found[3])
    digits = re.sub(rf"[^\deE+\-{decimal}]", "", found[2]).replace(decimal, ".")
    size = float(Decimal(digits) / 100 if "%" in text else digits)
    return {"": size, "-": -size, "−": -size, "()": -size}.get(signs)


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return number(text, ".") is not None or number(text, ",") is not None


def is_ambiguous(text: str) -> bool:
    """Whether the number depends on the decimal mark, as 1,234 does."""
    return not text.isdecimal() and len({number(text, mark) for mark in NUMBERS} - {None}) > 1


def decimal_mark(texts: Collection[str]) -> str | None:
    """The decimal mark that makes most of a column numbers, or None if neither does better."""
    counts = {mark: sum(map(bool, map(NUMBERS[mark].fullmatch, texts))) for mark in NUMBERS}
    best = max(counts, key=counts.__getitem__)
    return best if counts["."] != counts[","] and 2 * counts[best] > len(texts) else None


def mark_by_scale(texts: Collection[str], scale: float) -> str:
    """The two readings of 1,234 are a thousand times apart, so a column's scale speaks for one."""
    sizes = {m: sorted(abs(number(x, m) or 0) for x in texts)[len(texts) // 2] for m in NUMBERS}
    return min(sizes, key=lambda mark: max(sizes[mark] / scale, scale / sizes[mark]))


def parse_dates(texts: Collection[str], layout: str, middle_year: int | None = None) -> Any:
    """NaT stands for a text that does not fit. In ``layout``, %-d has no leading zero.

    A year of two digits is put within 50 years of ``middle_year``. By default, that is the one
    which brings these dates closest together.
    """
    pandas = import_module("pandas")
    days = pandas.to_datetime(list(texts), format=layout.replace("%-", "%"), errors="coerce")
    if "%y" not in layout or days.isna().all():
        return days
    first = (middle_year - 49) if middle_year else _first_year(days.dropna().year)
    shifts = (days.year - first) % 100 + first - days.year
    for shift in set(shifts.dropna()) - {0}:
        days = days.where(shifts != shift, days + pandas.DateOffset(years=int(shift)))
    return days


def _first_year(years: Collection[int]) -> int:
    """Of the century that holds these years with the least spread, and centres them."""
    digits = sorted({int(year) % 100 for year in years})
    gaps = {last: (after - last - 1) % 100 for last, after in pairwise([*digits, digits[0]])}
    last = max(gaps, key=gaps.__getitem__)
    last_year = (last - LATEST_YEAR - 1) % 100 + LATEST_YEAR - 99
    return last_year + gaps[last] // 2 - 99
