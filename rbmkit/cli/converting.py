"""``rbmkit convert``: a Potts model between the files of rbmkit, plmc and adabmDCA."""

from pathlib import Path

import click

from rbmkit.cli import console, outputs
from rbmkit.cli.commands import load_model, open_with_model
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.estimators.networks import Network
from rbmkit.sequences import write_adabmdca, write_plmc


@click.command()
@console.model_argument
@click.argument("data", type=console.FILE, metavar="[ALIGNMENT]", required=False)
@click.option(
    "--format", type=click.Choice(["plmc", "adabmdca", "rbmkit"]), required=True,
    help="That of the output. EVcouplings opens plmc's.",
)  # fmt: skip
@console.model_output
@console.json_option
def convert(model: Path, data: Path | None, format: str, output: Path, as_json: bool) -> None:
    """Write the Potts model of an alignment for another program. MODEL may have any of the formats.

    plmc's file also holds the frequencies of pairs of letters, which take the fit's ALIGNMENT.
    """
    if data and format != "plmc":
        raise click.UsageError("Only --format plmc takes an ALIGNMENT. Leave it out.")
    kind = "model" if format == "rbmkit" else "parameters"
    outputs.check_outputs([model, data], **{kind: output})
    if data:
        fitted, table = open_with_model(model, data, ReadOptions(), Network)
        write_plmc(fitted, output, table.X)
    elif format == "rbmkit":
        load_model(model, Network).save(output)
    else:
        write = write_plmc if format == "plmc" else write_adabmdca
        write(load_model(model, Network), output)
    console.print_result(as_json, {"output": output})
