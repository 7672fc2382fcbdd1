"""Proposals near the data, which reach narrow modes that no chain would find.

Such a mode can grow under a few data rows until it holds all the mass. In the mean fields of a row
in it, independent visible units have about that mode's distribution. A mixture of such
distributions is easy to draw from, and its density is known.
"""

from dataclasses import dataclass

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, row_keys
from rbmkit.core.params import Floats, Indices

# The mixture has a component for each of so many rows of a batch.
N_ANCHORS = 100
# Offers are worth making until fewer than this share of them are taken.
MIN_JUMP_RATE = 0.05


@dataclass(frozen=True, eq=False)
class Anchors:
    """An equal mixture of independent visible units. ``fields`` has a row for each component."""

    model: Density
    fields: Floats

    @classmethod
    def at(cls, model: Density, rows: Rows) -> "Anchors":
        """A component for each row of visible states, or of their means."""
        return cls(model, model.mean_fields(rows))

    def draw(self, components: Indices, key: Key) -> Rows:
        layer = self.model.visible
        inputs = layer.sample_inputs(self.fields[components], row_keys(key, len(components)))
        return layer.pack(layer.values(inputs))

    def log_density(self, rows: Rows) -> Floats:
        layer = self.model.visible
        logs = self.model.product(layer.inputs(rows), self.fields.T)
        logs = logs - layer.cumulants(self.fields).sum(axis=1)
        largest = logs.max(axis=1)
        return np.asarray(
            largest + np.log(np.exp(logs - largest[:, None]).mean(axis=1)) - layer.energy(rows)
        )

    def jump(self, chains: Rows, energies: Floats, key: Key) -> tuple[Rows, float]:
        """An independence Metropolis step. Returns the chains, and the share that has moved."""
        rng = np.random.default_rng(key)
        offers = self.draw(rng.integers(len(self.fields), size=len(chains)), key)
        own, offered = np.split(self.log_density(np.concatenate([chains, offers])), 2)
        log_ratios = own + energies - offered - self.model.free_energy(offers)
        accepted = log_ratios > -rng.standard_exponential(len(chains))
        return np.where(accepted[:, None], offers, chains), float(accepted.mean())
