"""One-thread Dask workers: annealing, data-parallel training on binarized MNIST, and traffic."""

import argparse
import pickle
from time import perf_counter

import dask
import numpy as np
from distributed import Client

from benchmarks import report
from rbmkit import RBM
from rbmkit.datasets import load_binarized_digits, load_binarized_mnist
from rbmkit.models.rbm.distributed.shards import useful_workers
from rbmkit.training.settings import Asked

N_TURNS, N_ROUND_TRIPS, MANY_WORKERS = 2, 20, 16
N_STEPS, N_EPOCHS = 14_500, 20
SETTINGS = {
    # By default each large array is fetched afresh from the system.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # With every core busy, Dask's monitors take their time from the work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


def workers(n_workers, **options):
    address = {"host": "127.0.0.1"} if options.get("processes", True) else {}
    with dask.config.set(SETTINGS):
        return Client(
            n_workers=n_workers, threads_per_worker=1, dashboard_address=None, **address, **options
        )


def timed(function, *arguments, **options):
    start = perf_counter()
    return function(*arguments, **options), perf_counter() - start


def in_turns(work, name, counts):
    """``work`` gets the device and the turn, and gives a result and its seconds."""
    found = {}
    for n_workers in counts:
        turns = found.setdefault(n_workers, [])
        with workers(max(n_workers, 1)):
            turns.append(work("dask" if n_workers else "cpu", len(turns)))
        print(n_workers, turns[-1], flush=True)
    return [
        {
            "workers": n_workers or "none",
            name: "; ".join(result for result, _ in turns),
            "seconds": "; ".join(f"{seconds:.1f}" for _, seconds in turns),
        }
        for n_workers, turns in found.items()
    ]


def annealing():
    W, b, c = report.published_params("mnist_cd25")
    model = RBM.from_params(W.T, b, c, data=load_binarized_mnist().valid)

    def anneal(device, turn):
        twin = pickle.loads(pickle.dumps(model)).set_params(device=device, n_threads=1)
        twin.log_partition(n_steps=64)
        log_z, seconds = timed(twin.log_partition, n_steps=N_STEPS)
        return repr(log_z.value), seconds

    return in_turns(anneal, "log Z", [0, *[1, 2] * N_TURNS])


def training():
    mnist = load_binarized_mnist()

    def fit(device, turn):
        RBM(2, n_iter=1, device="dask").fit(mnist.valid[:500])
        model = RBM(500, n_iter=N_EPOCHS, early_stopping=False, n_threads=1, random_state=turn)
        _, seconds = timed(model.set_params(device=device).fit, mnist.train)
        score = model.set_params(device="cpu", n_threads=2).score(mnist.test)
        return report.with_error(score, model.log_partition()), seconds

    return in_turns(fit, "test", [0, *[1, 2] * N_TURNS])


def _validation_score(data, n_hidden, device, settings):
    model = RBM(n_hidden, device=device, n_threads=1, random_state=0, **settings).fit(data.train)
    effort = {"n_steps": 4000, "n_chains": 48} if n_hidden > 20 else {}
    log_z = model.set_params(device="cpu").log_partition(**effort)
    return report.with_error(model.score(data.valid, log_z=log_z), log_z)


def likelihood():
    """Workers that share this process's cores still show what averaging costs."""
    sets = {"digits": load_binarized_digits(), "MNIST": load_binarized_mnist()}
    cases = [
        ("digits", 16, {"n_iter": 1000}),
        ("digits", 256, {}),
        ("MNIST", 256, {"n_iter": 20}),
        ("MNIST", 100, {"n_iter": 80, "gibbs_steps": 3}),
    ]
    with workers(MANY_WORKERS, processes=False):
        for name, n_hidden, settings in cases:
            n_useful = useful_workers(len(sets[name].train), Asked(**settings))
            yield {
                "fit": f"{name}, {n_hidden} hidden units, {settings}",
                "workers in use": min(n_useful, MANY_WORKERS),
            } | {d: _validation_score(sets[name], n_hidden, d, settings) for d in ("cpu", "dask")}


def empty_round(client, weights):
    sent = client.scatter(weights, hash=False)
    tasks = [
        client.submit(np.stack, [sent] * 2, workers=[w], pure=False) for w in client.nthreads()
    ]
    return sum(part / len(tasks) for part in client.gather(tasks))


def traffic():
    """A round that computes nothing: 784 × 500 weights go out, and twice that comes back."""
    weights = np.ones((784, 500), np.float32)
    for n_workers in (1, 2, 4, 8):
        with workers(n_workers) as client:
            times = [timed(empty_round, client, weights)[1] for _ in range(N_ROUND_TRIPS)]
        yield {"workers": n_workers, "ms an empty round": f"{1000 * np.median(times):.0f}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (annealing, training, likelihood, traffic)}
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    tables = [report.table(list(parts[name]())) for name in parser.parse_args().parts]
    report.publish("cluster", *tables, report.hardware("distributed"))
