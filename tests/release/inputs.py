"""The data, and a user's own classes, that the release's files were made with.

The files depend on these values, and the pickles name this module, so neither may change.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from rbmkit import RBM
from rbmkit.objectives import gibbs, weighted_gradient

FILES = Path(__file__).parents[1] / "files" / "release"

# NumPy keeps the draws of RandomState the same in every version.
_rng = np.random.RandomState(0)
GROUPS = _rng.randint(3, size=300)
BITS = ((_rng.rand(3, 10) < 0.5)[GROUPS] ^ (_rng.rand(300, 10) < 0.1)).astype(float)
GREY = abs(BITS - _rng.randint(4, size=BITS.shape) / 8)
CODES = (GROUPS[:, None] + (_rng.rand(300, 4) < 0.2) + np.arange(4)) % 4
REALS = GROUPS[:, None] * [1, -2, 30] + _rng.binomial(64, 0.5, (300, 3)) / 8
WEIGHTS = _rng.randint(1, 8, size=300) / 2
IS_MISSING = _rng.rand(300, 10) < 0.15
LABELS = np.array(["ant", "bee", "cat"])[GROUPS]
TEXT = ["cats chase mice", "dogs chase cats", "mice eat cheese", "dogs eat"] * 10
FRAME = pd.DataFrame(
    {
        "size": REALS[:, 0],
        "colour": np.array(["red", "green", "blue", "青"])[CODES[:, 0]],
        "on": BITS[:, 0] > 0,
        "answer": np.array(["no", "yes"])[BITS[:, 1].astype(int)],
        "grade": pd.Categorical.from_codes(CODES[:, 1], ["d", "c", "b", "a"]),
    }
)
POLARS = pl.DataFrame({name: FRAME[name].tolist() for name in FRAME})


def with_missing(X):
    if isinstance(X, pl.DataFrame):
        return pl.DataFrame([c.set(pl.Series(IS_MISSING[:, k]), None) for k, c in enumerate(X)])
    mask = IS_MISSING[:, : X.shape[1]]
    return X.mask(mask) if isinstance(X, pd.DataFrame) else np.where(mask, np.nan, X)


def tiny(n_components=4, kind=RBM, **settings):
    # At this rate a few updates make the weights large enough to matter.
    return kind(n_components, **{"n_iter": 4, "learning_rate": 0.2, "random_state": 0} | settings)


@dataclass
class Chains:
    rows: np.ndarray
    n_steps: int = 0


@dataclass
class PersistentChains:
    """A user's objective, with a state of its own class."""

    n_sweeps: int = 2

    def init(self, model, data, key):
        return Chains(data.sample(20, key))

    def step(self, model, batch, state, key):
        rows = gibbs(model, state.rows, self.n_sweeps, key)
        weights = np.repeat([1 / len(batch), -1 / len(rows)], [len(batch), len(rows)])
        gradient = weighted_gradient(model, np.vstack([batch, rows]), weights)
        return gradient, Chains(rows, state.n_steps + 1)


@dataclass
class CoinFlips:
    """A user's noise distribution."""

    rate: float = 0.4

    def sample(self, n_samples, random_state=None):
        return np.random.RandomState(random_state).rand(n_samples, BITS.shape[1]) < self.rate

    def score_samples(self, X):
        return np.log(np.where(X, self.rate, 1 - self.rate)).sum(axis=1)


class NamedRBM(RBM):
    """A user's subclass, with an attribute of its own."""

    def fit(self, X, y=None):
        self.name_ = f"fitted on {len(X)} rows"
        return super().fit(X)


METHODS = {
    "sml": {},
    "tempered": {"n_temperatures": 3},
    "cd": {"method": "cd"},
    "pseudolikelihood": {"method": "pseudolikelihood"},
    "nce": {"method": "nce"},
    "independent-noise": {"method": "nce", "noise": "independent"},
    "sgd": {"optimizer": "sgd"},
}
METHODS_FOR_BITS = METHODS | {
    "blocks": {"method": "pseudolikelihood", "blocks": [[0, 1, 2, 3], [3, 4, 5], [6, 7, 8, 9]]},
    "users-noise": {"method": "nce", "noise": CoinFlips()},
    "ratio_matching": {"method": "ratio_matching"},
    "mpf": {"method": "mpf"},
    "users-objective": {"method": PersistentChains()},
}
