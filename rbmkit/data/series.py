"""One column of a table, whose values may be numbers, text or missing."""

import unicodedata
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats, Indices

# The code of a missing value, where other values are numbered from 0.
MISSING = -1


def is_missing(value: Any) -> bool:
    """Whether it is None, NaN, or the missing value of pandas or of a masked array."""
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(value, Real | Decimal) and value != value


def parsed_label(label: Any) -> Any:
    """What the spellings of one label have in common: "TRUE" gives True, and "07030" 7030."""
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFC", label).strip()
    for number_type in int, float:
        with suppress(ValueError):
            return number_type(text)
    answers = {"true": True, "false": False, "yes": "yes", "no": "no"}
    return answers.get(text.lower(), text)


def infinity_error(title: str, row: int) -> ValueError:
    return ValueError(
        f"{title} contains infinity in row {row}. Replace it by a number, or by NaN if it is "
        "missing."
    )


@dataclass(frozen=True, eq=False)
class Series:
    """``title`` names the column in messages, and ``declared`` is the categories of its dtype.

    That dtype may say that they are ordered, and ``is_numeric`` that it is one for numbers.
    ``weights`` are those of the rows in training, if they have any.
    """

    title: str
    values: NDArray[Any]
    declared: tuple[Any, ...] | None = None
    is_ordered: bool = False
    is_numeric: bool = False
    weights: Floats | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        is_text = any(part.values.dtype.kind not in "biuf" for part in parts)
        values = np.concatenate([p.values for p in parts], dtype=object if is_text else None)
        return parts[0] if len(parts) == 1 else replace(parts[0], values=values)

    def trained_part(self, min_labels: int) -> Self:
        """The rows whose weight is not zero; or all rows, if those have too few distinct values."""
        if self.weights is None or self.weights.all():
            return self
        is_trained = self.weights > 0
        part = replace(self, values=self.values[is_trained], weights=self.weights[is_trained])
        return part if len(part.labels) >= min_labels else replace(self, weights=None)

    @cached_property
    def factorized(self) -> tuple[list[Any], Indices]:
        """The sorted distinct values, as Python objects, and each cell's index among them."""
        if self.values.dtype.kind in "biuf":
            numbers, codes = np.unique(self.values, return_inverse=True)
            # NaN sorts last. Integers beside a missing value arrive as floats.
            if len(numbers := numbers[numbers == numbers]) and numbers.dtype.kind == "f":
                is_whole = abs(numbers).max() < np.float64(2**53) and not (numbers % 1).any()
                numbers = numbers.astype(np.int64) if is_whole else numbers
            return numbers.tolist(), np.where(codes < len(numbers), codes, MISSING)
        found, codes = self._factorize_objects()
        labels = _sorted_labels([value for value in found if not is_missing(value)])
        order = {label: index for index, label in enumerate(labels)}
        return labels, np.array([MISSING if is_missing(v) else order[v] for v in found])[codes]

    def _factorize_objects(self) -> tuple[list[Any], Indices]:
        cells = self.values.tolist()
        for kind in set(map(type, cells)):
            if not issubclass(kind, Hashable):
                raise TypeError(
                    f"{self.title} holds a {kind.__name__}. Each cell of the argument must be a "
                    "string or a number."
                )
        codes = {value: index for index, value in enumerate(dict.fromkeys(cells))}
        return list(codes), np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells))

    @property
    def labels(self) -> list[Any]:
        return self.factorized[0]

    @cached_property
    def text_labels(self) -> list[Any]:
        """The distinct values that are not numbers."""
        labels = [] if self.values.dtype.kind in "biuf" else self.labels
        return [label for label in labels if not isinstance(label, Real | Decimal)]

    def numbers(self) -> Floats:
        """The values in float64, with NaN for the missing ones. Text and infinity are errors."""
        if self.text_labels:
            raise ValueError(
                f"{self.title} must hold numbers, but has {self.text_labels[0]!r}. Replace that by "
                "a number, or by NaN if it is missing."
            )
        if self.values.dtype.kind in "biuf":
            values = self.values.astype(np.float64)
        else:
            values = np.array([*self.labels, np.nan], np.float64)[self.factorized[1]]
        if np.isinf(values).any():
            raise infinity_error(self.title, int(np.isinf(values).argmax()))
        return values


def _sorted_labels(values: list[Any]) -> list[Any]:
    labels = [value.item() if isinstance(value, np.generic) else value for value in values]
    # Integers beside a missing value arrive as floats.
    if all(isinstance(x, float) and x.is_integer() and abs(x) < 2**53 for x in labels):
        labels = [int(label) for label in labels]
    return sorted(labels, key=lambda x: (0, x) if isinstance(x, Real) else (1, str(x)))
