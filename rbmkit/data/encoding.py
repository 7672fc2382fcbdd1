"""How numbers become the probabilities of Bernoulli units, and how those are mapped back."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.core.params import Floats

# Zeros and ones are taken for a mistake if the model maps them to probabilities closer than this.
MIN_BIT_CONTRAST = 0.1
# A third value mostly turns up in this many cells, which saves looking at the others.
FIRST_CELLS = 1024


@dataclass(frozen=True)
class Extent:
    """The range of some numbers, and whether they all lie at its two ends. NaN does not count."""

    low: float
    high: float
    two_valued: bool

    EMPTY: ClassVar["Extent"]

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Extent":
        if extent := cls.of_complete(values):
            return extent
        values = values[~np.isnan(values)]
        return cls.of(values) if len(values) else cls.EMPTY

    @classmethod
    def of_complete(cls, values: NDArray[Any]) -> "Extent | None":
        """None if any value is NaN."""
        if np.isnan(low := values.min()):
            return None
        high = values.max()
        parts = (values.flat[:FIRST_CELLS], values)
        return cls(float(low), float(high), all(((p == low) | (p == high)).all() for p in parts))

    @property
    def is_bits(self) -> bool:
        return self.two_valued and {self.low, self.high} <= {0, 1}

    def __or__(self, other: "Extent") -> "Extent":
        if self.low > self.high or other.low > other.high:
            return other if self.low > self.high else self
        ends = {self.low, self.high, other.low, other.high}
        return Extent(min(ends), max(ends), self.two_valued and other.two_valued and len(ends) <= 2)


Extent.EMPTY = Extent(np.inf, -np.inf, True)


@dataclass(frozen=True)
class Encoding:
    """Maps ``off`` to 0 and ``on`` to 1: linearly, or by the threshold ``cut`` if there is one.

    The first fit fixes it. ``two_valued`` says that the fit saw no value between the two.
    """

    off: float = 0.0
    on: float = 1.0
    cut: float | None = None
    two_valued: bool = False

    @classmethod
    def learn(cls, extent: Extent, binarize: float | str, name: str = "X") -> Self:
        low = extent.low
        high = extent.high
        if not isinstance(binarize, str):
            if not low <= binarize < high and low < high:
                warn(
                    f"{name} ranges from {low:g} to {high:g}, so binarize={binarize:g} turns every "
                    f"cell {'on' if binarize < low else 'off'}. Choose a cut in that range."
                )
            return cls.for_setting(binarize, extent)
        if low >= 0 and high <= 1:
            return cls()
        if low == high:
            low = min(low, 0)
            high = max(high, 0)
        if not extent.two_valued or extent.low == extent.high:
            warn(
                f"{name} ranges from {extent.low:g} to {extent.high:g}, so it is read as "
                f"probabilities, with {low:g} as 0 and {high:g} as 1. That suits grey levels. For "
                "counts, pass binarize=0, or another cut; for categories or amounts, set visible."
            )
        return cls(low, high, two_valued=extent.two_valued)

    @classmethod
    def for_setting(cls, binarize: float | str, extent: Extent = Extent.EMPTY) -> Self:
        """With a cut, ``off`` and ``on`` are values on either side of it, for samples to take."""
        if isinstance(binarize, str):
            return cls()
        if 0 <= (cut := float(binarize)) < 1:
            return cls(cut=cut)
        return cls(min(extent.low, cut), extent.high if extent.high > cut else cut + 1, cut)

    @property
    def keeps_bits(self) -> bool:
        return self.off == 0 and self.on == 1

    def is_identity(self, extent: Extent) -> bool:
        """Whether data of this extent already consists of the probabilities."""
        return self.keeps_bits and self.cut is None and 0 <= extent.low <= extent.high <= 1

    def gives_bits(self, extent: Extent) -> bool:
        """Whether data of this extent gets no other probabilities than 0 and 1."""
        ends_between = self.off < extent.low < self.on or self.off < extent.high < self.on
        return self.cut is not None or (extent.two_valued and not ends_between)

    def check_setting(self, binarize: float | str) -> None:
        if not isinstance(binarize, str) and binarize != self.cut:
            raise ValueError(
                f"binarize is {binarize:g}, but the model to continue from was fitted with "
                f"{'auto' if self.cut is None else self.cut}. Set it back, or start afresh with "
                "fit and warm_start=False."
            )

    def check(self, extent: Extent, name: str = "X") -> None:
        """Warn about later data that seems to be on another scale."""
        if self.is_identity(extent):
            return
        scale = f"The model reads {self.off:g} as off and {self.on:g} as on"
        cure = "Put X on the scale of the training data."
        found = f"{name} ranges from {extent.low:g} to {extent.high:g}"
        zero, one = self.probabilities(np.array([0.0, 1.0]))
        # Compare in float32, so that the same data in either precision passes.
        low, high, off, on = np.array([extent.low, extent.high, self.off, self.on], np.float32)
        if self.cut is None and (low < off or high > on):
            warn(f"{scale}, but {found}. Values outside are clipped. {cure}")
        elif self.two_valued and not self.gives_bits(extent):
            warn(f"{scale}, but {found}. Values between are read as probabilities. {cure}")
        elif low >= 0 and 0 < high <= 1 and one - zero < MIN_BIT_CONTRAST:
            warn(f"{scale}, but {found}, so all its cells look alike. {cure}")

    def probabilities(self, values: NDArray[Any]) -> Floats:
        if self.cut is not None:
            return np.where(values == values, values > self.cut, np.float32(np.nan))
        if not self.keeps_bits:
            values = np.subtract(values, self.off, dtype=np.float64) / (self.on - self.off)
        return np.asarray(np.clip(values, 0, 1), np.float32)

    def is_possible(self, values: Floats) -> NDArray[np.bool_]:
        if self.cut is not None:
            return np.ones(len(values), bool)
        if self.two_valued:
            return np.isin(values, (self.off, self.on))
        return np.asarray((self.off <= values) & (values <= self.on))

    def decode(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        """Map back to the user's scale, so that the model's output can be passed in again."""
        if self.keeps_bits:
            # Give floats, because sums and differences of small integers overflow silently.
            return probabilities.astype(np.result_type(probabilities, np.float32), copy=False)
        return np.asarray((1.0 - probabilities) * self.off + probabilities * self.on)
