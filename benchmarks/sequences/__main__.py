"""Contacts, mutations, samples and likelihoods of sequence families; and sparse Ising models."""

import argparse
from functools import partial
from importlib import import_module
from importlib.metadata import version
from time import perf_counter

import numpy as np

from benchmarks import report
from benchmarks.sequences import data
from rbmkit import RBM, BoltzmannMachine
from rbmkit.sequences import mutant_scores, sequence_weights

N_SAMPLES = 10_000
LONG_SWEEPS = 5000
# As many samples as bmDCA has chains, and the most seconds that it gets.
FEW_SAMPLES = 2000
PEER_SECONDS = 180
HELD_OUT_SHARE = 0.2


def timed(function, *arguments, **options):
    start = perf_counter()
    return function(*arguments, **options), perf_counter() - start


def _contact_row(name, X, title, model, seconds):
    is_matrix = isinstance(model, np.ndarray)
    top, twice = data.precisions(name, model if is_matrix else model.coupling_strengths())
    row = {"family": name, "model": title, "top L": f"{top:.3f}", "top 2L": f"{twice:.3f}"}
    if name == "pdz" and not is_matrix:
        scores = mutant_scores(model, X.loc[data.WILD_TYPE])
        row["mutations"] = f"{data.mutation_correlation(scores):.3f}"
    print(row := row | {"seconds": f"{seconds:.1f}"}, flush=True)
    return row


def _contact_rows(fits):
    for name in ("pdz", "lactamase"):
        X, weights = data.family(name)
        for title, fit in fits.items():
            yield _contact_row(name, X, title, *timed(fit, X, weights))


def contacts():
    models = {
        "BoltzmannMachine": BoltzmannMachine(random_state=0),
        "mean_field": BoltzmannMachine("mean_field"),
    }
    fits = {title: partial(_fit_weighted, model) for title, model in models.items()}
    return _contact_rows(fits)


def _fit_weighted(model, X, weights):
    return model.fit(X, sample_weight=weights)


def dca():
    """The peers of `contacts`."""
    peers = import_module("benchmarks.sequences.peers")
    fits = {"our own plmDCA": peers.plm_dca, "mean-field DCA": peers.mean_field_strengths}
    return _contact_rows(fits)


def sixth():
    """The tutorial's part of PDZ, which has the wild type."""
    X = data.family("pdz")[0][::6]
    potts = BoltzmannMachine(random_state=0)
    fit = timed(potts.fit, X, sample_weight=sequence_weights(X))
    yield _contact_row("pdz", X, "BoltzmannMachine", *fit)


def drelu():
    for name in ("pdz", "lactamase"):
        X, weights = data.family(name)
        rbm = RBM(hidden="drelu", random_state=0)
        yield _contact_row(name, X, "dReLU RBM", *timed(rbm.fit, X, sample_weight=weights))
    X, weights = data.family("pdz")
    independent = BoltzmannMachine(n_iter=0).fit(X, sample_weight=weights)
    scores = mutant_scores(independent, X.loc[data.WILD_TYPE])
    yield {
        "family": "pdz",
        "model": "independent sites",
        "mutations": f"{data.mutation_correlation(scores):.3f}",
    }


def samples():
    X, weights = data.family("riboswitch")
    model, seconds = timed(BoltzmannMachine("sml", random_state=0).fit, X, sample_weight=weights)
    drawn = model.sample(N_SAMPLES, random_state=0)
    later = model.gibbs(drawn[: N_SAMPLES // 2], LONG_SWEEPS, random_state=1)
    for title, rows in [
        (f"{N_SAMPLES:,} samples", drawn),
        (f"half of them, {LONG_SWEEPS:,} sweeps later", later),
        (f"{FEW_SAMPLES:,} of the first", drawn[:FEW_SAMPLES]),
    ]:
        correlation = data.covariance_correlation(X, weights, data.one_hot(rows))
        yield {"rows": title, "correlation": f"{correlation:.3f}", "seconds": f"{seconds:.1f}"}


def bmdca():
    """The peer of `samples`."""
    X, weights = data.family("riboswitch")
    peers = import_module("benchmarks.sequences.peers")
    (chains, n_updates), seconds = timed(peers.bm_dca, X, weights, PEER_SECONDS)
    yield {
        "rows": f"{len(chains):,} chains of adabmDCA {version('adabmDCA')}, {n_updates} updates",
        "correlation": f"{data.covariance_correlation(X, weights, chains):.3f}",
        "seconds": f"{seconds:.1f}",
    }


def units():
    """Only sequences with no close relative are held out, so none has a twin in training."""
    for name in ("riboswitch", "pdz"):
        X, weights = data.family(name)
        is_test = (weights == 1) & (np.random.default_rng(0).random(len(X)) < HELD_OUT_SHARE)
        for hidden in ("bernoulli", "drelu"):
            rbm = RBM(100, hidden=hidden, random_state=0)
            _, seconds = timed(rbm.fit, X[~is_test], sample_weight=weights[~is_test])
            log_z = rbm.log_partition()
            score = report.with_error(rbm.score(X[is_test], log_z=log_z.value), log_z)
            print(
                row := {"family": name, "units": hidden, "test": score, "seconds": f"{seconds:.0f}"}
            )
            yield row


def dna():
    """Each base is three bits, of which at most one is on."""
    splits = {
        k: x.reshape(len(x), -1, 3) @ [1, 2, 3] for k, x in report.density_set("dna_twenty").items()
    }
    typed = {"visible": "categorical", "random_state": 0}
    models = {
        "BoltzmannMachine": BoltzmannMachine(**typed),
        "BoltzmannMachine, l1 by EBIC": BoltzmannMachine(l1="ebic", **typed),
        "RBM": RBM(**typed),
        "independent columns": BoltzmannMachine(n_iter=0, **typed),
    }
    for title, model in models.items():
        _, seconds = timed(model.fit, splits["train"])
        score = report.with_error(model.score(splits["test"]), model.log_partition())
        yield {"model": title, "test": score, "seconds": f"{seconds:.1f}"}


PARTS = {part.__name__: part for part in (contacts, dca, sixth, drelu, samples, bmdca, units, dna)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    for name in parser.parse_args().parts:
        report.publish(f"sequences_{name}", report.hardware(), report.table(list(PARTS[name]())))


if __name__ == "__main__":
    main()
