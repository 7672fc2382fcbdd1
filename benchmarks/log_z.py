"""Estimators of log Z: error against time, the published MNIST model, and exact sums."""

import argparse
from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import logit, logsumexp

from benchmarks import report
from benchmarks.hard_models import estimator
from rbmkit import RBM
from rbmkit.datasets import load_binarized_digits, load_binarized_mnist

# Salakhutdinov & Murray (2008) give this log Z, from this many steps and chains.
PUBLISHED, CUSTOMARY_STEPS, CUSTOMARY_CHAINS = 451.28, 14_500, 100
EFFORTS = {
    "importance": [{"n_chains": n} for n in (1000, 10_000, 100_000)],
    "bridge": [{"n_chains": n} for n in (256, 2048, 16_384)],
    "ais": [{"n_steps": n, "n_chains": 128} for n in (16, 64, 256, 1024, 4096)],
}


def timed(function, *arguments, **options):
    start = perf_counter()
    return function(*arguments, **options), perf_counter() - start


def customary(params, rates, seed):
    """Forward annealing in PyTorch. The hidden units of its base are fair coins."""
    from benchmarks.sides import torch

    starts = np.float32(np.random.default_rng(seed).random((CUSTOMARY_CHAINS, len(rates))) < rates)
    betas = np.r_[
        np.linspace(0, 0.5, 500, endpoint=False),
        np.linspace(0.5, 0.9, 4000, endpoint=False),
        np.linspace(0.9, 1, CUSTOMARY_STEPS - 4500 + 1),
    ]
    log_weights = torch.anneal_along(params, np.float32(logit(rates)), starts, betas)()
    base_log_z = len(params[2]) * np.log(2) - np.log1p(-rates).sum()
    return base_log_z + logsumexp(log_weights) - np.log(len(starts))


def spread(title, values, seconds):
    return {
        "estimator": title,
        "mean": f"{np.mean(values):.2f}",
        "standard deviation": f"{np.std(values, ddof=1):.3f}",
        f"farthest from {PUBLISHED}": f"{abs(np.array(values) - PUBLISHED).max():.2f}",
        "median seconds": f"{np.median(seconds):.1f}",
    }


def ours(title, runs):
    estimates, seconds = zip(*runs, strict=True)
    return spread(title, [e.value for e in estimates], seconds) | {
        "reported error": f"{np.mean([e.stderr for e in estimates]):.3f}",
        "reliable": f"{sum(e.reliable for e in estimates)} of {len(runs)}",
    }


def published_model(n_seeds):
    params, train = report.published_params("mnist_cd25"), load_binarized_mnist().train
    rates = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    with_data, bare, theirs = [], [], []
    for seed in range(n_seeds):
        with_data.append(timed(estimator(params, train).log_partition, random_state=seed))
        bare.append(timed(estimator(params).log_partition, random_state=seed))
        theirs.append(timed(customary, params, rates, seed))
    return report.table(
        [
            ours("default, given the data", with_data),
            ours("default, with no data", bare),
            spread("14,500 steps × 100 chains in PyTorch", *zip(*theirs, strict=True)),
        ]
    )


def hidden_mode(n_seeds):
    params, rows = report.published_params("mnist_hidden_mode"), []
    for title, data in [("given the data", load_binarized_mnist().train), ("with no data", None)]:
        rbm = estimator(params, data)
        runs = [timed(rbm.log_partition, random_state=seed) for seed in range(n_seeds)]
        values, seconds = [run[0].value for run in runs], [run[1] for run in runs]
        rows.append(
            {
                "model with a hidden mode": title,
                "least log Z": f"{min(values):,.2f}",
                "greatest": f"{max(values):,.2f}",
                "median seconds": f"{np.median(seconds):.1f}",
            }
        )
    return report.table(rows)


def numpy_log_z(W, b, c, chunk=256):
    """In float32, by chunks that fit the cache."""
    sums = []
    for first in range(0, 2 ** len(c), chunk):
        h = np.float32((np.arange(first, first + chunk)[:, None] >> np.arange(len(c))) & 1)
        x = h @ W.T + b
        softplus = np.maximum(x, 0).sum(axis=1) + np.log1p(np.exp(-abs(x))).sum(axis=1)
        sums.append(h @ c + softplus)
    return logsumexp(np.concatenate(sums, dtype=float))


def exact_sums(n_seeds):
    W, b, c = report.published_params("mnist_cd25")
    rows = []
    for n_hidden in (20, 25):
        params = W[:, :n_hidden].copy(), b, c[:n_hidden]
        runs = [timed(estimator(params).log_partition, "exact") for _ in range(3)]
        seconds = np.median([run[1] for run in runs])
        rows.append({"exact log Z": f"784 × {n_hidden}", "seconds": f"{seconds:.3g}"})
        if n_hidden == 20:
            value, slow = min((timed(numpy_log_z, *params) for _ in range(3)), key=lambda r: r[1])
            np.testing.assert_allclose(value, runs[0][0].value, atol=1e-3)
            rows[-1] |= {"chunked NumPy": f"{slow:.3g}", "ratio": f"{slow / seconds:.0f}×"}
    return report.table(rows)


def error_against_time(n_seeds):
    sets = {"digits": load_binarized_digits().train, "MNIST": load_binarized_mnist().train}
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained", sharey=True)
    rows = []
    for axis, (name, train) in zip(axes, sets.items(), strict=True):
        rbm = RBM(20, random_state=0).fit(train)
        truth, seconds = timed(rbm.log_partition, "exact")
        axis.axvline(seconds, color="silver", label="exact")
        for method, efforts in EFFORTS.items():
            points = []
            for effort in efforts:
                runs = [
                    timed(rbm.log_partition, method, random_state=seed + 1, **effort)
                    for seed in range(n_seeds)
                ]
                error = np.sqrt(np.mean([(run[0].value - truth.value) ** 2 for run in runs]))
                points.append((np.median([run[1] for run in runs]), error))
                rows.append(
                    {
                        "model": f"{name}, 20 hidden",
                        "method": method,
                        "effort": ", ".join(f"{k}={v:,}" for k, v in effort.items()),
                        "seconds": f"{points[-1][0]:.2g}",
                        "RMS error": f"{error:.2g}",
                        "reported": f"{np.median([run[0].stderr for run in runs]):.2g}",
                        "reliable": f"{sum(run[0].reliable for run in runs)} of {n_seeds}",
                    }
                )
            axis.loglog(*np.transpose(points), "o-", label=method)
        axis.set(title=f"{name}, 20 hidden units", xlabel="seconds")
    axes[0].set_ylabel("RMS error of log Z, nats")
    axes[0].legend()
    report.save_figure(figure, "log_z")
    return report.table(rows)


PARTS = {
    "published": published_model,
    "hidden": hidden_mode,
    "exact": exact_sums,
    "time": error_against_time,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    for part in options.parts:
        report.publish(f"log_z_{part}", report.hardware(), PARTS[part](options.seeds))


if __name__ == "__main__":
    main()
