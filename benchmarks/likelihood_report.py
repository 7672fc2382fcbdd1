"""Tables and pictures of the likelihood suite, from pairs of a run and its results by seed."""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import report, runs
from benchmarks.pictures import draw_sheets


def _mean(results, name):
    return np.mean([result[name] for result in results])


def _figure(results):
    scores = [result["test"] for result in results]
    text = f"{np.mean(scores):.2f}" + (f" ± {np.std(scores, ddof=1):.2f}" if scores[1:] else "")
    if not all(result["reliable"] for result in results):
        text += " (not reliable)"
    return text + (" (far mode)" if any("far from" in r["message"] for r in results) else "")


def _mnist_table(done):
    return [
        {
            "run": run.title,
            "seconds": f"{_mean(results, 'seconds'):.0f}",
            "seeds": len(results),
            "test": _figure(results),
            "error of log Z": f"{_mean(results, 'stderr'):.2f}",
            "published": run.published,
        }
        for run, results in done
        if run.data in ("mnist", "grey")
    ]


def _density_tables(done):
    found = {(run.group, run.title): results for run, results in done}
    main, methods = [], []
    for name, (best_rbm, nade) in runs.PUBLISHED.items():
        row = {"set": name}
        for group in ("defaults", "tuned", "sklearn"):
            if results := found.get((group, name)):
                row[group] = _figure(results)
                if group == "defaults":
                    row["seconds"] = f"{_mean(results, 'seconds'):.0f}"
        if len(row) > 1:
            main.append(row | {"best published RBM": best_rbm, "NADE": nade})
        others = {m: found.get(("methods", f"{name}, {m}")) for m in report.METHODS}
        if any(others.values()):
            methods.append({"set": name} | {m: _figure(r) for m, r in others.items() if r})
    return main, methods


def _settings_table(done):
    return [
        {
            "run": f"{run.group}: {run.title}",
            "given": run.settings,
            "in use": ", ".join(f"{k}={v:.6g}" for k, v in results[0]["resolved"].items()),
            "valid": f"{_mean(results, 'valid'):.2f}",
            "warnings": " ".join(results[0]["warnings"]),
        }
        for run, results in done
    ]


def _draw_curves(done):
    figure, axis = plt.subplots(figsize=(6, 4))
    for method in report.METHODS:
        points = sorted(
            (_mean(results, "seconds"), [result["test"] for result in results])
            for run, results in done
            if run.group in ("mnist", "curves")
            and run.settings.get("method", "sml") == method
            and "windows" not in run.settings
        )
        if points:
            seconds, scores = zip(*points, strict=True)
            (line,) = axis.semilogx(seconds, list(map(np.mean, scores)), "o-", label=method)
            axis.vlines(seconds, list(map(min, scores)), list(map(max, scores)), line.get_color())
    axis.set(xlabel="seconds of training", ylabel="test log-likelihood, nats")
    axis.set_title("Binarized MNIST, 500 hidden units; bars span the seeds", fontsize=10)
    axis.legend()
    report.save_figure(figure, "likelihood_against_time")


def write_report(done):
    tables = [_mnist_table(done), *_density_tables(done), _settings_table(done)]
    report.publish(
        "likelihood",
        *{result["hardware"] for _, results in done for result in results},
        "Mean test log-likelihoods in nats, ± their standard deviation over seeds.",
        *(report.table(rows) for rows in tables if rows),
    )
    if any(run.group == "curves" for run, _ in done):
        _draw_curves(done)
    tiles = {
        f"{run.title}: {results[0]['test']:.1f}": list(map(np.array, results[0]["tiles"]))
        for run, results in done
        if "tiles" in results[0]
    }
    if tiles:
        draw_sheets("likelihood_samples", tiles)
