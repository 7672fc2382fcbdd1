"""Reads the files that users bring: compressed or not, in any encoding, and within limits."""

import codecs
import io
import lzma
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from importlib import import_module
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.messages import warn
from rbmkit.io.files import COMPRESSORS, naming_temporary_folder

MAX_BYTES = 2**32
# A compressed file may unpack to this size, or to this many times its own. Real tables and
# alignments shrink by 3 to 70 times.
ANY_UNPACKED_BYTES = 2**27
MAX_RATIO = 100
MAX_LINE = 2**24
MAX_BLANK_LINES = 2**20
MAX_COLUMNS = 2**16
SNIFFED_BYTES = 2**22
BYTE_ORDER_MARK = "\ufeff"
_FOREIGN_WORD = re.compile(r"\w{0,20}[^\0-\x7f]+\w{0,20}")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NAME_THE_ENCODING = "name its encoding, by --encoding or, in Python, by open(path, encoding=...)"


class Edit(NamedTuple):
    """Put ``text`` in place of the characters from ``start`` to ``end``."""

    start: int
    end: int
    text: str


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Turn the errors of a damaged compressed file into a ValueError that names it."""
    try:
        yield
    except (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        # The system's errors have a number, and those of gzip and bz2 have none.
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error


@contextmanager
def _decompressed(path: Path) -> Iterator[Any]:
    module = import_module(COMPRESSORS.get(path.suffix.lower(), "io"))
    with unpacking(path), module.open(path, "rb") as file:
        yield file


def _encoding_of(path: Path, head: bytes, shows_guess: bool = True) -> str:
    """Only UTF-8 and a byte order mark are sure. The user is shown a word of any other guess."""
    # Only files need it, so models work on a machine that lacks it and can install nothing.
    import chardet

    # Among all encodings, the label WT+Vehicle1 would make a file UTF-7.
    in_use = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(head, encoding_era=in_use, max_bytes=len(head) + 1)["encoding"]
    if not found:
        raise ValueError(
            f"{path} is not text. If it is compressed or has another format, give it that "
            f"format's ending. Otherwise, {_NAME_THE_ENCODING}."
        )
    # Only the head was seen, and UTF-8 reads ASCII too.
    encoding = codecs.lookup(found.replace("ascii", "utf-8")).name
    is_guess = shows_guess and encoding not in ("utf-8", "utf-8-sig", "utf-16", "utf-32")
    if is_guess and (word := _FOREIGN_WORD.search(head.decode(encoding, "replace"))):
        warn(
            f"{path} is read as {encoding}, which is a guess, and has {word[0]!r:.60}. If "
            f"that is wrong, {_NAME_THE_ENCODING}. Excel in the West writes cp1252."
        )
    return encoding


@contextmanager
def _decoded(path: Path, file: Any, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        with io.TextIOWrapper(file, encoding, newline="") as text:
            yield text
    except UnicodeError as error:
        fault = f"{path} is not {encoding} text"
        raise ValueError(f"{fault}. Save it as UTF-8, or {_NAME_THE_ENCODING}.") from error


def streamed_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a text of any size, which is read once and never held."""
    with _decompressed(path) as raw, io.BufferedReader(raw, SNIFFED_BYTES) as file:
        encoding = encoding or _encoding_of(path, file.peek())
        with _decoded(path, file, encoding) as text:
            yield from text


