"""The encoder of an ordinal column. Its code is the number, or a count of days or seconds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import frexp
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices
from rbmkit.data.columns import MAX_CODES, Column, LabelColumn
from rbmkit.data.ordinal.bins import Bins
from rbmkit.data.ordinal.hiding import MIN_SHARING, are_absurd, has_rare_values
from rbmkit.data.ordinal.times import UNITS, Clock
from rbmkit.data.series import MISSING, Series
from rbmkit.units.ordinal import Levels

# Numbers have a precision if, written without the point, they stay below this. Beyond it every
# float would seem to have one.
MAX_DIGITS = {np.dtype(np.float32): 2.0**22, np.dtype(np.float64): 2.0**44}
# Whole numbers, and the halves between them, are exact in float64 up to this many bits.
EXACT_BITS = 51
MAX_DECIMALS = 22
# The differences and sums of a few numbers below this cannot overflow.
MAX_MAGNITUDE = 1e300
N_NODES = 16
ROUNDING = 1e-9


@dataclass(frozen=True)
class OrdinalColumn(Column):
    """Numbers, or the times of a ``clock``, with one unit for each of their ``bins``.

    Attributes
    ----------
    decimals : int or None
        The digits after the point: 0 for whole numbers, and None if there is no such precision.
    mean_log_within : float
        The mean of `log_within` over the training values.
    origin : int
        What is subtracted from integers that are too large for float64.
    is_ordered : bool
        False for integers that were found to be codes. Their levels share nothing.
    lists_values : bool
        Whether they are a few integers, each of which has its own column in ``impute_proba``.
    """

    bins: Bins
    decimals: int | None
    mean_log_within: float = 0.0
    origin: int = 0
    clock: Clock | None = None
    is_ordered: bool = True
    lists_values: bool = False

    @classmethod
    def learn(cls, series: Series, clock: Clock | None = None, is_ordered: bool = True) -> Self:
        labels = series.labels
        are_integers = not clock and all(isinstance(label, int) for label in labels)
        is_huge = are_integers and max(-labels[0], labels[-1]) >= 2**EXACT_BITS
        origin = labels[0] if is_huge else 0
        values = _numbers(series, clock, origin)
        is_seen = ~np.isnan(values)
        decimals, step, values = _precision(
            values[is_seen], series.values.dtype, are_integers or bool(clock)
        )
        distinct, inverse = np.unique(values, return_inverse=True)
        counts = np.bincount(inverse, _repeats(series)[is_seen]).astype(np.float64)
        if is_ordered and (is_absurd := are_absurd(distinct, counts)).any():
            _warn_of_absurd(
                series, np.flatnonzero(is_seen)[is_absurd[inverse]], values[is_absurd[inverse]]
            )
        lists_values = are_integers and len(labels) <= min(MAX_CODES, float(counts.sum()) / 2)
        # A lone large number among a few others is no scale to list, and is to be hidden.
        lists_values &= not (is_ordered and has_rare_values(distinct, counts, step))
        n_own_bins = len(labels) if lists_values or not is_ordered else 0
        bins = Bins.learn(distinct, counts, step, n_own_bins, np.bincount(inverse) >= MIN_SHARING)
        lists_values &= len(bins) == len(labels)
        mean = float(np.average(bins.log_within(distinct, decimals == 0), weights=counts))
        return cls(bins, decimals, mean, origin, clock, is_ordered, lists_values)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "ordinal" if self.is_ordered else "categorical"

    @property
    def n_units(self) -> int:
        return len(self.bins)

    @property
    def center(self) -> float:
        """The mean of the training values, or NaN if they are times or few enough to be listed."""
        if self.clock or self.lists_values:
            return np.nan
        return float(np.average(self.bins.means, weights=self.bins.counts) + self.origin)

    @property
    def categories(self) -> tuple[Any, ...]:
        return tuple(self.decode(np.array(self.bins.lows)).tolist()) if self.lists_values else ()

    @property
    def levels(self) -> Levels:
        wide = np.flatnonzero(np.less(self.bins.lows, self.bins.highs)).tolist()
        return Levels(self.bins.means, self.bins.counts, self.is_ordered, wide)

    @property
    def outcome(self) -> object:
        if self.clock:
            return self.clock.unit
        lows = self.bins.lows
        highs = self.bins.highs
        points = [x for x, y in zip(lows, highs, strict=True) if x == y and not self.bins.step]
        return points or ("probability" if self.decimals == 0 else "density")

    def encode(self, series: Series, unknown_as_missing: bool = False) -> Floats:
        return _numbers(series, self.clock, self.origin)

    def index(self, numbers: Floats) -> NDArray[Any]:
        return np.where(np.isnan(numbers), MISSING, self.bins.index(numbers))

    def positions(self, numbers: Floats) -> Floats:
        """Fractional levels, or NaN. Codes have no neighbours to share a value with."""
        known = np.nan_to_num(numbers)
        places = self.bins.positions(known) if self.is_ordered else self.bins.index(known)
        return np.where(np.isnan(numbers), np.nan, places)

    def log_within(self, numbers: Floats, title: str) -> Floats:
        """log p(a value | its bin), and 0 for a missing value."""
        logs = np.zeros(len(numbers))
        is_seen = ~np.isnan(numbers)
        if self.decimals == 0 and (numbers[is_seen] % 1).any():
            whole = UNITS[self.clock.unit] if self.clock else "numbers"
            warn(
                f"{title} held only whole {whole} in fit, so a value between two is scored as the "
                "nearer one. To score it as it is, fit on rows that have such values."
            )
            numbers = np.rint(numbers)
        logs[is_seen] = self.bins.log_within(numbers[is_seen], self.decimals == 0)
        return logs

    @cached_property
    def expected_log_within(self) -> Floats:
        """The mean of `log_within` in each bin."""
        values, _ = self.quantiles(-np.inf, np.inf, N_NODES)
        logs = self.bins.log_within(values, self.decimals == 0)
        return np.asarray(logs.reshape(len(self.bins), N_NODES).mean(axis=1))

    def quantiles(self, low: float, high: float, n_each: int) -> tuple[Floats, Floats]:
        """Legal values that stand for each bin's part of a range, and their shares of that bin."""
        step = self.bins.step
        if step:
            low = np.ceil(low / step - ROUNDING) * step
            high = np.floor(high / step + ROUNDING) * step
        first = self.bins.share_below(np.full(len(self.bins), low - step / 2))
        last = self.bins.share_below(np.full(len(self.bins), np.nextafter(high + step / 2, np.inf)))
        levels = np.flatnonzero(last - first > ROUNDING).repeat(n_each)
        places = np.resize((np.arange(n_each) + 0.5) / n_each, len(levels))
        shares = (last - first)[levels]
        values = self.bins.draw(levels, first[levels] + places * shares).clip(low, high)
        return self._at_precision(values), shares / n_each

    def is_possible(self, numbers: Floats) -> NDArray[np.bool_]:
        """Whether each is of the column's kind, and within its own span of its range."""
        low = self.bins.lows[0]
        high = self.bins.highs[-1]
        if self.lists_values or not self.is_ordered:
            return np.isin(numbers, self.bins.lows)
        lowest = max(2 * low - high, 0) if low >= 0 and not self.clock else 2 * low - high
        is_near = (lowest <= numbers) & (numbers <= 2 * high - low)
        return np.asarray(is_near & ((numbers % 1 == 0) | (self.decimals != 0)))

    def _at_precision(self, codes: Floats) -> Floats:
        if self.decimals is None:
            return codes
        return np.asarray(np.round(np.rint(codes / self.bins.step) * self.bins.step, self.decimals))

    def expectation(self, probabilities: Floats, is_interpolated: bool) -> Floats:
        """The mean code, given the probabilities of the levels along the last axis."""
        values = self.bins.knots if is_interpolated else np.array(self.bins.means)
        # Sum the distances from the lowest, or float32 probabilities would blur a large offset.
        totals = np.einsum("...k,k->...", probabilities, values - values[0], dtype=np.float64)
        means = values[0] + totals / probabilities.sum(axis=-1, dtype=np.float64)
        return self.within_range(means)

    def within_range(self, codes: Floats) -> Floats:
        return np.asarray(codes.clip(self.bins.lows[0], self.bins.highs[-1]))

    def decode(self, codes: Floats) -> NDArray[Any]:
        """Legal values: within the training range, and at its precision.

        Of a few values that repeat, it is the nearest, since nothing may lie between them.
        """
        if self.bins.lows == self.bins.highs:
            codes = np.take(self.bins.lows, self.bins.index(codes))
        codes = self._at_precision(codes)
        # Adding zero turns −0 into 0.
        return self.decode_unrounded(self.within_range(codes) + 0.0)

    def decode_unrounded(self, codes: Floats) -> NDArray[Any]:
        if self.clock:
            return self.clock.write(codes)
        if self.decimals != 0 or (codes % 1).any():
            return codes + self.origin
        if not self.origin and abs(codes).max(initial=0) < 2**63:
            return codes.astype(np.int64)
        integers = [int(code) + self.origin for code in codes.tolist()]
        return np.array(integers, np.uint64 if 2**63 <= max(integers, default=0) < 2**64 else None)

    def written_like(self, series: Series) -> Self:
        """To write times as this series does, which may be text though those in fit were not."""
        return replace(self, clock=self.clock.written_like(series.labels)) if self.clock else self

    def texts(self, codes: Sequence[float]) -> list[str]:
        values = self.decode(np.array(codes)).tolist()
        texts = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
        is_daily = self.clock and self.clock.kind == "date" and UNITS[self.clock.unit] == "days"
        return [text[: len("1970-01-01")] for text in texts] if is_daily else texts

    def bin_names(self) -> tuple[str, ...]:
        ends = zip(self.texts(self.bins.lows), self.texts(self.bins.highs), strict=True)
        return tuple(low if low == high else f"{low} to {high}" for low, high in ends)

    def describe(self) -> str:
        if self.lists_values:
            return LabelColumn(self.kind, self.categories).describe()
        span = " to ".join(self.texts([self.bins.lows[0], self.bins.highs[-1]]))
        if not self.is_ordered:
            return f"codes with no order, from {span}"
        # The bins leave out a few extreme values.
        return f"mostly {span}" if self.clock else f"mean {self.center:.4g}, mostly {span}"


