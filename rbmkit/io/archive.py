"""The container of saved models: an uncompressed ZIP file of one JSON tree and its NumPy arrays.

It holds no pickle. Every size that a file declares is checked against the bytes that are there
before any memory is allocated. `docs/files.md` describes the format.
"""

import io
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite, prod
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from rbmkit.io.files import FilePath, replacing

FORMAT = 3
TREE_NAME = "rbmkit.json"
ARRAY_TAG = "$array"
FLOAT_TAG = "$float"
MAX_FILE_BYTES = 2**36
MAX_TREE_BYTES = 2**26
MAX_ARRAYS = 4096
_DTYPES = {f"<{code}" for code in ("f2", "f4", "f8", "i2", "i4", "i8", "u2", "u4", "u8")}
_DTYPES |= {"|b1", "|i1", "|u1"}


class RefusedFile(ValueError):
    """A file that cannot be loaded. Its message reaches the user unchanged."""


def write(path: FilePath, tree: dict[str, Any]) -> None:
    """Write ``tree`` atomically. It may hold JSON's types, NaN, infinity and numeric arrays."""
    arrays: list[NDArray[Any]] = []

    def as_json(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, dict):
            return {name: as_json(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [as_json(item) for item in value]
        if isinstance(value, float) and not isfinite(value):
            return {FLOAT_TAG: json.dumps(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if not (isinstance(value, np.ndarray) and value.dtype.str in _DTYPES):
            raise ValueError(f"{value!r:.60} cannot be saved. Use numbers, and arrays of numbers.")
        arrays.append(value)
        return {ARRAY_TAG: f"{len(arrays)}.npy"}

    text = json.dumps(as_json({"format": FORMAT, **tree}), allow_nan=False, separators=(",", ":"))
    n_bytes = sum(array.nbytes for array in arrays) + 2 * MAX_TREE_BYTES
    if len(text) > MAX_TREE_BYTES or len(arrays) > MAX_ARRAYS or n_bytes > MAX_FILE_BYTES:
        raise ValueError(f"The model is too large to save. {_LIMITS}")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(TREE_NAME), text)
        for number, array in enumerate(arrays, 1):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


_LIMITS = (
    f"A file holds at most {MAX_FILE_BYTES >> 30} GiB, {MAX_ARRAYS:,} arrays, and "
    f"{MAX_TREE_BYTES >> 20} MiB of names and labels."
)


@contextmanager
def checking(path: FilePath) -> Iterator[None]:
    """Report any error in interpreting the contents of ``path`` as damage to that file."""
    try:
        yield
    except (RefusedFile, MemoryError):
        raise
    except Exception as error:
        raise RefusedFile(
            f"{path} is damaged or cut short ({type(error).__name__}: {error!s:.100}). Restore it "
            "from a copy, or fit the model again."
        ) from error


def require(condition: object, what: str) -> None:
    """Reject the file, inside `checking`, unless ``condition`` holds. ``what`` names the part."""
    if not condition:
        raise ValueError(f"bad {what}")


def _begins_as_a_model(file: BinaryIO) -> bool:
    """The first member's name is at a fixed offset, even in a truncated file."""
    return file.read(30 + len(TREE_NAME))[30:] == TREE_NAME.encode()


def is_model(path: FilePath) -> bool:
    """Whether it is a file that `write` wrote, whole or not. A pipe is not read."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return _begins_as_a_model(file)


def read(path: FilePath) -> dict[str, Any]:
    """Return the tree that `write` stored, with its arrays."""
    foreign = RefusedFile(f"{path} is not an rbmkit model. Pass a file that save or fit wrote.")
    with open(path, "rb") as file, checking(path):
        if not _begins_as_a_model(file):
            raise foreign
        size = file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            require(all(m.compress_type == zipfile.ZIP_STORED for m in members), "compression")
            require(sum(max(m.file_size, m.compress_size) for m in members) <= size, "sizes")
            is_large = size > MAX_FILE_BYTES or len(members) > MAX_ARRAYS + 1
            if is_large or archive.getinfo(TREE_NAME).file_size > MAX_TREE_BYTES:
                raise RefusedFile(f"{path} is too large to be a model. {_LIMITS}")
            tree = json.loads(archive.read(TREE_NAME))
            require(type(tree["format"]) is int and tree["format"] > 0, "format")
            if tree["format"] > FORMAT:
                raise RefusedFile(
                    f"{path} has format {tree['format']}, and this rbmkit reads up to {FORMAT}. "
                    "Upgrade rbmkit."
                )
            return dict(_resolved(tree, archive, set(archive.namelist())))


def _resolved(node: Any, archive: zipfile.ZipFile, unread: set[str]) -> Any:
    """Replace each tag in the tree by its number or array. Each member may be read only once."""
    if isinstance(node, list):
        return [_resolved(item, archive, unread) for item in node]
    if not isinstance(node, dict):
        return node
    if FLOAT_TAG in node:
        require(node[FLOAT_TAG] in ("NaN", "Infinity", "-Infinity"), "number")
        return float(node[FLOAT_TAG])
    if ARRAY_TAG not in node:
        return {name: _resolved(item, archive, unread) for name, item in node.items()}
    unread.remove(node[ARRAY_TAG])
    content = archive.read(node[ARRAY_TAG])
    stream = io.BytesIO(content)
    require(npy.read_magic(stream) == (1, 0), "array version")
    shape, is_transposed, dtype = npy.read_array_header_1_0(stream)
    require(dtype.str in _DTYPES and not is_transposed, "array type")
    require(prod(shape) * dtype.itemsize == len(content) - stream.tell(), "array size")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()


def array_of(value: Any, dtype: Any, *shape: int | None) -> NDArray[Any]:
    """Check that a loaded value is a finite array of this type and shape, and return it.

    In ``shape``, None stands for any length but 0.
    """
    require(isinstance(value, np.ndarray) and value.dtype == dtype, "array type")
    require(value.ndim == len(shape), "array shape")
    lengths = zip(value.shape, shape, strict=True)
    require(all(n > 0 if wanted is None else n == wanted for n, wanted in lengths), "array shape")
    require(np.isfinite(value).all(), "array values")
    return np.asarray(value)