class Source:
    """A file that is to be held in memory, and so has limits. It can be read again and again.

    A compressed file or a pipe is first copied to a temporary file that has no name.
    """

    def __init__(self, path: Path, encoding: str | None = None, shows_guess: bool = True) -> None:
        self.path = path
        self._shows_guess = shows_guess
        self._named_encoding = encoding
        self.is_plain = path.is_file() and path.suffix.lower() not in COMPRESSORS
        self._copy: IO[bytes] | None = None
        if not self.is_plain:
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._copy.close)
            self._unpack(self._copy)

    def _unpack(self, copy: IO[bytes]) -> None:
        with _decompressed(self.path) as file, naming_temporary_folder():
            while chunk := file.read(SNIFFED_BYTES):
                self.require_size(copy.tell() + len(chunk))
                copy.write(chunk)
            copy.flush()

    def require_size(self, n_bytes: int) -> None:
        """Refuse a file that unpacks to so many bytes, if those are too many."""
        if n_bytes > MAX_BYTES:
            raise ValueError(
                f"{self.path} holds more than {MAX_BYTES >> 30} GiB, which is the limit. Pass "
                "fewer rows, or save numbers as .npy, which may have any size."
            )
        packed = self.path.stat().st_size if self.path.is_file() else MAX_BYTES
        if n_bytes > max(ANY_UNPACKED_BYTES, MAX_RATIO * packed):
            raise ValueError(
                f"{self.path} unpacks to more than {ANY_UNPACKED_BYTES >> 20} MiB and to more than "
                f"{MAX_RATIO} times its size, which is the limit. If you trust it, unpack it, or "
                "save it as CSV."
            )

    def open(self) -> IO[bytes]:
        """The unpacked bytes, from their start."""
        if self._copy is None:
            return self.path.open("rb")
        file = open(self._copy.fileno(), "rb", closefd=False)  # noqa: SIM115
        file.seek(0)
        return file

    def read(self, n_bytes: int = -1) -> bytes:
        with self.open() as file:
            return file.read(n_bytes)

    @cached_property
    def encoding(self) -> str:
        head = self.read(SNIFFED_BYTES)
        encoding = self._named_encoding or _encoding_of(self.path, head, self._shows_guess)
        # Python's "utf-16" reads both orders of bytes, but writes only one.
        is_big_endian = encoding == "utf-16" and head.startswith(codecs.BOM_UTF16_BE)
        return "utf-16-be" if is_big_endian else encoding

    def lines(self) -> Iterator[str]:
        """Each line with its ending. An `Edit` counts the characters of these."""
        encoding = self.encoding
        self.require_size(self.path.stat().st_size)
        last_filled = 0
        with _decoded(self.path, self.open(), encoding) as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise ValueError(
                        f"Line {number:,} of {self.path} has more than {MAX_LINE:,} characters, "
                        "which is the limit. Pass a file with one row on each line."
                    )
                if not line.isspace():
                    last_filled = number
                elif number - last_filled > MAX_BLANK_LINES:
                    fault = f"{self.path} has more than {MAX_BLANK_LINES:,} blank lines in a row"
                    raise ValueError(f"{fault}, which is the limit. Remove them.")
                yield line.removeprefix(BYTE_ORDER_MARK) if number == 1 else line

    def write_edited(self, edits: Iterable[Edit], target: IO[bytes]) -> None:
        """Copy the file with these edits. All other bytes are the file's own, never re-encoded."""
        content = self.read()
        text = content.decode(self.encoding)
        shift = int(text.startswith(BYTE_ORDER_MARK))
        encode = codecs.getincrementalencoder(self.encoding)().encode
        original = io.BytesIO(content)
        position = 0
        for start, end, new in sorted(edits):
            target.write(original.read(len(encode(text[position : start + shift]))))
            position = end + shift
            original.read(len(encode(text[start + shift : position])))
            try:
                target.write(encode(new))
            except UnicodeEncodeError as error:
                fault = f"A fill has {error.object[error.start]!r}, which {self.encoding} lacks"
                raise ValueError(f"{fault}. Save the table as UTF-8, or write an .xlsx.") from error
        target.write(original.read())


def require_columns(n_columns: int, place: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{place} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Pass fewer, or "
            "save numbers as .npy, which may have any width."
        )


def read_idx(path: Path) -> NDArray[Any]:
    """Read an array in the idx format of MNIST, compressed or not.

    The format is two zero bytes, a type code, the number of axes, their lengths, and the values.
    """
    content = Source(path).read()
    if len(content) > 4 and content[:2] == b"\0\0" and content[2] in _IDX_TYPES:
        start = 4 + 4 * content[3]
        dtype = np.dtype(_IDX_TYPES[content[2]])
        shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
        if len(content) == start + prod(shape) * dtype.itemsize:
            return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.name)
    raise ValueError(f"{path} is not the idx file that its name says. Fetch it again.")