def _warn_of_absurd(series: Series, rows: Indices, numbers: Floats) -> None:
    row = rows[abs(numbers).argmax()]
    more = f" and {len(rows) - 1} more like it" * (len(rows) > 1)
    warn(
        f"{series.title} has the outlier {series.values[row]}{more}. The model "
        "follows the bulk of the column. If it is an error or a code, replace it by NaN."
    )


def _repeats(series: Series) -> Floats:
    """How many rows each cell stands for. Whole weights are counts, and others only shares."""
    if (weights := series.weights) is None:
        return np.ones(len(series.values))
    return weights / weights.mean() if (weights % 1).any() else weights


def _numbers(series: Series, clock: Clock | None, origin: int) -> Floats:
    if clock:
        found = clock.count(series.labels, series.title)
    else:
        values = series.numbers()
        if (abs(values) > MAX_MAGNITUDE).any():
            raise ValueError(
                f"{series.title} has a value in row {np.nanargmax(abs(values))} that is far out of "
                "scale. Correct it, or replace it by NaN."
            )
        if not origin:
            return values
        found = [label - origin for label in series.labels]
    return np.array([*found, np.nan], np.float64)[series.factorized[1]]


def _precision(
    values: Floats, dtype: np.dtype[Any], are_whole: bool
) -> tuple[int | None, float, Floats]:
    """The decimals and the largest step that all values share, and the values at that precision."""
    largest = float(abs(values).max())
    if are_whole and largest >= 2**EXACT_BITS:
        step = 2.0 ** (frexp(largest)[1] - EXACT_BITS)
        # A value may have been rounded up on its way to float64, and must not pass the true one.
        return 0, step, np.trunc(np.nextafter(values, 0) / step) * step
    own = np.dtype(np.float32 if dtype == np.float32 else np.float64)
    for decimals in range(MAX_DECIMALS):
        if not are_whole and largest * 10**decimals > MAX_DIGITS[own]:
            break
        digits = np.rint(values * 10.0**decimals)
        if ((rounded := digits / 10.0**decimals).astype(own) == values).all():
            return decimals, max(int(np.gcd.reduce(digits.astype(int))), 1) / 10**decimals, rounded
    return None, 0.0, values
