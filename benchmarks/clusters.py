"""The defaults on clustered data, over several seeds, beside a Bernoulli mixture.

Shares are those of `sample`, and again of the particles of AIS, which owe nothing to training.
"""

import argparse
import warnings
from dataclasses import dataclass
from time import process_time

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from benchmarks import report
from rbmkit import RBM

N_SAMPLES, N_BITS, FLIP = 10_000, 64, 0.01
SIDE, TEMPERATURE = 8, 1.5
# Chosen on the validation split.
TUNED_GENOMES = {"n_iter": 110, "weight_decay": 0.011}


@dataclass(frozen=True)
class Case:
    train: np.ndarray
    test: np.ndarray
    label: object
    settings: dict
    truth: float = np.nan


def prototypes(patterns, shares):
    """Each row is one of ``patterns``, with a few bits flipped."""
    rng = np.random.default_rng(0)
    rows = patterns[rng.choice(len(shares), 24_000, p=shares)] ^ (
        rng.random((24_000, N_BITS)) < FLIP
    )

    def distances(X):
        return (X[:, None] != patterns).sum(axis=2)

    flips = distances(rows[4000:])
    logs = flips * np.log(FLIP) + (N_BITS - flips) * np.log1p(-FLIP)
    truth, settings = logsumexp(logs, axis=1, b=shares).mean(), {"n_components": 64}
    return Case(rows[:4000], rows[4000:], lambda X: distances(X).argmin(axis=1), settings, truth)


def ising_log_z():
    """By the transfer matrix between the rows of the periodic lattice."""
    spins = 2 * (np.arange(2**SIDE)[:, None] >> np.arange(SIDE) & 1) - 1
    within = (spins * np.roll(spins, 1, axis=1)).sum(axis=1) / 2
    transfer = np.exp((spins @ spins.T + within + within[:, None]) / TEMPERATURE)
    return np.log(np.sum(np.linalg.eigvalsh(transfer) ** SIDE))


def ising():
    def neighbours(spins):
        return sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (1, 2))

    rng, colours = np.random.default_rng(0), np.indices((SIDE, SIDE)).sum(axis=0) % 2
    spins = np.tile(np.int8(rng.choice([-1, 1], (28_000, 1, 1))), (1, SIDE, SIDE))
    for step in range(100):
        is_up = rng.logistic(size=spins.shape) < 2 * neighbours(spins) / TEMPERATURE
        spins = np.where(colours == step % 2, np.int8(2 * is_up - 1), spins)
    truth = (spins * neighbours(spins))[8000:].sum(axis=(1, 2)).mean() / 2 / TEMPERATURE
    rows, settings = spins.reshape(len(spins), -1) > 0, {"n_components": 64}
    return Case(
        rows[:8000], rows[8000:], lambda X: X.mean(axis=1).round(), settings, truth - ising_log_z()
    )


def genomes(**settings):
    data = report.density_set("genomes")
    train = np.vstack([data["train"], data["valid"]])
    clusters = make_pipeline(PCA(4, random_state=0), KMeans(5, n_init=10, random_state=0))
    clusters.fit(np.float32(train))
    return Case(train, data["test"], lambda X: clusters.predict(np.float32(X)), settings)


OPPOSITE = np.repeat([[False], [True]], N_BITS, axis=1)
CASES = {
    "two clusters": lambda: prototypes(OPPOSITE, [0.5, 0.5]),
    "98% and 2%": lambda: prototypes(OPPOSITE, [0.98, 0.02]),
    "five clusters, 60% to 2%": lambda: prototypes(
        np.random.default_rng(1).random((5, N_BITS)) < 0.5, [0.6, 0.25, 0.08, 0.05, 0.02]
    ),
    "Ising": ising,
    "genomes": genomes,
    "genomes, 16 hidden units": lambda: genomes(n_components=16),
    "genomes, tuned": lambda: genomes(sampler="trajectory", **TUNED_GENOMES),
}


def mixture(case, seed, n_clusters=10, n_steps=50):
    """The test score and the samples of a Bernoulli mixture, by EM from k-means."""
    X, rng = np.float32(case.train), np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"):
        memberships = np.eye(n_clusters)[KMeans(n_clusters, random_state=seed).fit_predict(X)]

    def joint(rows):
        return rows @ np.log(means / (1 - means)).T + np.log1p(-means).sum(axis=1) + np.log(shares)

    for _ in range(n_steps):
        sizes = memberships.sum(axis=0) + 1e-9
        shares, means = sizes / sizes.sum(), (memberships.T @ X + 0.5) / (sizes[:, None] + 1)
        memberships = softmax(joint(X), axis=1)
    samples = (
        rng.random((N_SAMPLES, X.shape[1])) < means[rng.choice(n_clusters, N_SAMPLES, p=shares)]
    )
    return logsumexp(joint(np.float32(case.test)), axis=1).mean(), samples


def share_errors(case, samples):
    """The total variation, and the largest error of a share over that share."""
    wanted = np.bincount(case.label(case.train).astype(int)) / len(case.train)
    found = np.bincount(case.label(samples).astype(int), minlength=len(wanted)) / len(samples)
    return abs(found - wanted).sum() / 2, abs(found / wanted - 1).max()


def covariance_correlation(a, b):
    pairs = np.triu_indices(a.shape[1], 1)
    return np.corrcoef(np.cov(a.T, dtype="f4")[pairs], np.cov(b.T, dtype="f4")[pairs])[0, 1]


def one_seed(case, seed):
    with warnings.catch_warnings(record=True, action="always") as warned:
        start = process_time()
        rbm = RBM(random_state=seed, **case.settings).fit(case.train)
        fitted = process_time()
        rbm.sample(1000, random_state=seed)
        sampling, score = process_time() - fitted, rbm.score(case.test)
    samples, model = rbm.sample(N_SAMPLES, random_state=seed), rbm._model()
    annealed = model.visible.unpack(rbm._inference()._anneal(None, None).particles)
    error, relative = share_errors(case, samples)
    return {
        "test": score,
        "error of the shares": error,
        "relative error": relative,
        "error among 256 annealed": share_errors(case, annealed)[0],
        "covariances correlate": covariance_correlation(case.train, samples),
        "processor seconds": fitted - start,
        "1,000 samples over the fit": sampling / (fitted - start),
        "warnings": len(warned),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options, rows = parser.parse_args(), []
    for name in options.cases:
        case = CASES[name]()
        results = [one_seed(case, seed) for seed in range(options.seeds)]
        ranges = {k: np.sort([result[k] for result in results])[[0, -1]] for k in results[0]}
        score, samples = mixture(case, 0)
        rows.append(
            {"data": name, "truth": f"{case.truth:.2f}"}
            | {k: f"{low:.3f} to {high:.3f}" for k, (low, high) in ranges.items()}
            | {"mixture of ten": f"{score:.2f}, shares off by {share_errors(case, samples)[0]:.3f}"}
        )
        print(rows[-1], flush=True)
    report.publish(
        "clusters", report.hardware(), f"Over {options.seeds} seeds.", report.table(rows)
    )


if __name__ == "__main__":
    main()
