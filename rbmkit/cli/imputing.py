"""``rbmkit impute``: its options, and the table that it reads. `filling` does the rest."""

from pathlib import Path
from typing import Any

import click

from rbmkit.cli import console, outputs
from rbmkit.cli.console import COUNT, FILE, POSITIVE
from rbmkit.cli.tables.reading import TableFile
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.cli.tables.writing import check_ending
from rbmkit.io.archive import is_model


@click.command()
@click.argument("model", type=FILE, metavar="[MODEL]")
@click.argument("data", type=FILE, metavar="DATA", required=False)
@click.option("--draw", is_flag=True, help="Sample the values, instead of taking the best guess.")
@click.option(
    "--draws", type=COUNT, metavar="M",
    help="Multiple imputation: the data and M completed tables, as mice's as.mids reads them.",
)  # fmt: skip
@click.option("--max-time", type=POSITIVE, help="Without a model: seconds to train for.")
@console.types_option
@console.drop_option
@console.table_output
@console.seed_option
@console.reading_options
def impute(
    model: Path, data: Path | None, path: Path | None, reading: ReadOptions, **given: Any
) -> None:
    """Fill in the missing values of DATA. All else in the file stays exactly as it was.

    With no MODEL, it trains one on DATA. It says how well the model fills each column.
    """
    check_ending(path, None if given["draws"] else data or model)
    if given["draw"] and given["draws"]:
        raise click.UsageError("--draw writes one table, and --draws several. Give one of them.")
    outputs.check_outputs([model, data], result=path)
    if data and (given["max_time"] or given["types"] or given["drop"]):
        raise click.UsageError("--max-time, --type and --drop are for training. Leave out MODEL.")
    if not data and is_model(model):
        raise click.UsageError(f"{model} is no table. If it is a model, name the table after it.")
    if not data:
        table = TableFile(model, reading, None, given["drop"], given["types"])
        table.leave_out_unusable(given["types"])
    # The estimators take seconds to import, and a faulty file should not wait for that.
    from rbmkit.cli import filling

    if data:
        filling.fill_by_saved_model(model, data, reading, path, given)
    else:
        filling.fill_by_new_model(table, path, given)
