"""Reads gzipped and idx files, and writes files atomically, so that a failure damages nothing."""

import gzip
import os
import secrets
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def open_text(path: Path, encoding: str, newline: str | None = None) -> TextIO:
    """Open a text file for reading, through gzip if its name ends in ``.gz``."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    file: TextIO = opener(path, "rt", encoding=encoding, newline=newline)
    return file


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Turn the errors of a damaged gzip or ZIP file into a ValueError that names it."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the error that `replacing` would raise for a missing or read-only folder."""
    if os.path.isfile(path) or not os.path.exists(path):
        try:
            tempfile.TemporaryFile(dir=Path(path).resolve().parent).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file beside ``path``, and rename it to ``path`` once it is on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe must not be replaced by a file, and `open` refuses a folder.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        # Name the file that the user asked for, and not the temporary one.
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def replacing_by_name(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Like `replacing`, but through gzip if the name ends in ``.gz``."""
    is_zipped = os.fspath(path).lower().endswith(".gz")
    with replacing(path) as raw:
        stream = gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if is_zipped else nullcontext(raw)
        with stream as file:
            yield file


def read_idx(path: Path) -> NDArray[Any]:
    """Read an array in the idx format of MNIST, gzipped or not.

    The format is two zero bytes, a type code, the number of axes, their lengths, and the values.
    """
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if len(content) > 4 and content[:2] == b"\0\0" and content[2] in _IDX_TYPES:
        start, dtype = 4 + 4 * content[3], np.dtype(_IDX_TYPES[content[2]])
        shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
        if len(content) == start + prod(shape) * dtype.itemsize:
            return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.name)
    raise ValueError(f"{path} is not the idx file that its name says. Fetch it again.")
