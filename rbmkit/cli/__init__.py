"""The ``rbmkit`` command. Results go to stdout, and messages to stderr.

This module imports no numerical library, so that ``--help`` and ``--version`` answer at once.
"""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module

import click

from rbmkit.versions import __version__

INTERRUPTED = 130
# The module that defines each command, and the command's line in `rbmkit --help`.
COMMANDS = {
    "fit": ("fitting", "Train a model on a table, and score it."),
    "score": ("commands", "Compute the log-likelihood of a table."),
    "sample": ("commands", "Draw new rows from a model."),
    "impute": ("imputing", "Fill in the missing values of a table."),
    "transform": ("commands", "Compute the hidden features of each row."),
    "couplings": ("couplings", "List the pairs of columns by the strength of their coupling."),
    "mutations": ("mutations", "Predict the effects of mutations in a sequence."),
    "convert": ("converting", "Exchange a Potts model with plmc, EVcouplings or adabmDCA."),
    "compare": ("commands", "Find which of two models fits a table better."),
    "report": ("commands", "Write an HTML page of scores and pictures."),
    "words": ("words", "Train and use next-word models."),
}


def printable(text: str) -> str:
    """Show control characters as JSON does, so that a label cannot command the terminal."""
    controls = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(controls, lambda found: f"\\u{ord(found[0]):04x}", text)


def log(message: str) -> None:
    """Print one line to stderr."""
    click.echo(printable(message), err=True)


class LazyGroup(click.Group):
    """Lists its commands from placeholders, and imports only the one that is run."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = cmd_name in COMMANDS and import_module(f"rbmkit.cli.{COMMANDS[cmd_name][0]}")
        return getattr(module, cmd_name) if module else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        click.Group(commands=self.commands).format_commands(ctx, formatter)


@click.group(
    cls=LazyGroup,
    commands=[click.Command(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="rbmkit")
def rbmkit() -> None:
    """Boltzmann machines for tables and alignments, with a log-likelihood that you can trust.

    \b
    Start with:  rbmkit fit table.csv -o model.rbm --report report.html
    """


def _error_message(error: Exception) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        # Our own messages are sentences with a cure. Those of NumPy and Python are neither.
        cause = str(error) or "There is not enough memory"
        return cause if cause[-1] == "." else f"{cause}. Use fewer rows, columns or hidden units."
    if isinstance(error, ValueError | OSError | ImportError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error}. Set RBMKIT_TRACEBACK=1 to see where."


def _worded(message: object) -> str:
    """On one line, and with the option that stands for the estimators' ``visible``."""
    return re.sub(r"('|type) in visible\b", r"\1 with --type", " ".join(str(message).split()))


def _warning_text(warning: Warning | str) -> str:
    """Advice on training names the running command's options, and not the parameters they set."""
    text = _worded(warning)
    context = click.get_current_context(silent=True)
    if not context or type(warning).__name__ != "ConvergenceWarning":
        return text
    options = {option.name: option.opts[0] for option in context.command.params}
    return re.sub(r"\w+_\w+", lambda word: options.get(word[0], word[0]), text)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. An error becomes one line on stderr."""
    log_once = cache(log)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: log_once(
            f"Warning: {_warning_text(message)}"
        )
        try:
            return int(rbmkit.main(arguments, "rbmkit", standalone_mode=False) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message(), err=True)
            return error.exit_code
        except click.Abort:
            log("Stopped.")
            return INTERRUPTED
        except Exception as error:
            if os.environ.get("RBMKIT_TRACEBACK"):
                raise
            log(f"Error: {_worded(_error_message(error))}")
            return getattr(error, "exit_code", 1)


def run() -> None:
    sys.exit(main())
