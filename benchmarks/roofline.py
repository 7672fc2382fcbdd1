"""How near the kernels come to the rate at which one core can load floats and add them."""

import ctypes
import subprocess
import sysconfig
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np

from benchmarks import report
from rbmkit import RBM
from rbmkit.backends.protocols import WeightedRows
from rbmkit.core import bits
from rbmkit.datasets import load_binarized_mnist

N_TURNS = 25
N_ROWS = 200
N_SWEEPS = 32
# Floats to read over and over: few enough for the first-level cache, and for the second.
CACHES = {"L1": 2**12, "L2": 2**16}
PROBE_ADDS = 2**26
KERNELS = Path(__file__).parent.parent / "rbmkit/backends/kernels"
# Those of step_kernels.c.
STRIP, N_HIDDEN, STEP_ROWS, N_DOTTED = 384, 512, 100, 10


def _compiled(folder, name, *others):
    library, compiler = Path(folder, f"{name}.so"), sysconfig.get_config_var("CC").split()
    flags = ["-O3", "-march=native", "-shared", "-fPIC", "-pthread", f"-I{KERNELS}"]
    sources = Path(__file__).with_name(f"{name}.c"), *others
    subprocess.run([*compiler, *flags, *sources, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def _probe(folder):
    return _compiled(folder, "roofline").load_and_add


def _kernels(params, X):
    """For each kernel, a call and the additions of weights or means that it cannot avoid."""
    W, b, c = params
    model = RBM.from_params(W.T, b, c).set_params(n_threads=1)._model()
    rows = model.gibbs(bits.pack(X[:N_ROWS]), 50, 0)
    means, hidden = model.means_and_draws(rows, 1)
    later = model.gibbs(hidden, 1, 2, from_hidden=True)
    on, visible_flips = (int(bits.unpack(r, len(b)).sum()) for r in (rows, rows ^ later))
    hidden_flips = int(bits.unpack(hidden ^ model.means_and_draws(later, 3)[1], len(c)).sum())
    sweep = visible_flips * len(c) + hidden_flips * len(b)
    scratch, gradient = model.with_params(model.params), WeightedRows(rows, means, np.ones(N_ROWS))
    return {
        "hidden means": (lambda: model.hidden_means(rows), on * len(c)),
        "weighted gradient": (lambda: scratch.sgd_step(gradient, 1e-6, 0), on * len(c)),
        "Gibbs sweeps": (lambda: model.gibbs(rows, N_SWEEPS, 4), N_SWEEPS * sweep),
        # Per weight and row: 3 operations for the odds of a flip, and about 8 for the gradient.
        "pseudolikelihood": (lambda: model.pseudolikelihood_gradient(rows[:32]), 32 * 11 * W.size),
    }


def roofline(params, X):
    """Two paragraphs for the report."""
    with TemporaryDirectory() as folder:
        probe = _probe(folder)
        calls = _kernels(params, X)
        for level, size in CACHES.items():
            calls[level] = (lambda size=size: probe(size, PROBE_ADDS // size)), PROBE_ADDS
        turns = [[timeit(call, number=2) / 2 for call, _ in calls.values()] for _ in range(N_TURNS)]
    seconds = dict(zip(calls, np.median(turns, axis=0), strict=True))
    rates = {name: adds / seconds[name] / 1e9 for name, (_, adds) in calls.items()}
    rows = [
        {"kernel": name, "10⁹ operations a second": f"{rate:.1f}"}
        | {f"of the {level} rate": f"{rate / rates[level]:.0%}" for level in CACHES}
        for name, rate in rates.items()
        if name not in CACHES
    ]
    limits = " and ".join(f"{rates[level]:.1f} from {level}" for level in CACHES)
    return f"One core loads and adds, in 10⁹ floats a second, {limits}.", report.table(rows)


def step_roofline():
    """For each kernel of the training step, the bytes that it must load, over the time it takes.

    Its roofline is the probe's rate on as many bytes as the kernel keeps returning to.
    """
    rows = load_binarized_mnist().train[:STEP_ROWS, :STRIP]
    visible = bits.pack(rows)
    hidden = bits.pack(np.random.default_rng(0).random((STEP_ROWS, N_HIDDEN)) < 0.5)
    n_weights = STRIP * N_HIDDEN
    kernels = {
        "sparse_sums": (2 * int(rows.sum()) * N_HIDDEN, 2 * n_weights),
        "table_sums": (2 * STEP_ROWS * n_weights // 4, 2**14),
        "dot_products": (2 * N_DOTTED * n_weights, 2**13),
        "rounding": (4 * n_weights, 6 * n_weights),
        "transposition_of_weights": (2 * n_weights, 4 * n_weights),
        "adam_rows": (16 * n_weights, 16 * n_weights),
    }
    with TemporaryDirectory() as folder:
        probe, step = _probe(folder), _compiled(folder, "step_kernels", KERNELS / "pool.c")
    step.prepare(*(ctypes.c_void_p(x.ctypes.data) for x in (visible, hidden)))
    for name, (n_bytes, working_bytes) in kernels.items():
        n_passes = 4 * n_bytes // working_bytes + 4
        calls = getattr(step, name), partial(probe, working_bytes // 4, n_passes)
        turns = [[timeit(call, number=10) / 10 for call in calls] for _ in range(N_TURNS)]
        seconds, probe_seconds = np.median(turns, axis=0)
        rate, limit = n_bytes / seconds / 1e9, n_passes * working_bytes / probe_seconds / 1e9
        yield {
            "kernel": name.replace("_", " "),
            "µs": f"{1e6 * seconds:.0f}",
            "GB/s": f"{rate:.0f}",
            "roofline": f"{limit:.0f}",
            "share": f"{rate / limit:.0%}",
        }
