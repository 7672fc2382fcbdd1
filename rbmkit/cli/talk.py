"""What the commands share: their options, and how they give messages and results."""

import codecs
import json
import sys
from collections.abc import Callable
from functools import wraps
from math import isfinite
from pathlib import Path
from typing import Any

import click

from rbmkit.cli.tables.sheet import Reading
from rbmkit.estimators.loading import load
from rbmkit.io.files import check_writable

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Give the result as JSON.")
seed_option = click.option("--seed", type=click.IntRange(0), default=0, help="The random seed.")
quiet_option = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")


def say(message: str) -> None:
    click.echo(message, err=True)


def write_out(text: str) -> None:
    """As UTF-8 whatever the locale, so that a redirected table reads back."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not isfinite(value) else value


def answer(as_json: bool, facts: Any, text: str) -> None:
    shown = json.dumps(_finite(facts), ensure_ascii=False, default=str) if as_json else text
    write_out(shown and f"{shown}\n")


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before any long work: that each can be written, and would destroy nothing that is needed."""
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"{path} is in use by this command. Write to another file.")
        check_writable(path)
        taken.append(path.resolve())


def load_as(path: Path, kind: Any) -> Any:
    model = load(path)
    model = getattr(model, "rbm_", model)
    if not isinstance(model, kind):
        raise ValueError(
            f"{path} holds a model of the class {type(model).__name__}, and this command takes "
            f"{kind.__name__}. Open it in Python, or see 'rbmkit --help' for other commands."
        )
    return model


def _delimiter(text: str) -> str:
    if len(text := "\t" if text in ("tab", "\\t") else text) != 1:
        raise ValueError("Give one character, or 'tab'.")
    return text


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name.removesuffix("-sig")
    except LookupError as error:
        raise ValueError(f"{name!r} is not known. Try utf-8, utf-16 or cp1252.") from error


_READING = [
    click.option(
        "--header/--no-header", default=None, help="Whether the first row names the columns."
    ),
    click.option("--skip", type=click.IntRange(0), default=0, help="Lines above the table."),
    click.option(
        "--delimiter",
        type=_delimiter,
        metavar="TEXT",
        help="What parts the cells. By default it is found out.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--missing",
        multiple=True,
        metavar="TEXT",
        help="What marks a hole, in place of NA and its like. Repeat it for more.",
    ),
    click.option(
        "--encoding", type=_encoding, metavar="NAME", default="utf-8", help="The text encoding."
    ),
    click.option("--array", metavar="NAME", help="Which array of an .npz file."),
]


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one `Reading`."""

    @wraps(command)
    def with_reading(**given: Any) -> None:
        reading = Reading(**{name: given.pop(name) for name in Reading.__dataclass_fields__})
        command(reading=reading, **given)

    decorated: Callable[..., None] = with_reading
    for option in reversed(_READING):
        decorated = option(decorated)
    return decorated
