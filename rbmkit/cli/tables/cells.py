"""What the text of a cell means as a Boolean, a number or a date, and how to write those back."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.io.notation import NUMBERS, is_number, parse_dates

BOOLEANS = {"no": 0, "yes": 1, "false": 0, "true": 1, "n": 0, "y": 1, "f": 0, "t": 1}
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:.*)?|\d\d:\d\d(:[\d.]+)?")
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# The layouts of a date up to its year, which may have two digits; and those that need four.
_ORDERS = "%m/%d/|%d/%m/|%m-%d-|%d-%m-|%d.%m.|%d. %m. |%d-%b-|%d-%B-|%d/%b/|%d%b|%d %b |%d %B "
_ORDERS += "|%b %d, |%B %d, |%b %d |%B %d |%A, %B %d, |%a, %d %b "
_DAYS = [*map("".join, product(_ORDERS.split("|"), ["%y", "%Y"]))]
_DAYS += ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%b %Y", "%B %Y", "%Y-%m", "%m/%Y"]
_LIKE_A_DATE = re.compile(
    r"\d[-/.] ?\d+[-/.] ?\d|(?i:[a-z]{3}[-/ ]?\d+(, | |\d))|^(19|20)\d\d-[01]\d$|/(19|20)\d\d$"
)
MAX_DATE = 60
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"


def normalize(cell: str) -> str:
    """Normalise a cell's accents and spaces, and undo `escaped`."""
    return unescaped(unicodedata.normalize("NFC", cell).replace("\u00a0", " ").strip())


def escaped(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    is_formula = text.startswith(_FORMULA_STARTS) and text.strip("+-") and not is_number(text)
    return f"'{text}" if is_formula else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text


def text_of(value: Any, decimal: str = ".") -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, timedelta):
        return str(pd.Timedelta(value).isoformat())
    return str(value).removesuffix(" 00:00:00")


def csv_text(value: Any) -> str:
    return escaped(value) if isinstance(value, str) else text_of(value)


def rows_of(frame: pd.DataFrame, has_header: bool) -> Iterator[Any]:
    """Each row's values. Those in float32 keep that type, and with it their short spelling."""
    columns = (c.to_numpy(None if c.dtype == np.float32 else object) for _, c in frame.items())
    return chain([frame.columns] * has_header, zip(*columns, strict=True))


def plain_numbers(texts: Collection[str]) -> dict[str, Any]:
    """The values of those texts that a program would write for a number, and for nothing else."""
    values = {x: float(x) if "." in x else int(x) for x in texts if _PLAIN_NUMBER.fullmatch(x)}
    return {text: value for text, value in values.items() if str(value) == text}


def is_exact(text: str, value: Any) -> bool:
    """Whether a number or a date has all that its text says. 007, +44 and 2E3 say more."""
    if not isinstance(value, int | float):
        return isinstance(value, pd.Timestamp)
    digits = re.sub(r"(?<=\d)[eE].*|\D", "", text).strip("0")
    kept = str(value) if isinstance(value, int) else f"{value:.{max(len(digits) - 1, 0)}e}"
    is_code = re.match(r"-?0\d|\+|\d+[eE]\d", text)
    return re.sub(r"e.*|\D", "", kept).strip("0") == digits and not is_code


def in_style_of(texts: Collection[str], decimal: str) -> Callable[[float], str] | None:
    """A function that gives a number the marks that these have, or None if they have none."""
    parts = [found.groups() for found in map(NUMBERS[decimal].fullmatch, texts) if found]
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
    words = {text.lower() for text in texts}
    first = next(iter(texts), "")
    for no, yes in ("no", "yes"), ("false", "true"):
        if words <= {no, yes, no[0], yes[0]} and (words & {no, yes} or len(words) > 1):
            case = str.upper if first.isupper() else str.title if first.istitle() else str.lower
            spelled = {BOOLEANS[text.lower()]: text for text in reversed(list(texts))}
            return [spelled.get(0, case(no)), spelled.get(1, case(yes))]
    return None


def date_text(value: Any, layout: str) -> str:
    day = pd.Timestamp(value)
    return str(day.strftime(layout.replace("%-d", str(day.day)).replace("%-m", str(day.month))))


def date_layouts(texts: Collection[str]) -> list[str]:
    """The layouts under which the most texts are dates, if that is over half of them."""
    alike = [text for text in texts if len(text) < MAX_DATE and _LIKE_A_DATE.search(text)]
    layouts = map("".join, product(_DAYS, _TIMES)) if 2 * len(alike) > len(texts) else []
    layouts = [layout for layout in layouts if parse_dates(alike[:9], layout).notna().any()]
    counts = {layout: parse_dates(alike, layout).notna().sum() for layout in layouts}
    best = [x for x, n in counts.items() if n == max(counts.values()) and 2 * n > len(texts)]
    is_bare = any(re.search(r"(?<!\d)\d[-/., ]", text) for text in alike)
    return [re.sub("%([dm])", r"%-\1", layout) for layout in best] if is_bare else best
