"""The idx format of MNIST: 0, 0, a type, a number of axes, their lengths, and then the values."""

import gzip
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_idx(path: Path) -> NDArray[Any]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if len(content) > 4 and content[:2] == b"\0\0" and content[2] in _TYPES:
        start, dtype = 4 + 4 * content[3], np.dtype(_TYPES[content[2]])
        shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
        if len(content) == start + prod(shape) * dtype.itemsize:
            return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.name)
    raise ValueError(f"{path} is not the idx file that its name says. Fetch it again.")
