"""The noise distributions that a user may give to NCE: a fitted RBM, or any object of theirs."""

import inspect
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import Density
from rbmkit.core import bits
from rbmkit.core.bits import Bits
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Params, digest
from rbmkit.data.batches import Batches
from rbmkit.inference.cache import Inference
from rbmkit.inference.sampling import ChainSeeds
from rbmkit.objectives.custom import packed

# Annealing only has to give the first chains, so its error matters little.
LOOSE_TOLERANCE = 0.2


@dataclass(frozen=True)
class RbmNoise:
    """A fitted RBM, sampled by persistent chains. NCE does not need its log Z."""

    params: Params = field(compare=False)
    seeds: ChainSeeds | None = field(compare=False)
    digest: bytes

    @classmethod
    def of(cls, inference: Inference) -> Self:
        if not inference.model.visible.is_binary:
            raise ValueError("The RBM given as noise must have only Bernoulli columns. Fit it so.")
        params = inference.model.params
        return cls(PaddedParams.copy_of(params, padding=0), inference.seeds, digest(params))

    def start(self, model: Density, data: Batches, n_chains: int, key: Key) -> tuple[Density, Bits]:
        if self.params.n_visible != model.params.n_visible:
            raise ValueError(
                f"The noise has {self.params.n_visible} visible units, but X has "
                f"{model.params.n_visible} columns. Fit the noise on the same columns."
            )
        noise = model.with_params(self.params)
        return noise, Inference(noise, self.seeds, LOOSE_TOLERANCE, key).sample(n_chains, key).rows


@dataclass(frozen=True)
class UserNoise:
    """Anything with ``sample(n_samples)`` and ``score_samples(X)``, over rows of 0 and 1."""

    distribution: Any
    n_units: int

    def __deepcopy__(self, memo: object) -> Self:
        # A copy might not equal the original, and training would then start its noise afresh.
        return self

    def start(self, model: Density, data: Batches, n_chains: int, key: Key) -> tuple[Self, Bits]:
        return self, bits.zeros(n_chains, self.n_units)

    def gibbs(self, start: Bits, n_steps: int, key: Key) -> Bits:
        sample = self.distribution.sample
        takes_seed = "random_state" in inspect.signature(sample).parameters
        rows = sample(len(start), random_state=key % 2**32) if takes_seed else sample(len(start))
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if isinstance(rows, tuple) or len(rows) != len(start):
            raise ValueError(
                f"noise.sample({len(start)}) must return just an array of that many rows."
            )
        return packed(rows, self.n_units, "The result of noise.sample")

    def free_energy(self, visible: Bits) -> Floats:
        rows = bits.unpack(visible, self.n_units).astype(np.float64)
        scores = np.asarray(self.distribution.score_samples(rows), np.float64)
        if scores.shape != (len(rows),) or not np.isfinite(scores).all():
            raise ValueError(
                "noise.score_samples must return one finite log-probability for each row. Smooth "
                "the noise, so that it gives every row of the data some probability."
            )
        return -scores
