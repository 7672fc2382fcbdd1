"""Dates, times of day and durations, as objects, ISO 8601 text or digits, in whole units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats

# The units to count in, by their microseconds.
UNITS = {86_400_000_000: "days", 1_000_000: "seconds", 1000: "milliseconds", 1: "microseconds"}
EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
KINDS = ("date", "time", "duration")
DIGIT_LAYOUTS = ("%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
DIGIT_YEARS = range(1850, 2100)

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
_DATE_TEXT = re.compile(rf"{_DATE}([T ]{_TIME}(Z|[+-]\d\d(:?\d\d)?)?)?")
_TIME_TEXT = re.compile(_TIME)
_DURATION_TEXT = re.compile(
    r"(-?)P(?=.*\d)(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)


def parsed(value: Any) -> date | time | timedelta | None:
    """The date, time or duration that a cell holds or spells; or None."""
    if not isinstance(value, str):
        return value if isinstance(value, date | time | timedelta) else None
    try:
        if _DATE_TEXT.fullmatch(value):
            return datetime.fromisoformat(value)
        if _TIME_TEXT.fullmatch(value):
            return time.fromisoformat(value)
        if match := _DURATION_TEXT.fullmatch(value):
            weeks, days, hours, minutes, seconds = (float(x or 0) for x in match.groups()[1:])
            length = timedelta(days, seconds, weeks=weeks, hours=hours, minutes=minutes)
            return -length if match[1] else length
    except (ValueError, OverflowError):
        pass
    return None


def from_digits(number: Any, layout: str) -> datetime | None:
    """The date that a whole number such as 20240306 spells in this layout; or None."""
    try:
        value = datetime.strptime(text := str(int(number)), layout)
    except (TypeError, ValueError):
        return None
    is_exact = value.year in DIGIT_YEARS and value.strftime(layout) == text
    return value if is_exact and number == int(text) else None


def digit_layout(number: Any) -> str:
    """The layout in which a number spells a date, or "" if there is none."""
    return next((layout for layout in DIGIT_LAYOUTS if from_digits(number, layout)), "")


def _kind_of(value: Any) -> str | None:
    types = zip(KINDS, (date, time, timedelta), strict=True)
    return next((kind for kind, own in types if isinstance(value, own)), None)


def _zone_of(value: Any) -> str:
    """The name of a date's time zone; "UTC" if it has no usable name, and "" if it has no zone."""
    if not isinstance(value, datetime) or value.tzinfo is None:
        return ""
    return name if re.fullmatch(r"[\w/+:-]+", name := str(value.tzinfo)) else "UTC"


def _form_of(label: Any) -> str:
    """The cell with every digit made 0, if it is text. Otherwise "date" for a plain date, or ""."""
    if isinstance(label, str):
        return re.sub(r"\d", "0", label)
    return "date" if type(label) is date else ""


