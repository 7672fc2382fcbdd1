"""Column encoders, which map a column's values to codes and back.

A code is the index of a label, a probability or a standardised number, or NaN for a missing value.
"""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.params import Floats
from rbmkit.data.encoding import Encoding, Extent
from rbmkit.data.series import MISSING, Series, parsed_label
from rbmkit.units.ordinal import Levels

# The code of a label that was not seen in fit.
UNKNOWN = -2
# Whole numbers of up to this many values, each seen twice on average, are listed as categories.
MAX_CODES = 12
MAX_CATEGORIES = 10_000
# From this many values on, a column that seldom repeats one is taken for an identifier.
MIN_IDENTIFIERS = 20
# The square of a larger standardised value would overflow in the kernels.
MAX_STANDARD_SCORE = 1e12
SHOWN_LABELS = 8
# The label of a box that is not ticked.
BLANK = ""


class Column(ABC):
    """``kind`` names the column's type. The units of an ordinal one are categorical."""

    kind: str
    labels: tuple[Any, ...] = ()
    is_declared = is_continuous = False
    encoding: Encoding | None = None

    @property
    def n_units(self) -> int:
        return 1 if self.kind in ("bernoulli", "gaussian") else len(self.labels)

    @property
    def categories(self) -> tuple[Any, ...]:
        """The values that the user sees as this column's categories."""
        return self.labels

    @property
    def is_tick_box(self) -> bool:
        """Whether it has one label beside a blank. In a file, its empty cells are answers."""
        return len(self.labels) == 2 and self.labels[0] == BLANK

    @property
    def levels(self) -> Levels | None:
        """The order of its units, if they have one."""
        return Levels(range(self.n_units), [1] * self.n_units) if self.kind == "ordinal" else None

    @property
    def outcome(self) -> object:
        """What its score measures. Scores can be compared only if this is the same."""
        return "density" if self.is_continuous else "probability"

    @abstractmethod
    def encode(self, series: Series, unknown_as_missing: bool = False) -> NDArray[Any]: ...

    @abstractmethod
    def decode(self, codes: Floats) -> NDArray[Any]: ...

    @abstractmethod
    def describe(self) -> str: ...


@dataclass(frozen=True)
class LabelColumn(Column):
    """Categories, or the labels for off and on. ``is_declared`` if its dtype listed them.

    A constant Bernoulli column may have only one label, which is then what both states decode to.
    """

    kind: str
    labels: tuple[Any, ...] = ()
    is_declared: bool = False

    def encode(self, series: Series, unknown_as_missing: bool = False) -> NDArray[Any]:
        """Small integers, which are `MISSING` or `UNKNOWN` where other encoders give NaN."""
        found, codes = series.factorized
        known = {label: level for level, label in enumerate(self.labels)}
        # A model file keeps a label that JSON has no type for as its text.
        levels = [known.get(label, known.get(str(label), UNKNOWN)) for label in found]
        if UNKNOWN in levels:
            # A model keeps a file's own spelling, such as 07030, which pandas reads as a number.
            counts = Counter(parsed := list(map(parsed_label, self.labels)))
            alike = {x: level for level, x in enumerate(parsed) if counts[x] == 1}
            pairs = zip(found, levels, strict=True)
            levels = [alike.get(parsed_label(x), k) if k == UNKNOWN else k for x, k in pairs]
        if UNKNOWN in levels and not unknown_as_missing:
            fact = self.describe_unknown(series, found[levels.index(UNKNOWN)])
            raise ValueError(
                f"{fact} Use one of those, or "
                "NaN; or fit again, with all values declared in a categorical type, or with this "
                "column as 'ordinal' if it is a quantity."
            )
        return np.array([*levels, MISSING], np.min_scalar_type(-1 - len(self.labels)))[codes]

    def describe_unknown(self, series: Series, label: Any) -> str:
        shown = ", ".join(map(repr, self.labels[:6])) + ", ..." * (len(self.labels) > 6)
        return (
            f"{series.title} has the value {label!r}, which the model was not fitted on. It knows "
            f"{shown}."
        )

    def decode(self, codes: Floats) -> NDArray[Any]:
        is_uniform = set(map(type, self.labels)) in ({bool}, {int}, {float})
        labels = np.array(self.labels) if is_uniform else np.fromiter(self.labels, object)
        return np.asarray(labels.take(codes.astype(np.intp), mode="clip"))

    def describe(self) -> str:
        more = f" and {n} more" if (n := len(self.labels) - SHOWN_LABELS) > 0 else ""
        return " | ".join(str(label) or "(blank)" for label in self.labels[:SHOWN_LABELS]) + more


@dataclass(frozen=True)
class ProbabilityColumn(Column):
    """Numbers that an `Encoding` maps to the probability of one Bernoulli unit."""

    encoding: Encoding
    kind = "bernoulli"

    def encode(self, series: Series, unknown_as_missing: bool = False) -> Floats:
        self.encoding.check(Extent.of(values := series.numbers()), series.title)
        return self.encoding.probabilities(values)

    def decode(self, codes: Floats) -> NDArray[Any]:
        return self.encoding.decode(codes)

    def describe(self) -> str:
        if self.encoding.cut is not None:
            return f"on above {self.encoding.cut:g}"
        return f"{self.encoding.off:g} as off and {self.encoding.on:g} as on"


@dataclass(frozen=True)
class GaussianColumn(Column):
    """Numbers that are standardised by the training data's mean and standard deviation."""

    center: float
    std: float
    kind = "gaussian"
    is_continuous = True

    @classmethod
    def learn(cls, series: Series) -> "GaussianColumn":
        # Sort them, so that the order of the rows cannot change the rounding.
        values = np.sort(series.numbers())
        values = values[~np.isnan(values)]
        if values[0] == values[-1]:
            raise ValueError(
                f"{series.title} is constant, so as a Gaussian it would have no variance. Drop it, "
                "or make it 'categorical' in visible."
            )
        size = abs(values).max()
        return cls(float(size * (values / size).mean()), float(size * (values / size).std()))

    def encode(self, series: Series, unknown_as_missing: bool = False) -> Floats:
        values = (series.numbers() - self.center) / self.std
        if (abs(values) > MAX_STANDARD_SCORE).any():
            raise ValueError(
                f"{series.title} has a value in row {np.nanargmax(abs(values))} that is far out of "
                "scale. Correct it, or replace it by NaN."
            )
        return values

    def decode(self, codes: Floats) -> NDArray[Any]:
        return self.center + self.std * codes.astype(np.float64)

    def describe(self) -> str:
        return f"mean {self.center:.4g}, standard deviation {self.std:.4g}"


@dataclass(frozen=True)
class EmptyColumn(Column):
    """A column in which an imputer saw no value. Its one unit is always on, and tells nothing."""

    is_numeric: bool
    kind = "categorical"

    @property
    def n_units(self) -> int:
        return 1

    def encode(self, series: Series, unknown_as_missing: bool = False) -> NDArray[Any]:
        return np.where((series.factorized[1] == MISSING) & self.is_numeric, np.nan, 1)

    def decode(self, codes: Floats) -> NDArray[Any]:
        return np.zeros(len(codes), np.int64) if self.is_numeric else np.full(len(codes), None)

    def describe(self) -> str:
        return "empty"
