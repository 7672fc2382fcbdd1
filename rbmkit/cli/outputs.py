"""Checks, before any long work, that writing a command's outputs will destroy nothing."""

import os
from collections.abc import Iterable
from pathlib import Path

from rbmkit.cli.tables.formats import FOREIGN, ending_of, format_of
from rbmkit.io import adabmdca, plmc
from rbmkit.io.archive import is_model
from rbmkit.io.files import COMPRESSORS, check_writable, is_stream, open_descriptor
from rbmkit.io.sources import Source

PAGE_ENDINGS = (".html", ".htm")


def check_outputs(
    inputs: Iterable[Path | None],
    *,
    model: Path | None = None,
    page: Path | None = None,
    result: Path | None = None,
    parameters: Path | None = None,
) -> None:
    """Each output can be written, is in no other use, and replaces only a file of its own kind.

    ``parameters`` are a model in the format of another program.
    """
    taken = [path for path in inputs if path]
    checks = _check_model, _check_page, _check_result, _check_parameters
    for path, check in zip((model, page, result, parameters), checks, strict=True):
        if path is None:
            continue
        if any(_is_same_file(path, other) for other in taken):
            raise ValueError(f"{path} is in use by this command. Write to another file.")
        check(path)
        check_writable(path)
        taken.append(path)


def _is_same_file(path: Path, other: Path) -> bool:
    are_files = path.is_file() and other.is_file()
    return os.path.samefile(path, other) if are_files else path.resolve() == other.resolve()


def _has_content(path: Path) -> bool:
    return path.is_file() and not is_stream(path) and path.stat().st_size > 0


def _check_model(path: Path) -> None:
    if _has_content(path) and not is_model(path):
        raise ValueError(f"{path} is no model, and would be lost. Name another file for the model.")
    is_foreign = format_of(path) or ending_of(path) in FOREIGN or path.suffix.lower() in COMPRESSORS
    if is_foreign and not is_model(path):
        raise ValueError(f"{path} has the ending of another format. End a model's name in .rbm.")
    if open_descriptor(path) is not None and not path.is_char_device():
        raise ValueError("A model needs a file of its own. Name one, such as model.rbm.")


def _check_page(path: Path) -> None:
    if path.suffix.lower() not in PAGE_ENDINGS and (path.suffix or _has_content(path)):
        raise ValueError(f"{path} is not the name of a web page. End the report's name in .html.")


def _check_result(path: Path) -> None:
    if _has_content(path) and (is_model(path) or _holds_parameters(path)):
        raise ValueError(f"{path} holds a model, which would be lost. Name another file.")


def _check_parameters(path: Path) -> None:
    if _has_content(path) and not _holds_parameters(path):
        fault = f"{path} holds no parameters of plmc or adabmDCA, and would be lost"
        raise ValueError(f"{fault}. Name another file.")


def _holds_parameters(path: Path) -> bool:
    try:
        # adabmDCA writes ASCII, so no encoding need be guessed.
        source = Source(path, "utf-8")
        return plmc.is_plmc(source) or adabmdca.is_adabmdca(source)
    except ValueError:
        # It is damaged, or too large to open.
        return False
