"""The commands that use a fitted model: score, sample, transform, compare and report."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import console, outputs
from rbmkit.cli.console import FILE, data_argument, log, model_argument, print_result
from rbmkit.cli.report import require_matplotlib, write_report
from rbmkit.cli.tables import cells, writing
from rbmkit.cli.tables.formats import format_of
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.data.alphabets import is_alignment
from rbmkit.data.spelling import middle_year
from rbmkit.estimators.comparison import check_comparable
from rbmkit.estimators.comparison import compare as compare_models
from rbmkit.estimators.deep.base import DeepModel
from rbmkit.estimators.density import ConditionalModel, DensityModel, ShallowModel
from rbmkit.estimators.inspection import cell_scores_of, schema_of
from rbmkit.estimators.networks import Network
from rbmkit.estimators.scores import measure
from rbmkit.io.notation import number, parse_dates

MAX_ODD_COLUMNS = 100
# The public classes of each kind of model that a command may need.
TAKES = {
    DensityModel: "RBM, BoltzmannMachine, DBM or DBN",
    ConditionalModel: "RBM, BoltzmannMachine or DBM",
    ShallowModel: "RBM or BoltzmannMachine",
    Network: "BoltzmannMachine",
}


def check_table_output(path: Path | None, *inputs: Path) -> None:
    writing.check_ending(path)
    outputs.check_outputs(inputs, result=path)


def write_table(table: Any, path: Path | None, as_json: bool, are_sequences: bool = False) -> None:
    writing.write(table, path, console.stdout_format(as_json and not path, are_sequences))
    if path:
        print_result(as_json, {"output": path, "rows": len(table)})


def _date_layouts(model: DensityModel) -> dict[str, str]:
    return dict(schema_of(model).date_layouts or ())


def load_model(path: Path, kind: Any = DensityModel) -> Any:
    return console.load_as(path, kind, TAKES[kind])


def open_with_model(
    model: Path, data: Path, reading: ReadOptions, kind: Any = DensityModel
) -> tuple[Any, TableFile]:
    """Load a model, and read the columns of ``data`` that it was fitted on."""
    rbm = load_model(model, kind)
    # Where a file's dates have two readings, they take that of the training file.
    layouts = [
        layout for layout in _date_layouts(rbm).values() if re.match("%-?[dm].%-?[dm]", layout)
    ]
    if layouts and not reading.dates:
        is_day_first = layouts[0].lstrip("%-").startswith("d")
        reading = replace(reading, dates="day-first" if is_day_first else "month-first")
    return rbm, TableFile(data, reading, schema_of(rbm))


def _oddest_cells(model: DensityModel, X: Any) -> dict[str, Any]:
    """Nothing for images, alignments and other wide rows, in which one cell says little."""
    schema = schema_of(model)
    is_narrow = schema.n_columns <= MAX_ODD_COLUMNS and not is_alignment(schema)
    if not (isinstance(model, ConditionalModel) and is_narrow and isinstance(X, pd.DataFrame)):
        return {}
    found = cell_scores_of(model, X)
    oddest = np.nan_to_num(found.scores, nan=np.inf).argmin(axis=1)
    rows = np.arange(len(X))
    is_empty = np.isnan(scores := found.scores[rows, oddest])
    names, values, expected = np.full((3, len(X)), None)
    for k in np.unique(oddest[~is_empty]).tolist():
        own = (oddest == k) & ~is_empty
        names[own] = str(X.columns[k])
        values[own] = list(map(cells.text_of, X.iloc[own, k]))
        guesses = schema.column(k).decode(found.expected[own, k])
        expected[own] = list(map(cells.text_of, pd.Series(guesses)))
    return {
        "oddest": names,
        "value": values,
        "expected": expected,
        "cell_score": np.float32(scores),
    }


@click.command()
@model_argument
@data_argument
@click.option("--rows", "by_row", is_flag=True, help="List each row's score and its oddest cell.")
@console.table_output
@console.device_option
@console.reading_options
def score(
    model: Path,
    data: Path,
    by_row: bool,
    path: Path | None,
    device: str | None,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Compute the log-likelihood of DATA, in nats a row. Higher is better."""
    check_table_output(path, model, data)
    rbm, loaded = open_with_model(model, data, reading)
    console.move_to(rbm, device)
    if by_row or path:
        unit, places = loaded.document.places(np.arange(len(loaded.X)))
        lines = {"line": places} if unit == "line" else {}
        scores = pd.DataFrame(lines | {"log_likelihood": rbm.score_samples(loaded.X)})
        write_table(scores.assign(**_oddest_cells(rbm, loaded.X)), path, as_json)
    else:
        found = measure(rbm, loaded.X)
        print_result(as_json, vars(found), found.words())


def _given_value(rbm: DensityModel, pair: str) -> tuple[int, Any]:
    """Parse COLUMN=VALUE or COLUMN=LOW..HIGH into the column's index and what it is given."""
    schema = schema_of(rbm)
    names = [str(name) for name in schema.names or range(1, schema.n_columns + 1)]
    pair = cells.normalize(pair)
    pair = pair if schema.names else pair.removeprefix("x")
    if not (matches := [k for k, name in enumerate(names) if pair.startswith(f"{name}=")]):
        raise ValueError(f"--given {pair!r} must be COLUMN=VALUE, for one of {names!r:.300}.")
    index = max(matches, key=lambda k: len(names[k]))
    text = pair[len(names[index]) + 1 :]
    low, dots, high = text.partition("..")
    if dots and text not in map(str, schema.column(index).labels):
        ends = (_value_of(rbm, index, names[index], end) if end else None for end in (low, high))
        return index, tuple(ends)
    return index, _value_of(rbm, index, names[index], text)


