"""Rasters of spikes with planted assemblies, and their true likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

# The likelihood sums over the states of so many assemblies in each bin: the likeliest ones.
SUMMED_ASSEMBLIES = 8


@dataclass(frozen=True, eq=False)
class Population:
    """A cell fires at its own rate, and with ``firing`` for each of its active assemblies."""

    rates: np.ndarray
    members: np.ndarray
    activity: float
    firing: float

    @classmethod
    def random(
        cls, rng, n_cells=2000, n_assemblies=20, size=60, rate=0.007, activity=0.03, firing=0.3
    ):
        """The cells' own rates are log-normal, with the median ``rate``."""
        rates = np.minimum(rng.lognormal(np.log(rate), 0.8, n_cells), 0.2)
        members = rng.permuted(np.tile(np.arange(n_cells) < size, (n_assemblies, 1)), axis=1)
        return cls(rates, members, activity, firing)

    def record(self, n_bins, rng):
        is_active = rng.random((n_bins, len(self.members))) < self.activity
        n_causes = np.float32(is_active) @ np.float32(self.members)
        silence = np.float32(1 - self.rates) * np.float32(1 - self.firing) ** n_causes
        return rng.random(silence.shape, np.float32) > silence

    def score(self, raster):
        """The mean log-likelihood. The states that it leaves out could only raise it."""
        n_assemblies = len(self.members)
        n_summed = min(n_assemblies, SUMMED_ASSEMBLIES)
        states = (np.arange(2**n_summed)[:, None] >> np.arange(n_summed)) & 1
        n_on = states.sum(axis=1)
        log_priors = n_on * np.log(self.activity) + (n_assemblies - n_on) * np.log1p(-self.activity)
        log_quiet = np.log1p(-self.rates)
        log_miss = np.log1p(-self.firing)
        evidence = np.log1p(self.firing / self.rates) - log_miss
        scores = []
        for spikes in raster:
            odds = self.members[:, spikes] @ evidence[spikes] + log_miss * self.members.sum(axis=1)
            likeliest = self.members[np.argsort(-odds)[:n_summed]]
            silent = log_quiet[~spikes].sum() + log_miss * states @ likeliest[:, ~spikes].sum(
                axis=1
            )
            fired = np.log(-np.expm1(log_quiet[spikes] + log_miss * states @ likeliest[:, spikes]))
            scores.append(logsumexp(log_priors + silent + fired.sum(axis=1)))
        return float(np.mean(scores))

    def matches(self, components):
        """For each assembly, the highest correlation of its members with any row of weights."""
        n_assemblies = len(self.members)
        varied = components[components.std(axis=1) > 0]
        return np.corrcoef(self.members, varied)[:n_assemblies, n_assemblies:].max(axis=1)
