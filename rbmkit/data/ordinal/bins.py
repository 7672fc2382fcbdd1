"""Quantile bins of a column of numbers, and the distribution of a number within its bin.

The bins part the whole line, so that p(x) = p(bin) · p(x | bin) is normalised. A bin has a core,
which spans its training values but for what `hiding` changes, with an exponential density that has
their mean. On either side is a margin, with about the mass of one more row. It reaches halfway to
the next core or, in the outer bins, is a tail that falls as a power of the distance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import exprel

from rbmkit.core.params import Floats, Indices
from rbmkit.data.ordinal import hiding

# A column of n values aims at BINS_SCALE · √n bins, within these bounds. Spikes may add more.
BINS_SCALE = 1.0
N_BINS = (2, 32)
# A value is a spike if it has this share of a bin's rows, and at least so many.
SPIKE_SHARE = 0.4
MIN_SPIKE = 3
# This share of the bins is spaced by value and not by rank, which keeps those in the tails narrow.
VALUE_SHARE = 0.3
MIN_BIN_ROWS = 3
# Up to this many values, each seen this often on average, all get a bin of their own.
MAX_DISTINCT = 32
MIN_REPEATS = 5
MAX_HEAPS = 1000
TAIL_POWER = 2
MAX_TILT = 30.0
# The probability that a whole number is no multiple of the step which all training values share.
OFF_STEP = 1e-3


@dataclass(frozen=True)
class Bins:
    """For each bin: the ends of its core, and the mean and the number of its training values.

    All training values are multiples of ``step``, which is 0 if they have no common precision.
    ``heaps`` are values within the bins that several rows share, such as round salaries.
    """

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    means: tuple[float, ...]
    counts: tuple[int, ...]
    step: float
    heaps: tuple[float, ...] = ()
    heap_counts: tuple[int, ...] = ()

    @classmethod
    def learn(
        cls,
        distinct: Floats,
        counts: Floats,
        step: float,
        max_distinct: int = 0,
        is_shared: Any = True,
    ) -> Self:
        """From sorted values, and the number of rows that each stands for.

        With up to ``max_distinct`` values, each gets a bin however seldom it is seen. Only a
        value that ``is_shared`` by several actual rows, whatever their weights, can be a heap.
        """
        keeps_all = len(distinct) <= max(max_distinct, 1)
        hides = not keeps_all and hiding.has_rare_values(distinct, counts, step)
        values, weights = hiding.without_extremes(distinct, counts) if hides else (distinct, counts)
        has_few = len(values) <= max(min(MAX_DISTINCT, counts.sum() / MIN_REPEATS), 1)
        starts = np.arange(len(values)) if keeps_all or has_few else _starts(values, weights)
        lows = values[starts]
        highs = np.maximum.reduceat(values, starts)
        totals = np.add.reduceat(weights, starts)
        sizes = np.diff(starts, append=len(values))
        above = weights / totals.repeat(sizes) * (values - lows.repeat(sizes))
        means = (lows + np.add.reduceat(above, starts)).clip(lows, highs)
        if hides:
            lows, highs = hiding.hidden_ends(distinct, counts, lows, highs, step)
            means = _rounded_means(means, lows, highs, totals)
        low, high, mean = (tuple(x.tolist()) for x in (lows, highs, means))
        n_rows = tuple(max(round(x), 1) for x in totals.tolist())
        # Top-coding adds rows to the outer values, and must not make heaps of them.
        own_counts = (counts * is_shared)[np.searchsorted(distinct, values)]
        return cls(
            low, high, mean, n_rows, step, *_heaps(values, own_counts * (sizes > 1).repeat(sizes))
        )

    def __len__(self) -> int:
        return len(self.lows)

    @cached_property
    def _cores(self) -> tuple[Floats, Floats]:
        """Where each core begins and ends. A value stands for the step around it."""
        return np.subtract(self.lows, self.step / 2), np.add(self.highs, self.step / 2)

    @cached_property
    def _gaps(self) -> tuple[Floats, Floats]:
        """The widths of the two margins that share each gap. They end between two steps."""
        gaps = self._cores[0][1:] - self._cores[1][:-1]
        if not self.step:
            return gaps / 2, gaps / 2
        n_steps = np.rint(gaps / self.step)
        return (n_steps + 1) // 2 * self.step, n_steps // 2 * self.step

    @cached_property
    def edges(self) -> Floats:
        return np.asarray(self._cores[1][:-1] + self._gaps[0])

    @cached_property
    def _tilts(self) -> Floats:
        """The t for which a density ∝ exp(t·u) on 0 ≤ u ≤ 1 has each core's mean."""
        (starts, ends) = self._cores
        tilts = np.linspace(-MAX_TILT, MAX_TILT, 600)
        places = (self.means - starts) / np.where(ends > starts, ends - starts, 1)
        return np.asarray(np.interp(places, -1 / np.expm1(-tilts) - 1 / tilts, tilts))

    def index(self, values: Floats) -> Indices:
        return np.searchsorted(self.edges, values, side="right")

    @cached_property
    def knots(self) -> Floats:
        """The values between which `positions` interpolates: the means, and the two extremes."""
        return np.array([self.lows[0], *self.means[1:-1], self.highs[-1]][: len(self)])

    def positions(self, values: Floats) -> Floats:
        """Fractional indices, which share each value between the two nearest `knots`.

        The two levels then have that value as their mean. A spike takes no part, because its
        probability must stay that of the one value.
        """
        index = self.index(values)
        places = np.interp(values, self.knots, np.arange(len(self)))
        is_spike = np.equal(self.lows, self.highs)
        below, above = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
        return np.where(is_spike[below] | is_spike[above], index, places)

    def draw(self, index: Indices, uniforms: Floats) -> Floats:
        """Values from the cores of these bins, which are yet to be rounded."""
        starts, ends, tilts = (array[index] for array in (*self._cores, self._tilts))
        tilts = np.where(tilts == 0, 1e-9, tilts)
        values = starts + (ends - starts) * np.log1p(uniforms * np.expm1(tilts)) / tilts
        return np.asarray(values.clip(np.take(self.lows, index), np.take(self.highs, index)))

    def draw_with_heaps(self, index: Indices, uniforms: Floats) -> Floats:
        """As `draw`, but each heap gets its share of its bin."""
        if not self.heaps:
            return self.draw(index, uniforms)
        heaps = np.array(self.heaps)
        heaped = np.bincount(self.index(heaps), self.heap_counts, len(self))
        n_rows = np.maximum(self.counts, heaped)[index]
        ranks = uniforms * n_rows
        before = (heaped.cumsum() - heaped)[index]
        chosen = np.searchsorted(np.cumsum(self.heap_counts), before + ranks, side="right")
        places = (ranks - heaped[index]) / np.maximum(n_rows - heaped[index], 1)
        return np.where(
            places < 0, heaps.take(chosen, mode="clip"), self.draw(index, places.clip(0))
        )

    def share_below(self, values: Floats) -> Floats:
        """The inverse of `draw`: the share of each bin's core that lies below its own value."""
        starts, ends = self._cores
        tilts = np.where(self._tilts == 0, 1e-9, self._tilts)
        places = ((values - starts) / np.where(ends > starts, ends - starts, 1)).clip(0, 1)
        return np.where(ends > starts, np.expm1(tilts * places) / np.expm1(tilts), values > starts)

    def log_within(self, values: Floats, are_whole: bool) -> Floats:
        """log p(value | its bin): a probability if the numbers ``are_whole``, or else a density.

        A spike among numbers with no precision has no width, and gets a probability too.
        """
        if not are_whole:
            return self._log_mean_density(values, 0)
        nearest = np.floor(values / self.step + 0.5) * self.step
        logs = self._log_mean_density(nearest, self.step) + np.log(self.step)
        if self.step == 1:
            return np.asarray(logs)
        shares = np.where(nearest == values, 1 - OFF_STEP, OFF_STEP / (self.step - 1))
        return np.asarray(logs + np.log(shares))

    def _log_mean_density(self, values: Floats, width: float) -> Floats:
        """The log of the density's mean over a ``width`` around each value."""
        index = self.index(values)
        starts, ends, tilts = (array[index] for array in (*self._cores, self._tilts))
        below = np.r_[np.inf, self._gaps[1]][index]
        above = np.r_[self._gaps[0], np.inf][index]
        margins = np.where(values < starts, below, above)
        n_rows = np.take(self.counts, index)
        total = n_rows + _margin_rows(below) + _margin_rows(above)
        spans = np.where(ends > starts, ends - starts, 1)
        outside = starts - values
        outside = np.maximum(outside, values - ends)
        places = ((values - starts - width / 2) / spans).clip(0, 1)
        core = tilts * places + np.log(n_rows * exprel(tilts * width / spans) / exprel(tilts))
        core = np.where(ends > starts, core - np.log(spans), np.log(n_rows))
        tail = self._log_tail(np.maximum(outside - width / 2, 0), width, index)
        with np.errstate(divide="ignore"):
            margin = np.where(np.isinf(margins), tail, -np.log(2 * margins))
        return np.asarray(np.where(outside > 0, margin, core) - np.log(total))

    def _log_tail(self, distances: Floats, width: float, index: Indices) -> Floats:
        """The same for the Lomax distribution, P(beyond d) = (1 + d / scale)^−TAIL_POWER."""
        # The scale is the distance from the outer end to the neighbouring bin's mean.
        inner = np.take(self.means, np.where(index == 0, 1, -2), mode="wrap")
        ends = np.where(index == 0, self._cores[0][0], self._cores[1][-1])
        scales = np.where(inner == ends, 1, abs(inner - ends))
        log_beyond = TAIL_POWER * (np.log(scales) - np.log(scales + distances))
        if not width:
            return np.asarray(log_beyond + np.log(TAIL_POWER) - np.log(scales + distances))
        share = -np.expm1(-TAIL_POWER * np.log1p(width / (scales + distances)))
        return np.asarray(log_beyond + np.log(share / width))


