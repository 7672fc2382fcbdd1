"""Column encoders, which map a column's values to codes and back, and the rules that choose one.

A code is the index of a label, a probability or a standardised number, or NaN for a missing value.
"""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.core.params import Floats
from rbmkit.data.encoding import Encoding, Extent
from rbmkit.data.series import MISSING, Series, parsed_label

# The code of a label that was not seen in fit.
UNKNOWN = -2
# Whole numbers of up to this many values, each seen twice on average, are taken for categories.
MAX_CODES = 12
MAX_CATEGORIES = 10_000
# From this many values on, a column that seldom repeats one is taken for an identifier.
MIN_IDENTIFIERS = 20
# The square of a larger standardised value would overflow in the kernels.
MAX_STANDARD_SCORE = 1e12
SHOWN_LABELS = 8


class Column(ABC):
    """``kind`` names the type of the column's units."""

    kind: str
    labels: tuple[Any, ...] = ()
    is_declared = is_continuous = False
    encoding: Encoding | None = None

    @property
    def n_units(self) -> int:
        return len(self.labels) if self.kind == "categorical" else 1

    @abstractmethod
    def encode(self, series: Series, unknown_as_missing: bool = False) -> NDArray[Any]: ...

    @abstractmethod
    def decode(self, codes: Floats) -> NDArray[Any]: ...

    @abstractmethod
    def describe(self) -> str: ...


@dataclass(frozen=True)
class LabelColumn(Column):
    """Categories, or two labels for off and on. ``is_declared`` if its dtype listed them."""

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
        if UNKNOWN in levels:
            shown = ", ".join(map(repr, self.labels[:6])) + ", ..." * (len(self.labels) > 6)
            fact = (
                f"{series.title} has the value {found[levels.index(UNKNOWN)]!r}, which the model "
                f"was not fitted on. It knows {shown}."
            )
            if not unknown_as_missing:
                raise ValueError(
                    f"{fact} Replace the value by NaN; or fit again, with all values declared in a "
                    "categorical type, or with this column as 'gaussian' if it is a quantity."
                )
            warn(f"{fact} Such cells are treated as missing.")
        return np.array([*levels, MISSING], np.min_scalar_type(-1 - len(self.labels)))[codes]

    def decode(self, codes: Floats) -> NDArray[Any]:
        is_uniform = set(map(type, self.labels)) in ({bool}, {int}, {float})
        labels = np.array(self.labels) if is_uniform else np.fromiter(self.labels, object)
        return np.asarray(labels[codes.astype(np.intp)])

    def describe(self) -> str:
        more = f" and {n} more" if (n := len(self.labels) - SHOWN_LABELS) > 0 else ""
        return " | ".join(map(str, self.labels[:SHOWN_LABELS])) + more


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


def empty_column_error(title: str) -> ValueError:
    return ValueError(f"{title} is empty: every cell is missing. Drop the column.")


def learn_column(series: Series, kind: str, binarize: float | str) -> Column:
    """The encoder for a column of training data, whose type ``kind`` may be "auto"."""
    if not series.labels:
        raise empty_column_error(series.title)
    if not series.text_labels:
        series.numbers()  # This refuses infinity, whatever the type.
    labels, is_guess = list(series.declared or series.labels), kind == "auto"
    n_cells = int(np.count_nonzero(series.factorized[1] != MISSING))
    if is_guess:
        kind = _guess_kind(series, labels, n_cells, binarize)
    if kind == "gaussian":
        return GaussianColumn.learn(series)
    if kind == "bernoulli" and len(labels) > 2:
        if series.text_labels:
            raise ValueError(
                f"{series.title} has {len(labels)} values, and a Bernoulli column has two. Make it "
                "'categorical' in visible."
            )
        extent = Extent.of(series.numbers())
        return ProbabilityColumn(Encoding.learn(extent, binarize, series.title))
    if kind == "bernoulli" and labels in ([0], [1]):
        labels = [type(labels[0])(bit) for bit in (0, 1)]
    if len(labels) > 2:
        _check_categories(series, n_cells, is_guess)
    kind = kind if len(labels) == 2 else "categorical"
    return LabelColumn(kind, tuple(labels), series.declared is not None)


def _guess_kind(series: Series, labels: list[Any], n_cells: int, binarize: float | str) -> str:
    if len(labels) <= 2:
        return "bernoulli"
    if series.declared or series.text_labels:
        return "categorical"
    if not isinstance(binarize, str):
        return "bernoulli"
    if not all(isinstance(label, int) for label in labels):
        return "gaussian"
    if len(labels) == n_cells >= 2 * MIN_IDENTIFIERS and labels[-1] - labels[0] < 2 * n_cells:
        warn(
            f"{series.title} looks like an identifier: it numbers the rows. It is modelled as a "
            "quantity. Drop it, or name its type in visible."
        )
    return "categorical" if len(labels) <= min(MAX_CODES, n_cells / 2) else "gaussian"


def _is_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def _check_categories(series: Series, n_cells: int, is_guess: bool) -> None:
    """Refuse or warn about labels that are more likely numbers or identifiers."""
    labels = series.labels
    n_labels = len(series.declared or labels)
    words = [label for label in labels if not _is_number(label)]
    if len(set(map(str, labels))) < len(labels):
        warn(f"{series.title} has some values both as numbers and as text. Convert it to one type.")
    if is_guess and not series.declared and MAX_CODES < len(labels) > 4 * len(words):
        raise ValueError(
            f"{series.title} holds numbers as text"
            + (f", beside {words[0]!r}" if words else "")
            + ". Convert it to numbers, with NaN for missing values; or "
            "make it 'categorical' in visible."
        )
    if n_labels > MAX_CATEGORIES or MIN_IDENTIFIERS <= len(labels) > n_cells / 2:
        fact = f"{series.title} looks like an identifier: {n_labels:,} values in {n_cells:,} cells."
        if n_labels > MAX_CATEGORIES:
            raise ValueError(f"{fact} Drop it, or pool its values into at most {MAX_CATEGORIES:,}.")
        if is_guess:
            raise ValueError(f"{fact} Drop it, or make it 'categorical' in visible.")
        warn(f"{fact} The model can learn little from it, and new rows will have new values.")
