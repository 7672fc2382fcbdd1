"""The families of sequences, and the measures of a model of one."""

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks import report
from rbmkit.sequences import read_alignment, sequence_weights

MAX_ANGSTROMS, MIN_SEPARATION = 8, 5
WILD_TYPE = "DLG4_RAT/313-391"


def family(name):
    X = read_alignment(report.data_file(f"sequences/{name}.fasta.gz"))
    return X, sequence_weights(X)


def codes_of(X):
    return np.stack([X[name].cat.codes for name in X], axis=1)


def one_hot(X):
    return np.eye(len(X[1].cat.categories), dtype=np.float32)[codes_of(X)]


def precisions(name, strengths):
    """Of the L and the 2L strongest pairs, for L columns."""
    pairs = pd.read_csv(report.data_file(f"sequences/{name}_distances.csv"))
    pairs = pairs[pairs.j - pairs.i >= MIN_SEPARATION]
    order = np.argsort(-strengths[pairs.i - 1, pairs.j - 1])
    are_contacts = (pairs.angstroms.to_numpy() < MAX_ANGSTROMS)[order]
    return [are_contacts[: k * len(strengths)].mean() for k in (1, 2)]


def mutation_correlation(scores):
    """Between scores of PDZ's single mutants and their measured binding."""
    scan = pd.read_csv(report.data_file("sequences/pdz_mutations.csv"))
    predicted = [scores.loc[k, letter] for k, letter in zip(scan.column, scan.to, strict=True)]
    return spearmanr(predicted, scan.binding).statistic


def covariance_correlation(X, weights, samples):
    """Over all pairs of letters in different columns. ``samples`` are one-hot."""
    rows = one_hot(X)
    owners = np.arange(rows.shape[1]).repeat(rows.shape[2])
    real = np.cov(rows.reshape(len(rows), -1).T, aweights=weights)
    drawn = np.cov(samples.reshape(len(samples), -1).T)
    is_pair = owners[:, None] < owners
    return np.corrcoef(real[is_pair], drawn[is_pair])[0, 1]
