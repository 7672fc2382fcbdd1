"""Hidden cells filled in by RBMImputer, KNNImputer and IterativeImputer; and PL against SML.

Cells are hidden at random, in the training rows too. Peers get their best settings on validation
rows. Accuracy and the Brier score are over the hidden cells of the first test rows.
"""

import argparse
import warnings
from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from benchmarks import report
from rbmkit import RBM, RBMImputer

SETS, SHARES = ("nltcs", "plants", "mushrooms", "adult"), (0.1, 0.3, 0.5)
N_ROWS = {"train": None, "valid": 300, "test": 1000}
N_BINS = 10


def hidden(name, share):
    """For each split, the rows with missing values and the whole rows."""
    rng, rows = np.random.default_rng(0), report.density_set(name)
    whole = {split: rng.permutation(rows[split])[:n].astype(float) for split, n in N_ROWS.items()}
    return {k: (np.where(rng.random(X.shape) < share, np.nan, X), X) for k, X in whole.items()}


def cells(predict, holed, whole):
    return predict(holed)[np.isnan(holed)], whole[np.isnan(holed)]


def brier(probabilities, truth):
    return np.mean((probabilities - truth) ** 2)


def accuracy(probabilities, truth):
    return np.mean((probabilities > 0.5) == truth)


def calibration(probabilities, truth):
    """For each bin: its share of the cells, their mean probability, and how often they are on."""
    bins = np.minimum(probabilities * N_BINS, N_BINS - 1).astype(int)
    counts = np.bincount(bins, minlength=N_BINS)
    means = (np.bincount(bins, x, N_BINS) / np.maximum(counts, 1) for x in (probabilities, truth))
    return counts / len(bins), *means


def rbm(data):
    return RBMImputer(random_state=0).fit(data["train"][0]).rbm_.impute_proba


def knn(data):
    options = [KNNImputer(n_neighbors=k).fit(data["train"][0]).transform for k in (5, 15, 50)]
    return min(options, key=lambda predict: brier(*cells(predict, *data["valid"])))


def iterative(data):
    imputer = IterativeImputer(min_value=0, max_value=1, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        imputer.fit(data["train"][0])
    rounds, n_columns = imputer.imputation_sequence_, data["train"][0].shape[1]

    def after(n_rounds):
        def predict(X):
            imputer.imputation_sequence_ = rounds[: n_rounds * n_columns]
            return imputer.transform(X)

        return predict

    return min(
        map(after, (1, 2, 4, 10)), key=lambda predict: brier(*cells(predict, *data["valid"]))
    )


IMPUTERS = {"rbmkit": rbm, "KNN": knn, "iterative": iterative}


def race(names):
    rows, pooled = [], {name: [] for name in names}
    for data_set, share in ((name, share) for name in SETS for share in SHARES):
        data, row = hidden(data_set, share), {"set": data_set, "hidden": f"{share:.0%}"}
        for name in names:
            start = perf_counter()
            pooled[name].append(found := cells(IMPUTERS[name](data), *data["test"]))
            shares, said, seen = calibration(*found)
            figures = (
                f"{accuracy(*found):.2%}, {brier(*found):.4f}, {shares @ abs(said - seen):.3f}"
            )
            row[name] = f"{figures}, {perf_counter() - start:.0f} s"
        rows.append(row)
        print(row, flush=True)
    draw(pooled)
    legend = "Accuracy, Brier score, calibration error, and the time to fit and fill."
    report.publish("imputation", legend, report.table(rows), report.hardware())


def draw(pooled):
    figure, axes = plt.subplots(figsize=(4.5, 4.2))
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, found in pooled.items():
        axes.plot(
            *calibration(*map(np.concatenate, zip(*found, strict=True)))[1:], "o-", label=name
        )
    axes.set(xlabel="probability given", ylabel="share of cells that are on")
    axes.legend()
    report.save_figure(figure, "calibration")


def methods():
    """On whole training rows: the log loss of single cells, and how far samples' pairs are off."""
    rows = []
    for name in SETS:
        data, row = report.density_set(name), {"set": name}
        test = data["test"].astype(float)
        for method in ("pseudolikelihood", "sml"):
            model = RBM(method=method, random_state=0).fit(data["train"])
            drawn = model.sample(5000, random_state=0)
            gaps = drawn.T @ drawn / len(drawn) - test.T @ test / len(test)
            loss = -model.pseudo_log_likelihood(test).mean() / test.shape[1]
            row[method] = f"{loss:.4f}, {np.sqrt(np.mean(gaps**2)):.4f}, {model.score(test):.2f}"
        rows.append(row)
        print(row, flush=True)
    legend = "Log loss of one hidden cell, RMS error of the samples' pair rates, log-likelihood."
    report.publish("imputation_methods", legend, report.table(rows), report.hardware())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["race", "methods"])
    parser.add_argument("--imputers", nargs="+", choices=IMPUTERS, default=list(IMPUTERS))
    arguments = parser.parse_args()
    race(arguments.imputers) if arguments.part == "race" else methods()
