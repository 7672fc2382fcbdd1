"""Ten million rows, sorted by class, from disk under a cap on memory, and shuffled in memory.

The rows are bits drawn from grey MNIST. The file, of 7.8 GB, goes to the temporary folder.
"""

import argparse
import os
import re
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import report
from rbmkit import RBM
from rbmkit.backends.native import draw_bits
from rbmkit.core.bits import unpack
from rbmkit.core.keys import row_keys
from rbmkit.datasets import load_binarized_mnist, load_mnist

CAP_BYTES, CHUNK_ROWS = 2**30, 50_000


def write_rows(path, n_rows):
    mnist, rng = load_mnist(), np.random.default_rng(0)
    picks = rng.integers(len(mnist.train), size=n_rows)
    picks, grey = (
        picks[np.argsort(mnist.train_labels[picks], kind="stable")],
        np.float32(mnist.train / 255),
    )
    with open(path, "wb") as file:
        for start in range(0, n_rows, CHUNK_ROWS):
            probabilities = grey[picks[start : start + CHUNK_ROWS]]
            file.write(
                unpack(draw_bits(probabilities, row_keys(start, len(probabilities))), 784).data
            )
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fit(path, is_on_disk):
    if is_on_disk:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        X = np.memmap(path, np.uint8, "r", shape=(path.stat().st_size // 784, 784))
    else:
        # Every epoch in memory is a fresh shuffle of all rows.
        X = np.fromfile(path, np.uint8).reshape(-1, 784)
    start = perf_counter()
    model = RBM(n_iter=1, early_stopping=False, random_state=0).fit(X)
    seconds, peak = (
        perf_counter() - start,
        re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()),
    )
    return model, seconds, int(peak[1]) // 1024


def main(n_rows):
    rows, test = [], load_binarized_mnist().test
    with tempfile.TemporaryDirectory() as folder:
        write_rows(path := Path(folder, "rows"), n_rows)
        for name, is_on_disk in [("disk", True), ("memory", False)]:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                model, seconds, peak = pool.submit(fit, path, is_on_disk).result()
            score = report.with_error(model.score(test), model.log_partition())
            rows.append(
                {"rows in": name, "seconds": round(seconds), "peak MiB": peak, "test": score}
            )
            print(rows[-1], flush=True)
    report.publish("disk", f"One epoch of {n_rows:,} rows.", report.table(rows), report.hardware())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    main(parser.parse_args().rows)
