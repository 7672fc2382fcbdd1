"""What one column of a table is to the model, and the rules that find that out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data.cells import MISSING, Series
from rbmkit.data.encoding import Encoding
from rbmkit.data.table import Extent

UNSEEN = -2
# Whole numbers of up to this many values, each seen twice on average, are taken for categories.
MAX_CODES = 12
MAX_CATEGORIES = 10_000
# From this many values on, a column that seldom repeats one is taken for an identifier.
LEAST_IDENTIFIERS = 20
# Beyond this many spreads from its centre, a value's square would overflow in the kernels.
MAX_SPREADS = 1e12


@dataclass(frozen=True)
class Column:
    """A discrete column has ``labels``, or an ``encoding`` that makes bits of numbers.

    A Gaussian one is seen less its ``center``, over its ``spread``.
    """

    kind: str
    labels: tuple[Any, ...] = ()
    is_declared: bool = False
    encoding: Encoding | None = None
    center: float = 0.0
    spread: float = 1.0

    @property
    def n_units(self) -> int:
        return len(self.labels) if self.kind == "categorical" else 1

    def levels(self, series: Series, unknown_as_missing: bool) -> Indices:
        """Each cell's place in ``labels``. A file keeps unusual labels as their text."""
        found, places = series.distinct
        known = {label: level for level, label in enumerate(self.labels)}
        levels = [known.get(label, known.get(str(label), UNSEEN)) for label in found]
        if UNSEEN in levels:
            shown = ", ".join(map(repr, self.labels[:6])) + ", ..." * (len(self.labels) > 6)
            fact = (
                f"{series.title} has the value {found[levels.index(UNSEEN)]!r}, which the model "
                f"was not fitted on. It knows {shown}."
            )
            if not unknown_as_missing:
                raise ValueError(
                    f"{fact} Replace the value by NaN; or fit again, with all values declared in a "
                    "categorical type, or with this column as 'gaussian' if it is a quantity."
                )
            warn(f"{fact} Such cells are treated as missing.")
        return np.asarray(np.array([*levels, MISSING])[places])

    def numbers(self, series: Series) -> Floats:
        values = series.numbers()
        if self.encoding:
            self.encoding.check(Extent.of(values), series.title)
            return self.encoding.probabilities(values)
        values = (values - self.center) / self.spread
        if (abs(values) > MAX_SPREADS).any():
            raise ValueError(
                f"{series.title} has a value in row {np.nanargmax(abs(values))} that is far out of "
                "scale. Correct it, or replace it by NaN."
            )
        return values

    def values(self, codes: Floats) -> NDArray[Any]:
        """The user's own values, for levels, bits or standardised numbers."""
        if self.kind == "gaussian":
            return self.center + self.spread * codes.astype(np.float64)
        if self.encoding:
            return self.encoding.decode(codes)
        is_uniform = set(map(type, self.labels)) in ({bool}, {int}, {float})
        labels = np.array(self.labels) if is_uniform else np.fromiter(self.labels, object)
        return np.asarray(labels[codes.astype(np.intp)])


def empty_column(title: str) -> ValueError:
    return ValueError(f"{title} is empty: every cell is missing. Drop the column.")


def learn(series: Series, kind: str, binarize: float | str) -> Column:
    labels, places = series.distinct
    if not labels:
        raise empty_column(series.title)
    if series.is_numeric:
        series.numbers()
    n_cells, is_guess = np.count_nonzero(places != MISSING), kind == "auto"
    labels = list(series.declared or labels)
    if is_guess:
        kind = _guess(series, labels, int(n_cells), binarize)
    if kind == "gaussian":
        return _gaussian(series)
    if kind == "bernoulli" and len(labels) > 2:
        extent = Extent.of(_numbers_for_bits(series, labels))
        return Column(kind, encoding=Encoding.learn(extent, binarize, series.title))
    if kind == "bernoulli" and labels in ([0], [1]):
        labels = [type(labels[0])(bit) for bit in (0, 1)]
    if len(labels) > 2:
        _check_categories(series, int(n_cells), is_guess)
    is_bit = kind == "bernoulli" and len(labels) == 2
    return Column(kind if is_bit else "categorical", tuple(labels), series.declared is not None)


def _guess(series: Series, labels: list[Any], n_cells: int, binarize: float | str) -> str:
    if len(labels) <= 2:
        return "bernoulli"
    if series.declared or not series.is_numeric:
        return "categorical"
    if not isinstance(binarize, str):
        return "bernoulli"
    if not all(isinstance(label, int) for label in labels):
        return "gaussian"
    if len(labels) == n_cells >= 2 * LEAST_IDENTIFIERS and labels[-1] - labels[0] < 2 * n_cells:
        warn(
            f"{series.title} looks like an identifier: it numbers the rows. It is modelled as a "
            "quantity. Drop it, or name its type in visible."
        )
    return "categorical" if len(labels) <= min(MAX_CODES, n_cells / 2) else "gaussian"


def _gaussian(series: Series) -> Column:
    # Sorted, so that the order of the rows cannot change the rounding.
    values = np.sort(series.numbers())
    values = values[~np.isnan(values)]
    if values[0] == values[-1]:
        raise ValueError(
            f"{series.title} is constant, so as a Gaussian it would have no spread. Drop it, or "
            "make it 'categorical' in visible."
        )
    size = abs(values).max()
    center, spread = size * (values / size).mean(), size * (values / size).std()
    return Column("gaussian", center=float(center), spread=float(spread))


def _numbers_for_bits(series: Series, labels: list[Any]) -> Floats:
    if not series.is_numeric:
        raise ValueError(
            f"{series.title} has {len(labels)} values, and a Bernoulli column has two. Make it "
            "'categorical' in visible."
        )
    return series.numbers()


def _is_number(label: Any) -> bool:
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def _check_categories(series: Series, n_cells: int, is_guess: bool) -> None:
    labels = series.distinct[0]
    n_labels = len(series.declared or labels)
    words = [label for label in labels if not _is_number(label)]
    if len(set(map(str, labels))) < len(labels):
        warn(f"{series.title} has some values both as numbers and as text. Convert it to one type.")
    if is_guess and not series.declared and MAX_CODES < len(labels) > 4 * len(words):
        raise ValueError(
            f"{series.title} holds numbers as text"
            + (f", beside {words[0]!r}" if words else "")
            + ". Convert it to numbers, with NaN for holes; or make it 'categorical' in visible."
        )
    if n_labels > MAX_CATEGORIES or LEAST_IDENTIFIERS <= len(labels) > n_cells / 2:
        fact = f"{series.title} looks like an identifier: {n_labels:,} values in {n_cells:,} cells."
        if n_labels > MAX_CATEGORIES:
            raise ValueError(f"{fact} Drop it, or pool its values into at most {MAX_CATEGORIES:,}.")
        if is_guess:
            raise ValueError(f"{fact} Drop it, or make it 'categorical' in visible.")
        warn(f"{fact} The model can learn little from it, and new rows will have new values.")
