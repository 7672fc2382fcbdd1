"""Fills, samples and classification on real tables, with rbmkit at its defaults.

Everything runs on one thread, and times are processor time. Results are kept in
`results/tables.json`, and only those of the methods after --again are measured anew. The part
`times` measures the fills of rbmkit and missForest again, in under three minutes.
"""

import argparse
import json
from time import process_time

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits

from benchmarks import report
from benchmarks.tables import data, measures, peers
from rbmkit import BoltzmannMachine, RBMClassifier, RBMImputer

KEPT = report.RESULTS / "tables.json"
N_DRAWS, N_FOLDS, N_SAMPLE_SETS = 9, 3, 3
TRAINING_SHARE = 2 / 3


def fills(name, method, seed, hide=data.with_hidden_cells):
    table = data.load(name)
    holed, is_label = hide(table, seed), data.is_label(table)
    whole, X = data.as_numbers(table, table), data.as_numbers(holed, table)
    start, found = process_time(), {}
    if method == "rbmkit":
        imputer = RBMImputer(n_threads=1, random_state=seed)
        filled = data.as_numbers(imputer.fit_transform(holed), table)
    else:
        filled = peers.made_legal(peers.IMPUTERS[method](X, is_label, seed), X)
    found["seconds"] = process_time() - start
    found["numbers"], found["labels"] = measures.fill_errors(filled, whole, np.isnan(X), is_label)
    if method == "rbmkit":
        draws = [data.as_numbers(own, table) for own in imputer.draw(holed, N_DRAWS)]
        # Ties must be broken by other random numbers than those that chose the hidden cells.
        rng = np.random.default_rng([seed, 1])
        found["coverage"] = measures.coverage(np.array(draws), whole, np.isnan(X) & ~is_label, rng)
    return found


def at_random(name, method, seed):
    return fills(name, method, seed, data.with_cells_hidden_at_random)


def samples(name, method, seed):
    table = data.load(name).sample(frac=1, random_state=seed)
    n_train, is_label = int(TRAINING_SHARE * len(table)), data.is_label(table)
    train, held_out = np.split(data.as_numbers(table, table), [n_train])
    start, n_samples = process_time(), N_SAMPLE_SETS * len(held_out)
    if method == "rbmkit":
        rbm = BoltzmannMachine(n_components="auto", n_threads=1, random_state=seed)
        rbm.fit(table[:n_train])
        drawn = data.as_numbers(rbm.sample(n_samples, random_state=seed), table)
    else:
        drawn = peers.copula_samples(train, n_samples, seed)
    seconds, sets = process_time() - start, np.split(drawn, N_SAMPLE_SETS)
    return {
        "AUC": float(np.mean([measures.detection_auc(x, held_out, is_label, seed) for x in sets])),
        "distance": measures.distance_ratio(drawn, held_out, train, is_label),
        "seconds": seconds,
    }


def classification(name, method, seed):
    if not (label := data.TABLES[name][1]):
        return {}
    X, y = data.load(name).drop(columns=label), data.load(name)[label]
    model = RBMClassifier(n_threads=1, random_state=seed)
    if method != "rbmkit":
        model = HistGradientBoostingClassifier(categorical_features=data.is_label(X))
        X = data.as_numbers(X, X)
    start, folds = process_time(), StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed)
    accuracy = cross_val_score(model, X, y, cv=folds, error_score="raise").mean()
    return {"accuracy": float(accuracy), "seconds": (process_time() - start) / N_FOLDS}


PARTS = {
    "fills": (fills, ["rbmkit", *peers.IMPUTERS]),
    "at_random": (at_random, ["rbmkit", "missForest", "iterative"]),
    "samples": (samples, ["rbmkit", "copula"]),
    "classification": (classification, ["rbmkit", "boosting"]),
}


def result(measure, name, method, seed, again):
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    if (key := f"{measure.__name__} {name} {method} {seed}") not in kept or method in again:
        kept[key] = measure(name, method, seed)
        print(key, {figure: round(x, 3) for figure, x in kept[key].items()}, flush=True)
        report.RESULTS.mkdir(exist_ok=True)
        KEPT.write_text(json.dumps(kept))
    return kept[key]


def summary(figure, found):
    """A table of one figure: a row for each data set, and the mean. ``found`` has lists by seed."""
    rows = {}
    for (name, method), results in found.items():
        if not np.isnan(results[0].get(figure, np.nan)):
            rows.setdefault(name, {})[method] = np.mean([own[figure] for own in results])
    methods = next(iter(rows.values()), {})
    rows["mean"] = {method: np.mean([row[method] for row in rows.values()]) for method in methods}
    digits = 1 if figure == "seconds" else 3
    texts = {name: {k: f"{x:.{digits}f}" for k, x in row.items()} for name, row in rows.items()}
    return report.table([{figure: name} | row for name, row in texts.items()])


def run(part, names, methods, seeds, again):
    measure, usual = PARTS["fills" if part == "times" else part]
    found = {
        (name, method): [result(measure, name, method, seed, again) for seed in seeds]
        for name in names
        for method in methods or usual
    }
    figures = dict.fromkeys(figure for results in found.values() for figure in results[0])
    tables = (summary(figure, found) for figure in (["seconds"] if part == "times" else figures))
    report.publish(f"tables_{part}", *tables, report.hardware())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*PARTS, "times"])
    parser.add_argument("--tables", nargs="+", choices=data.TABLES, default=list(data.TABLES))
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--again", nargs="*", default=["rbmkit"])
    given = parser.parse_args()
    if given.part == "times":
        given.methods = given.again = ["rbmkit", "missForest"]
    with threadpool_limits(1):
        run(given.part, given.tables, given.methods, given.seeds, given.again)
