"""One and two one-thread Dask workers: annealing, and data-parallel training on binarized MNIST."""

import argparse
import pickle
from time import perf_counter

import numpy as np
from distributed import Client

from benchmarks import report
from rbmkit import RBM
from rbmkit.datasets import load_binarized_mnist

N_ROUND_TRIPS = 20


def workers(n_workers):
    return Client(
        n_workers=n_workers, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    )


def timed(function, *arguments, **options):
    start = perf_counter()
    return function(*arguments, **options), perf_counter() - start


def annealing():
    W, b, c = report.published_params("mnist_cd25")
    model, rows = RBM.from_params(W.T, b, c, data=load_binarized_mnist().valid), []
    for n_workers in (0, 1, 2):
        with workers(max(n_workers, 1)):
            twin = pickle.loads(pickle.dumps(model)).set_params(
                device="dask" if n_workers else "cpu", n_threads=1
            )
            twin.log_partition(n_steps=64, n_chains=32)
            log_z, seconds = timed(twin.log_partition, n_steps=5000)
        rows.append(
            {
                "workers": n_workers or "none",
                "log Z": repr(log_z.value),
                "seconds": f"{seconds:.1f}",
            }
        )
        print(rows[-1], flush=True)
    return rows


def traffic():
    """A round that computes nothing, by the number of hidden units."""
    with workers(2) as client:
        for n_hidden in (1, 500, 5000):
            weights = np.ones((784, n_hidden), np.float32)

            def round_trip(weights=weights):
                sent = client.scatter(weights, hash=False)
                client.gather(
                    [
                        client.submit(np.copy, sent, workers=[w], pure=False)
                        for w in client.nthreads()
                    ]
                )

            seconds = np.median([timed(round_trip)[1] for _ in range(N_ROUND_TRIPS)])
            yield {"MB": f"{weights.nbytes / 1e6:.2f}", "ms a round": f"{1000 * seconds:.1f}"}


def training(split, runs):
    mnist, rows = load_binarized_mnist(), []
    for n_workers, n_epochs in runs:
        model = RBM(
            500,
            n_iter=n_epochs,
            early_stopping=False,
            device="dask" if n_workers else "cpu",
            n_threads=1,
            random_state=0,
        )
        with workers(max(n_workers, 1)):
            RBM(2, n_iter=1, device="dask").fit(mnist.valid[:500])
            _, seconds = timed(model.fit, mnist.train)
        score = model.set_params(device="cpu", n_threads=None).score(getattr(mnist, split))
        row = {"workers": n_workers or "none", "epochs": n_epochs, "seconds": f"{seconds:.1f}"}
        rows.append(row | {split: report.with_error(score, model.log_partition())})
        print(rows[-1], flush=True)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    runs = [(0, 20), (1, 20), (2, 20), (2, 24)]
    tables = annealing(), list(traffic()), training(parser.parse_args().split, runs)
    report.publish("cluster", *map(report.table, tables), report.hardware("distributed"))
