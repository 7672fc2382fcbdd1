"""Sets a model's samples beside rows of data: by their means, their covariances and their clusters.

What sampling noise allows is found by dealing the rows and the samples into two new sets at random,
several times. Samples get the missing values of random rows, so that both sets lack the same.
"""

from dataclasses import dataclass
from math import nan

import numpy as np

from rbmkit.backends.protocols import Density
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Indices
from rbmkit.data.copies import copied_share
from rbmkit.inference.components import CLUSTER_AXES, Components, cluster_labels
from rbmkit.units import Layer

MIN_ROWS = 20
MAX_ROWS = 4000
MIN_SAMPLES = 1000
# Covariances are taken among this many units, at most.
MAX_UNITS = 256
# The noise is so many standard deviations above the mean error of so many random dealings.
N_DEALINGS = 12
NOISE_DEVIATIONS = 3.0
# With enough rows any model differs from the data. An error beyond the noise passes up to these.
MEAN_TOLERANCE = 0.05
COVARIANCE_TOLERANCE = 0.03
SHARE_TOLERANCE = 0.08
# A cluster of any size fails if its share is off by this factor, and by so many standard errors.
SHARE_FACTOR = 2.5
SHARE_ERRORS = 4.0
MAX_COPIED_SHARE = 0.05


@dataclass(frozen=True, kw_only=True)
class FitCheck:
    """How a model's samples differ from rows of data.

    Each ``noise`` is an error that two sets of these sizes from one distribution seldom exceed.

    Attributes
    ----------
    mean_error, mean_noise : float
        The root mean square difference of the units' means, in standard deviations. A categorical
        column has a unit for each category.
    covariance_error, covariance_noise : float
        The same for the covariances of pairs of columns, on the scale of correlations. Of more
        than 256 units, 256 are chosen at random.
    covariance_correlation : float
        The correlation between those covariances in the rows and in the samples.
    row_shares, sample_shares : tuple of float
        The shares of up to five k-means clusters, on four principal components of the rows.
    share_error, share_noise : float
        The total variation between those shares, which is half the sum of their differences.
    copied_share : float
        The share of the samples that copy a row, or lie four times as near to it as any other row
        does. Rows that are common, or have a close neighbour, do not count. Pass the training rows
        to measure this.
    passed : bool
        Whether no error exceeds its noise by more than 0.05, 0.03 and 0.08, in the order above,
        no cluster's share is clearly off by a factor of 2.5, and at most 5% of the samples are
        copies.
    message : str
        What failed, in words. It is empty if the check passed.
    """

    __module__ = "rbmkit"

    mean_error: float
    mean_noise: float
    covariance_error: float
    covariance_noise: float
    covariance_correlation: float
    row_shares: tuple[float, ...]
    sample_shares: tuple[float, ...]
    share_error: float
    share_noise: float
    copied_share: float = nan
    passed: bool
    message: str = ""


@dataclass(frozen=True, eq=False)
class Shares:
    """The shares of the rows' clusters among ``n_rows`` rows, and among ``n_samples`` samples."""

    rows: Floats
    samples: Floats
    n_rows: int
    n_samples: int

    @property
    def error(self) -> float:
        return float(abs(self.rows - self.samples).sum() / 2)

    @property
    def _stderrs(self) -> Floats:
        pooled = np.average([self.rows, self.samples], 0, [self.n_rows, self.n_samples])
        return np.asarray(np.sqrt(pooled * (1 - pooled) * (1 / self.n_rows + 1 / self.n_samples)))

    @property
    def noise(self) -> float:
        # The size of a standard normal variable has this mean and this standard deviation.
        mean = (2 / np.pi) ** 0.5
        std = (1 - 2 / np.pi) ** 0.5
        errors = self._stderrs
        return float(mean * errors.sum() + NOISE_DEVIATIONS * std * np.linalg.norm(errors)) / 2

    def problem(self, tolerance: float = SHARE_TOLERANCE, factor: float = SHARE_FACTOR) -> str:
        """Describe the cluster that is farthest off, or return "" if all are near enough."""
        gaps = abs(self.rows - self.samples)
        (low, high) = np.sort([self.rows, self.samples], 0)
        is_off = (high > factor * low) & (gaps > SHARE_ERRORS * self._stderrs)
        if self.error <= self.noise + tolerance and not is_off.any():
            return ""
        worst = np.argmax(gaps * is_off if is_off.any() else gaps)
        return (
            f"a cluster that has {self.rows[worst]:.1%} of the rows has {self.samples[worst]:.1%} "
            "of the samples"
        )


