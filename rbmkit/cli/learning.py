"""From a table file to a model: type its columns, hold out rows, train, save and score."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmkit.backends.threads import kernels_for
from rbmkit.cli import console, log
from rbmkit.cli.descriptions import describe_columns
from rbmkit.cli.models import check_options, make_model, with_model
from rbmkit.cli.report import require_matplotlib, write_report
from rbmkit.cli.tables.reading import TableFile
from rbmkit.core.arguments import Auto
from rbmkit.core.params import Floats, Indices
from rbmkit.data import chunks
from rbmkit.data.alphabets import is_alignment
from rbmkit.data.schema import Schema, Typed, Visible
from rbmkit.data.table import Table
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.scores import measure
from rbmkit.io.files import check_writable, is_stream
from rbmkit.sequences import sequence_weights

MAX_HELD_OUT = 10_000
MIN_ROWS = 20
# An array that stays on the disk is described from about so many of its rows.
DESCRIBED_ROWS = 100_000
SHOWN_COLUMNS = 60
MAX_NAME_BYTES = 255
# A checkpoint of more couplings would double the memory of their fit, and take over 4 GiB of disk.
MAX_CHECKPOINT_COUPLINGS = 2**27


def learn_schema(
    table: TableFile,
    types: Mapping[str, str],
    binarize: float | Auto = "auto",
    weights: Floats | None = None,
) -> Schema:
    """The one typing of the columns. Rows of weight zero add only their labels."""
    X = table.X
    named = {name: kind for name, kind in types.items() if name}
    if table.is_alignment and named:
        raise ValueError("The columns of an alignment are all categorical. Leave out --type.")
    titles = [table.titles[k] for k in table.positions]
    if unknown := named.keys() - set(titles):
        raise ValueError(f"--type names {min(unknown)!r}, but the columns are {titles!r:.300}.")
    default = types.get("", "auto")
    visible = [named.get(title, default) for title in titles] if named else default
    if chunks.is_too_large(X):
        X = X[:: len(X) // DESCRIBED_ROWS + 1]
        weights = None
    schema = Schema.learn([Table(X, kernels_for(None))], visible, binarize, weights=weights)
    return replace(schema, date_layouts=table.document.date_layouts)


def visible_of(schema: Schema) -> Visible:
    """The argument with which a clone of the model would type these columns alike."""
    return list(schema.layer.kinds) if schema.columns else "bernoulli"


def _hold_out(weights: Floats, share: float, seed: int) -> Indices:
    """Choose rows. Of weighted sequences, only those with no close relative are held out.

    Otherwise the score would be one of training rows. With too few rows, none are held out.
    """
    pool = np.flatnonzero(weights == 1)
    n_held_out = min(int(share * len(pool)), MAX_HELD_OUT) * (len(pool) >= MIN_ROWS)
    return np.sort(np.random.default_rng(seed).choice(pool, n_held_out, replace=False))


def _without(weights: Floats, rows: Indices) -> Floats:
    """Rows are held out by weights of zero, which leaves an array on the disk."""
    weights = weights.copy()
    weights[rows] = 0
    return weights


def _log_columns(columns: list[dict[str, Any]]) -> None:
    for column in columns[:SHOWN_COLUMNS]:
        missing = f"; {column['missing']:,} missing" if column["missing"] else ""
        log(f"  {column['name']}: {column['type']}, {column['values']}{missing}")
    if len(columns) > SHOWN_COLUMNS:
        log(f"  and {len(columns) - SHOWN_COLUMNS:,} more, which --json lists.")


def _checkpoint_of(output: Path) -> Path:
    """A name that would be too long for a file is cut, and ends in a digest of the whole."""
    name = output.name
    if len(encoded := os.fsencode(name)) + len(".checkpoint") > MAX_NAME_BYTES:
        name = f"{name[:32]}-{zlib.crc32(encoded):08x}"
    return output.with_name(f"{name}.checkpoint")


def _train_and_save(
    model: DensityModel, X: Any, weights: Floats, output: Path, n_couplings: int
) -> None:
    """Until the model is saved it has a checkpoint, from which it resumes if that is there."""
    if is_too_large := n_couplings > MAX_CHECKPOINT_COUPLINGS:
        log("A model this large keeps no checkpoint, so a run that is stopped cannot be resumed.")
    if is_too_large or is_stream(output):
        model.fit(X, sample_weight=weights).set_params(n_threads=None, verbose=0).save(output)
        return
    checkpoint = _checkpoint_of(output)
    check_writable(checkpoint)
    if is_resuming := checkpoint.exists():
        log(f"Resuming from {checkpoint}.")
    try:
        model.set_params(checkpoint=checkpoint).fit(X, sample_weight=weights)
    except ValueError:
        # With this checkpoint, the same command would fail again and a corrected one be refused.
        if not is_resuming:
            checkpoint.unlink(missing_ok=True)
        raise
    model.set_params(checkpoint=None, n_threads=None, verbose=0).save(output)
    checkpoint.unlink(missing_ok=True)


def fit_and_score(
    table: TableFile, output: Path, report: Path | None, given: Mapping[str, Any]
) -> None:
    if report:
        require_matplotlib()
    X = table.X
    binarize: float | Auto = "auto" if given["binarize"] is None else given["binarize"]
    weights: Floats = np.ones(len(X))
    held_out = _hold_out(weights, given["holdout"], given["seed"])
    schema = learn_schema(table, given["types"], binarize, _without(weights, held_out))
    given = with_model(given, schema)
    check_options(given)
    model = make_model(given, len(X), schema)
    model.set_params(visible=visible_of(schema), binarize=binarize)
    columns = describe_columns(schema, X)
    log(f"Read {len(X):,} rows of {schema.n_columns:,} columns from {table.source.path}:")
    _log_columns(columns)
    if focus := schema.focus:
        last = focus.start + len(focus.sequence) - 1
        log(f"The focus is {focus.name}, with the residues {focus.start} to {last}.")
    if is_alignment(schema) and given["identity"]:
        weights = sequence_weights(X, given["identity"], n_threads=given["threads"])
        log(f"At {given['identity']:.0%} identity, they count as {weights.sum():,.0f} sequences.")
        held_out = _hold_out(weights, given["holdout"], given["seed"])

    rows = X if chunks.is_too_large(X) else Typed(X, schema)
    n_couplings = schema.layer.n_units**2 * (given["model"] == "bm")
    _train_and_save(model, rows, _without(weights, held_out), output, n_couplings)

    if not (given["holdout"] or report):
        log(f"Saved {output}. No rows were held out, so it is not scored. rbmkit score does that.")
        facts = {"model": output, "held_out": False, "columns": columns}
        console.print_result(given["as_json"], facts)
        return
    log(f"Saved {output}. Scoring it...")
    if len(held_out):
        X = X.iloc[held_out] if isinstance(X, pd.DataFrame) else X[held_out]
    which = "held-out rows" if len(held_out) else "training rows, so it is optimistic"
    score = measure(model, X)
    if not is_stream(output):
        # It now has its log Z too.
        model.save(output)
    if report:
        write_report(report, {output.name: model}, X, which)
        log(f"Wrote {report}.")
    facts = {"model": output, "held_out": len(held_out) > 0, **vars(score), "columns": columns}
    console.print_result(given["as_json"], facts, score.words(which))
