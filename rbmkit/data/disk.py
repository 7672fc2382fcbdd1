"""Training rows that are kept in a temporary file.

One pass copies them there, packed if they are bits. After that the source's own chunks do not
matter: an epoch deals small blocks from all over the file into windows, and shuffles each window.
"""

import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.core.bits import Rows
from rbmkit.core.params import Indices
from rbmkit.data import chunks
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema, Visible
from rbmkit.data.table import Table
from rbmkit.io.files import naming_temporary_folder

BLOCK_BYTES = 2**15


def _used_rows(X: Any, is_used: NDArray[np.bool_] | None) -> Iterator[NDArray[Any]]:
    end = 0
    for chunk in chunks.read_chunks(X):
        start = end
        end += len(chunk)
        if len(rows := chunk if is_used is None else chunk[is_used[start:end]]):
            yield rows


class RowFile:
    """A copy of X on disk. It keeps a random ``sample``, and ``representative`` rows for a schema.

    ``may_pack`` says that rows of zeros and ones would be read as bits. ``is_used`` marks the rows
    to copy, and None means all.
    """

    def __init__(
        self,
        X: Any,
        kernels: Kernels,
        visible: Visible,
        may_pack: bool,
        is_used: NDArray[np.bool_] | None = None,
    ) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._kernels = kernels
        weakref.finalize(self, self._file.close)
        with naming_temporary_folder():
            self._is_packed = may_pack and self._copy(X, visible, is_used, packs=True)
            if not self._is_packed:
                self._copy(X, visible, is_used, packs=False)
            self._file.flush()

    def _copy(
        self, X: Any, visible: Visible, is_used: NDArray[np.bool_] | None, packs: bool
    ) -> bool:
        """Return False if the rows were to be packed, and are not bits."""
        self._file.seek(0)
        self._n_rows = 0
        self._has_missing = False
        self.representative = np.zeros((0, X.shape[1]), X.dtype)
        sample = []
        for chunk in _used_rows(X, is_used):
            rows = pack_if_binary(chunk, self._kernels) if packs else np.ascontiguousarray(chunk)
            if rows is None:
                return False
            self._file.write(rows.data)
            sample.append(chunk[chunks.sample_indices(len(chunk), X.shape, self._n_rows)])
            if not packs:
                known = self.representative
                self.representative = chunks.add_representative_rows(known, chunk, visible)
                self._has_missing |= bool(np.isnan(chunk.min()))
            self._n_rows += len(chunk)
            self._one_row = np.zeros_like(rows[0])
        self.sample = np.concatenate(sample)
        return True

    def _read(self, start: int, stop: int) -> NDArray[Any]:
        rows = np.empty((stop - start, len(self._one_row)), self._one_row.dtype)
        self._file.seek(start * self._one_row.nbytes)
        self._file.readinto(rows.data)
        return rows

    def _take(self, index: slice | Indices, block_rows: int) -> NDArray[Any]:
        """Any rows, with one read for each block that holds some of them."""
        if isinstance(index, slice):
            return self._read(*index.indices(self._n_rows)[:2])
        rows = np.empty((len(index), len(self._one_row)), self._one_row.dtype)
        order = index.argsort()
        for own in np.split(order, np.flatnonzero(np.diff(index[order] // block_rows)) + 1):
            wanted = index[own]
            rows[own] = self._read(wanted[0], wanted[-1] + 1)[wanted - wanted[0]]
        return rows

    def dataset(self, schema: Schema) -> Dataset:
        row_bytes = max(self._one_row.nbytes, 0 if self._is_packed else 4 * schema.layer.n_units)
        block_rows = max(BLOCK_BYTES // row_bytes, 1)

        def fetch(index: slice | Indices) -> Rows:
            rows = self._take(index, block_rows)
            if self._is_packed:
                return rows
            return schema.encode(Table(rows, self._kernels), check_scale=False).fetch(slice(None))

        has_missing = self._has_missing
        is_raw = not self._is_packed
        return Dataset(
            self._n_rows, schema.layer, fetch, has_missing, is_raw, block_rows=block_rows
        )
