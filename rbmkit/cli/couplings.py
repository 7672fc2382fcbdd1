"""``rbmkit couplings``: the coupled pairs of columns, with their signs and intervals."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from rbmkit.cli import console
from rbmkit.cli.commands import load_model, open_with_model, write_table
from rbmkit.cli.outputs import check_outputs
from rbmkit.cli.tables.formats import ending_of
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.cli.tables.writing import check_ending, write_text
from rbmkit.data.alphabets import is_alignment
from rbmkit.estimators.density import ShallowModel
from rbmkit.estimators.inspection import schema_of
from rbmkit.estimators.networks import MIN_REPLICATES, Network, on_labels, weights_of
from rbmkit.inference.couplings import column_positions, strongest_pairs
from rbmkit.models.boltzmann.free import entries
from rbmkit.sequences.contacts import FORMATS, coupled_residues, couplings_text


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
@click.option(
    "--columns", "by_column", is_flag=True,
    help="Number an alignment's columns, and not the residues of its focus.",
)  # fmt: skip
@click.option(
    "--format", type=click.Choice(FORMATS),
    help="Write EVcouplings' list, or CASP's RR format, which an output in .rr gets anyway.",
)  # fmt: skip
@console.table_output
@console.seed_option
@console.reading_options
def couplings(
    model: Path, data: Path | None, path: Path | None, reading: ReadOptions, **given: Any
) -> None:
    """List the coupled pairs of columns, the strongest first. In a protein, they tend to touch.

    A positive weight says that the values i_on and j_on go together, given the other columns. For
    an alignment, i and j are the residue numbers of its focus.
    """
    format = given["format"] or ("casp" if path and ending_of(path) == ".rr" else None)
    if format and (data or given["by_column"] or given["as_json"] or given["correction"] is False):
        raise click.UsageError(
            f"The format {format} has its own columns. Leave out --bootstrap, --columns, --json "
            "and --no-correction."
        )
    check_ending(None if format else path)
    check_outputs([model, data], result=path)
    if bool(data) != bool(given["bootstrap"]):
        raise click.UsageError("--bootstrap resamples DATA. Give both of them, or neither.")
    fitted, table = (
        open_with_model(model, data, reading, Network)
        if data
        else (load_model(model, ShallowModel), None)
    )
    schema = schema_of(fitted)
    if format or (schema.focus and not given["by_column"]):
        options = {name: given[name] for name in ("top", "min_separation")}
        found = coupled_residues(fitted, corrected=given["correction"] is not False, **options)
        if format:
            write_text(couplings_text(fitted, found, format), path)
            return
        columns = pd.Index(schema.names)
        i, j = (columns.get_indexer(own) for own in (found.column_i, found.column_j))
    else:
        found, i, j = _coupled_columns(fitted, given)
    if table or not (schema.focus or is_alignment(schema)):
        found["weight"] = np.float32(entries(weights_of(fitted), i, j))
        if table:
            found = found.join(_intervals(fitted, table.X, i, j, given))
        on = on_labels(schema)
        if pd.notna(on).any():
            found = found.assign(i_on=on[i], j_on=on[j])
    write_table(found, path, given["as_json"])


def _coupled_columns(fitted: ShallowModel, given: dict[str, Any]) -> tuple[pd.DataFrame, Any, Any]:
    """The table of the pairs, and the places of their columns in the model."""
    schema = schema_of(fitted)
    has_letters = bool(schema.focus) or is_alignment(schema)
    corrected = has_letters if given["correction"] is None else given["correction"]
    positions = column_positions(schema.names, schema.n_columns)
    matrix = fitted.coupling_strengths(corrected=corrected)
    i, j, strengths = strongest_pairs(matrix, positions, given["min_separation"])
    i = i[: given["top"]]
    j = j[: given["top"]]
    names = np.fromiter(schema.names or range(1, schema.n_columns + 1), object)
    found = pd.DataFrame(
        {"i": names[i], "j": names[j], "strength": np.float32(strengths[: len(i)])}
    )
    return found, i, j


def _intervals(model: Network, X: Any, i: Any, j: Any, given: dict[str, Any]) -> pd.DataFrame:
    schema = schema_of(model)
    names = np.fromiter(schema.names or range(schema.n_columns), object)
    edges = model.edges(X, n_bootstrap=given["bootstrap"], random_state=given["seed"])
    by_pair = edges.set_index(["source", "target"])[["low", "high", "selected"]]
    pairs = pd.MultiIndex.from_arrays([names[i], names[j]])
    return by_pair.reindex(pairs).reset_index(drop=True).astype(np.float32)
