"""``rbmkit impute``: fill in a table, with a saved model or with one that is trained for it."""

import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import console
from rbmkit.cli.commands import open_with_model, output_option
from rbmkit.cli.console import FILE, POSITIVE, log, print_result
from rbmkit.cli.fill_quality import (
    HEADER,
    TRIED_ROWS,
    FillQuality,
    fill_quality,
    hide_cells,
    quality_in_turns,
    verdict,
    without,
)
from rbmkit.cli.fitting import (
    SHOWN_COLUMNS,
    drop_option,
    parse_types,
    typed_columns,
    types_option,
    with_declared_types,
)
from rbmkit.cli.tables import writing
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.estimators.density import ConditionalModel
from rbmkit.estimators.imputer import RBMImputer
from rbmkit.estimators.rbm import RBM

SHOWN_LINES = 20


def _left_empty(loaded: TableFile) -> dict[str, list[int]]:
    """For each column that the model lacks, the lines or rows, from 1, of its missing values."""
    if loaded.kind in ("npy", "npz", "idx") or loaded.is_alignment:
        return {}
    whole, sheet = loaded.whole(), loaded.parser.sheet if loaded.parser else None
    places, found = sheet.lines[sheet.rows] if sheet else np.arange(1, len(whole) + 1), {}
    for number in sorted(set(range(whole.shape[1])) - set(loaded.positions)):
        name, column = str(whole.columns[number]), whole.iloc[:, number]
        is_empty = column.str.strip().map(sheet.options.is_missing) if sheet else column.isna()
        if is_empty.any() and (name or not is_empty.all()):
            found[name] = places[is_empty.to_numpy(bool)].tolist()
    return found


def _read(data: Path, reading: ReadOptions, dropped: tuple[str, ...], types: dict[str, str]) -> Any:
    """The file with the columns that can be modelled, and the ``visible`` that they ask for."""
    if zipfile.is_zipfile(data) and data.suffix.lower() not in (".xlsx", ".npz"):
        raise click.UsageError(f"{data} is no table. If it is a model, name the table after it.")
    loaded = TableFile(data, reading, None, dropped, types)
    X, visible = typed_columns(loaded, types)
    if isinstance(loaded.X, pd.DataFrame):
        loaded.positions = [
            k for k, name in zip(loaded.positions, loaded.X, strict=True) if name in X
        ]
    loaded.X = X
    return loaded, visible


def _train(
    X: Any, visible: Any, seed: int, max_time: float | None
) -> tuple[RBM, list[FillQuality]]:
    """Train once without some cells, to see how well they are filled, and then on all of them."""
    X, visible, schema = with_declared_types(X, visible, "auto")
    log(f"Training on {len(X):,} rows of {schema.n_columns:,} columns...")
    imputer = RBMImputer(visible=visible, max_time=max_time and max_time / 2, random_state=seed)
    is_hidden = hide_cells(X, seed)
    found = fill_quality(imputer.fit(without(X, is_hidden)).rbm_, X, is_hidden)
    return imputer.fit(X).rbm_, found


def _try_saved(rbm: ConditionalModel, X: Any, seed: int) -> list[FillQuality]:
    """Images and other matrices have no columns that are worth listing."""
    if not (isinstance(X, pd.DataFrame) and rbm._schema().columns):
        return []
    return quality_in_turns(rbm, X.sample(min(len(X), TRIED_ROWS), random_state=0), seed)


def _log_quality(found: list[FillQuality]) -> None:
    rows = [HEADER, *(own.row() for own in found[:SHOWN_COLUMNS])]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    log("On cells that were hidden for the purpose, beside a constant fill:")
    for name, *cells in rows:
        log("  ".join(["", name.ljust(first), *map(str.rjust, cells, others)]))
    if len(found) > SHOWN_COLUMNS:
        log(f"  and {len(found) - SHOWN_COLUMNS:,} more, which --json lists with -o.")
    if sentence := verdict(found):
        log(sentence)


@click.command()
@click.argument("model", type=FILE, metavar="[MODEL]")
@click.argument("data", type=FILE, metavar="DATA", required=False)
@click.option("--draw", is_flag=True, help="Sample the values, instead of taking the best guess.")
@click.option("--max-time", type=POSITIVE, help="Without a model: seconds to train for.")
@types_option
@drop_option
@output_option
@console.seed_option
@console.reading_options
def impute(
    model: Path,
    data: Path | None,
    path: Path | None,
    as_json: bool,
    reading: ReadOptions,
    **given: Any,
) -> None:
    """Fill in the missing values of DATA. All other cells stay exactly as they were.

    With no MODEL, it trains one on DATA. It says how well the model fills each column.
    """
    console.check_outputs([path], [model, data])
    seed = given["seed"]
    found: list[FillQuality] = []
    if data and (given["max_time"] or given["types"] or given["drop"]):
        raise click.UsageError("--max-time, --type and --drop are for training. Leave out MODEL.")
    if data:
        rbm, loaded = open_with_model(model, data, reading, ConditionalModel)
    else:
        loaded, visible = _read(model, reading, given["drop"], parse_types(given["types"]))
        rbm, found = _train(loaded.X, visible, seed, given["max_time"])
        loaded.schema = rbm._schema()
    X = loaded.X
    filled = rbm.impute(X, n_draws=1, random_state=seed)[0] if given["draw"] else rbm.impute(X)
    writing.write_filled(loaded, filled, path, as_json)
    if found := _try_saved(rbm, X, seed) if data else found:
        _log_quality(found)
        if data:
            log("If the model was fitted on these rows, its errors are too low.")
    log(f"Filled {(n_filled := int(np.count_nonzero(pd.isna(loaded.X)))):,} cells.")
    left, unit = _left_empty(loaded), "line" if loaded.parser else "row"
    for name, places in left.items():
        shown = ", ".join(map(str, places[:SHOWN_LINES]))
        if len(places) > SHOWN_LINES:
            shown += f" and {len(places) - SHOWN_LINES:,} more, which --json lists with -o"
        log(f"Column {name!r} is not in the model, and stays empty in {unit} {shown}.")
    if path:
        facts = {"output": path, "rows": len(loaded.X), "filled": n_filled, "left_empty": left}
        print_result(
            as_json, facts | ({"columns": list(map(asdict, found))} if found or not data else {})
        )
