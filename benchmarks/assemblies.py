"""Planted assemblies in rasters of spikes: how many a default RBM finds, beside NMF."""

import argparse
from time import perf_counter

import numpy as np
from sklearn.decomposition import NMF

from benchmarks import report
from rbmkit import RBM
from tests.rasters import Population

N_TEST_BINS = 2000
# An assembly is found if its members correlate above this with some component.
FOUND = 0.8
# The bins, the components, and what differs from 2,000 cells with 20 assemblies of 60.
RASTERS = {
    "large": (20_000, 32, {}),
    "wide": (20_000, 256, {}),
    "short": (2000, 32, {}),
    "many": (
        20_000,
        64,
        {"n_cells": 1500, "n_assemblies": 60, "size": 30, "activity": 0.01, "firing": 0.4},
    ),
    "weak": (10_000, 16, {"n_cells": 500, "n_assemblies": 10, "size": 20, "firing": 0.2}),
    "busy": (
        10_000,
        16,
        {"n_cells": 400, "n_assemblies": 8, "size": 40, "rate": 0.05, "activity": 0.1},
    ),
    "overlapping": (10_000, 16, {"n_cells": 300, "n_assemblies": 12, "size": 50}),
    "small": (6000, 16, {"n_cells": 300, "n_assemblies": 6, "size": 25}),
}


def by_rbm(train, n_components, seed):
    return RBM(n_components, random_state=seed).fit(train)


def by_random_start(train, n_components, seed):
    rbm = RBM(n_components, n_iter=0, warm_start=True, random_state=seed).fit(train)
    return rbm.set_params(n_iter="auto").fit(train)


def by_nmf(train, n_components, seed):
    return NMF(n_components, random_state=seed).fit(np.float32(train))


SIDES = {"rbm": by_rbm, "random-start": by_random_start, "nmf": by_nmf}


def measure(name, sides, seed):
    n_bins, n_components, shape = RASTERS[name]
    rng = np.random.default_rng(seed)
    population = Population.random(rng, **shape)
    train = population.record(n_bins, rng)
    test = population.record(N_TEST_BINS, rng)
    for side in sides:
        began = perf_counter()
        model = SIDES[side](train, n_components, seed)
        seconds = perf_counter() - began
        matches = population.matches(model.components_)
        row = {
            "raster": name,
            "seed": seed,
            "side": side,
            "found": f"{np.sum(matches > FOUND)} of {len(matches)}",
            "least correlation": f"{matches.min():.2f}",
            "seconds": f"{seconds:.1f}",
        }
        if isinstance(model, RBM):
            gap = population.score(test) - model.score(test)
            row["nats below the generator"] = report.with_error(gap, model.log_partition())
        print(row, flush=True)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rasters", nargs="+", choices=RASTERS, default=list(RASTERS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["rbm", "nmf"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    rows = [
        row
        for name in options.rasters
        for seed in options.seeds
        for row in measure(name, options.sides, seed)
    ]
    report.publish("assemblies", report.hardware(), report.table(rows))


if __name__ == "__main__":
    main()
