"""The principal components of some rows, and the clusters that the rows form along them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans, vq

from rbmkit.backends.protocols import Density
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Indices

POWER_STEPS = 6
SPARE_AXES = 4
N_CLUSTERS = 5
CLUSTER_AXES = 4
KMEANS_STARTS = 4


@dataclass(frozen=True, eq=False)
class Components:
    """``axes`` is units × components. A missing value counts as its unit's mean."""

    model: Density
    mean: Floats
    axes: Floats

    @classmethod
    def of(cls, model: Density, values: Floats, n_axes: int, key: Key) -> "Components":
        """By subspace iteration, on products that do not depend on the number of threads."""
        counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)
        mean = np.float32(np.nansum(values, axis=0) / counts)
        centred = np.nan_to_num(values - mean)
        transposed = np.ascontiguousarray(centred.T)
        shape = values.shape[1], min(n_axes + SPARE_AXES, values.shape[1])
        axes = np.random.default_rng(key).normal(size=shape)
        for _ in range(POWER_STEPS):
            axes = np.linalg.qr(model.product(transposed, model.product(centred, axes)))[0]
        scores = model.product(centred, axes)
        rotation = np.linalg.eigh(np.einsum("rk,rl->kl", scores, scores, dtype=float))[1][:, ::-1]
        return cls(model, np.asarray(mean), np.einsum("ik,kl->il", axes, rotation[:, :n_axes]))

    def project(self, values: Floats) -> Floats:
        return self.model.product(np.nan_to_num(values - self.mean), self.axes).astype(np.float64)


def cluster_labels(
    points: Floats, key: Key, max_clusters: int = N_CLUSTERS
) -> tuple[Callable[[Floats], Indices], int]:
    """Cluster by k-means. Returns a function that labels points, and the number of clusters.

    Cluster 0 is the largest. The starts are k-means++'s, which favour distant, rare clusters.
    """
    rng = np.random.default_rng(key)
    results = []
    for _ in range(KMEANS_STARTS):
        starts = points[rng.integers(len(points), size=1)]
        while len(starts) < max_clusters and (squares := vq(points, starts)[1] ** 2).sum() > 1e-6:
            starts = np.vstack([starts, rng.choice(points, p=squares / squares.sum())])
        centres = kmeans(points, starts, thresh=1e-3)[0] if len(starts) > 1 else starts
        results.append((float(np.sum(vq(points, centres)[1] ** 2)), centres))
    centres = min(results, key=lambda result: result[0])[1]
    sizes = np.bincount(vq(points, centres)[0], minlength=len(centres))
    centres = centres[np.argsort(-sizes, kind="stable")]
    return lambda others: vq(others, centres)[0], len(centres)
