"""``rbmkit fit``."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.backends.threads import kernels_for
from rbmkit.cli import talk
from rbmkit.cli.descriptions import describe_columns
from rbmkit.cli.report import require_matplotlib, write_report
from rbmkit.cli.tables import reading as tables
from rbmkit.cli.tables.sheet import Reading
from rbmkit.cli.talk import FILE, NEW_FILE, say
from rbmkit.data.columns import LEAST_IDENTIFIERS
from rbmkit.data.frames import Frame
from rbmkit.data.schema import Schema, open_new
from rbmkit.estimators.rbm import RBM
from rbmkit.estimators.scores import measure

MAX_HELD_OUT, LEAST_ROWS = 10_000, 20
SHOWN_COLUMNS = 60
# With up to this many rows or visible units, few hidden units are enough, and log Z is exact.
SMALL_ROWS, SMALL_UNITS, FEW_HIDDEN, MANY_HIDDEN = 1000, 24, 16, 256


def _why_useless(column: Any) -> str:
    seen = column.dropna()
    if seen.empty:
        return "empty"
    if seen.dtype.kind in "Mm":
        return "dates or times"
    if isinstance(seen.iloc[0], dict | np.ndarray):
        return "lists or records"
    n_values = seen.nunique()
    if seen.dtype.kind not in "biuf":
        is_identifier = LEAST_IDENTIFIERS <= n_values > len(seen) / 2
    elif is_identifier := n_values == len(seen) >= LEAST_IDENTIFIERS and not (seen % 1).any():
        is_dense = int(seen.max()) - int(seen.min()) < 2 * n_values
        is_identifier = is_dense or seen.is_monotonic_increasing
    return "looks like an identifier" if is_identifier else ""


def _usable(X: Any, kept: dict[str, str]) -> Any:
    if not isinstance(X, pd.DataFrame):
        return X
    reasons = {name: why for name in X if name not in kept and (why := _why_useless(X[name]))}
    for name, why in reasons.items():
        cure = "" if why in ("empty", "lists or records") else f" --type {name}=TYPE keeps it."
        say(f"Column {name!r} is left out: {why}.{cure}")
    if len(reasons) == X.shape[1]:
        raise ValueError("No column is left to model. Check the file's --delimiter and --header.")
    return X.drop(columns=list(reasons))


def _settled(X: Any, visible: Any, binarize: Any) -> tuple[Any, Any, Schema]:
    """Types and categories from all rows, so that those held out can have none that is new."""
    if not isinstance(X, pd.DataFrame):
        head = X[:: len(X) // 100_000 + 1]
        schema = Schema.learn(
            [open_new(head, visible, binarize, kernels_for(None))], None, visible, binarize
        )
        if not schema.columns or len(head) < len(X):
            return X, visible, schema
        X = pd.DataFrame(X)
    schema = Schema.learn(
        [open_new(X, visible, binarize, kernels_for(None))], Frame.of(X), visible, binarize
    )
    labelled = {
        name: pd.CategoricalDtype(list(c.labels))
        for name, c in zip(X, schema.columns, strict=False)
        if c.labels
    }
    return X.astype(labelled), list(schema.units.kinds) if schema.columns else "bernoulli", schema


def _split(X: Any, share: float, seed: int) -> tuple[Any, Any]:
    """Weights that leave some rows out of training, so that X is not copied; and those rows."""
    n_held_out = min(int(share * len(X)), MAX_HELD_OUT) if len(X) >= LEAST_ROWS else 0
    if not n_held_out:
        return None, None
    held_out = np.sort(np.random.default_rng(seed).choice(len(X), n_held_out, replace=False))
    weights = np.ones(len(X))
    weights[held_out] = 0
    return weights, X.iloc[held_out] if isinstance(X, pd.DataFrame) else X[held_out]


def _types(pairs: tuple[str, ...]) -> dict[str, str]:
    types = {name: kind for name, _, kind in (pair.rpartition("=") for pair in pairs)}
    if not set(types.values()) <= {"bernoulli", "categorical", "gaussian"}:
        raise click.BadParameter(
            "Give COLUMN=bernoulli, categorical or gaussian.", param_hint="--type"
        )
    return types


def _read(
    data: Path, reading: Reading, types: dict[str, str], dropped: tuple[str, ...], binarize: Any
) -> tuple[Any, Any, Schema]:
    usual = types.pop("", "auto")
    loaded = tables.read(
        data, reading, None, dropped, lambda name: types.get(name, usual) == "categorical"
    )
    for note in loaded.notes:
        say(note)
    X = _usable(loaded.X, types)
    if types and not isinstance(X, pd.DataFrame):
        X = pd.DataFrame(X, columns=[str(k + 1) for k in loaded.places])
    if unknown := [name for name in types if name not in X]:
        raise ValueError(f"--type names {unknown[0]!r}, but the columns are {list(X)!r:.300}.")
    return _settled(X, dict.fromkeys(X, usual) | types if types else usual, binarize)


def _say_columns(columns: list[dict[str, Any]]) -> None:
    for column in columns[:SHOWN_COLUMNS]:
        holes = f"; {column['missing']:,} missing" if column["missing"] else ""
        say(f"  {column['name']}: {column['type']}, {column['values']}{holes}")
    if len(columns) > SHOWN_COLUMNS:
        say(f"  and {len(columns) - SHOWN_COLUMNS:,} more, which --json lists.")


def _train(model: RBM, X: Any, weights: Any, checkpoint: Path) -> None:
    if goes_on := checkpoint.exists():
        say(f"Found {checkpoint} to go on from.")
    try:
        model.fit(X, sample_weight=weights)
    except ValueError:
        # The same command would fail again, and a corrected one would be refused.
        if not goes_on:
            checkpoint.unlink(missing_ok=True)
        raise


@click.command()
@click.argument("data", type=FILE)
@click.option("-o", "--output", type=NEW_FILE, required=True, help="The model file to write.")
@click.option("--report", type=NEW_FILE, help="Also write an HTML page with pictures.")
@click.option(
    "--hidden", type=click.IntRange(1), help="Hidden units: 16 for small tables, else 256."
)
@click.option(
    "--method", type=click.Choice(["sml", "cd", "pseudolikelihood", "nce"]), default="sml"
)
@click.option(
    "--epochs", "n_iter", type=click.IntRange(0), help="Passes over the rows. By default, enough."
)
@click.option("--max-time", type=click.FloatRange(0, min_open=True), help="Seconds to train for.")
@click.option("--learning-rate", type=click.FloatRange(0, min_open=True))
@click.option("--weight-decay", type=click.FloatRange(0))
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="[COLUMN=]TYPE",
    help="bernoulli, categorical or gaussian, for one column or for all.",
)
@click.option("--binarize", type=float, help="Turn numbers above this on, and the others off.")
@click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out.")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    default=0.1,
    help="The share of rows to score on and not train on.",
)
@click.option("--threads", type=click.IntRange(1), help="By default all cores.")
@talk.seed_option
@talk.quiet_option
@talk.json_option
@talk.reading_options
def fit(data: Path, output: Path, report: Path | None, reading: Reading, **given: Any) -> None:
    """Train a model on DATA, and score it on rows that it has not seen.

    DATA is CSV or TSV (gzipped too), Parquet, .npy, .npz or idx. If the run is stopped, the same
    command takes it up again from OUTPUT.checkpoint.
    """
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    talk.check_outputs([output, checkpoint, report], [data])
    if report:
        require_matplotlib()
    binarize: Any = "auto" if given["binarize"] is None else given["binarize"]
    X, visible, schema = _read(data, reading, _types(given["types"]), given["drop"], binarize)
    columns = describe_columns(schema, X)
    say(f"Read {len(X):,} rows of {schema.n_columns:,} columns from {data}:")
    _say_columns(columns)

    is_small = len(X) <= SMALL_ROWS or schema.units.n_units <= SMALL_UNITS
    tuned = ("n_iter", "max_time", "learning_rate", "weight_decay")
    model = RBM(
        given["hidden"] or (FEW_HIDDEN if is_small else MANY_HIDDEN),
        method=given["method"], visible=visible, binarize=binarize, checkpoint=checkpoint,
        n_threads=given["threads"], random_state=given["seed"], verbose=not given["quiet"],
        **{name: given[name] for name in tuned if given[name] is not None},
    )  # fmt: skip
    weights, test = _split(X, given["holdout"], given["seed"])
    _train(model, X, weights, checkpoint)
    model.set_params(checkpoint=None, n_threads=None, verbose=0).save(output)
    checkpoint.unlink()

    say(f"Saved {output}. Scoring it...")
    scored, which = (
        (X, "training rows, which flatter it") if test is None else (test, "held-out rows")
    )
    score = measure(model, scored)
    model.save(output)
    if report:
        write_report(report, {output.name: model}, scored, which)
        say(f"Wrote {report}.")
    facts = {"model": output, "held_out": test is not None, **vars(score), "columns": columns}
    talk.answer(given["as_json"], facts, score.words(which))
