"""``rbmkit couplings``: the coupled pairs of columns, with their signs and intervals."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import console
from rbmkit.cli.commands import check_table_output, load_model, open_with_model, write_table
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.data.alphabets import is_alignment
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import schema_of
from rbmkit.estimators.networks import MIN_REPLICATES, Network, on_labels, weights_of
from rbmkit.inference.couplings import column_positions, strongest_pairs
from rbmkit.models.boltzmann.free import entries


@click.command()
@console.model_argument
@click.argument("data", type=console.FILE, metavar="[DATA]", required=False)
@click.option("--top", type=console.COUNT, help="How many pairs to list. By default all.")
@click.option(
    "--min-separation", type=console.COUNT, default=1,
    help="Leave out pairs of columns that are closer than this. Contacts usually take 5.",
)  # fmt: skip
@click.option(
    "--correction/--no-correction", default=None,
    help="Whether to subtract the average product. By default, only for an alignment.",
)  # fmt: skip
@click.option(
    "--bootstrap", type=click.IntRange(MIN_REPLICATES), metavar="N",
    help="Add 95% intervals from N resamples of DATA, the table of the fit. 1000 is usual.",
)  # fmt: skip
@console.table_output
@console.seed_option
@console.reading_options
def couplings(
    model: Path, data: Path | None, path: Path | None, reading: ReadOptions, **given: Any
) -> None:
    """List the coupled pairs of columns, the strongest first. In a protein, they tend to touch.

    A positive weight says that the values i_on and j_on go together, given the other columns.
    """
    check_table_output(path, model, *filter(None, [data]))
    if bool(data) != bool(given["bootstrap"]):
        raise click.UsageError("--bootstrap resamples DATA. Give both of them, or neither.")
    fitted, table = (
        open_with_model(model, data, reading, Network)
        if data
        else (load_model(model, ShallowModel), None)
    )
    schema = schema_of(fitted)
    corrected = is_alignment(schema) if given["correction"] is None else given["correction"]
    positions = column_positions(schema.names, schema.n_columns)
    matrix = fitted.coupling_strengths(corrected=corrected)
    i, j, strengths = strongest_pairs(matrix, positions, given["min_separation"])
    i = i[: given["top"]]
    j = j[: given["top"]]
    names = np.fromiter(schema.names or range(1, schema.n_columns + 1), object)
    found = pd.DataFrame(
        {"i": names[i], "j": names[j], "strength": np.float32(strengths[: len(i)])}
    )
    if table or not is_alignment(schema):
        found["weight"] = np.float32(entries(weights_of(fitted), i, j))
        if table:
            found = found.join(_intervals(fitted, table.X, i, j, given))
        on = on_labels(schema)
        found = found.assign(i_on=on[i], j_on=on[j])
    write_table(found, path, given["as_json"])


def _intervals(model: Network, X: Any, i: Any, j: Any, given: dict[str, Any]) -> pd.DataFrame:
    schema = schema_of(model)
    names = np.fromiter(schema.names or range(schema.n_columns), object)
    edges = model.edges(X, n_bootstrap=given["bootstrap"], random_state=given["seed"])
    by_pair = edges.set_index(["source", "target"])[["low", "high", "selected"]]
    pairs = pd.MultiIndex.from_arrays([names[i], names[j]])
    return by_pair.reindex(pairs).reset_index(drop=True).astype(np.float32)
