"""Reads text and idx files, and writes files atomically, so that a failure damages nothing."""

import codecs
import errno
import gzip
import io
import os
import secrets
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import chardet
import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn

# What Excel and Notepad save in the West. The first four need no guess. Among more code
# pages, a table's few accented letters would often be given to the wrong one.
ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"
SNIFFED_BYTES = 2**22
_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


@contextmanager
def reading_bytes(path: Path) -> Iterator[Any]:
    """Open a file, which is decompressed if its name asks for that."""
    opener = import_module(_COMPRESSORS.get(path.suffix.lower(), "io")).open
    with unpacking(path), opener(path, "rb") as file:
        yield file


@contextmanager
def reading_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a text file, compressed or not. A guess of its encoding that is not UTF-8 is named."""
    cure = "name its encoding, by --encoding or, in Python, by open(path, encoding=...)"
    with reading_bytes(path) as raw, io.BufferedReader(raw, SNIFFED_BYTES) as file:
        if not encoding:
            found = chardet.detect(
                file.peek(), max_bytes=SNIFFED_BYTES, include_encodings=ENCODINGS
            )
            encoding = codecs.lookup((found["encoding"] or "ascii").replace("ascii", "utf-8")).name
            if encoding not in ENCODINGS[:4]:
                warn(f"{path} is read as {encoding}, which is a guess. If it is wrong, {cure}.")
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {encoding} text. Save it as UTF-8, or {cure}."
            ) from error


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
    temporary = target.with_name(f".{target.name[:32]}.{secrets.token_hex(4)}.tmp")
    try:
        mode = target.stat().st_mode & 0o7777 if target.exists() else None
        # It is never more open than the old file, even on a file system that refuses chmod.
        with open(temporary, "xb", opener=partial(os.open, mode=mode or 0o666)) as file:
            if mode is not None:
                with suppress(OSError):
                    temporary.chmod(mode)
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
    """Like `replacing`, but compressed if the name ends in ``.gz``, ``.bz2`` or ``.xz``."""
    if (ending := Path(path).suffix.lower()) in (".zip", ".zst", ".lz4", ".7z"):
        raise ValueError(f"{path} names a compression that is not written. Use .gz, .bz2 or .xz.")
    with replacing(path) as raw:
        stream: Any = nullcontext(raw)
        if ending == ".gz":
            stream = gzip.GzipFile("", "wb", fileobj=raw, mtime=0)
        elif ending in _COMPRESSORS:
            stream = import_module(_COMPRESSORS[ending]).open(raw, "wb")
        with stream as file:
            yield file


@contextmanager
def naming_temporary_folder() -> Iterator[None]:
    """A temporary file has no name, so say which folder is full if it cannot be written."""
    try:
        yield
    except OSError as error:
        if error.filename or error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        fault = f"{error.strerror} (a temporary file). Make room, or set TMPDIR to another folder"
        raise OSError(error.errno, fault, tempfile.gettempdir()) from error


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
