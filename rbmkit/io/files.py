"""Writes files so that neither a failure nor a mistake damages what is there."""

import errno
import gzip
import os
import re
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, BinaryIO

FilePath = str | os.PathLike[str]

# The module that packs and unpacks each ending.
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_STANDARD_OUTPUTS = (1, 2)


def open_descriptor(path: FilePath) -> int | None:
    """The descriptor of this process that ``path`` leads to, as /dev/stdout does; or None."""
    named = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", os.path.abspath(path))
    for descriptor in [int(named[1])] if named else _STANDARD_OUTPUTS:
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


def is_stream(path: FilePath) -> bool:
    """Whether it is a device, a pipe or an open descriptor. Those are written to, not replaced."""
    return os.path.exists(path) and (not os.path.isfile(path) or open_descriptor(path) is not None)


def _refuse_read_only(path: FilePath) -> None:
    """A rename would replace the file in spite of its mode, and root may write to any."""
    if os.path.exists(path) and not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)):
        fault = "The file is read-only. Write to another, or make it writable"
        raise PermissionError(errno.EACCES, fault, os.fspath(path))


def check_writable(path: FilePath) -> None:
    """Raise now the error that `replacing` would raise for a read-only file, or for its folder."""
    if is_stream(path):
        return
    _refuse_read_only(path)
    try:
        tempfile.TemporaryFile(dir=Path(path).resolve().parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary file beside ``path``, and rename it to ``path`` once it is on the disk."""
    if is_stream(path):
        with _adding_to(path) as file:
            yield file
        return
    _refuse_read_only(path)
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
def _adding_to(stream: FilePath) -> Iterator[Any]:
    """The stream gets the content only once it is whole, and writers may seek until then."""
    descriptor = open_descriptor(stream)
    # Opening the name again would empty a file that the shell has opened for appending.
    target = stream if descriptor is None else os.dup(descriptor)
    with open(target, "wb") as file, tempfile.TemporaryFile() as content:
        yield content
        content.seek(0)
        shutil.copyfileobj(content, file)


@contextmanager
def replacing_by_name(path: FilePath) -> Iterator[Any]:
    """Like `replacing`, but compressed if the name ends in ``.gz``, ``.bz2`` or ``.xz``."""
    if (ending := Path(path).suffix.lower()) in (".zip", ".zst", ".lz4", ".7z"):
        raise ValueError(f"{path} names a compression that is not written. Use .gz, .bz2 or .xz.")
    with replacing(path) as raw:
        stream: Any = nullcontext(raw)
        if ending == ".gz":
            stream = gzip.GzipFile("", "wb", fileobj=raw, mtime=0)
        elif ending in COMPRESSORS:
            stream = import_module(COMPRESSORS[ending]).open(raw, "wb")
        with stream as file:
            yield file


def copy_zip(source: IO[bytes], target: IO[bytes], changed: Mapping[str, bytes]) -> None:
    """Copy a ZIP file, with new content for some of its members."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.infolist():
            new.writestr(copy(member), changed.get(member.filename) or old.read(member))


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
