"""``rbmkit fit``: its options, and the table that it reads. `learning` does the rest."""

from pathlib import Path
from typing import Any

import click

from rbmkit.cli import console, outputs
from rbmkit.cli.console import COUNT, NEW_FILE
from rbmkit.cli.models import check_size, model_options
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions


@click.command()
@console.data_argument
@console.model_output
@click.option(
    "--report", type=NEW_FILE,
    help="Also write an HTML page with pictures.",
)  # fmt: skip
@model_options
@click.option(
    "--identity", type=click.FloatRange(0, 1), default=0.8,
    help="In an alignment, sequences that are this identical share their weight. 0 weighs none.",
)  # fmt: skip
@click.option(
    "--focus", metavar="NAME",
    help="The sequence of an alignment that numbers the residues. By default the first.",
)  # fmt: skip
@click.option(
    "--ambiguous", type=click.Choice(["missing", "gap"]), default="missing",
    callback=console.if_given, help="What X and the like are. Gaps take less time and memory.",
)  # fmt: skip
@console.types_option
@click.option("--binarize", type=float, help="Make numbers above this 1, and the others 0.")
@console.drop_option
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    default=0.1,
    help="The fraction of rows held out for scoring. With 0, only --report gives a score, on "
    "the training rows.",
)
@click.option("--threads", type=COUNT, help="By default all cores.")
@console.seed_option
@console.quiet_option
@console.reading_options
def fit(data: Path, output: Path, report: Path | None, reading: ReadOptions, **given: Any) -> None:
    """Train a model on DATA, and score it on rows that it has not seen.

    DATA is CSV or other text, a workbook, Parquet, Feather, Stata, .npy, .npz or idx; or an
    alignment. It may be compressed. If the run is stopped, the same command resumes it from
    OUTPUT.checkpoint.
    """
    outputs.check_outputs([data], model=output, page=report)
    table = TableFile(data, reading, None, given["drop"], given["types"])
    table.leave_out_unusable(given["types"])
    if given["focus"] is not None or given["ambiguous"]:
        table.read_as_family(given["focus"], given["ambiguous"])
    check_size(given, table.X)
    # The estimators take seconds to import, and a faulty file should not wait for that.
    from rbmkit.cli.learning import fit_and_score

    fit_and_score(table, output, report, given)
