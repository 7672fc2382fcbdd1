"""Choose the weight decay of the long run on grey MNIST, on 10,000 images that it leaves out."""

import argparse

import numpy as np

from benchmarks import report, runs
from rbmkit import RBM
from rbmkit.datasets import load_mnist

N_HELD_OUT = 10_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decays", type=float, nargs="+", default=[2e-5, 6e-5])
    parser.add_argument("--epochs", type=int, default=60)
    options = parser.parse_args()
    grey = np.random.default_rng(0).permutation(load_mnist().train) / np.float32(255)
    held_out, train = grey[:N_HELD_OUT], grey[N_HELD_OUT:]
    [run] = [run for run in runs.RUNS if run.group == "grey"]
    rows = []
    for decay in options.decays:
        shorter = {"max_time": None, "n_iter": options.epochs, "weight_decay": decay}
        rbm = RBM(random_state=0, **run.settings | shorter).fit(train)
        rows.append(
            {
                "decay": f"{decay:g}",
                "training": f"{rbm.score(train[:N_HELD_OUT]):.2f}",
                "held out": report.with_error(rbm.score(held_out), rbm.log_partition()),
            }
        )
        print(rows[-1], flush=True)
    report.publish("decay", report.hardware(), f"{options.epochs} epochs.", report.table(rows))


if __name__ == "__main__":
    main()