@dataclass(frozen=True)
class Clock:
    """Counts a column's values in a ``unit`` of so many microseconds, from 1970 or from midnight.

    Dates with a time ``zone`` are counted on that zone's clocks, so that midnight stays midnight in
    summer. ``form`` says how the column writes its values, as `_form_of` gives it; or, if they
    are whole numbers, it is one of `DIGIT_LAYOUTS`.
    """

    kind: str
    unit: int = 1
    zone: str = ""
    form: str = ""

    @classmethod
    def learn(cls, labels: Sequence[Any], layout: str = "") -> Self | None:
        """None unless all the labels are times of one kind. Whole numbers need their ``layout``."""
        if layout:
            clock = cls.learn([from_digits(label, layout) for label in labels])
            return clock and replace(clock, form=layout)
        if not (kind := _kind_of(first := parsed(labels[0]))):
            return None
        values = [parsed(label) for label in labels]
        zone = _zone_of(first)
        if any(_kind_of(x) != kind or bool(_zone_of(x)) != bool(zone) for x in values):
            return None
        clock = cls(kind, 1, zone).written_like(labels)
        counts = np.array([clock._microseconds(value) for value in values])
        return replace(clock, unit=next(unit for unit in UNITS if not (counts % unit).any()))

    @property
    def writes_numbers(self) -> bool:
        return self.form in DIGIT_LAYOUTS

    def written_like(self, labels: Sequence[Any]) -> Self:
        """The longest form among the labels loses no digits."""
        if self.writes_numbers and not any(map(parsed, labels)):
            return self
        return replace(self, form=max(map(_form_of, labels), key=len, default=self.form))

    def _microseconds(self, value: Any) -> int:
        if isinstance(value, time):
            value = datetime.combine(EPOCH, value, None)
        elif isinstance(value, date) and not isinstance(value, datetime):
            value = datetime.combine(value, time())
        elif self.zone:
            value = import_module("pandas").Timestamp(value).tz_convert(self.zone).tz_localize(None)
        return int((value if isinstance(value, timedelta) else value - EPOCH) // MICROSECOND)

    def count(self, labels: Sequence[Any], title: str) -> list[float]:
        values = [parsed(label) for label in labels]
        if self.writes_numbers:
            values = [
                x or from_digits(label, self.form) for x, label in zip(values, labels, strict=True)
            ]
        for label, value in zip(labels, values, strict=True):
            if _kind_of(value) != self.kind or bool(_zone_of(value)) != bool(self.zone):
                zone = f" with {'a' if self.zone else 'no'} time zone" * (self.kind == "date")
                raise ValueError(
                    f"{title} must hold {self.kind}s{zone}, as it did in fit, but has {label!r}. "
                    "Convert it to that type, or to ISO 8601 text."
                )
        return [self._microseconds(value) / self.unit for value in values]

    def write(self, counts: Floats) -> NDArray[Any]:
        """Objects, text or whole numbers, in the column's own form."""
        distinct, inverse = np.unique(counts, return_inverse=True)
        values = map(self._in_form, map(self.time_at, distinct.tolist()))
        return np.fromiter(values, np.int64 if self.writes_numbers else object)[inverse]

    def time_at(self, count: float) -> Any:
        elapsed = MICROSECOND * round(count * self.unit)
        if self.kind != "date":
            return elapsed if self.kind == "duration" else (EPOCH + elapsed).time()
        if not self.zone:
            return EPOCH + elapsed
        stamp = import_module("pandas").Timestamp(EPOCH + elapsed)
        return stamp.tz_localize(self.zone, True, "shift_forward").to_pydatetime()

    def _in_form(self, value: Any) -> Any:
        form = self.form
        if form in ("", "date"):
            return value.date() if form else value
        if self.writes_numbers:
            return int(value.strftime(form))
        if isinstance(value, timedelta):
            return _duration_text(value)
        if form == "0000-00-00":
            return value.date().isoformat()
        clock = re.search(r"00:00(:00(\.0+)?)?", form)
        digits = {5: "minutes", 8: "seconds", 12: "milliseconds"}.get(len(clock[0]) if clock else 0)
        if isinstance(value, time):
            return value.isoformat(digits or "microseconds")
        value = value.astimezone(UTC) if form.endswith("Z") else value
        text = value.isoformat(" " if " " in form else "T", digits or "microseconds")
        return text.replace("+00:00", "Z") if form.endswith("Z") else text


def _duration_text(length: timedelta) -> str:
    sign = "-" * (length < timedelta())
    length = abs(length)
    hours, minutes = divmod(length.seconds // 60, 60)
    seconds = f"{length.seconds % 60}.{length.microseconds:06}".rstrip("0").rstrip(".")
    parts = zip((hours, minutes, seconds), "HMS", strict=True)
    clock = "".join(f"{count}{letter}" for count, letter in parts if str(count) != "0")
    days = f"{length.days}D" if length.days or not clock else ""
    return f"{sign}P{days}{'T' if clock else ''}{clock}"
