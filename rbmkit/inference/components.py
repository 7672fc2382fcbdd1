"""The principal components of some rows, and the clusters that the rows form along them."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans, vq

from rbmkit.backends.protocols import EnergyModel
from rbmkit.core.keys import Key
from rbmkit.core.params import Floats, Indices

POWER_STEPS, SPARE_AXES = 6, 4
N_CLUSTERS, CLUSTER_AXES, KMEANS_STARTS = 5, 4, 10


@dataclass(frozen=True, eq=False)
class Components:
    """``axes`` is units × components. A missing value counts as its unit's mean."""

    model: EnergyModel
    mean: Floats
    axes: Floats

    @classmethod
    def of(cls, model: EnergyModel, values: Floats, n_axes: int, key: Key) -> "Components":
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


def cluster_labels(rows: Floats, samples: Floats, key: Key) -> tuple[Indices, Indices]:
    """Cluster the projections ``rows`` by k-means, and label them and the ``samples``.

    Cluster 0 has the most rows.
    """
    rows, samples = rows[:, :CLUSTER_AXES], samples[:, :CLUSTER_AXES]
    rng, points = np.random.default_rng(key), np.unique(rows.round(4), axis=0)
    centres = points
    if len(points) > N_CLUSTERS:
        starts = (rng.choice(points, N_CLUSTERS, replace=False) for _ in range(KMEANS_STARTS))
        centres = min((kmeans(rows, start, thresh=1e-3) for start in starts), key=lambda r: r[1])[0]
    sizes = np.bincount(vq(rows, centres)[0], minlength=len(centres))
    centres = centres[np.argsort(-sizes, kind="stable")]
    return vq(rows, centres)[0], vq(samples, centres)[0]