def _value_of(rbm: DensityModel, index: int, name: str, text: str) -> Any:
    column = schema_of(rbm).column(index)
    labels = column.labels
    if alike := [label for label in labels if str(label).lower() == text.lower()]:
        return text if text in alike else alike[0]
    layout = _date_layouts(rbm).get(name)
    if layout and not pd.isna(day := parse_dates([text], layout, middle_year(column))[0]):
        return day
    if cells.ISO_TIME.fullmatch(text) and not labels:
        return text
    value = int(text) if re.fullmatch(r"-?[0-9]{1,38}", text) else number(text, ".")
    if value is None or (labels and value not in labels):
        cure = f"one of {list(labels)!r:.300}" if labels else "a number"
        raise ValueError(f"--given has {text!r} for the column {name!r}. Give {cure}.")
    return value


@click.command()
@model_argument
@click.option("-n", "--rows", type=console.COUNT, default=10, help="How many rows to draw.")
@click.option(
    "--given",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Fix a column at a value, or within LOW..HIGH. Several values of one column form a set.",
)
@click.option("--beta", type=click.FloatRange(0), default=1.0, help="The inverse temperature.")
@console.table_output
@console.device_option
@console.seed_option
@console.json_option
def sample(
    model: Path,
    rows: int,
    given: tuple[str, ...],
    beta: float,
    path: Path | None,
    device: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Draw new rows from the model. Those of an alignment go to stdout as FASTA."""
    check_table_output(path, model)
    rbm = load_model(model)
    console.move_to(rbm, device)
    names = schema_of(rbm).names
    values: dict[int, list[Any]] = {}
    for index, value in (_given_value(rbm, pair) for pair in given):
        values.setdefault(index, []).append(value)
    if any(len(own) > 1 and tuple in map(type, own) for own in values.values()):
        raise ValueError("--given has a range and more for one column. Give it only that range.")
    held = {names[k] if names else k: own if own[1:] else own[0] for k, own in values.items()}
    drawn = rbm.sample(rows, given=held, beta=beta, random_state=seed)
    drawn = writing.rounded(drawn, schema_of(rbm))
    if format_of(path) in ("text", None) if path else not as_json:
        for name, layout in _date_layouts(rbm).items():
            drawn[name] = [cells.date_text(day, layout) for day in drawn[name]]
    write_table(drawn, path, as_json, is_alignment(schema_of(rbm)))


@click.command()
@model_argument
@data_argument
@click.option("--layer", type=console.COUNT, help="Of a deep model, from 1. By default the top.")
@console.table_output
@console.reading_options
def transform(
    model: Path,
    data: Path,
    layer: int | None,
    path: Path | None,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Compute the hidden features of each row of DATA."""
    check_table_output(path, model, data)
    rbm, loaded = open_with_model(model, data, reading)
    if not hasattr(rbm, "transform"):
        raise ValueError(f"{model} has no hidden units. Fit it with --hidden.")
    is_deep = isinstance(rbm, DeepModel)
    if not is_deep and layer not in (None, 1):
        raise ValueError(f"{model} has one hidden layer. Leave out --layer.")
    features = rbm.transform(loaded.X, **{"layer": layer} if is_deep else {})
    names = [f"{type(rbm).__name__.lower()}{k}" for k in range(features.shape[1])]
    write_table(pd.DataFrame(np.asarray(features, np.float32), columns=names), path, as_json)


def _open_all(
    paths: Sequence[Path], data: Path, reading: ReadOptions
) -> tuple[list[DensityModel], Any]:
    """Load several models and one table, and check that their scores on it can be compared."""
    first, loaded = open_with_model(paths[0], data, reading)
    models = [first, *(load_model(path) for path in paths[1:])]
    columns = [(model.n_features_in_, schema_of(model).names) for model in models]
    for path, own in zip(paths, columns, strict=True):
        if own != columns[0]:
            raise ValueError(
                f"{paths[0]} and {path} have other columns, or another order of them, so they "
                "cannot be compared. Fit both on one file, with the same --drop."
            )
    check_comparable(dict(zip(map(str, paths), models, strict=True)), loaded.X)
    return models, loaded.X


@click.command()
@click.argument("first", type=FILE)
@click.argument("second", type=FILE)
@data_argument
@console.reading_options
def compare(first: Path, second: Path, data: Path, as_json: bool, reading: ReadOptions) -> None:
    """Find which of two models fits DATA better, and by how much."""
    (a, b), X = _open_all([first, second], data, reading)
    found = compare_models(a, b, X)
    verdict = f"{first if found.difference > 0 else second} is better"
    verdict = verdict if abs(found.difference) > 2 * found.stderr else "too close to call"
    difference = f"{found.difference:.3f} ± {found.stderr:.3f}"
    text = f"{first} minus {second}: {difference} nats a row; {verdict}"
    print_result(as_json, asdict(found), text if found.reliable else f"{text}, but NOT RELIABLE")


@click.command()
@click.argument("models", type=FILE, nargs=-1, required=True)
@data_argument
@console.required_output("path", help="The HTML file to write.")
@console.reading_options
def report(
    models: tuple[Path, ...], data: Path, path: Path, as_json: bool, reading: ReadOptions
) -> None:
    """Write one self-contained page of scores and pictures. Several MODELS are compared."""
    outputs.check_outputs([*models, data], page=path)
    require_matplotlib()
    opened, X = _open_all(models, data, reading)
    write_report(path, dict(zip(map(str, models), opened, strict=True)), X, f"rows of {data.name}")
    log(f"Wrote {path}.")
    print_result(as_json, {"output": path})
