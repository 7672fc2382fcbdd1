"""Fills in a table file, by a saved model or by one that is trained for it."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rbmkit
from rbmkit.backends.threads import kernels_for, key_from
from rbmkit.cli import console, log
from rbmkit.cli.commands import open_with_model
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
from rbmkit.cli.learning import SHOWN_COLUMNS, learn_schema, visible_of
from rbmkit.cli.tables import writing
from rbmkit.cli.tables.alignments import AlignmentFile
from rbmkit.cli.tables.formats import format_of
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.cli.tables.sheet import listed
from rbmkit.core.params import Floats, Indices
from rbmkit.data.frames import Fills
from rbmkit.data.ordinal.column import OrdinalColumn
from rbmkit.data.schema import Schema, Typed
from rbmkit.data.table import Table
from rbmkit.estimators.density import ConditionalModel
from rbmkit.estimators.draws import bootstrap_draws, can_bootstrap
from rbmkit.estimators.imputer import RBMImputer
from rbmkit.estimators.inspection import schema_of

MIN_LONG = 1000


def fill_by_new_model(table: TableFile, path: Path | None, given: Mapping[str, Any]) -> None:
    """Train once without some cells, to see how well they are filled, and then on all of them."""
    X = table.X
    schema = learn_schema(table, given["types"])
    log(f"Training on {len(X):,} rows of {schema.n_columns:,} columns...")
    max_time = given["max_time"] and given["max_time"] / 2
    imputer = RBMImputer(visible=visible_of(schema), max_time=max_time, random_state=given["seed"])
    is_hidden = hide_cells(schema, X, given["seed"])
    found = fill_quality(imputer.fit(Typed(without(X, is_hidden), schema)).rbm_, X, is_hidden)
    model = imputer.fit(Typed(X, schema)).rbm_
    copies = [
        _with_known_values(table, schema, own) for own in _copies(model, imputer, table, given)
    ]
    facts = _write(table, copies, path, given)
    _report(found, path, facts | {"columns": list(map(asdict, found))}, given["as_json"])


def fill_by_saved_model(
    model_path: Path, data: Path, reading: ReadOptions, path: Path | None, given: Mapping[str, Any]
) -> None:
    model, table = open_with_model(model_path, data, reading, ConditionalModel)
    imputer = rbmkit.load(model_path) if given["draws"] else None
    facts = _write(table, _copies(model, imputer, table, given), path, given)
    found = []
    # Images and other matrices have no columns that are worth listing.
    if isinstance(table.X, pd.DataFrame) and schema_of(model).columns:
        rows = table.X.sample(min(len(table.X), TRIED_ROWS), random_state=0)
        found = quality_in_turns(model, rows, given["seed"])
    columns = {"columns": list(map(asdict, found))} if found else {}
    _report(found, path, facts | columns, given["as_json"])
    if found:
        log("If the model was fitted on these rows, its errors are too low.")


def _with_known_values(table: TableFile, schema: Schema, fills: Fills) -> Fills:
    """A date or a long whole number becomes the nearest one in its column.

    Such a number may be a postcode, or a day such as 06032024. A quantity loses little by it.
    """
    frame = pd.DataFrame(table.X)
    fills = dict(fills)
    for own, k in enumerate(table.positions):
        column = schema.column(own)
        if not (k in fills and isinstance(column, OrdinalColumn) and column.decimals == 0):
            continue
        if column.clock or column.origin or np.median(column.bins.means) >= MIN_LONG:
            rows, values = fills[k]
            known = np.asarray(frame.iloc[:, own].dropna().unique())
            fills[k] = rows, known[_nearest(_codes(column, known), _codes(column, values))]
    return fills


def _codes(column: OrdinalColumn, values: Any) -> Floats:
    return column.encode(Table(pd.DataFrame(values), kernels_for(None)).column(0))


def _nearest(known: Floats, values: Floats) -> Indices:
    order = np.argsort(known)
    return order[np.searchsorted((known[order][:-1] + known[order][1:]) / 2, values)]


def _long_table(table: TableFile, copies: list[Fills]) -> pd.DataFrame:
    """The incomplete table as copy 0, and then each completed one."""
    if taken := {".imp", ".id"} & set(table.titles):
        raise ValueError(f"--draws adds the column {min(taken)!r}. Rename the table's own.")
    parts = [table.document.whole(own).reset_index(drop=True) for own in [{}, *copies]]
    long = pd.concat(parts, keys=range(len(parts)), names=[".imp", ".id"]).reset_index()
    return long.assign(**{".id": long[".id"] + 1})


def _write(
    table: TableFile, copies: list[Fills], path: Path | None, given: Mapping[str, Any]
) -> Any:
    """Returns the facts that --json gives."""
    fills = copies[0]
    as_json = given["as_json"] and not path
    if given["draws"]:
        format = (path and format_of(path)) or console.stdout_format(as_json)
        long = _long_table(table, copies)
        # R reads an empty field among labels as a label.
        long = long.astype(object).where(long.notna(), "NA") if format == "text" else long
        writing.write(long, path, format)
    else:
        writing.write_filled(table, fills, path, console.stdout_format(as_json, table.is_alignment))
    n_filled = sum(len(rows) for rows, _ in fills.values())
    log(f"Filled {n_filled:,} cells.")
    left = _left_empty(table, fills)
    return {"output": path, "rows": len(table.X), "filled": n_filled, "left_empty": left}


def _copies(
    model: ConditionalModel, owner: object, table: TableFile, given: Mapping[str, Any]
) -> list[Fills]:
    """The best guesses, one draw or several. ``owner`` may be the imputer around the model."""
    X = table.X
    seed = given["seed"]
    if not (n_draws := given["draws"]):
        filled = (
            model.impute(X, n_draws=1, random_state=seed)[0] if given["draw"] else model.impute(X)
        )
        return [_fills(model, table, filled, seed if given["draw"] else None)]
    if table.is_alignment:
        raise ValueError("--draws writes a table, and an alignment is none. Use --draw.")
    if isinstance(owner, RBMImputer):
        tables = owner.draw(X, n_draws, random_state=seed)
    elif can_bootstrap(model):
        tables = bootstrap_draws(model, X, n_draws, key_from(seed))
    else:
        raise ValueError("--draws cannot vary the fit of this model. Leave out MODEL.")
    return [_fills(model, table, own, seed) for own in tables]


def _fills(model: ConditionalModel, table: TableFile, filled: Any, seed: int | None) -> Fills:
    """The values of ``filled`` for the cells that are surely missing. Draws have a ``seed``."""
    schema = schema_of(model)
    filled = writing.rounded(filled, schema)
    missing = {}
    for own, k in enumerate(table.positions):
        column = schema.column(own)
        # A column that the model knows with one value may be a tick box too.
        is_constant = len(column.labels) == 1 and not table.has_missing_blanks(table.titles[k])
        if not (column.is_tick_box or is_constant):
            missing[own] = table.document.missing_rows(k)
    if isinstance(table.document, AlignmentFile):
        _obey_codes(model, table, table.document, filled, missing, seed)
    fills = {}
    for own, rows in missing.items():
        values = filled.iloc[rows, own]
        if values.notna().any():
            fills[table.positions[own]] = rows[values.notna()], np.asarray(values.dropna())
    return fills


def _obey_codes(
    model: ConditionalModel,
    table: TableFile,
    alignment: AlignmentFile,
    filled: pd.DataFrame,
    missing: dict[int, Any],
    seed: int | None,
) -> None:
    """Replace each fill that its IUPAC code forbids by one of the letters that the code allows.

    A best guess is the likeliest of those. A draw is made anew, given the row's other draws.
    """
    forbidden = [
        (row, own, letters)
        for own, rows in missing.items()
        for row, letter in zip(rows.tolist(), filled.iloc[rows, own], strict=True)
        if letter not in set(letters := alignment.allowed(row, table.positions[own]))
    ]
    if not forbidden:
        return
    for row, own, _ in forbidden:
        filled.iat[row, own] = None
    rows = sorted({row for row, _, _ in forbidden})
    known = (table.X if seed is None else filled).iloc[rows]
    chances = dict(zip(rows, np.asarray(model.impute_proba(known)), strict=True))
    schema = schema_of(model)
    rng = np.random.default_rng(seed)
    for row, own, letters in forbidden:
        labels = schema.column(own).labels
        own_chances = chances[row][schema.units(own)]
        if len(own_chances) < len(labels):
            own_chances = np.r_[1 - own_chances, own_chances]
        # The largest of log p plus Gumbel noise is a draw.
        noise = 0 if seed is None else rng.gumbel(size=len(labels))
        order = np.argsort(-np.log(own_chances + np.finfo(float).tiny) - noise)
        filled.iat[row, own] = next((labels[k] for k in order if labels[k] in set(letters)), None)


def _left_empty(table: TableFile, fills: Fills) -> dict[str, list[int]]:
    """For each column, the lines or rows, from 1, of the missing values that were not filled."""
    left = {}
    is_unknown = np.asarray(pd.isna(table.X))
    modelled = {k: own for own, k in enumerate(table.positions)}
    for k in range(table.document.width):
        rows = np.setdiff1d(table.document.missing_rows(k), fills[k][0] if k in fills else [])
        if k in modelled:
            rows = rows[is_unknown[rows, modelled[k]]]
        if len(rows) and k not in table.document.fillers:
            unit, places = table.document.places(rows)
            left[name := table.titles[k]] = places.tolist()
            reason = "has too few values in the model" if k in modelled else "is not in the model"
            log(f"Column {name!r} {reason}, and stays empty in {listed(places, unit)}.")
    return left


def _report(found: list[FillQuality], path: Path | None, facts: Any, as_json: bool) -> None:
    if path:
        console.print_result(as_json, facts)
    if not found:
        return
    rows = [HEADER, *(own.row() for own in found[:SHOWN_COLUMNS])]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    log("On cells that were hidden for the purpose, beside a constant fill:")
    for name, *cells in rows:
        log("  ".join(["", name.ljust(first), *map(str.rjust, cells, others)]))
    if len(found) > SHOWN_COLUMNS:
        log(f"  and {len(found) - SHOWN_COLUMNS:,} more, which --json lists with -o.")
    if sentence := verdict(found):
        log(sentence)