def with_missing_like(samples: Floats, rows: Floats, key: Key) -> Floats:
    index = np.random.default_rng(key).integers(len(rows), size=len(samples))
    return np.where(np.isnan(rows[index]), np.float32(np.nan), samples)


def cluster_shares(model: Density, rows: Floats, samples: Floats, key: Key) -> Shares:
    """Half of the shuffled ``rows`` define the clusters, and the other half are counted."""
    defining = rows[::2]
    counted = rows[1::2]
    components = Components.of(model, defining, CLUSTER_AXES, fold(key, 0))
    label, n_clusters = cluster_labels(components.project(defining), fold(key, 1))

    def shares(values: Floats) -> Floats:
        return np.bincount(label(components.project(values)), minlength=n_clusters) / len(values)

    return Shares(shares(counted), shares(samples), len(counted), len(samples))


def _moments(model: Density, values: Floats, units: Indices, pairs: Floats) -> list[Floats]:
    """The means of all units, and the covariances of the chosen ``pairs`` of ``units``."""
    means = values.mean(axis=0, dtype=np.float64)
    centred = values[:, units] - np.float32(means[units])
    return [means, model.product(centred.T, centred)[pairs > 0] / len(values)]


def _distance(a: Floats, b: Floats) -> float:
    return float(np.sqrt(np.mean((a - b) ** 2))) if a.size else 0.0


def check_fit(model: Density, layer: Layer, rows: Floats, samples: Floats, key: Key) -> FitCheck:
    """Compare shuffled ``rows`` with independent ``samples``, both as values of ``layer``."""
    rng = np.random.default_rng(key)
    copied = copied_share(layer, rows, samples)
    samples = with_missing_like(samples, rows, fold(key, 0))
    shares = cluster_shares(model, rows, samples, fold(key, 1))
    values = np.vstack([rows, samples])
    is_seen = ~np.isnan(values)
    values = np.nan_to_num(values - np.nansum(values, axis=0) / np.maximum(is_seen.sum(axis=0), 1))
    stds = np.sqrt(np.mean(values**2, axis=0))
    values = (values / np.where(stds > 0, stds, 1)).astype(np.float32)
    units = rng.permutation(len(stds))[:MAX_UNITS]
    columns = np.repeat(np.arange(len(layer.sizes)), layer.sizes)[units]
    pairs = np.triu(columns[:, None] != columns)

    def moments(order: Indices) -> list[list[Floats]]:
        return [_moments(model, values[x], units, pairs) for x in np.split(order, [len(rows)])]

    of_rows, of_samples = moments(np.arange(len(values)))
    errors = list(map(_distance, of_rows, of_samples))
    dealt = [
        list(map(_distance, *moments(rng.permutation(len(values))))) for _ in range(N_DEALINGS)
    ]
    noise = np.mean(dealt, axis=0) + NOISE_DEVIATIONS * np.std(dealt, axis=0, ddof=1)
    covariances = np.array([of_rows[1], of_samples[1]]) * np.outer(stds[units], stds[units])[pairs]
    varies = covariances.size > 2 and covariances.std(axis=1).all()

    problems = [shares.problem()]
    for k, (name, slack) in enumerate(
        {"means": MEAN_TOLERANCE, "covariances": COVARIANCE_TOLERANCE}.items()
    ):
        if errors[k] > noise[k] + slack:
            problems.append(f"{name} are off by {errors[k]:.2f}, where noise allows {noise[k]:.2f}")
    problem = "; ".join(filter(None, problems))
    messages = [f"The samples differ from the rows: {problem}."] * bool(problem)
    if copied > MAX_COPIED_SHARE:
        messages.append(f"{copied:.0%} of the samples copy a row. Raise weight_decay.")
    return FitCheck(
        mean_error=errors[0],
        mean_noise=float(noise[0]),
        covariance_error=errors[1],
        covariance_noise=float(noise[1]),
        covariance_correlation=float(np.corrcoef(covariances)[0, 1]) if varies else np.nan,
        row_shares=tuple(shares.rows.tolist()),
        sample_shares=tuple(shares.samples.tolist()),
        share_error=shares.error,
        share_noise=shares.noise,
        copied_share=copied,
        passed=not messages,
        message=" ".join(messages),
    )
