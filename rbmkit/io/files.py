"""Reading packed files, and writing one so that a failure cannot damage the one that was there."""

import gzip
import os
import secrets
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO


def open_text(path: Path, encoding: str, newline: str | None = None) -> TextIO:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file: TextIO = opener(path, "rt", encoding=encoding, newline=newline)
    return file


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now as `replacing` would later, for want of a folder or of the right to write in it."""
    if os.path.isfile(path) or not os.path.exists(path):
        try:
            tempfile.TemporaryFile(dir=Path(path).resolve().parent).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside ``path``, and take its place once all is on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe must stay what it is, and a folder is refused by `open`.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # Name the file that the user asked for, not the draft.
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing_by_name(path: str | os.PathLike[str]) -> Iterator[Any]:
    """The same, through gzip if the name ends in ``.gz``."""
    is_zipped = os.fspath(path).lower().endswith(".gz")
    with (
        replacing(path) as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if is_zipped else nullcontext(raw) as file,
    ):
        yield file
