"""plmc's binary file of parameters, which EVcouplings calls plmc_v2.

After `HEADER` come the alphabet, a number for each sequence, the focus's letters and numbers, the
columns' frequencies and fields, and the frequencies and then the couplings of each pair i < j.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.core.memory import require_memory
from rbmkit.core.params import Floats
from rbmkit.io.sources import MAX_COLUMNS, Source

_COUNTS = ("n_columns", "n_letters", "n_sequences", "n_skipped", "n_iterations")
_SETTINGS = ("theta", "lambda_h", "lambda_e", "lambda_group", "n_effective")
HEADER = np.dtype([*((name, "<i4") for name in _COUNTS), *((name, "<f4") for name in _SETTINGS)])
MAX_LETTERS = 94
# The file's couplings, the model's, and the kernels'.
BYTES_PER_COUPLING = 12


@dataclass(frozen=True, eq=False)
class PlmcModel:
    """``couplings`` is columns × letters × columns × letters, and ``fields`` columns × letters.

    ``target`` has the focus's letter in each column, and ``numbers`` its residue number.
    """

    alphabet: str
    target: str
    numbers: NDArray[Any]
    fields: Floats
    couplings: Floats


def is_plmc(source: Source) -> bool:
    return _is_header(source.read(HEADER.itemsize))


def _is_header(head: bytes) -> bool:
    """The file has no signature. But text has no zero bytes, which small counts do."""
    if len(head) < HEADER.itemsize:
        return False
    header = np.frombuffer(head, HEADER, 1)[0]
    has_shape = 0 < header["n_columns"] <= MAX_COLUMNS and 1 < header["n_letters"] <= MAX_LETTERS
    return bool(has_shape and min(header["n_sequences"], header["n_skipped"]) >= 0)


def read(source: Source) -> PlmcModel:
    with source.open() as file:
        if not _is_header(head := file.read(HEADER.itemsize)):
            raise ValueError(f"{source.path} is not a file of plmc. Pass one that plmc -o wrote.")
        n_columns, n_letters, n_used, n_skipped = np.frombuffer(head, "<i4", 4).tolist()
        shape = n_columns, n_letters
        pair_bytes = 2 * n_columns * (n_columns - 1) * n_letters**2
        weight_bytes = 4 * (n_used + n_skipped)
        site_bytes = 4 * n_columns * n_letters
        size = len(head) + n_letters + weight_bytes + 5 * n_columns + 2 * (site_bytes + pair_bytes)
        if (found := file.seek(0, 2)) != size:
            raise ValueError(
                f"{source.path} has {found:,} bytes, and its header implies {size:,}. It is cut "
                "short, or in plmc's first format or double precision. Copy or write it again."
            )
        n_bytes = BYTES_PER_COUPLING * (n_columns * n_letters) ** 2
        require_memory(n_bytes, f"Opening {source.path}", "Use a machine with more")
        file.seek(len(head))
        alphabet = file.read(n_letters).decode("latin-1")
        file.seek(weight_bytes, 1)
        target = file.read(n_columns).decode("latin-1")
        numbers = _array(file, "<i4", n_columns)
        file.seek(site_bytes, 1)
        fields = _array(file, "<f4", *shape)
        file.seek(pair_bytes, 1)
        J = np.zeros(shape + shape, np.float32)
        for i in range(n_columns - 1):
            blocks = _array(file, "<f4", n_columns - i - 1, n_letters, n_letters)
            J[i, :, i + 1 :] = blocks.transpose(1, 0, 2)
            J[i + 1 :, :, i] = blocks.transpose(0, 2, 1)
    return PlmcModel(alphabet, target, numbers, fields, J)


def _array(file: IO[bytes], dtype: str, *shape: int) -> NDArray[Any]:
    return np.frombuffer(file.read(4 * int(np.prod(shape))), dtype).reshape(shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    """What the file says of the fit. ``weights`` are those of the sequences.

    For each column but the last, ``pair_frequencies`` has later columns × its letters × theirs.
    ``lambda_h`` multiplies the squared fields in the loss, and ``lambda_e`` the squared couplings.
    """

    weights: Floats
    frequencies: Floats
    pair_frequencies: Iterable[Floats]
    n_effective: float
    n_iterations: int
    theta: float
    lambda_h: float
    lambda_e: float


def write(model: PlmcModel, training: Training, file: IO[bytes]) -> None:
    n_columns, n_letters = model.fields.shape
    counts = n_columns, n_letters, len(training.weights), 0, training.n_iterations
    settings = training.theta, training.lambda_h, training.lambda_e, 0, training.n_effective
    file.write(np.array([counts + settings], HEADER).tobytes())
    file.write(model.alphabet.encode())
    # plmc stores the number of each sequence's neighbours.
    file.write(np.asarray(1 / training.weights, "<f4").tobytes())
    file.write(model.target.encode())
    file.write(model.numbers.astype("<i4").tobytes())
    couplings = (model.couplings[i, :, i + 1 :].transpose(1, 0, 2) for i in range(n_columns - 1))
    for arrays in [training.frequencies, model.fields], training.pair_frequencies, couplings:
        for array in arrays:
            file.write(np.asarray(array, "<f4").tobytes())
