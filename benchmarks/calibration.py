"""Are AIS's error bars honest? Hard models of known log Z, and a grid search's ranking."""

import argparse
from itertools import combinations, product
from math import hypot

import numpy as np

from benchmarks import report
from benchmarks.hard_models import FAMILIES
from rbmkit import RBM
from rbmkit.datasets import load_binarized_digits

Z_95 = 1.96


def summary(title, results):
    misses = np.array([(abs(e.value - truth), e.stderr) for e, truth in results if e.reliable])
    errors, stderrs = misses.reshape(-1, 2).T
    return {
        "models": title,
        "number": len(results),
        "reliable": f"{len(errors) / len(results):.0%}",
        "of those, in the 95% interval": f"{np.mean(errors <= Z_95 * stderrs):.0%}",
        "largest error": f"{errors.max():.2f}",
    }


def ranking(seed):
    digits, scores = load_binarized_digits(), []
    for n_hidden, method in product((8, 12, 16, 20), report.METHODS):
        rbm = RBM(n_hidden, method=method, random_state=seed).fit(digits.train)
        exact, annealed = rbm.log_partition("exact"), rbm.log_partition("ais")
        both = (rbm.score(digits.valid, log_z=log_z.value) for log_z in (exact, annealed))
        scores.append((*both, annealed.stderr))
    pairs = list(combinations(scores, 2))
    swapped = [(a, b) for a, b in pairs if (a[0] > b[0]) != (a[1] > b[1])]
    n_clear = sum(abs(a[1] - b[1]) > Z_95 * hypot(a[2], b[2]) for a, b in swapped)
    return (
        f"In a grid of {len(scores)} models on the digits, AIS orders {len(swapped)} of "
        f"{len(pairs)} pairs otherwise than the exact sums; {n_clear} beyond the error bar."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    rng, rows, everything = np.random.default_rng(seed), [], []
    for family in FAMILIES:
        results = [
            (rbm.log_partition("ais", random_state=int(rng.integers(2**31))), truth)
            for rbm, truth in family(rng)
        ]
        everything += results
        rows.append(summary(family.__name__.replace("_", " "), results))
        print(rows[-1], flush=True)
    rows.append(summary("all", everything))
    report.publish("calibration", report.hardware(), report.table(rows), ranking(seed))


if __name__ == "__main__":
    main()
