"""Times a sweep, an epoch, log Z and a Potts sweep on a GPU: python -m benchmarks.gpu"""

import os
from importlib import import_module
from importlib.util import find_spec
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.report import hardware, publish, table
from rbmkit.backends import cuda

SHAPES = [(784, 500), (4096, 4096)]
POTTS_SHAPE = 96, 21
N_CHAINS = 4096
N_SWEEPS = 100
N_POTTS_SWEEPS = 10
N_TEMPERATURES = 1000
BATCH_SIZE = 1024
N_BATCHES = 58
N_REPEATS = 5
PEERS = {"PyTorch": "torch", "JAX": "jax"}


def rbm_tasks(rng, n_visible, n_hidden):
    W = np.float32(rng.normal(size=(n_visible, n_hidden)) / np.sqrt(n_visible))
    params = W, np.full(n_visible, -1, np.float32), np.zeros(n_hidden, np.float32)
    chains = rng.integers(2, size=(N_CHAINS, n_visible), dtype=np.uint8)
    rows = np.uint8(rng.integers(8, size=(N_BATCHES * BATCH_SIZE, n_visible), dtype=np.uint8) == 0)
    annealed = chains[: cuda.ANNEALED_CHAINS]
    shape = f"{n_visible:,} × {n_hidden:,}"
    yield f"{shape}: a sweep of {N_CHAINS:,} chains", N_SWEEPS, "gibbs", (params, chains, N_SWEEPS)
    yield f"{shape}: an epoch of {len(rows):,} rows", 1, "epoch", (params, rows, BATCH_SIZE, 0.01)
    name = f"{shape}: log Z, {len(annealed):,} chains of {N_TEMPERATURES:,} steps"
    yield name, 1, "anneal", (params, annealed, N_TEMPERATURES)


def potts_task(rng, n_columns, n_letters):
    owners = np.arange(n_columns).repeat(n_letters)
    upper = rng.normal(size=(len(owners),) * 2) / 20 * (owners[:, None] < owners)
    b = np.float32(rng.normal(size=len(owners)))
    states = np.eye(n_letters, dtype=np.uint8)[rng.integers(n_letters, size=(N_CHAINS, n_columns))]
    name = f"Potts, {n_columns} × {n_letters}: a sweep of {N_CHAINS:,} chains"
    return name, N_POTTS_SWEEPS, "potts", (np.float32(upper + upper.T), b, states, N_POTTS_SWEEPS)


def tasks():
    """Each has a name, the number by which its time is divided, a function and its arguments."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        yield from rbm_tasks(rng, *shape)
    yield potts_task(rng, *POTTS_SHAPE)


def measure(work):
    """The summary of the first run, and the median seconds of those after compiling and capture."""
    summary = work.summary(work.run())
    work.run()
    seconds = []
    for _ in range(N_REPEATS):
        began = perf_counter()
        work.run()
        seconds.append(perf_counter() - began)
    return summary, median(seconds)


def compare(sides):
    for name, divisor, function, arguments in tasks():
        results = {k: measure(getattr(side, function)(*arguments)) for k, side in sides.items()}
        times = {k: 1000 * seconds / divisor for k, (_, seconds) in results.items()}
        best_peer = min(ms for k, ms in times.items() if k != "rbmkit")
        row = {"task": name} | {f"{k}, ms": f"{ms:.3g}" for k, ms in times.items()}
        row["speed-up"] = f"{best_peer / times['rbmkit']:.2f}"
        row["results, which should agree"] = "; ".join(f"{x:.5g}" for x, _ in results.values())
        print(*row.values(), sep="   ", flush=True)
        yield row


def main():
    try:
        cuda.find_gpu()
    except RuntimeError as error:
        raise SystemExit(str(error)) from None
    # JAX would take most of the memory from the other two.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    modules = {"rbmkit": "rbmkit"} | {k: name for k, name in PEERS.items() if find_spec(name)}
    if "JAX" in modules and import_module("jax").default_backend() != "gpu":
        del modules["JAX"]
    sides = {k: import_module(f"benchmarks.gpu.{name}") for k, name in modules.items()}
    gpu_name = import_module("torch").cuda.get_device_name()
    packages = ["torch", "triton", *["jax"] * ("JAX" in sides)]
    note = "The speed-up is over the faster peer, and its target is 3."
    note += "" if "JAX" in sides else " JAX is left out, as no build of it for a GPU is installed."
    publish("gpu", f"{gpu_name}; {hardware(*packages)}", table(list(compare(sides))), note)


if __name__ == "__main__":
    main()
