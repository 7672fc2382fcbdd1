"""What every benchmark shares: where its inputs lie, and how its results are written."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np

from rbmkit.backends.threads import kernels_for

RESULTS = Path(__file__).parent / "results"
METHODS = ("sml", "cd", "pseudolikelihood", "nce")


def data_file(name):
    if not os.environ.get("RBMKIT_DATA"):
        raise SystemExit(f"This benchmark needs {name}. Set RBMKIT_DATA to the folder that has it.")
    return Path(os.environ["RBMKIT_DATA"], name)


def published_params(name):
    """W (visible × hidden), b and c."""
    with np.load(data_file(f"models/{name}.npz")) as arrays:
        return tuple(np.float32(arrays[k]) for k in ("weights", "visible_bias", "hidden_bias"))


def independent_score(train, test):
    rates = (train.sum(axis=0) + 0.5) / (len(train) + 1)
    on = test.mean(axis=0)
    return float(on @ np.log(rates) + (1 - on) @ np.log1p(-rates))


def with_error(value, log_z):
    error = " (exact)" if log_z.method == "exact" else f" ± {log_z.stderr:.2f}"
    return f"{value:.2f}{error}{'' if log_z.reliable else ', not reliable'}"


def density_set(name):
    with np.load(data_file(f"density/{name}.npz")) as arrays:
        return {split: arrays[split] for split in ("train", "valid", "test")}


def hardware(*packages):
    kernels, cpu = kernels_for(None), platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        cpu = next(iter(re.findall(r"model name\s*: (.*)", info.read_text())), cpu)
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scikit-learn", *packages))
    return f"{cpu}, {kernels.n_threads} threads, {kernels.instruction_set} kernels; {versions}."


def table(rows):
    """Markdown, from one dictionary a row."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(name, "") for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(name, *paragraphs):
    text = "\n\n".join(paragraphs) + "\n"
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
    print(f"\n{text}\nWritten to {RESULTS / name}.md")


def save_figure(figure, name):
    RESULTS.mkdir(exist_ok=True)
    figure.savefig(RESULTS / f"{name}.png", dpi=110, bbox_inches="tight")
    print(f"Drawn in {RESULTS / name}.png")