def _heaps(values: Floats, counts: Floats) -> tuple[tuple[float, ...], tuple[int, ...]]:
    common = np.sort(np.argsort(-counts, kind="stable")[:MAX_HEAPS])
    common = common[counts[common] >= hiding.MIN_SHARING]
    return tuple(values[common].tolist()), tuple(map(int, counts[common]))


def _rounded_means(means: Floats, lows: Floats, highs: Floats, n_rows: Floats) -> Floats:
    """An exact mean would give away a lone value among known ones."""
    places = (means - lows) / np.where(highs > lows, highs - lows, 1)
    places = np.where(n_rows < hiding.MIN_SHARING, 0.5, [float(f"{x:.2g}") for x in places])
    return np.asarray((lows + places * (highs - lows)).clip(lows, highs))


def _margin_rows(widths: Floats) -> Floats:
    """A tail has the mass of one row, and two margins share that of one in their gap."""
    return np.where(np.isinf(widths), 1, 0.5 * (widths > 0))


def _starts(distinct: Floats, counts: Floats) -> Indices:
    """The index of the first distinct value of each bin."""
    n_rows = counts.sum()
    n_bins = np.clip(round(BINS_SCALE * n_rows**0.5), *N_BINS)
    is_spike = counts >= max(SPIKE_SHARE * n_rows / n_bins, MIN_SPIKE)
    ranks = (counts.cumsum() - counts / 2) / n_rows
    lengths = (distinct / 2 - distinct[0] / 2) / (distinct[-1] / 2 - distinct[0] / 2)
    places = (1 - VALUE_SHARE) * ranks + VALUE_SHARE * lengths
    groups = np.minimum(places * n_bins, n_bins - 1).astype(int)
    before = counts.cumsum() - counts
    is_forced = is_spike | np.r_[True, is_spike[:-1]]
    # A cut is kept only if it leaves enough rows on both sides, as far as the next spike.
    forced = np.flatnonzero(is_forced)
    limits = np.r_[before[forced], n_rows]
    starts = [0]
    for start in np.flatnonzero(is_forced[1:] | (np.diff(groups) > 0)) + 1:
        n_before = before[start] - before[starts[-1]]
        n_after = limits[np.searchsorted(forced, start)] - before[start]
        if is_forced[start] or min(n_before, n_after) >= MIN_BIN_ROWS:
            starts.append(int(start))
    return np.array(starts)
