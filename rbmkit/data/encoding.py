"""How numbers become bits or probabilities, and how states go back to the user's scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.core.params import Floats
from rbmkit.data.table import Extent

# Zeros and ones are taken for a mistake when the model reads them as closer than this.
LEAST_BIT_CONTRAST = 0.1


@dataclass(frozen=True)
class Encoding:
    """``off`` maps to 0 and ``on`` to 1: linearly, or by a ``cut`` if there is one.

    The first fit freezes it. ``two_valued`` says that the fit saw no value between the two.
    """

    off: float = 0.0
    on: float = 1.0
    cut: float | None = None
    two_valued: bool = False

    @classmethod
    def learn(cls, extent: Extent, binarize: float | str, name: str = "X") -> Self:
        low, high = extent.low, extent.high
        if not isinstance(binarize, str):
            return cls._with_cut(extent, float(binarize), name)
        if low >= 0 and high <= 1:
            return cls()
        if low == high:
            low, high = min(low, 0), max(high, 0)
        if not extent.two_valued or extent.low == extent.high:
            warn(
                f"{name} ranges from {extent.low:g} to {extent.high:g}, so it is read as "
                f"probabilities, with {low:g} as 0 and {high:g} as 1. That suits grey levels. For "
                "counts, pass binarize=0, or another cut; for categories or amounts, set visible."
            )
        return cls(low, high, two_valued=extent.two_valued)

    @classmethod
    def _with_cut(cls, extent: Extent, cut: float, name: str) -> Self:
        if not extent.low <= cut < extent.high and extent.low < extent.high:
            warn(
                f"{name} ranges from {extent.low:g} to {extent.high:g}, so binarize={cut:g} turns "
                f"every cell {'on' if cut < extent.low else 'off'}. Choose a cut in that range."
            )
        return cls.of_cut(cut, extent.low, extent.high)

    @classmethod
    def of_cut(cls, cut: float, low: float = np.inf, high: float = -np.inf) -> Self:
        if 0 <= cut < 1:
            return cls(cut=cut)
        return cls(min(low, cut), high if high > cut else cut + 1, cut)

    @classmethod
    def for_setting(cls, binarize: float | str) -> Self:
        return cls() if isinstance(binarize, str) else cls.of_cut(float(binarize))

    @property
    def keeps_bits(self) -> bool:
        return self.off == 0 and self.on == 1

    def leaves_alone(self, extent: Extent) -> bool:
        """Whether data of this extent is probabilities as it stands."""
        return self.keeps_bits and self.cut is None and 0 <= extent.low <= extent.high <= 1

    def gives_bits(self, extent: Extent) -> bool:
        """Whether data of this extent leaves nothing to chance."""
        at_the_ends = all(not self.off < end < self.on for end in (extent.low, extent.high))
        return self.cut is not None or (extent.two_valued and at_the_ends)

    def check_setting(self, binarize: float | str) -> None:
        if not isinstance(binarize, str) and binarize != self.cut:
            raise ValueError(
                f"binarize is {binarize:g}, but the model to go on from was fitted with "
                f"{'auto' if self.cut is None else self.cut}. Set it back, or start afresh with "
                "fit and warm_start=False."
            )

    def check(self, extent: Extent, name: str = "X") -> None:
        """Warn about later data that seems to be on another scale."""
        if self.leaves_alone(extent):
            return
        scale = f"The model reads {self.off:g} as off and {self.on:g} as on"
        cure = "Put X on the scale of the training data."
        found = f"{name} ranges from {extent.low:g} to {extent.high:g}"
        zero, one = self.probabilities(np.array([0.0, 1.0]))
        # As float32, so that the same data in either precision passes.
        low, high, off, on = np.array([extent.low, extent.high, self.off, self.on], np.float32)
        if self.cut is None and (low < off or high > on):
            warn(f"{scale}, but {found}. Values outside are clipped. {cure}")
        elif self.two_valued and not self.gives_bits(extent):
            warn(f"{scale}, but {found}. Values between are read as probabilities. {cure}")
        elif low >= 0 and 0 < high <= 1 and one - zero < LEAST_BIT_CONTRAST:
            warn(f"{scale}, but {found}, so all its cells look alike. {cure}")

    def probabilities(self, values: NDArray[Any]) -> Floats:
        if self.cut is not None:
            return np.where(values == values, values > self.cut, np.float32(np.nan))
        if not self.keeps_bits:
            values = np.subtract(values, self.off, dtype=np.float64) / (self.on - self.off)
        return np.asarray(np.clip(values, 0, 1), np.float32)

    def decode(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        """Back on the user's scale, so that what the model gives out can be passed in again."""
        if self.keeps_bits:
            # Floats, as sums and differences of small integers overflow without a word.
            return probabilities.astype(np.result_type(probabilities, np.float32), copy=False)
        return np.asarray((1.0 - probabilities) * self.off + probabilities * self.on)
