"""The commands that use a fitted RBM."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import talk
from rbmkit.cli.report import require_matplotlib, write_report
from rbmkit.cli.tables import output, spelling
from rbmkit.cli.tables import reading as tables
from rbmkit.cli.tables.filling import write_filled
from rbmkit.cli.tables.reading import Loaded, kind_of
from rbmkit.cli.tables.sheet import Reading
from rbmkit.cli.talk import FILE, NEW_FILE, say
from rbmkit.estimators.comparison import check_comparable
from rbmkit.estimators.comparison import compare as compare_models
from rbmkit.estimators.rbm import RBM
from rbmkit.estimators.scores import measure

OTHER_ENDINGS = (".xlsx", ".xls", ".ods", ".json", ".html", ".zip")

model_argument = click.argument("model", type=FILE)
data_argument = click.argument("data", type=FILE)


def _check_ending(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path:
        ending, kind = path.suffix.lower(), kind_of(path)
        if ending in OTHER_ENDINGS or kind == "idx" or (ending == ".gz" and kind != "text"):
            raise click.BadParameter("End it in .csv or .tsv (or .gz), .parquet, .npy or .npz.")
    return path


output_option = click.option(
    "-o", "--output", "path", type=NEW_FILE, callback=_check_ending,
    help="A .csv, .tsv, .parquet, .npy or .npz file to write. By default, CSV goes to stdout.",
)  # fmt: skip


def _open(model: Path, data: Path, reading: Reading) -> tuple[RBM, Loaded]:
    rbm = talk.load_as(model, RBM)
    loaded = tables.read(data, reading, rbm._schema())
    for note in loaded.notes:
        say(note)
    return rbm, loaded


@click.command()
@model_argument
@data_argument
@click.option("--rows", "by_row", is_flag=True, help="Give a table of each row's score.")
@output_option
@talk.json_option
@talk.reading_options
def score(
    model: Path, data: Path, by_row: bool, path: Path | None, as_json: bool, reading: Reading
) -> None:
    """The log-likelihood of DATA, in nats a row. Higher is better."""
    talk.check_outputs([path], [model, data])
    rbm, loaded = _open(model, data, reading)
    if by_row or path:
        lines = {"line": loaded.parser.sheet.lines} if loaded.parser else {}
        output.write(
            pd.DataFrame(lines | {"log_likelihood": rbm.score_samples(loaded.X)}), path, as_json
        )
    else:
        found = measure(rbm, loaded.X)
        talk.answer(as_json, vars(found), found.words())


def _given_value(rbm: RBM, pair: str) -> tuple[int, Any]:
    schema = rbm._schema()
    names = [str(name) for name in schema.names or range(1, schema.n_columns + 1)]
    pair = spelling.tidy(pair)
    pair = pair if schema.names else pair.removeprefix("x")
    if not (matches := [k for k, name in enumerate(names) if pair.startswith(f"{name}=")]):
        raise ValueError(f"--given {pair!r} must be COLUMN=VALUE, for one of {names!r:.300}.")
    number = max(matches, key=lambda k: len(names[k]))
    text, labels = pair[len(names[number]) + 1 :], schema.column(number).labels
    if alike := [label for label in labels if str(label).lower() == text.lower()]:
        return number, text if text in alike else alike[0]
    value = spelling.number(text, ".")
    if value is None or (labels and value not in labels):
        cure = f"one of {list(labels)!r:.300}" if labels else "a number"
        raise ValueError(f"--given has {text!r} for the column {names[number]!r}. Give {cure}.")
    return number, value


@click.command()
@model_argument
@click.option("-n", "--rows", type=click.IntRange(1), default=10, help="How many rows to draw.")
@click.option("--given", multiple=True, metavar="COLUMN=VALUE", help="Hold a column at a value.")
@output_option
@talk.seed_option
@talk.json_option
def sample(
    model: Path, rows: int, given: tuple[str, ...], path: Path | None, seed: int, as_json: bool
) -> None:
    """Draw new rows from the model."""
    talk.check_outputs([path], [model])
    rbm = talk.load_as(model, RBM)
    names = rbm._schema().names
    held = {
        names[k] if names else k: value for k, value in (_given_value(rbm, pair) for pair in given)
    }
    drawn = rbm.sample(rows, given=held, random_state=seed)
    output.write(output.rounded(drawn, rbm._schema()), path, as_json)


@click.command()
@model_argument
@data_argument
@click.option("--draw", is_flag=True, help="Draw the values, in place of taking the likeliest.")
@output_option
@talk.seed_option
@talk.json_option
@talk.reading_options
def impute(
    model: Path,
    data: Path,
    draw: bool,
    path: Path | None,
    seed: int,
    as_json: bool,
    reading: Reading,
) -> None:
    """Fill in the missing cells of DATA. All other cells stay as they were typed."""
    talk.check_outputs([path], [model, data])
    rbm, loaded = _open(model, data, reading)
    filled = rbm.impute(loaded.X, n_draws=1, random_state=seed)[0] if draw else rbm.impute(loaded.X)
    write_filled(loaded, filled, rbm._schema(), path, as_json)
    say(f"Filled {np.count_nonzero(pd.isna(loaded.X)):,} cells.")


@click.command()
@model_argument
@data_argument
@output_option
@talk.json_option
@talk.reading_options
def transform(model: Path, data: Path, path: Path | None, as_json: bool, reading: Reading) -> None:
    """The hidden features of each row of DATA."""
    talk.check_outputs([path], [model, data])
    rbm, loaded = _open(model, data, reading)
    features = np.asarray(rbm.transform(loaded.X), np.float32)
    output.write(pd.DataFrame(features, columns=rbm.get_feature_names_out()), path, as_json)


def _open_all(paths: Sequence[Path], data: Path, reading: Reading) -> tuple[list[RBM], Any]:
    first, loaded = _open(paths[0], data, reading)
    models = [first, *(talk.load_as(path, RBM) for path in paths[1:])]
    for path, model in zip(paths, models, strict=True):
        if (model.n_features_in_, model._schema().names) != (
            first.n_features_in_,
            first._schema().names,
        ):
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
@talk.json_option
@talk.reading_options
def compare(first: Path, second: Path, data: Path, as_json: bool, reading: Reading) -> None:
    """Which of two models fits DATA better, and by how much."""
    (a, b), X = _open_all([first, second], data, reading)
    found = compare_models(a, b, X)
    verdict = f"{first if found.difference > 0 else second} is better"
    verdict = verdict if abs(found.difference) > 2 * found.stderr else "too close to call"
    text = (
        f"{first} less {second}: {found.difference:.3f} ± {found.stderr:.3f} nats a row; {verdict}"
    )
    talk.answer(as_json, asdict(found), text if found.reliable else f"{text}, but NOT RELIABLE")


@click.command()
@click.argument("models", type=FILE, nargs=-1, required=True)
@data_argument
@click.option(
    "-o", "--output", "path", type=NEW_FILE, required=True, help="The HTML file to write."
)
@talk.json_option
@talk.reading_options
def report(
    models: tuple[Path, ...], data: Path, path: Path, as_json: bool, reading: Reading
) -> None:
    """One self-contained page of scores and pictures. Several MODELS are compared."""
    talk.check_outputs([path], [*models, data])
    require_matplotlib()
    opened, X = _open_all(models, data, reading)
    write_report(path, dict(zip(map(str, models), opened, strict=True)), X, f"rows of {data.name}")
    say(f"Wrote {path}.")
    talk.answer(as_json, {"output": path}, "")
