"""A finer best guess for a number than the bins of the other numbers in its row allow.

A model sees an observed number as the mean of its bin. What is left of it is small, so its effect
on a missing number is nearly linear: that of a regression among the model's own samples.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbmkit.core import bits
from rbmkit.core.params import Floats
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema

# On the scale of correlations: this for each number of a row, over the number of samples.
RIDGE = 0.3
BLOCK_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class WithinBins:
    """For the ordered columns of these ``numbers``: their deviations, and their correlations."""

    schema: Schema
    numbers: list[int]
    deviations: Floats
    correlations: Floats

    @classmethod
    def of(cls, schema: Schema, samples: Floats) -> Self:
        numbers = [k for k, column in schema.binned.items() if column.is_ordered]
        values = np.zeros((len(samples), len(numbers)))
        for place, k in enumerate(numbers):
            means = np.array(schema.binned[k].bins.means)
            values[:, place] = (means - means[0])[samples[:, schema.units(k)].argmax(axis=1)]
        values -= values.mean(axis=0)
        sizes = abs(values).max(axis=0) + np.finfo(float).tiny
        deviations = sizes * (values / sizes).std(axis=0)
        scores = values / np.where(deviations > 0, deviations, 1)
        ridge = RIDGE * len(numbers) * np.eye(len(numbers))
        correlations = (np.einsum("ri,rj->ij", scores, scores) + ridge) / len(samples)
        return cls(schema, numbers, deviations, correlations)

    def shifts(self, dataset: Dataset) -> dict[int, Floats]:
        """For each column, what is to be added to the expectations of its missing numbers."""
        if not self.numbers:
            return {}
        rests = np.transpose([self._rests(k, dataset.numbers[k]) for k in self.numbers])
        rests /= np.where(self.deviations > 0, self.deviations, np.inf)
        shifts = np.zeros_like(rests)
        incomplete = np.flatnonzero(np.isnan(rests).any(axis=1))
        for part in bits.slices(len(incomplete), BLOCK_CELLS // self.correlations.size + 1):
            own = rests[incomplete[part]]
            are_seen = ~(np.isnan(own[:, :, None]) | np.isnan(own[:, None]))
            among_seen = np.where(are_seen, self.correlations, np.eye(len(self.numbers)))
            weights = np.linalg.solve(among_seen, np.nan_to_num(own)[..., None])[..., 0]
            shifts[incomplete[part]] = np.einsum("ri,ij->rj", weights, self.correlations)
        return dict(zip(self.numbers, (shifts * self.deviations).T, strict=True))

    def _rests(self, number: int, values: Floats) -> Floats:
        """A value beyond the core of its bin counts as that core's end."""
        bins = self.schema.binned[number].bins
        index = bins.index(values)
        inner = values.clip(np.take(bins.lows, index), np.take(bins.highs, index))
        return np.asarray(inner - np.take(bins.means, index))
