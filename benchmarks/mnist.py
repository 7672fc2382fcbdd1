"""Train each method on binarized MNIST at its defaults, beside scikit-learn's BernoulliRBM."""

import argparse
from functools import partial
from time import perf_counter

import numpy as np
from sklearn.neural_network import BernoulliRBM

from benchmarks import report
from benchmarks.memory import with_peak_memory
from benchmarks.pictures import draw_sheets, tiles_of
from rbmkit import RBM
from rbmkit.datasets import load_binarized_mnist

N_HIDDEN = 500
QUICK = {"max_time": 5}
# The best of the rates 0.1, 0.03, 0.01 and 0.004 on the validation split.
SKLEARN = {"learning_rate": 0.01, "batch_size": 100, "n_iter": 15}


def as_ours(model, train):
    if isinstance(model, RBM):
        return model
    arrays = model.components_, model.intercept_visible_, model.intercept_hidden_
    return RBM.from_params(*arrays, data=train)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="short runs and wider error bars")
    is_quick = parser.parse_args().quick
    mnist = load_binarized_mnist()
    train = np.float32(mnist.train)
    settings = QUICK if is_quick else {}
    models = {m: RBM(N_HIDDEN, method=m, random_state=0, **settings) for m in report.METHODS}
    peer_settings = SKLEARN | ({"n_iter": 2} if is_quick else {})
    models["scikit-learn"] = BernoulliRBM(N_HIDDEN, random_state=0, **peer_settings)

    rows, tiles = [], {}
    for name, model in models.items():
        start = perf_counter()
        _, mebibytes = with_peak_memory(partial(model.fit, train))
        fitted = perf_counter()
        rbm = as_ours(model, train)
        log_z = rbm.log_partition(n_steps=2000, n_chains=64) if is_quick else rbm.log_partition()
        score = rbm.score(mnist.test, log_z=log_z.value)
        rows.append(
            {
                "method": name,
                "test log-likelihood": report.with_error(score, log_z),
                "seconds to fit": f"{fitted - start:.0f}",
                "seconds to score": f"{perf_counter() - fitted:.0f}",
                "peak MiB of fit": f"{mebibytes:.0f}",
            }
        )
        print(rows[-1], flush=True)
        tiles[f"{name}: {score:.1f}"] = tiles_of(rbm, mnist.valid if is_quick else None)
    baseline = report.independent_score(mnist.train, mnist.test)
    rows.append({"method": "independent pixels", "test log-likelihood": f"{baseline:.2f}"})
    name = "mnist_quick" if is_quick else "mnist"
    report.publish(
        name,
        report.hardware(),
        f"{N_HIDDEN} hidden units. The error is that of log Z; memory is beyond the input. "
        f"scikit-learn runs in float32, with {peer_settings}.",
        report.table(rows),
    )
    draw_sheets(name, tiles)


if __name__ == "__main__":
    main()
