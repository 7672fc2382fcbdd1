"""The options that several commands share, and how commands print messages and results."""

import codecs
import json
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial, wraps
from importlib import import_module
from math import isfinite
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import rbmkit
from rbmkit.backends import cuda
from rbmkit.cli import log as log
from rbmkit.cli import printable
from rbmkit.cli.tables.records import ReadOptions
from rbmkit.io.archive import is_model

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
COUNT = click.IntRange(1)
POSITIVE = click.FloatRange(0, min_open=True)

model_argument, data_argument = (click.argument(name, type=FILE) for name in ("model", "data"))
required_output = partial(click.option, "-o", "--output", type=NEW_FILE, required=True)
model_output = required_output(help="The model file to write.")
table_output = click.option(
    "-o", "--output", "path", type=NEW_FILE,
    help="A .csv, .tsv, .xlsx, .parquet, .feather, .json, .npy, .npz or .fasta file. Or stdout.",
)  # fmt: skip
drop_option = click.option("--drop", multiple=True, metavar="COLUMN", help="Leave a column out.")
json_option = click.option("--json", "as_json", is_flag=True, help="Give the result as JSON.")
seed_option = click.option("--seed", type=click.IntRange(0), default=0, help="The random seed.")
device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]),
    help="With cuda, an RBM or a bm without hidden units runs on an NVIDIA GPU.",
)  # fmt: skip
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not isfinite(value) else value


def print_result(as_json: bool, facts: Any, text: str = "") -> None:
    """Print a command's result to stdout: ``facts`` as JSON, or else ``text``."""
    shown = json.dumps(_finite(facts), ensure_ascii=False, default=str) if as_json else text
    shown = "\n".join(map(printable, shown.split("\n")))
    # UTF-8 whatever the locale, so that redirected output can be read back.
    sys.stdout.buffer.write(f"{shown}\n".encode() if shown else b"")
    sys.stdout.buffer.flush()


def stdout_format(as_json: bool, are_sequences: bool = False) -> str:
    """That of a table which goes to stdout, or to a file with no ending."""
    return "JSON" if as_json else "FASTA" if are_sequences else "text"


def load_as(path: Path, kind: Any, takes: str = "") -> Any:
    """Load a model, or the RBM inside it, and check that it is of the class ``kind``.

    ``takes`` names the public classes of that kind, if it is none itself. The file may also be
    plmc's or adabmDCA's.
    """
    is_foreign = path.is_file() and not is_model(path)
    foreign = is_foreign and import_module("rbmkit.sequences.potts").read_foreign(path)
    model = foreign or rbmkit.load(path)
    model = getattr(model, "rbm_", model)
    if not isinstance(model, kind):
        raise ValueError(
            f"{path} holds a model of the class {type(model).__name__}, and this command takes "
            f"{takes or kind.__name__}. Open it in Python, or see 'rbmkit --help' for other "
            "commands."
        )
    # The command has no Dask client, and the GPU that trained the model may be elsewhere.
    return model.set_params(device="cpu") if hasattr(model, "device") else model


def move_to(model: Any, device: str | None) -> None:
    if device == "cuda":
        if not hasattr(model, "device"):
            raise click.UsageError(f"A {type(model).__name__} takes no --device. Leave it out.")
        # The model itself would go on without one.
        cuda.find_gpu()
        model.set_params(device=device)


def _parse_types(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """From each column to its type. The key "" stands for all columns."""
    types = {name: kind for name, _, kind in (pair.rpartition("=") for pair in pairs)}
    if not set(types.values()) <= {"bernoulli", "categorical", "ordinal", "gaussian"}:
        raise click.BadParameter("TYPE is bernoulli, categorical, ordinal or gaussian.")
    return types


types_option = click.option(
    "--type", "types", multiple=True, metavar="[COLUMN=]TYPE", callback=_parse_types,
    help="bernoulli, categorical, ordinal or gaussian, for one column or for all.",
)  # fmt: skip


def _delimiter(text: str) -> str:
    if len(text := {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)) != 1:
        raise click.BadParameter("Give one character, 'tab' or 'space'.")
    return text


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError as error:
        raise click.BadParameter(f"{name!r} is not known. Try utf-8, utf-16 or cp1252.") from error


def if_given(context: click.Context, option: click.Parameter, value: str) -> str | None:
    is_default = context.get_parameter_source(str(option.name)) is ParameterSource.DEFAULT
    return None if is_default else value


encoding_option = click.option(
    "--encoding", type=_encoding, metavar="NAME", default="utf-8", callback=if_given,
    help="The text encoding. Without it, that of a file which is not UTF-8 is guessed.",
)  # fmt: skip


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --json and the options for reading a table, which arrive as one `ReadOptions`."""

    @json_option
    @click.option("--header/--no-header", default=None, help="Whether row 1 names the columns.")
    @click.option("--skip", type=click.IntRange(0), default=0, help="Lines to skip at the top.")
    @click.option(
        "--summaries",
        type=click.Choice(["skip", "keep"]),
        help="What to do with rows that look like totals or means.",
    )
    @click.option("--delimiter", type=_delimiter, metavar="TEXT", help="The field separator.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
    @click.option(
        "--missing",
        multiple=True,
        metavar="[COLUMN=]TEXT",
        help="Text that marks a missing value; then no other word does. May be repeated.",
    )
    @click.option(
        "--dates", type=click.Choice(["day-first", "month-first"]), help="How to read 01/02/2024."
    )
    @encoding_option
    @click.option("--sheet", metavar="NAME", help="Which sheet of a workbook.")
    @click.option("--array", metavar="NAME", help="Which array of an .npz file.")
    @wraps(command)
    def with_reading(**given: Any) -> None:
        options = {field.name: given.pop(field.name) for field in fields(ReadOptions)}
        command(reading=ReadOptions(**options), **given)

    return with_reading
