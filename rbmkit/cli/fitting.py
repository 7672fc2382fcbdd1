"""``rbmkit fit``: read a table, choose its columns, hold out rows, train, save and score."""

import os
import zlib
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.backends.threads import kernels_for
from rbmkit.cli import console
from rbmkit.cli.console import COUNT, NEW_FILE, log
from rbmkit.cli.descriptions import describe_columns
from rbmkit.cli.identifiers import usable
from rbmkit.cli.models import check_options, make_model, model_options
from rbmkit.cli.report import require_matplotlib, write_report
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.data import chunks
from rbmkit.data.alphabets import is_alignment
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators.scores import measure
from rbmkit.persistence.checkpoints import kinds_of_first_release
from rbmkit.sequences import sequence_weights

MAX_HELD_OUT, MIN_ROWS = 10_000, 20
SHOWN_COLUMNS = 60
MAX_NAME_BYTES = 255

types_option = click.option(
    "--type",
    "types",
    multiple=True,
    metavar="[COLUMN=]TYPE",
    help="bernoulli, categorical, ordinal or gaussian, for one column or for all.",
)
drop_option = click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out.")


def with_declared_types(X: Any, visible: Any, binarize: Any) -> tuple[Any, Any, Schema]:
    """Learn types and categories from all rows, so that held-out rows have no unknown label."""
    if not isinstance(X, pd.DataFrame):
        head = X[:: len(X) // 100_000 + 1]
        schema = Schema.learn([Table(head, kernels_for(None))], visible, binarize)
        if not schema.columns or chunks.is_too_large(X):
            return X, visible, schema
        X = pd.DataFrame(X)
    schema = Schema.learn([Table(X, kernels_for(None))], visible, binarize)
    labelled = {
        name: pd.CategoricalDtype(
            list(c.labels or np.unique(X[name].dropna())), c.kind == "ordinal"
        )
        for name, c in zip(X, schema.columns, strict=False)
        if c.labels or c.kind == "categorical"
    }
    return X.astype(labelled), list(schema.layer.kinds) if schema.columns else "bernoulli", schema


def _split(X: Any, weights: Any, share: float, seed: int) -> tuple[Any, Any]:
    """Choose held-out rows. Returns sample weights that are 0 for them, and the rows themselves.

    Weights leave an array on disk. Of weighted sequences, only those with no close relative are
    held out, or the score would be one of training rows. With too few rows, none are.
    """
    pool = len(X) if weights is None else np.flatnonzero(weights == 1)
    n_rows = len(X) if weights is None else np.size(pool)
    if not (n_held_out := min(int(share * n_rows), MAX_HELD_OUT) * (n_rows >= MIN_ROWS)):
        return weights, None
    held_out = np.sort(np.random.default_rng(seed).choice(pool, n_held_out, replace=False))
    weights = np.ones(len(X)) if weights is None else weights.copy()
    weights[held_out] = 0
    return weights, X.iloc[held_out] if isinstance(X, pd.DataFrame) else X[held_out]


def parse_types(pairs: tuple[str, ...]) -> dict[str, str]:
    """Parse --type into a dict from column to type. The key "" stands for all columns."""
    types = {name: kind for name, _, kind in (pair.rpartition("=") for pair in pairs)}
    if not set(types.values()) <= {"bernoulli", "categorical", "ordinal", "gaussian"}:
        raise click.BadParameter(
            "TYPE is bernoulli, categorical, ordinal or gaussian.", param_hint="--type"
        )
    return types


def typed_columns(loaded: TableFile, types: dict[str, str]) -> tuple[Any, Any]:
    """The columns that can be modelled, and the RBM's ``visible`` argument for them."""
    default = types.pop("", "auto")
    if loaded.is_alignment and types:
        raise ValueError("The columns of an alignment are all categorical. Leave out --type.")
    X = loaded.X if loaded.is_alignment else usable(loaded.X, types)
    if types and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(X, columns=[str(k + 1) for k in loaded.positions])
    if unknown := [name for name in types if name not in X]:
        raise ValueError(f"--type names {unknown[0]!r}, but the columns are {list(X)!r:.300}.")
    return X, dict.fromkeys(X, default) | types if types else default


def _read(
    data: Path, reading: ReadOptions, types: dict[str, str], dropped: tuple[str, ...], binarize: Any
) -> tuple[Any, Any, Schema, dict[str, str]]:
    """The training table, the RBM's ``visible`` argument, its schema and its dates' layouts."""
    loaded = TableFile(data, reading, None, dropped, types)
    X, visible = typed_columns(loaded, types)
    found = loaded.parser.date_layouts if loaded.parser else {}
    layouts = {name: layout for name, layout in found.items() if name in X}
    return *with_declared_types(X, visible, binarize), layouts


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


def _train(model: Any, X: Any, weights: Any, checkpoint: Path) -> None:
    """Fit the model, resuming from ``checkpoint`` if it exists."""
    if not hasattr(model, "checkpoint"):
        model.fit(X, sample_weight=weights)
        return
    if is_resuming := checkpoint.exists():
        log(f"Resuming from {checkpoint}.")
    try:
        model.set_params(checkpoint=checkpoint).fit(X, sample_weight=weights)
        model.set_params(checkpoint=None)
    except ValueError:
        # With this checkpoint, the same command would fail again and a corrected one be refused.
        if not is_resuming:
            checkpoint.unlink(missing_ok=True)
        raise


@click.command()
@console.data_argument
@console.required_output(help="The model file to write.")
@click.option("--report", type=NEW_FILE, help="Also write an HTML page with pictures.")
@model_options
@click.option(
    "--identity", type=click.FloatRange(0, 1), default=0.8,
    help="In an alignment, sequences that are this identical share their weight. 0 weighs none.",
)  # fmt: skip
@types_option
@click.option("--binarize", type=float, help="Make numbers above this 1, and the others 0.")
@drop_option
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    default=0.1,
    help="The fraction of rows held out for scoring.",
)
@click.option("--threads", type=COUNT, help="By default all cores.")
@console.seed_option
@console.quiet_option
@console.reading_options
def fit(data: Path, output: Path, report: Path | None, reading: ReadOptions, **given: Any) -> None:
    """Train a model on DATA, and score it on rows that it has not seen.

    DATA is CSV or other text (gzipped too), .xlsx, Parquet, .npy, .npz or idx; or an alignment in
    FASTA, A2M, A3M or Stockholm. If the run is stopped, the same command resumes it from
    OUTPUT.checkpoint, unless the model is bm.
    """
    check_options(given)
    checkpoint = _checkpoint_of(output)
    console.check_outputs([output, checkpoint, report], [data])
    if report:
        require_matplotlib()
    binarize: Any = "auto" if given["binarize"] is None else given["binarize"]
    begun = kinds_of_first_release(checkpoint)
    types = {name: kind for name, kind in begun.items() if isinstance(name, str)}
    types |= parse_types(given["types"])
    X, visible, schema, date_layouts = _read(data, reading, types, given["drop"], binarize)
    columns = describe_columns(schema, X)
    log(f"Read {len(X):,} rows of {schema.n_columns:,} columns from {data}:")
    _log_columns(columns)

    weights = None
    if is_alignment(schema) and given["identity"]:
        weights = sequence_weights(X, given["identity"], n_threads=given["threads"])
        log(f"At {given['identity']:.0%} identity, they count as {weights.sum():,.0f} sequences.")
    weights, test = _split(X, weights, given["holdout"], given["seed"])
    model = make_model(given, len(X), schema).set_params(visible=visible, binarize=binarize)
    _train(model, X, weights, checkpoint)
    model._date_layouts = date_layouts
    model.set_params(n_threads=None, verbose=0).save(output)
    if hasattr(model, "checkpoint"):
        checkpoint.unlink()

    log(f"Saved {output}. Scoring it...")
    scored = X if test is None else test
    which = "training rows, so it is optimistic" if test is None else "held-out rows"
    score = measure(model, scored)
    model.save(output)
    if report:
        write_report(report, {output.name: model}, scored, which)
        log(f"Wrote {report}.")
    facts = {"model": output, "held_out": test is not None, **vars(score), "columns": columns}
    console.print_result(given["as_json"], facts, score.words(which))
