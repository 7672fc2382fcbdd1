"""The ``rbmkit`` command. Results go to stdout, and all else to stderr."""

import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache

import click

from rbmkit.cli import commands, fitting, words
from rbmkit.cli.talk import say
from rbmkit.versions import __version__

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="rbmkit")
def rbmkit() -> None:
    """Restricted Boltzmann machines for tables, with a log-likelihood that you can trust.

    \b
    Start with:  rbmkit fit table.csv -o model.rbm --report report.html
    """


for command in (fitting.fit, *commands.ALL, words.words):
    rbmkit.add_command(command)


def _sentence(error: Exception) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, columns or hidden units."
    if isinstance(error, ValueError | OSError | ImportError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error}. Set RBMKIT_TRACEBACK=1 to see where."


def main(arguments: Sequence[str] | None = None) -> int:
    say_once = cache(say)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: say_once(f"Warning: {message}")
        try:
            return int(rbmkit.main(arguments, "rbmkit", standalone_mode=False) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            say(error.format_message())
            return error.exit_code
        except click.Abort:
            say("Stopped.")
            return INTERRUPTED
        except Exception as error:
            if os.environ.get("RBMKIT_TRACEBACK"):
                raise
            say(f"Error: {' '.join(_sentence(error).split())}")
            return getattr(error, "exit_code", 1)


def run() -> None:
    sys.exit(main())
